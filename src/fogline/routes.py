"""The routes through a network, and the present load on its links.

The simulated world changes it, and policies may read it, since a real network would tell them all of it.
The ends of a route are numbered locations first, and then machines. A route has the least latency, and then
the fewest hops. All routes from or to one location are found together, when the first is needed.
"""

import numpy as np

from fogline.compiled.agenda import Agenda, next_event, next_time, schedule, standing
from fogline.compiled.functions import helper, routine, widened
from fogline.compiled.queues import NONE
from fogline.compiled.structs import Floats, IntGrid, Ints, Row, Rows, Small, Struct, rows
from fogline.scenario.network.plan import NetworkPlan

OUTWARD, INWARD = range(2)  # of a tree: its routes lead from its root, or to it
_MOST_KEPT = 20_000_000  # entries of all trees. Past that, roots share the room and are found again
_HOP = 1 << 15  # a route's length is its nanoseconds times this, plus its hops


class Way(Row):
    """One direction of a link. After the network's come those into each machine, and then out of each."""

    rate: float  # bit/s, now
    used: float  # of that, where transfers share it fairly
    waiting: float  # bits, where they queue
    carried: float  # bits so far
    latency: float
    transfers: Small
    tail: Small
    head: Small
    is_down: bool


class Tree(Row):
    root: Small
    epoch: Small
    count: Small  # of the locations on its routes to machines


class Step(Row):
    """A tree has one for each location."""

    way: Small  # between the location and the next towards the root, or NONE
    hops: Small
    order: (
        Small  # not about this location: the tree's n-th on the way to a machine, from the root on
    )


class Ranked(Row):
    """A tree has one for each machine, the fewest hops first."""

    machine: Small
    hops: Small


class Routes(Struct):
    ways: Rows[Way]
    locations: int
    machine_at: Ints
    first_own: int  # of the machines' own ways
    epoch: int = 1  # it moves on whenever a link fails or recovers
    path: Ints  # the ways of the route that was last traced

    # By direction: each location's ways lie between two entries of `starts`. Likewise its machines.
    starts: IntGrid
    adjacent: IntGrid
    machine_starts: Ints
    machines: Ints

    trees: Rows[Tree]
    steps: Rows[Step]
    ranked: Rows[Ranked]
    frontier: Agenda  # scratch space, as are the rest
    lengths: Floats
    settled: Ints


