"""The forecast's columns in a network: the time to each machine from a task's source, under the present load.

`foresee` fills them before each choice, and `forecast` sums them as ever.
It takes each link's load to stay as it is.
"""

from fogline.compiled.functions import helper, routine, widened
from fogline.placement.fleet import NONE, Fleet, Task
from fogline.placement.forecast import NEVER
from fogline.placement.places import Fetch, Places, Reach
from fogline.routes import INWARD, OUTWARD, location_of, nearer_end, tree_of
from fogline.scenario.network.plan import ON_DEVICE

_LEAST_RATE = 1e3  # bit/s. A link that carries nothing just now is expected back
_FADING = 0.02


@routine
def foresee(fleet: Fleet, places: Places, task: Task) -> None:
    routes, source = places.routes, places.source
    first = sweep(places, source, widened(OUTWARD)) * routes.locations
    for machine in range(len(fleet.slots)):
        reach = _with_own_link(places, machine, OUTWARD)
        fleet.lead[machine] = reach.latency + reach.wait * (task.size > 0)
        fleet.seconds_per_byte[machine], fleet.bandwidth[machine] = (
            8 * reach.per_bit,
            1 / reach.per_bit,
        )
        fleet.hops[machine] = routes.steps[first + routes.machine_at[machine]].hops
        places.harm[machine] = 8 * task.size * reach.harm
    sweep(places, source, widened(INWARD))
    for machine in range(len(fleet.slots)):
        reach = _with_own_link(places, machine, INWARD)
        fleet.latency[machine] = reach.latency + reach.wait * (task.result_size > 0)
        fleet.reply_per_byte[machine] = 8 * reach.per_bit
        places.harm[machine] += 8 * task.result_size * reach.harm
    if len(places.fetches):
        _foresee_fetch(fleet, places, task)


@helper
def is_fetched(places: Places, asset: int) -> bool:
    """Whether it has to cross the network at all."""
    return asset != NONE and len(places.fetches) > 0 and places.fetched[asset].bits > 0


@helper
def fetch_of(places: Places, asset: int, machine: int, device: int) -> Fetch:
    fetched = places.fetched[asset]
    return places.fetches[fetched.first + (device if fetched.follows else machine)]


@helper
def is_missing(places: Places, machine: int, asset: int) -> bool:
    """Whether a machine has yet to fetch an asset, so that it cannot load it ahead."""
    if not is_fetched(places, asset):
        return False
    return places.fetched[asset].follows or fetch_of(places, asset, machine, 0).holder != machine


@helper
def origin_of(places: Places, asset: int, fetch: Fetch, source: int) -> int:
    """The end of a route at which an asset is now."""
    if fetch.holder != NONE:
        return places.routes.locations + fetch.holder
    return source if places.fetched[asset].origin == ON_DEVICE else places.fetched[asset].origin


@helper
def seconds_back(places: Places, machine: int, bits: float) -> float:
    """From a machine to the root of the last sweep, which was inward."""
    reach = _with_own_link(places, machine, INWARD)
    return reach.latency + reach.wait * (bits > 0) + bits * reach.per_bit


@routine
def sweep_from(places: Places, end: int) -> None:
    """Outward from the end of a route, which may be a machine."""
    routes = places.routes
    start = places.reaches[location_of(routes, end)]
    start.latency = start.wait = start.per_bit = start.harm = 0.0
    if end >= routes.locations:
        _extend(
            places, start, start, routes.first_own + len(routes.machine_at) + end - routes.locations
        )
    _sweep_on(places, widened(location_of(routes, end)), widened(OUTWARD))


@helper
def onto_machine(places: Places, machine: int) -> Reach:
    """From the start of the last sweep, which was outward."""
    return _with_own_link(places, machine, OUTWARD)


@helper
def sweep(places: Places, root: int, direction: int) -> int:
    """Fill `reaches` along the routes between a location and the machines. Gives the number of its tree."""
    start = places.reaches[root]
    start.latency = start.wait = start.per_bit = start.harm = 0.0
    return _sweep_on(places, root, direction)


@routine
def _sweep_on(places: Places, root: int, direction: int) -> int:
    routes, reaches = places.routes, places.reaches
    tree, latency = tree_of(routes, root, direction), reaches[root].latency
    first = tree * routes.locations
    for location in routes.machine_at:  # until a route to it is found
        reaches[location].latency = NEVER
    reaches[root].latency = latency
    for at in range(routes.trees[tree].count):
        here = routes.steps[first + at].order
        way = routes.steps[first + here].way
        _extend(places, reaches[here], reaches[nearer_end(routes.ways[way], direction)], way)
    return tree


@helper
def _with_own_link(places: Places, machine: int, direction: int) -> Reach:
    routes, reach = places.routes, places.reaches[places.routes.locations]
    way = routes.first_own + direction * len(routes.machine_at) + machine
    _extend(places, reach, places.reaches[routes.machine_at[machine]], way)
    return reach


@helper
def _extend(places: Places, reach: Reach, before: Reach, number: int) -> None:
    """One more way. Under fair sharing a transfer gets what is to spare, and at least an equal share."""
    way = places.routes.ways[number]
    rate, crowd = max(way.rate, _LEAST_RATE), float(way.transfers)
    if places.is_fair:
        share = max(rate - way.used, rate / (way.transfers + 1))
        reach.per_bit, reach.wait = max(before.per_bit, 1 / share), 0.0
        crowd *= (way.used / rate) ** 4  # those that are held back elsewhere leave room
    else:
        ahead = way.waiting * (1 - 0.5 / max(way.transfers, 1))  # the first is half-way
        reach.per_bit, reach.wait = before.per_bit + 1 / rate, before.wait + ahead / rate
    places.crowds[number] += _FADING * (crowd - places.crowds[number])
    reach.latency = before.latency + way.latency
    reach.harm = before.harm + (crowd + places.crowds[number]) / (2 * rate)


@helper
def _foresee_fetch(fleet: Fleet, places: Places, task: Task) -> None:
    """A fetch that is under way is taken to be half done."""
    places.fetch[:] = 0.0
    if not is_fetched(places, task.asset):
        return
    fetched = places.fetched[task.asset]
    origin = origin_of(
        places, task.asset, fetch_of(places, task.asset, 0, places.device), places.source
    )
    origin = origin if fetched.follows else fetched.origin
    sweep_from(places, widened(origin))
    for machine in range(len(fleet.slots)):
        fetch, reach = (
            fetch_of(places, task.asset, machine, places.device),
            _with_own_link(places, machine, OUTWARD),
        )
        if fetch.holder != machine or fetch.target != NONE:
            share = 0.5 if fetch.target == machine else 1.0
            places.fetch[machine] = share * (
                reach.latency + reach.wait + fetched.bits * reach.per_bit
            )
            places.harm[machine] += fetched.bits * reach.harm * (fetch.target != machine)
            fleet.lead[machine] += places.fetch[machine]
