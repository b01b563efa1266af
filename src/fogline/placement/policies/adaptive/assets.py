"""How `adaptive` treats assets: what a copy is worth to later tasks, and when to load one ahead.

A copy is worth the time that it spares the next task of its asset, times the chance that such a task
comes soon and finds the other copies busy. An eviction costs that, and a new copy earns it.
"""

import math

import numpy as np

from fogline.compiled.functions import Hook, helper, routine, widened
from fogline.compiled.lanes import padded
from fogline.compiled.structs import Floats, Ints, Row, Rows, Struct, rows
from fogline.holdings import asset_of, can_spare, copy_on
from fogline.placement.estimates import expected_load
from fogline.placement.fleet import BARRED, FINISHED, NONE, Fleet, Task
from fogline.placement.forecast import PLANNED, is_awake, run_time, start_time
from fogline.placement.foresight import holds, load_left, start_before_loads, wish
from fogline.placement.policies.adaptive import homes
from fogline.placement.policies.adaptive.homes import Homes, new_homes
from fogline.scenario.site import Site

BEFORE_CHOICE, AFTER_CHOICE, AFTER_END = range(3)
_VICTIMS = 3  # it evicts the least valuable of so many of the least recently used
_RECENT = 6  # the latest distinct assets, which it considers loading ahead


class _Demand(Row):
    """Fading counts of an asset's tasks. Real ones come in sessions, so one count fades fast."""

    lately: float
    overall: float
    at: float
    work: float  # the fading mean of its tasks' expected run times, at speed 1
    pool: int  # its latest task's
    copies: float  # each counts by the share of a load that it spares
    changes: int  # as the holdings had them, when that was summed


class Keeper(Struct):
    homes: Homes
    demands: Rows[_Demand]
    costs: Floats  # for each machine: what the task's load there would cost later tasks
    use: Floats  # the scorer's
    recent: Ints
    fastest: float
    tasks: int = 0  # that need an asset
    price: float = 0.0  # as the scorer's
    turn: float = 0.0  # a typical task's load and run
    busy: float = 0.0  # the fading share of the fleet's power that tasks find taken

    # These come from `benchmarks/assets.py tune`. The first three count in turns.
    lately: float = 0.96
    overall: float = 270.0
    soon: float = 4.6
    crowding: float = 0.27  # how much a busy fleet adds to the chance that a copy is busy
    weight: float = 0.54  # of later tasks' seconds, against this one's
    passing: float = 0.46  # and of the seconds of those that it would pass
    blocking: float = 2.8  # what a second of its load costs others, for each share that is busy
    margin: float = 0.13  # the share of its load that a copy must gain, to be made ahead of need
    waking: float = 0.24  # and how much more, if that wakes a machine


def new_keeper(site: Site, awake_costs: Floats) -> Keeper:
    return Keeper(
        homes=new_homes(site, awake_costs),
        demands=rows(_Demand, len(site.rooms.sizes) if site.rooms else 0),
        costs=padded(np.zeros(len(site.names))),
        use=padded(np.zeros(len(site.names))),
        recent=np.full(_RECENT, NONE),
        fastest=site.speed.max(),
    )


def inherit(keeper: Keeper, earlier: Keeper, seconds: float, pool_of: Ints) -> None:
    """Carry the demand for assets over to a fleet that has changed, whose clock starts so much later."""
    count = min(len(keeper.homes.needs), len(earlier.homes.needs))
    demands, needs = np.asarray(keeper.demands)[:count], np.asarray(keeper.homes.needs)[:count]
    demands[:], needs[:] = (
        np.asarray(earlier.demands)[:count],
        np.asarray(earlier.homes.needs)[:count],
    )
    demands["at"] -= seconds
    needs["latest"] -= seconds
    demands["changes"], demands["pool"] = -1, pool_of[needs["kind"]]
    needs["pool"] = demands["pool"]
    needs["homes"] *= len(keeper.homes.work) == len(earlier.homes.work)
    keeper.tasks, keeper.turn, keeper.busy = earlier.tasks, earlier.turn, earlier.busy
    keeper.homes.span, keeper.homes.tasks = earlier.homes.span, earlier.homes.tasks
    keeper.homes.faded_at = earlier.homes.faded_at - seconds


