"""`adaptive` against the other lending policies, the optimum, and solving afresh at each event.

Usage: python benchmarks/lending_quality.py [SCENARIO ...]
"""

import sys
from pathlib import Path

import numpy as np
from common import print_table

import fogline
from fogline.lending.policies.base import HEURISTICS
from fogline.lending.simulation import Simulation
from fogline.scenario.emergencies import load_alarms
from fogline.scenario.loading import load_scenario

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from lending_oracle import least_unmet

SEED = 7


def afresh_changes(city, events):
    """Rate changes if each instant is solved from nothing, with lenders taken two ways.

    Packed takes as few equal lenders as it can. Spread has equal lenders give equally, as a
    max-min fair solver would.
    """
    adaptive, rng = HEURISTICS["adaptive"], np.random.default_rng(0)
    rows, extra, urgency = (
        np.asarray(events.rows),
        np.full(len(city.names), -1),
        city.priority.copy(),
    )
    peers = np.unique(np.stack([city.fragment, city.priority]), axis=1, return_inverse=True)[1]
    before, changes = (city.rate, city.rate), np.zeros(2)
    for instant in np.split(rows, np.flatnonzero(np.diff(rows["time"])) + 1):
        extra[instant["subject"]], urgency[instant["subject"]] = (
            instant["extra"],
            instant["priority"],
        )
        state = np.zeros((extra >= 0).sum(), rows.dtype)
        state["subject"], state["extra"], state["priority"] = (
            np.flatnonzero(extra >= 0),
            extra[extra >= 0],
            urgency[extra >= 0],
        )
        run = Simulation(
            city, type(events)(state, 0, events.priorities), adaptive, adaptive.new_state(city), rng
        )
        run.step()
        devices, able = run.ledger.devices, (city.rate - city.floor) * city.lends * (extra < 0)
        share = np.bincount(peers, devices["lent"]) / np.maximum(np.bincount(peers, able), 1)
        now = (
            devices["shown"].copy(),
            (city.rate + devices["borrowed"] - share[peers] * able).round(),
        )
        changes += [(a != b).sum() for a, b in zip(now, before, strict=True)]
        before = now
    return changes


def measure(name):
    # The linear program knows no changing capacity, so every policy runs here on a steady one.
    steady = {"fragments.*.capacity": None}
    trained = fogline.train(name, "q-learning", seed=SEED, set=steady)
    together = fogline.compare(
        name, ["adaptive", "lowest-first", trained], seeds=[SEED], set=steady
    ).summary
    alone = fogline.compare(
        name, "adaptive", seeds=[SEED], set=steady | {"lending.cooperate": False}
    ).summary
    alarms = load_alarms(load_scenario(name, steady))
    events = alarms.events(SEED)
    unmet = [*together["unmet"], least_unmet(alarms.city, events.rows), alone["unmet"][0]]
    ours = together["rate_changes"][0]
    afresh = [f"{count:,.0f} ({ours / count:.0%})" for count in afresh_changes(alarms.city, events)]
    return [Path(name).name, *(f"{share:.2%}" for share in unmet), f"{ours:,.0f}", *afresh]


if __name__ == "__main__":
    headers = [
        "",
        "adaptive",
        "lowest-first",
        "trained q-learning",
        "optimum",
        "adaptive, isolated",
    ]
    headers += ["its rate changes", "afresh, packed", "afresh, spread"]
    print_table(
        "Unmet need, and rate changes", headers, map(measure, [*sys.argv[1:], "factory", "storm"])
    )
