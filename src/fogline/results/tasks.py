"""What the results of placing tasks share, whether or not bandwidth was lent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from fogline.errors import InputError
from fogline.results.base import Results
from fogline.results.figures import Measure
from fogline.scenario.network.topology import Topology

MEAN_DELAY = Measure("mean_delay", "mean delay", "s")
P95_DELAY = Measure("p95_delay", "p95 delay", "s")
MACHINE_HOURS = Measure("machine_hours", "machine-hours", "h")
MISSED = Measure("missed", "missed", "%")
FAILURES = tuple(Measure(key, key, "%") for key in ("dropped", "rejected", "lost"))
COLD_STARTS = Measure("cold_starts", "cold starts", "%")
COST = Measure("cost", "cost")
IN_CLOUD = Measure("ran_in_cloud", "in cloud", "%")
ON_DEVICES = (
    Measure("ran_locally", "local", "%"),
    Measure("device_energy_wh", "devices' energy", "Wh"),
)


@dataclass(frozen=True)
class TaskResults(Results):
    count: int
    """Of the tasks that count, as a mean over seeds."""
    machines: int
    has_deadlines: bool
    drops: bool
    rejects: bool
    groups: dict[str, Callable[[], pl.DataFrame]]
    """The tables by kind, device, link and machine, which are made when they are asked for."""
    topology: Topology | None
    step_log: pl.DataFrame | None
    """Where there are workflows. With no log, it has only the first of each run."""

    @property
    def logs(self) -> dict[str, pl.DataFrame | None]:
        return {
            "tasks.parquet": self.log,
            "steps.parquet": None if self.log is None else self.step_log,
        }

    @property
    def steps(self) -> pl.DataFrame:
        """A row for each run of a workflow's step: policy, seed, task, step, machine, start and finish."""
        if self.log is None or self.step_log is None:
            raise InputError("No log of steps was kept. That takes workflows, and log=True.")
        return self.step_log

    @property
    def tasks(self) -> pl.DataFrame:
        """A row for each task: policy, seed, task, machine, its times, kind, size, device and outcome."""
        if self.log is None:
            raise InputError("No log of tasks was kept. Pass log=True to compare.")
        return self.log

    @property
    def by_kind(self) -> pl.DataFrame:
        """For each policy and kind: its tasks a seed, their mean delay, and each outcome's share."""
        return self.groups["kind"]()

    @property
    def by_device(self) -> pl.DataFrame:
        """The same for each device that sent any."""
        return self.groups["device"]()

    @property
    def by_link(self) -> pl.DataFrame:
        """In a network, for each policy and each way of a link: its bytes, and its use."""
        return self._of_network("link")

    @property
    def by_machine(self) -> pl.DataFrame:
        """In a network, for each policy and machine: its location, and the tasks a seed that it ran."""
        return self._of_network("machine")

    def _of_network(self, key: str) -> pl.DataFrame:
        if key not in self.groups:
            raise InputError(f"Only a scenario with a network has results by {key}.")
        return self.groups[key]()

    @property
    def shown(self) -> list[Measure]:
        """An outcome that the scenario rules out gets no column of zeros."""
        possible = {"missed": self.has_deadlines, "dropped": self.drops, "rejected": self.rejects}
        return [
            each
            for each in super().shown
            if each not in (MISSED, *FAILURES)
            or possible.get(each.key)
            or (each != MISSED and self.runs[each.key].sum())
        ]

    def label(self, policy: str) -> str:
        """With what it did not finish, since delays are only of the tasks that it did."""
        row = self.summary.row(by_predicate=pl.col("policy") == policy, named=True)
        said = [
            f"{each.write(row[each.key])} {each.key}" for each in FAILURES if each in self.shown
        ]
        if urgent := row.get("dropped_answers"):
            said.append(f"{MISSED.write(urgent)} of the urgent")
        return f"{policy} ({', '.join(said)})" if said else policy

    def to_json(self) -> dict[str, Any]:
        found = super().to_json()
        for key, table in self.groups.items():
            for row in table().iter_rows(named=True):
                policy, name = found["policies"][row.pop("policy")], row.pop(key)
                policy.setdefault(f"by_{key}", {})[name] = row
        return found
