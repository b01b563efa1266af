"""Pickling a function and its arguments, with the large ones, and futures, kept apart as inputs."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

import cloudpickle

from fogline.live.placing.on_dask.data import Arguments, Data

INLINE = 16_000  # bytes; a smaller argument goes inside its task, through the scheduler
_BUFFER = 256_000  # and from here up, a buffer inside an argument is an input by itself


def stand_in(number: int) -> Any:
    """In a pickle, it stands for an input or a part. `agent.run` puts that in its place."""
    raise TypeError(
        "A future or a shared value can only be an argument of its own executor's tasks."
        " It cannot be shared or pickled."
    )


@dataclass
class Packed:
    arguments: Arguments
    parts: list[list[bytes | int]] = field(default_factory=list)
    inputs: dict[Data, int] = field(default_factory=dict)  # with their numbers

    @property
    def size(self) -> int:
        """Without its inputs."""
        return sum(len(piece) for part in self.parts for piece in part if isinstance(piece, bytes))

    def number(self, data: Data) -> int:
        return self.inputs.setdefault(data, len(self.inputs))


_packing: ContextVar[Packed] = ContextVar("packing")


def reduce_to(data: Data, arguments: Arguments) -> tuple[Any, ...]:
    """For the `__reduce__` of what stands for some data, at whatever depth it is in an argument."""
    if (packed := _packing.get(None)) is None or packed.arguments is not arguments:
        stand_in(0)
    return stand_in, (_packing.get().number(data),)


class _Part:
    def __init__(self, number: int) -> None:
        self._number = number

    def __reduce__(self) -> tuple[Any, ...]:
        return stand_in, (-1 - self._number,)


class _TooLarge(Exception):
    pass


class _Writes(list[Any]):
    """A pickler writes each large buffer by itself."""

    room = float("inf")

    def write(self, content: Any) -> None:
        self.room -= memoryview(content).nbytes
        if self.room < 0:
            raise _TooLarge
        self.append(content if isinstance(content, bytes) else memoryview(content).tobytes("A"))


def _written(value: Any, room: float = float("inf")) -> list[bytes]:
    writes = _Writes()
    writes.room = room
    cloudpickle.Pickler(writes, 5).dump(value)
    return writes


def pack(
    arguments: Arguments,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Packed:
    """Where the whole is large, each large argument is pickled alone, so that its equal can be found."""
    before = _packing.set(packed := Packed(arguments))
    try:
        packed.parts.append([b"".join(_written((function, args, kwargs), INLINE))])
    except _TooLarge:
        if isinstance(function, partial) and function.__class__ == partial:
            args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
            function = function.func
        packed.parts.append([])
        apart = {id(each): each for each in (function, *args, *kwargs.values())}
        apart = {key: _kept_apart(packed, each) for key, each in apart.items()}
        call = (
            apart[id(function)],
            [apart[id(x)] for x in args],
            {k: apart[id(x)] for k, x in kwargs.items()},
        )
        packed.parts[0] = _pieces(packed, _written(call))
    finally:
        _packing.reset(before)
    return packed


def _kept_apart(packed: Packed, value: Any) -> Any:
    if sum(map(len, writes := _written(value))) <= INLINE:
        return value
    packed.parts.append(_pieces(packed, writes))
    return _Part(len(packed.parts) - 1)


def _pieces(packed: Packed, writes: list[bytes]) -> list[bytes | int]:
    """A buffer that is a good share of it is a piece by itself, since it may come again in other company."""
    least, pieces = max(sum(map(len, writes)) // 8, _BUFFER), list[bytes]()
    for is_alone, group in groupby(writes, lambda each: len(each) >= least):
        alike = list(group)
        pieces += alike if is_alone else [b"".join(alike)]
    return [x if len(x) <= INLINE else packed.number(packed.arguments.find(x)) for x in pieces]
