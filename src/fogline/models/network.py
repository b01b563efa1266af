"""Transfers across a network, from one end of a route to the other.

It hands each to its parts, which are models of their own: one times waits, one carries bits, and one
says when links fail. Where links are shared fairly a transfer waits for all its route's latencies, and then
flows. Where they queue it crosses one at a time, and takes each one's latency after it. An empty one only
waits. One whose link fails goes on by another route, or waits until there is one.
"""

from fogline.compiled.functions import Hook, call, helper, routine, widened
from fogline.compiled.queues import NONE
from fogline.compiled.structs import Ints, Row, Rows, Small, Struct, Tiny
from fogline.models.base import CANCEL, FIRE, FORESEE, HOLD, RELEASE, START, Claims, Model
from fogline.routes import Routes, trace
from fogline.scenario.drift import Drift, rate_at
from fogline.scenario.outages import IS_NOTICED, RECOVERS, OutageEvent

WAITS, CARRIER, OUTAGES = range(3)  # its parts
IDLE, HELD, IN_LATENCY, CARRIED, CUT_OFF = range(
    5
)  # a transfer's phases. It is held until its machine is up


class Transfer(Row):
    bits: float  # that are yet to cross
    began: float
    origin: Small
    target: Small
    hop: Small  # where links queue: its place on its route, and that way
    way: Small
    epoch: Small  # of the routes, when it took its own
    phase: Tiny


class Network(Struct):
    claims: Claims
    routes: Routes
    parts: Rows[Model]
    is_fair: bool
    transfers: Rows[Transfer]
    highest: int = 0  # no ticket from here on has had one
    outages: Rows[OutageEvent]
    link_of: Ints  # for each of the network's ways
    drift: Drift
    changing: Ints  # the ways that have a profile in it
    profiles: Ints


def _handle(model: Model, network: Network, what: int, now: float, ticket: int) -> int:
    """FORESEE brings the rates of idle ways up to date."""
    parts, routes = network.parts, network.routes
    if what == FORESEE:
        for way in network.changing:
            if not (network.is_fair and routes.ways[way].transfers):
                routes.ways[way].rate = rate_at(network.drift, network.profiles[way], 0.0, now)
    elif what == START:
        claim, transfer = network.claims.rows[ticket], network.transfers[ticket]
        transfer.origin, transfer.target, transfer.bits = claim.origin, claim.resource, claim.amount
        transfer.began, transfer.hop, transfer.epoch = max(claim.not_before, now), 0, routes.epoch
        network.highest = max(network.highest, ticket + 1)
        if claim.not_before > now:
            _wait(network, now, ticket, HELD, claim.not_before)
        else:
            _go_on(network, now, ticket)
    elif what in (HOLD, RELEASE):
        if network.is_fair:
            _tell(network, CARRIER, what, now, NONE)
    elif what == CANCEL:
        _stop(network, now, ticket)
    elif parts[CARRIER].next_time <= now:
        ticket = _carried(network, now, _tell(network, CARRIER, FIRE, now, NONE))
    elif parts[WAITS].next_time <= now:
        ticket = _waited(network, now, _tell(network, WAITS, FIRE, now, NONE))
    else:
        _befall(network, now, network.outages[_tell(network, OUTAGES, FIRE, now, NONE)])
    model.next_time = min(
        parts[WAITS].next_time, parts[CARRIER].next_time, parts[OUTAGES].next_time
    )
    return ticket


@helper
def _tell(network: Network, part: int, what: int, now: float, ticket: int) -> int:
    model = network.parts[part]
    return call(model.hook, (model, model.state, widened(what), now, widened(ticket)))


@helper
def _wait(network: Network, now: float, ticket: int, phase: int, until: float) -> None:
    network.transfers[ticket].phase, network.claims.rows[ticket].not_before = phase, until
    _tell(network, WAITS, START, now, ticket)


