"""The results of placement policies."""

from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from fogline.errors import InputError
from fogline.results.figures import Measure
from fogline.results.half import DROPPED, Results
from fogline.units import number

MEAN_DELAY = Measure("mean_delay", "mean delay", "s")
P95_DELAY = Measure("p95_delay", "p95 delay", "s")
UTILISATION = Measure("utilisation", "utilisation", "%", more_is_better=True)
MACHINE_HOURS = Measure("machine_hours", "machine-hours", "h")


@dataclass(frozen=True)
class PlacementResults(Results):
    decision = "placement"
    title = "Placement"
    measures = (
        MEAN_DELAY,
        P95_DELAY,
        DROPPED,
        Measure("missed", "missed", "%"),
        UTILISATION,
        MACHINE_HOURS,
        Measure("energy_kwh", "energy", "kWh"),
    )
    contested: ClassVar[dict[str, str]] = {
        "mean_delay": "Lowest mean delay",
        "missed": "Fewest deadlines missed",
        "machine_hours": "Fewest machine-hours",
    }

    count: int
    machines: int
    floor: float
    load: float
    delays: pl.DataFrame
    """policy, share, delay: the delay that a share of tasks stays within, as a mean over seeds."""
    awake: pl.DataFrame
    """policy, time, machines: the mean number awake from then on, for the first seed."""
    curves: pl.DataFrame
    """policy, seed, tasks, mean_delay, utilisation, reward, q: the learners' checkpoints."""
    learned_online: bool

    @property
    def tasks(self) -> pl.DataFrame:
        """policy, seed, task, machine, arrival, start, finish, delay: a row for each task."""
        if self.log is None:
            raise InputError("No log of tasks was kept. Pass log=True to compare.")
        return self.log

    @property
    def logs(self) -> dict[str, pl.DataFrame | None]:
        return {"tasks.parquet": self.log}

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "tasks": self.count,
            "floor": self.floor,
            "machines": self.machines,
            "load": self.load,
        }

    @property
    def caption(self) -> str:
        return (
            f"{self.count:,} tasks on {self.machines:,} machines at {self.load:.0%} load;"
            f" no policy can beat a mean delay of {number(self.floor)} s"
            + " without dropping tasks"
            * (DROPPED in self.shown)
        )
