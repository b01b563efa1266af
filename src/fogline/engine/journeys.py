"""The state of a network in the simulated world."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fogline.compiled.structs import Ints, Row, Rows, Small, Struct, grown, rows, struct_at
from fogline.models import links, outages, timers
from fogline.models.base import Claims, models_of
from fogline.models.flows import hook as flows
from fogline.models.flows.streams import make_room, new_flows
from fogline.models.movement import Movement, new_movement
from fogline.models.network import CARRIER, OUTAGES, WAITS, Network, Transfer
from fogline.placement.fleet import Fleet
from fogline.placement.places import Places
from fogline.routes import Routes
from fogline.scenario.drift import STEADY, new_drift
from fogline.scenario.network.plan import NetworkPlan
from fogline.scenario.outages import OutageEvent
from fogline.scenario.steps import Steps
from fogline.scenario.truth import Truth


class Trip(Row):
    """Of the task that holds the same ticket."""

    waits_from: float  # for its asset to be fetched
    source: Small  # the location that it set out from
    next: Small  # among those that wait for a fetch
    previous: Small


class Journeys(Struct):
    places: Places
    network: Network
    movement: Movement
    trips: Rows[Trip]

    # Of the tasks that count.
    ran: Ints  # on each machine
    lost_at_handover: int = 0
    lost_out_of_range: int = 0


def new_journeys(truth: Truth, fleet: Fleet, claims: Claims) -> Journeys:
    hidden, plan, places = truth.places, truth.site.network, struct_at(fleet.places)
    assert hidden is not None and plan is not None and isinstance(places, Places)
    steps = hidden.link_steps + 2 * truth.link_steps
    return Journeys(
        places=places,
        network=new_network(plan, places.routes, claims, steps, hidden.outages),
        movement=new_movement(hidden.itineraries),
        trips=rows(Trip, 0),
        ran=np.zeros(len(plan.machine_at), np.int64),
    )


def new_network(
    plan: NetworkPlan,
    routes: Routes,
    claims: Claims,
    steps: Sequence[Steps | None],
    failures: Rows[OutageEvent] | None,
) -> Network:
    """`steps` says how each way's rate changes."""
    drift, profiles = new_drift(steps)
    events = rows(OutageEvent, 0) if failures is None else failures
    used: dict[int, tuple[Any, Any, float]] = {
        WAITS: (timers.HOOK, timers.new_timers(claims), np.inf)
    }
    if plan.is_fair:
        used[CARRIER] = flows.HOOK, new_flows(claims, routes, steps), np.inf
    else:
        used[CARRIER] = (
            links.HOOK,
            links.new_links(claims, routes.ways["rate"], steps, False),
            np.inf,
        )
    if len(events):
        used[OUTAGES] = outages.HOOK, outages.Outages(events=events), events[0].time
    network = Network(
        claims=claims,
        routes=routes,
        parts=models_of(used, 3),
        is_fair=plan.is_fair,
        transfers=rows(Transfer, 0),
        outages=events,
        link_of=plan.topology.link,
        drift=drift,
        changing=np.flatnonzero(profiles != STEADY),
        profiles=profiles,
    )
    network.keep(used)
    return network


def part_of(network: Network, part: int) -> Any:
    return struct_at(network.parts[part].state)


def carrier_of(journeys: Journeys) -> Any:
    return part_of(journeys.network, CARRIER)


def make_room_for(journeys: Journeys, tickets: int) -> None:
    journeys.trips = grown(journeys.trips, tickets)
    make_room_in(journeys.network, tickets)


def make_room_in(network: Network, tickets: int) -> None:
    network.transfers = grown(network.transfers, tickets)
    timers.make_room(part_of(network, WAITS), tickets)
    if network.is_fair:
        make_room(part_of(network, CARRIER), tickets)
