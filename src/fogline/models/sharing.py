"""Processor sharing: all of a machine's tasks run at once, each at speed × min(1, slots ÷ those asked for).

All get work done at one pace, so a machine keeps one sum of that, and each task the value of the sum
at which it will end. These are in a pairing heap, so a task's cost hardly grows with their number.
"""

from collections.abc import Sequence

import numpy as np

from fogline.compiled.agenda import Agenda, next_event, next_time, schedule, standing
from fogline.compiled.functions import Hook, helper
from fogline.compiled.heaps import meld, without
from fogline.compiled.queues import NONE
from fogline.compiled.structs import Floats, Ints, Row, Rows, Small, Struct, rows
from fogline.models.base import FIRE, START, Claims, Model
from fogline.scenario.drift import Drift, amount_between, new_drift, seconds_for
from fogline.scenario.steps import Steps


class Share(Row):
    key: float  # its machine's `done` when it ends
    order: int
    child: Small
    next: Small
    previous: Small
    slots: Small


class _Processor(Row):
    speed: float  # if it is steady
    done: float  # the work that a task would have got done, had it been there since the machine was idle
    since: float  # up to when that is counted
    slots: int
    asked: int
    root: Small  # the task that ends first
    profile: Small  # in the drift


class Sharing(Struct):
    claims: Claims  # a claim's amount is its run time at speed 1
    shares: Rows[Share]
    processors: Rows[_Processor]
    drift: Drift
    agenda: Agenda  # event n is the next end on machine n


def new_sharing(
    claims: Claims, slots: Ints, speed: Floats, steps: Sequence[Steps | None]
) -> Sharing:
    drift, profile = new_drift(steps)
    return Sharing(
        claims=claims,
        shares=rows(Share, 0),
        processors=rows(
            _Processor, len(slots), slots=slots, speed=speed, root=NONE, profile=profile
        ),
        drift=drift,
        agenda=standing(len(slots)),
    )


def _handle(model: Model, sharing: Sharing, what: int, now: float, ticket: int) -> int:
    claims, shares, drift = sharing.claims.rows, sharing.shares, sharing.drift
    machine = next_event(sharing.agenda) if what == FIRE else claims[ticket].resource
    own = sharing.processors[machine]
    whole = amount_between(drift, own.profile, own.speed, own.since, now)
    own.done, own.since = (own.done + whole / _crowding(own)) * (own.asked > 0), now
    if what == START:
        share = shares[ticket]
        share.key, share.child, share.slots = (
            own.done + claims[ticket].amount,
            NONE,
            claims[ticket].slots,
        )
        share.order = claims[ticket].order
        own.root, own.asked = meld(shares, own.root, ticket), own.asked + share.slots
    else:
        ticket = own.root if what == FIRE else ticket
        own.root, own.asked = without(shares, own.root, ticket), own.asked - shares[ticket].slots
    end = np.inf
    if own.root != NONE:
        left = max(shares[own.root].key - own.done, 0.0) * _crowding(own)
        end = now + seconds_for(drift, own.profile, own.speed, now, left)
    schedule(sharing.agenda, machine, end)
    model.next_time = next_time(sharing.agenda)
    return ticket


@helper
def _crowding(processor: _Processor) -> float:
    return max(processor.asked / processor.slots, 1.0)


HOOK = Hook(_handle)
