"""The simulated world of lending. It goes from event to event, so quiet time costs nothing."""

import numpy as np

from fogline.compiled.agenda import Agenda, new_agenda, next_event, next_time, reserve, schedule
from fogline.compiled.functions import helper, kernel
from fogline.compiled.lanes import prefetch
from fogline.compiled.structs import Floats, Ints, Row, Rows, Struct, rows
from fogline.lending.books import Ledger
from fogline.lending.core import Lender, begin, close_instant, end, set_capacity, settle
from fogline.lending.tally import Tally, note_instant
from fogline.scenario.city import City
from fogline.scenario.merging import OVER, Event

_AHEAD = 8  # events; in a large city their devices are not in the processor's cache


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
    played: int = 0
    instants: int = 0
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
    """Play whole instants until `last` events are played, or `instants` are, or the log is full."""
    tally, room = world.tally, len(world.tally.log) - len(world.ledger.devices)
    while world.played < last and instants and (tally.logged <= room or room < 0):
        open_instant(world)
        settle(world.ledger, world.policy)
        note_instant(tally, world.ledger)
        close_instant(world.ledger)
        instants -= 1
    return world.played


@helper
def open_instant(world: World) -> None:
    """Tell the core all that happens at the next instant."""
    ledger, agenda, events = world.ledger, world.agenda, world.events
    now = ledger.now = min(events[world.played].time, next_time(agenda))
    world.instants += 1
    while world.played < len(events) and events[world.played].time == now:
        soon = events[min(world.played + _AHEAD, len(events) - 1)].subject
        prefetch(ledger.devices, soon)
        prefetch(world.tally.accounts, soon)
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
