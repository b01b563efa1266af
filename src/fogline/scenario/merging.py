"""From spells that may overlap to events in the order of time."""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from fogline.compiled.functions import helper, kernel
from fogline.compiled.structs import Floats, Ints, Row, Rows, Small, Struct, rows
from fogline.scenario.spells import Spells

OVER = -1  # the `extra` of the event that ends a spell


class Event(Row):
    """A spell starts, changes what it wants, or ends."""

    time: float
    extra: int
    subject: Small
    priority: Small


@dataclass(frozen=True)
class Events:
    rows: Rows[Event]
    spells: int  # once those that overlap or touch are one
    priorities: Ints  # every one that occurs

    @classmethod
    def none(cls) -> Self:
        return cls(rows(Event, 0), 0, np.zeros(0, np.int64))

    def prolonged(self, until: float) -> Self:
        """With a last event that changes nothing: the end of a spell that subject 0 does not have."""
        if until <= self.rows["time"].max(initial=0.0):
            return self
        last = np.asarray(rows(Event, 1, time=until, extra=OVER))
        return replace(
            self, rows=cast("Rows[Event]", np.append(np.asarray(self.rows), last).view(Event.dtype))
        )


class _Spell(Row):
    before: Small  # among its subject's open spells
    after: Small


class _Subject(Row):
    open: Small  # the first of its open spells, or -1
    priority: Small
    extra: int


class _Merger(Struct):
    subject: Ints
    priority: Ints
    extra: Ints
    spells: Rows[_Spell]
    subjects: Rows[_Subject]
    events: Rows[Event]
    count: int = 0
    merged: int = 0


def merge(spells: Spells, subjects: int, priority: Ints, extra: Ints) -> Events:
    """While a subject's spells overlap, it has the greatest priority and extra among them."""
    merger = _Merger(
        subject=spells.subject,
        priority=priority,
        extra=extra,
        spells=rows(_Spell, len(extra)),
        subjects=rows(_Subject, subjects, open=-1, extra=OVER),
        events=rows(Event, 2 * len(extra)),
    )
    _sweep(merger, spells.start, _order(spells.start), spells.end, _order(spells.end))
    events = cast("Rows[Event]", np.asarray(merger.events)[: merger.count])
    return Events(events, merger.merged, np.flatnonzero(np.bincount(priority)))


def _order(times: Floats) -> Ints:
    """The stable sort is the quick one on times that are nearly in order, as these usually are."""
    return times.argsort(kind="stable")


@kernel
def _sweep(merger: _Merger, start: Floats, by_start: Ints, end: Floats, by_end: Ints) -> None:
    started = ended = 0
    while ended < len(end):
        # At one instant starts come before ends, so spells that touch become one.
        opens = started < len(start) and start[by_start[started]] <= end[by_end[ended]]
        number = by_start[started] if opens else by_end[ended]
        started, ended = started + opens, ended + (not opens)
        if end[number] <= start[number]:
            continue
        subject = merger.subjects[merger.subject[number]]
        priority, extra = (
            _open(merger, subject, number) if opens else _close(merger, subject, number)
        )
        if extra != subject.extra or priority != subject.priority:
            subject.priority, subject.extra = priority, extra
            event = merger.events[merger.count]
            event.time, event.subject = (
                start[number] if opens else end[number],
                merger.subject[number],
            )
            event.priority, event.extra = priority, extra
            merger.count += 1


@helper
def _open(merger: _Merger, subject: _Subject, number: int) -> tuple[int, int]:
    merger.merged += subject.open < 0
    merger.spells[number].before, merger.spells[number].after = -1, subject.open
    if subject.open >= 0:
        merger.spells[subject.open].before = number
    subject.open = number
    return max(subject.priority, merger.priority[number]), max(subject.extra, merger.extra[number])


@helper
def _close(merger: _Merger, subject: _Subject, number: int) -> tuple[int, int]:
    spell = merger.spells[number]
    if spell.after >= 0:
        merger.spells[spell.after].before = spell.before
    if spell.before >= 0:
        merger.spells[spell.before].after = spell.after
    else:
        subject.open = spell.after
    priority, extra, other = 0, OVER, subject.open
    while other >= 0 and (priority < subject.priority or extra < subject.extra):
        priority, extra = max(priority, merger.priority[other]), max(extra, merger.extra[other])
        other = merger.spells[other].after
    return priority, extra
