"""What a seed draws for each task that is a workflow: its steps' true run times, and its files' sizes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fogline.scenario.kinds import Workflow
from fogline.scenario.workflows.graph import Graph


def draw_steps(
    workflows: Mapping[int, Workflow], given: dict[str, NDArray[Any]], rng: np.random.Generator
) -> None:
    """Add the column `steps`, and make those tasks' run times and sizes the sums of their steps'."""
    width = max(len(each.runtimes) + len(each.sizes) for each in workflows.values())
    given |= {key: given[key].astype(float) for key in ("size", "runtime", "result_size")}
    steps = given["steps"] = np.zeros((len(given["kind"]), width))
    for kind, workflow in workflows.items():
        graph, tasks = workflow.graph, np.flatnonzero(given["kind"] == kind)
        if not len(tasks):
            continue
        runtimes, sizes = (each.draw(rng, len(tasks)) for each in (graph.runtimes, graph.sizes))
        graph.sizes_of(sizes, given["size"][tasks], given["result_size"][tasks])
        graph.with_sizes(runtimes, sizes)
        if graph.noise:
            runtimes *= rng.lognormal(-(graph.noise**2) / 2, graph.noise, runtimes.shape)
        runtimes[~_which_run(graph, rng, len(tasks))] = np.nan
        sizes[np.isnan(runtimes)[:, graph.makers]] = 0.0
        steps[tasks, : runtimes.shape[1] + sizes.shape[1]] = np.hstack([runtimes, sizes])
        given["runtime"][tasks] = np.nansum(runtimes, axis=1)
        given["size"][tasks] = sizes[:, graph.makers == 0].sum(axis=1)
        given["result_size"][tasks] = sizes[:, graph.results].sum(axis=1)


def _which_run(graph: Graph, rng: np.random.Generator, count: int) -> NDArray[np.bool_]:
    """A step runs by its chance, if any of its parents has run."""
    chances = np.array([each.chance for each in graph.steps])
    runs = np.ones((count, len(chances)), bool)
    if chances.min() < 1:
        is_lucky, runs[:, 1:-1] = rng.random(runs.shape) < chances, False
        for parent, child in graph.edges.tolist():
            runs[:, child] |= runs[:, parent] & is_lucky[:, child]
    return runs
