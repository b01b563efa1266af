"""A paper's claims, each marked from a measurement."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fogline.report.page import Grid, Page, Section
from fogline.report.shown import Shown


@dataclass(frozen=True)
class Claim:
    claim: str
    measured: str
    reproduced: bool


@dataclass(frozen=True, repr=False)
class Reproduction(Shown):
    title: str
    seeds: int
    claims: Sequence[Claim]
    evidence: Sequence[Section]
    changes: dict[str, Any] = field(default_factory=dict)  # to the paper's scenario

    def page(self) -> Page:
        rows = [
            [each.claim, each.measured, "reproduced" if each.reproduced else "not reproduced"]
            for each in self.claims
        ]
        marked = frozenset((row, 2) for row, each in enumerate(self.claims) if each.reproduced)
        grid = Grid(["the paper says", "measured", "verdict"], rows, marked, is_prose=True)
        lead = f"{len(marked)} of {len(rows)} reproduced, over {self.seeds} seed(s)."
        if self.changes:
            said = ", ".join(f"{key} = {value}" for key, value in self.changes.items())
            lead += f" This is not the paper's own set-up: it has {said}."
        title = self.title + ", with changes" * bool(self.changes)
        return Page(title, [Section("Claims", lead, grid), *self.evidence])
