"""How `adaptive` treats assets: what a copy is worth to later tasks, and when to load one ahead.

A copy is worth the load that it spares the next task of its asset, times the chance that such a task
comes soon and finds every other copy busy. An eviction costs that, and a new copy earns it.
"""

import math

import numpy as np

from fogline.compiled.functions import Hook, helper, routine
from fogline.compiled.lanes import padded
from fogline.compiled.structs import Floats, Row, Rows, Struct, rows
from fogline.holdings import asset_of, can_spare, copy_on
from fogline.placement.estimates import expected_load
from fogline.placement.fleet import FINISHED, NONE, Fleet, Task, may_take
from fogline.placement.forecast import PLANNED, is_awake, start_time
from fogline.placement.foresight import holds, wish
from fogline.scenario.site import Site

BEFORE_CHOICE, AFTER_CHOICE, AFTER_END = range(3)


class _Demand(Row):
    """Fading counts of an asset's tasks. Real ones come in sessions, so one fades fast."""

    lately: float
    overall: float
    at: float
    work: float  # its latest task's expected run time at speed 1


class Keeper(Struct):
    demands: Rows[_Demand]
    costs: Floats  # for each machine: what the task's load there would cost later tasks
    fastest: float
    turn: float = 0.0  # a typical task's load and run. The spans below count in these
    lately: float = 3.0
    overall: float = 30.0
    soon: float = 5.0
    weight: float = 1.0  # of later tasks' seconds, against this one's
    margin: float = 0.1  # the share of its load that a copy must gain, to be made ahead of need


def new_keeper(site: Site) -> Keeper:
    assets = len(site.rooms.sizes) if site.rooms else 0
    return Keeper(
        demands=rows(_Demand, assets),
        costs=padded(np.zeros(len(site.names))),
        fastest=site.speed.max(),
    )


def _handle(fleet: Fleet, task: Task, keeper: Keeper, what: int) -> int:
    if what == BEFORE_CHOICE:
        _price_loads(fleet, task, keeper)
    elif what == AFTER_CHOICE and task.asset != NONE:
        wish(fleet.room, task.machine, task.asset)
        _copy_if_busy(fleet, task, keeper)
    elif what == AFTER_END and task.outcome == FINISHED:
        _load_for_waiters(fleet, task.machine)
    return 0


@helper
def _price_loads(fleet: Fleet, task: Task, keeper: Keeper) -> None:
    holdings, asset = fleet.room.holdings, task.asset
    for machine in range(len(fleet.slots)):
        keeper.costs[machine] = 0.0
    if asset == NONE:
        return
    turn = expected_load(fleet.room, asset) + task.estimate / keeper.fastest
    keeper.turn += max(1 / (fleet.placed + 1), 0.01) * (turn - keeper.turn)
    demand = keeper.demands[asset]
    _fade(keeper, demand, fleet.now)
    demand.work = task.estimate
    need = _chance_of_need(fleet, keeper, asset, holdings.counts[asset])
    for machine in range(len(fleet.slots)):
        if fleet.load[machine] and not copy_on(holdings, machine, asset).is_held:
            gain = need * _saving(fleet, keeper, machine, asset) - _loss(
                fleet, keeper, machine, asset
            )
            keeper.costs[machine] = -keeper.weight * gain
            if fleet.tasks[machine] and can_spare(holdings, machine, holdings.sizes[asset], False):
                wait = start_time(fleet, machine, task) - fleet.now  # during which it will load
                fleet.load[machine] = max(fleet.load[machine] - wait, 0.0)
    demand.lately, demand.overall = demand.lately + 1, demand.overall + 1


