"""The simulated world of lending. It goes from event to event, so quiet time costs nothing."""

import numpy as np

from fogline.compiled.agenda import Agenda, new_agenda, next_event, next_time, reserve, schedule
from fogline.compiled.functions import helper, kernel
from fogline.compiled.lanes import prefetch
from fogline.compiled.structs import Floats, Ints, Row, Rows, Struct, rows
from fogline.lending.books import NONE, Ledger
from fogline.lending.core import Lender, begin, close_instant, end, set_capacity, settle
from fogline.lending.ledger import first_able
from fogline.lending.tally import Tally, note_instant
from fogline.scenario.city import City
from fogline.scenario.merging import OVER, Event

_LARGE = 5000  # devices, past which a city does not stay in the processor's nearer caches


class _Feed(Row):
    """Where one fragment is in the steps of its capacity."""

    fragment: int
    first: int
    end: int
    next: int
    period: float
    loops: int


class World(Struct):
    ledger: Ledger
    policy: Lender
    tally: Tally
    events: Rows[Event]
    is_large: bool
    played: int = 0
    agenda: Agenda  # each feed's next step
    feeds: Rows[_Feed]
    step_times: Floats
    step_rates: Ints


def new_world(
    city: City, events: Rows[Event], ledger: Ledger, policy: Lender, tally: Tally
) -> World:
    feeds = {number: steps for number, steps in enumerate(city.capacity) if steps}
    lengths = np.array([len(steps.times) for steps in feeds.values()], np.int64)
    agenda, first = new_agenda(len(feeds)), np.cumsum(lengths) - lengths
    for number in range(len(feeds)):
        schedule(agenda, reserve(agenda, number), 0.0)
    periods = [steps.period for steps in feeds.values()]
    return World(
        ledger=ledger,
        policy=policy,
        tally=tally,
        events=events,
        is_large=len(city.names) > _LARGE,
        agenda=agenda,
        feeds=rows(
            _Feed,
            len(feeds),
            fragment=list(feeds),
            first=first,
            next=first,
            end=first + lengths,
            period=periods,
        ),
        step_times=np.concatenate([[], *(steps.times for steps in feeds.values())]),
        step_rates=np.concatenate([[], *(steps.rates for steps in feeds.values())]).astype(
            np.int64
        ),
    )


@kernel
def play(world: World, last: int, instants: int) -> int:
    advance(world, last, instants)
    return world.played


@helper
def advance(world: World, last: int, instants: int) -> bool:
    """Play whole instants until `last` events are played, or `instants` are, or the log is full.

    It gives False if it has stopped short, with a question for its driver.
    """
    tally, policy, room = (
        world.tally,
        world.policy,
        len(world.tally.log) - len(world.ledger.devices),
    )
    while policy.is_settling or (
        world.played < last and instants and (tally.logged <= room or room < 0)
    ):
        if not policy.is_settling:
            open_instant(world)
        if not settle(world.ledger, policy):
            return False
        note_instant(tally, world.ledger)
        close_instant(world.ledger)
        instants -= 1
    return True


@helper
def open_instant(world: World) -> None:
    """Tell the core all that happens at the next instant."""
    ledger, agenda, events = world.ledger, world.agenda, world.events
    now = ledger.now = min(events[world.played].time, next_time(agenda))
    while world.played < len(events) and events[world.played].time == now:
        if world.is_large:
            _look_ahead(world)
        event = events[world.played]
        if event.extra == OVER:
            end(ledger, event.subject)
        else:
            begin(ledger, world.policy, event.subject, event.priority, event.extra)
        world.played += 1
    while next_time(agenda) <= now:
        feed = world.feeds[agenda.subject[next_event(agenda)]]
        set_capacity(ledger, feed.fragment, world.step_rates[feed.next])
        feed.next += 1
        if feed.next == feed.end:
            feed.next, feed.loops = feed.first, feed.loops + 1
        start = feed.loops * feed.period if feed.loops else 0.0
        schedule(agenda, next_event(agenda), start + world.step_times[feed.next])


@helper
def _look_ahead(world: World) -> None:
    """Fetch what coming events will read. Each stage follows pointers that the one before fetched."""
    ledger, tally, last = world.ledger, world.tally, len(world.events) - 1
    _fetch_device(world, world.events[min(world.played + 12, last)].subject)
    device = ledger.devices[world.events[min(world.played + 8, last)].subject]
    prefetch(ledger.fragments, device.fragment)
    prefetch(tally.scores, device.fragment)
    prefetch(ledger.loans, device.taken)
    prefetch(ledger.needy, device.place)
    device = ledger.devices[world.events[min(world.played + 5, last)].subject]
    home = ledger.fragments[device.fragment]
    prefetch(ledger.shelves, home.shelves)
    prefetch(ledger.shelves, home.shelves + 2)
    prefetch(ledger.needy, home.first + home.emergencies)
    for lender in range(home.first, min(home.lenders_end, home.first + 96), 8):
        prefetch(ledger.spare, lender)
    event = world.events[min(world.played + 2, last)]
    device = ledger.devices[event.subject]
    home = ledger.fragments[device.fragment]
    if event.extra != OVER:
        _fetch_device(
            world,
            first_able(ledger, home.first, min(home.lenders_end, home.first + 64), event.extra),
        )
    elif device.taken != NONE:
        _fetch_device(world, ledger.loans[device.taken].lender)
    prefetch(ledger.devices, ledger.needy[max(home.first + home.emergencies - 1, 0)])


@helper
def _fetch_device(world: World, number: int) -> None:
    prefetch(world.ledger.devices, number)
    prefetch(world.tally.accounts, number)
    prefetch(world.ledger.spare, number)
