"""Networks: how well `adaptive` places in them, and how fast they play.

    networks.py [--simgrid PROGRAM] [--zoo GRAPHML] [quality] [speed] [scale] [tune]

PROGRAM plays `tiers` in SimGrid's C++ under random placement, for so many tasks at such a rate, and prints
its tasks a CPU-second and the mean delay. GRAPHML is a real network, from the Topology Zoo.
"""

import argparse
import logging
import resource
import subprocess
from functools import partial
from unittest.mock import patch

from common import print_table, race, search, use_one_core

use_one_core()

import numpy as np

import fogline
from fogline.placement.policies.adaptive.networks import Navigator
from fogline.placement.policies.adaptive.policy import price_of

RULES = ["nearest", "cloud-only", "edge-ward", "least-connections"]
TUNED = ["harm", "sharing"]
SHARED = {"always_on": True, "discipline": "shared", "bandwidth": "1 Tbit/s"}
TASKS = {"size": "500 kB", "runtime": {"exponential": 1}, "result_size": "20 kB"}


def tiers(rate, count=200_000):
    """Four cells of ten devices, an edge machine in each, and a cloud."""
    levels = [{"name": "cloud"}, {"name": "core"}, {"name": "cell", "count": 4}]
    return {
        "network": {
            "tree": [*levels, {"name": "spot", "count": 10, "bandwidth": "20 Mbit/s"}],
            "bandwidth": "100 Mbit/s",
            "latency": 0,
        },
        "machines": [
            {"name": "cloud", "at": "cloud", "slots": 16, "speed": 10} | SHARED,
            {"name": "edge", "at": "cell-*", "slots": 8, "speed": 2} | SHARED,
        ],
        "tasks": TASKS | {"rate": rate, "count": count},
    }


def large(count):
    """1,000 locations and 10,000 nomads, with the load of `tiers` on each of 979 cells."""
    levels = [{"name": "cloud"}, {"name": "core", "count": 11}, {"name": "cell", "count": 89}]
    spare = [{"between": [f"spare-{n}", "cloud"]} for n in range(9)]
    return {
        "network": {"tree": levels, "bandwidth": "100 Mbit/s", "latency": "1 ms"},
        "links": spare,
        "machines": tiers(1)["machines"],
        "devices": [{"count": 10_000, "sends": 1, "bandwidth": "20 Mbit/s"}],
        "movement": {"model": "nomads", "stay": "1 min"},
        "tasks": TASKS | {"rate": 5 * 979, "count": count},
    }


def real(file):
    """A small server at each site of a research network, and a cloud behind its best-joined site."""
    import networkx

    graph = networkx.read_graphml(file)
    hub = graph.nodes[max(graph, key=graph.degree)]["label"]
    sites = [graph.nodes[node]["label"] for node in graph]
    return {
        "network": {"file": file},
        "links": [{"between": [hub, "cloud"], "bandwidth": "1 Gbit/s", "latency": "10 ms"}],
        "machines": [
            {
                "name": "cloud",
                "at": "cloud",
                "slots": 32,
                "speed": 4,
                "always_on": True,
                "bandwidth": "10 Gbit/s",
            }
        ]
        + [{"name": f"edge {at}", "at": at, "slots": 4, "always_on": True} for at in sites],
        "devices": [{"name": at, "at": at, "sends": 1 / (1 + n % 6)} for n, at in enumerate(sites)],
        "tasks": {
            "rate": 3.5 * len(sites),
            "count": 50_000,
            "size": {"lognormal": {"mean": "2 MB", "sigma": 1}},
            "runtime": {"exponential": 0.6},
            "result_size": "100 kB",
        },
    }


def made_up(seed):
    """A tree, with random figures and a load of a third to three quarters."""
    rng = np.random.default_rng(seed)
    cells, discipline = int(rng.integers(3, 9)), rng.choice(["queue", "shared"])
    rate, size = cells * 4 * rng.uniform(0.4, 1.4), 2 ** rng.uniform(17, 21)
    links = {
        "core": rate * 8 * size * 2 ** rng.uniform(-1, 1),
        "cell": rate / cells * 8 * size * 2 ** rng.uniform(0, 3),
    }
    figures = {
        name: {"name": name, "bandwidth": f"{bits:.0f} bit/s"} for name, bits in links.items()
    }
    return {
        "network": {
            "tree": [
                {"name": "cloud"},
                figures["core"] | {"latency": 0.03},
                figures["cell"] | {"count": cells, "latency": 0.003},
            ],
            "sharing": rng.choice(["fair", "queue"]),
        },
        "machines": [
            {
                "name": at,
                "at": at,
                "slots": slots,
                "speed": speed,
                "always_on": True,
                "discipline": discipline,
            }
            for at, slots, speed in (
                ("cloud", 16, rng.uniform(3, 10)),
                ("core", 4, rng.uniform(1, 4)),
                ("cell-*", 4, 1),
            )
        ],
        "tasks": {
            "rate": rate,
            "count": 6000,
            "size": {"exponential": f"{size:.0f} B"},
            "runtime": {"exponential": 1},
            "result_size": f"{size / 10:.0f} B",
        },
    }


