"""Processors with slots: each machine's, and each device's own. Every run has this model, inlined.

A task that finds no slot free waits in order, but behind no task that is less urgent.
"""

from collections.abc import Sequence

from fogline.compiled.agenda import Agenda, cancel, new_agenda, next_event, reserve, schedule
from fogline.compiled.functions import helper
from fogline.compiled.queues import EMPTY, NONE, push, remove
from fogline.compiled.structs import Floats, Ints, Row, Rows, Small, Struct, rows
from fogline.models.base import Claims
from fogline.scenario.drift import Drift, new_drift, seconds_for
from fogline.scenario.steps import Steps


class Processor(Row):
    speed: float  # if it is steady
    held: float  # slot-seconds, of the tasks that have given their slots back
    free: Small  # slots
    profile: Small  # in the drift
    head: Small
    tail: Small
    last_urgent: Small


class Slots(Struct):
    claims: Claims
    processors: Rows[Processor]
    drift: Drift
    agenda: Agenda  # each task that has a slot has an event, which is its end once it is running


def new_slots(claims: Claims, slots: Ints, speed: Floats, steps: Sequence[Steps | None]) -> Slots:
    drift, profile = new_drift(steps)
    processors = rows(Processor, len(slots), speed=speed, free=slots, profile=profile, **EMPTY)
    return Slots(
        claims=claims, processors=processors, drift=drift, agenda=new_agenda(int(slots.sum()))
    )


@helper
def acquire(slots: Slots, number: int, ticket: int, is_urgent: bool) -> int:
    """Take a slot, and give its event; or else join the queue, and give NONE."""
    processor = slots.processors[number]
    if not processor.free:
        push(slots.claims.rows, processor, ticket, is_urgent)
        return NONE
    processor.free -= 1
    return reserve(slots.agenda, ticket)


@helper
def run_time(slots: Slots, number: int, start: float, work: float) -> float:
    processor = slots.processors[number]
    return seconds_for(slots.drift, processor.profile, processor.speed, start, work)


@helper
def run_until(slots: Slots, event: int, end: float) -> None:
    schedule(slots.agenda, event, end)


@helper
def next_to_end(slots: Slots) -> int:
    return slots.agenda.subject[next_event(slots.agenda)]


@helper
def release(slots: Slots, number: int, event: int, held: float) -> int:
    """Give a slot back after so many seconds. Returns the task that gets it and its event, or NONE."""
    processor = slots.processors[number]
    processor.held += held
    heir = processor.head
    if heir == NONE:
        processor.free += 1
        cancel(slots.agenda, event)
    else:
        remove(slots.claims.rows, processor, heir)
        slots.agenda.subject[event] = heir
    return heir


@helper
def stop_waiting(slots: Slots, number: int, ticket: int) -> None:
    remove(slots.claims.rows, slots.processors[number], ticket)
