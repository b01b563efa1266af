"""A scenario's tasks or emergencies as a table, which reads back as a trace."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fogline.errors import InputError
from fogline.files import whole_files
from fogline.scenario.inputs import read_inputs
from fogline.scenario.loading import Source, load_scenario
from fogline.scenario.merging import OVER
from fogline.study.base import announce
from fogline.study.comparison import inert, seed_list
from fogline.tables.formats import MAX_ROWS

_log = logging.getLogger("fogline")


def tasks(
    scenario: Source = None, *, seed: int = 0, set: Mapping[str, Any] | None = None
) -> pl.DataFrame:
    """The tasks that `compare` plays on a seed, in seconds and bytes."""
    workload = read_inputs(load_scenario(scenario, set)).workload
    if workload is None or workload.count > MAX_ROWS:
        raise InputError(f"The scenario must have from 1 to {MAX_ROWS:,} tasks.")
    _say(workload.notes, workload.readings)
    columns = workload.whole(seed_list([seed])[0])._asdict()
    del columns["steps"]
    table = pl.DataFrame({name: column for name, column in columns.items() if len(column)})
    if workload.sources:
        devices = pl.Series([*workload.sources.city.names, None])
        table = table.with_columns(device=devices.gather(table["device"]))
    if workload.kinds.needs and "asset" in table.columns:
        assets = pl.Series([*workload.kinds.needs.assets, None], dtype=pl.String)
        table = table.with_columns(asset=assets.gather(table["asset"]))
    if named := [
        f'{role} = "{role}"' for role in workload.tasks.only_if_named if role in table.columns
    ]:
        _log.warning(f"To replay these tasks, write columns = {{ {', '.join(named)} }}.")
    known = pl.col(pl.Float64).replace(np.inf, None).fill_nan(None)
    return table.with_columns(known, kind=pl.Series(workload.kinds.names).gather(table["kind"]))


def emergencies(
    scenario: Source = None, *, seed: int = 0, set: Mapping[str, Any] | None = None
) -> pl.DataFrame:
    """The emergencies that `compare` plays on a seed: merged, and with any hold added.

    One whose priority or extra changes has a row for each part.
    """
    alarms = read_inputs(load_scenario(scenario, set)).alarms
    if alarms is None:
        raise InputError("The scenario has no emergencies.")
    _say(alarms.notes, alarms.readings)
    spells = alarms.spells(seed_list([seed])[0])
    events = np.asarray(alarms.merged(spells).rows)
    table = pl.DataFrame({name: events[name] for name in ("time", "subject", "priority", "extra")})
    parts = table.with_columns(end=pl.col("time").shift(-1).over("subject"))
    parts = parts.filter(pl.col("extra") != OVER, pl.col("end") > pl.col("time"))
    return parts.select(
        pl.Series("device", alarms.city.names).gather(parts["subject"]),
        pl.col("time").alias("start"),
        "end",
        *spells.values,
    )


def _say(notes: list[str], readings: list[str]) -> None:
    announce(readings)
    for note in notes:
        _log.warning(note)


def write_trace(table: pl.DataFrame, path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet") or path.exists():
        raise InputError(f"{path}: name a .csv or .parquet file that does not exist yet.")
    with whole_files(path) as (draft,), draft.open("wb") as file:
        if path.suffix.lower() == ".csv":
            inert(table).write_csv(file)
        else:
            table.write_parquet(file)
