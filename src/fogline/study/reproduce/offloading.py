"""The experiments of the offloading paper's section 6: Figures 8, 9 and 10."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from fogline.compiled.functions import kernel
from fogline.compiled.slices import Progress
from fogline.engine.simulation import Plan, Simulation
from fogline.placement.fleet import Fleet
from fogline.placement.policies.learners import Learner
from fogline.placement.policies.paper import utilisation
from fogline.report import charts
from fogline.report.charts import axis, figure, lines
from fogline.report.page import Chart, Section, summary_section
from fogline.report.placement import learning
from fogline.results.figures import mean_by
from fogline.scenario.distributions import stream
from fogline.scenario.inputs import read_inputs
from fogline.scenario.loading import BUILT_IN, load_scenario
from fogline.study.curves import pieces, settled_at
from fogline.study.entrants import Entrant, entrants
from fogline.study.jobs import Job, Runner
from fogline.study.placement import PlacementStudy
from fogline.study.placement_runs import Run, curve_table
from fogline.study.reproduce.claims import Claim, Reproduction
from fogline.units import number

BETAS = (0.1, 0.3, 0.5, 0.7, 0.9)
_LEARNERS = ("dqn", "tlrl", "q-table")
_FOLLOWED, _WARM_UP = 200, 60  # tasks in Figure 8, and those before them that go at random


def offloading(seeds: list[int], overrides: dict[str, Any], runner: Runner) -> Reproduction:
    def study(**placement: Any) -> PlacementStudy:
        changes = {f"placement.{key}": value for key, value in placement.items()}
        return PlacementStudy(
            read_inputs(load_scenario(BUILT_IN["offloading-paper"], overrides | changes))
        )

    paper = study()
    named = ["random", *_LEARNERS, *(f"{n}-untrained" for n in _LEARNERS), "earliest-finish"]
    field = entrants(named, ["placement"])["placement"]
    jobs = [
        paper.job(each, seed, weighs_demand=each is field[0], keep_learner=each.policy != "q-table")
        for each in field
        for seed in seeds
    ]
    for name, start in (("tlrl", "zero"), ("q-table", "reward")):
        control = Entrant(f"{name}, rows start at {start}", name, learns=True)
        jobs += study(**{"learning.table_start": start}).jobs([control], seeds, False)
    jobs += [paper.job(_fastest_cluster(paper, seed), seed) for seed in seeds]
    compared = len(jobs)
    for beta in BETAS:
        jobs += study(beta=beta).jobs([Entrant(f"β = {beta}", "tlrl", learns=True)], seeds, False)
    runs = runner.run("Training and simulating", jobs)
    runs, by_beta = runs[:compared], runs[compared:]
    followed = [run for run in runs if run.label in ("dqn", "tlrl", "dqn-untrained")]
    traces = runner.run(
        "Following tasks", [Job(partial(_follow, paper, run), 1) for run in followed]
    )
    results = paper.results(runs)
    found = _Findings(results.runs, runs, pl.concat(traces), paper.results(by_beta).runs)
    table = replace(
        summary_section(results), title="Learners, untrained learners and controls", remarks=()
    )
    return Reproduction(
        "Task offloading by two-layered reinforcement learning",
        len(seeds),
        found.claims(),
        [
            table,
            _figure_8(found.traces),
            _figure_9(results.curves),
            _figure_10(curve_table(by_beta)),
        ],
    )


def _fastest_cluster(paper: PlacementStudy, seed: int) -> Entrant:
    """A control that never learns: tlrl's untrained tables, behind a network that always says 0."""
    blank = Learner(
        "tlrl", paper.truth(seed).site, paper.settings, stream(seed, "policy")
    ).trained()
    blank.arrays[f"layer_{len(paper.settings.learning.tlrl_layers)}"][-1, 0] = 1
    return Entrant("fastest cluster, no learning", "tlrl", trained=blank)


@kernel
def _utilisation(fleet: Fleet) -> float:
    return utilisation(fleet)


def _follow(paper: PlacementStudy, run: Run, progress: Progress) -> pl.DataFrame:
    """Each of 200 tasks under a greedy learner, from the state that random placement left."""
    assert run.learner is not None
    state, observation = run.learner.frozen()
    count, is_random = _WARM_UP + _FOLLOWED, run.label.endswith("untrained")
    observation.epsilon, observation.explores_until = 1.0, count if is_random else _WARM_UP
    rng = stream(run.seed, "figure 8")
    simulation = Simulation(
        paper.truth(run.seed), run.learner.policy, state, rng, Plan(count, keep_log=True)
    )
    used = []
    for task in pieces(paper.workload.batches(run.seed, count=count), 1):
        simulation.play(task, progress)
        used.append(_utilisation(simulation.fleet))
    log = simulation.run([]).log[_WARM_UP:]
    columns = {"utilisation": used[_WARM_UP:], "delay": log["finish"] - log["arrival"]}
    named = pl.DataFrame(
        {"policy": "random" if is_random else run.label, "seed": run.seed, **columns}
    )
    return named.with_row_index("task", 1)


