"""The main job: policies side by side on the same events."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from fogline import __version__
from fogline.errors import InputError
from fogline.files import whole_files
from fogline.learning.policy_file import Trained
from fogline.report import placement as placement_report
from fogline.report.html import render
from fogline.report.page import Page
from fogline.results.half import Results
from fogline.results.placement import PlacementResults
from fogline.scenario.loading import Source, load_scenario
from fogline.study.entrants import Named, entrants
from fogline.study.jobs import Runner
from fogline.study.placement import PlacementStudy

MAX_SEEDS = 10_000


@dataclass(frozen=True)
class Comparison:
    scenario: str
    placement: PlacementResults
    notes: list[str]

    @property
    def halves(self) -> list[Results]:
        return [self.placement]

    @property
    def summary(self) -> pl.DataFrame:
        """A row for each policy: means over seeds, and as KEY_margin half their 95% intervals."""
        return self._joined([half.summary for half in self.halves])

    @property
    def runs(self) -> pl.DataFrame:
        """A row for each policy and seed."""
        return self._joined([half.runs for half in self.halves])

    def to_json(self) -> dict[str, Any]:
        """What `fogline compare --json` prints."""
        about = {"scenario": self.scenario, "seeds": self.halves[0].seeds, "version": __version__}
        return (
            {half.decision: half.to_json() for half in self.halves} | about | {"notes": self.notes}
        )

    def page(self) -> Page:
        return Page(Path(self.scenario).name, placement_report.sections(self.placement), self.notes)

    def write_report(self, path: str | os.PathLike[str]) -> None:
        with whole_files(Path(path)) as (draft,):
            draft.write_bytes(render(self.page()).encode())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write report.html, summary.csv and, if it was kept, the log as tasks.parquet."""
        logs = {"tasks.parquet": self.placement.log}
        kept = {name: log for name, log in logs.items() if log is not None}
        paths = [Path(folder, name) for name in ("report.html", "summary.csv", *kept)]
        with whole_files(*paths) as (report, summary, *drafts):
            report.write_bytes(render(self.page()).encode())
            summary.write_bytes(inert(self.summary).write_csv().encode())
            for draft, log in zip(drafts, kept.values(), strict=True):
                with draft.open("wb") as file:
                    log.write_parquet(file, compression="snappy")

    def __repr__(self) -> str:
        return f"Comparison of {self.scenario}\n{self.summary.select(pl.exclude('^.*_margin$'))}"

    def _joined(self, tables: list[pl.DataFrame]) -> pl.DataFrame:
        named = zip(self.halves, tables, strict=True)
        parts = [table.with_columns(decision=pl.lit(half.decision)) for half, table in named]
        return pl.concat(parts, how="diagonal").select(
            "policy", "decision", pl.exclude("policy", "decision")
        )


def compare(
    scenario: Source = None,
    policies: Named | Iterable[Named] | None = None,
    *,
    seeds: int | Iterable[int] = 5,
    set: Mapping[str, Any] | None = None,
    log: bool = False,
    threads: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Run policies side by side. On each seed, every policy meets the same tasks.

    Args:
        scenario: A TOML file, a built-in's name, or a dictionary. None is the built-in city.
        policies: Names, policy files, or what `train` returns. None is every built-in policy.
        seeds: How many, counting from 0, or the seeds themselves.
        set: Values for dotted keys of the scenario, like {"placement.beta": 0.8}.
        log: Whether to keep a row for each task.
        threads: The default is one for each core. Results do not depend on it.
        progress: Whether to show progress on standard error.
    """
    runner, chosen_seeds = Runner(threads, progress), seed_list(seeds)
    named = (
        [policies] if isinstance(policies, str | os.PathLike | Trained) else list(policies or ())
    )
    field = entrants(named)
    study = PlacementStudy(load_scenario(scenario, set))
    runs = runner.run("Simulating", study.jobs(field or study.everyone(), chosen_seeds, log))
    return Comparison(study.scenario.name, study.results(runs), study.notes)


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    chosen = range(min(seeds, MAX_SEEDS + 1)) if isinstance(seeds, int) else dict.fromkeys(seeds)
    if not 1 <= len(chosen) <= MAX_SEEDS or not all(0 <= seed < 2**63 for seed in chosen):
        raise InputError(f"Give from 1 to {MAX_SEEDS:,} seeds, none of them negative.")
    return list(map(int, chosen))


def inert(table: pl.DataFrame) -> pl.DataFrame:
    """The table with no text that a spreadsheet would take for a formula."""
    return table.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1"))
