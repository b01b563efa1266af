"""The state of the flows, and of the streams that they make up."""

from collections.abc import Sequence

import numpy as np

from fogline.compiled.agenda import (
    Agenda,
    new_agenda,
    schedule,
    standing,
    with_room,
)
from fogline.compiled.functions import helper
from fogline.compiled.queues import EMPTY, NONE
from fogline.compiled.structs import Ints, Row, Rows, Small, Struct, grown, rows
from fogline.models.base import Claims
from fogline.routes import Routes, Way
from fogline.scenario.drift import Drift, new_drift
from fogline.scenario.steps import Steps

FULL = 1 - 1e-9
_HOPS_EACH, _MOST_HOPS = 64, 20_000_000  # kept for a stream, in the mean, and for all


class Flow(Row):
    key: float  # its stream's `done` when it ends
    order: int  # of its beginning
    stream: Small
    child: Small
    next: Small
    previous: Small


class Stream(Row):
    rate: float  # of each of its flows
    load: float  # what its links count it for
    done: float
    since: float  # up to when that is counted
    new_rate: float  # while it is being solved; negative until it is fixed
    key: int  # its ends, and the routes' epoch
    mark: int  # the latest solving that it was part of
    count: Small
    root: Small  # the flow that ends first
    hop: Small  # its first
    next: Small  # in its bucket
    is_changed: bool  # its count has, since it was last solved


class Hop(Row):
    way: Small
    stream: Small
    onward: Small  # its stream's next hop, or the next spare one
    next: Small  # among its way's
    previous: Small


class Pipe(Row):
    """What solving needs of a way. Its queue has the hops that cross it."""

    left: float  # for the streams that are being solved
    loop_began: float  # of its profile, for the next step
    mark: int  # the latest round that it was part of
    opened: int  # the latest solving that all its streams were part of
    unfixed: Small
    profile: Small
    step: Small  # the next
    head: Small
    tail: Small
    last_urgent: Small


class Flows(Struct):
    claims: Claims  # at START the route is in `routes.path`, and a claim's `slots` is its length
    routes: Routes
    flows: Rows[Flow]
    streams: Rows[Stream]
    hops: Rows[Hop]
    pipes: Rows[Pipe]
    buckets: Ints
    begun: int = 0
    spare_hop: int = NONE
    hops_issued: int = 0
    is_past_limit: bool = False  # it ran out of hops, so the run means nothing
    agenda: Agenda  # event n is the next end in stream n
    drift: Drift
    changes: Agenda  # event n is the next step of way n, while that carries anything

    is_holding: bool = False  # flows that start are solved later, together
    mark: int = 1  # counts the solvings
    gathering: int = 0  # and their rounds
    solved: Ints  # streams, and the ways that they cross
    solved_count: int = 0
    crossed: Ints


def new_flows(claims: Claims, routes: Routes, steps: Sequence[Steps | None]) -> Flows:
    drift, profile = new_drift(steps)
    pairs = 2 * routes.locations * len(routes.machine_at)
    return Flows(
        claims=claims,
        routes=routes,
        flows=rows(Flow, 0),
        streams=rows(Stream, 0),
        hops=rows(Hop, 0),
        pipes=rows(Pipe, len(steps), profile=profile, **EMPTY),
        buckets=np.full(1 << min((2 * pairs).bit_length(), 16), NONE),
        agenda=new_agenda(0),
        drift=drift,
        changes=standing(len(steps)),
        solved=np.zeros(0, np.int64),
        crossed=np.zeros(len(steps), np.int64),
    )


def make_room(flows: Flows, tickets: int) -> None:
    flows.flows, flows.agenda = grown(flows.flows, tickets), with_room(flows.agenda, tickets)
    flows.streams, flows.solved = grown(flows.streams, tickets), np.zeros(tickets, np.int64)
    kept, each = (
        flows.hops[: flows.hops_issued],
        min(flows.routes.locations + 1, _HOPS_EACH),
    )
    flows.hops = grown(kept, min(tickets * each, _MOST_HOPS))


@helper
def is_full(way: Way) -> bool:
    return way.used >= way.rate * FULL


@helper
def count_up(stream: Stream, now: float) -> None:
    stream.done, stream.since = stream.done + stream.rate * (now - stream.since), now


@helper
def set_rate(flows: Flows, now: float, number: int, rate: float) -> None:
    stream, hop = flows.streams[number], flows.streams[number].hop
    count_up(stream, now)
    more, stream.rate, stream.load = rate * stream.count - stream.load, rate, rate * stream.count
    while hop != NONE:
        flows.routes.ways[flows.hops[hop].way].used += more
        hop = flows.hops[hop].onward
    if stream.count:
        left = flows.flows[stream.root].key - stream.done
        schedule(flows.agenda, number, now + left / rate if left > 0 else now)