@dataclass(frozen=True)
class _Findings:
    figures: pl.DataFrame
    runs: Sequence[Run]
    traces: pl.DataFrame
    by_beta: pl.DataFrame

    def claims(self) -> list[Claim]:
        used = self._middle("random", "utilisation")
        peaks = self.traces.filter(policy="random").group_by("seed").agg(pl.max("delay"))
        peak = peaks.select(pl.median("delay")).item()
        return [
            Claim(
                "Random placement uses about 23% of awake slots",
                f"{used:.0%}",
                abs(used - 0.23) <= 0.05,
            ),
            Claim(
                "Random placement's delay peaks near 27 s (Fig 8)",
                f"{number(peak)} s",
                20 <= peak <= 34,
            ),
            self._reaches("dqn"),
            self._reaches("tlrl"),
            self._deep_is_better(),
            self._sooner(),
            self._flat_fails(),
            self._trade_off(),
        ]

    def _middle(self, policy: str, key: str) -> float:
        return self.figures.filter(policy=policy).select(pl.median(key)).item()

    def _both(self, policy: str) -> str:
        return f"{number(self._middle(policy, 'mean_delay'))} s at {self._middle(policy, 'utilisation'):.0%}"

    def _reaches(self, policy: str) -> Claim:
        runs = self.figures.filter(policy=policy)
        good = runs.filter(pl.col("mean_delay") <= 15, pl.col("utilisation") >= 0.55).height
        return Claim(
            f"{policy} reaches about 60% utilisation at a delay of 9-15 s (Fig 8)",
            f"{self._both(policy)}; at most 15 s at 55% or more in {good} of {runs.height} seeds",
            good >= 0.9 * runs.height,
        )

    def _deep_is_better(self) -> Claim:
        delay, used = (
            self._middle("dqn", key) - self._middle("tlrl", key)
            for key in ("mean_delay", "utilisation")
        )
        measured = f"dqn {self._both('dqn')}; tlrl {self._both('tlrl')}"
        return Claim("dqn's final policy is better than tlrl's", measured, delay < 0 < used)

    def _sooner(self) -> Claim:
        deep, layered = (
            pl.Series([settled_at(run.points) for run in self.runs if run.label == policy]).median()
            for policy in ("dqn", "tlrl")
        )
        assert isinstance(deep, float) and isinstance(layered, float)
        measured = f"tlrl settles after {layered:,.0f} tasks, dqn after {deep:,.0f}"
        return Claim("tlrl converges sooner than dqn (Fig 9)", measured, 0 < 2 * layered <= deep)

    def _flat_fails(self) -> Claim:
        return Claim(
            "Flat Q-learning does not converge to a good policy (Fig 9)",
            f"trained {self._both('q-table')}; untrained {self._both('q-table-untrained')}",
            self._middle("q-table", "mean_delay")
            > 0.9 * self._middle("q-table-untrained", "mean_delay"),
        )

    def _trade_off(self) -> Claim:
        middle = self.by_beta.group_by("policy", maintain_order=True).median()
        used, delay = middle["utilisation"], middle["mean_delay"]
        # Rising: no step falls by more than 2%, and the last is over 5% above the first.
        rises = all(
            (each.pct_change().drop_nulls() > -0.02).all() and each[-1] > 1.05 * each[0]
            for each in (used, delay)
        )
        steps = (
            f"β {b}: {number(d)} s at {u:.0%}" for b, d, u in zip(BETAS, delay, used, strict=True)
        )
        return Claim(
            "A larger β gives more utilisation and more delay (Fig 10)", "; ".join(steps), rises
        )


def _pair(table: pl.DataFrame, x: str, x_title: str, delay: str, caption: str) -> list[Chart]:
    colours = charts.palette(table["policy"].unique(maintain_order=True))
    ys = {
        "Utilisation": ("utilisation", axis("utilisation", tickformat=".0%", range=[0, 1.02])),
        "Delay": (delay, axis("delay (s)", table[delay])),
    }
    return [
        Chart(title, caption, figure(lines(table, x, key, colours), axis(x_title), y))
        for title, (key, y) in ys.items()
    ]


def _figure_8(traces: pl.DataFrame) -> Section:
    mean = mean_by(traces, "policy", "task")
    lead = "200 tasks under each learned policy, from the state that random placement left."
    return Section(
        "Figure 8", lead, charts=_pair(mean, "task", "task", "delay", "Mean over seeds.")
    )


def _figure_9(curves: pl.DataFrame) -> Section:
    drawn = learning(curves.filter(pl.col("policy").is_in(_LEARNERS)), charts.palette(_LEARNERS))
    return Section(
        "Figure 9", "How fast each learner settles, checked with no exploring.", charts=drawn
    )


def _figure_10(curves: pl.DataFrame) -> Section:
    middle = curves.group_by("policy", "tasks", maintain_order=True).median()
    drawn = _pair(middle, "tasks", "tasks learned from", "mean_delay", "Median over seeds.")
    return Section(
        "Figure 10", "tlrl as it learns under each β, checked with no exploring.", charts=drawn
    )
