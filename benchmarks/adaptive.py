"""`adaptive` against every other placement policy, on seeds and traces that it was not tuned on.

Usage: python benchmarks/adaptive.py [SCENARIO ...]
"""

import logging
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from common import print_table

import fogline
from fogline.study.entrants import names

BETAS = (0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
RIVALS = [name for name in names("placement") if name != "adaptive"]
PRODUCTION = ["least-allocated", "most-allocated", "hybrid", "power-of-two", "peak-ewma"]


def figures(scenario, policies, seeds=2, **changes):
    results = fogline.compare(scenario, policies, seeds=seeds, set=changes).placement
    return results.summary.select(
        "policy", "mean_delay", "machine_hours", floor=results.floor, load=results.load
    )


def front(scenario, seeds=2, **changes):
    return pl.concat(
        figures(scenario, "adaptive", seeds, **changes, **{"placement.beta": beta})
        for beta in BETAS
    )


def on_a_trace(path):
    rows = figures(path, ["adaptive", "earliest-finish", *PRODUCTION], 5)
    ours, earliest, rest = rows[0], rows[1], rows[2:]
    cells = [
        f"{each['mean_delay'].min():.1f} s, {each['machine_hours'].min():.1f} h"
        for each in (ours, earliest, rest)
    ]
    above = (ours["mean_delay"] - ours["floor"])[0] / (rest["mean_delay"] - rest["floor"]).min()
    hours = ours["machine_hours"][0] / rest["machine_hours"].min()
    busy = {"tasks.speedup": 25}
    best, theirs = front(path, 1, **busy), figures(path, "earliest-finish", 1, **busy)
    cut = (
        1 - (best["mean_delay"] - best["floor"]).min() / (theirs["mean_delay"] - theirs["floor"])[0]
    )
    return [
        Path(path).name,
        f"{ours['floor'][0]:.1f} s",
        *cells,
        f"{above:.0%}",
        f"{hours:.0%}",
        f"{cut:.0%}",
    ]


def fleets(folder):
    """The wandering links are random walks between a fifth and twice their declared rate."""
    rng, wandering = np.random.default_rng(5), []
    for number in range(12):
        path, walk = Path(folder, f"{number}.txt"), np.sin(np.cumsum(rng.normal(0, 0.15, 3000)))
        np.savetxt(path, np.column_stack([np.arange(3000), 20 * (1.1 + 0.9 * walk)]))
        wandering.append(
            {"name": f"m{number}", "slots": 4, "bandwidth": {"file": str(path)}, "boot": 3}
        )
    paper = [{"count": 100, "slots": 3, "bandwidth": {"uniform": ["500 kbit/s", "10 Mbit/s"]}}]
    mixed = [
        {
            "count": 24,
            "slots": 4,
            "speed": {"uniform": [0.5, 2]},
            "bandwidth": {"uniform": ["8 Mbit/s", "100 Mbit/s"]},
            "boot": 5,
        }
    ]
    return {
        "paper": {"machines": paper, "placement": {"link": "reserved"}},
        "mixed": {"machines": mixed, "placement": {"idle_timeout": 60}},
        "wandering links": {"machines": wandering, "placement": {"idle_timeout": 30}},
    }


def grid_cell(name, site, sigma, load):
    kinds = [
        {
            "name": str(n),
            "size": f"{size} MB",
            "runtime": {"lognormal": {"mean": mean, "sigma": sigma}},
        }
        for n, (size, mean) in enumerate([(1, 3), (3, 20), (6, 8)])
    ]
    scenario = site | {"tasks": {"rate": 0.01, "count": 20_000, "kinds": kinds}}
    scenario["tasks"]["rate"] *= load / figures(scenario, "random")["load"][0]
    ours, rivals = (
        front(scenario),
        figures(scenario, RIVALS, **{"placement.learning.train_tasks": 5000}),
    )
    lost = []
    for rival, delay, hours in rivals.select("policy", "mean_delay", "machine_hours").rows():
        worse = ours.select(
            pl.max_horizontal(pl.col("mean_delay") / delay, pl.col("machine_hours") / hours).min()
        ).item()
        lost += [f"{rival} {worse - 1:.1%}"] * (worse > 1)
    return [
        name,
        str(sigma),
        f"{load:.0%}",
        f"{len(RIVALS) - len(lost)} of {len(RIVALS)}",
        ", ".join(lost),
    ]


def after_a_change(link, before, after):
    """The delay of tasks 50 to 250 after the best link changes, against knowing its rate."""

    def delay(policy, bandwidth):
        machines = [{"name": "best", "slots": 3, "bandwidth": bandwidth}]
        machines += [
            {
                "name": "rest",
                "count": 11,
                "slots": 3,
                "bandwidth": {"uniform": ["4 Mbit/s", "20 Mbit/s"]},
            }
        ]
        tasks = {"rate": 0.5, "count": 1500, "size": {"uniform": ["1 MB", "8 MB"]}, "runtime": 4}
        scenario = {"machines": machines, "tasks": tasks, "placement": {"link": link}}
        log = fogline.compare(scenario, policy, seeds=20, log=True).placement.tasks
        return (
            log.filter(pl.col("arrival") > 2000)
            .group_by("seed")
            .agg(pl.col("delay").slice(50, 200).mean())["delay"]
            .mean()
        )

    steps = [
        {"at": at, "rate": f"{rate} Mbit/s"}
        for at, rate in ((0, 50), (1000, before), (2000, after))
    ]
    ours, told = delay("adaptive", steps), delay("earliest-finish", f"{after} Mbit/s")
    return [
        link,
        f"{before} to {after} Mbit/s",
        f"{ours:.2f} s",
        f"{told:.2f} s",
        f"{ours / told - 1:+.0%}",
    ]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    headers = [
        "",
        "floor",
        "adaptive",
        "earliest-finish",
        "best of the five",
        "delay above floor",
        "hours",
        "cut at 25x",
    ]
    print_table("Real traces", headers, map(on_a_trace, sys.argv[1:]))
    rows = [
        after_a_change(link, *rates)
        for link in ("shared", "reserved")
        for rates in ((50, 5), (5, 50))
    ]
    print_table("A link changes", ["link", "change", "adaptive", "told", "gap"], rows)
    with tempfile.TemporaryDirectory() as scratch:
        cells = product(fleets(scratch).items(), (0, 1.2), (0.1, 0.5, 0.9))
        rows = [grid_cell(*fleet, sigma, load) for fleet, sigma, load in cells]
    print_table(
        "The grid", ["fleet", "sigma", "load", "no worse than", "losses, at the nearest beta"], rows
    )
