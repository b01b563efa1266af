"""The functions that users' own policies may call, whether they run compiled or not."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from fogline.compiled import chance
from fogline.lending import ledger as _ledger
from fogline.lending.books import Ledger
from fogline.placement import fleet as _fleet
from fogline.placement import forecast
from fogline.placement.policies import base

_F = TypeVar("_F", bound=Callable[..., Any])


def _offer(function: _F) -> _F:
    return cast("_F", numba.njit(forceinline=True, error_model="numpy")(function))


predicted_delay = _offer(forecast.predicted_delay)
predicted_wait = _offer(forecast.predicted_wait)
is_awake = _offer(forecast.is_awake)
may_take = _offer(_fleet.may_take)
use = _offer(base.use)
any_machine = _offer(base.any_machine)
two_machines = _offer(base.two_machines)
lowest = _offer(base.lowest)
lend = _offer(_ledger.lend)


@_offer
def uniform(subject: Any) -> float:
    """A number in [0, 1) from the run's seed. `subject` is the fleet or the ledger."""
    return chance.uniform(subject.chance)


@_offer
def next_lender(ledger: Ledger, device: int, after: int, amount: int) -> int:
    """The lender with `amount` to spare that the threshold rule puts next, or -1.

    `after` is the one before, or -1 for the first.
    """
    home, is_past = ledger.fragments[ledger.devices[device].fragment], after < 0
    for at in range(home.shelves, home.shelves_end):
        shelf = ledger.shelves[at]
        is_here = shelf.first <= after < shelf.end
        if is_past or is_here:
            found, is_past = (
                _ledger.first_able(
                    ledger, after + 1 if is_here else shelf.first, shelf.end, amount
                ),
                True,
            )
            if found >= 0:
                return found
    return -1
