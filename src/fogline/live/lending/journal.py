"""One line of the log for each alarm and each loan. They are written late, so that no rate waits for them."""

import asyncio
import logging

from fogline.live.lending.runtime import Lending
from fogline.units import written

_log = logging.getLogger("fogline")
_UNITS = ("bit/s", "kbit/s", "Mbit/s", "Gbit/s")


class Journal:
    def __init__(self, lending: Lending) -> None:
        self._lending, self._is_due = lending, False
        self._loans: dict[tuple[str, str], int] = {}
        lending.on_change.append(self._write_soon)

    def write(self) -> None:
        lending, before, self._is_due = self._lending, self._loans, False
        lines, lending.roster.said = lending.roster.said, []
        self._loans = {(lender, taker): rate for lender, taker, rate in lending.node.loans()}
        lines += [
            f"{taker} has given back what {lender} lent."
            for lender, taker in before
            if (lender, taker) not in self._loans
        ]
        lines += [
            f"{lender} lends {written(rate, _UNITS)} to {taker}."
            for (lender, taker), rate in self._loans.items()
            if (lender, taker) not in before
        ]
        for line in lines:
            _log.info(line)

    def _write_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(0.005 + len(self._loans) / 2e4, self.write)
