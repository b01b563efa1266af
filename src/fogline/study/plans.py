"""`fogline.Plans`: playing one's own plans for a workflow, many times over, as a search does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from fogline.engine.loop import NEVER
from fogline.engine.simulation import Simulation
from fogline.engine.world import GRAPHS
from fogline.errors import InputError, quote, suggest
from fogline.placement.policies.base import HEURISTICS
from fogline.placement.policies.planners import new_planner
from fogline.scenario.distributions import stream
from fogline.scenario.inputs import read_inputs
from fogline.scenario.loading import Source, load_scenario
from fogline.scenario.workflows.plans import read_plan
from fogline.scenario.workload import Batch
from fogline.study.placement import PlacementStudy

_PLANNERS = ("heft", "min-min", "adaptive")


class Plans:
    """A scenario with one kind that is a workflow, read once, on one seed.

    Attributes:
        steps: The ids of the steps that need a machine, each after its parents.
        machines: The machines' names.
    """

    def __init__(
        self, scenario: Source, *, seed: int = 0, set: Mapping[str, Any] | None = None
    ) -> None:
        inputs = read_inputs(load_scenario(scenario, set))
        if not inputs.workload or len(inputs.workload.kinds.workflows) != 1:
            raise InputError(f"{inputs.scenario.name}: must have just one kind that is a workflow.")
        ((self._kind, workflow),) = inputs.workload.kinds.workflows.items()
        self._study, self._graph, self._seed = PlacementStudy(inputs), workflow.graph, seed
        self._truth, self._batches = self._study.truth(seed), list(inputs.workload.batches(seed))
        self._plan, self._placed = (
            self._study.plan(seed, False, None),
            np.flatnonzero(~self._graph.are_at_source),
        )
        self.steps = [self._graph.steps[step].id for step in self._placed]
        self.machines = list(self._study.machines)

    def play(self, plan: Mapping[str, str] | pl.DataFrame) -> dict[str, float]:
        """The figures of a run in which every such task follows a plan: a machine for each step, in order."""
        plan = (
            dict(plan.select("step", "machine").rows()) if isinstance(plan, pl.DataFrame) else plan
        )
        state = new_planner(
            self._truth.site, {self._kind: read_plan(plan, self._graph, self.machines)}
        )
        return self._new_run("plan", state).run(self._batches).figures

    def of(self, policy: str) -> pl.DataFrame:
        """The plan that a policy makes for a first task, in order: step, machine, start and finish.

        The times count from its birth, and are those that the policy expects.
        """
        if policy not in _PLANNERS:
            raise InputError(f"{quote(policy)} makes no plan. {suggest(policy, _PLANNERS)}")
        new_state, site = HEURISTICS[policy].new_state, self._truth.site
        assert new_state is not None
        run = self._new_run(
            policy, new_state(site, self._study.settings, stream(self._seed, "policy"))
        )
        for batch in self._batches:
            for at in np.flatnonzero(batch.kind == self._kind):
                run.feed(first := Batch._make(column[at : at + 1] for column in batch))
                run.advance(1, NEVER)
                trials = np.asarray(run.models[GRAPHS].workflows.trials)[self._placed]
                times = {"start": trials["start"], "finish": trials["end"]}
                table = {
                    "step": self.steps,
                    "machine": [[*self.machines, None][n] for n in trials["place"]],
                }
                return pl.DataFrame(
                    table | {key: each - first.arrival for key, each in times.items()}
                ).sort("start", maintain_order=True)
        raise InputError("No task of this seed is a workflow.")

    def _new_run(self, policy: str, state: Any) -> Simulation:
        return Simulation(
            self._truth, HEURISTICS[policy], state, stream(self._seed, "choices"), self._plan
        )
