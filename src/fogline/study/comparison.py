"""The main job: policies side by side on the same events."""

import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from fogline import __version__
from fogline.errors import InputError
from fogline.files import FORMULA, noting_inputs
from fogline.own.definition import load
from fogline.report import joint as joint_report
from fogline.report import lending as lending_report
from fogline.report import placement as placement_report
from fogline.report.folder import replacing_results
from fogline.report.html import render
from fogline.report.page import Page
from fogline.report.shown import Shown
from fogline.results.base import Results
from fogline.results.joint import JointResults
from fogline.results.lending import LendingResults
from fogline.results.placement import PlacementResults
from fogline.scenario.inputs import read_inputs
from fogline.scenario.loading import Source, load_scenario
from fogline.scenario.schema import Scenario
from fogline.study.base import Study, announce
from fogline.study.entrants import HEURISTICS, Entrant, Named, entrants
from fogline.study.jobs import Runner
from fogline.study.joint import JointStudy
from fogline.study.lending import LendingStudy
from fogline.study.placement import PlacementStudy

MAX_SEEDS = 10_000
STUDIES: dict[str, type[Study]] = {
    "placement": PlacementStudy,
    "lending": LendingStudy,
    "joint": JointStudy,
}
_SECTIONS: dict[str, Any] = {
    "placement": placement_report.sections,
    "lending": lending_report.sections,
    "joint": joint_report.sections,
}
_LOGS = ("tasks.parquet", "steps.parquet", "rates.parquet")
_R = TypeVar("_R", bound=Results)


@dataclass(frozen=True, repr=False)
class Comparison(Shown):
    scenario: str
    document: dict[str, Any]
    """The scenario as it was run, less what only `serve` uses. `compare` takes it again."""
    halves: list[Results]
    notes: list[str]
    readings: list[str]
    """What each file was read as: a count, a span and some means."""
    inputs: frozenset[Path] = frozenset()

    @property
    def placement(self) -> PlacementResults:
        return self._half(PlacementResults)

    @property
    def lending(self) -> LendingResults:
        return self._half(LendingResults)

    @property
    def joint(self) -> JointResults:
        return self._half(JointResults)

    @property
    def summary(self) -> pl.DataFrame:
        """A row for each policy: means over seeds, and as KEY_margin half their 95% intervals."""
        return self._joined([half.summary for half in self.halves])

    @property
    def runs(self) -> pl.DataFrame:
        """A row for each policy and seed."""
        return self._joined([half.runs for half in self.halves])

    @property
    def about(self) -> dict[str, Any]:
        """What made these results."""
        seeds = self.halves[0].seeds
        return {
            "scenario": self.scenario,
            "document": self.document,
            "seeds": seeds,
            "version": __version__,
        }

    def to_json(self) -> dict[str, Any]:
        """What `fogline compare --json` prints."""
        return (
            {half.decision: half.to_json() for half in self.halves}
            | self.about
            | {"read": self.readings, "notes": self.notes}
        )

    def page(self) -> Page:
        sections = [each for half in self.halves for each in _SECTIONS[half.decision](half)]
        return Page(Path(self.scenario).name, sections, self.notes, self.about, self.readings)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write report.html, summary.csv, runs.csv, results.json and, if kept, the logs."""
        kept = {
            name: pl.concat(logs, how="diagonal")
            for name in _LOGS
            if (logs := [log for half in self.halves if (log := half.logs.get(name)) is not None])
        }
        names, page = ["report.html", "summary.csv", "runs.csv", "results.json", *kept], self.page()
        with replacing_results(Path(folder), "comparison", names, page, self.inputs) as every:
            report, summary, runs, results, *drafts = every
            report.write_bytes(render(page).encode())
            summary.write_bytes(inert(self.summary).write_csv().encode())
            runs.write_bytes(inert(self.runs).write_csv().encode())
            results.write_bytes(json.dumps(self.to_json(), indent=1).encode())
            for draft, log in zip(drafts, kept.values(), strict=True):
                with draft.open("wb") as file:
                    log.write_parquet(
                        file, compression="snappy", metadata={"fogline": json.dumps(self.about)}
                    )

    def _half(self, kind: type[_R]) -> _R:
        for half in self.halves:
            if isinstance(half, kind):
                return half
        ran = " and ".join(half.decision for half in self.halves)
        raise InputError(f"No {kind.decision} policy was run. There are results for: {ran}.")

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
    reward: Callable[..., float] | str | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Run policies side by side. On each seed, every policy meets the same events.

    Args:
        scenario: A TOML file, a built-in's name, or a dictionary. None is the built-in city.
        policies: Names, policy files, your own policies, or what `train` returns. A pair is
            "LENDING+PLACEMENT", or a tuple in the list. None is the usual pairs where devices send
            tasks, and elsewhere every built-in, as "all" is.
        seeds: How many, counting from 0, or the seeds themselves.
        set: Values for dotted keys of the scenario, like {"placement.beta": 0.8}.
        log: Whether to keep a row for each task and each change of a rate.
        reward: `reward(fleet, task, delay)`, for the placement learners in place of the paper's.
        threads: The default is one for each core. Results do not depend on it.
        progress: Whether to show progress on standard error.
    """
    runner, chosen_seeds = Runner(threads, progress), seed_list(seeds)
    with noting_inputs() as files:
        loaded = load_scenario(scenario, set)
        studies, fields, is_serial = open_studies(loaded, policies, reward)
    runner = replace(runner, threads=1) if is_serial else runner
    jobs = [each.jobs(fields[each.decision], chosen_seeds, log) for each in studies]
    done = iter(
        runner.run("Simulating", [job for some in jobs for job in some], _to_compile(fields))
    )
    halves = [
        each.results([next(done) for _ in some]) for each, some in zip(studies, jobs, strict=True)
    ]
    return Comparison(
        loaded.name,
        loaded.shareable,
        halves,
        list(dict.fromkeys(note for each in studies for note in each.notes)),
        readings_of(studies),
        frozenset(files),
    )