@helper
def _copy_if_busy(fleet: Fleet, task: Task, keeper: Keeper) -> None:
    """Load the task's asset on one more machine, of those that are awake, if that is worth it."""
    holdings, asset = fleet.room.holdings, task.asset
    copies = holdings.counts[asset] + (not holds(fleet, task.machine, asset))
    need = _chance_of_need(fleet, keeper, asset, copies)
    best, most = NONE, keeper.margin * expected_load(fleet.room, asset)
    for machine in range(len(fleet.slots)):
        gain = need * _saving(fleet, keeper, machine, asset)
        is_other = machine != task.machine and not holds(fleet, machine, asset)
        if gain > most and is_other and is_awake(fleet, machine) and may_take(fleet, machine, task):
            gain -= _loss(fleet, keeper, machine, asset)
            if gain > most and can_spare(holdings, machine, holdings.sizes[asset], False):
                best, most = machine, gain
    if best != NONE:
        wish(fleet.room, best, asset)


@helper
def _load_for_waiters(fleet: Fleet, machine: int) -> None:
    """The memory that a task has left can load the asset of one that waits, while another runs."""
    ticket = fleet.room.unstarted[machine].head
    for _ in range(PLANNED):
        if ticket == NONE:
            return
        asset = fleet.tickets[ticket].asset
        if asset != NONE and not holds(fleet, machine, asset):
            wish(fleet.room, machine, asset)
        ticket = fleet.room.stays[ticket].next


@routine
def _loss(fleet: Fleet, keeper: Keeper, machine: int, asset: int) -> float:
    """What the copies that an asset would evict from a machine are worth."""
    holdings, loss = fleet.room.holdings, 0.0
    memory = holdings.memories[machine]
    lack, copy = holdings.sizes[asset] - memory.capacity + memory.used, memory.head
    ticket = fleet.room.started[machine].head  # those in use will be idle by then
    for _ in range(PLANNED):
        if lack <= 0 or (copy == NONE and ticket == NONE):
            break
        if copy != NONE:
            evicted, copy = asset_of(holdings, copy), holdings.copies[copy].next
        else:
            evicted, ticket = fleet.tickets[ticket].asset, fleet.room.stays[ticket].next
        if evicted != NONE:
            need = _chance_of_need(fleet, keeper, evicted, holdings.counts[evicted] - 1)
            loss += need * _saving(fleet, keeper, machine, evicted)
            lack -= holdings.sizes[evicted]
    return loss


@helper
def _saving(fleet: Fleet, keeper: Keeper, machine: int, asset: int) -> float:
    """What a task gains by a copy on a machine, against a load on the fastest."""
    slower = keeper.demands[asset].work * (fleet.slowness[machine] - 1 / keeper.fastest)
    return max(expected_load(fleet.room, asset) - max(slower, 0.0), 0.0)


@routine
def _chance_of_need(fleet: Fleet, keeper: Keeper, asset: int, others: int) -> float:
    """That a task of an asset comes soon, and finds so many other copies all busy (Erlang B)."""
    demand = keeper.demands[asset]
    _fade(keeper, demand, fleet.now)
    per_turn = (demand.lately / keeper.lately + demand.overall / keeper.overall) / 2
    slots = len(fleet.holder) / len(fleet.slots)
    busy, blocked = per_turn * demand.work / keeper.fastest / max(keeper.turn, 1e-9) / slots, 1.0
    for copies in range(1, min(others, PLANNED) + 1):
        blocked = busy * blocked / (copies + busy * blocked)
    tasks = per_turn * keeper.soon
    return tasks * blocked / (1 + tasks * blocked)


@helper
def _fade(keeper: Keeper, demand: _Demand, now: float) -> None:
    if now > demand.at:
        turns, demand.at = (now - demand.at) / max(keeper.turn, 1e-9), now
        demand.lately *= math.exp(-turns / keeper.lately)
        demand.overall *= math.exp(-turns / keeper.overall)


def goes_next(fleet: Fleet, task: Task) -> None:
    """Of the tasks that wait, the first whose asset is there; so those of one asset run together."""
    score = 0.0
    if task.asset != NONE:
        copy, load = (
            copy_on(fleet.room.holdings, task.machine, task.asset),
            expected_load(fleet.room, task.asset),
        )
        score = max(copy.since + load - fleet.now, 0.0) * copy.is_new if copy.is_held else load
    fleet.room.score = score


HOOK = Hook(_handle)
