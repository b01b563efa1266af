"""A workflow, checked and in order: each step comes after its parents.

Two steps that take no time stand for the task's source. The first makes the files that no other step
makes, and the last reads those that no other reads.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fogline.errors import InputError, listed, quote
from fogline.scenario.distributions import Distribution, Mixture
from fogline.scenario.workflows.outline import OF_TASK, Figure, ListedStep
from fogline.scenario.workflows.schema import MAX_STEPS, SOURCE
from fogline.tables.table import label_key

MAX_EDGES = 10_000_000  # of one workflow: its steps' parents, and the files that they read


class Figures:
    """Many values, of which most are fixed."""

    def __init__(self, figures: Sequence[Figure]) -> None:
        drawn = {n: each for n, each in enumerate(figures) if isinstance(each, Distribution)}
        self.mean = np.array([f.mean if isinstance(f, Distribution) else f for f in figures], float)
        self.per_byte = np.zeros(len(figures))
        self.per_byte[list(drawn)] = [each.per_byte for each in drawn.values()]
        drawn = {n: each for n, each in drawn.items() if each.mean != each.fixed}
        self._drawn, self._mixture = list(drawn), Mixture([*drawn.values(), Distribution()])

    def draw(self, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
        """A row for each of so many tasks, without the parts in proportion to size."""
        values, which = np.tile(self.mean, (count, 1)), np.tile(np.arange(len(self._drawn)), count)
        values[:, self._drawn] = self._mixture.draw(rng, which).reshape(count, -1)
        return values


@dataclass(frozen=True, eq=False)
class Graph:
    steps: list[ListedStep]
    runtimes: Figures
    edges: NDArray[np.int64]  # rows of a parent and its child, by parent
    makers: NDArray[np.int64]  # the step that makes each file, in their order
    sizes: Figures
    reads: NDArray[np.int64]  # rows of a step and a file that it reads, in order
    noise: float

    @property
    def size(self) -> int:
        """Its steps and its reads, by which the work of playing it goes."""
        return len(self.steps) + len(self.reads)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Of the steps, by their ids."""
        return {each.id: number for number, each in enumerate(self.steps[1:-1], 1)}

    @cached_property
    def are_at_source(self) -> NDArray[np.bool_]:
        return np.array([bool(each.pin) and label_key(each.pin) == SOURCE for each in self.steps])

    @cached_property
    def results(self) -> NDArray[np.int64]:
        """The files that go back to the source."""
        return self.reads[self.reads[:, 0] == len(self.steps) - 1, 1]

    def sizes_of(self, sizes: NDArray[np.float64], size: object, result: object) -> None:
        """In rows of files' sizes, fill in those that are the task's own."""
        for is_input, value in ((True, size), (False, result)):
            files = (self.sizes.mean == OF_TASK) & ((self.makers == 0) == is_input)
            sizes[:, files] = np.reshape(value, (-1, 1))  # type: ignore[call-overload]

    def with_sizes(self, runtimes: NDArray[np.float64], sizes: NDArray[np.float64]) -> None:
        """To rows of run times, add the parts that go by the size of a step's input."""
        for step, file in self.reads[self.runtimes.per_byte[self.reads[:, 0]] > 0].tolist():
            runtimes[:, step] += self.runtimes.per_byte[step] * sizes[:, file]


def build_graph(steps: Sequence[ListedStep], noise: float) -> Graph:
    if len(steps) > MAX_STEPS:
        raise InputError(f"its {len(steps):,} steps are past the limit of {MAX_STEPS:,}.")
    parents, inputs = _dependencies(steps)
    order = _in_order(steps, parents)
    place, end = {old: new for new, old in enumerate(order, 1)} | {-1: 0}, len(steps) + 1
    sizes: dict[tuple[int, str], Figure] = {}
    for old in order:
        for maker, name in inputs[old]:
            if maker < 0:
                sizes.setdefault((maker, name), steps[old].inputs[name])
    sizes |= {(old, name): size for old in order for name, size in steps[old].outputs.items()}
    files = {key: number for number, key in enumerate(sizes)}
    reads = [(place[old], file) for old in order for file in sorted(files[k] for k in inputs[old])]
    reads += [(end, file) for file in sorted({*files.values()} - {file for _, file in reads})]
    edges = [(place[parent], place[old]) for old in order for parent in parents[old] or [-1]]
    edges += [(step, end) for step in {*range(1, end)} - {parent for parent, _ in edges}]
    ends = [ListedStep("", "", 0.0, pin=SOURCE) for _ in range(2)]
    ordered = [ends[0], *(steps[old] for old in order), ends[1]]
    return Graph(
        steps=ordered,
        runtimes=Figures([each.runtime or 0.0 for each in ordered]),
        edges=np.array(sorted(edges), np.int64),
        makers=np.array([place[maker] for maker, _ in sizes], np.int64),
        sizes=Figures(list(sizes.values())),
        reads=np.array(reads, np.int64).reshape(-1, 2),
        noise=noise,
    )


def _dependencies(
    steps: Sequence[ListedStep],
) -> tuple[list[set[int]], list[list[tuple[int, str]]]]:
    """Each step's parents, and the maker and name of each file that it reads. The source is -1.

    A file's maker is a parent of its readers. Where several make files of one name, a step reads its parents'.
    """
    numbers, makers = {each.id: n for n, each in enumerate(steps)}, dict[str, set[int]]()
    for number, step in enumerate(steps):
        for name in step.outputs:
            makers.setdefault(name, set()).add(number)
    parents, inputs, edges = [], [], 0
    for number, step in enumerate(steps):
        for name in (name for name in step.parents if name not in numbers):
            raise InputError(
                f"the step {quote(step.id)} has the parent {quote(name)}, which is no step."
            )
        stated, own = {numbers[name] for name in step.parents}, []
        for name in step.inputs:
            every = makers.get(name, set())
            found = every & stated or every - {number}
            if len(found) > 1 and not found <= stated:
                if number not in every:
                    raise InputError(
                        f"the step {quote(step.id)} reads {quote(name)}, which several steps make."
                        " Name one as its parent."
                    )
                found = set()  # it is the first to change a file of the source's
            own += [(maker, name) for maker in found or [-1]]
        parents.append(stated | {maker for maker, _ in own if maker >= 0})
        inputs.append(own)
        if (edges := edges + len(stated) + len(own)) > MAX_EDGES:
            raise InputError(f"its parents and inputs are past the limit of {MAX_EDGES:,}.")
    return parents, inputs


def _in_order(steps: Sequence[ListedStep], parents: Sequence[set[int]]) -> list[int]:
    order = topological(parents, range(len(steps)))
    if left := set(range(len(steps))).difference(order):
        path, step = dict[int, int](), min(left)
        while step not in path:
            path[step], step = len(path), min(parents[step] & left)
        cycle = [steps[each].id for each in reversed(list(path)[path[step] :])]
        raise InputError(f"the steps {listed([*cycle, cycle[0]], 8)} are a cycle.")
    return order


def topological(parents: Sequence[set[int]], ranks: Sequence[int]) -> list[int]:
    """Each after its parents, and otherwise by rank. Those in a cycle, or after one, are left out."""
    children: list[list[int]] = [[] for _ in parents]
    for child, own in enumerate(parents):
        for parent in own:
            children[parent].append(child)
    waits, order = list(map(len, parents)), []
    ready = sorted((ranks[step], step) for step, count in enumerate(waits) if not count)
    while ready:
        order.append(heapq.heappop(ready)[1])
        for child in children[order[-1]]:
            waits[child] -= 1
            if not waits[child]:
                heapq.heappush(ready, (ranks[child], child))
    return order