def open_studies(
    scenario: Scenario, policies: Any, reward: Any = None
) -> tuple[list[Study], dict[str, list[Entrant]], bool]:
    """The halves that are to run, their policies, and whether the runs must take turns.

    They must if plain Python takes part, which gains nothing from threads and may not be safe on them.
    """
    named = (
        policies
        if policies is None or (isinstance(policies, Iterable) and not isinstance(policies, str))
        else [policies]
    )
    named, halves = None if named is None else list(named), decisions_of(scenario)
    offloads = bool(scenario.devices) and halves == ["placement"]
    fields = entrants(named or (), [*halves, *["joint"] * (len(halves) == 2)], offloads)
    if named is not None and not any(fields.values()):
        raise InputError("Name at least one policy, or give None for all.")
    inputs, reward = read_inputs(scenario), load(reward) if isinstance(reward, str) else reward
    if not (inputs.workload and inputs.workload.sources):
        fields = entrants(named or (), halves) if fields.pop("joint", None) else fields
    elif named is None and scenario.lends:
        fields = {"joint": []}
    studies = [STUDIES[half](inputs) for half, field in fields.items() if field or named is None]
    fields = {each.decision: fields[each.decision] or each.everyone() for each in studies}
    announce(readings_of(studies))
    plain = [each.introduce(fields[each.decision], reward) for each in studies]
    return studies, fields, any(plain)


def readings_of(studies: Iterable[Study]) -> list[str]:
    return list(dict.fromkeys(reading for each in studies for reading in each.readings))


def _to_compile(fields: dict[str, list[Entrant]]) -> list[str]:
    """What a second process can compile, in the order opposite to that in which jobs need it."""
    halves = [(half, each) for half, field in fields.items() for each in field if not each.pair]
    halves += [
        each
        for pair in fields.get("joint", ())
        for each in zip(("lending", "placement"), pair.pair, strict=True)
    ]
    found = dict.fromkeys(
        f"{half}:{each.policy}"
        for half, each in sorted(halves, key=lambda pair: pair[0])
        if each.policy in HEURISTICS[half]
    )
    return list(found) if len(found) > 1 else []


def decisions_of(scenario: Scenario) -> list[str]:
    return ["placement"] * bool(scenario.tasks) + ["lending"] * scenario.lends


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    try:
        if isinstance(seeds, Iterable):
            chosen = list(dict.fromkeys(map(operator.index, seeds)))
        else:
            chosen = list(range(min(operator.index(seeds), MAX_SEEDS + 1)))
    except TypeError:
        chosen = []
    if not 1 <= len(chosen) <= MAX_SEEDS or not all(0 <= seed < 2**63 for seed in chosen):
        raise InputError(f"Give from 1 to {MAX_SEEDS:,} seeds, as whole numbers from 0 up.")
    return chosen


def inert(table: pl.DataFrame) -> pl.DataFrame:
    """The table with no text that a spreadsheet would take for a formula."""
    return table.with_columns(pl.col(pl.String).str.replace(FORMULA, "'$1"))
