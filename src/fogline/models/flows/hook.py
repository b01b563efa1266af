"""Starting and ending flows, and following links whose rates change."""

import numpy as np

from fogline.compiled.agenda import (
    cancel,
    next_event,
    next_time,
    reserve,
    schedule,
)
from fogline.compiled.functions import Hook, helper, routine, widened
from fogline.compiled.heaps import meld, without
from fogline.compiled.queues import NONE, push, remove
from fogline.models.base import FIRE, FORESEE, HOLD, RELEASE, START, Model
from fogline.models.flows.solving import note_change, solve, take_in
from fogline.models.flows.streams import Flows, Stream, count_up, is_full, set_rate
from fogline.scenario.drift import STEADY, step_after, step_at


def _handle(model: Model, flows: Flows, what: int, now: float, ticket: int) -> int:
    """CANCEL leaves the bits that are unsent in the claim. FORESEE gives 1 if a link of the route is down."""
    if what == FORESEE:
        return _is_cut(flows, flows.streams[flows.flows[ticket].stream])
    if what != START and flows.solved_count:
        solve(flows, now)
    if what == START:
        _start(flows, now, ticket)
    elif what in (HOLD, RELEASE):
        flows.is_holding = what == HOLD
    elif what == FIRE and next_time(flows.changes) < next_time(flows.agenda):
        _take_step(flows, now, next_event(flows.changes))
    else:
        ticket = flows.streams[next_event(flows.agenda)].root if what == FIRE else ticket
        _end(flows, now, widened(ticket), what == FIRE)
    model.next_time = min(next_time(flows.agenda), next_time(flows.changes))
    return ticket


@helper
def _start(flows: Flows, now: float, ticket: int) -> None:
    claim, flow, routes = flows.claims.rows[ticket], flows.flows[ticket], flows.routes
    ends = routes.locations + len(routes.machine_at)
    key = (routes.epoch * ends + claim.origin) * ends + claim.resource
    number = flows.buckets[_bucket(flows, key)]
    while number != NONE and flows.streams[number].key != key:
        number = flows.streams[number].next
    if number == NONE:
        number = _open(flows, now, key, claim.slots)
    stream = flows.streams[number]
    count_up(stream, now)
    flow.stream, flow.key, flow.child = number, stream.done + claim.amount, NONE
    flow.order = flows.begun = flows.begun + 1
    stream.root, stream.count = meld(flows.flows, stream.root, ticket), stream.count + 1
    hop, alone, shared = stream.hop, np.inf, np.inf  # the rates to spare, on each sort of way
    while hop != NONE:
        way = routes.ways[flows.hops[hop].way]
        if way.transfers:
            shared = min(shared, way.rate - way.used)
        else:
            if flows.pipes[flows.hops[hop].way].profile != STEADY:
                _follow(flows, now, widened(flows.hops[hop].way))
            alone = min(alone, way.rate)
        way.transfers, hop = way.transfers + 1, flows.hops[hop].onward
    if alone <= shared and not flows.solved_count:
        set_rate(flows, now, number, min(alone, 1e300))
    else:
        note_change(flows, number)
        if not flows.is_holding:
            solve(flows, now)


@helper
def _end(flows: Flows, now: float, ticket: int, is_through: bool) -> None:
    claim, number = flows.claims.rows[ticket], widened(flows.flows[ticket].stream)
    stream, ways = flows.streams[number], flows.routes.ways
    count_up(stream, now)
    unsent = 0.0 if is_through else max(flows.flows[ticket].key - stream.done, 0.0)
    stream.root, stream.count = without(flows.flows, widened(stream.root), ticket), stream.count - 1
    hop, frees_others = stream.hop, False
    while hop != NONE:
        way = ways[flows.hops[hop].way]
        way.transfers, way.carried = way.transfers - 1, way.carried + claim.amount - unsent
        frees_others |= way.transfers > 0 and is_full(way)
        hop = flows.hops[hop].onward
    claim.amount = unsent
    if frees_others or stream.count:
        note_change(flows, number)
        solve(flows, now)
    if not stream.count:
        _close(flows, number)


@helper
def _open(flows: Flows, now: float, key: int, length: int) -> int:
    number = reserve(flows.agenda, 0)
    stream, bucket = flows.streams[number], _bucket(flows, key)
    stream.key, stream.next, flows.buckets[bucket] = key, flows.buckets[bucket], number
    stream.rate, stream.load, stream.done, stream.since = 0.0, 0.0, 0.0, now
    stream.count, stream.root, stream.hop = 0, NONE, NONE
    for way in flows.routes.path[:length]:
        at = flows.spare_hop
        if at != NONE:
            flows.spare_hop = flows.hops[at].onward
        elif flows.hops_issued < len(flows.hops):
            at, flows.hops_issued = flows.hops_issued, flows.hops_issued + 1
        else:
            flows.is_past_limit = True
            break
        hop = flows.hops[at]
        hop.way, hop.stream, hop.onward, stream.hop = way, number, stream.hop, at
        push(flows.hops, flows.pipes[way], at, False)
    return number


@helper
def _close(flows: Flows, number: int) -> None:
    stream, at = flows.streams[number], flows.streams[number].hop
    while at != NONE:
        hop, way = flows.hops[at], flows.routes.ways[flows.hops[at].way]
        way.used = (way.used - stream.load) * (way.transfers > 0)
        remove(flows.hops, flows.pipes[hop.way], at)
        hop.onward, flows.spare_hop, at = flows.spare_hop, at, hop.onward
    bucket = _bucket(flows, stream.key)
    before = flows.buckets[bucket]
    if before == number:
        flows.buckets[bucket] = stream.next
    else:
        while flows.streams[before].next != number:
            before = flows.streams[before].next
        flows.streams[before].next = stream.next
    cancel(flows.agenda, number)


@helper
def _bucket(flows: Flows, key: int) -> int:
    return (key * 0x9E3779B1 >> 12) & (len(flows.buckets) - 1)


@helper
def _is_cut(flows: Flows, stream: Stream) -> int:
    hop = stream.hop
    while hop != NONE and not flows.routes.ways[flows.hops[hop].way].is_down:
        hop = flows.hops[hop].onward
    return int(hop != NONE)


@routine
def _follow(flows: Flows, now: float, way: int) -> None:
    """A way whose rate changes begins to carry something."""
    pipe = flows.pipes[way]
    step, began = step_at(flows.drift, pipe.profile, now)
    flows.routes.ways[way].rate = flows.drift.rates[step]
    pipe.step, pipe.loop_began, time = step_after(flows.drift, pipe.profile, step, began)
    schedule(flows.changes, way, max(time, now))


@routine
def _take_step(flows: Flows, now: float, way: int) -> None:
    pipe, time = flows.pipes[way], np.inf
    if flows.routes.ways[way].transfers:
        flows.routes.ways[way].rate = flows.drift.rates[pipe.step]
        pipe.step, pipe.loop_began, time = step_after(
            flows.drift, pipe.profile, pipe.step, pipe.loop_began
        )
        take_in(flows, way)
        solve(flows, now)
    schedule(flows.changes, way, max(time, now))


HOOK = Hook(_handle)
