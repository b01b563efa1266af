"""Links that carry one transfer at a time. An urgent one goes next, but interrupts none."""

from collections.abc import Sequence

import numpy as np

from fogline.compiled.agenda import Agenda, new_agenda, next_event, next_time, schedule, standing
from fogline.compiled.functions import Hook, helper, routine
from fogline.compiled.queues import EMPTY, NONE, push, remove
from fogline.compiled.structs import Floats, Row, Rows, Small, Struct, rows
from fogline.models.base import CANCEL, FIRE, FORESEE, START, Claims, Model
from fogline.scenario.drift import Drift, amount_between, new_drift, rate_at, seconds_for
from fogline.scenario.steps import Steps


class Link(Row):
    rate: float  # bit/s, if it is steady
    free_at: float  # of all the transfers that are planned
    since: float  # when the transfer that it carries began
    opens_at: float  # it carries nothing before then
    busy: float  # seconds so far
    waiting: float  # bits
    urgent: float  # the urgent transfers' part of those
    profile: Small  # in the drift
    carrying: Small  # a ticket, or NONE
    head: Small
    tail: Small
    last_urgent: Small


class Links(Struct):
    claims: Claims
    links: Rows[Link]
    drift: Drift
    agenda: Agenda  # event n is the end of link n's transfer, or its opening


def new_links(
    claims: Claims, rates: Floats, steps: Sequence[Steps | None], is_planned: bool
) -> Links:
    drift, profile = new_drift(steps)
    links = rows(Link, len(rates), rate=rates, profile=profile, carrying=NONE, **EMPTY)
    agenda = new_agenda(0) if is_planned else standing(len(rates))
    return Links(claims=claims, links=links, drift=drift, agenda=agenda)


@helper
def plan(link: Link, not_before: float, bits: float, takes_turns: bool) -> tuple[float, float]:
    """When a transfer starts and how long it takes, on a steady link where none is passed or dropped.

    That is known at once, so it needs no event.
    """
    start, seconds = max(not_before, link.free_at), bits / link.rate
    link.free_at = start + seconds if takes_turns else link.free_at
    return start, seconds


@helper
def crossing(links: Links, link: int, start: float, bits: float) -> float:
    """The seconds that so many bits take from `start`, with the link to themselves."""
    return seconds_for(links.drift, links.links[link].profile, links.links[link].rate, start, bits)


def _handle(model: Model, links: Links, what: int, now: float, ticket: int) -> int:
    """CANCEL leaves the bits that are unsent in the claim."""
    claims = links.claims.rows
    number = next_event(links.agenda) if what == FIRE else claims[ticket].resource
    link = links.links[number]
    if what == FORESEE:
        bits = link.urgent if claims[ticket].is_urgent else link.waiting
        rate = max(rate_at(links.drift, link.profile, link.rate, now), link.rate / 1000)
        left = (
            claims[link.carrying].amount / rate - (now - link.since) if link.carrying != NONE else 0
        )
        claims[ticket].seconds = max(left, 0.0) + (bits + claims[ticket].amount) / rate
        return NONE
    if what == START:
        link.opens_at = claims[ticket].not_before
        push(claims, link, ticket, claims[ticket].is_urgent)
        _count(link, claims[ticket].amount, claims[ticket].is_urgent)
    elif what == CANCEL and ticket != link.carrying:
        _take_out(links, link, ticket)
    else:
        if what == CANCEL:
            sent = amount_between(links.drift, link.profile, link.rate, link.since, now)
            claims[ticket].amount -= min(sent, claims[ticket].amount)
        ticket, link.carrying = link.carrying, NONE
        link.busy += (now - link.since) * (ticket != NONE)
    if link.carrying == NONE:
        schedule(links.agenda, number, _take_next(links, number, now))
    model.next_time = next_time(links.agenda)
    return ticket


@helper
def _take_next(links: Links, number: int, now: float) -> float:
    """Start an idle link on its next transfer, if it can. Gives the time of its next event."""
    link = links.links[number]
    if link.head == NONE or now < link.opens_at:
        return np.inf if link.head == NONE else link.opens_at
    link.carrying, link.since, claim = link.head, now, links.claims.rows[link.head]
    _take_out(links, link, link.head)
    claim.seconds = crossing(links, number, now, claim.amount)
    return now + claim.seconds


@routine
def _take_out(links: Links, link: Link, ticket: int) -> None:
    remove(links.claims.rows, link, ticket)
    _count(link, -links.claims.rows[ticket].amount, links.claims.rows[ticket].is_urgent)


@helper
def _count(link: Link, bits: float, is_urgent: bool) -> None:
    link.waiting = (link.waiting + bits) * (link.head != NONE)
    link.urgent = (link.urgent + bits * is_urgent) * (link.last_urgent != NONE)


HOOK = Hook(_handle)
