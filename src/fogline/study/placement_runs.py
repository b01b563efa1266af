"""A placement run's outcome, and the tables and notes that are made from several."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from fogline.engine.meters import Outcome, shares
from fogline.placement.policies.learners import Learner
from fogline.scenario.placement import Target
from fogline.scenario.schema import Scenario
from fogline.scenario.workload import Workload
from fogline.study.base import labelled
from fogline.study.curves import Point
from fogline.study.demand import Demand
from fogline.study.logs import group_table, step_log, task_log, traffic_tables
from fogline.units import number

_CURVE = dict.fromkeys(("mean_delay", "utilisation", "reward", "q"), pl.Float64)


@dataclass(frozen=True)
class Run:
    label: str
    policy: str
    seed: int
    outcome: Outcome
    points: list[Point]
    demand: Demand | None
    learner: Learner | None


def shared_results(scenario: Scenario, workload: Workload, runs: Sequence[Run]) -> dict[str, Any]:
    """The fields that the results of pairs have too."""
    sources, kinds = workload.sources, workload.kinds
    machines = [name for group in scenario.machines for name in group.names]
    names = kinds.names, sources.city.names if sources else []
    logs = (
        labelled(
            task_log(run.outcome, machines, *names, kinds.needs.assets if kinds.needs else []),
            run.label,
            run.seed,
        )
        for run in runs
    )
    firsts = [run.outcome.kinds for run in runs if run.label == runs[0].label]
    return {
        "runs": pl.DataFrame(
            [{"policy": r.label, "seed": r.seed, **r.outcome.figures} for r in runs]
        ),
        "count": round(np.mean([shares(each)["tasks"].sum() for each in firsts])),
        "machines": len(machines),
        "has_deadlines": kinds.have_deadlines,
        "drops": kinds.have_deadlines and scenario.placement.on_deadline == "drop",
        "rejects": any(each.max_waiting is not None for each in scenario.machines),
        "groups": {
            "kind": partial(
                group_table, "kind", names[0], [(r.label, r.outcome.kinds) for r in runs]
            ),
            "device": partial(
                group_table, "device", names[1], [(r.label, r.outcome.devices) for r in runs]
            ),
        }
        | traffic_tables(scenario, machines, [(r.label, r.outcome.traffic) for r in runs]),
        "topology": scenario.topology if scenario.has_network else None,
        "step_log": pl.concat(
            labelled(step_log(run.outcome, machines, kinds, names[1]), run.label, run.seed)
            for run in runs
        )
        if kinds.workflows
        else None,
        "log": pl.concat(logs) if len(runs[0].outcome.log) else None,
    }


def missed_target(
    target: Target | None, label: str, seeds: Sequence[Mapping[str, float]]
) -> list[str]:
    """A note, if `adaptive` ended well above its target."""
    if target is None:
        return []
    reached = float(np.mean([figures[target.key] for figures in seeds]))
    return [
        f"{label} cannot meet the target {target.key} of {number(target.seconds)} s here: it reached"
        f" {number(reached)} s. Add or improve machines, or relax the target. It wakes no"
        " machine ahead of need, so if they boot slowly, try `always_on` or a longer `idle_timeout`."
    ] * (not reached <= 1.05 * target.seconds)


def curve_table(runs: Iterable[Run]) -> pl.DataFrame:
    rows = [
        {"policy": run.label, "seed": run.seed, **point} for run in runs for point in run.points
    ]
    return pl.DataFrame(rows, {"policy": pl.String, "seed": pl.Int64, "tasks": pl.Int64, **_CURVE})
