"""What a workload asks of a network, whatever the policy: its floor, and the load on its links."""

from typing import Any

import numpy as np

from fogline.compiled.functions import helper, kernel
from fogline.compiled.structs import (
    FlagGrid,
    FloatGrid,
    Floats,
    Ints,
    Row,
    Rows,
    Struct,
    rows,
    struct_at,
)
from fogline.placement import transit
from fogline.placement.fleet import NONE, Fleet, make_room, new_fleet
from fogline.placement.places import Places
from fogline.routes import OUTWARD, Routes, trace, tree_of
from fogline.scenario.site import Site
from fogline.scenario.truth import Truth, peaks
from fogline.scenario.workload import Batch

_FRONT = 12  # machines that are kept for a source. The last stands for the best of any more
_MOST_SHARES = 20_000


class _Offer(Row):
    """What a machine takes from a source when nothing else is about."""

    latency: float
    per_byte: float
    per_result_byte: float
    slowness: float


class _Source(Row):
    """The tasks of one pool from one location."""

    input_size: float  # these are sums
    result_size: float
    work: float
    count: int  # of its `_Offer`s
    nearest: int


class _Sums(Struct):
    fleet: Fleet
    places: Places
    pools: FlagGrid
    slowness: FloatGrid  # pool × machine
    sources: Rows[_Source]
    offers: Rows[_Offer]
    least: float = 0.0