def _handle(fleet: Fleet, task: Task, keeper: Keeper, what: int) -> int:
    if what == BEFORE_CHOICE:
        keeper.costs[: len(fleet.slots)] = 0.0
        if task.asset != NONE:
            _price_loads(fleet, task, keeper)
            _price_by_plan(fleet, task, keeper)
    elif what == AFTER_CHOICE and task.asset != NONE:
        _load(fleet, keeper, task.machine, task.asset)
        _copy_elsewhere(fleet, task, keeper)
        homes.move_in(keeper.homes, fleet, widened(task.asset))
    elif what == AFTER_END and task.outcome == FINISHED:
        _refill(fleet, keeper, task.machine)
        homes.move_in(keeper.homes, fleet, widened(NONE))
    return 0


@helper
def _price_loads(fleet: Fleet, task: Task, keeper: Keeper) -> None:
    holdings, asset, taken, power = fleet.room.holdings, task.asset, 0.0, 0.0
    for machine in range(len(fleet.slots)):
        taken += min(fleet.claimed[machine], fleet.slots[machine]) * fleet.speed[machine]
        power += fleet.slots[machine] * fleet.speed[machine]
    turn = expected_load(fleet.room, asset) + task.estimate / keeper.fastest
    keeper.tasks += 1
    keeper.turn += max(1 / keeper.tasks, 0.01) * (turn - keeper.turn)
    keeper.busy += 0.1 * (taken / power - keeper.busy)
    demand = _faded(fleet, keeper, asset)
    demand.lately, demand.overall, demand.pool = demand.lately + 1, demand.overall + 1, task.pool
    demand.work += (task.estimate - demand.work) / demand.overall
    moved = asset
    for at in range(_RECENT):
        keeper.recent[at], moved = moved, keeper.recent[at]
        if moved == asset:
            break
    need = _chance_of_need(fleet, keeper, asset, 0.0)
    for machine in range(len(fleet.slots)):
        keeper.use[machine] = fleet.claimed[machine] / fleet.slots[machine]
        if fleet.room.hosts[machine].unstarted and not load_left(fleet, machine, asset):
            _go_before_loads(fleet, task, keeper, machine)
        elif fleet.load[machine] and not copy_on(holdings, machine, asset).is_held:
            gain = (
                need * _saving(fleet, keeper, machine, asset)
                - _victim(fleet, keeper, machine, asset)[1]
            )
            if fleet.tasks[machine] and can_spare(holdings, machine, holdings.sizes[asset], False):
                wait = start_time(fleet, machine, task) - fleet.now  # during which it will load
                fleet.load[machine] = max(fleet.load[machine] - wait, 0.0)
            blocked = fleet.load[machine] * fleet.speed[machine] / keeper.fastest * keeper.busy
            keeper.costs[machine] = keeper.blocking * blocked - keeper.weight * gain


@helper
def _price_by_plan(fleet: Fleet, task: Task, keeper: Keeper) -> None:
    """Where assets have homes, a load at home costs others nothing, and one that evicts a home much."""
    plan, asset = keeper.homes, widened(task.asset)
    homes.note_task(plan, fleet, task, keeper.turn, keeper.price)
    for machine in range(len(fleet.slots) * (plan.planned_count > 0)):
        if homes.is_home(plan, machine, asset):
            keeper.costs[machine] = min(keeper.costs[machine], 0.0)
        elif not homes.has_room(plan, fleet, machine, asset):
            seconds = load_left(fleet, machine, asset) - fleet.load[machine]
            seconds += run_time(fleet, machine, task)
            harm = homes.intrusion(plan, fleet, machine, asset, seconds)
            keeper.costs[machine] = harm * (1 + plan.crowding * keeper.busy)
        elif plan.needs[asset].homes:
            keeper.costs[machine] += homes.risk(plan, fleet, machine, asset)


