"""What `remote` adds where real machines hold assets. Their memory is only believed, and they correct it."""

from fogline import holdings
from fogline.compiled.functions import call, compile_now, kernel
from fogline.compiled.structs import Flags, Floats
from fogline.holdings import copy_on, number_of
from fogline.placement import foresight
from fogline.placement.core import Hooks
from fogline.placement.fleet import NONE, Fleet
from fogline.placement.forecast import is_awake


@kernel
def foresee(fleet: Fleet, ticket: int, asset: int, estimate: float, factors: Floats) -> None:
    """For a task that is offered. Its run time on each machine is multiplied by that one's factor."""
    task, held = fleet.tickets[ticket], fleet.room.holdings
    task.asset = asset
    if estimate >= 0:
        task.declared = task.estimate = estimate
    for machine in range(len(fleet.slots)):
        if not is_awake(fleet, machine):
            holdings.empty(held, machine)
    foresight.foresee(fleet, task, 0, len(fleet.slots))
    for machine in range(len(factors)):
        fleet.stretch[machine] *= factors[machine]


@kernel
def note_placed(fleet: Fleet, ticket: int) -> None:
    foresight.note_placed(fleet, ticket)


@kernel
def score_waiter(fleet: Fleet, policy: Hooks, now: float, ticket: int) -> float:
    fleet.now = now
    call(policy.goes_next, (fleet, fleet.tickets[ticket], policy.state))
    return fleet.room.score


@kernel
def fits(fleet: Fleet, machine: int, asset: int) -> bool:
    return holdings.fits(fleet.room.holdings, machine, asset, 0.0)


@kernel
def may_load(fleet: Fleet, machine: int, asset: int) -> bool:
    """Whether an asset is missing, and no task that is placed there needs what it would evict."""
    held = fleet.room.holdings
    return not foresight.holds(fleet, machine, asset) and holdings.can_spare(
        held, machine, held.sizes[asset], False
    )


@kernel
def take(fleet: Fleet, now: float, machine: int, asset: int) -> None:
    """An asset that fits is in use."""
    holdings.take(fleet.room.holdings, machine, asset, 0.0, now)


@kernel
def give_back(fleet: Fleet, machine: int, asset: int) -> None:
    holdings.give_back(fleet.room.holdings, machine, asset, 0.0)


@kernel
def note_started(fleet: Fleet, now: float, ticket: int, factor: float) -> None:
    task, fleet.now = fleet.tickets[ticket], now
    foresight.note_started(fleet, ticket, False)
    task.run *= factor
    if task.asset != NONE:
        task.run += foresight.load_left(fleet, task.machine, task.asset)


@kernel
def note_left(fleet: Fleet, now: float, ticket: int) -> None:
    fleet.now = now
    foresight.note_left(fleet, ticket)


@kernel
def correct(fleet: Fleet, now: float, machine: int, is_loaded: Flags) -> None:
    """A machine has said which assets it has loaded. Those in use stay, whatever it says."""
    held = fleet.room.holdings
    for asset in range(len(is_loaded)):
        copy = copy_on(held, machine, asset)
        if copy.is_held and not (copy.users or is_loaded[asset]):
            holdings.evict(held, held.memories[machine], number_of(held, machine, asset))
    for asset in range(len(is_loaded)):
        copy = copy_on(held, machine, asset)
        if is_loaded[asset] and not copy.is_held and holdings.fits(held, machine, asset, 0.0):
            holdings.take(held, machine, asset, 0.0, now)
            holdings.give_back(held, machine, asset, 0.0)
        copy.is_new &= not is_loaded[asset]


def compile_all() -> None:
    compile_now(foresee, note_placed, score_waiter, fits, may_load, take, give_back)
    compile_now(note_started, note_left, correct)
