"""A few models on a few unequal machines, simulated: `adaptive` against the best pinning by hand.

`homes.py` measures. `homes.py tune` searches for the constants of `Homes`, on other sites.
"""

import logging
import sys
from itertools import product
from unittest.mock import patch

import numpy as np
from common import print_table, search

import fogline
from fogline.placement.policies.adaptive.homes import Homes

TUNED = ["memory", "horizon", "prior", "strays", "harm", "crowding", "upheaval", "caution"]


def site(seed):
    """Each machine holds one model or two, and the models just about fit."""
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 5)
    speeds, slots = 2 ** rng.uniform(-1.5, 1.5, count), rng.choice([1, 2, 4], count)
    holds = rng.choice([1, 1, 1, 2], count)
    models = np.clip(holds.sum() + rng.choice([-1, 0, 0, 0, 1]), 2, 4)
    shares = 1 / np.arange(1, models + 1) ** rng.uniform(0, 1.5)
    runs = 2 ** rng.uniform(-0.7, 0.7, models)
    return {
        "machines": [
            {"name": f"m{n}", "speed": speed, "slots": many, "memory": f"{held} GB"}
            for n, (speed, many, held) in enumerate(zip(speeds, slots, holds, strict=True))
        ],
        "assets": [{"match": "*", "memory": "1 GB", "load": 2 ** rng.uniform(0.5, 4)}],
        "placement": {"beta": 0, "idle_timeout": "1 h"},
        "tasks": {
            "rate": rng.uniform(0.05, 0.5) * (speeds * slots).sum(),
            "count": rng.choice([150, 2000]),
            "size": 0,
            "kinds": [
                {
                    "name": n,
                    "asset": n,
                    "share": x,
                    "runtime": {"lognormal": {"mean": run, "sigma": 0.6}},
                }
                for n, (x, run) in enumerate(zip(shares, runs, strict=True))
            ],
        },
    }


def delay(scenario, policy):
    return fogline.compare(scenario, policy, seeds=2, threads=1).summary["mean_delay"][0]


def best_pinning(scenario):
    """Of every way to give each machine as many models as it holds. It may be that none fits."""
    models, least = range(len(scenario["tasks"]["kinds"])), np.inf
    choices = [
        {frozenset(each) for each in product(models, repeat=int(machine["memory"][0]))}
        for machine in scenario["machines"]
    ]
    for plan in product(*choices):
        if len(frozenset().union(*plan)) == len(models):
            machines = [
                m | {"kinds": list(k)} for m, k in zip(scenario["machines"], plan, strict=True)
            ]
            least = min(least, delay(scenario | {"machines": machines}, "earliest-finish"))
    return least


def tune():
    sites = [site(seed) for seed in range(60)]

    def cost(logs):
        with patch.dict(Homes._defaults, zip(TUNED, np.exp(logs), strict=True)):
            return np.mean(np.log([delay(each, "adaptive") for each in sites]))

    print(*search(cost, {name: Homes._defaults[name] for name in TUNED}, 5))


def measure():
    found = np.array(
        [
            [delay(each, "adaptive"), best_pinning(each), delay(each, "earliest-finish")]
            for each in map(site, range(100, 140))
        ]
    )
    ratios = found[:, :1] / found[:, 1:]
    rows = [
        [name, *(f"{np.percentile(column[column > 0], share):.2f}" for column in ratios.T)]
        for name, share in (("median", 50), ("9 in 10", 90), ("worst", 100))
    ]
    print_table(
        "adaptive's mean delay on 40 sites", ["", "÷ best pinning", "÷ earliest-finish"], rows
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    tune() if sys.argv[1:] == ["tune"] else measure()
