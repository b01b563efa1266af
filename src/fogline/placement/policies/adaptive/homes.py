"""Where a few assets take nearly all tasks and fit in the fleet at once, `adaptive` gives each a home.

One choice at a time cannot find that two machines should swap their assets, since the first step only
loses. So it searches for the plan under which the fewest tasks would be under way, which by Little's law
has the least mean delay. Each machine is a queue with its slots, and an asset's tasks spread over its homes.
"""

import math

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.compiled.structs import Floats, Ints, Row, Rows, Struct, rows
from fogline.holdings import asset_of, can_spare
from fogline.placement.estimates import expected_load
from fogline.placement.fleet import BARRED, NONE, Fleet, Task
from fogline.placement.forecast import is_awake
from fogline.placement.foresight import holds, load_left, wish
from fogline.scenario.site import Site

MOST_MACHINES, MOST_ASSETS = 16, 12  # past these the search would take too long
_SHARES = 6  # in which an asset's tasks are dealt to its homes
_FULL = 0.9  # past this use of a machine, its queue is taken to grow in a straight line
_DUE = 5.0  # tasks of an asset that may fail to come, before its rate is doubted
_STEPS = 4  # changes to the plan in one search
_MARGIN, _WAKING = 0.02, 0.1  # the share of the delay that a change must save, and one that wakes


class _Need(Row):
    """What is known of an asset's tasks."""

    count: float  # as of the last search, fading
    fresh: float  # since then
    latest: float  # when one was last offered for the first time
    work: float  # their mean expected run time, at speed 1
    kind: int  # the latest one's
    pool: int
    homes: int  # a bit for each machine
    before: int  # the same, when the search began
    is_chosen: bool


class Homes(Struct):
    needs: Rows[_Need]
    planned: Ints  # the assets that the plan is about, the busiest first
    planned_count: int = 0  # 0 while there is no plan
    span: float = 0.0  # seconds, fading as the counts do
    faded_at: float = np.nan
    all_sizes: float
    tasks: int = 0
    search_at: int = 0  # that count of tasks

    # One entry for each machine.
    work: Floats  # scratch space: the slots that would be busy
    costs: Floats  # as the scorer's

    # These come from `benchmarks/homes.py tune`, but `harm` is doubled, which suits a fleet whose
    # speeds are still being measured. The first two count in turns, as the keeper's do.
    memory: float = 52.0  # for how long a task counts
    horizon: float = 37.0  # for how long a plan is expected to hold
    prior: float = 1.0  # tasks that each asset is taken to have had
    strays: float = 0.28  # the share of tasks whose assets may go without a home
    harm: float = 3.0  # the weight of the waits that an intruder causes
    crowding: float = 2.8  # and how much more, for each share of the fleet that is busy
    upheaval: float = 3.2  # the weight of the waits that a move causes
    caution: float = 3.0  # and of `risk`


def new_homes(site: Site, costs: Floats) -> Homes:
    count = len(site.names)
    assets = len(site.rooms.sizes) if site.rooms and count <= MOST_MACHINES else 0
    return Homes(
        needs=rows(_Need, assets),
        planned=np.zeros(MOST_ASSETS, np.int64),
        work=np.zeros(count),
        costs=costs,
        all_sizes=site.rooms.sizes.sum() if site.rooms else 0.0,
    )


