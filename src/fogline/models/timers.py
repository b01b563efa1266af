"""Waits that nothing can hasten or hold up, such as a latency or the time to a deadline."""

from fogline.compiled.agenda import Agenda, cancel, next_event, next_time, reserve, schedule
from fogline.compiled.functions import Hook
from fogline.compiled.structs import Struct
from fogline.models.base import FIRE, START, Claims, Model


class Timers(Struct):
    claims: Claims  # each is through at its `not_before`
    agenda: Agenda


def _handle(model: Model, timers: Timers, what: int, now: float, ticket: int) -> int:
    agenda, claims = timers.agenda, timers.claims.rows
    if what == FIRE:
        ticket = agenda.subject[next_event(agenda)]
    if what == START:
        claims[ticket].event = reserve(agenda, ticket)
        schedule(agenda, claims[ticket].event, claims[ticket].not_before)
    else:
        cancel(agenda, claims[ticket].event)
    model.next_time = next_time(agenda)
    return ticket


HOOK = Hook(_handle)
