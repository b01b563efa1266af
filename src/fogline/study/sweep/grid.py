"""The sweep itself: its plan, its runs, and its results."""

import json
import logging
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby, product
from pathlib import Path
from typing import Any

import polars as pl

from fogline import __version__
from fogline.compiled.slices import Progress
from fogline.errors import InputError
from fogline.files import noting_inputs
from fogline.report import sweep as sweep_report
from fogline.report.folder import check_folder, replacing_results
from fogline.report.html import render
from fogline.report.page import Page
from fogline.report.shown import Shown
from fogline.results.sweep import paired, summarise
from fogline.scenario.inputs import read_inputs
from fogline.scenario.loading import Source, load_scenario, plain_values
from fogline.scenario.placement import Placement
from fogline.scenario.serving import is_secret, without_secrets
from fogline.study.base import announce
from fogline.study.comparison import STUDIES, inert, open_studies, readings_of, seed_list
from fogline.study.entrants import Named
from fogline.study.jobs import Job, Runner
from fogline.study.placement_runs import missed_target
from fogline.study.sweep.cluster import run_on_cluster
from fogline.study.sweep.journal import Journal
from fogline.study.sweep.points import Files, Packer, Unit, new_unit, run_unit

MAX_RUNS = 200_000
_log = logging.getLogger("fogline")


