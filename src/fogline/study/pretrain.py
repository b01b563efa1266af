"""Learns the weights that `adaptive` ships with, from generated scenarios alone.

python -m fogline.study.pretrain
"""

import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fogline.compiled.structs import Floats
from fogline.learning.search import search
from fogline.placement.policies.adaptive.policy import WEIGHTS_FILE
from fogline.placement.policies.adaptive.score import Weights
from fogline.scenario.distributions import stream
from fogline.scenario.loading import load_scenario
from fogline.scenario.traces import load_workload
from fogline.scenario.truth import draw_truth
from fogline.study.demand import Demand
from fogline.study.jobs import Job, Runner
from fogline.study.tuning import Trial

SEED, ROUNDS, POPULATION, SCENARIOS, TASKS = 1000, 60, 32, 40, 4000
_PRICES = (0, 0, 0.15, 0.6, 1.5, 1.5, 4)
_START = {
    "queue": 0.7,
    "turnover": 0.7,
    "boot": 0.7,
    "link": 0.5,
    "share": 0.5,
    "alone": 0.5,
    "backlog": 0.5,
}  # and 0.1 for the rest


def random_scenario(rng: np.random.Generator) -> dict[str, Any]:
    """A fleet of unlike groups, and a few kinds of task, at a rate of one a second."""

    def between(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    groups, speeds_differ, boots = int(rng.integers(2, 7)), rng.random() < 0.7, rng.random() < 0.6
    machines = [
        {
            "name": f"group-{number}",
            "count": round(between(1, 14)),
            "slots": int(rng.choice([1, 2, 3, 4, 4, 8])),
            "speed": between(0.5, 2.5) if speeds_differ else 1.0,
            "bandwidth": {"lognormal": {"median": f"{between(4, 100)} Mbit/s", "sigma": 0.5}},
            "boot": between(1, 15) * boots,
        }
        for number in range(groups)
    ]
    sigma, scale = float(rng.choice([0, 0, 0.4, 0.7, 1.0, 1.5])), between(2, 40)
    variety = between(1.5, 10)
    kinds = [
        {
            "name": f"kind-{number}",
            "share": 1 / (number + 1),
            "size": f"{between(0.5, 10)} MB",
            "runtime": {
                "lognormal": {"mean": scale * between(1 / variety, variety), "sigma": sigma}
            },
        }
        for number in range(round(between(1, 30)))
    ]
    placement = {
        "link": "shared" if rng.random() < 0.65 else "reserved",
        "idle_timeout": between(5, 100),
    }
    return {
        "machines": machines,
        "placement": placement,
        "tasks": {"rate": 1, "count": TASKS, "kinds": kinds},
    }


def random_trial(rng: np.random.Generator) -> Trial:
    """Such a scenario at a load of 3% to 85%, which comes in bursts if there is room for them."""
    document, seed = random_scenario(rng), int(rng.integers(1 << 30))
    scenario = load_scenario(document)
    assert scenario.tasks is not None
    workload = load_workload(scenario.tasks)
    truth = draw_truth(scenario, workload, None, seed)
    site, demand = truth.site, Demand(truth)
    list(demand.watch(workload.batches(seed)))
    load = float(np.exp(rng.uniform(np.log(0.03), np.log(0.85))))
    rate = load / demand.typical_load
    changes: dict[str, Any] = {"tasks.rate": rate}
    if load < 0.4 and rng.random() < 0.6:
        changes["tasks.bursts"] = {
            "every": 400 / rate,
            "lasts": 100 / rate,
            "factor": rng.uniform(2, 8),
        }
    tasks = load_scenario(document, changes).tasks
    assert tasks is not None
    if rng.random() < 0.5:  # as on a trace, nothing is declared about run times
        site = replace(site, kinds=replace(site.kinds, runtimes=[None] * len(site.pool_of)))
    return Trial(
        replace(truth, site=site),
        scenario.placement,
        list(load_workload(tasks).batches(seed)),
        float(rng.choice(_PRICES)),
    )


def _log_cost(trials: list[Trial], weights: Floats, _: Any) -> float:
    return float(np.mean([np.log(trial.cost(weights)) for trial in trials]))


def main() -> None:
    def costs(candidates: Floats, number: int) -> list[float]:
        rng = stream(SEED, f"scenarios {number}")
        trials = [random_trial(rng) for _ in range(SCENARIOS)]
        print(f"Round {number + 1} of {ROUNDS}", flush=True)
        return Runner().run("", [Job(partial(_log_cost, trials, each), 1) for each in candidates])

    names = Weights.dtype.names or ()
    start = np.array([_START.get(name, 0.1) for name in names])
    found = search(costs, start, 0.25, ROUNDS, POPULATION, stream(SEED, "search"))
    weights = dict(zip(names, found.round(3).tolist(), strict=True))
    WEIGHTS_FILE.write_text(json.dumps(weights, indent=1) + "\n", "utf-8")
    print(f"Wrote {WEIGHTS_FILE}")


if __name__ == "__main__":
    main()
