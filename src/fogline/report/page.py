"""What a page holds, whichever way it is shown."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fogline.results.base import Results


@dataclass(frozen=True)
class Grid:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    marked: frozenset[tuple[int, int]] = frozenset()  # the best cells, as (row, column)
    is_prose: bool = False  # words and not numbers, so cells wrap and align left


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    figure: dict[str, Any]  # for Plotly
    is_wide: bool = False


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""
    grid: Grid | None = None
    remarks: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    is_detail: bool = False  # folded away in the report, and left out elsewhere


@dataclass(frozen=True)
class Page:
    title: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    about: dict[str, Any] = field(default_factory=dict)  # what made it
    readings: Sequence[str] = ()  # what each file was read as

    @cached_property
    def digest(self) -> str:
        """The same for two pages only if they show the same."""
        return hashlib.sha256(repr((self.about, self.charts())).encode()).hexdigest()[:16]

    def charts(self) -> dict[str, Chart]:
        """By title; where two share one, their sections' titles tell them apart."""
        every = [(section, chart) for section in self.sections for chart in section.charts]
        titles = [chart.title for _, chart in every]
        return {f"{s.title}: " * (titles.count(c.title) > 1) + c.title: c for s, c in every}


def summary_section(
    results: Results, charts: Sequence[Chart] = (), worst_first: bool = False
) -> Section:
    """The table of policies, in the order of merit, and who won."""
    first = next(each for each in results.shown if each.key in results.contested)
    ranked = results.summary.sort(
        first.key,
        descending=first.more_is_better != worst_first,
        maintain_order=True,
        nulls_last=True,
    )
    rows = [
        [row["policy"], *(m.write(row[m.key], row[f"{m.key}_margin"]) for m in results.shown)]
        for row in ranked.iter_rows(named=True)
    ]
    marked = {
        (row, column)
        for column, each in enumerate(results.shown, 1)
        for row, value in enumerate(ranked[each.key])
        if each.key in results.contested
        and value == (max if each.more_is_better else min)(ranked[each.key].drop_nulls(), default=0)
    }
    seeds = len(results.seeds)
    spread = f"Means of {seeds} seeds, ± their 95% intervals." if seeds > 1 else "One seed."
    return Section(
        title=results.title,
        lead=f"{results.caption}. {spread}",
        grid=Grid(["policy", *(each.title for each in results.shown)], rows, frozenset(marked)),
        remarks=results.verdicts(),
        charts=charts,
    )
