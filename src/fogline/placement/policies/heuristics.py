"""The baselines: rules that schedulers and load balancers use in production."""

import math

import numpy as np

from fogline.compiled.chance import below
from fogline.compiled.functions import helper
from fogline.compiled.lanes import WIDE, block, least
from fogline.compiled.structs import Floats, Ints, Struct
from fogline.placement.fleet import BARRED, NONE, Fleet, Task, may_take
from fogline.placement.forecast import is_stale, least_delay, predicted_delay, refresh, upload_time
from fogline.placement.foresight import added_memory, stretch_on
from fogline.placement.policies.base import (
    any_machine,
    heuristic,
    lowest,
    lowest_score,
    rank,
    ranked,
    score_of,
    two_machines,
    use,
)
from fogline.scenario.site import Site


@heuristic(is_blind=True)
def random(fleet: Fleet, task: Task) -> int:
    return any_machine(fleet, task)


class Turns(Struct):
    next: Ints  # for each pool


@heuristic(lambda site, _, rng: Turns(next=np.zeros(len(site.pools), np.int64)), is_blind=True)
def round_robin(fleet: Fleet, task: Task, turns: Turns) -> int:
    turn = turns.next[task.pool] if turns.next[task.pool] < fleet.pool_size[task.pool] else 0
    turns.next[task.pool] = turn + 1
    return fleet.members[task.pool, turn]


@heuristic(is_blind=True)
def power_of_two(fleet: Fleet, task: Task) -> int:
    """Envoy: of two at random, the one with fewer tasks."""
    first, second = two_machines(fleet, task)
    return second if fleet.tasks[second] < fleet.tasks[first] else first


@heuristic(is_blind=True)
def least_connections(fleet: Fleet, task: Task) -> int:
    """HAProxy and nginx with weights: the least (tasks + 1) ÷ (slots × speed)."""
    count_connections(fleet)
    return lowest(fleet, task)


@helper
def count_connections(fleet: Fleet) -> None:
    for machine in range(len(fleet.scores)):
        fleet.scores[machine] = connections(fleet, machine)


@helper
def connections(fleet: Fleet, machine: int) -> float:
    return (fleet.tasks[machine] + 1) / (fleet.slots[machine] * fleet.speed[machine])


@heuristic(is_blind=True)
def fastest_free(fleet: Fleet, task: Task) -> int:
    """The fastest machine with a free slot, then the best link; with none, `least-connections`."""
    best, lead = NONE, (0.0, 0.0)
    for machine in range(len(fleet.slots)):
        merit = (fleet.speed[machine] / stretch_on(fleet, machine, task), fleet.bandwidth[machine])
        if has_room(fleet, machine, task) and merit > lead:
            best, lead = machine, merit
    if best == NONE:
        count_connections(fleet)
    return lowest(fleet, task) if best == NONE else best


@helper
def has_room(fleet: Fleet, machine: int, task: Task) -> bool:
    return fleet.claimed[machine] + task.slots <= fleet.slots[machine] and may_take(
        fleet, machine, task
    )


# Kubernetes scores the nodes on which a pod fits in whole percent, with that pod counted in. Where
# it fits on none, it waits for the first to have room, and so it does under Ray. A task is placed at
# once here, so the shortest queue for each slot stands for that wait.


@heuristic(is_blind=True)
def least_allocated(fleet: Fleet, task: Task) -> int:
    """Kubernetes: the machine that would have the greatest share of its slots and memory left."""
    return _by_allocation(fleet, task, True)


@heuristic(is_blind=True)
def most_allocated(fleet: Fleet, task: Task) -> int:
    """Kubernetes: the machine that would have the greatest share of its slots and memory taken."""
    return _by_allocation(fleet, task, False)


@helper
def _by_allocation(fleet: Fleet, task: Task, counts_left: bool) -> int:
    for machine in range(len(fleet.scores)):
        left = fleet.slots[machine] - fleet.claimed[machine] - task.slots
        score = _percent(left, fleet.slots[machine], counts_left)
        fleet.scores[machine] = -score if left >= 0 else use(fleet, machine) + 1e-9
    for machine in range(len(fleet.scores) * fleet.has_rooms):
        if fleet.scores[machine] <= 0 and fleet.memory[machine] < np.inf:
            claimed = fleet.room.hosts[machine].claimed_memory + added_memory(
                fleet.room, machine, task
            )
            spare = fleet.memory[machine] - claimed
            both = np.floor(
                (_percent(spare, fleet.memory[machine], counts_left) - fleet.scores[machine]) / 2
            )
            fleet.scores[machine] = -both if spare >= 0 else use(fleet, machine) + 1e-9
    return lowest(fleet, task)