def new_routes(plan: NetworkPlan, bandwidth: Floats, latency: Floats) -> Routes:
    """With the figures of the machines' own links. An answer pays a machine's latency."""
    topology, at = plan.topology, plan.machine_at
    count, own = len(topology.names), len(topology.names) + np.arange(len(at))
    ends = np.array([topology.tail, topology.head]).reshape(2, -1)
    trees = 2 * min(count, max(_MOST_KEPT // (2 * (count + len(at))), 1))

    def starts_of(locations: Ints) -> Ints:
        return np.append(0, np.bincount(locations, minlength=count).cumsum())

    return Routes(
        ways=rows(
            Way,
            len(topology.tail) + 2 * len(at),
            rate=np.concatenate([plan.bandwidth, bandwidth, bandwidth]),
            latency=np.concatenate([topology.latency, 0 * latency, latency]),
            tail=np.concatenate([topology.tail, at, own]),
            head=np.concatenate([topology.head, own, at]),
        ),
        locations=count,
        machine_at=at,
        first_own=len(topology.tail),
        path=np.zeros(count + 2, np.int64),
        starts=np.array(list(map(starts_of, ends))),
        adjacent=np.ascontiguousarray(ends.argsort(axis=1, kind="stable")),
        machine_starts=starts_of(at),
        machines=at.argsort(kind="stable"),
        trees=rows(Tree, trees),
        steps=rows(Step, trees * count),
        ranked=rows(Ranked, trees // 2 * len(at)),
        frontier=standing(count),
        lengths=np.zeros(count + 1),
        settled=np.zeros(count + 1, np.int64),
    )


@helper
def location_of(routes: Routes, end: int) -> int:
    return end if end < routes.locations else routes.machine_at[end - routes.locations]


@helper
def nearer_end(way: Way, direction: int) -> int:
    """To the root of a tree."""
    return way.head if direction == INWARD else way.tail


@helper
def tree_of(routes: Routes, root: int, direction: int) -> int:
    number = 2 * root + direction
    if number >= len(routes.trees):
        number %= len(routes.trees)
    if routes.trees[number].root != root or routes.trees[number].epoch != routes.epoch:
        _grow(routes, number, widened(root))
    return number


@routine
def trace(routes: Routes, origin: int, target: int) -> int:
    """Put a route's ways in `path`, in order. Gives how many, or NONE if there is no route now.

    It is read from the tree of the end that is no machine, as a policy's forecast is.
    """
    path, count, machines = routes.path, 0, len(routes.machine_at)
    start, end = location_of(routes, origin), location_of(routes, target)
    if origin >= routes.locations:
        path[0], count = routes.first_own + machines + origin - routes.locations, 1
    if start != end:
        direction = INWARD if target < routes.locations else OUTWARD
        root, here = (end, start) if direction == INWARD else (start, end)
        first = tree_of(routes, root, direction) * routes.locations
        if routes.steps[first + here].way == NONE:
            return NONE
        hops = routes.steps[first + here].hops
        for hop in range(hops):
            way = routes.steps[first + here].way
            path[count + (hop if direction == INWARD else hops - 1 - hop)] = way
            here = nearer_end(routes.ways[way], direction)
        count += hops
    if target >= routes.locations:
        path[count], count = routes.first_own + target - routes.locations, count + 1
    return count


@routine
def _grow(routes: Routes, number: int, root: int) -> None:
    """Dijkstra's algorithm."""
    tree, direction, count = routes.trees[number], number % 2, routes.locations
    steps, lengths, frontier = (
        routes.steps[number * count : (number + 1) * count],
        routes.lengths,
        routes.frontier,
    )
    for location in range(count):
        steps[location].way, steps[location].hops, lengths[location] = NONE, count, np.inf
    tree.root, tree.epoch, steps[root].hops, lengths[root], reached = root, routes.epoch, 0, 0.0, 0
    schedule(frontier, root, 0.0)
    while next_time(frontier) < np.inf:
        here = next_event(frontier)
        schedule(frontier, here, np.inf)
        routes.settled[reached], reached = here, reached + 1
        for at in range(routes.starts[direction, here], routes.starts[direction, here + 1]):
            way = routes.ways[routes.adjacent[direction, at]]
            there, length = (
                way.tail + way.head - here,
                lengths[here] + np.rint(way.latency * 1e9) * _HOP + 1,
            )
            if length < lengths[there] and not way.is_down:
                steps[there].way, steps[there].hops = (
                    routes.adjacent[direction, at],
                    steps[here].hops + 1,
                )
                lengths[there] = length
                schedule(frontier, there, length)
    _prune(routes, number, reached)
    if direction == OUTWARD:
        _rank(routes, number)


@helper
def _prune(routes: Routes, number: int, reached: int) -> None:
    """List the locations that lie on the routes to machines, each after the one before it."""
    first, is_needed, count = number * routes.locations, routes.lengths, 0
    for location in range(routes.locations):
        is_needed[location] = routes.machine_starts[location + 1] - routes.machine_starts[location]
    for at in range(reached - 1, 0, -1):
        here = routes.settled[at]
        is_needed[nearer_end(routes.ways[routes.steps[first + here].way], number % 2)] += is_needed[
            here
        ]
    for at in range(1, reached):
        if is_needed[routes.settled[at]]:
            routes.steps[first + count].order, count = routes.settled[at], count + 1
    routes.trees[number].count = count


@helper
def _rank(routes: Routes, number: int) -> None:
    """A counting sort. One that cannot be reached has as many hops as there are locations."""
    first, places, machines = number * routes.locations, routes.settled, len(routes.machine_at)
    places[:] = 0
    for location in routes.machine_at:
        places[routes.steps[first + location].hops] += 1
    total = number // 2 * machines
    for hops in range(len(places)):
        places[hops], total = total, total + places[hops]
    for machine in range(machines):
        hops = routes.steps[first + routes.machine_at[machine]].hops
        routes.ranked[places[hops]].machine, routes.ranked[places[hops]].hops = machine, hops
        places[hops] += 1
