"""The experiments of the cooperation paper's section 4: Figures 3 to 6 and Table 1."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fogline.compiled.slices import Progress
from fogline.lending.policies.base import HEURISTICS
from fogline.lending.policies.q_learning import POLICY, Learner
from fogline.lending.simulation import Simulation
from fogline.report import charts
from fogline.report.charts import axis, figure, lines
from fogline.report.page import Chart, Grid, Section
from fogline.scenario.distributions import stream
from fogline.scenario.emergencies import Alarms, load_alarms
from fogline.scenario.loading import BUILT_IN, load_scenario
from fogline.study.jobs import Job, Runner
from fogline.study.reproduce.claims import Claim, Reproduction

_STEPS = 20_000
_FIGURES = {3: (3, False), 5: (3, True), 6: (5, True)}  # fragments, and whether all are averaged
_PAPER = {
    3: (19.97, 19.98, 2472, 1551),
    5: (19.93, 19.95, 5914, 3464),
    6: (19.95, 19.97, 4257, 1796),
}
_READINGS = ("as written", "greedy")
_WAYS = ("isolated", "cooperating")

Curves = dict[str, NDArray[np.float64]]  # the running mean of SBM: step × fragment


@dataclass(frozen=True)
class _Row:
    figure: int
    reading: str
    sbm: tuple[float, ...]  # isolated, cooperating
    steps: tuple[float, ...]


def cooperation(seeds: list[int], overrides: dict[str, Any], runner: Runner) -> Reproduction:
    cases = list(product((3, 5), _WAYS, ("4 Mbit/s",))) + list(product((3,), _WAYS, ("1 Mbit/s",)))
    alarms = {case: _city(*case, overrides) for case in cases}
    jobs = [Job(partial(_run, alarms[case], seed), 4 * _STEPS) for case in cases for seed in seeds]
    done = iter(runner.run("Learning", jobs))
    runs = {case: [next(done) for _ in seeds] for case in cases}

    def curves(number: int, way: str, reading: str, rate: str = "4 Mbit/s") -> NDArray[np.float64]:
        """Seed × step."""
        fragments, averaged = _FIGURES[number]
        each = [run[reading] for run in runs[fragments, way, rate]]
        steps = min(map(len, each))
        return np.array([run[:steps].mean(axis=1) if averaged else run[:steps, 0] for run in each])

    rows = [
        _Row(
            number,
            reading,
            tuple(float(np.median(curves(number, way, reading)[:, -1])) for way in _WAYS),
            tuple(
                float(np.median(list(map(converged_at, curves(number, way, reading)))))
                for way in _WAYS
            ),
        )
        for reading in _READINGS
        for number in _FIGURES
    ]
    controls = [
        [
            policy,
            *(
                f"{curves(5, way, policy, rate)[:, -1].mean():.2f}"
                for rate in ("4 Mbit/s", "1 Mbit/s")
                for way in _WAYS
            ),
        ]
        for policy in (*_READINGS, "lowest-first", "adaptive")
    ]
    drawn, decay = [], alarms[cases[0]].scenario.lending.learning.epsilon_decay
    for title, number, steps in ((3, 3, 2500), (4, 3, 100), (5, 5, 200), (6, 6, 200)):
        table = pl.concat(
            pl.DataFrame(
                {
                    "policy": f"{way}, {reading}",
                    "sbm": curves(number, way, reading)[:, :steps].mean(axis=0),
                }
            )
            .with_row_index("step", 1)
            .gather_every(steps // 500 + 1)
            for reading, way in product(_READINGS, _WAYS)
        )
        fragments, averaged = _FIGURES[number]
        caption = f"{'All' if averaged else 'One'} of {fragments} fragments. Mean over seeds."
        traces = lines(
            table, "step", "sbm", charts.palette(table["policy"].unique(maintain_order=True))
        )
        drawn.append(
            Chart(f"Figure {title}", caption, figure(traces, axis("step"), axis("average SBM")))
        )
    return Reproduction(
        "Fog fragment cooperation on bandwidth management",
        len(seeds),
        [
            claim
            for reading in _READINGS
            for claim in _claims([row for row in rows if row.reading == reading])
        ],
        [
            Section("Table 1", "Isolated, then cooperating. Medians over seeds.", _table(rows)),
            Section(
                "Beside plain rules",
                "Average SBM of three fragments. Bandwidth is scarce when a device's rate equals the extra.",
                Grid(
                    [
                        "policy",
                        "isolated",
                        "cooperating",
                        "scarce, isolated",
                        "scarce, cooperating",
                    ],
                    controls,
                ),
            ),
            Section(
                "Figures 3 to 6",
                f"As written, the learner keeps exploring with ε = n^-{decay:g}. Greedy is the policy"
                " that it would follow at each step without exploring.",
                charts=drawn,
            ),
        ],
    )


def converged_at(running_mean: NDArray[np.float64]) -> int:
    """The step from which the mean moves less than 1e-5 a step, for 100 steps; else the last."""
    calm = np.convolve(abs(np.diff(running_mean)) < 1e-5, np.ones(100), "valid") == 100
    return int(calm.argmax()) + 1 if calm.any() else len(running_mean)


def _city(fragments: int, way: str, rate: str, overrides: dict[str, Any]) -> Alarms:
    changes = {"emergencies.duration": _STEPS} | overrides
    paper = load_scenario(BUILT_IN["cooperation-paper"], changes)
    names = [f"fragment-{number}" for number in range(1, fragments + 1)]
    first = [each for each in paper.devices if each.fragment == paper.fragments[0].name]
    bits = load_scenario(BUILT_IN["cooperation-paper"], {"devices.0.rate": rate}).devices[0].rate
    update = {
        "fragments": [
            paper.fragments[0].model_copy(update={"name": name, "neighbours": names})
            for name in names
        ],
        "devices": [
            each.model_copy(update={"name": f"{name}-{each.name}", "fragment": name, "rate": bits})
            for name in names
            for each in first
        ],
        "lending": paper.lending.model_copy(update={"cooperate": way == "cooperating"}),
    }
    return load_alarms(paper.model_copy(update=update))


def _run(alarms: Alarms, seed: int, progress: Progress) -> Curves:
    """Four runs in step on the same emergencies. The greedy one reads the learner's live table."""
    city, events, learner = (
        alarms.city,
        alarms.events(seed),
        Learner(alarms.city, alarms.scenario.lending.learning),
    )
    adaptive = HEURISTICS["adaptive"]
    entrants = {
        "as written": (POLICY, learner.learning()),
        "greedy": (POLICY, learner.frozen()),
        "lowest-first": (HEURISTICS["lowest-first"], None),
        "adaptive": (adaptive, adaptive.new_state and adaptive.new_state(city)),
    }
    runs = {
        name: Simulation(city, events, *each, stream(seed, name)) for name, each in entrants.items()
    }
    losses: dict[str, list[list[int]]] = {name: [] for name in runs}
    columns = {name: run.tally.scores["loss"] for name, run in runs.items()}
    while runs["greedy"].world.played < len(events.rows):
        for name, run in runs.items():
            run.step()
            losses[name].append(columns[name].tolist())
        progress(len(runs))
    devices = np.bincount(city.fragment) - 1
    steps = np.arange(1, len(losses["greedy"]))[:, None]  # the last instant only ends emergencies
    return {name: devices - np.cumsum(loss[:-1], axis=0) / steps for name, loss in losses.items()}


