"""Machines that remember: how well `adaptive` places, and how fast such a world plays.

`assets.py [SCENARIO ...]` measures. `assets.py tune` searches for the constants of `adaptive`'s
`Keeper` on made-up sessions, whose seeds are never those that are reported.
"""

import heapq
import logging
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

from common import print_table, race, search, use_one_core

if sys.argv[1:] != ["tune"]:
    use_one_core()
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import memory_oracle
import numpy as np
import sessions
import simpy

import fogline
from fogline.placement.policies.adaptive.assets import Keeper

COMMON = ["least-connections", "fastest-free", "warm-first", "bounded-hash"]
TUNED = [
    "lately",
    "overall",
    "soon",
    "crowding",
    "weight",
    "passing",
    "blocking",
    "margin",
    "waking",
]


def outcomes(scenario, policies, seeds):
    """Each policy's delay above the floor, its p99 and its machine-hours."""
    results = fogline.compare(scenario, policies, seeds=seeds).placement
    table = results.summary.select("mean_delay", "p99_delay", "machine_hours").to_numpy()
    return table - [results.floor, 0, 0]


def ratios(ours, rivals):
    """Against the best common rule, against earliest-finish, the best p99, and warm-first's hours."""
    against = rivals[:-1, 0].min(), rivals[-1, 0], rivals[:, 1].min(), rivals[2, 2]
    return ours[[0, 0, 1, 2]] / against


def tune(folder):
    """It seeks the least delay, on no more machine-hours than warm-first."""
    cases = [sessions.scenario(seed, folder, 4000) for seed in range(32)]
    rivals = [outcomes(case, [*COMMON, "earliest-finish"], 2) for case in cases]

    def cost(logs):
        with patch.dict(Keeper._defaults, zip(TUNED, np.exp(logs), strict=True)):
            ours = [outcomes(case, "adaptive", 2)[0] for case in cases]
        _, delay, tail, hours = np.log(list(map(ratios, ours, rivals))).T
        return np.mean(delay + 0.1 * tail + 2 * hours.clip(0))

    print(*search(cost, {name: Keeper._defaults[name] for name in TUNED}, 8))


def quality(folder):
    policies, headers = (
        [*COMMON, "earliest-finish", "adaptive"],
        ["above the floor", "p99", "hours"],
    )
    for scenario in [*sys.argv[1:], "gpus"]:
        found = outcomes(scenario, policies, range(20, 25))
        rows = [
            [name, *(f"{x:.1f}" for x in row)] for name, row in zip(policies, found, strict=True)
        ]
        print_table(scenario, ["", *headers], rows)
    found = [outcomes(sessions.scenario(seed, folder), policies, 1) for seed in range(100, 140)]
    every = np.array([ratios(each[-1], each[:-1]) for each in found])
    rows = [
        [name, *(f"{x:.2f}" for x in summary(every, axis=0))]
        for name, summary in (("median", np.median), ("worst", np.max))
    ]
    headers = [
        "",
        "÷ best common rule",
        "÷ earliest-finish",
        "p99 ÷ the best",
        "hours ÷ warm-first",
    ]
    print_table("adaptive on 40 made-up sites", headers, rows)


def with_assets(assets, count):
    shares = 1 / np.arange(1, assets + 1)
    return {
        "machines": [{"count": 16, "memory": "16 GB", "bandwidth": "100 Mbit/s", "boot": 5}],
        "assets": [{"match": "*", "memory": "8 GB", "load": 2}],
        "tasks": {
            "rate": 1.5,
            "count": count,
            "size": "1 MB",
            "runtime": {"exponential": 4},
            "kinds": [{"name": n, "asset": n, "share": x} for n, x in enumerate(shares.tolist())],
        },
    }


def shared(at_once, count):
    """One machine at 97% load, on which about so many tasks run at once."""
    tasks = {
        "rate": 0.97,
        "count": count,
        "size": 0,
        "runtime": {"lognormal": {"mean": at_once, "sigma": 1}},
    }
    return {"machines": [{"discipline": "shared", "slots": at_once}], "tasks": tasks}


def shared_in_simpy(tasks, slots):
    """By virtual time and a heap, so with one process for the machine and none for a task."""
    env, heap, delays, state = simpy.Environment(), [], [], {"done": 0.0, "since": 0.0}

    def count_up():
        state["done"] += (env.now - state["since"]) / max(len(heap) / slots, 1)
        state["since"] = env.now

    def serve():
        while True:
            try:
                if not heap:
                    yield env.event()
                yield env.timeout(max(heap[0][0] - state["done"], 0) * max(len(heap) / slots, 1))
                count_up()
                delays.append(env.now - heapq.heappop(heap)[1])
            except simpy.Interrupt:
                pass

    def arrive(server):
        for arrival, runtime in tasks:
            yield env.timeout(max(arrival - env.now, 0))
            count_up()
            heapq.heappush(heap, (state["done"] + runtime, arrival))
            server.interrupt()

    env.process(arrive(env.process(serve())))
    env.run()
    return np.mean(delays)


def assets_in_simpy(tasks):
    machine = {"slots": 1, "speed": 1, "bandwidth": 1e8, "memory": 16e9, "boot": 5}
    assets = {str(n): (8e9, 2) for n in range(100)}
    ends = [each[1] for each in memory_oracle.play([machine] * 16, assets, 10, tasks)]
    return np.mean(ends) - np.mean([task[0] for task in tasks])


def speed(few=30_000, many=2_000_000):
    def ours(scenario, policy="round-robin"):
        return fogline.compare(scenario, policy, seeds=1, threads=1).summary["mean_delay"][0]

    drawn = (
        fogline.tasks(with_assets(100, few)).select("arrival", "size", "runtime", "asset").rows()
    )
    placed = [(task[0], n % 16, *task[1:], 1, 0) for n, task in enumerate(drawn)]
    sharing = fogline.tasks(shared(100, few)).select("arrival", "runtime").rows()
    slots, rows = shared(100, few)["machines"][0]["slots"], []
    for name, make, peer in (
        ("assets", with_assets, partial(assets_in_simpy, placed)),
        ("one shared machine", shared, partial(shared_in_simpy, sharing, slots)),
    ):
        assert abs(peer() / ours(make(100, few)) - 1) < 1e-6
        contenders = {size: (many, partial(ours, make(size, many))) for size in (100, 10_000)}
        contenders["adaptive"] = many // 4, partial(ours, make(100, many // 4), "adaptive")
        small, large, adaptive, theirs = race(
            contenders | {"SimPy": (few, peer)}, rounds=3
        ).values()
        figures = (f"{each:,.0f}" for each in (small, theirs, adaptive))
        rows.append([name, *figures, f"{small / theirs:.0f}x", f"{small / large:.1f}x"])
    headers = ["", "fogline", "SimPy", "fogline's adaptive", "lead", "a task at 10,000 ÷ at 100"]
    print_table("Tasks a second, under round-robin", headers, rows)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:] == ["tune"]:
            tune(scratch)
        else:
            quality(scratch)
            speed()
