"""In a network: setting out from a place, crossing to a machine, fetching an asset, and the way back.

It is reached through one hook, so it is compiled only for a scenario that needs it.
"""

import numpy as np

from fogline.compiled.functions import Hook, from_address, helper, routine, widened
from fogline.compiled.queues import push, remove
from fogline.compiled.structs import numba_type
from fogline.engine.handing import (
    ANSWER,
    ARRIVE,
    AWAITING_FETCH,
    BORN,
    ENDED,
    FETCHING,
    FORESEE_ROUTES,
    IN_TRANSFER,
    MOVE_ON,
    ON_WAY_BACK,
    OUT_OF_RANGE,
    SEND,
    SET_OUT,
    UNDELIVERABLE,
    WITHDRAW,
    tell,
    tell_rooms,
    wait,
)
from fogline.engine.journeys import Journeys
from fogline.engine.stages.leaving import end_later
from fogline.engine.world import FETCH, MACHINE_LINKS, TASK, Options, World
from fogline.models.base import FORESEE, START
from fogline.models.movement import Traveller, move_on
from fogline.placement import core, transit
from fogline.placement.fleet import LOST, NONE
from fogline.placement.forecast import NEVER, reply_time
from fogline.placement.handovers import note_move
from fogline.placement.places import Fetch

_journeys_at = from_address(numba_type(Journeys))


def _handle(world: World, options: Options, what: int, ticket: int) -> int:
    """Gives 1 if the task is in its hands from here on, and 0 if it goes on as it would with no network."""
    journeys, task, progress = (
        _journeys_at(options.journeys),
        world.fleet.tickets[ticket],
        world.progress[ticket],
    )
    trip, first_machine = journeys.trips[ticket], journeys.places.routes.locations
    if what == SET_OUT:
        traveller = find(world, journeys, progress.device)
        if traveller.at < 0:
            _wait_for(world, options, journeys, ticket, widened(OUT_OF_RANGE))
            return 1
        trip.source = traveller.at
    elif what == SEND:
        task.reply = reply_time(world.fleet, progress.processor, task)
        up_at, target = world.hosts[progress.processor].up_at, first_machine + progress.processor
        cross(world, options, ticket, (trip.source, target), 8 * task.size, up_at)
        return 1
    elif what == ANSWER:
        _answer(world, options, journeys, ticket)
    elif what in (ARRIVE, WITHDRAW):
        return (
            _fetch(world, options, journeys, ticket, what)
            if transit.is_fetched(journeys.places, task.asset)
            else 0
        )
    else:
        _foresee(world, options, journeys, ticket, what == FORESEE_ROUTES)
    return 0


@helper
def find(world: World, journeys: Journeys, device: int) -> Traveller:
    """Bring a device up to now. Policies hear of its handovers, as a real network would tell them."""
    traveller = journeys.movement.travellers[device]
    while traveller.moves_at <= world.fleet.now:
        left, time = traveller.at, traveller.moves_at
        move_on(journeys.movement, traveller)
        if traveller.at != left and not world.policy.is_blind:
            note_move(journeys.places, widened(device), widened(left), widened(traveller.at), time)
    return traveller


@routine
def _wait_for(world: World, options: Options, journeys: Journeys, ticket: int, stage: int) -> None:
    """Until a task's device next moves, since it is out of range. If it never does, the task is lost."""
    progress = world.progress[ticket]
    until = journeys.movement.travellers[progress.device].moves_at
    if until < np.inf:
        progress.stage = stage
        wait(world, options, ticket, until)
    else:
        journeys.lost_out_of_range += world.fleet.tickets[ticket].number >= world.tally.first
        end_later(world, options, ticket, LOST)


@helper
def cross(
    world: World,
    options: Options,
    ticket: int,
    ends: tuple[int, int],
    bits: float,
    not_before: float,
) -> None:
    claim, task = world.claims.rows[ticket], world.fleet.tickets[ticket]
    claim.origin, claim.resource = ends
    claim.amount, claim.not_before, claim.is_urgent = bits, not_before, task.is_urgent
    tell(options, MACHINE_LINKS, START, world.fleet.now, ticket)


