"""A scenario's workload: read from its trace, or else ready to be generated."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fogline.errors import InputError, listed, quote
from fogline.scenario.kinds import Kinds
from fogline.scenario.logs import Log
from fogline.scenario.sources import Columns
from fogline.scenario.tasks import Tasks
from fogline.scenario.windows import Excerpt
from fogline.scenario.workload import Workload
from fogline.tables.order import direction
from fogline.tables.table import label_key
from fogline.units import number, span, written

_TIMES = ("arrival", "runtime", "end")


def load_workload(tasks: Tasks, has_devices: bool = False, has_assets: bool = False) -> Workload:
    if tasks.file is None:
        kinds = Kinds.declared(tasks, [kind.name for kind in tasks.kinds] or [""])
        return Workload(tasks, kinds, tasks.count, notes=_unsized(kinds))
    log = Log(tasks)
    trace, origin = _numbers(log, tasks)
    count = log.table.frame.height
    codes, names = (
        log.labels("kind") if "kind" in log.columns else (np.zeros(count, np.int64), [""])
    )
    kinds = replace(Kinds.declared(tasks, names), columns=frozenset(trace))
    if "runtime" not in trace and None in kinds.runtimes:
        name = names[kinds.runtimes.index(None)]
        raise InputError(
            f"{tasks.file}: has no run times, and the kind {quote(name)} declares none."
            + " It has no column `kind` either. Add one, or leave out the kind's `name`."
            * ("kind" not in log.columns)
        )
    trace["kind"] = codes
    devices: list[str] = []
    if has_devices and "device" in log.columns:
        trace["device"], devices = log.labels("device")
    assets: list[str] = []
    if "asset" in log.columns and (has_assets or "asset" in tasks.columns):
        trace["asset"], assets = log.labels("asset")
    trace = _in_arrival_order(trace)
    origin, trace["arrival"] = origin + trace["arrival"][0], trace["arrival"] - trace["arrival"][0]
    excerpt = Excerpt.whole(*(trace[role] for role in ("arrival", "runtime") if role in trace))
    if tasks.window:
        rows = tasks.window.rows(trace["arrival"], origin, tasks.timezone, "tasks.window")
        trace, excerpt = (
            {r: each[rows] for r, each in trace.items()},
            excerpt.part(rows.start, rows.stop),
        )
    reading = f"{tasks.file.name}: read {_in_words(trace, count, tasks.speedup)}."
    origin += trace["arrival"][0]
    trace["arrival"] = (trace["arrival"] - trace["arrival"][0]) / tasks.speedup
    notes = log.notes + ([] if "size" in trace else _unsized(kinds))
    present = set(map(label_key, names))
    if absent := [kind.name for kind in tasks.kinds if label_key(kind.name) not in present]:
        notes.append(f"The kinds {listed(absent)} are declared, but the trace has {listed(names)}.")
    return Workload(
        tasks, kinds, excerpt.rows, trace, notes, origin, devices, None, excerpt, [reading], assets
    )


def _numbers(log: Log, tasks: Tasks) -> tuple[Columns, float]:
    """The columns that are no names, oldest first, and the time that the arrivals count from."""
    # Of three time columns, those that the user named come first.
    present = [role for role in _TIMES if role in log.columns]
    times = sorted(present, key=lambda role: role not in tasks.columns)[:2]
    has_cycles = len(times) < 2 and {"size", "cycles_per_bit"} <= log.columns.keys()
    declares_runtimes = (
        has_cycles or tasks.runtime or any(k.runtime or k.is_workflow for k in tasks.kinds)
    )
    if len(times) < 2 and not (times == ["arrival"] and declares_runtimes):
        raise log.lacks("two of arrival, end and runtime", 'arrival = "...", runtime = "..."')
    instants: list[str] = [role for role in ("arrival", "end") if role in times]
    amounts: list[str] = [
        role for role in ("runtime", "size") if role in log.columns and role in (*times, "size")
    ]
    amounts += ["cycles_per_bit"] * has_cycles + ["result_size"] * ("result_size" in log.columns)
    log.need(instants + amounts)
    blanks = {
        role: log.fill_blanks(role)
        for role in ("estimate", "deadline", *tasks.only_if_named)
        if role in log.columns
    }
    optional = [role for role, blank in blanks.items() if not blank.all()]
    trace, origin = log.values(instants, amounts + optional)
    trace |= {role: np.where(blanks[role], np.nan, trace[role]) for role in optional}
    is_newest_first = min(direction(trace[role]) for role in instants) < 0
    if has_cycles:  # both factors are known on arrival, so this is an estimate too
        trace["runtime"] = 8 * trace["size"] * trace.pop("cycles_per_bit") / tasks.clock
        trace.setdefault("estimate", trace["runtime"])
    if "deadline" in trace and np.nanmin(trace["deadline"]) > 1e9:
        is_given = pl.Series(trace["deadline"] > 0)
        log.table.refuse(log.columns["deadline"], is_given, "is not a time after arrival.")
    if (end := trace.pop("end", None)) is not None:
        if "arrival" in trace:
            trace["runtime"] = end - trace["arrival"]
            is_early = pl.Series(trace["runtime"] < 0)
            log.table.check(log.columns["end"], is_early, "is before the arrival.")
        else:
            trace["arrival"] = end - trace["runtime"]
    if is_newest_first:
        log.turn_over()
        trace = {role: column[::-1].copy() for role, column in trace.items()}
    return trace, origin


def _in_arrival_order(columns: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    frame = pl.DataFrame(columns)
    if not frame["arrival"].is_sorted():
        frame = frame.sort("arrival", maintain_order=True)
    return {column.name: column.to_numpy() for column in frame}


def _in_words(trace: Columns, in_file: int, speedup: float) -> str:
    count, seconds = len(trace["arrival"]), trace["arrival"][-1] - trace["arrival"][0]
    means = []
    if "size" in trace:
        means.append(f"a mean size of {written(trace['size'].mean(), ('B', 'kB', 'MB', 'GB'))}")
    if "runtime" in trace:
        means.append(f"a mean run time of {number(trace['runtime'].mean())} s")
    return (
        f"{count:,}{f' of its {in_file:,}' * (count < in_file)} tasks over {span(seconds)}"
        + f" (played in {span(seconds / speedup)})" * (speedup != 1)
        + f", with {' and '.join(means)}" * bool(means)
    )


def _unsized(kinds: Kinds) -> list[str]:
    if None not in kinds.sizes:
        return []
    which = "Some kinds" if any(kinds.sizes) else "The tasks"
    return [f'{which} have no size, so nothing is uploaded. Give one, like size = "1 MB".']
