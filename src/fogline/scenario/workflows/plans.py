"""A plan of the user's own: a machine for each step, in the order in which they are to run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fogline.errors import InputError, quote, suggest
from fogline.scenario.workflows.graph import Graph, topological
from fogline.tables.table import label_key


@dataclass(frozen=True)
class FixedPlan:
    machines: NDArray[np.int64]  # for each step; -1 for one that runs at the source
    order: NDArray[np.int64]  # the steps as they are listed, but each after its parents


def read_plan(plan: Mapping[str, str], graph: Graph, machines: Sequence[str]) -> FixedPlan:
    steps = np.array(_numbers(plan, graph.numbers, "step"), np.int64)
    is_placed = ~graph.are_at_source[steps]
    named, steps = compress(plan.values(), is_placed.tolist()), steps[is_placed]
    chosen, ranks = np.full((2, len(graph.steps)), -1)
    chosen[steps] = _numbers(named, {name: n for n, name in enumerate(machines)}, "machine")
    ranks[steps], ranks[-1] = np.arange(len(steps)), len(steps)
    for left_out in np.flatnonzero((chosen < 0) & ~graph.are_at_source):
        raise InputError(f"the plan has no machine for the step {quote(graph.steps[left_out].id)}.")
    if (np.diff(ranks[graph.edges]) > 0).all():
        return FixedPlan(chosen, ranks.argsort(kind="stable"))
    parents: list[set[int]] = [set() for _ in graph.steps]
    for parent, child in graph.edges.tolist():
        parents[child].add(parent)
    return FixedPlan(chosen, np.array(topological(parents, ranks.tolist()), np.int64))


def _numbers(names: Iterable[str], known: Mapping[str, int], what: str) -> list[int]:
    names = list(names)
    if odd := [name for name in names if name not in known]:
        keys = {label_key(name): number for name, number in known.items()}
        for name in (name for name in odd if label_key(name) not in keys):
            raise InputError(
                f"the plan names {quote(name)}, which is no {what}. {suggest(str(name), known)}"
            )
        known = {**known, **{name: keys[label_key(name)] for name in odd}}
    return [known[name] for name in names]
