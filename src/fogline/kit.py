"""The functions that users' own policies may call, whether they run compiled or not.

Each takes the views that a policy is given, and checks its numbers before the core sees them.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from fogline.compiled import chance
from fogline.compiled.functions import helper
from fogline.lending import ledger as _ledger
from fogline.own.views import FleetView, LedgerView, TaskView, behind
from fogline.placement import fleet as _fleet
from fogline.placement import forecast, foresight
from fogline.placement.policies import base

_F = TypeVar("_F", bound=Callable[..., Any])
_MOST = 1e18  # bit/s; more than any device has, and still a 64-bit number


def _offer(function: _F) -> _F:
    return cast("_F", numba.njit(forceinline=True, error_model="numpy")(function))


@helper
def _machine(fleet: FleetView, number: int) -> int:
    if not 0 <= number < len(fleet.slots):
        raise IndexError("there is no machine with that number")
    return number


@helper
def _device(ledger: LedgerView, number: int) -> int:
    if not 0 <= number < len(ledger.spare):
        raise IndexError("there is no device with that number")
    return number


@helper
def _task(fleet: FleetView, task: TaskView) -> Any:
    if behind(task).pool >= len(behind(fleet).pool_size):
        raise ValueError("that task is from another run")
    return behind(task)


@helper
def _asset(fleet: FleetView, number: int) -> int:
    if not -1 <= number < len(behind(fleet).room.holdings.sizes):
        raise IndexError("there is no asset with that number")
    return number


@helper
def _whole(amount: float) -> int:
    if np.isnan(amount):
        raise ValueError("the amount is NaN")
    return int(max(min(amount, _MOST), 0))


@_offer
def predicted_delay(fleet: FleetView, machine: int, task: TaskView) -> float:
    """Seconds until the task would be answered, if it were sent to the machine now."""
    return forecast.predicted_delay(behind(fleet), _machine(fleet, machine), behind(task))


@_offer
def predicted_wait(fleet: FleetView, machine: int) -> float:
    """Seconds until the machine is up, and has both its link and a slot free."""
    return forecast.predicted_wait(behind(fleet), _machine(fleet, machine))


@_offer
def transfer_time(fleet: FleetView, machine: int, task: TaskView) -> float:
    """Seconds for the task's input to reach the machine and its answer to return, under the present load."""
    known, number = behind(fleet), _machine(fleet, machine)
    return forecast.upload_time(known, number, behind(task)) + forecast.reply_time(
        known, number, behind(task)
    )


@_offer
def is_awake(fleet: FleetView, machine: int) -> bool:
    return forecast.is_awake(behind(fleet), _machine(fleet, machine))


@_offer
def may_take(fleet: FleetView, machine: int, task: TaskView) -> bool:
    """False if the machine refuses the task's kind, or is down."""
    return _fleet.may_take(behind(fleet), _machine(fleet, machine), _task(fleet, task))


@_offer
def use(fleet: FleetView, machine: int) -> float:
    """The slots that its tasks take, for each that it has. From 1 up, none is free."""
    return base.use(behind(fleet), _machine(fleet, machine))


@_offer
def holds(fleet: FleetView, machine: int, asset: int) -> bool:
    """Whether the machine has the asset in its memory, or is loading it."""
    return foresight.holds(behind(fleet), _machine(fleet, machine), _asset(fleet, asset))


@_offer
def free_memory(fleet: FleetView, machine: int) -> float:
    """The bytes that neither its tasks nor any asset takes."""
    return foresight.free_memory(behind(fleet), _machine(fleet, machine))


@_offer
def load_time(fleet: FleetView, machine: int, task: TaskView) -> float:
    """Seconds that the task's asset is expected to take there; 0 if it will be there already."""
    known, asset = behind(fleet), _asset(fleet, task.asset)
    if task.machine == -1:
        return known.load[_machine(fleet, machine)]
    return foresight.load_left(known, _machine(fleet, machine), asset)


@_offer
def load_ahead(fleet: FleetView, machine: int, asset: int) -> None:
    """Have an asset loaded there now, if that evicts none that a task of the machine needs."""
    if _asset(fleet, asset) != -1:
        foresight.wish(behind(fleet).room, _machine(fleet, machine), asset)


@_offer
def any_machine(fleet: FleetView, task: TaskView) -> int:
    """One of the machines that may take the task, at random."""
    return base.any_machine(behind(fleet), _task(fleet, task))


@_offer
def two_machines(fleet: FleetView, task: TaskView) -> tuple[int, int]:
    """Two different ones at random, where there are two."""
    return base.two_machines(behind(fleet), _task(fleet, task))


@_offer
def lowest(fleet: FleetView, task: TaskView) -> int:
    """The machine with the lowest of `fleet.scores` that may take the task; ties at random."""
    scores, unordered = behind(fleet).scores, 0
    for machine in range(len(scores)):
        unordered += np.isnan(scores[machine])
    for machine in range(len(scores) if unordered else 0):
        if np.isnan(scores[machine]) and may_take(fleet, machine, task):
            raise ValueError("a score is NaN")
    return base.lowest(behind(fleet), _task(fleet, task))


@_offer
def uniform(subject: FleetView | LedgerView) -> float:
    """A number in [0, 1) from the run's seed. `subject` is the fleet or the ledger."""
    return chance.uniform(behind(subject).chance)


@_offer
def lend(ledger: LedgerView, lender: int, device: int, amount: float) -> int:
    """Lend as much of `amount` as the rules allow, and say how much. The lender -1 lends nothing."""
    if lender == -1:
        return 0
    return _ledger.lend(
        behind(ledger), _device(ledger, lender), _device(ledger, device), _whole(amount)
    )


@_offer
def next_lender(ledger: LedgerView, device: int, after: int, amount: float) -> int:
    """The lender with `amount` to spare that the threshold rule puts next, or -1.

    `after` is the one before, or -1 for the first.
    """
    books, is_past = behind(ledger), after == -1
    if not is_past:
        _device(ledger, after)
    home = books.fragments[books.devices[_device(ledger, device)].fragment]
    for at in range(home.shelves, home.shelves_end):
        shelf = books.shelves[at]
        is_here = shelf.first <= after < shelf.end
        if is_past or is_here:
            first, is_past = after + 1 if is_here else shelf.first, True
            found = _ledger.first_able(books, first, shelf.end, _whole(np.ceil(amount)))
            if found >= 0:
                return found
    return -1
