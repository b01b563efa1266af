"""The results of lending policies."""

from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from fogline.errors import InputError
from fogline.results.base import Results
from fogline.results.figures import Measure
from fogline.units import span

UNMET = Measure("unmet", "unmet need", "%")
RATE_CHANGES = Measure("rate_changes", "rate changes")
SBM = Measure("sbm", "SBM", more_is_better=True, digits=4)


@dataclass(frozen=True)
class LendingResults(Results):
    decision = "lending"
    title = "Lending"
    measures = (
        UNMET,
        Measure("given_up", "given up", "%"),
        SBM,
        RATE_CHANGES,
    )
    contested: ClassVar[dict[str, str]] = {"unmet": "Least unmet need"}

    count: float
    """Emergencies, as a mean over seeds."""
    devices: int
    fragments: int
    span: float
    by_priority: pl.DataFrame
    """policy, priority, unmet, given_up: means over seeds; null where it never borrows or lends."""
    loans: pl.DataFrame
    """policy, lender, borrower, start, end, rate: the earliest loans of the first seed."""
    curves: pl.DataFrame
    """policy, seed, emergencies, sbm, unmet: the learner's checkpoints."""
    learned_online: bool

    @property
    def rates(self) -> pl.DataFrame:
        """policy, seed, time, device, rate: each device's own rate, and then every change."""
        if self.log is None:
            raise InputError("No log of rates was kept. Pass log=True to compare.")
        return self.log

    @property
    def logs(self) -> dict[str, pl.DataFrame | None]:
        return {"rates.parquet": self.log}

    @property
    def facts(self) -> dict[str, Any]:
        count = int(self.count) if self.count.is_integer() else self.count
        return {"emergencies": count, "devices": self.devices, "fragments": self.fragments}

    @property
    def caption(self) -> str:
        return (
            f"{self.count:,.0f} emergencies over {span(self.span)}, among {self.devices:,} devices"
            f" in {self.fragments:,} fragment(s)"
        )

    def to_json(self) -> dict[str, Any]:
        found = super().to_json()
        for (policy,), rows in self.by_priority.group_by("policy"):
            for key in ("unmet", "given_up"):
                values = rows.drop_nulls(key).select(pl.col("priority").cast(pl.String), key)
                found["policies"][policy][f"{key}_by_priority"] = dict(values.iter_rows())
        return found
