"""From spells that may overlap to events in the order of time."""

from dataclasses import dataclass
from typing import cast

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


class _Spell(Row):
    subject: Small
    priority: Small
    extra: int
    before: Small  # among its subject's open spells
    after: Small


class _Subject(Row):
    open: Small  # the first of its open spells, or -1
    priority: Small
    extra: int


class _Merger(Struct):
    spells: Rows[_Spell]
    subjects: Rows[_Subject]
    events: Rows[Event]
    count: int = 0
    merged: int = 0


def merge(spells: Spells, subjects: int, priority: Ints, extra: Ints) -> Events:
    """While a subject's spells overlap, it has the greatest priority and extra among them."""
    lasts = spells.end > spells.start
    times = np.concatenate([spells.start[lasts], spells.end[lasts]])
    columns = {"subject": spells.subject[lasts], "priority": priority[lasts], "extra": extra[lasts]}
    merger = _Merger(
        spells=rows(_Spell, int(lasts.sum()), **columns),
        subjects=rows(_Subject, subjects, open=-1, extra=OVER),
        events=rows(Event, len(times)),
    )
    # A stable sort puts starts before ends at one instant, so spells that touch become one.
    _sweep(merger, times, np.argsort(times, kind="stable"))
    events = cast("Rows[Event]", np.asarray(merger.events)[: merger.count])
    return Events(events, merger.merged, np.flatnonzero(np.bincount(priority)))


@kernel
def _sweep(merger: _Merger, times: Floats, order: Ints) -> None:
    count = len(merger.spells)
    for at in order:
        number = at if at < count else at - count
        spell = merger.spells[number]
        subject = merger.subjects[spell.subject]
        if at < count:
            merger.merged += subject.open < 0
            priority = spell.priority if subject.open < 0 else max(subject.priority, spell.priority)
            extra = max(subject.extra, spell.extra)
            spell.before, spell.after = -1, subject.open
            if subject.open >= 0:
                merger.spells[subject.open].before = number
            subject.open = number
        else:
            priority, extra = _close(merger, subject, spell)
        if extra != subject.extra or priority != subject.priority:
            subject.priority, subject.extra = priority, extra
            event = merger.events[merger.count]
            event.time, event.subject = times[at], spell.subject
            event.priority, event.extra = priority, extra
            merger.count += 1


@helper
def _close(merger: _Merger, subject: _Subject, spell: _Spell) -> tuple[int, int]:
    if spell.after >= 0:
        merger.spells[spell.after].before = spell.before
    if spell.before >= 0:
        merger.spells[spell.before].after = spell.after
    else:
        subject.open = spell.after
    priority, extra, other = 0, OVER, subject.open
    while other >= 0 and (priority < subject.priority or extra < subject.extra):
        still = merger.spells[other]
        priority, extra, other = max(priority, still.priority), max(extra, still.extra), still.after
    return priority, extra
