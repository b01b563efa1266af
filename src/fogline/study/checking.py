"""The contract that every policy must keep, as a test that users can run on theirs."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fogline.errors import InputError
from fogline.study.comparison import compare
from fogline.study.entrants import Named, entrants

_MACHINES = [
    {
        "name": "pc",
        "count": 5,
        "slots": 2,
        "bandwidth": {"uniform": ["8 Mbit/s", "50 Mbit/s"]},
        "boot": 2,
    },
    {"name": "gpu", "count": 2, "slots": 3, "speed": 4, "kinds": ["paint"]},
    {"name": "pi", "count": 3, "speed": 0.5, "kinds": ["ping", "paint"], "always_on": True},
]


def check_policy(policy: Named) -> None:
    """Raise `InputError`, with the reason, unless a policy keeps the contract.

    It must make a valid choice in awkward cases, make the same ones for the same seed, and use
    nothing that a live system would not yet know. It must take any size of fleet or city.
    """
    for decision, field in entrants([policy], ["placement", "lending"]).items():
        for entrant in field:
            with tempfile.TemporaryDirectory() as folder:
                check = _check_placement if decision == "placement" else _check_lending
                check(policy, entrant.label, Path(folder, "log.parquet"))


def _check_placement(policy: Named, name: str, file: Path) -> None:
    rng, count = np.random.default_rng(3), 500
    tasks = pl.DataFrame(
        {
            "arrival": np.cumsum(rng.exponential(0.4, count)),
            "runtime": rng.lognormal(1, 1, count),
            "size": rng.uniform(0, 2e6, count),
            "kind": rng.choice(["ping", "paint", "read"], count),
        }
    )

    def log(trace: pl.DataFrame, **more: Any) -> pl.DataFrame:
        trace.write_parquet(file)
        scenario = {"machines": _MACHINES, "tasks": {"file": str(file)}} | more
        return compare(scenario, policy, seeds=1, log=True).placement.tasks

    log(tasks, outages={"every": 60, "lasts": 20, "detection": 2}, placement={"link": "reserved"})
    log(tasks.head(50).with_columns(arrival=0, runtime=0, size=0), machines=[{}])
    log(
        tasks.with_columns(
            asset=rng.choice(["", "a", "b"], count), slots=rng.integers(1, 3, count)
        ),
        machines=[each | {"memory": "3 GB", "max_waiting": 3} for each in _MACHINES],
        assets=[{"match": "*", "memory": "2 GB", "load": 3}],
        tasks={"file": str(file), "columns": {"slots": "slots"}},
    )
    before = log(tasks)
    _require(before.equals(log(tasks)), name, _UNSTEADY)
    _require(
        before["machine"][:300].equals(log(tasks.head(300))["machine"]),
        name,
        "looks at later tasks.",
    )
    longest = tasks["runtime"][100:400].arg_max() + 100  # type: ignore[operator]
    after = log(tasks.with_columns(tasks["runtime"].clone().scatter(longest, 1e3)))
    blind = before["arrival"] < before["finish"][longest]
    is_same = before["machine"].filter(blind).equals(after["machine"].filter(blind))
    _require(is_same, name, "uses a run time before its task has ended.")


def _check_lending(policy: Named, name: str, file: Path) -> None:
    rng, count = np.random.default_rng(3), 400
    names = [f"north-{kind}-{n}" for kind in ("traffic", "pump", "rescue") for n in (1, 2, 3, 4)]
    start = np.cumsum(rng.exponential(10, count))
    alarms = pl.DataFrame(
        {"device": rng.choice(names, count), "start": start, "duration": rng.exponential(90, count)}
    )

    def log(rows: pl.DataFrame) -> pl.DataFrame:
        rows.write_parquet(file)
        generated = {f"emergencies.{key}": None for key in ("duration", "rate", "lasts", "bursts")}
        changes = generated | {"emergencies.file": str(file), "fragments.0.capacity.1.at": 900}
        return compare("storm", policy, seeds=1, set=changes, log=True).lending.rates

    before, early = log(alarms), pl.col("time") < start[300] - start[0]
    _require(before.equals(log(alarms)), name, _UNSTEADY)
    _require(
        before.filter(early).equals(log(alarms.head(300)).filter(early)),
        name,
        "looks at later emergencies.",
    )


_UNSTEADY = (
    "chooses differently on the same seed. Draw with fogline.kit.uniform, and keep what it learns"
    " in its `state`."
)


def _require(holds: bool, name: str, problem: str) -> None:
    if not holds:
        raise InputError(f"{name} {problem}")