@helper
def _go_before_loads(fleet: Fleet, task: Task, keeper: Keeper, machine: int) -> None:
    """A task whose asset is there will pass those whose assets are not, and may hold them up."""
    if task.is_urgent or fleet.room.hosts[machine].is_shared or fleet.room.hosts[machine].is_full:
        return
    start, ticket = start_before_loads(fleet, machine, task), fleet.room.unstarted[machine].head
    fleet.slot_free[machine], fleet.load[machine] = start, 0.0
    end = start + run_time(fleet, machine, task)
    for _ in range(PLANNED):
        if ticket == NONE:
            return
        other, ticket = fleet.tickets[ticket], fleet.room.stays[ticket].next
        left = load_left(fleet, machine, other.asset)
        if left:
            keeper.use[machine] -= other.slots / fleet.slots[machine]
            held_up = max(end - max(start, fleet.now + left), 0.0) / fleet.slots[machine]
            keeper.costs[machine] += keeper.passing * held_up


@helper
def _copy_elsewhere(fleet: Fleet, task: Task, keeper: Keeper) -> None:
    """Load a task's asset on one more machine, if that is worth it."""
    asset, best, most = task.asset, NONE, 0.0
    coming = (
        0.0 if holds(fleet, task.machine, asset) else _merit(fleet, keeper, task.machine, asset)
    )
    need = _chance_of_need(fleet, keeper, asset, coming)
    for machine in range(len(fleet.slots)):
        if machine != task.machine:
            gain = _gain(fleet, keeper, machine, asset, need, most)
            best, most = (machine, gain) if gain > most else (best, most)
    if best != NONE:
        _load(fleet, keeper, best, asset)


@helper
def _refill(fleet: Fleet, keeper: Keeper, machine: int) -> None:
    """A task has left some memory: for the assets of those that wait, or else for one in demand."""
    ticket, best, most = fleet.room.unstarted[machine].head, NONE, 0.0
    for _ in range(PLANNED):
        if ticket != NONE:
            asset, ticket = fleet.tickets[ticket].asset, fleet.room.stays[ticket].next
            if asset != NONE and not holds(fleet, machine, asset):
                wish(fleet.room, machine, asset)
    for asset in keeper.recent:
        if asset != NONE and not (fleet.room.wish_count or holds(fleet, machine, asset)):
            gain = _gain(
                fleet, keeper, machine, asset, _chance_of_need(fleet, keeper, asset, 0.0), most
            )
            best, most = (asset, gain) if gain > most else (best, most)
    if best != NONE:
        _load(fleet, keeper, machine, best)


@helper
def _gain(
    fleet: Fleet, keeper: Keeper, machine: int, asset: int, need: float, least: float
) -> float:
    """What a copy that no task has asked for is worth, or 0 if that cannot be more than `least`."""
    holdings, load = fleet.room.holdings, expected_load(fleet.room, asset)
    gain = need * _saving(fleet, keeper, machine, asset) - keeper.margin * load
    if not is_awake(fleet, machine):
        gain -= keeper.waking * load + keeper.price * (load + fleet.machines[machine].idle_timeout)
    is_barred = fleet.pools[keeper.demands[asset].pool, machine] == BARRED
    if gain <= least or is_barred or holds(fleet, machine, asset):
        return 0.0
    if not can_spare(holdings, machine, holdings.sizes[asset], False):
        return 0.0
    if not homes.has_room(keeper.homes, fleet, machine, widened(asset)):
        return 0.0
    gain -= homes.risk(keeper.homes, fleet, machine, widened(asset))
    return gain - _victim(fleet, keeper, machine, asset)[1]


@routine
def _load(fleet: Fleet, keeper: Keeper, machine: int, asset: int) -> None:
    """Memory evicts the least recently used, so first use those that are worth more than the victim."""
    if not holds(fleet, machine, asset):
        holdings, victim = fleet.room.holdings, _victim(fleet, keeper, machine, asset)[0]
        copy = holdings.memories[machine].head
        while victim != NONE and copy != victim:
            wish(fleet.room, machine, asset_of(holdings, copy))
            copy = holdings.copies[copy].next
        wish(fleet.room, machine, asset)


