"""Logs of spells, such as emergencies and outages: by start and end, duration, or on and off rows."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import model_validator

from fogline.errors import quote, suggest
from fogline.scenario.fields import AnyCase, KeyProblem, Label, OneOrMore
from fogline.scenario.logs import Log, LogSection
from fogline.scenario.ties import last_words
from fogline.tables.order import direction
from fogline.tables.table import label_key
from fogline.units import Dimension, span

_NEITHER = ("unavailable", "unknown")


class SpellSection(LogSection):
    subject: ClassVar[str]  # the role that names what a spell befalls
    usual_on: ClassVar[str]  # the words for a spell's start that need no declaring
    usual_off: ClassVar[str]
    generating: ClassVar[set[str]]  # the keys that only generated spells use
    roles: ClassVar[dict[str, Dimension | None]] = {
        "start": Dimension.TIME,
        "end": Dimension.TIME,
        "duration": Dimension.TIME,
        "time": Dimension.TIME,
        "state": None,
    }

    on: Annotated[list[Label], OneOrMore] | None = None
    off: Annotated[list[Label], OneOrMore] | None = None
    order: Annotated[Literal["oldest first", "newest first"], AnyCase] | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.file is not None and (odd := sorted(self.model_fields_set & self.generating)):
            raise KeyProblem(odd[0], "is for generating, but these come from `file`.")
        return self


@dataclass(frozen=True)
class Spells:
    """Rows that may overlap. `values` holds other columns, with NaN for an empty cell."""

    subject: NDArray[np.int64]
    start: NDArray[np.float64]
    end: NDArray[np.float64]
    values: dict[str, NDArray[np.float64]]

    def where(self, keep: NDArray[Any] | slice) -> Self:
        values = {name: column[keep] for name, column in self.values.items()}
        return type(self)(self.subject[keep], self.start[keep], self.end[keep], values)

    def in_words(self, section: SpellSection, what: str) -> str:
        """What a section's file was read as."""
        assert section.file is not None
        if not len(self.start):
            return f"{section.file.name}: read no {what}."
        return (
            f"{section.file.name}: read {len(self.start):,} rows of {what} over"
            f" {span(self.end.max() - self.start.min())}, with a mean length of"
            f" {span((self.end - self.start).mean())}."
        )


@dataclass(frozen=True)
class SpellLog:
    log: Log
    names: list[str]  # of the subjects
    row_subject: NDArray[np.int64]  # for each row of the log, to find a name's line
    spells: Spells
    is_open: NDArray[np.bool_]  # for each spell: it never ends
    origin: float  # what the spells' times count from

    def check_known(
        self, bad: NDArray[np.bool_], role: str, known: list[str], more: str = ""
    ) -> None:
        """`bad` marks the subjects that are not among the scenario's `known` ones."""
        table, rows = self.log.table, pl.Series(bad[self.row_subject])
        if rows.any():
            hint = suggest(self.names[self.row_subject[table.first(rows)]], known)
            problem = f"is not among the scenario's {role}s. {hint}{more}"
            table.refuse(self.log.columns[role], rows, problem)


def read_spells(section: SpellSection) -> SpellLog:
    """A spell that never ends lasts to the latest time in the log."""
    log, subject = Log(section), section.subject
    first, second = _time_roles(log, section)
    log.need([subject, first, *(["state"] if second == "state" else [])])
    extras = [role for role in section.roles if role not in (subject, *SpellSection.roles)]
    blanks = {role: log.fill_blanks(role) for role in (second, *extras) if role in log.columns}
    given = [role for role, blank in blanks.items() if role != "state" and not blank.all()]
    instants = [first, *(role for role in given if role == "end")]
    values, origin = log.values(instants, [role for role in given if role != "end"])
    start = values.pop(first)
    for role in given:
        values[role] = np.where(blanks[role], np.nan, values[role])
    end = values.pop(second, np.full(len(start), np.nan)) + (start if second == "duration" else 0)
    if second == "end":
        log.table.check(log.columns["end"], pl.Series(end < start), "is before the start.")
    if section.order == "newest first" or (not section.order and direction(start) < 0):
        log.turn_over()
        start, end, values = start[::-1], end[::-1], {key: v[::-1] for key, v in values.items()}
    codes, names = log.labels(subject)
    spells = Spells(codes, start, end, values)
    if second == "state":
        # Rows like "fault_start" each open a spell of their own. Other words give a state.
        nests = all(label_key(word).endswith(("_start", "_end")) for word in log.labels("state")[1])
        states = _states(log, section)
        order = _in_order(log, section, spells, states, nests)
        spells = _paired(spells.where(order), states[order], nests)
    last = np.fmax.reduce(end, initial=start.max())
    return SpellLog(
        log,
        names,
        codes,
        replace(spells, end=np.nan_to_num(spells.end, nan=last)),
        np.isnan(spells.end),
        origin,
    )


