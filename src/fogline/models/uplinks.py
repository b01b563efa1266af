"""Uploads from devices, as HTB shares a fragment's link among them.

A rate is a guarantee and not a cap: the busy devices share all that the fragment has, in proportion
to their rates. A device sends one task at a time, an urgent one first, which may interrupt another.
Lending does not depend on tasks, so its rates come ready-made, as a log.
"""

from typing import Any

import numpy as np

from fogline.compiled.agenda import Agenda, next_event, next_time, schedule, standing
from fogline.compiled.functions import Hook, helper
from fogline.compiled.queues import EMPTY, NONE, push, remove
from fogline.compiled.structs import Flags, Ints, Row, Rows, Small, Struct, rows
from fogline.models.base import FIRE, FORESEE, START, Claims, Model
from fogline.scenario.city import City, RateChange


class _Sender(Row):
    rate: int
    sending: float  # seconds so far
    urgent: float  # the bits that its urgent tasks have left
    ordinary: float
    fragment: Small
    place: Small  # among its fragment's senders that have tasks, or NONE
    head: Small  # the task that it is sending
    tail: Small
    last_urgent: Small
    streams: bool


class _Link(Row):
    first: int  # where its senders start in `busy`
    count: int
    pool: int  # all of its devices' rates, and its surplus
    weight: int  # the rates of its busy devices
    since: float  # up to when its uploads are counted
    soonest: int  # the task whose upload ends first


class Uplinks(Struct):
    claims: Claims  # a claim's amount is the bits that are not yet sent
    senders: Rows[_Sender]
    links: Rows[_Link]
    busy: Ints
    agenda: Agenda  # event n is the next end of an upload in fragment n
    changes: Rows[RateChange]
    changed: int = 0


def new_uplinks(claims: Claims, city: City, streams: Flags, changes: Any) -> Uplinks:
    count, fragments = len(city.names), len(city.fragments)
    first = np.searchsorted(city.fragment, np.arange(fragments))
    figures = {"rate": city.rate, "fragment": city.fragment, "streams": streams}
    return Uplinks(
        claims=claims,
        senders=rows(_Sender, count, place=NONE, **figures, **EMPTY),
        links=rows(
            _Link,
            fragments,
            first=first,
            pool=np.add.reduceat(city.rate, first),
            weight=np.add.reduceat(np.maximum(city.rate, 1) * streams, first),
        ),
        busy=np.zeros(count, np.int64),
        agenda=standing(fragments),
        changes=changes,
    )


def _handle(model: Model, uplinks: Uplinks, what: int, now: float, ticket: int) -> int:
    """At one instant an upload ends before a rate changes."""
    claims = uplinks.claims.rows
    is_change = what == FIRE and next_time(uplinks.agenda) > now
    if what == FIRE:
        ticket = NONE if is_change else uplinks.links[next_event(uplinks.agenda)].soonest
    device = uplinks.changes[uplinks.changed].device if is_change else claims[ticket].resource
    sender = uplinks.senders[device]
    link = uplinks.links[sender.fragment]
    _count_up(uplinks, link, now)
    if what == FORESEE:
        claims[ticket].seconds = _foresee(uplinks, sender, ticket)
        return NONE
    link.weight -= _weight(sender) * _is_busy(sender)
    if is_change:
        link.pool += uplinks.changes[uplinks.changed].rate - sender.rate
        sender.rate = uplinks.changes[uplinks.changed].rate
        uplinks.changed += 1
    elif what == START:
        _add(uplinks, device, ticket)
    else:
        _take_out(uplinks, sender, ticket)
    link.weight += _weight(sender) * _is_busy(sender)
    schedule(uplinks.agenda, sender.fragment, _next_end(uplinks, link))
    has_more = uplinks.changed < len(uplinks.changes)
    change = uplinks.changes[uplinks.changed].time if has_more else np.inf
    model.next_time = min(next_time(uplinks.agenda), change)
    return ticket


@helper
def _add(uplinks: Uplinks, device: int, ticket: int) -> None:
    sender, claim = uplinks.senders[device], uplinks.claims.rows[ticket]
    if sender.place == NONE:
        link = uplinks.links[sender.fragment]
        sender.place = link.first + link.count
        uplinks.busy[sender.place] = device
        link.count += 1
    push(uplinks.claims.rows, sender, ticket, claim.is_urgent)
    _count(sender, claim.amount, claim.is_urgent)


@helper
def _take_out(uplinks: Uplinks, sender: _Sender, ticket: int) -> None:
    remove(uplinks.claims.rows, sender, ticket)
    _count(sender, -uplinks.claims.rows[ticket].amount, uplinks.claims.rows[ticket].is_urgent)
    if sender.head == NONE:
        link = uplinks.links[sender.fragment]
        link.count -= 1
        last = uplinks.busy[sender.place] = uplinks.busy[link.first + link.count]
        uplinks.senders[last].place = sender.place
        sender.place = NONE


@helper
def _count(sender: _Sender, bits: float, is_urgent: bool) -> None:
    sender.urgent = (sender.urgent + bits * is_urgent) * (sender.last_urgent != NONE)
    sender.ordinary = (sender.ordinary + bits * (not is_urgent)) * (
        sender.tail != sender.last_urgent
    )


@helper
def _foresee(uplinks: Uplinks, sender: _Sender, ticket: int) -> float:
    """Seconds for a new task and those ahead of it, if the device's share stayed as it is."""
    link, claim = uplinks.links[sender.fragment], uplinks.claims.rows[ticket]
    bits = claim.amount + sender.urgent + sender.ordinary * (not claim.is_urgent)
    weight = link.weight + _weight(sender) * (not _is_busy(sender))
    return bits * weight / _weight(sender) / link.pool if bits > 0 else 0.0


@helper
def _weight(sender: _Sender) -> int:
    """A device with no rate still gets what nobody else wants."""
    return max(sender.rate, 1)


@helper
def _is_busy(sender: _Sender) -> bool:
    return sender.streams or sender.place != NONE


@helper
def _count_up(uplinks: Uplinks, link: _Link, now: float) -> None:
    span, link.since = now - link.since, now
    for place in range(link.first, link.first + link.count * (span > 0)):
        sender = uplinks.senders[uplinks.busy[place]]
        claim = uplinks.claims.rows[sender.head]
        bits = min(span * link.pool * _weight(sender) / link.weight, claim.amount)
        claim.amount -= bits
        _count(sender, -bits, claim.is_urgent)
        sender.sending += span


@helper
def _next_end(uplinks: Uplinks, link: _Link) -> float:
    least, first = np.inf, NONE
    for place in range(link.first, link.first + link.count):
        sender = uplinks.senders[uplinks.busy[place]]
        claim = uplinks.claims.rows[sender.head]
        work = claim.amount / _weight(sender)
        if work < least or (work == least and claim.order < first):
            least, first, link.soonest = work, claim.order, sender.head
    return link.since + (least * link.weight / link.pool if 0 < least < np.inf else least)


HOOK = Hook(_handle)
