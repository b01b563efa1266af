"""A wide set of scenarios and policies, and a digest of the per-task log of each.

`python tests/engine_cases.py` prints the digests that `engine/recorded.json` holds. Networks are left
out, since their sums round differently from one processor to another.
"""

import hashlib
import json
import logging
import tempfile
from contextlib import chdir
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import fogline

RULES = ["random", "round-robin", "power-of-two", "least-connections", "fastest-free"]
RULES += ["least-allocated", "most-allocated", "hybrid", "peak-ewma", "earliest-finish", "adaptive"]
STEPS = [{"at": at, "rate": f"{rate} Mbit/s"} for at, rate in ((0, 40), (90, 4), (200, 60))]
SPEEDS = [{"at": at, "speed": speed} for at, speed in ((0, 2), (120, 0.4), (260, 2))]
FEATURES = {
    "plain": {},
    "links drift": {"machines.fast.bandwidth": STEPS},
    "speeds drift": {"machines.fast.speed": SPEEDS},
    "replies": {"tasks.result_size": "200 kB", "machines.*.latency": "40 ms"},
    "deadlines": {"tasks.deadline": "9 s"},
    "outages": {"outages": {"every": "2 min", "lasts": "30 s", "detection": "5 s"}},
    "target": {"placement.target": {"p95_delay": "20 s"}},
    "overload": {"tasks.rate": 6},
    "shortlist": {"machines.slow.count": 300, "tasks.rate": 40},
    "trace": {"tasks": None, "tasks.file": "trace.csv"},
}
FEATURES["all"] = {
    key: value
    for name in ("links drift", "speeds drift", "replies", "deadlines", "outages")
    for key, value in FEATURES[name].items()
}
STAR = {
    "machines": [
        {"name": "fast", "count": 2, "slots": 3, "speed": 2, "bandwidth": "40 Mbit/s", "boot": 4},
        {
            "name": "slow",
            "count": 4,
            "slots": 2,
            "bandwidth": {"uniform": ["5 Mbit/s", "30 Mbit/s"]},
        },
        {"name": "only", "slots": 1, "kinds": ["a"], "always_on": True, "idle_watts": 5},
    ],
    "placement": {"idle_timeout": 6},
    "tasks": {
        "rate": 1.8,
        "count": 800,
        "kinds": [
            {"name": "a", "size": "1 MB", "runtime": "3 s"},
            {"name": "b", "size": {"exponential": "2 MB"}, "runtime": {"exponential": "5 s"}},
        ],
    },
}
# No task is urgent here, since only devices that send nothing have emergencies.
CITY = STAR | {
    "fragments": [{"name": "a", "capacity": STEPS}],
    "devices": [
        {"name": "cam", "count": 4, "rate": "6 Mbit/s", "role": "lender", "sends": 1},
        {
            "name": "phone",
            "count": 3,
            "rate": "3 Mbit/s",
            "role": "lender",
            "sends": 1,
            "speed": 0.8,
        },
        {"name": "siren", "count": 2, "rate": "3 Mbit/s", "extra": "9 Mbit/s", "streams": True},
    ],
    "emergencies": {"rate": "40/h", "duration": "10 min"},
}
PAIRS = ["none+random", "adaptive+adaptive", "lowest-first+earliest-finish", "adaptive+local"]
PAIRS += ["adaptive+always-offload", "none+peak-ewma"]


def write_trace():
    """Whole seconds, so that many events fall on one instant."""
    rng, count = np.random.default_rng(1), 800
    columns = {
        "arrival": np.sort(rng.integers(0, 500, count)),
        "runtime": rng.integers(0, 9, count),
        "size": 500_000 * rng.integers(0, 4, count),
        "kind": rng.choice(["a", "b", "c"], count),
    }
    pl.DataFrame(columns).write_csv("trace.csv")


def cases():
    for (name, changes), link in product(FEATURES.items(), ("shared", "reserved")):
        changes = changes | {"placement.link": link}
        yield f"{name}, {link}", (STAR, RULES, changes)
        if name in ("plain", "all"):
            yield f"devices, {name}, {link}", (CITY, PAIRS, changes)
    yield "paper", ("offloading-paper", RULES, {"tasks.count": 3000})


def digests(scenario, policies, changes):
    """Times are rounded to a microsecond."""
    write_trace()
    (half,) = (
        each
        for each in fogline.compare(scenario, policies, seeds=2, set=changes, log=True).halves
        if each.decision != "lending"
    )
    logs = half.tasks.select("policy", "seed", "task", "machine", "arrival", "start", "finish")
    return {
        policy: hashlib.sha256(log.write_csv(float_precision=6).encode()).hexdigest()[:12]
        for (policy,), log in logs.group_by("policy", maintain_order=True)
    }


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, chdir(Path(folder)):
        print(json.dumps({name: digests(*case) for name, case in cases()}, indent=1))
