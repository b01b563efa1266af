"""Running a scenario's lending half: each policy on each seed, gathered into results."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np
import polars as pl

from fogline.compiled.slices import Progress
from fogline.compiled.structs import Struct
from fogline.learning.policy_file import Trained
from fogline.lending.books import new_ledger
from fogline.lending.policies.base import HEURISTICS
from fogline.lending.policies.q_learning import MAX_CELLS, POLICY, Learner, table_widths
from fogline.lending.simulation import Outcome, Simulation
from fogline.lending.training import Point, learn_online, train, training_size
from fogline.own.binding import Binding
from fogline.results.figures import mean_by
from fogline.results.lending import SBM, UNMET, LendingResults
from fogline.scenario.distributions import stream
from fogline.scenario.inputs import Inputs
from fogline.scenario.merging import Events
from fogline.study.base import Study, labelled, some_of, stacked
from fogline.study.entrants import Entrant
from fogline.study.jobs import Job

_HISTORY = 20_000  # changes of loans, kept for the timeline
_KEPT_EMERGENCIES = 1_000_000
_COSTS = {"adaptive": 8.0, "q-learning": 3.0}  # of an event, against a task under a heuristic


@dataclass(frozen=True)
class Run:
    label: str
    seed: int
    outcome: Outcome
    points: list[Point]
    emergencies: int
    span: float


class LendingStudy(Study):
    decision, section = "lending", "emergencies"

    def __init__(self, inputs: Inputs, level: int = logging.WARNING) -> None:
        super().__init__(inputs, level)
        assert inputs.alarms is not None
        self.alarms, self.city, self.options = (
            inputs.alarms,
            inputs.alarms.city,
            self.scenario.lending.learning,
        )
        kept = max(int(_KEPT_EMERGENCIES / self.alarms.expected), 2)  # seeds, for the next policy
        self._events, self._drawing = lru_cache(kept)(self.alarms.events), threading.Lock()
        self.note(*self.alarms.notes)
        self.readings, self.excerpt = self.alarms.readings, self.alarms.excerpt

    def events(self, seed: int) -> Events:
        with self._drawing:
            return self._events(0 if self.alarms.logged else seed)

    def bind(self, entrant: Entrant, seed: int) -> tuple[Binding, Any, Struct]:
        assert entrant.own is not None
        binding, ledger = (
            Binding(entrant.label, self.city.names),
            new_ledger(self.city, stream(seed, "policy")),
        )
        return binding, *binding.policy(entrant.own, ledger)

    def everyone(self) -> list[Entrant]:
        if table_widths(self.city).sum() <= MAX_CELLS:
            return super().everyone()
        self.note(f"q-learning would need over {MAX_CELLS:,} values here, so it sits this out.")
        return [each for each in super().everyone() if not each.learns]

    def jobs(
        self, field: Sequence[Entrant], seeds: Sequence[int], keep_log: bool
    ) -> list[Job[Run]]:
        found = []
        for entrant in field:
            trained = training_size(self.alarms) * (entrant.learns and not self.alarms.logged)
            steps, cost = int(2 * self.alarms.expected) + trained, _COSTS.get(entrant.policy, 1)
            found += [
                Job(
                    partial(self.run, entrant, seed, keep_log, _HISTORY * (seed == seeds[0])),
                    steps,
                    cost,
                )
                for seed in seeds
            ]
        return found

    def training(self, name: str, seed: int) -> Job[tuple[Trained, list[str]]]:
        def run(progress: Progress) -> tuple[Trained, list[str]]:
            learner = Learner(self.city, self.options)
            points = some_of(train(learner, self.alarms, seed, progress))
            seen = (self.excerpt,) if self.excerpt else ()
            return replace(learner.trained(), trained_on=seen), [
                f"After {point['emergencies']:>6,} emergencies: {SBM.name(point)}, {UNMET.name(point)}"
                for point in points
            ]

        return Job(run, training_size(self.alarms))

    def results(self, runs: Sequence[Run]) -> LendingResults:
        firsts = [run for run in runs if run.label == runs[0].label]
        if not all(run.emergencies for run in firsts):
            self.note("Some seeds drew no emergency at all. Lengthen emergencies.duration.")
        by_priority = stacked({"policy": run.label, **run.outcome.by_priority} for run in runs)
        points = [
            {"policy": run.label, "seed": run.seed, **point} for run in runs for point in run.points
        ]
        columns = {"policy": pl.String, "seed": pl.Int64, "emergencies": pl.Int64}
        return LendingResults(
            runs=pl.DataFrame(
                [{"policy": r.label, "seed": r.seed, **r.outcome.figures} for r in runs]
            ),
            count=float(np.mean([run.emergencies for run in firsts])),
            devices=len(self.city.names) - len(self.city.fragments),
            fragments=len(self.city.fragments),
            span=max(run.span for run in firsts),
            by_priority=mean_by(by_priority.fill_nan(None), "policy", "priority").sort(
                "priority", maintain_order=True
            ),
            loans=pl.concat(self._loans_of(run) for run in runs if run.seed == runs[0].seed),
            curves=pl.DataFrame(points, columns | {"sbm": pl.Float64, "unmet": pl.Float64}),
            learned_online=bool(self.alarms.logged),
            log=None if runs[0].outcome.log is None else pl.concat(map(self.log_of, runs)),
        )

    def run(
        self,
        entrant: Entrant,
        seed: int,
        keep_log: bool,
        history: int,
        progress: Progress,
        until: float = 0.0,
    ) -> Run:
        """Capacities change up to the last emergency's end, or to `until` if that is later."""
        is_online, points = entrant.learns and bool(self.alarms.logged), []
        binding, state = Binding(entrant.label), cast("Struct | None", None)
        if entrant.own:
            binding, policy, state = self.bind(entrant, seed)
        elif entrant.trained:
            policy, state = POLICY, Learner.restored(entrant.trained, self.city).frozen()
        elif entrant.policy == POLICY.name:
            policy, learner = POLICY, Learner(self.city, self.options)
            if entrant.learns and not is_online:
                points = train(learner, self.alarms, seed, progress)
            state = learner.learning(self.options.explore_steps) if is_online else learner.frozen()
        else:
            policy = HEURISTICS[entrant.policy]
            state = policy.new_state and policy.new_state(self.city)
        events = self.events(seed)
        events = events.prolonged(until) if any(self.city.capacity) else events
        run = Simulation(
            self.city, events, policy, state, stream(seed, "lenders"), keep_log, history
        )
        if is_online:
            points = learn_online(run, events, progress)
        with binding.watching(progress) as watched:
            outcome = run.run(watched)
        return Run(entrant.label, seed, outcome, points, events.spells, run.ledger.now)

    def _loans_of(self, run: Run) -> pl.DataFrame:
        """From a loan's changes to the spells in which it stood at one rate."""
        history, pair, names = (
            run.outcome.history,
            ["lender", "borrower"],
            pl.Series(self.city.names),
        )
        changes = pl.DataFrame({name: history[name] for name in ("time", *pair, "amount")})
        last = history["time"][-1] if len(history) == _HISTORY else run.span
        net = changes.unique(["time", *pair], keep="last", maintain_order=True)
        net = net.filter(pl.col("amount").diff().over(pair).fill_null(1) != 0)
        spells = net.with_columns(end=pl.col("time").shift(-1, fill_value=last).over(pair))
        spells = spells.filter(pl.col("amount") > 0, pl.col("time") < last)
        return spells.select(
            pl.lit(run.label).alias("policy"),
            *(names.gather(spells[side]).alias(side) for side in pair),
            start="time",
            end="end",
            rate="amount",
        )

    def log_of(self, run: Run) -> pl.DataFrame:
        log, devices = run.outcome.log, np.flatnonzero(self.city.group >= 0)
        assert log is not None
        log = log[self.city.group[log["device"]] >= 0]
        devices = devices[np.argsort(self.city.group[devices], kind="stable")]
        rates = pl.DataFrame(
            {
                "time": np.concatenate([np.zeros(len(devices)), log["time"]]),
                "device": pl.Series(self.city.names).gather(
                    np.concatenate([devices, log["device"]])
                ),
                "rate": np.concatenate([self.city.rate[devices], log["rate"]]),
            }
        )
        return labelled(rates, run.label, run.seed)
