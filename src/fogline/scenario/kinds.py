"""The kinds of task, and what a scenario declares about each. Policies may know all of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fogline.scenario.distributions import Distribution
from fogline.scenario.placement import Assets
from fogline.scenario.tasks import Kind, Tasks
from fogline.scenario.workflows.graph import Graph
from fogline.scenario.workflows.plans import FixedPlan
from fogline.tables.table import label_key


@dataclass(frozen=True)
class Needs:
    """What tasks need of a machine beyond one slot."""

    assets: list[str]
    sizes: NDArray[np.float64]
    loads: list[Distribution | None]
    of_kinds: dict[str, NDArray[Any]]  # those of asset, slots and memory that any task has
    entries: list[Assets]  # for each asset

    def least(self, kind: int) -> tuple[int, float]:
        """The slots and the memory that a machine needs for a kind."""
        own = {role: values[kind] for role, values in self.of_kinds.items()}
        of_asset = self.sizes[own["asset"]] if own.get("asset", -1) >= 0 else 0.0
        return own.get("slots", 1), own.get("memory", 0.0) + of_asset


@dataclass(frozen=True)
class StepKind:
    """Steps that machines cannot tell apart."""

    names: tuple[
        str, ...
    ]  # by which `kinds` and `speed_for` may mean it, the most particular first
    pinned: tuple[int, ...] | None  # the machines that it may run on; none if it runs at the source
    asset: str | None
    memory: float | None
    slots: int | None


@dataclass(frozen=True, eq=False)
class Workflow:
    graph: Graph
    kinds: NDArray[np.int64]  # of its steps
    runtimes: NDArray[np.float64]  # as declared
    sizes: NDArray[np.float64]  # of its files, likewise
    plan: FixedPlan | None


@dataclass(frozen=True)
class Kinds:
    names: list[str]
    sizes: list[Distribution | None]
    runtimes: list[Distribution | None]
    result_sizes: list[Distribution | None]
    deadlines: list[float | None]
    columns: frozenset[str] = frozenset()  # that each task has its own value of
    needs: Needs | None = None
    workflows: dict[int, Workflow] = field(default_factory=dict)  # by the numbers of their kinds
    of_steps: list[StepKind] = field(default_factory=list)  # the last kinds, which no task has

    @classmethod
    def declared(cls, tasks: Tasks, names: Sequence[str]) -> Self:
        """A kind's own entry comes before the figures for all tasks."""
        entries, blank = {label_key(kind.name): kind for kind in tasks.kinds}, Kind()
        found = [entries.get(label_key(name), blank) for name in names]
        owns = [
            Distribution() if kind.is_workflow else None for kind in found
        ]  # its steps have them
        return cls(
            list(names),
            [kind.size or tasks.size or own for kind, own in zip(found, owns, strict=True)],
            [own or kind.runtime or tasks.runtime for kind, own in zip(found, owns, strict=True)],
            [kind.result_size or tasks.result_size for kind in found],
            [kind.deadline or tasks.deadline for kind in found],
        )

    @property
    def keys(self) -> list[tuple[str, ...]]:
        """For each, the keys by which a machine may name it."""
        own = self.names[: len(self.names) - len(self.of_steps)]
        every = [*((name,) for name in own), *(each.names for each in self.of_steps)]
        return [tuple(map(label_key, names)) for names in every]

    @property
    def unplaced(self) -> list[int]:
        """Those that go to no machine: workflows as wholes, and steps that run at the source."""
        at_source = (each.kinds[each.graph.are_at_source] for each in self.workflows.values())
        return sorted({kind for kinds in at_source for kind in kinds.tolist()})

    @property
    def have_deadlines(self) -> bool:
        return "deadline" in self.columns or any(self.deadlines)

    @property
    def have_results(self) -> bool:
        return "result_size" in self.columns or any(self.result_sizes)