@dataclass(frozen=True, repr=False)
class Sweep(Shown):
    runs: pl.DataFrame
    """A row for each point, policy and seed: the keys that vary, and then the figures."""
    about: dict[str, Any]
    """What made it: the scenario, the grid, the seeds and fogline's version."""
    notes: list[str]
    readings: list[str]
    """What each file was read as: a count, a span and some means."""
    inputs: frozenset[Path] = frozenset()

    @property
    def summary(self) -> pl.DataFrame:
        """Means over seeds, and as KEY_margin half their 95% intervals."""
        return summarise(self.runs, list(self.about["grid"]))

    @property
    def differences(self) -> pl.DataFrame:
        """The same of each policy less the first, taken seed by seed."""
        return paired(self.runs, list(self.about["grid"]))

    def page(self) -> Page:
        sections = sweep_report.sections(self.runs, list(self.about["grid"]))
        title = f"sweep of {Path(self.about['scenario']).name}"
        return Page(title, sections, self.notes, self.about, self.readings)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write sweep.parquet, summary.csv and report.html."""
        names, page = ("sweep.parquet", "summary.csv", "report.html"), self.page()
        with (
            replacing_results(Path(folder), "sweep", names, page, self.inputs) as drafts,
            drafts[0].open("wb") as file,
        ):
            self.runs.write_parquet(file, metadata={"fogline": json.dumps(self.about)})
            drafts[1].write_bytes(inert(self.summary).write_csv().encode())
            drafts[2].write_bytes(render(page).encode())


def sweep(
    scenario: Source,
    grid: Mapping[str, Iterable[Any]],
    policies: Named | Iterable[Named] | None = None,
    *,
    seeds: int | Iterable[int] = 5,
    set: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Sweep:
    """Compare policies at each point of a grid. The other arguments are those of `compare`.

    Args:
        grid: The values that each dotted key of the scenario takes.
        out: A folder for the results. A sweep into the same folder reuses its finished runs.
        scheduler: The address of a Dask scheduler. Without one, runs take local threads.
    """
    if not isinstance(grid, Mapping) or any(
        isinstance(v, str) or not isinstance(v, Iterable) for v in grid.values()
    ):
        raise InputError('The grid gives a list for each key, like {"placement.beta": [0, 0.5]}.')
    for key in filter(is_secret, grid):
        raise InputError(f"{key}: only `serve` uses it, so varying it would change no result.")
    values = {
        key: list(
            {
                json.dumps(v): v for v in (without_secrets(plain_values(v), key) for v in each)
            }.values()
        )
        for key, each in grid.items()
    }
    chosen_seeds, size = seed_list(seeds), math.prod(map(len, values.values()))
    if not values or not 0 < size * len(chosen_seeds) <= MAX_RUNS:
        raise InputError(
            f"Vary at least one key, over at most {MAX_RUNS:,} points and seeds in all."
        )
    with noting_inputs([] if out is None else check_folder(Path(out), "sweep")) as inputs:
        planned = _plan(scenario, values, set or {}, policies, chosen_seeds)
    plan, files = planned.units, planned.files
    journal = Journal(None if out is None else Path(out, "finished.jsonl"))
    todo = list({unit.key: unit for _, unit in plan if unit.key not in journal.runs}.values())
    if reused := sum(unit.key in journal.runs for _, unit in plan):
        _log.info(f"{reused:,} of {len(plan):,} runs are finished already.")
    for label in dict.fromkeys(u.entrant.label for u in todo if out and not u.is_proved):
        _log.info(f"{label} is plain Python, which may read anything, so no run of it is reused.")
    jobs = [Job(partial(_run_here, unit, files, journal), 1) for unit in todo]
    if scheduler and todo:
        jobs = [Job(partial(run_on_cluster, scheduler, todo, files, journal.add), len(todo))]
    Runner(1 if planned.is_serial else threads, progress).run("Sweeping", jobs)

    rows = [
        {"decision": u.decision, "policy": u.entrant.label, "seed": u.seed, **journal.runs[u.key]}
        for _, u in plan
    ]
    columns = [_column(key, [point[key] for point, _ in plan]) for key in values]
    runs = pl.DataFrame(columns).hstack(pl.DataFrame(rows, infer_schema_length=None).fill_nan(None))
    first = load_scenario(scenario, {**(set or {}), **plan[0][0]})
    about = {
        "scenario": first.name,
        "first_point": first.shareable,
        "grid": values,
        "seeds": chosen_seeds,
        "version": __version__,
    }
    late = _overload_notes(runs, list(values)) + _target_notes(plan, journal)
    for note in late:
        _log.warning(note)
    result = Sweep(runs, about, planned.notes + late, planned.readings, frozenset(inputs))
    if out is not None:
        result.save(out)
    return result


@dataclass(frozen=True)
class _Plan:
    units: list[tuple[dict[str, Any], Unit]]  # each with its point
    files: Files
    notes: list[str]
    readings: list[str]
    is_serial: bool


def _plan(
    scenario: Source,
    values: dict[str, list[Any]],
    fixed: Mapping[str, Any],
    policies: Any,
    seeds: list[int],
) -> _Plan:
    """Every point is checked, and its files are read, before any runs."""
    points = [dict(zip(values, each, strict=True)) for each in product(*values.values())]
    loaded, packer = [load_scenario(scenario, {**fixed, **point}) for point in points], Packer()
    studies, fields, is_serial = open_studies(loaded[0], policies)
    notes = dict.fromkeys(note for study in studies for note in study.notes)
    # Settings cannot make a file unreadable, so points that differ only in those are read once.
    distinct = {json.dumps(each.document | {"placement": 0, "lending": 0}): each for each in loaded}
    readings = readings_of(studies)
    for each in list(distinct.values())[1:]:
        inputs = read_inputs(each)
        others = [STUDIES[half](inputs, logging.DEBUG) for half in fields]
        for other in others:
            other.note_seen_before(fields[other.decision])
        announce(new := [line for line in readings_of(others) if line not in readings])
        readings += new
        for note in (note for other in others for note in other.notes):
            if note not in notes:
                _log.warning(note)
                notes[note] = None
    plan = [
        (point, new_unit(document, packer.files, half, entrant, seed))
        for point, document in zip(points, map(packer.document, loaded), strict=True)
        for half, field in fields.items()
        for entrant in field
        for seed in seeds
    ]
    return _Plan(plan, packer.files, list(notes), readings, is_serial)


def _run_here(unit: Unit, files: Files, journal: Journal, progress: Progress) -> None:
    journal.add(unit, run_unit(unit, files, lambda _: progress(0)))
    progress(1)


def _column(key: str, values: list[Any]) -> pl.Series:
    """Numbers and truths stay so; anything else becomes text."""
    kinds = {type(value) for value in values}
    if kinds == {bool} or kinds <= {int, float}:
        return pl.Series(key, values, strict=False)
    return pl.Series(
        key, [value if isinstance(value, str) else json.dumps(value) for value in values]
    )


def _overload_notes(runs: pl.DataFrame, keys: list[str]) -> list[str]:
    count = runs.filter(pl.col("load") > 1).select(keys).unique().height if "load" in runs else 0
    return [
        f"At {count:,} point(s) the load is more than the machines can carry, so queues grow."
    ] * bool(count)


def _target_notes(plan: list[tuple[dict[str, Any], Unit]], journal: Journal) -> list[str]:
    notes, placing = (
        [],
        (
            pair
            for pair in plan
            if (pair[1].decision, pair[1].entrant.policy) == ("placement", "adaptive")
        ),
    )
    for (point, document, label), seeds in groupby(
        placing, lambda pair: (pair[0], pair[1].document, pair[1].entrant.label)
    ):
        target = Placement.model_validate(json.loads(document).get("placement", {})).target
        where = ", ".join(f"{key} = {value}" for key, value in point.items())
        notes += [
            f"At {where}: {note}"
            for note in missed_target(target, label, [journal.runs[unit.key] for _, unit in seeds])
        ]
    return notes
