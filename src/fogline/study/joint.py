"""Running both halves of a scenario together: each pair of policies on each seed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from fogline.compiled.slices import Progress
from fogline.engine.meters import DISTRIBUTION, Outcome
from fogline.errors import InputError
from fogline.results.figures import mean_by
from fogline.results.joint import JointResults
from fogline.scenario.inputs import Inputs
from fogline.study.base import Study, stacked
from fogline.study.entrants import SIDES, Entrant, entrants
from fogline.study.jobs import Job
from fogline.study.lending import LendingStudy
from fogline.study.lending import Run as LendingRun
from fogline.study.logs import check_log_size
from fogline.study.placement import PlacementStudy
from fogline.study.placement_runs import Run as PlacementRun
from fogline.study.placement_runs import shared_results
from fogline.study.uplinks import horizon

_STORY = ("none+least-allocated", "adaptive+least-allocated", "none+adaptive", "q-learning+tlrl")


@dataclass(frozen=True)
class Run:
    entrant: Entrant
    placed: PlacementRun
    rates: pl.DataFrame | None

    @property
    def outcome(self) -> Outcome:
        return self.placed.outcome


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

    def everyone(self) -> list[Entrant]:
        able = {each.label for half in (self.placing, self.lending) for each in half.everyone()}
        named = [pair for pair in _STORY if set(pair.split("+")) <= able]
        named += [f"adaptive+{rule}" for rule in SIDES if self.sources.figure("speed").any()]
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

    def lend(self, lender: Entrant, seed: int, progress: Progress) -> LendingRun:
        return self.lending.run(lender, seed, True, 0, progress, horizon(self.workload, seed))

    def results(self, runs: Sequence[Run]) -> JointResults:
        if not all(run.outcome.figures["urgent_tasks"] for run in runs):
            self.note(
                "On some seeds no task was sent in an emergency, so there is no answer to time."
            )
        answers = stacked(
            {"policy": r.entrant.label, "share": DISTRIBUTION, "delay": r.outcome.answers}
            for r in runs
        )
        rates = [run.rates for run in runs if run.rates is not None]
        return JointResults(
            **shared_results(self.scenario, self.placing.workload, [run.placed for run in runs]),
            devices=int((self.lending.city.group >= 0).sum()),
            pairs={
                r.entrant.label: (r.entrant.pair[0].label, r.entrant.pair[1].label) for r in runs
            },
            answers=mean_by(answers.fill_nan(None), "policy", "share"),
            rate_log=pl.concat(rates) if rates else None,
        )

    def _run(self, entrant: Entrant, seed: int, keep_log: bool, progress: Progress) -> Run:
        lender, placer = entrant.pair
        lent = self.lend(lender, seed, lambda _: progress(0))
        placed = self.placing.run(placer, seed, keep_log, False, False, progress, lent.outcome.log)
        placed.outcome.figures["unmet"] = lent.outcome.figures["unmet"]
        rates = self.lending.log_of(replace(lent, label=entrant.label)) if keep_log else None
        return Run(entrant, replace(placed, label=entrant.label), rates)
