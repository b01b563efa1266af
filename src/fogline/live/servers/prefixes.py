"""The prompts whose beginnings a machine has read lately, and so need not read again. It keeps only hashes."""

from collections import OrderedDict

from fogline.live.servers.apis import Request

_MOST = 2_048  # for each model on each machine


class Prefixes:
    def __init__(self) -> None:
        self._known: OrderedDict[int, bool] = OrderedDict()  # whether a whole prompt ended there

    def note(self, request: Request, response_id: str) -> None:
        """A few of its beginnings are kept too, since other prompts may share its instructions.

        So is the last but one, since the next prompt may go on within the last piece.
        """
        count = len(request.prefixes)
        places = [(1 << n) - 1 for n in range(count.bit_length())] + [count - 2, count - 1]
        for at in places:
            if 0 <= at < count:
                self._keep(request.prefixes[at][0], at == count - 1)
        if response_id:
            self._keep(hash(response_id), True)

    def kept(self, request: Request) -> tuple[int, bool]:
        """The characters that it has read already, and whether the request goes on from an earlier one."""
        for chain, size in reversed(request.prefixes):
            if (is_whole := self._known.get(chain)) is not None:
                return size, is_whole and size < request.size
        return 0, False

    def has_response(self, response_id: str) -> bool:
        return hash(response_id) in self._known

    def _keep(self, chain: int, is_whole: bool) -> None:
        self._known[chain] = self._known.pop(chain, False) or is_whole
        if len(self._known) > _MOST:
            self._known.popitem(last=False)
