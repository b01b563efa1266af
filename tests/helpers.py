"""Small scenarios, built in a line or two."""

import subprocess
import sys
from pathlib import Path

import polars as pl

import fogline
from fogline.scenario.loading import load_scenario
from fogline.scenario.traces import load_workload

QUICK = {"placement.learning.train_tasks": 400, "tasks.count": 400}


def traced(
    machines, tasks, columns=("arrival", "runtime", "size", "kind"), declared=None, **placement
):
    """A scenario over a trace of these rows, which is written to the current folder."""
    rows = [dict(zip(columns, task, strict=False)) for task in tasks]
    pl.DataFrame(rows, infer_schema_length=None).write_parquet("trace.parquet")
    section = {"file": "trace.parquet", **(declared or {})}
    return {"machines": machines, "placement": placement, "tasks": section}


def run(scenario, policy="round-robin", seed=0, **options):
    """The log of one run, and its figures."""
    results = fogline.compare(scenario, policy, seeds=[seed], log=True, **options).placement
    return results.tasks, results.runs.row(0, named=True) | results.facts


def workload_of(**tasks):
    return load_workload(load_scenario({"machines": [{}], "tasks": tasks}).tasks)


def drawn(workload, seed=0):
    """All of a workload's tasks as a table."""
    table = pl.concat(
        pl.DataFrame({name: column for name, column in batch._asdict().items() if len(column)})
        for batch in workload.batches(seed)
    )
    return table.with_columns(kind=pl.Series(workload.kinds.names).gather(table["kind"]))


def read(content, name="trace.csv", **keys):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return drawn(workload_of(file=name, **keys))


def command(*words, **options):
    line = [sys.executable, "-m", "fogline", *map(str, words)]
    return subprocess.run(line, capture_output=True, text=True, timeout=300, check=False, **options)
