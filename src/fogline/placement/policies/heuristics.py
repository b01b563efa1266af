"""The baselines: rules that schedulers and load balancers use in production."""

import math

import numpy as np

from fogline.compiled.functions import helper
from fogline.compiled.structs import Floats, Ints, Struct
from fogline.placement.fleet import Fleet, Task
from fogline.placement.forecast import least_delay, predicted_delay, refresh
from fogline.placement.policies.base import (
    any_machine,
    heuristic,
    lowest,
    lowest_score,
    two_machines,
    use,
)


@heuristic()
def random(fleet: Fleet, task: Task) -> int:
    return any_machine(fleet, task)


class Turns(Struct):
    next: Ints  # for each pool


@heuristic(lambda site, _, rng: Turns(next=np.zeros(len(site.pools), np.int64)))
def round_robin(fleet: Fleet, task: Task, turns: Turns) -> int:
    turn = turns.next[task.pool]
    turns.next[task.pool] = turn + 1 if turn + 1 < fleet.pool_size[task.pool] else 0
    return int(fleet.members[task.pool, turn])


@heuristic()
def power_of_two(fleet: Fleet, task: Task) -> int:
    """Envoy: of two at random, the one with fewer tasks."""
    first, second = two_machines(fleet, task)
    return second if fleet.tasks[second] < fleet.tasks[first] else first


@heuristic()
def least_allocated(fleet: Fleet, task: Task) -> int:
    """Kubernetes: the emptiest machine, which is the shortest queue per slot if all are full."""
    for machine in range(len(fleet.scores)):
        fleet.scores[machine] = use(fleet, machine)
    return lowest(fleet, task)


@heuristic()
def most_allocated(fleet: Fleet, task: Task) -> int:
    """Kubernetes: the fullest machine with a free slot, or else the shortest queue per slot."""
    for machine in range(len(fleet.scores)):
        used = use(fleet, machine)
        fleet.scores[machine] = -used if used < 1 else used
    return lowest(fleet, task)


class Order(Struct):
    machines: Ints


@heuristic(lambda site, _, rng: Order(machines=rng.permutation(len(site.names))))
def hybrid(fleet: Fleet, task: Task, order: Order) -> int:
    """Ray: as least-allocated, but use under half counts as none, and ties go in a fixed order."""
    best, least = -1, np.inf
    for machine in order.machines:
        if fleet.may_take[task.pool, machine]:
            used = use(fleet, machine)
            if used < 0.5:
                return int(machine)
            if used < least:
                best, least = machine, used
    return best


class Latencies(Struct):
    estimate: Floats
    seen_at: Floats  # negative for a machine that has finished nothing

    @classmethod
    def unknown(cls, machines: int) -> "Latencies":
        return cls(estimate=np.zeros(machines), seen_at=np.full(machines, -1.0))


@helper
def _decay(fleet: Fleet, latencies: Latencies, machine: int) -> float:
    horizon = 10 * fleet.delay / fleet.finished
    return math.exp((latencies.seen_at[machine] - fleet.now) / horizon) if horizon else 0.0


@helper
def _cost(fleet: Fleet, latencies: Latencies, machine: int) -> float:
    if latencies.seen_at[machine] >= 0:
        latency = latencies.estimate[machine] * _decay(fleet, latencies, machine)
    else:
        latency = fleet.delay / fleet.finished if fleet.finished else 1.0
    return float(latency * (fleet.tasks[machine] + 1))


def _observe(fleet: Fleet, task: Task, latencies: Latencies) -> None:
    machine, delay = task.machine, fleet.now - task.arrival
    kept, before = _decay(fleet, latencies, machine), latencies.estimate[machine]
    latencies.estimate[machine] = max(delay, kept * before + (1 - kept) * delay)
    latencies.seen_at[machine] = fleet.now


@heuristic(lambda site, _, rng: Latencies.unknown(len(site.names)), finished=_observe)
def peak_ewma(fleet: Fleet, task: Task, latencies: Latencies) -> int:
    """Linkerd: of two at random, the lesser latency × (tasks + 1). Peaks count at once."""
    first, second = two_machines(fleet, task)
    return second if _cost(fleet, latencies, second) < _cost(fleet, latencies, first) else first


@heuristic()
def earliest_finish(fleet: Fleet, task: Task) -> int:
    """The least predicted delay; the first such machine on a tie."""
    scores = fleet.scores
    for machine in range(len(scores)):
        scores[machine] = least_delay(fleet, machine, task)
    least, best = lowest_score(fleet, task), len(scores)
    for machine in range(len(scores)):
        best = min(best, machine if scores[machine] == least else len(scores))
    if not refresh(fleet, best):
        return best
    # Its score was only a lower bound, so look closely at each machine that might now beat it.
    least = least_delay(fleet, best, task)
    for machine in range(len(scores)):
        if scores[machine] <= least:
            delay = predicted_delay(fleet, machine, task)
            if delay < least or (delay == least and machine < best):
                best, least = machine, delay
    return best
