"""The baselines that keep tasks near their assets, as routers for model servers do."""

import numpy as np

from fogline.compiled.structs import Ints, Struct
from fogline.holdings import copy_on
from fogline.placement.fleet import NONE, Fleet, Task, may_take
from fogline.placement.foresight import holds
from fogline.placement.policies.base import any_machine, heuristic, lowest
from fogline.placement.policies.heuristics import count_connections, has_room
from fogline.scenario.site import Site

FOR_ASSETS = ("warm-first", "bounded-hash")
_BOUND, _POINTS, _MOST_POINTS = 1.25, 100, 400_000


@heuristic(is_blind=True)
def warm_first(fleet: Fleet, task: Task) -> int:
    """`least-connections` among the machines that hold the asset and have a free slot, or else all."""
    count_connections(fleet)
    is_any_warm = False
    for machine in range(len(fleet.slots) * (task.asset != NONE)):
        is_coming = copy_on(fleet.room.holdings, machine, task.asset).wanted
        if (is_coming or holds(fleet, machine, task.asset)) and has_room(fleet, machine, task):
            fleet.scores[machine], is_any_warm = -fleet.scores[machine], True
    for machine in range(len(fleet.slots) * is_any_warm):
        fleet.scores[machine] = -fleet.scores[machine] if fleet.scores[machine] < 0 else np.inf
    return lowest(fleet, task)


class Ring(Struct):
    machines: Ints  # the points of the ring, in order
    asset_at: Ints  # the point at which each asset's search begins
    kind_at: Ints

    @classmethod
    def of(cls, site: Site, rng: np.random.Generator) -> "Ring":
        """A random order is what a good hash gives."""
        weight = site.slots * site.speed
        points = np.ceil(weight / weight.sum() * min(_POINTS * len(weight), _MOST_POINTS))
        ring = rng.permutation(np.repeat(np.arange(len(weight)), points.astype(np.int64)))
        counts = len(site.rooms.sizes) if site.rooms else 0, len(site.pool_of)
        asset_at, kind_at = (rng.integers(len(ring), size=count) for count in counts)
        return cls(machines=ring, asset_at=asset_at, kind_at=kind_at)


@heuristic(lambda site, _, rng: Ring.of(site, rng), is_blind=True)
def bounded_hash(fleet: Fleet, task: Task, ring: Ring) -> int:
    """HAProxy: consistent hashing of the asset, or else the kind, with loads bounded at 1.25 × the mean.

    Both a machine's share of the ring and its bound go by its slots × speed.
    """
    tasks, weight = 1, 0.0
    for machine in fleet.members[task.pool, : fleet.pool_size[task.pool]]:
        tasks, weight = (
            tasks + fleet.tasks[machine],
            weight + fleet.slots[machine] * fleet.speed[machine],
        )
    point = ring.kind_at[task.kind] if task.asset == NONE else ring.asset_at[task.asset]
    for _ in range(len(ring.machines)):
        machine, point = ring.machines[point], point + 1 if point + 1 < len(ring.machines) else 0
        bound = _BOUND * tasks * fleet.slots[machine] * fleet.speed[machine] / weight
        if fleet.tasks[machine] < bound and may_take(fleet, machine, task):
            return machine
    return any_machine(fleet, task)