@helper
def note_task(homes: Homes, fleet: Fleet, task: Task, turn: float, price: float) -> None:
    """`turn` is a typical task's load and run."""
    if not len(homes.needs):
        return
    need = homes.needs[task.asset]
    need.fresh += (
        task.offered >= need.latest or not need.count + need.fresh
    )  # or it is placed again
    need.latest, need.kind, need.pool = max(need.latest, task.offered), task.kind, task.pool
    need.work += (task.estimate - need.work) / min(need.count + need.fresh, 50.0)
    homes.tasks += 1
    is_idle = not fleet.now - homes.faded_at < 4 * turn
    if homes.tasks >= homes.search_at or is_idle or (homes.planned_count and need.count < 1):
        homes.search_at = homes.tasks + min(homes.tasks // 8, 16 + len(homes.needs))
        _fade(homes, fleet, turn)
        _choose_assets(homes, fleet)
        if homes.planned_count:
            _search(homes, fleet, min(homes.horizon * turn, 2 * homes.span), price)


@helper
def is_home(homes: Homes, machine: int, asset: int) -> bool:
    return homes.needs[asset].homes >> machine & 1 == 1


@routine
def has_room(homes: Homes, fleet: Fleet, machine: int, asset: int) -> bool:
    """Whether an asset fits on a machine, beside those that are at home there."""
    sizes = fleet.room.holdings.sizes
    total = sizes[asset]
    for other in homes.planned[: homes.planned_count]:
        total += sizes[other] * (other != asset and is_home(homes, machine, other))
    return total <= fleet.memory[machine]


@routine
def intrusion(homes: Homes, fleet: Fleet, machine: int, asset: int, seconds: float) -> float:
    """The delay that later tasks would bear, if an asset took a machine from its own for so long."""
    least = np.inf
    for other in homes.planned[: homes.planned_count]:
        if other != asset and is_home(homes, machine, other):
            need, load = homes.needs[other], expected_load(fleet.room, other)
            gone = 0.0 if holds(fleet, machine, other) else load  # it is to be loaded anyway
            wait, rate = (seconds + load + gone) / 2, _rate(homes, other)
            if need.homes != 1 << machine:  # its tasks can go to another home
                wait = min(wait, _run(homes, fleet, machine, other))
            least = min(least, homes.harm * rate * (seconds + load - gone) * wait)
    return least if least < np.inf else 0.0


@routine
def risk(homes: Homes, fleet: Fleet, machine: int, asset: int) -> float:
    """What a further copy may cost assets that have yet to come. It is great only at the start."""
    if not homes.planned_count or homes.all_sizes <= fleet.memory[machine]:
        return 0.0
    return homes.caution * load_left(fleet, machine, asset) ** 2 / homes.span


@routine
def move_in(homes: Homes, fleet: Fleet, asked: int) -> None:
    """Load assets at their homes. Only a task of its own, `asked`, has a machine woken for one."""
    holdings = fleet.room.holdings
    for asset in homes.planned[: homes.planned_count]:
        for machine in range(len(fleet.slots)):
            if (
                is_home(homes, machine, asset)
                and (asset == asked or is_awake(fleet, machine))
                and not holds(fleet, machine, asset)
                and not _would_evict_a_later(homes, fleet, machine, asset)
                and can_spare(holdings, machine, holdings.sizes[asset], False)
            ):
                for other in homes.planned[: homes.planned_count]:  # so that none is evicted
                    if is_home(homes, machine, other) and holds(fleet, machine, other):
                        wish(fleet.room, machine, other)
                wish(fleet.room, machine, asset)


@helper
def _would_evict_a_later(homes: Homes, fleet: Fleet, machine: int, asset: int) -> bool:
    """An asset with no home stays until the machine's own is asked for again. Somebody may be using it."""
    holdings = fleet.room.holdings
    memory = holdings.memories[machine]
    copy = memory.head if memory.used + holdings.sizes[asset] > memory.capacity else NONE
    while copy != NONE:
        need = homes.needs[asset_of(holdings, copy)]
        if not need.homes and need.latest > homes.needs[asset].latest:
            return True
        copy = holdings.copies[copy].next
    return False


@helper
def _fade(homes: Homes, fleet: Fleet, turn: float) -> None:
    memory = homes.memory * max(turn, 1e-9)
    if np.isnan(homes.faded_at):
        homes.faded_at = fleet.now - turn
    kept = math.exp((homes.faded_at - fleet.now) / memory)
    homes.span, homes.faded_at = homes.span * kept + memory * (1 - kept), fleet.now
    for need in homes.needs:
        need.count, need.fresh = need.count * kept + need.fresh, 0.0
        # Tasks come in sessions. A silence in which several were due shows that one has ended.
        need.count = min(need.count, _DUE * homes.span / max(fleet.now - need.latest, 1e-9))


@helper
def _choose_assets(homes: Homes, fleet: Fleet) -> None:
    """The busiest, if enough of them fit. One that was not planned for is at home where it is."""
    sizes, total, room = fleet.room.holdings.sizes, 0.0, 0.0
    for need in homes.needs:
        total, need.is_chosen = total + need.count, False
    for machine in range(len(fleet.slots)):
        room += fleet.memory[machine]
    count, left = 0, total
    while count < MOST_ASSETS:
        best, most = NONE, 0.3
        for asset in range(len(homes.needs)):
            if homes.needs[asset].count > most and not homes.needs[asset].is_chosen:
                best, most = asset, homes.needs[asset].count
        if best == NONE or sizes[best] > room:
            break
        homes.planned[count], homes.needs[best].is_chosen = best, True
        count, left, room = count + 1, left - most, room - sizes[best]
    homes.planned_count = count * (left <= homes.strays * total)
    for need in homes.needs:
        need.homes *= need.is_chosen and homes.planned_count > 0
    for asset in homes.planned[: homes.planned_count]:
        need = homes.needs[asset]
        is_new = not need.homes
        for machine in range(len(fleet.slots)):
            if not (is_awake(fleet, machine) and _may_take(homes, fleet, machine, asset)):
                need.homes &= ~(1 << machine)
            elif (is_new and holds(fleet, machine, asset)) or is_home(homes, machine, asset):
                need.homes &= ~(1 << machine)
                need.homes |= has_room(homes, fleet, machine, asset) << machine
        need.before = need.homes


@helper
def _search(homes: Homes, fleet: Fleet, horizon: float, price: float) -> None:
    """A change moves one asset in, perhaps in place of another, which may take its old home."""
    planned, count = homes.planned[: homes.planned_count], len(fleet.slots)
    for _ in range(_STEPS):
        least = _cost(homes, fleet, horizon, price) * (1 - _MARGIN)
        best = (NONE, 0, NONE, 0)
        for asset in planned:
            for machine in range(count):
                for other in planned:
                    if other != asset and (
                        is_home(homes, machine, asset) or not is_home(homes, machine, other)
                    ):
                        continue
                    for old in range(count if other != asset else 1):
                        flips = 1 << machine
                        if other != asset and old != machine:
                            if not is_home(homes, old, asset) or is_home(homes, old, other):
                                continue
                            flips |= 1 << old
                        change = (asset, flips, other, flips * (other != asset))
                        _flip(homes, change)
                        if _can_be(homes, fleet, flips):
                            cost = _cost(homes, fleet, horizon, price)
                            least, best = (cost, change) if cost < least else (least, best)
                        _flip(homes, change)
        if best[0] == NONE:
            return
        _flip(homes, best)


@helper
def _flip(homes: Homes, change: tuple[int, int, int, int]) -> None:
    homes.needs[change[0]].homes ^= change[1]
    homes.needs[change[2]].homes ^= change[3]


@helper
def _can_be(homes: Homes, fleet: Fleet, machines: int) -> bool:
    for machine in range(len(fleet.slots)):
        for asset in homes.planned[: homes.planned_count * (machines >> machine & 1)]:
            if is_home(homes, machine, asset) and not (
                _may_take(homes, fleet, machine, asset) and has_room(homes, fleet, machine, asset)
            ):
                return False
    return True


@routine
def _cost(homes: Homes, fleet: Fleet, horizon: float, price: float) -> float:
    """The seconds of delay until the horizon, with those of moving, and the priced awake time."""
    homes.work[:] = 0.0
    under_way, moving = 0.0, 0.0
    for share in range(_SHARES):
        for asset in homes.planned[: homes.planned_count]:
            rate, best, least = _rate(homes, asset), NONE, np.inf
            quickest, load = np.inf, expected_load(fleet.room, asset)
            for machine in range(len(fleet.slots)):
                if _may_take(homes, fleet, machine, asset):
                    quickest = min(quickest, _run(homes, fleet, machine, asset))
                if is_home(homes, machine, asset):
                    work, slots = homes.work[machine], fleet.slots[machine]
                    added = rate / _SHARES * _run(homes, fleet, machine, asset)
                    more = _under_way(work + added, slots) - _under_way(work, slots)
                    more += price * homes.costs[machine] * (work == 0)
                    best, least = (machine, more) if more < least else (best, least)
            if best != NONE:
                homes.work[best] += rate / _SHARES * _run(homes, fleet, best, asset)
                under_way += least
                if not share:
                    moving += _moving(homes, fleet, asset, load + quickest)
            elif quickest < np.inf:  # each of its tasks evicts another asset, whose tasks wait
                wait = 2 * load + quickest
                others = _rate(homes, homes.planned[homes.planned_count - 1]) + rate
                under_way += rate / _SHARES * (load + quickest + homes.harm * others * wait**2 / 2)
    for machine in range(len(fleet.slots)):
        under_way *= 1 + _WAKING * (homes.work[machine] > 0 and not is_awake(fleet, machine))
    return under_way * horizon + moving


@helper
def _moving(homes: Homes, fleet: Fleet, asset: int, seconds: float) -> float:
    """The tasks of a home that is given up wait for the next, which takes so many seconds."""
    need, had, lost, total = homes.needs[asset], 0, 0, 0.0
    for machine in range(len(fleet.slots)):
        was_home = need.before >> machine & 1
        had, lost = had + was_home, lost + was_home * (not is_home(homes, machine, asset))
        if is_home(homes, machine, asset) and not was_home:
            total += risk(homes, fleet, machine, asset)
    return total + homes.upheaval * _rate(homes, asset) * lost / max(had, 1) * seconds**2 / 2


@helper
def _under_way(work: float, slots: int) -> float:
    """The tasks at a queue that keeps so many slots busy, by Sakasegawa's formula."""
    use = min(work / slots, _FULL)
    waiting = use ** math.sqrt(2 * slots + 2) / (1 - use)
    return work + waiting + (work / slots - use) / (1 - _FULL) ** 2


@helper
def _rate(homes: Homes, asset: int) -> float:
    return (homes.needs[asset].count + homes.prior) / max(homes.span, 1e-9)


@helper
def _run(homes: Homes, fleet: Fleet, machine: int, asset: int) -> float:
    need, room = homes.needs[asset], fleet.room
    return need.work * fleet.slowness[machine] * room.stretches[room.stretch_of[need.kind], machine]


@helper
def _may_take(homes: Homes, fleet: Fleet, machine: int, asset: int) -> bool:
    return fleet.pools[homes.needs[asset].pool, machine] != BARRED
