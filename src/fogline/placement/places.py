"""What is known of a network: its routes and their load, where assets are, and how devices have moved."""

import numpy as np

from fogline.compiled.functions import from_address
from fogline.compiled.queues import EMPTY, NONE
from fogline.compiled.structs import Floats, Row, Rows, Small, Struct, numba_type, rows
from fogline.routes import Routes, new_routes
from fogline.scenario.site import Site

AGES = 8  # the steps into which a stay is cut, each a quarter of the mean


class Reach(Row):
    """Between a location and the root of a tree."""

    latency: float
    wait: float  # in queues
    per_bit: float  # seconds
    harm: float  # the seconds that others would lose for each bit


class Fetched(Row):
    """An asset that crosses the network."""

    bits: float  # 0 for one that does not
    first: int  # of its `Fetch`es: one for each machine or, if it follows them, for each device
    origin: Small
    follows: bool


class Fetch(Row):
    """Its queue has the tasks that wait for the transfer whose ticket is `carrier`."""

    regret: float  # the seconds that tasks have lost for want of it
    holder: Small  # the machine that has it, or NONE
    target: Small  # and that which it is on its way to
    carrier: Small
    head: Small
    tail: Small
    last_urgent: Small


class Cell(Row):
    """What has been seen of the devices that left a location."""

    stay: float  # the mean
    left: float  # how many that is of
    moves: float  # and the shares
    first_share: float  # the two locations that most went to, and their shares
    second_share: float
    first: Small
    second: Small


class Visit(Row):
    """A device's present one."""

    since: float  # NaN for its first, whose beginning was not seen
    came_from: Small


class Age(Row):
    """Of the stays that reached this age: the mean stays that they spent in it, and how many ended."""

    spent: float
    ended: float


class Places(Struct):
    routes: Routes
    is_fair: bool
    moves: bool
    fails_at_handover: bool
    source: int = 0  # of the task that is being placed
    device: int = 0  # and its row in the city
    reaches: Rows[Reach]  # for each location
    crowds: Floats  # for each way: the transfers that one more would hold up, in the fading mean
    harm: Floats  # for each machine: the seconds that the task's transfers would cost others
    fetch: Floats  # and those of its asset's, which are a part of its `lead`
    fetched: Rows[Fetched]
    fetches: Rows[Fetch]
    cells: Rows[Cell]
    visits: Rows[Visit]
    ages: Rows[Age]
    stay: float = 0.0  # the mean in all cells
    stays: float = 0.0


def new_places(site: Site) -> Places:
    plan, count = site.network, len(site.names)
    assert plan is not None
    assets, locations = plan.fetched, len(plan.topology.names)
    routes = new_routes(plan, site.bandwidth, site.latency)
    counts = np.where(assets.follows, plan.devices, count) * (assets.sizes > 0)
    return Places(
        routes=routes,
        is_fair=plan.is_fair,
        moves=plan.moves,
        fails_at_handover=plan.fails_at_handover,
        reaches=rows(Reach, locations + 1),
        crowds=np.zeros(len(routes.ways)),
        harm=np.zeros(count),
        fetch=np.zeros(count),
        fetched=rows(
            Fetched,
            len(counts),
            bits=8 * assets.sizes,
            first=counts.cumsum() - counts,
            origin=assets.origins,
            follows=assets.follows,
        ),
        fetches=rows(Fetch, counts.sum(), holder=NONE, target=NONE, carrier=NONE, **EMPTY),
        cells=rows(Cell, locations * plan.moves, first=NONE, second=NONE),
        visits=rows(Visit, plan.devices * plan.moves, since=np.nan, came_from=NONE),
        ages=rows(Age, AGES, spent=0.25, ended=0.25),
    )


places_at = from_address(numba_type(Places))
