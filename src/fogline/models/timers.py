"""Waits that nothing can hasten or hold up, such as a latency or the time to a deadline.

Those that end at one instant end in the order in which they began.
"""

import numpy as np

from fogline.compiled.functions import Hook, widened
from fogline.compiled.heaps import meld, without
from fogline.compiled.queues import NONE
from fogline.compiled.structs import Row, Rows, Small, Struct, grown, rows
from fogline.models.base import FIRE, START, Claims, Model


class Timer(Row):
    key: float  # when it ends
    order: int
    child: Small
    next: Small
    previous: Small


class Timers(Struct):
    claims: Claims  # each is through at its `not_before`
    timers: Rows[Timer]
    root: int = NONE  # the ticket whose wait ends first
    begun: int = 0


def new_timers(claims: Claims) -> Timers:
    return Timers(claims=claims, timers=rows(Timer, 0))


def make_room(timers: Timers, tickets: int) -> None:
    timers.timers = grown(timers.timers, tickets)
    if len(timers.claims.rows) < tickets:
        timers.claims.rows = grown(timers.claims.rows, tickets)


def _handle(model: Model, timers: Timers, what: int, now: float, ticket: int) -> int:
    if what == START:
        timer, timers.begun = timers.timers[ticket], timers.begun + 1
        timer.key, timer.order = timers.claims.rows[ticket].not_before, timers.begun
        timer.child = NONE
        timers.root = meld(timers.timers, timers.root, ticket)
    else:
        ticket = timers.root if what == FIRE else ticket
        timers.root = without(timers.timers, timers.root, widened(ticket))
    model.next_time = np.inf if timers.root == NONE else timers.timers[timers.root].key
    return ticket


HOOK = Hook(_handle)
