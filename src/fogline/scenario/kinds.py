"""The kinds of task, and what a scenario declares about each. Policies may know all of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fogline.scenario.distributions import Distribution
from fogline.scenario.placement import Assets, Kind, Tasks
from fogline.tables.table import label_key


@dataclass(frozen=True)
class Needs:
    """What tasks need of a machine beyond one slot."""

    assets: list[str]
    sizes: NDArray[np.float64]
    loads: list[Distribution | None]
    of_kinds: dict[str, NDArray[Any]]  # those of asset, slots and memory that any task has
    entries: list[Assets]  # for each asset


@dataclass(frozen=True)
class Kinds:
    names: list[str]
    sizes: list[Distribution | None]
    runtimes: list[Distribution | None]
    result_sizes: list[Distribution | None]
    deadlines: list[float | None]
    columns: frozenset[str] = frozenset()  # that each task has its own value of
    needs: Needs | None = None

    @classmethod
    def declared(cls, tasks: Tasks, names: Sequence[str]) -> Self:
        """A kind's own entry comes before the figures for all tasks."""
        entries, blank = {label_key(kind.name): kind for kind in tasks.kinds}, Kind()
        found = [entries.get(label_key(name), blank) for name in names]
        return cls(
            list(names),
            [kind.size or tasks.size for kind in found],
            [kind.runtime or tasks.runtime for kind in found],
            [kind.result_size or tasks.result_size for kind in found],
            [kind.deadline or tasks.deadline for kind in found],
        )

    @property
    def have_deadlines(self) -> bool:
        return "deadline" in self.columns or any(self.deadlines)

    @property
    def have_results(self) -> bool:
        return "result_size" in self.columns or any(self.result_sizes)
