"""The results of placement policies."""

from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from fogline.results.figures import Measure
from fogline.results.tasks import (
    COLD_STARTS,
    COST,
    FAILURES,
    IN_CLOUD,
    MACHINE_HOURS,
    MEAN_DELAY,
    MISSED,
    ON_DEVICES,
    P95_DELAY,
    TaskResults,
)
from fogline.units import number

UTILISATION = Measure("utilisation", "utilisation", "%", more_is_better=True)


@dataclass(frozen=True)
class PlacementResults(TaskResults):
    decision = "placement"
    title = "Placement"
    measures = (
        MEAN_DELAY,
        P95_DELAY,
        *FAILURES,
        MISSED,
        COLD_STARTS,
        IN_CLOUD,
        UTILISATION,
        MACHINE_HOURS,
        COST,
        Measure("energy_kwh", "energy", "kWh"),
        *ON_DEVICES,
    )
    contested: ClassVar[dict[str, str]] = {
        "mean_delay": "Lowest mean delay",
        "missed": "Fewest deadlines missed",
        "machine_hours": "Fewest machine-hours",
        "cost": "Lowest cost",
    }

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
            * (self.drops or self.rejects or bool(self.runs["lost"].sum()))
        )
