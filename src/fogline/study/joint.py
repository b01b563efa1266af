"""Running both halves of a scenario together: each pair of policies on each seed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from fogline.compiled.slices import Progress
from fogline.errors import InputError
from fogline.joint import world
from fogline.joint.simulation import MAX_TASKS, Outcome, Simulation
from fogline.placement.simulation import DISTRIBUTION
from fogline.results.figures import mean_by
from fogline.results.joint import JointResults
from fogline.scenario.inputs import Inputs
from fogline.study.entrants import Entrant, entrants
from fogline.study.half import Study, labelled, stacked
from fogline.study.jobs import Job
from fogline.study.lending import LendingStudy
from fogline.study.lending import Run as LendingRun
from fogline.study.placement import PlacementStudy, check_log_size

_AFTERWARDS = 3600.0  # seconds after the last task, for which capacities go on changing
_RULES = {"local": world.LOCAL, "always-offload": world.ALWAYS_OFFLOAD}
_STORY = ("none+least-allocated", "adaptive+least-allocated", "none+adaptive", "q-learning+tlrl")


@dataclass(frozen=True)
class Run:
    entrant: Entrant
    seed: int
    outcome: Outcome
    rates: pl.DataFrame | None


class JointStudy(Study):
    decision = "joint"

    def __init__(self, inputs: Inputs, level: int = logging.WARNING) -> None:
        super().__init__(inputs, level)
        self.placing, self.lending = PlacementStudy(inputs, level), LendingStudy(inputs, level)
        self.notes, self.workload = self.placing.notes + self.lending.notes, self.placing.workload
        self.readings = self.placing.readings + self.lending.readings
        if self.workload.sources is None:
            raise InputError(f"{self.scenario.name}: no device sends tasks. Give some `sends`.")
        self.sources = self.workload.sources
        if self.workload.count > MAX_TASKS:
            raise InputError(
                f"{self.scenario.name}: tasks: {self.workload.count:,} are past the limit of {MAX_TASKS:,} for"
                " a pair. Name single policies."
            )

    def everyone(self) -> list[Entrant]:
        able = {each.label for half in (self.placing, self.lending) for each in half.everyone()}
        named = [pair for pair in _STORY if set(pair.split("+")) <= able]
        named += [f"adaptive+{rule}" for rule in _RULES if self.sources.figure("speed").any()]
        return entrants([*named, "adaptive+adaptive"], ["joint"])["joint"]

    def introduce(self, field: Sequence[Entrant], reward: Any = None) -> bool:
        lenders, placers = ({id(e.pair[side]): e.pair[side] for e in field} for side in (0, 1))
        is_plain = self.placing.introduce(list(placers.values()), reward)
        is_plain |= self.lending.introduce(list(lenders.values()))
        self.notes = self.placing.notes + self.lending.notes
        return is_plain

    def proofs(self, entrant: Entrant, seed: int) -> list[str | None]:
        lender, placer = entrant.pair
        return self.lending.proofs(lender, seed) + self.placing.proofs(placer, seed)

    def jobs(
        self, field: Sequence[Entrant], seeds: Sequence[int], keep_log: bool
    ) -> list[Job[Run]]:
        check_log_size(keep_log * len(field) * len(seeds) * self.workload.count)
        return [
            Job(partial(self._run, entrant, seed, keep_log), job.steps, job.cost)
            for entrant in field
            for seed in seeds
            for job in [self.placing.job(entrant.pair[1], seed)]
        ]

    def lend(
        self, lender: Entrant, seed: int, last_arrival: float, progress: Progress
    ) -> LendingRun:
        return self.lending.run(lender, seed, True, 0, progress, last_arrival + _AFTERWARDS)

    def results(self, runs: Sequence[Run]) -> JointResults:
        if not all(run.outcome.figures["urgent_tasks"] for run in runs):
            self.note(
                "On some seeds no task was sent in an emergency, so there is no answer to time."
            )
        rows = [{"policy": r.entrant.label, "seed": r.seed, **r.outcome.figures} for r in runs]
        answers = stacked(
            {"policy": r.entrant.label, "share": DISTRIBUTION, "delay": r.outcome.answers}
            for r in runs
        )
        rates = [run.rates for run in runs if run.rates is not None]
        return JointResults(
            runs=pl.DataFrame(rows),
            count=self.workload.count,
            machines=len(self.placing.machines),
            devices=int((self.lending.city.group >= 0).sum()),
            pairs={
                r.entrant.label: (r.entrant.pair[0].label, r.entrant.pair[1].label) for r in runs
            },
            answers=mean_by(answers.fill_nan(None), "policy", "share"),
            log=pl.concat(map(self._log_of, runs)) if rates else None,
            rate_log=pl.concat(rates) if rates else None,
        )

    def _run(self, entrant: Entrant, seed: int, keep_log: bool, progress: Progress) -> Run:
        (lender, placer), tasks = entrant.pair, self.workload.whole(seed)
        lent = self.lend(lender, seed, tasks.arrival[-1], lambda _: progress(0))
        placing, binding, _ = self.placing.ready(placer, seed, True, progress)
        rule = world.QUICKEST if placer.policy == "adaptive" else world.ALWAYS_OFFLOAD
        rule = world.OWN if binding.runs_here else _RULES.get(placer.label, rule)
        run = Simulation(placing, self.sources, tasks, lent.outcome.log, rule, binding.runs_here)
        with binding.watching(progress) as watched:
            outcome = run.run(watched, keep_log)
        outcome.figures["unmet"] = lent.outcome.figures["unmet"]
        rates = (
            self.lending.log_of(lent).with_columns(policy=pl.lit(entrant.label))
            if keep_log
            else None
        )
        return Run(entrant, seed, outcome, rates)

    def _log_of(self, run: Run) -> pl.DataFrame:
        log = run.outcome.log
        assert log is not None
        device = pl.Series([*self.lending.city.names, None]).gather(log["device"])
        machine = pl.Series([*self.placing.machines, None]).gather(log["machine"])
        ran_here = np.isnan(log["uploaded"])
        tasks = pl.DataFrame({"task": np.arange(len(ran_here)), **log}, nan_to_null=True)
        tasks = tasks.with_columns(
            device=device, machine=device.zip_with(pl.Series(ran_here), machine)
        )
        return labelled(tasks, run.entrant.label, run.seed)
