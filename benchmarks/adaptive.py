"""`adaptive` against every other placement policy, on seeds and traces that it was not tuned on.

Usage: python benchmarks/adaptive.py [SCENARIO ...]

All run at the default `beta`, and are judged by one score: the mean delay, plus that `beta`'s price
times the machine-seconds for each task. The learners get their whole training.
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
from fogline.placement.policies.adaptive.policy import price_of
from fogline.scenario.placement import Placement

PRICE = price_of(Placement().beta)


def figures(scenario, policies="all", seeds=2, **changes):
    results = fogline.compare(scenario, policies, seeds=seeds, set=changes).placement
    awake = PRICE * 3600 * pl.col("machine_hours") / results.count
    return results.summary.select(
        "policy",
        "mean_delay",
        "machine_hours",
        score=pl.col("mean_delay") + awake,
        floor=results.floor,
        load=results.load,
    )


def against_the_best(rows):
    """`adaptive`'s row, that of the rival with the best score, and how their scores compare."""
    ours = rows.filter(policy="adaptive").row(0, named=True)
    rival = rows.filter(pl.col("policy") != "adaptive").sort("score").row(0, named=True)
    return ours, rival, f"{ours['score'] / rival['score'] - 1:+.1%}"


def both(row):
    return f"{row['mean_delay']:,.1f} s, {row['machine_hours']:,.1f} h"


def on_a_scenario(path):
    rows = figures(path, seeds=5)
    ours, rival, gap = against_the_best(rows)
    quickest = rows.sort("mean_delay").row(0, named=True)
    others = (f"{each['policy']}: {both(each)}" for each in (rival, quickest))
    return [Path(path).name, f"{ours['floor']:,.1f} s", both(ours), *others, gap]


def shortlist(path):
    """What scoring only a shortlist costs, where the fleet is large enough for one."""
    short, full = (
        figures(path, "adaptive", 5, **changes).row(0, named=True)
        for changes in ({}, {"placement.full_scan_up_to": 100_000})
    )
    return [[Path(path).name, both(short), both(full)]] * (short != full)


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
    _, rival, gap = against_the_best(figures(scenario))
    return [name, str(sigma), f"{load:.0%}", rival["policy"], gap]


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
    headers = ["", "floor", "adaptive", "best score", "least delay", "score against the best"]
    print_table("Given scenarios", headers, map(on_a_scenario, sys.argv[1:]))
    rows = [row for path in sys.argv[1:] for row in shortlist(path)]
    print_table("Large fleets", ["", "shortlist", "full scan"], rows)
    rows = [
        after_a_change(link, *rates)
        for link in ("shared", "reserved")
        for rates in ((50, 5), (5, 50))
    ]
    print_table("A link changes", ["link", "change", "adaptive", "told", "gap"], rows)
    with tempfile.TemporaryDirectory() as scratch:
        cells = product(fleets(scratch).items(), (0, 1.2), (0.1, 0.5, 0.9))
        rows = [grid_cell(*fleet, sigma, load) for fleet, sigma, load in cells]
    print_table("The grid", ["fleet", "sigma", "load", "best rival", "score against it"], rows)