@routine
def _go_on(network: Network, now: float, ticket: int) -> None:
    """From where a transfer is."""
    routes, transfer, claim = network.routes, network.transfers[ticket], network.claims.rows[ticket]
    if transfer.hop and transfer.epoch != routes.epoch:
        transfer.origin, transfer.hop = routes.ways[transfer.way].head, 0
    transfer.epoch = routes.epoch
    length = trace(routes, widened(transfer.origin), widened(transfer.target))
    if length == NONE:
        transfer.phase = CUT_OFF
    elif network.is_fair or not (transfer.bits and length):
        latency = 0.0
        for way in routes.path[: length * (transfer.phase != IN_LATENCY)]:
            latency += routes.ways[way].latency
        transfer.bits *= length > 0
        if latency or not transfer.bits:
            _wait(network, now, ticket, IN_LATENCY, now + latency)
        else:
            claim.origin, claim.resource, claim.slots = transfer.origin, transfer.target, length
            claim.amount, transfer.phase = transfer.bits, CARRIED
            _tell(network, CARRIER, START, now, ticket)
    else:
        transfer.way, transfer.phase = routes.path[transfer.hop], CARRIED
        claim.resource, claim.amount, claim.not_before = transfer.way, transfer.bits, now
        _count(network, transfer, 1)
        _tell(network, CARRIER, START, now, ticket)


@helper
def _carried(network: Network, now: float, ticket: int) -> int:
    """These two give the ticket if its transfer is through, and else NONE."""
    if ticket == NONE or network.is_fair:
        return _through(network, now, ticket)
    transfer = network.transfers[ticket]
    way = network.routes.ways[transfer.way]
    way.carried += transfer.bits
    _count(network, transfer, -1)
    _wait(network, now, ticket, IN_LATENCY, now + way.latency)
    return NONE


@helper
def _waited(network: Network, now: float, ticket: int) -> int:
    transfer = network.transfers[ticket]
    if transfer.phase == IN_LATENCY:
        if not transfer.bits:
            return _through(network, now, ticket)
        if not network.is_fair:
            if network.routes.ways[transfer.way].head == transfer.target:
                return _through(network, now, ticket)
            transfer.hop += 1
    _go_on(network, now, ticket)
    return NONE


@helper
def _through(network: Network, now: float, ticket: int) -> int:
    if ticket != NONE:
        network.transfers[ticket].phase = IDLE
        network.claims.rows[ticket].seconds = now - network.transfers[ticket].began
    return ticket


@helper
def _count(network: Network, transfer: Transfer, change: int) -> None:
    way = network.routes.ways[transfer.way]
    way.transfers += change
    way.waiting = (way.waiting + change * transfer.bits) * (way.transfers > 0)


@routine
def _stop(network: Network, now: float, ticket: int) -> None:
    """Where links queue, what had crossed a part of a link must cross it again."""
    transfer = network.transfers[ticket]
    if transfer.phase != CUT_OFF:
        _tell(network, CARRIER if transfer.phase == CARRIED else WAITS, CANCEL, now, ticket)
    if transfer.phase == CARRIED and network.is_fair:
        transfer.bits = network.claims.rows[ticket].amount
    elif transfer.phase == CARRIED:
        _count(network, transfer, -1)
        sent = transfer.bits - network.claims.rows[ticket].amount
        network.routes.ways[transfer.way].carried += sent
        transfer.origin, transfer.hop = network.routes.ways[transfer.way].tail, 0
    transfer.phase = IDLE


@routine
def _befall(network: Network, now: float, event: OutageEvent) -> None:
    routes = network.routes
    if event.what == IS_NOTICED:
        return
    for way in range(len(network.link_of)):
        if network.link_of[way] == event.machine:
            routes.ways[way].is_down = event.what != RECOVERS
    routes.epoch += 1
    for ticket in range(network.highest):
        transfer = network.transfers[ticket]
        if transfer.phase == CARRIED and (
            _tell(network, CARRIER, FORESEE, now, ticket)
            if network.is_fair
            else routes.ways[transfer.way].is_down
        ):
            _stop(network, now, ticket)
            transfer.phase = CUT_OFF
        if transfer.phase == CUT_OFF:
            _go_on(network, now, ticket)


HOOK = Hook(_handle)