def outcomes(scenario, policies, seeds):
    """Each policy's delay above the floor, and its score at the default `beta`."""
    results = fogline.compare(scenario, policies, seeds=seeds).placement
    delay, hours = results.summary.select("mean_delay", "machine_hours").to_numpy().T
    return delay - results.floor, delay + price_of(0.5) * hours * 3600 / results.count


def quality(given):
    cases = {
        "tiers, 20 a second": tiers(20, 50_000),
        "tiers, 60 a second": tiers(60, 50_000),
        "streets": "streets",
    }
    rows, policies = [], [*RULES, "earliest-finish", "adaptive"]
    for name, scenario in (
        cases | ({"the real one": real(given.zoo)} if given.zoo else {})
    ).items():
        above, score = outcomes(scenario, policies, range(20, 23))
        ratios = above[-1] / above[:4].min(), score[-1] / score[-2]
        rows.append([name, *(f"{x:.3f}" for x in (*above, *ratios))])
    print_table(
        "Mean delay above the floor",
        ["", *policies, "÷ best rule", "score ÷ earliest-finish"],
        rows,
    )
    found = [outcomes(made_up(seed), policies, 1) for seed in range(100, 130)]
    ratios = np.array(
        [(above[-1] / above[:4].min(), score[-1] / score[-2]) for above, score in found]
    )
    rows = [
        [name, *(f"{x:.2f}" for x in how(ratios, axis=0))]
        for name, how in (("median", np.median), ("worst", np.max))
    ]
    print_table(
        "adaptive on 30 made-up trees", ["", "÷ best rule", "score ÷ earliest-finish"], rows
    )


def tune(_):
    sites = [made_up(seed) for seed in range(24)]

    def cost(logs):
        with patch.dict(Navigator._defaults, zip(TUNED, np.exp(logs), strict=True)):
            return np.mean([np.log(outcomes(each, "adaptive", 1)[0]) for each in sites])

    print(*search(cost, {name: Navigator._defaults[name] for name in TUNED}, 3))


def play(scenario, policy):
    return partial(fogline.compare, scenario, policy, seeds=1, threads=1)


def speed(given):
    rows, count = [], 200_000
    for rate in (20, 60):
        ours, theirs = 0.0, 0.0
        for _ in range(3):
            ours = max(ours, race({"": (count, play(tiers(rate), "random"))}, 2)[""])
            if given.simgrid:
                printed = subprocess.run(
                    [given.simgrid, "40000", str(rate)], capture_output=True, check=True
                ).stdout
                theirs = max(theirs, float(printed.split()[0]))
        others = race(
            {name: (count, play(tiers(rate), name)) for name in ("nearest", "adaptive")}, 2
        )
        rows.append(
            [
                str(rate),
                *(f"{x:,.0f}" for x in (ours, theirs, *others.values())),
                f"{ours / (theirs or np.nan):.0f}x",
            ]
        )
    print_table(
        "Tasks a second on tiers",
        ["rate", "random", "SimGrid", "nearest", "adaptive", "lead"],
        rows,
    )


def scale(_):
    rows = []
    for count in (1_000_000, 5_000_000):
        small, big = race(
            {
                n: (count, play(each, "nearest"))
                for n, each in enumerate((tiers(20, count), large(count)))
            },
            2,
        ).values()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        rows.append(
            [f"{count:,}", f"{small:,.0f}", f"{big:,.0f}", f"{small / big:.1f}x", f"{peak:.0f} MB"]
        )
    print_table(
        "Under nearest, tasks a second",
        ["tasks", "tiers", "1,000 locations", "cost of a task", "peak memory"],
        rows,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--simgrid")
    parser.add_argument("--zoo")
    parser.add_argument("parts", nargs="*", default=["scale", "speed", "quality"])
    logging.disable(logging.WARNING)
    for part in (given := parser.parse_args()).parts:
        {"quality": quality, "speed": speed, "scale": scale, "tune": tune}[part](given)
