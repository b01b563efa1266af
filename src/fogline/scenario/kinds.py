"""The kinds of task, and what a scenario declares about each. Policies may know all of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from fogline.scenario.distributions import Distribution
from fogline.scenario.placement import Kind, Tasks
from fogline.tables.table import label_key


@dataclass(frozen=True)
class Kinds:
    names: list[str]
    sizes: list[Distribution | None]
    runtimes: list[Distribution | None]

    @classmethod
    def declared(cls, tasks: Tasks, names: Sequence[str]) -> Self:
        """A kind's own entry comes before the figures for all tasks."""
        entries, blank = {label_key(kind.name): kind for kind in tasks.kinds}, Kind()
        found = [entries.get(label_key(name), blank) for name in names]
        return cls(
            list(names),
            [kind.size or tasks.size for kind in found],
            [kind.runtime or tasks.runtime for kind in found],
        )
