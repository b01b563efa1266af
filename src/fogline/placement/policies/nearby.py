"""The baselines that go by a task's place in a network, as the simulators of fog computing do."""

import numpy as np

from fogline.compiled.functions import helper, routine, widened
from fogline.placement.fleet import NONE, Fleet, Task, may_take
from fogline.placement.places import Places, places_at
from fogline.placement.policies.base import heuristic, lowest
from fogline.placement.policies.heuristics import connections, count_connections, has_room
from fogline.routes import OUTWARD, trace, tree_of

FOR_NETWORKS = ("nearest", "cloud-only", "edge-ward")


@heuristic(is_blind=True)
def nearest(fleet: Fleet, task: Task) -> int:
    """The fewest hops, and among those as `least-connections`."""
    if not fleet.places:
        count_connections(fleet)
        return lowest(fleet, task)
    places = places_at(fleet.places)
    best = _best_at(fleet, task, places, places.source, False)
    return _nearest_from(fleet, task, places, widened(0)) if best == NONE else best


@heuristic(is_blind=True)
def cloud_only(fleet: Fleet, task: Task) -> int:
    """`least-connections` among the machines of the highest tier that takes the task."""
    count_connections(fleet)
    top = _top_tier(fleet, task)
    for machine in range(len(fleet.slots)):
        fleet.scores[machine] = fleet.scores[machine] if fleet.tier[machine] == top else np.inf
    return lowest(fleet, task)


@heuristic(is_blind=True)
def edge_ward(fleet: Fleet, task: Task) -> int:
    """iFogSim: climb the route towards the nearest machine of the top tier, until one has a free slot."""
    if not fleet.places:
        count_connections(fleet)
        return lowest(fleet, task)
    places = places_at(fleet.places)
    best, routes = _best_at(fleet, task, places, places.source, True), places.routes
    if best != NONE:
        return best
    top = _nearest_from(fleet, task, places, _top_tier(fleet, task))
    for hop in range(trace(routes, places.source, routes.locations + top) - 1):
        best = _best_at(fleet, task, places, routes.ways[routes.path[hop]].head, True)
        if best != NONE:
            return best
    return top


@helper
def _top_tier(fleet: Fleet, task: Task) -> int:
    top = 0
    for machine in fleet.members[task.pool, : fleet.pool_size[task.pool]]:
        top = max(top, fleet.tier[machine])
    return top


@helper
def _best_at(fleet: Fleet, task: Task, places: Places, location: int, needs_room: bool) -> int:
    """The least used of a location's machines, or NONE."""
    routes, best, least = places.routes, NONE, np.inf
    for machine in routes.machines[
        routes.machine_starts[location] : routes.machine_starts[location + 1]
    ]:
        is_fit = has_room(fleet, machine, task) if needs_room else may_take(fleet, machine, task)
        if is_fit and connections(fleet, machine) < least:
            best, least = machine, connections(fleet, machine)
    return best


@routine
def _nearest_from(fleet: Fleet, task: Task, places: Places, tier: int) -> int:
    """Among the machines of a tier or a higher one."""
    routes, count, best, least = places.routes, len(fleet.slots), NONE, (0, np.inf)
    first = tree_of(routes, places.source, OUTWARD) // 2 * count
    for at in range(first, first + count):
        machine, hops = widened(routes.ranked[at].machine), widened(routes.ranked[at].hops)
        if best != NONE and hops > least[0]:
            break
        if (
            fleet.tier[machine] >= tier
            and may_take(fleet, machine, task)
            and connections(fleet, machine) < least[1]
        ):
            best, least = machine, (hops, connections(fleet, machine))
    return best
