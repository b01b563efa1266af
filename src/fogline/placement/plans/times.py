"""How long a step and a transfer are expected to take."""

import numpy as np

from fogline.compiled.functions import helper, routine, widened
from fogline.compiled.structs import Floats, Row, Rows, Small, Struct, rows
from fogline.holdings import size_of
from fogline.placement.fleet import BARRED, NONE, Fleet
from fogline.placement.forecast import NEVER
from fogline.placement.foresight import load_left
from fogline.placement.places import Places, places_at
from fogline.placement.transit import is_missing
from fogline.routes import trace
from fogline.scenario.site import Site
from fogline.workflows import MOST_CONSIDERED, Step, Workflows

MAX_MACHINES = 1_000  # that a planner takes, since it keeps a figure for each pair


class Pair(Row):
    """The route from one place to another, with nothing else on it."""

    latency: float
    per_bit: float
    first: Small  # its first, narrowest and last ways
    narrowest: Small
    last: Small


class Distances(Struct):
    pairs: Rows[Pair]
    rates: Floats  # of each way, as declared
    width: int  # how many places there are
    epoch: int = 0  # of the routes, and the source's location, when the pairs were filled
    location: int = NONE
    latency: float = 0.0  # these two are means over pairs of machines
    per_bit: float = 0.0
    source_latency: float = 0.0  # and between machines and the source
    source_per_bit: float = 0.0


def new_distances(site: Site) -> Distances:
    assert site.network is not None
    rates, width = (
        np.concatenate([site.network.bandwidth, site.bandwidth, site.bandwidth]),
        len(site.names) + 1,
    )
    return Distances(pairs=rows(Pair, width**2), rates=rates, width=width)


def most_considered(site: Site) -> int:
    """The most steps and reads that a plan looks into: its own workflow's, and some of others."""
    largest = max(each.graph.size for each in site.kinds.workflows.values())
    return min(MOST_CONSIDERED * largest, largest + 200_000)


@helper
def between(distances: Distances, origin: int, target: int) -> Pair:
    return distances.pairs[origin * distances.width + target]


@routine
def measure(distances: Distances, places: Places, location: int) -> None:
    """For a task whose source is at a location."""
    source, routes = distances.width - 1, places.routes
    if distances.epoch != routes.epoch:
        distances.latency = distances.per_bit = 0.0
        for origin in range(source):
            for target in range(source):
                if origin != target:
                    pair = between(distances, origin, target)
                    _fill(
                        distances,
                        places,
                        pair,
                        routes.locations + origin,
                        routes.locations + target,
                    )
                    distances.latency += pair.latency % NEVER / (source * (source - 1))
                    distances.per_bit += pair.per_bit / (source * (source - 1))
    elif distances.location == location:
        return
    distances.epoch, distances.location = routes.epoch, location
    distances.source_latency = distances.source_per_bit = 0.0
    for machine in range(source):
        pair = between(distances, machine, source)
        _fill(
            distances,
            places,
            between(distances, source, machine),
            location,
            routes.locations + machine,
        )
        _fill(distances, places, pair, routes.locations + machine, location)
        distances.source_latency += pair.latency % NEVER / source
        distances.source_per_bit += pair.per_bit / source


@routine
def _fill(distances: Distances, places: Places, pair: Pair, origin: int, target: int) -> None:
    routes, rates = places.routes, distances.rates
    length = trace(routes, origin, target)
    pair.latency, pair.per_bit = NEVER * (length == NONE), 0.0
    pair.first = pair.narrowest = pair.last = routes.path[0]
    for way in routes.path[: max(length, 0)]:
        pair.narrowest, pair.last = (
            way if rates[way] < rates[pair.narrowest] else pair.narrowest,
            way,
        )
        pair.latency += routes.ways[way].latency
        pair.per_bit = (
            1 / rates[pair.narrowest] if places.is_fair else pair.per_bit + 1 / rates[way]
        )


@helper
def may_run(fleet: Fleet, workflows: Workflows, step: Step, machine: int) -> bool:
    need = workflows.needs[step.kind]
    if fleet.pools[fleet.kinds[step.kind].pool, machine] == BARRED:
        return False
    return not fleet.has_rooms or (
        need.slots <= fleet.slots[machine]
        and need.memory + size_of(fleet.room.holdings, need.asset) <= fleet.memory[machine]
    )


@helper
def duration(fleet: Fleet, workflows: Workflows, step: Step, machine: int) -> float:
    """With the load of its asset, if the machine lacks that now."""
    seconds, asset = step.declared / fleet.speed[machine], widened(workflows.needs[step.kind].asset)
    if fleet.has_rooms:
        seconds *= fleet.room.stretches[fleet.room.stretch_of[step.kind], machine]
        if asset != NONE:
            places = places_at(fleet.places)
            seconds += load_left(fleet, widened(machine), asset)
            if is_missing(places, machine, asset):
                rate = places.routes.ways[places.routes.first_own + machine].rate
                seconds += places.fetched[asset].bits / max(rate, 1e3)
    return seconds


@helper
def hold_up(use: float) -> float:
    """The seconds that a second on a link or a machine costs later tasks, where that is so much used."""
    return use / (1 - 0.9 * use)