class NetworkDemand:
    def __init__(self, truth: Truth, site: Site, stretches: FloatGrid) -> None:
        """`site` has the pools that tasks are counted by, and `stretches` a row for each."""
        assert site.network is not None and truth.places is not None
        self._site, self._plan, self._itineraries = site, site.network, truth.places.itineraries
        fleet, (bandwidth, speed) = new_fleet(truth.site, np.random.default_rng(0)), truth.at_best()
        make_room(fleet, 1)
        fleet.tickets[0].asset, places = NONE, struct_at(fleet.places)
        assert isinstance(places, Places)
        self._rates = places.routes.ways["rate"].copy()
        best = peaks(site.network.bandwidth, truth.places.link_steps)
        places.routes.ways["rate"][:] = np.concatenate([best, bandwidth, bandwidth])
        count = len(site.pools) * places.routes.locations
        self._sums = _Sums(
            fleet=fleet,
            places=places,
            pools=np.ascontiguousarray(site.pools),
            slowness=stretches / speed,
            sources=rows(_Source, count),
            offers=rows(_Offer, count * _FRONT),
        )
        self.bottleneck = ""  # the link that limits the load, if one does

    @property
    def least(self) -> float:
        """The floor, summed over the tasks."""
        return self._sums.least

    def add(self, batch: Batch, own_link: Floats, own_speed: Floats) -> None:
        """With the seconds a byte and the speed of each task's device."""
        at, results = self._itineraries.at(batch.device, batch.arrival), batch.result_size
        slots = batch.slots.astype(float) if len(batch.slots) else np.ones(len(at))
        figures = batch.size, results if len(results) else 0 * batch.size, batch.runtime, slots
        _add(self._sums, self._site.pool_of[batch.kind], at, figures, own_link, own_speed)

    def load(self, of_machines: float, seconds: float) -> float:
        """Of the busiest link or machine, if tasks were shared out so as to make that least.

        Where each source's nearest machine would do, the machines' own load is near enough.
        """
        used = np.flatnonzero(self._sums.sources["count"])
        if not len(used):
            return of_machines
        row, _, busy = self._uses(used, self._sums.sources["nearest"][used])
        if np.bincount(row, busy).max() <= seconds:
            return of_machines
        from scipy import optimize, sparse  # slow to import, and seldom needed

        which, machine = self._candidates(used)
        (row, column, busy), shares = self._uses(used[which], machine), np.arange(len(which))
        busy = sparse.coo_array((busy / seconds, (row, column)))
        best = optimize.linprog(
            np.append(np.zeros(len(which)), 1),
            A_ub=sparse.hstack([busy, -np.ones((busy.shape[0], 1))]),
            b_ub=np.zeros(busy.shape[0]),
            A_eq=sparse.coo_array(
                (np.ones(len(which)), (which, shares)), (len(used), len(which) + 1)
            ),
            b_eq=np.ones(len(used)),
        )
        if not best.success:
            return of_machines
        if (way := int(best.ineqlin.marginals.argmin())) < len(self._plan.topology.tail):
            self.bottleneck = self._plan.topology.way_name(way)
        return max(best.fun, of_machines)

    def _candidates(self, used: Ints) -> tuple[Ints, Ints]:
        """Every machine for every source or, where those are too many, its nearest and the strongest."""
        site, sums, most = self._site, self._sums, max(_MOST_SHARES // len(used), 4)
        allowed = site.pools[used // sums.places.routes.locations]
        for row, source in enumerate(used.tolist() if len(site.slots) > most else ()):
            _look_from(sums, source % sums.places.routes.locations)
            members = np.flatnonzero(allowed[row])
            nearest = members[sums.fleet.hops[members].argsort(kind="stable")[: most - most // 4]]
            strongest = members[
                np.argsort(-(site.slots * site.speed)[members], kind="stable")[: most // 4]
            ]
            allowed[row] = np.isin(np.arange(len(site.slots)), [*nearest, *strongest])
        which, machine = np.nonzero(allowed)
        return which, machine

    def _uses(self, sources: Ints, machines: Ints) -> tuple[Any, ...]:
        """If each source's tasks go to its machine: rows of a way or a machine, that pair, and busy seconds."""
        sums, routes, count = self._sums, self._sums.places.routes, len(self._rates)
        entries: list[tuple[int, int, float]] = []
        for column, (number, machine) in enumerate(
            zip(sources.tolist(), machines.tolist(), strict=True)
        ):
            source, (pool, at) = sums.sources[number], divmod(number, routes.locations)
            ends = at, routes.locations + machine
            for size, (origin, target) in (
                (source.input_size, ends),
                (source.result_size, ends[::-1]),
            ):
                ways = routes.path[: max(_trace(routes, origin, target), 0)].tolist()
                entries += [(way, column, 8 * size / self._rates[way]) for way in ways]
            entries.append(
                (
                    count + machine,
                    column,
                    source.work * sums.slowness[pool, machine] / self._site.slots[machine],
                )
            )
        return tuple(map(np.array, zip(*entries, strict=True)))


@kernel
def _trace(routes: Routes, origin: int, target: int) -> int:
    return trace(routes, origin, target)


@kernel
def _look_from(sums: _Sums, location: int) -> None:
    _look(sums, location)


@helper
def _look(sums: _Sums, location: int) -> None:
    sums.places.source = location
    transit.foresee(sums.fleet, sums.places, sums.fleet.tickets[0])


@kernel
def _add(
    sums: _Sums,
    pool: Ints,
    at: Ints,
    figures: tuple[Floats, Floats, Floats, Floats],
    own_link: Floats,
    own_speed: Floats,
) -> None:
    """A task that is born out of range counts for its run alone."""
    size, result_size, runtime, slots = figures
    for task in range(len(pool)):
        number, least = pool[task] * sums.places.routes.locations + at[task], np.inf
        if at[task] < 0:
            least = runtime[task] * sums.slowness[pool[task]].min()
        else:
            source = sums.sources[number]
            if not source.count:
                _find_front(sums, number)
            source.input_size, source.result_size = (
                source.input_size + size[task],
                source.result_size + result_size[task],
            )
            source.work += runtime[task] * slots[task]
            for offer in sums.offers[number * _FRONT : number * _FRONT + source.count]:
                crossing = (
                    offer.latency
                    + size[task] * offer.per_byte
                    + result_size[task] * offer.per_result_byte
                )
                least = min(least, crossing + runtime[task] * offer.slowness)
        least += (size[task] + result_size[task]) * own_link[task]
        sums.least += min(least, runtime[task] / own_speed[task]) if own_speed[task] else least


@helper
def _find_front(sums: _Sums, number: int) -> None:
    """The machines that no nearer one beats in all four figures."""
    fleet, source, offers = (
        sums.fleet,
        sums.sources[number],
        sums.offers[number * _FRONT : (number + 1) * _FRONT],
    )
    pool, location = divmod(number, sums.places.routes.locations)
    _look(sums, location)
    first = tree_of(sums.places.routes, location, OUTWARD) // 2 * len(fleet.slots)
    for ranked in sums.places.routes.ranked[first : first + len(fleet.slots)]:
        machine, is_beaten = ranked.machine, not sums.pools[pool, ranked.machine]
        latency, slowness = (
            fleet.lead[machine] + fleet.latency[machine],
            sums.slowness[pool, machine],
        )
        per_byte, per_result_byte = fleet.seconds_per_byte[machine], fleet.reply_per_byte[machine]
        for each in offers[: source.count]:
            is_quicker = each.per_byte <= per_byte and each.per_result_byte <= per_result_byte
            is_beaten |= is_quicker and each.latency <= latency and each.slowness <= slowness
        if is_beaten:
            continue
        if source.count < _FRONT:
            source.nearest, source.count = (
                source.nearest if source.count else machine,
                source.count + 1,
            )
            offer = offers[source.count - 1]
            offer.latency = offer.per_byte = offer.per_result_byte = offer.slowness = np.inf
        offer = offers[source.count - 1]
        offer.latency, offer.slowness = min(offer.latency, latency), min(offer.slowness, slowness)
        offer.per_byte, offer.per_result_byte = (
            min(offer.per_byte, per_byte),
            min(offer.per_result_byte, per_result_byte),
        )