def _time_roles(log: Log, section: SpellSection) -> tuple[str, str]:
    shapes = [("start", "end"), ("start", "duration"), ("time", "state"), ("start", "state")]
    found = [shape for shape in shapes if all(role in log.columns for role in shape)]
    if not found or section.subject not in log.columns:
        what = f"{section.subject} with start and end, start and duration, or time and state"
        raise log.lacks(what, f'{section.subject} = "...", start = "...", end = "..."')
    return max(found, key=lambda shape: sum(role in section.columns for role in shape))


def _states(log: Log, section: SpellSection) -> NDArray[np.int64]:
    """1 for on, 0 for off, and -1 for a row that says neither."""
    meanings = (
        dict.fromkeys(_NEITHER, -1)
        | dict.fromkeys(section.usual_off.split(), 0)
        | dict.fromkeys(section.usual_on.split(), 1)
    )
    if section.on or section.off:  # if only one is given, whatever is not the one is the other
        meanings = dict.fromkeys(_NEITHER, -1)
    meanings |= {label_key(word): 0 for word in section.off or ()}
    meanings |= {label_key(word): 1 for word in section.on or ()}
    otherwise = -2 if bool(section.on) == bool(section.off) else int(not section.on)
    codes, words = log.labels("state")
    states = np.array([meanings.get(label_key(word), otherwise) for word in words])[codes]
    hint = 'Say which words start a spell and which end one, like on = ["bad"], off = ["good"].'
    log.table.check(log.columns["state"], pl.Series(states == -2), f"is neither on nor off. {hint}")
    if count := int((states == -1).sum()):
        why = " or ".join(map(quote, _NEITHER))
        log.notes.append(f"{log.table.path.name}: skipped {count:,} rows whose state is {why}.")
    return states


def _in_order(
    log: Log, section: SpellSection, rows: Spells, states: NDArray[np.int64], nests: bool
) -> NDArray[np.int64]:
    """The rows that say on or off, by subject and then as they happened."""
    known = np.flatnonzero(states >= 0)
    subject, time, is_on = rows.subject[known], rows.start[known], states[known] == 1
    if nests:  # they are counted, so at one instant only an end that comes too early does harm
        return known[np.lexsort((~is_on, time, subject))]
    if section.order:
        return known[np.lexsort((time, subject))]
    is_last, is_unclear = last_words(subject, time, is_on)
    problem = (
        "is the time of both an on and an off row, and the file does not show which came last."
        ' Say how such rows run: order = "oldest first" or order = "newest first".'
    )
    unclear = pl.Series(np.isin(np.arange(len(states)), known[is_unclear]))
    log.table.check(log.columns.get("time") or log.columns["start"], unclear, problem)
    return known[np.lexsort((is_last, time, subject))]


def _paired(rows: Spells, states: NDArray[np.int64], nests: bool) -> Spells:
    """Each on row lasts to its subject's next row, so a repeated one may bring new values."""
    is_on = states == 1
    if nests:
        total = pl.col("step").cum_sum()
        steps = pl.DataFrame({"subject": rows.subject, "step": 2 * states - 1})
        is_on = (
            steps.select((total > total.cum_min().clip(None, 0)).over("subject"))
            .to_series()
            .to_numpy()
        )
    has_next = np.diff(rows.subject, append=-1) == 0
    return replace(rows, end=np.where(has_next, np.roll(rows.start, -1), np.nan)).where(is_on)