@helper
def _foresee(
    world: World, options: Options, journeys: Journeys, ticket: int, fills_columns: bool
) -> None:
    places, progress, fleet = journeys.places, world.progress[ticket], world.fleet
    places.source, places.device = journeys.trips[ticket].source, progress.device
    if progress.stage == BORN:  # its device may yet keep it
        at = find(world, journeys, progress.device).at
        places.source, fleet.uplink_delay = max(at, 0), fleet.uplink_delay + NEVER * (at < 0)
    if fills_columns:
        if len(journeys.network.changing):
            tell(options, MACHINE_LINKS, FORESEE, fleet.now, ticket)
        transit.foresee(fleet, places, fleet.tickets[ticket])


@helper
def _answer(world: World, options: Options, journeys: Journeys, ticket: int) -> None:
    """A task's run has ended, or its device has moved since then."""
    task, progress, places = world.fleet.tickets[ticket], world.progress[ticket], journeys.places
    at, counts = find(world, journeys, progress.device).at, task.number >= world.tally.first
    journeys.ran[progress.processor] += (
        counts and progress.stage != UNDELIVERABLE and progress.role == TASK
    )
    if places.fails_at_handover and at != journeys.trips[ticket].source:
        journeys.lost_at_handover += counts
        end_later(world, options, ticket, LOST)
    elif at < 0:
        _wait_for(world, options, journeys, ticket, widened(UNDELIVERABLE))
    else:
        progress.stage, origin = ON_WAY_BACK, places.routes.locations + progress.processor
        cross(world, options, ticket, (origin, at), 8 * task.result_size, world.fleet.now)


@routine
def _fetch(world: World, options: Options, journeys: Journeys, ticket: int, what: int) -> int:
    """Tasks that need an asset wait for one fetch, which goes on even if they all leave."""
    progress, task = world.progress[ticket], world.fleet.tickets[ticket]
    fetch = transit.fetch_of(journeys.places, task.asset, progress.processor, progress.device)
    if what == WITHDRAW:
        remove(journeys.trips, fetch, ticket)
        return 1
    if progress.stage == FETCHING:
        fetch.carrier = fetch.target = NONE
        if not world.hosts[progress.processor].is_down:
            fetch.holder, fetch.regret = progress.processor, 0.0
        progress.stage, options.fetches = ENDED, options.fetches - 1
        world.fleet.open += 1
        core.retire(world.fleet, ticket)
    elif fetch.holder == progress.processor and fetch.carrier == NONE:
        return 0
    else:
        progress.stage, journeys.trips[ticket].waits_from = AWAITING_FETCH, world.fleet.now
        push(journeys.trips, fetch, ticket, False)
    while fetch.carrier == NONE and fetch.head != NONE:
        first = widened(fetch.head)
        if fetch.holder == world.progress[first].processor:
            remove(journeys.trips, fetch, first)
            _let_on(world, options, journeys, first)
        else:
            _begin_fetch(world, options, journeys, fetch, first)
    return 1


@helper
def _begin_fetch(
    world: World, options: Options, journeys: Journeys, fetch: Fetch, waiter: int
) -> None:
    """A copy on a machine that is down is out of reach, so a new one comes from the origin."""
    fleet, places, task, asker = (
        world.fleet,
        journeys.places,
        world.fleet.tickets[waiter],
        world.progress[waiter],
    )
    if fetch.holder != NONE and world.hosts[fetch.holder].is_down:
        fetch.holder = NONE
    ticket = core.open_ticket(fleet, task.number, fleet.now, widened(task.kind), 0.0)
    fleet.open, options.fetches = fleet.open - 1, options.fetches + 1
    own, progress = fleet.tickets[ticket], world.progress[ticket]
    own.asset, own.is_urgent, asker.is_cold = task.asset, task.is_urgent, True
    progress.role, progress.stage = FETCH, FETCHING
    progress.processor, progress.device = asker.processor, asker.device
    fetch.carrier, fetch.target = ticket, asker.processor
    origin = transit.origin_of(places, task.asset, fetch, journeys.trips[waiter].source)
    ends = origin, places.routes.locations + asker.processor
    cross(world, options, ticket, ends, places.fetched[task.asset].bits, fleet.now)


@helper
def _let_on(world: World, options: Options, journeys: Journeys, ticket: int) -> None:
    """Its asset is on its machine. Its wait for that counts as a part of its load."""
    progress = world.progress[ticket]
    progress.stage, progress.load = (
        IN_TRANSFER,
        progress.load + world.fleet.now - journeys.trips[ticket].waits_from,
    )
    tell_rooms(world, options, MOVE_ON, ticket)


HOOK = Hook(_handle)
