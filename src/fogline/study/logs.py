"""What runs have kept of their tasks, as tables with names in place of numbers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fogline.engine.meters import Outcome, Traffic, shares
from fogline.errors import InputError
from fogline.placement.fleet import OUTCOMES
from fogline.scenario.kinds import Kinds
from fogline.scenario.schema import Scenario
from fogline.scenario.workflows.outline import ListedStep

MAX_LOG_ROWS = 200_000_000


def check_log_size(rows: int) -> None:
    if rows > MAX_LOG_ROWS:
        raise InputError(
            f"A log of every task would have {rows:,} rows, past the limit of {MAX_LOG_ROWS:,}."
            " Run fewer policies, seeds or tasks, or ask for no log (no --out)."
        )


def task_log(
    outcome: Outcome, machines: list[str], kinds: list[str], devices: list[str], assets: list[str]
) -> pl.DataFrame:
    log = outcome.log

    def named(names: Sequence[str], column: str) -> pl.Series:
        return pl.Series([*names, None], dtype=pl.String).gather(log[column])

    device, times = named(devices, "device"), ("arrival", "start", "finish")
    columns = {
        "task": np.arange(len(log)) + outcome.first,
        "machine": device.zip_with(pl.Series(log["is_local"]), named(machines, "machine")),
        **{name: log[name] for name in times},
        "delay": log["finish"] - log["arrival"],
        "kind": named(kinds, "kind"),
        "size": log["size"],
        "device": device,
        "outcome": named(OUTCOMES, "outcome"),
    }
    if assets:
        columns |= {"asset": named(assets, "asset"), "load": log["load"], "cold": log["is_cold"]}
    if devices:
        columns |= {"urgent": log["is_urgent"], "uploaded": log["uploaded"]}
    return pl.DataFrame(columns, nan_to_null=True)


def step_log(
    outcome: Outcome, machines: list[str], kinds: Kinds, devices: list[str]
) -> pl.DataFrame:
    log, firsts, steps = outcome.steps, np.zeros(len(kinds.names), np.int64), list[ListedStep]()
    for kind, workflow in kinds.workflows.items():
        firsts[kind] = len(steps)
        steps += workflow.graph.steps
    step = firsts[log["kind"]] + log["step"]
    place = np.where(log["place"] < len(machines), log["place"], len(machines) + log["device"])
    return pl.DataFrame(
        {
            "task": log["task"],
            "step": pl.Series([each.id for each in steps]).gather(step),
            "machine": pl.Series([*machines, *devices]).gather(place),
            **{name: log[name] for name in ("start", "finish", "ready")},
            "name": pl.Series([each.name for each in steps]).gather(step),
            "kind": pl.Series(kinds.names).gather(log["kind"]),
            "critical": log["is_critical"],
        }
    )


def group_table(
    key: str, names: list[str], runs: Sequence[tuple[str, NDArray[Any]]]
) -> pl.DataFrame:
    """By kind or by device, from each run's `Group`s. A row has one policy's tasks of all seeds."""
    sums: dict[str, NDArray[Any]] = {}
    for label, groups in runs:
        total = sums.setdefault(label, np.zeros_like(groups))
        for field in groups.dtype.names or ():
            total[field] += groups[field]
    figures = shares(np.concatenate(list(sums.values())))
    which = np.flatnonzero(figures["tasks"])
    figures["tasks"] = figures["tasks"] * len(sums) / len(runs)
    columns = {
        "policy": pl.Series(list(sums)).gather(which // max(len(names), 1)),
        key: pl.Series(names, dtype=pl.String).gather(which % max(len(names), 1)),
        **{name: column[which] for name, column in figures.items()},
    }
    return pl.DataFrame(columns, nan_to_null=True)


def traffic_tables(
    scenario: Scenario, machines: list[str], runs: Sequence[tuple[str, Traffic | None]]
) -> dict[str, Callable[[], pl.DataFrame]]:
    """In a network, by link and by machine, as means over each policy's seeds."""
    if (topology := scenario.topology) is None or not scenario.has_network:
        return {}

    def table(labels: Callable[[], dict[str, list[str]]], **columns: str) -> pl.DataFrame:
        parts, named = [], labels()
        for policy in dict.fromkeys(label for label, _ in runs):
            own = [traffic for label, traffic in runs if label == policy]
            means = {
                key: np.mean([getattr(t, of) for t in own], axis=0) for key, of in columns.items()
            }
            texts = {key: pl.Series(names, dtype=pl.String) for key, names in named.items()}
            parts.append(
                pl.DataFrame(texts | means).select(pl.lit(policy).alias("policy"), pl.all())
            )
        return pl.concat(parts)

    def links() -> dict[str, list[str]]:
        return {"link": list(map(topology.way_name, range(len(topology.tail))))}

    def hosts() -> dict[str, list[str]]:
        places = (
            topology.names[topology.find("at", each.at or "")[0]]
            for each in scenario.machines
            for _ in each.names
        )
        return {"machine": machines, "location": list(places)}

    return {
        "link": partial(table, links, use="use", bytes="carried"),
        "machine": partial(table, hosts, tasks="ran"),
    }
