"""Lending: its speed against SimPy, its cost as the city grows, and its memory."""

import os
import subprocess
import sys
from functools import partial

from common import print_table, race, use_one_core

use_one_core()

import numpy as np
from lending_peers import in_simpy

import fogline
from fogline.lending.policies.base import HEURISTICS
from fogline.lending.policies.q_learning import POLICY, Learner
from fogline.lending.simulation import Simulation
from fogline.scenario.emergencies import load_alarms
from fogline.scenario.loading import load_scenario
from fogline.study import entrants  # noqa: F401 (registers the policies)


def ring(fragments, emergencies):
    """Fragments of 100 devices in the paper's proportions, each in an emergency half the time."""
    names = [f"f{n}" for n in range(fragments)]
    groups = [("lender", 1, 30), *(("both", p, 5) for p in range(2, 12)), ("borrower", 20, 20)]
    figures = {"rate": "1 Mbit/s", "extra": "1 Mbit/s", "floor": 0}
    return {
        "fragments": [
            {"name": f, "neighbours": names[n - 1], "threshold": 7} for n, f in enumerate(names)
        ],
        "devices": [
            {
                "name": f"{f}-{p}",
                "fragment": f,
                "role": role,
                "priority": p,
                "count": count,
                **figures,
            }
            for f in names
            for role, p, count in groups
        ],
        "emergencies": {"rate": "0.7/min", "duration": 60 * emergencies / (0.35 * 70 * fragments)},
    }


def player(alarms, name):
    """The events, and a function that plays them. Every contender gets them ready-made."""
    city, events = alarms.city, alarms.events(7)

    def play():
        if name == "q-learning":
            policy, state = POLICY, Learner(city, alarms.scenario.lending.learning).learning()
        else:
            policy = HEURISTICS[name]
            state = policy.new_state and policy.new_state(city)
        return Simulation(city, events, policy, state, np.random.default_rng(0)).run().figures

    return len(events.rows), play


def against_simpy(title, scenario, changes):
    alarms = load_alarms(load_scenario(scenario, changes))
    (count, ours), rows = player(alarms, "lowest-first"), alarms.events(7).rows
    spells = [
        rows["time"][rows["subject"] == n].reshape(-1, 2).tolist()
        for n in range(len(alarms.city.names))
    ]
    theirs = partial(in_simpy, alarms.city, spells)
    expected, found = theirs(), ours()
    assert abs(found["unmet"] - expected["unmet"]) < 0.05 * expected["unmet"] + 1e-3, (
        found,
        expected,
    )
    whole = partial(fogline.compare, scenario, "lowest-first", seeds=[7], set=changes, threads=1)
    rates = race({"ours": (count, ours), "whole": (count, whole), "simpy": (count, theirs)}, 3)
    return [
        title,
        *(f"{rate:,.0f}" for rate in rates.values()),
        f"{rates['ours'] / rates['simpy']:.0f}x",
    ]


def growth(name, small, large):
    rates = race({"small": player(small, name), "large": player(large, name)}, 3)
    return [
        name,
        *(f"{1e9 / rate:,.0f} ns" for rate in rates.values()),
        f"{rates['small'] / rates['large']:.2f}x",
    ]


def crowd(devices):
    """One fragment that is always short, in which each device has an emergency a minute."""
    scenario = {
        "devices": [{"count": devices, "rate": "1 Mbit/s", "extra": "3 Mbit/s"}],
        "emergencies": {"rate": "1/min", "duration": "20 min"},
    }
    _, play = player(load_alarms(load_scenario(scenario)), "adaptive")
    return play()["rate_changes"], play


def peak_memory():
    fogline.compare("factory", "q-learning", seeds=1)  # compiling takes memory of its own
    script = "import fogline, lending; fogline.compare(lending.ring(1000, 500_000), 'q-learning', seeds=1)"
    process = subprocess.Popen([sys.executable, "-c", script], cwd=sys.path[0])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    print(
        f"1,000 fragments of 100 devices under q-learning, training included: {peak_memory():.0f} MB"
    )
    cases = [
        ("factory", "factory", {"emergencies.duration": "200 d"}),
        ("10 fragments of 100", ring(10, 300_000), {}),
    ]
    headers = ["", "fogline", "through compare", "SimPy", "vs SimPy"]
    print_table(
        "Events a second under lowest-first", headers, [against_simpy(*case) for case in cases]
    )
    cities = [load_alarms(load_scenario(ring(count, 1_500_000))) for count in (10, 1000)]
    rows = [growth(name, *cities) for name in ("lowest-first", "q-learning", "adaptive")]
    print_table("Time for each event", ["", "10 fragments", "1,000 fragments", "ratio"], rows)
    rates = race({count: crowd(count) for count in (250, 500, 1000)}, 3)
    rows = [
        [f"{n:,}", f"{1e9 / rate:.0f} ns", f"{rates[250] / rate:.2f}x"] for n, rate in rates.items()
    ]
    print_table("adaptive in one short fragment", ["devices", "each rate change", "ratio"], rows)
