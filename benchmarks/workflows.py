"""Workflows: how well `adaptive` plans them, and how fast they are planned and played.

    workflows.py [--simgrid PROGRAM] [--seed N] FILE ... [quality] [streams] [speed] [scale]

Each FILE is a workflow in WfFormat or DAX; `speed` takes the largest. PROGRAM is simgrid_plan.cpp, built.
"""

import argparse
import logging
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

from common import print_table, race, use_one_core

use_one_core()
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
from workflow_cases import plain_heft, random_steps, with_units

import fogline
from fogline.engine.simulation import Simulation
from fogline.scenario.inputs import read_inputs
from fogline.scenario.loading import load_scenario

SPEEDS, LINKS = [1, 1, 1.5, 1.5, 2, 2, 3, 4], [1, 1, 0.5, 0.5, 0.2, 0.2, 0.1, 0.05]
RIVALS = ["heft", "min-min", "earliest-finish"]


def workflow_of(kind):
    scenario = {"machines": [{}], "tasks": {"rate": 1, "kinds": [kind]}}
    return read_inputs(load_scenario(scenario)).workload.kinds.workflows[0]


def site(kind, ratio, seed, **tasks):
    """Eight unequal machines on unequal links. On the mean link all files take `ratio` times all runs."""
    workflow, rng = workflow_of(kind), np.random.default_rng(seed)
    work, links = workflow.runtimes.sum() / np.mean(SPEEDS), rng.permutation(LINKS) / np.mean(LINKS)
    rate = 8 * workflow.sizes.sum() / work / ratio
    machines = [
        {
            "name": f"m{n}",
            "speed": speed,
            "bandwidth": f"{rate * link:.0f} bit/s",
            "always_on": True,
        }
        for n, (speed, link) in enumerate(zip(SPEEDS, links, strict=True))
    ]
    return {
        "machines": machines,
        "tasks": {"rate": 1e-3 / work, "count": 1, "kinds": [kind]} | tasks,
    }, work


def ratios(scenario, seeds):
    """`adaptive`'s mean delay ÷ that of each rival."""
    delays = (
        fogline.compare(scenario, ["adaptive", *RIVALS], seeds=seeds)
        .summary["mean_delay"]
        .to_numpy()
    )
    return delays[0] / delays[1:]


def summed_up(title, first, rows):
    """Each row has a name, and for each column a list of ratios to the rivals."""

    def cell(found):
        of_heft, of_best = np.array(found)[:, 0], np.max(found, axis=1)
        return " / ".join(
            f"{np.exp(np.log(x).mean()):.2f} ({x.max():.2f})" for x in (of_heft, of_best)
        )

    columns = list(next(iter(rows.values())))
    rows["all"] = {column: [x for row in rows.values() for x in row[column]] for column in columns}
    print_table(
        f"{title}: adaptive ÷ heft / ÷ the best rival, as a geometric mean (and the worst)",
        [first, *columns],
        [[name, *map(cell, row.values())] for name, row in rows.items()],
    )


def quality(given):
    rows = {}
    for file in given.files:
        for name, noise, seeds in (("exact", 0, 1), ("noise 0.3", 0.3, 5), ("noise 0.8", 0.8, 5)):
            kind = {"workflow": file, "noise": noise}
            rows.setdefault(Path(file).stem[:24], {})[name] = [
                ratios(site(kind, ratio, given.seed + n)[0], range(given.seed, given.seed + seeds))
                for n, ratio in enumerate((0.03, 0.1, 0.3, 1))
            ]
    summed_up("One workflow at a time", "workflow", rows)


def streams(given):
    """At a quarter and at half of what the machines could run."""
    rng, rows = np.random.default_rng(given.seed), {}
    kinds = {f"{n} made-up steps": {"steps": with_units(random_steps(rng, n))} for n in (3, 10)}
    chain = [
        {"name": "0", "runtime": 1, "size": "1 MB"},
        {"name": "1", "runtime": 5, "after": {"0": "6 MB"}},
    ]
    kinds["a pipeline"] = {"steps": [*chain, {"name": "2", "runtime": 1, "after": {"1": "50 kB"}}]}
    kinds |= {
        Path(f).stem[:24]: {"workflow": f} for f in given.files if Path(f).stat().st_size < 200_000
    }
    for name, kind in kinds.items():
        for column, noise in (("exact", 0), ("noise 0.5", 0.5)):
            for n, (load, ratio) in enumerate(((0.25, 0.05), (0.25, 0.3), (0.5, 0.05), (0.5, 0.3))):
                scenario, work = site(kind | {"noise": noise}, ratio, given.seed + n)
                scenario["tasks"] |= {
                    "rate": load * len(SPEEDS) / work,
                    "count": 100 if "workflow" in kind else 2000,
                }
                rows.setdefault(name, {}).setdefault(column, []).append(
                    ratios(scenario, [given.seed, given.seed + 1])
                )
    summed_up("Streams of workflows", "workflow", rows)