@routine
def _victim(fleet: Fleet, keeper: Keeper, machine: int, asset: int) -> tuple[int, float]:
    """The idle copy to evict first for an asset, or NONE; and what making room would cost."""
    holdings, victim, least = fleet.room.holdings, NONE, np.inf
    memory, ticket = holdings.memories[machine], fleet.room.started[machine].head
    lack, copy = holdings.sizes[asset] - memory.capacity + memory.used, memory.head
    for _ in range(_VICTIMS * (lack > 0)):
        if copy != NONE:
            loss = _loss(fleet, keeper, machine, asset_of(holdings, copy), lack)
            if loss < least and not holdings.copies[copy].wanted:
                victim, least = copy, loss
            copy = holdings.copies[copy].next
    if lack > 0 and victim == NONE and ticket != NONE and fleet.tickets[ticket].asset != NONE:
        least = _loss(fleet, keeper, machine, fleet.tickets[ticket].asset, lack)  # idle by then
    return victim, least if least < np.inf else 0.0


@routine
def _loss(fleet: Fleet, keeper: Keeper, machine: int, asset: int, lack: float) -> float:
    """A copy's worth. If it is smaller than what is lacking, more like it will have to go."""
    need = _chance_of_need(fleet, keeper, asset, -_merit(fleet, keeper, machine, asset))
    share = lack / max(fleet.room.holdings.sizes[asset], 1.0)
    return need * _saving(fleet, keeper, machine, asset) * min(max(share, 1.0), _VICTIMS)


@helper
def _saving(fleet: Fleet, keeper: Keeper, machine: int, asset: int) -> float:
    """What a task gains by a copy on a machine, against a load on the fastest."""
    slower = keeper.demands[asset].work * (fleet.slowness[machine] - 1 / keeper.fastest)
    return max(expected_load(fleet.room, asset) - max(slower, 0.0), 0.0)


@helper
def _merit(fleet: Fleet, keeper: Keeper, machine: int, asset: int) -> float:
    share = _saving(fleet, keeper, machine, asset) / max(expected_load(fleet.room, asset), 1e-9)
    return share * fleet.slots[machine]


@routine
def _chance_of_need(fleet: Fleet, keeper: Keeper, asset: int, more: float) -> float:
    """That a task of an asset comes soon and finds its copies busy, were there so many more of them."""
    demand, holdings = _faded(fleet, keeper, asset), fleet.room.holdings
    if demand.changes != holdings.changes[asset]:
        demand.changes, demand.copies = holdings.changes[asset], 0.0
        for machine in range(len(fleet.slots)):
            if copy_on(holdings, machine, asset).is_held:
                demand.copies += _merit(fleet, keeper, machine, asset)
    per_turn = (demand.lately / keeper.lately + demand.overall / keeper.overall) / 2
    busy = (
        per_turn * demand.work / keeper.fastest / max(keeper.turn, 1e-9)
        + keeper.crowding * keeper.busy
    )
    tasks = per_turn * keeper.soon * (busy / (1 + busy)) ** max(demand.copies + more, 0.0)
    return tasks / (1 + tasks)


@helper
def _faded(fleet: Fleet, keeper: Keeper, asset: int) -> _Demand:
    demand = keeper.demands[asset]
    if fleet.now > demand.at:
        turns, demand.at = (fleet.now - demand.at) / max(keeper.turn, 1e-9), fleet.now
        demand.lately *= math.exp(-turns / keeper.lately)
        demand.overall *= math.exp(-turns / keeper.overall)
    return demand


def goes_next(fleet: Fleet, task: Task) -> None:
    """Of the tasks that wait, the first whose asset is there; so those of one asset run together."""
    fleet.room.score = load_left(fleet, task.machine, task.asset)


HOOK = Hook(_handle)
