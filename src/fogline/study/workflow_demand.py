"""What workflows ask of a site, whatever the policy: their critical paths, and their steps as tasks."""

import numpy as np

from fogline.compiled.functions import kernel
from fogline.compiled.structs import FloatGrid, Floats, IntGrid
from fogline.scenario.truth import Truth
from fogline.scenario.workload import Batch


class WorkflowDemand:
    def __init__(self, truth: Truth) -> None:
        site, speed = truth.site, truth.at_best()[1]
        self._workflows, self._senders = site.kinds.workflows, truth.senders
        self._slowness = np.zeros(
            len(site.kinds.names)
        )  # of the best machine for each kind of step
        for kind in range(len(site.kinds.names) - len(site.kinds.of_steps), len(site.kinds.names)):
            stretch = site.rooms.stretches[site.rooms.stretch_of[kind]] if site.rooms else 1.0
            self._slowness[kind] = (stretch / speed)[site.pools[site.pool_of[kind]]].min()
        self.paths = 0.0  # the sum of their critical paths, with each step on its quickest machine
        self.tasks = 0

    def split(self, batch: Batch) -> tuple[Batch, list[Batch]]:
        """The tasks that are no workflows, and the others' steps that run on machines."""
        assert self._senders is not None
        steps = []
        for kind, workflow in self._workflows.items():
            graph, tasks = workflow.graph, np.flatnonzero(batch.kind == kind)
            count, own = len(graph.steps), self._senders.speed[batch.device[tasks], None]
            runtimes, sizes = np.nan_to_num(batch.steps[tasks, :count]), batch.steps[tasks, count:]
            at_source = 1 / np.where(own, own, 1.0)
            elsewhere = np.minimum(self._slowness[workflow.kinds], np.where(own, at_source, np.inf))
            self.paths += _longest(
                runtimes * np.where(graph.are_at_source, at_source, elsewhere), graph.edges
            ).sum()
            self.tasks += len(tasks)
            # Only what crosses between the source and a machine counts, since the rest need not cross.
            inputs, results = np.zeros((2, count, len(tasks)))
            files, first = np.unique(graph.reads[:, 1], return_index=True)
            makers, readers = graph.makers[files], graph.reads[first, 0]
            np.add.at(inputs, readers, (sizes[:, files] * graph.are_at_source[makers]).T)
            np.add.at(results, makers, (sizes[:, files] * graph.are_at_source[readers]).T)
            placed = np.flatnonzero(~graph.are_at_source)
            steps.append(
                Batch(
                    np.tile(batch.arrival[tasks], len(placed)),
                    workflow.kinds[placed].repeat(len(tasks)),
                    inputs[placed].ravel(),
                    runtimes.T[placed].ravel(),
                    result_size=results[placed].ravel(),
                    device=np.tile(batch.device[tasks], len(placed)),
                )
            )
        is_plain = ~np.isin(batch.kind, list(self._workflows))
        return Batch._make(column[is_plain] if len(column) else column for column in batch), steps


@kernel
def _longest(seconds: FloatGrid, edges: IntGrid) -> Floats:
    starts = np.zeros(seconds.shape)
    for task in range(len(seconds)):
        for parent, child in edges:
            starts[task, child] = max(
                starts[task, child], starts[task, parent] + seconds[task, parent]
            )
    return starts[:, -1].copy()