def _claims(rows: list[_Row]) -> list[Claim]:
    reading, scores = rows[0].reading, [sbm for row in rows for sbm in row.sbm]
    shares = [row.steps[1] / row.steps[0] for row in rows]
    gains = [row.sbm[1] - row.sbm[0] for row in rows]
    return [
        Claim(
            f"SBM reaches 19.93-19.98 of 20 ({reading})",
            f"{min(scores):.2f} to {max(scores):.2f}",
            min(scores) >= 19.925,
        ),
        Claim(
            f"Cooperation raises SBM by 0.01 or more ({reading})",
            f"by {min(gains):.3f} to {max(gains):.3f}",
            min(gains) >= 0.005,
        ),
        Claim(
            f"Cooperation converges in 42-63% of the steps ({reading})",
            f"in {min(shares):.0%} to {max(shares):.0%}"
            + (
                "; some runs never converge"
                if max(max(row.steps) for row in rows) >= _STEPS - 1
                else ""
            ),
            max(shares) <= 0.7,
        ),
    ]


def _table(rows: list[_Row]) -> Grid:
    paper = [
        _Row(number, "the paper", figures[:2], figures[2:]) for number, figures in _PAPER.items()
    ]
    cells = [
        [
            f"Figure {row.figure}, {row.reading}",
            " / ".join(f"{sbm:.2f}" for sbm in row.sbm),
            " / ".join(f"{steps:,.0f}" for steps in row.steps),
            " / ".join(
                f"{100 * sbm / steps:.2f}" for sbm, steps in zip(row.sbm, row.steps, strict=True)
            ),
        ]
        for row in paper + rows
    ]
    return Grid(["", "average SBM", "steps to converge", "performance (%)"], cells)