def engine_seconds(job):
    """Those of the engine's one call, in which a task is born and planned, and its first files set out."""
    advance, seconds = Simulation.advance, []

    def timed(*about):
        began = time.perf_counter()
        advance(*about)
        seconds.append(time.perf_counter() - began)

    with patch.object(Simulation, "advance", timed):
        job()
    return sum(seconds)


def speed(given):
    kind = {"workflow": max(given.files, key=lambda file: Path(file).stat().st_size)}
    (scenario, _), workflow = site(kind, 0.1, 0), workflow_of(kind)
    graph, plans = workflow.graph, fogline.Plans(scenario)
    plan = dict(plans.of("heft").select("step", "machine").rows())
    rates = [float(each["bandwidth"].split()[0]) / 8 for each in scenario["machines"]]
    steps = [
        {"name": n, "runtime": float(runtime), "after": {}}
        for n, runtime in enumerate(workflow.runtimes)
    ]
    for parent, child in graph.edges.tolist():
        steps[child]["after"][parent] = 0.0
    for step, file in graph.reads.tolist():
        after, maker = steps[step]["after"], int(graph.makers[file])
        after[maker] = after.get(maker, 0.0) + float(workflow.sizes[file])
    many = fogline.Plans(scenario, set={"tasks.count": 20})
    rates_of = race(
        {
            "play": (20, partial(many.play, plan)),
            "play once": (1, partial(plans.play, plan)),
            "plan once": (1, partial(plans.of, "heft")),
            "Python": (1, partial(plain_heft, steps, SPEEDS, rates)),
        },
        15,
    )
    planning = min(engine_seconds(partial(plans.of, "heft")) for _ in range(15))
    rows = [
        ["HEFT plans it", planning, "plain Python", 1 / rates_of["Python"]],
        [
            "The same, with the setting up of a run",
            1 / rates_of["plan once"],
            "plain Python",
            1 / rates_of["Python"],
        ],
    ]
    if given.simgrid:
        numbers = {each.id: n for n, each in enumerate(graph.steps)}
        lines = [
            f"{len(rates)} {len(steps)} {len(graph.edges)} {len(graph.makers)} {len(graph.reads)}"
        ]
        lines += [f"{speed} {rate}" for speed, rate in zip(SPEEDS, rates, strict=True)]
        lines += [f"{numbers[s]} {m[1:]} {workflow.runtimes[numbers[s]]}" for s, m in plan.items()]
        lines += [
            f"{a} {b}"
            for a, b in (
                *graph.edges,
                *zip(graph.makers, workflow.sizes, strict=True),
                *graph.reads,
            )
        ]
        play = partial(
            subprocess.run, [given.simgrid], input="\n".join(lines), text=True, capture_output=True
        )
        seconds, end = min(tuple(map(float, play().stdout.split())) for _ in range(5))
        print(
            f"It ends after {plans.play(plan)['mean_delay']:.4f} s, and in SimGrid after {end:.4f} s."
        )
        for job, key in (
            ("That plan is played, 20 times in a run", "play"),
            ("Once, with the setting up", "play once"),
        ):
            rows.append([job, 1 / rates_of[key], "SimGrid from C++", seconds])
    print_table(
        f"{Path(kind['workflow']).name} on eight machines",
        ["job", "fogline (ms)", "peer", "its ms", "ratio"],
        [
            [job, f"{1e3 * ours:.2f}", peer, f"{1e3 * theirs:.1f}", f"{theirs / ours:.0f}x"]
            for job, ours, peer, theirs in rows
        ],
    )


def scale(given):
    rows = []
    for count in (1_000, 100_000):
        steps = with_units(random_steps(np.random.default_rng(0), count, count // 10))
        scenario, row = site({"steps": steps}, 0.1, 0)[0], [f"{count:,}"]
        for policy in ("heft", "earliest-finish", "adaptive"):
            rate = race({policy: (count, partial(fogline.compare, scenario, policy, seeds=1))}, 3)[
                policy
            ]
            row.append(f"{1e6 / rate:.1f}")
        plans = fogline.Plans(scenario)
        plan = dict(plans.of("heft").select("step", "machine").rows())
        rates = race(
            {"plan": (count, partial(plans.of, "heft")), "play": (count, partial(plans.play, plan))}
        )
        rows.append(row + [f"{1e6 / rate:.1f}" for rate in rates.values()])
    headers = [
        "steps",
        "compare, heft",
        "earliest-finish",
        "adaptive",
        "HEFT's plan alone",
        "playing alone",
    ]
    print_table("Microseconds for each step", headers, rows)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (quality, streams, speed, scale)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--simgrid")
    parser.add_argument("--seed", type=int, default=100)
    given = parser.parse_args()
    given.files = [word for word in given.words if word not in parts]
    logging.disable(logging.WARNING)
    for name in [word for word in given.words if word in parts] or parts:
        if given.files or name in ("streams", "scale"):
            parts[name](given)
