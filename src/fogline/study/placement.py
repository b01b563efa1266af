"""Running a scenario's placement half: each policy on each seed, gathered into results."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from fogline.compiled.slices import Progress
from fogline.compiled.structs import Struct
from fogline.errors import InputError
from fogline.learning.policy_file import Trained
from fogline.own.binding import Binding
from fogline.own.compiling import REWARD_PLACEMENT
from fogline.placement.demand import Demand, check_backlog
from fogline.placement.fleet import new_fleet
from fogline.placement.policies.adaptive.policy import POLICY as ADAPTIVE
from fogline.placement.policies.adaptive.policy import new_adaptive, tuned_weights
from fogline.placement.policies.base import HEURISTICS, Policy
from fogline.placement.policies.learners import LEARNERS, MAX_MACHINES, Learner
from fogline.placement.simulation import DISTRIBUTION, Outcome, Simulation
from fogline.placement.training import Curve, Point, check_step, pieces, train
from fogline.placement.tuning import POPULATION, ROUNDS, tune
from fogline.results.figures import mean_by
from fogline.results.placement import MEAN_DELAY, UTILISATION, PlacementResults
from fogline.scenario.distributions import stream
from fogline.scenario.inputs import Inputs
from fogline.scenario.outages import load_failures
from fogline.scenario.placement import Target
from fogline.scenario.site import Site, draw_site, idle_machine_notes
from fogline.scenario.steps import readings_of
from fogline.scenario.workload import Batch
from fogline.study.entrants import Entrant
from fogline.study.half import Study, labelled, some_of, stacked
from fogline.study.jobs import Job
from fogline.units import number

MAX_LOG_ROWS = 200_000_000
# Of a task while learning, and while frozen, against one under a simple heuristic.
_COSTS = {"dqn": (400, 30), "tlrl": (100, 15), "q-table": (15, 10), "adaptive": (3, 3)}
_CURVE = dict.fromkeys(("mean_delay", "utilisation", "reward", "q"), pl.Float64)


@dataclass(frozen=True)
class Run:
    label: str
    policy: str
    seed: int
    outcome: Outcome
    points: list[Point]
    demand: Demand | None
    learner: Learner | None


class PlacementStudy(Study):
    decision, section = "placement", "tasks"

    def __init__(self, inputs: Inputs, level: int = logging.WARNING) -> None:
        super().__init__(inputs, level)
        self._reward: Any = None
        assert inputs.workload is not None
        self.workload, self.settings = inputs.workload, self.scenario.placement
        self.machines = [name for group in self.scenario.machines for name in group.names]
        outages = self.scenario.outages
        self.failures = load_failures(outages, self.machines, self.workload) if outages else None
        self.note(*self.failures.notes if self.failures else ())
        check_backlog(self.site(0), self.workload)  # which also refuses a kind that none takes
        self.excerpt, self.readings = self.workload.excerpt, [*self.workload.readings]
        self.readings += self.failures.readings if self.failures else []
        self.readings += readings_of(each.bandwidth for each in self.scenario.machines)
        self.note(*self.workload.notes, *idle_machine_notes(self.scenario, self.workload.kinds))

    def site(self, seed: int, purpose: str = "judging") -> Site:
        site = draw_site(self.scenario, self.workload.kinds, seed)
        return (
            replace(site, mishaps=self.failures.mishaps(seed, purpose)) if self.failures else site
        )

    def introduce(self, field: Sequence[Entrant], reward: Any = None) -> bool:
        binding, self._reward = Binding("The reward"), reward
        if reward:
            binding.callback(REWARD_PLACEMENT, reward)
            binding.announce()
        return super().introduce(field) or bool(binding.why_plain)

    def bind(self, entrant: Entrant, seed: int) -> tuple[Binding, Any, Struct]:
        assert entrant.own is not None
        binding, fleet = Binding(entrant.label), new_fleet(self.site(seed), stream(seed, "policy"))
        return binding, *binding.policy(entrant.own, fleet)

    def everyone(self) -> list[Entrant]:
        if len(self.machines) <= MAX_MACHINES:
            return super().everyone()
        self.note(f"The paper's learners take at most {MAX_MACHINES:,} machines, so sit this out.")
        return [each for each in super().everyone() if each.policy not in LEARNERS]

    def jobs(
        self, field: Sequence[Entrant], seeds: Sequence[int], keep_log: bool
    ) -> list[Job[Run]]:
        check_log_size(keep_log * len(field) * len(seeds) * self.workload.count)
        return [
            self.job(entrant, seed, keep_log, weighs_demand=entrant is field[0])
            for entrant in field
            for seed in seeds
        ]

    def job(
        self,
        entrant: Entrant,
        seed: int,
        keep_log: bool = False,
        weighs_demand: bool = False,
        keep_learner: bool = False,
    ) -> Job[Run]:
        learning, frozen = _COSTS.get(entrant.policy, (1, 1))
        judged, trains = self.workload.count, entrant.learns and not self.workload.trace
        trained = self.settings.learning.train_tasks if trains else 0
        cost = trained * learning + judged * (learning if entrant.learns and not trains else frozen)
        run = partial(self._run, entrant, seed, keep_log, weighs_demand, keep_learner)
        return Job(run, trained + judged, cost / (trained + judged))

    def train(
        self, name: str, site: Site, seed: int, progress: Progress, checks: bool = True
    ) -> Curve:
        binding = Binding("The reward")
        curve = self._new_curve(name, site, seed, binding)
        with binding.watching(progress) as watched:
            train(
                curve,
                site,
                self.workload,
                seed,
                self.settings.learning.train_tasks,
                watched,
                checks,
            )
        return curve

    def training(self, name: str, seed: int) -> Job[tuple[Trained, list[str]]]:
        def line(point: Point) -> str:
            return f"After {point['tasks']:>6,} tasks: {MEAN_DELAY.name(point)}, {UTILISATION.name(point)}"

        def run(progress: Progress) -> tuple[Trained, list[str]]:
            curve = self.train(name, self.site(seed, "training"), seed, progress)
            assert curve.best is not None
            kept = max(reversed(curve.points), key=lambda point: point["reward"])
            ending = f"Kept the check with the greatest reward. {line(kept)}"
            seen = (
                (self.excerpt.part(0, self.settings.learning.train_tasks),) if self.excerpt else ()
            )
            return replace(curve.best, trained_on=seen), [*map(line, some_of(curve.points)), ending]

        def tuned(progress: Progress) -> tuple[Trained, list[str]]:
            trained, ratio = tune(
                self.site(seed, "training"), self.settings, self.workload, seed, progress
            )
            gain = (
                f"cost {1 - ratio:.1%} less than" if ratio < 1 else "did not beat, and give way to,"
            )
            return trained, [
                f"On tasks kept for checking, the tuned weights {gain} the shipped ones."
            ]

        if name == ADAPTIVE.name:
            return Job(tuned, ROUNDS * POPULATION)
        return Job(run, self.settings.learning.train_tasks)

    def results(self, runs: Sequence[Run]) -> PlacementResults:
        demands = [run.demand for run in runs if run.demand]
        load = float(np.mean([demand.load for demand in demands]))
        if load > 1:
            self.note(
                f"The load is about {load:.0%} of what the machines can carry, so queues grow"
                " under every policy, and delays depend on how long the run is."
            )
        self._note_missed_target(runs)
        delays = [
            {"policy": r.label, "share": DISTRIBUTION, "delay": r.outcome.delays} for r in runs
        ]
        return PlacementResults(
            runs=pl.DataFrame(
                [{"policy": r.label, "seed": r.seed, **r.outcome.figures} for r in runs]
            ),
            count=self.workload.count,
            machines=len(self.machines),
            floor=float(np.mean([demand.floor for demand in demands])),
            load=load,
            delays=mean_by(stacked(delays), "policy", "share"),
            awake=stacked(
                {
                    "policy": r.label,
                    "time": r.outcome.awake[:, 0],
                    "machines": r.outcome.awake[:, 1],
                }
                for r in runs
                if r.seed == runs[0].seed
            ),
            curves=curve_table(runs),
            learned_online=bool(self.workload.trace),
            log=pl.concat(map(self._log_of, runs)) if len(runs[0].outcome.log) else None,
        )

    def _note_missed_target(self, runs: Sequence[Run]) -> None:
        for label in dict.fromkeys(run.label for run in runs if run.policy == ADAPTIVE.name):
            figures = [run.outcome.figures for run in runs if run.label == label]
            self.note(*missed_target(self.settings.target, label, figures))

    def ready(
        self, entrant: Entrant, seed: int, keep_log: bool, progress: Progress
    ) -> tuple[Simulation, Binding, Curve | None]:
        """A run that has yet to be fed, with any learner trained."""
        site, workload = self.site(seed), self.workload
        state: Struct | None
        curve: Curve | None = None
        if entrant.own:
            binding, policy, state = self.bind(entrant, seed)
        else:
            binding = Binding("The reward")
            policy, state, curve = self._prepare(entrant, site, seed, progress, binding)
        rng = stream(seed, "choices")
        return (
            Simulation(site, policy, state, rng, workload.count, workload.span, keep_log),
            binding,
            curve,
        )

    def _run(
        self,
        entrant: Entrant,
        seed: int,
        keep_log: bool,
        weighs_demand: bool,
        keep_learner: bool,
        progress: Progress,
    ) -> Run:
        workload, (run, binding, curve) = (
            self.workload,
            self.ready(entrant, seed, keep_log, progress),
        )
        demand = Demand(run.site) if weighs_demand else None
        batches = demand.watch(workload.batches(seed)) if demand else workload.batches(seed)
        if curve and entrant.learns and workload.trace:
            batches = _noted(batches, curve, run, check_step(workload.count))
        with binding.watching(progress) as watched:
            outcome = run.run(batches, watched)
        learner = curve.learner if curve and keep_learner else None
        return Run(
            entrant.label,
            entrant.policy,
            seed,
            outcome,
            curve.points if curve else [],
            demand,
            learner,
        )

    def _prepare(
        self, entrant: Entrant, site: Site, seed: int, progress: Progress, binding: Binding
    ) -> tuple[Policy, Struct | None, Curve | None]:
        options = self.settings.learning
        if entrant.trained and entrant.policy == ADAPTIVE.name:
            return ADAPTIVE, new_adaptive(site, self.settings, tuned_weights(entrant.trained)), None
        if entrant.trained:
            curve = Curve(Learner.restored(entrant.trained, site), options.gamma)
        elif entrant.policy not in LEARNERS:
            policy, rng = HEURISTICS[entrant.policy], stream(seed, "policy")
            return policy, policy.new_state and policy.new_state(site, self.settings, rng), None
        elif entrant.learns and not self.workload.trace:
            curve = self.train(entrant.policy, self.site(seed, "training"), seed, progress)
            assert curve.best is not None
            curve.learner = Learner.restored(curve.best, site)
        else:
            curve = self._new_curve(entrant.policy, site, seed, binding)
            if entrant.learns:
                return curve.learner.policy, curve.learner.learning(options.explore_tasks), curve
        return curve.learner.policy, curve.learner.frozen()[0], curve

    def _new_curve(self, name: str, site: Site, seed: int, binding: Binding) -> Curve:
        learner = Learner(name, site, self.settings, stream(seed, "policy"))
        if self._reward:
            learner.sight.own_reward = binding.callback(REWARD_PLACEMENT, self._reward)
        return Curve(learner, self.settings.learning.gamma)

    def _log_of(self, run: Run) -> pl.DataFrame:
        log = run.outcome.log
        times = pl.DataFrame(
            {name: log[name] for name in ("arrival", "start", "finish")}, nan_to_null=True
        )
        tasks = times.select(
            pl.int_range(pl.len(), dtype=pl.Int64).alias("task"),
            pl.Series("machine", [*self.machines, None]).gather(log["machine"]),
            pl.all(),
            delay=pl.col("finish") - pl.col("arrival"),
        )
        return labelled(tasks, run.label, run.seed)


def check_log_size(rows: int) -> None:
    if rows > MAX_LOG_ROWS:
        raise InputError(
            f"A log of every task would have {rows:,} rows, past the limit of {MAX_LOG_ROWS:,}."
            " Run fewer policies, seeds or tasks, or ask for no log (no --out)."
        )


def missed_target(
    target: Target | None, label: str, seeds: Sequence[Mapping[str, float]]
) -> list[str]:
    """A note, if `adaptive` ended well above its target."""
    if target is None:
        return []
    reached = float(np.mean([figures[target.key] for figures in seeds]))
    return [
        f"{label} cannot meet the target {target.key} of {number(target.seconds)} s here: it reached"
        f" {number(reached)} s. Add or improve machines, or relax the target. It wakes no"
        " machine ahead of need, so if they boot slowly, try `always_on` or a longer `idle_timeout`."
    ] * (not reached <= 1.05 * target.seconds)


def curve_table(runs: Iterable[Run]) -> pl.DataFrame:
    rows = [
        {"policy": run.label, "seed": run.seed, **point} for run in runs for point in run.points
    ]
    return pl.DataFrame(rows, {"policy": pl.String, "seed": pl.Int64, "tasks": pl.Int64, **_CURVE})


def _noted(batches: Iterable[Batch], curve: Curve, run: Simulation, step: int) -> Iterator[Batch]:
    for piece in pieces(batches, step):
        yield piece
        if run.fleet.admitted % step == 0:
            curve.note_live(run)
