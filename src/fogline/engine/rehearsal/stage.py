"""The state of a rehearsal."""

import numpy as np

from fogline.compiled.agenda import (
    Agenda,
    new_agenda,
)
from fogline.compiled.functions import Hook
from fogline.compiled.queues import NONE
from fogline.compiled.structs import Floats, Ints, Row, Rows, Small, Struct, rows
from fogline.engine.graphs import Graphs
from fogline.engine.journeys import make_room_in, new_network
from fogline.models import network as network_model
from fogline.models.base import Claim, Claims, Model, models_of
from fogline.models.network import Network
from fogline.placement.fleet import Fleet
from fogline.placement.plans.times import most_considered
from fogline.routes import new_routes
from fogline.scenario.site import Site


class Place(Row):
    up_at: float  # infinity until it is woken
    mark: int  # `transfer` is that of the file with this mark
    transfer: Small
    free: Small  # slots
    resting: Small  # those that are free once its backlog is done
    root: Small  # of the heap of the steps that wait for one
    latest: Small  # the step that last left one
    next_touched: Small
    is_touched: bool


class Stage(Struct):
    fleet: Fleet
    graphs: Graphs
    network: Network
    models: Rows[Model]  # one, that network's
    agenda: Agenda  # about a step that ends; or, from -1 down, a machine's busy slot and then its resting ones
    places: Rows[Place]
    first_waiter: Ints  # for each transfer, a read
    uses: Floats  # for each way: its use, in the fading mean
    harms: Floats  # and the seconds that each bit on it would cost later tasks
    transfers: int = 0
    mark: int = 0
    touched: int = NONE


def set_up_stage(site: Site, fleet: Fleet, graphs: Graphs, hook: Hook) -> None:
    assert site.network is not None
    routes, size = new_routes(site.network, site.bandwidth, site.latency), most_considered(site)
    network = new_network(
        site.network, routes, Claims(rows=rows(Claim, size)), [None] * len(routes.ways), None
    )
    make_room_in(network, size)
    stage = Stage(
        fleet=fleet,
        graphs=graphs,
        network=network,
        models=models_of({0: (network_model.HOOK, network, np.inf)}, 1),
        agenda=new_agenda(size + int(site.slots.sum()) + len(site.names)),
        places=rows(Place, len(site.names) + 1),
        first_waiter=np.zeros(size, np.int64),
        uses=np.zeros(len(routes.ways)),
        harms=np.zeros(len(routes.ways)),
    )
    graphs.workflows.rehearse, graphs.workflows.stage = hook.address, stage.address
    graphs.keep(stage)
