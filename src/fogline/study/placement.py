"""Running a scenario's placement half: each policy on each seed, gathered into results."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fogline.compiled.slices import Progress
from fogline.compiled.structs import Struct
from fogline.engine.meters import DISTRIBUTION
from fogline.engine.simulation import Plan, Simulation
from fogline.learning.policy_file import Trained
from fogline.own.binding import Binding
from fogline.own.compiling import REWARD_PLACEMENT
from fogline.placement.fleet import new_fleet
from fogline.placement.policies.adaptive.policy import POLICY as ADAPTIVE
from fogline.placement.policies.adaptive.policy import new_adaptive, tuned_weights
from fogline.placement.policies.affinity import FOR_ASSETS
from fogline.placement.policies.base import HEURISTICS, Policy
from fogline.placement.policies.learners import LEARNERS, MAX_MACHINES, Learner
from fogline.placement.policies.nearby import FOR_NETWORKS
from fogline.placement.policies.planners import FOR_WORKFLOWS, why_unfit
from fogline.results.figures import mean_by
from fogline.results.placement import UTILISATION, PlacementResults
from fogline.results.tasks import MEAN_DELAY
from fogline.scenario.distributions import stream
from fogline.scenario.inputs import Inputs
from fogline.scenario.outages import load_failures, load_link_failures
from fogline.scenario.site import idle_machine_notes
from fogline.scenario.steps import readings_of
from fogline.scenario.truth import Truth, draw_truth
from fogline.scenario.workload import Batch
from fogline.study.base import Study, some_of, stacked
from fogline.study.curves import Curve, Point, check_step, pieces, train
from fogline.study.demand import Demand, check_backlog
from fogline.study.entrants import SIDES, Entrant, entrants
from fogline.study.jobs import Job
from fogline.study.logs import check_log_size
from fogline.study.placement_runs import Run, curve_table, missed_target, shared_results
from fogline.study.tuning import POPULATION, ROUNDS, tune
from fogline.study.uplinks import unlent_rates

# Of a task while learning, and while frozen, against one under a simple heuristic.
_COSTS = {"dqn": (400, 30), "tlrl": (100, 15), "q-table": (15, 10), "adaptive": (3, 3)}


class PlacementStudy(Study):
    decision, section = "placement", "tasks"

    def __init__(self, inputs: Inputs, level: int = logging.WARNING) -> None:
        super().__init__(inputs, level)
        self._reward: Any = None
        assert inputs.workload is not None
        self.workload, self.settings = inputs.workload, self.scenario.placement
        self._train_tasks = self.workload.tasks_for(self.settings.learning.train_tasks)
        self.machines = [name for group in self.scenario.machines for name in group.names]
        outages = self.scenario.outages
        self.failures = load_failures(outages, self.machines, self.workload) if outages else None
        self.link_failures = load_link_failures(self.scenario, self.workload)
        logs = [each for each in (self.failures, self.link_failures) if each]
        self.note(*(note for each in logs for note in each.notes))
        check_backlog(self.truth(0), self.workload)  # which also refuses a kind that none takes
        self.excerpt, self.readings = self.workload.excerpt, [*self.workload.readings]
        self.readings += [reading for each in logs for reading in each.readings]
        self.readings += readings_of(each.bandwidth for each in self.scenario.machines)
        self.readings += readings_of(each.bandwidth for each in self.scenario.devices)
        if (sources := self.workload.sources) and not self.scenario.lends:
            self.readings += (
                sources.alarms.readings if sources.alarms else readings_of(sources.city.capacity)
            )
        self.note(*self.workload.notes, *idle_machine_notes(self.scenario, self.workload.kinds))

    def truth(self, seed: int, purpose: str = "judging", has_rooms: bool = False) -> Truth:
        return draw_truth(
            self.scenario,
            self.workload,
            self.failures,
            seed,
            purpose,
            has_rooms,
            self.link_failures,
        )

    def introduce(self, field: Sequence[Entrant], reward: Any = None) -> bool:
        binding, self._reward = Binding("The reward"), reward
        if reward:
            binding.callback(REWARD_PLACEMENT, reward)
            binding.announce()
        return super().introduce(field) or bool(binding.why_plain)

    def bind(self, entrant: Entrant, seed: int) -> tuple[Binding, Any, Struct]:
        assert entrant.own is not None
        binding, fleet = (
            Binding(entrant.label),
            new_fleet(self.truth(seed).site, stream(seed, "policy")),
        )
        return binding, *binding.policy(entrant.own, fleet)

    def everyone(self) -> list[Entrant]:
        field, sources = super().everyone(), self.workload.sources
        if not self.scenario.assets:
            field = [each for each in field if each.policy not in FOR_ASSETS]
        if not self.scenario.has_network:
            field = [each for each in field if each.policy not in FOR_NETWORKS]
        site = self.truth(0).site if self.workload.kinds.workflows else None
        unfit = {name: why_unfit(name, site) if site else "" for name in FOR_WORKFLOWS}
        field = [each for each in field if unfit.get(each.policy) is None]
        self.note(
            *(
                f"{why[:-1]}, so it sits this out."
                for name, why in unfit.items()
                if why and name != "plan"
            )
        )
        if sources and not self.scenario.lends and sources.figure("speed").any():
            field += entrants(SIDES, ["placement"], offloads=True)["placement"]
        if len(self.machines) <= MAX_MACHINES:
            return field
        self.note(f"The paper's learners take at most {MAX_MACHINES:,} machines, so sit this out.")
        return [each for each in field if each.policy not in LEARNERS]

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
        trained = self._train_tasks if trains else 0
        cost = trained * learning + judged * (learning if entrant.learns and not trains else frozen)
        run = partial(self.run, entrant, seed, keep_log, weighs_demand, keep_learner)
        return Job(run, trained + judged, cost / (trained + judged))

    def train(
        self, name: str, truth: Truth, seed: int, progress: Progress, checks: bool = True
    ) -> Curve:
        binding = Binding("The reward")
        curve = self._new_curve(name, truth, seed, binding)
        with binding.watching(progress) as watched:
            train(
                curve,
                truth,
                self.workload,
                seed,
                self._train_tasks,
                watched,
                checks,
            )
        return curve

    def training(self, name: str, seed: int) -> Job[tuple[Trained, list[str]]]:
        def line(point: Point) -> str:
            return f"After {point['tasks']:>6,} tasks: {MEAN_DELAY.name(point)}, {UTILISATION.name(point)}"

        def run(progress: Progress) -> tuple[Trained, list[str]]:
            curve = self.train(name, self.truth(seed, "training"), seed, progress)
            assert curve.best is not None
            kept = max(reversed(curve.points), key=lambda point: point["reward"])
            ending = f"Kept the check with the greatest reward. {line(kept)}"
            seen = (self.excerpt.part(0, self._train_tasks),) if self.excerpt else ()
            return replace(curve.best, trained_on=seen), [*map(line, some_of(curve.points)), ending]

        def tuned(progress: Progress) -> tuple[Trained, list[str]]:
            trained, ratio = tune(
                self.truth(seed, "training"), self.settings, self.workload, seed, progress
            )
            gain = (
                f"cost {1 - ratio:.1%} less than" if ratio < 1 else "did not beat, and give way to,"
            )
            return trained, [
                f"On tasks kept for checking, the tuned weights {gain} the shipped ones."
            ]

        if name == ADAPTIVE.name:
            return Job(tuned, ROUNDS * POPULATION)
        return Job(run, self._train_tasks)

    def results(self, runs: Sequence[Run]) -> PlacementResults:
        demands = [run.demand for run in runs if run.demand]
        load = float(np.mean([demand.load for demand in demands]))
        if load > 1 and all(each.max_waiting is None for each in self.scenario.machines):
            which = " that offloads all" * ("ran_locally" in runs[0].outcome.figures)
            link = demands[0].network and demands[0].network.bottleneck
            self.note(
                f"The load is about {load:.0%} of what the {'links' if link else 'machines'} can carry,"
                f" so queues grow under every policy{which},"
                " and delays depend on how long the run is."
                + f" The link {link} limits it."
                * bool(link)
            )
        self._note_missed_target(runs)
        delays = [
            {"policy": r.label, "share": DISTRIBUTION, "delay": r.outcome.delays} for r in runs
        ]
        return PlacementResults(
            **shared_results(self.scenario, self.workload, runs),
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
        )

    def _note_missed_target(self, runs: Sequence[Run]) -> None:
        for label in dict.fromkeys(run.label for run in runs if run.policy == ADAPTIVE.name):
            figures = [run.outcome.figures for run in runs if run.label == label]
            self.note(*missed_target(self.settings.target, label, figures))

    def run(
        self,
        entrant: Entrant,
        seed: int,
        keep_log: bool,
        weighs_demand: bool,
        keep_learner: bool,
        progress: Progress,
        rates: Any = None,
    ) -> Run:
        """`rates` is a lending run's log. A scenario that lends runs its half alone without one."""
        truth = self.truth(seed, has_rooms=bool(entrant.own and entrant.own.goes_next))
        workload, binding = self.workload, Binding("The reward")
        state: Struct | None
        if entrant.own:
            (binding, policy, state), curve = self.bind(entrant, seed), None
        else:
            policy, state, curve = self._prepare(entrant, truth, seed, progress, binding)
        is_alone = self.scenario.lends and rates is None
        plan = self.plan(seed, keep_log, rates)
        run = Simulation(truth, policy, state, stream(seed, "choices"), plan)
        if run.options and truth.senders and truth.senders.speed.any() and not is_alone:
            if own := binding.runs_here:
                run.options.runs_here, run.options.runs_here_state = own.entry, own.address
            elif rule := entrant.side_rule:
                run.options.runs_here = rule.address
        demand = Demand(truth, plan.warm_up) if weighs_demand else None
        batches = demand.watch(workload.batches(seed)) if demand else workload.batches(seed)
        if curve and entrant.learns and workload.trace:
            batches = _noted(batches, curve, run, check_step(workload.count))
        with binding.watching(progress) as watched:
            outcome = run.run(batches, watched)
        points, learner = (curve.points, curve.learner) if curve else ([], None)
        kept = learner if keep_learner else None
        return Run(entrant.label, entrant.policy, seed, outcome, points, demand, kept)

    def plan(self, seed: int, keep_log: bool, rates: Any) -> Plan:
        workload = self.workload
        rates = rates if self.scenario.lends else unlent_rates(workload, seed)
        return Plan(workload.count_of(seed), workload.span, workload.tasks.warm_up, keep_log, rates)

    def _prepare(
        self, entrant: Entrant, truth: Truth, seed: int, progress: Progress, binding: Binding
    ) -> tuple[Policy, Struct | None, Curve | None]:
        options, site = self.settings.learning, truth.site
        if entrant.trained and entrant.policy == ADAPTIVE.name:
            return ADAPTIVE, new_adaptive(site, self.settings, tuned_weights(entrant.trained)), None
        if entrant.trained:
            curve = Curve(Learner.restored(entrant.trained, site), options.gamma)
        elif entrant.policy not in LEARNERS:
            policy, rng = HEURISTICS[entrant.policy], stream(seed, "policy")
            return policy, policy.new_state and policy.new_state(site, self.settings, rng), None
        elif entrant.learns and not self.workload.trace:
            curve = self.train(entrant.policy, self.truth(seed, "training"), seed, progress)
            assert curve.best is not None
            curve.learner = Learner.restored(curve.best, site)
        else:
            curve = self._new_curve(entrant.policy, truth, seed, binding)
            if entrant.learns:
                return curve.learner.policy, curve.learner.learning(options.explore_tasks), curve
        return curve.learner.policy, curve.learner.frozen()[0], curve

    def _new_curve(self, name: str, truth: Truth, seed: int, binding: Binding) -> Curve:
        learner = Learner(name, truth.site, self.settings, stream(seed, "policy"))
        if self._reward:
            learner.observation.own_reward = binding.callback(REWARD_PLACEMENT, self._reward)
        return Curve(learner, self.settings.learning.gamma)


def _noted(batches: Iterable[Batch], curve: Curve, run: Simulation, step: int) -> Iterator[Batch]:
    for piece in pieces(batches, step):
        yield piece
        if run.world.born % step == 0:
            curve.note_live(run)