@helper
def _percent(left: float, whole: float, counts_left: bool) -> float:
    return np.floor(100 * (left if counts_left else whole - left) / whole)


class Order(Struct):
    machines: Ints  # as Ray's node ids would sort them


@heuristic(lambda site, _, rng: Order(machines=rng.permutation(len(site.names))), is_blind=True)
def hybrid(fleet: Fleet, task: Task, order: Order) -> int:
    """Ray: at random among the first fifth of the fleet, of the machines with a free slot.

    They are ranked by use, which counts as none under half, and then in a fixed order.
    """
    scores, free = fleet.scores, 0
    for machine in range(len(scores)):
        used = use(fleet, machine)
        scores[machine] = used if used >= 0.5 else 0.0
        free += has_room(fleet, machine, task)
    if not free:
        return lowest(fleet, task)
    skip = below(fleet.chance, min(max(len(scores) // 5, 1), free))
    while True:
        level = lowest_score(fleet, task)
        for machine in order.machines:
            if scores[machine] == level:
                if not skip:
                    return machine
                scores[machine], skip = np.inf, skip - 1


class Latencies(Struct):
    estimate: Floats
    seen_at: Floats  # negative for a machine that has finished nothing

    @classmethod
    def unknown(cls, machines: int) -> "Latencies":
        return cls(estimate=np.zeros(machines), seen_at=np.full(machines, -1.0))


@helper
def _decay(fleet: Fleet, latencies: Latencies, machine: int) -> float:
    horizon = 10 * fleet.delay / max(fleet.finished, 1)
    return math.exp((latencies.seen_at[machine] - fleet.now) / horizon) if horizon else 0.0


@helper
def _cost(fleet: Fleet, latencies: Latencies, machine: int) -> float:
    if latencies.seen_at[machine] >= 0:
        latency = latencies.estimate[machine] * _decay(fleet, latencies, machine)
    else:
        latency = fleet.delay / fleet.finished if fleet.finished else 1.0
    return latency * (fleet.tasks[machine] + 1)


def _observe(fleet: Fleet, task: Task, latencies: Latencies) -> None:
    machine, delay = task.machine, fleet.now - task.offered
    kept, before = _decay(fleet, latencies, machine), latencies.estimate[machine]
    latencies.estimate[machine] = max(delay, kept * before + (1 - kept) * delay)
    latencies.seen_at[machine] = fleet.now


@heuristic(
    lambda site, _, rng: Latencies.unknown(len(site.names)), finished=_observe, is_blind=True
)
def peak_ewma(fleet: Fleet, task: Task, latencies: Latencies) -> int:
    """Linkerd: of two at random, the lesser latency × (tasks + 1). Peaks count at once."""
    first, second = two_machines(fleet, task)
    return second if _cost(fleet, latencies, second) < _cost(fleet, latencies, first) else first


class Links(Struct):
    fastest_first: Ints
    least_slowness: float
    few: int  # with up to so many tasks in the fleet, a walk down the list beats a scan

    @classmethod
    def of(cls, site: Site) -> "Links":
        only_links_differ = not (site.boot.any() or site.rooms or site.network) and not np.ptp(
            site.speed
        )
        return cls(
            fastest_first=np.argsort(-site.bandwidth, kind="stable"),
            least_slowness=0.0 if site.rooms else 1 / site.speed.max(),
            few=len(site.names) // 4 if only_links_differ else -1,
        )


@heuristic(lambda site, _, rng: Links.of(site))
def earliest_finish(fleet: Fleet, task: Task, links: Links) -> int:
    """The least predicted delay; the first such machine on a tie."""
    lead = BARRED
    if fleet.admitted - fleet.ended > links.few:
        ranks = rank(fleet, task, block(0), least_delay(fleet, block(0), task))
        for first in range(WIDE, len(fleet.slots), WIDE):
            delays = least_delay(fleet, block(first), task)
            ranks = min(ranks, rank(fleet, task, block(first), delays))
        best = ranked(least(ranks))
        if not refresh(fleet, best):  # or else its delay was only a lower bound
            return best
        lead = rank(fleet, task, best, least_delay(fleet, best, task))
    run = task.estimate * links.least_slowness
    for machine in links.fastest_first:
        if upload_time(fleet, machine, task) + run > score_of(lead) and not fleet.places:
            break
        place = rank(fleet, task, machine, least_delay(fleet, machine, task))
        if is_stale(fleet, machine) and place < lead:
            place = rank(fleet, task, machine, predicted_delay(fleet, machine, task))
        lead = min(lead, place)
    return ranked(lead)
