"""A plan of the user's own: a machine for each step, in the order in which they are to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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
    steps = {label_key(each.id): n for n, each in enumerate(graph.steps) if each.id}
    numbers = {label_key(name): n for n, name in enumerate(machines)}
    chosen, ranks = np.full(len(graph.steps), -1), [-1] * len(graph.steps)
    for rank, (name, machine) in enumerate(plan.items()):
        if (step := steps.get(label_key(name))) is None:
            raise InputError(
                f"the plan names {quote(name)}, which is no step. {suggest(name, steps)}"
            )
        if graph.are_at_source[step]:
            continue
        if label_key(machine) not in numbers:
            raise InputError(
                f"the plan puts {quote(name)} on {quote(machine)}, which is no machine."
                f" {suggest(str(machine), machines)}"
            )
        chosen[step], ranks[step] = numbers[label_key(machine)], rank
    for left_out in np.flatnonzero((chosen < 0) & ~graph.are_at_source):
        raise InputError(f"the plan has no machine for the step {quote(graph.steps[left_out].id)}.")
    parents: list[set[int]] = [set() for _ in graph.steps]
    for parent, child in graph.edges.tolist():
        parents[child].add(parent)
    return FixedPlan(chosen, np.array(topological(parents, ranks), np.int64))
