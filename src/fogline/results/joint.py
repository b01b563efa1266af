"""The results of pairs of policies, from alarm to answer."""

from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from fogline.results.figures import Measure
from fogline.results.tasks import (
    COLD_STARTS,
    COST,
    FAILURES,
    MACHINE_HOURS,
    MISSED,
    ON_DEVICES,
    TaskResults,
)

MEAN_ANSWER = Measure("mean_answer", "mean answer", "s")
P95_ANSWER = Measure("p95_answer", "p95 answer", "s")
ORDINARY = Measure("ordinary_delay", "other tasks", "s")
NEITHER = ("none", "least-allocated")


@dataclass(frozen=True)
class JointResults(TaskResults):
    decision = "joint"
    title = "From alarm to answer"
    measures = (
        MEAN_ANSWER,
        P95_ANSWER,
        ORDINARY,
        *FAILURES,
        MISSED,
        COLD_STARTS,
        MACHINE_HOURS,
        COST,
        *ON_DEVICES,
    )
    contested: ClassVar[dict[str, str]] = {
        "p95_answer": "Quickest p95 answer",
        "machine_hours": "Fewest machine-hours",
    }

    devices: int
    pairs: dict[str, tuple[str, str]]
    """Each pair's lending and placement policy."""
    answers: pl.DataFrame
    """policy, share, delay: the time that a share of urgent tasks stays within, over seeds."""
    rate_log: pl.DataFrame | None

    @property
    def logs(self) -> dict[str, pl.DataFrame | None]:
        return super().logs | {"rates.parquet": self.rate_log}

    @property
    def roles(self) -> dict[str, str]:
        """The pairs that show what each half contributes, if all four ran, by their labels."""
        labels = {pair: label for label, pair in self.pairs.items()}
        for first in (NEITHER, *labels):
            for last in (("adaptive", "adaptive"), *reversed(labels)):
                corners = (first, (last[0], first[1]), (first[0], last[1]), last)
                if len(set(corners)) == 4 and all(each in labels for each in corners):
                    words = ("neither", "lending alone", "placement alone", "both")
                    return {labels[each]: word for each, word in zip(corners, words, strict=True)}
        return {}

    @property
    def facts(self) -> dict[str, Any]:
        sizes = {"tasks": self.count, "machines": self.machines, "devices": self.devices}
        return sizes | {"contributions": {role: label for label, role in self.roles.items()}}

    @property
    def caption(self) -> str:
        return (
            f"{self.count:,} tasks, {self.devices:,} devices and {self.machines:,} machines."
            f" An answer is to one of the {self.summary['urgent_tasks'][0]:,.0f} sent in an emergency"
        )
