"""Tasks a second on the paper's fleet: fogline against SimPy and a plain Python loop.

fogline is timed through `fogline.compare`, from reading the scenario and drawing the tasks to its
tables. The peers get their tasks ready-made.
"""

from functools import partial
from unittest.mock import patch

from common import print_table, race, use_one_core

use_one_core()

from placement_peers import in_plain_python, in_simpy

import fogline
from fogline.scenario.loading import load_scenario
from fogline.scenario.site import draw_site
from fogline.scenario.traces import load_workload
from fogline.scenario.truth import Truth

SEED, PEER_TASKS, OUR_TASKS = 7, 100_000, 5_000_000


def ours(policy, rate, count, **more):
    changes = {"tasks.rate": rate, "tasks.count": count, **more}
    return fogline.compare("offloading-paper", policy, seeds=[SEED], set=changes, threads=1)


def peer_inputs(rate):
    scenario = load_scenario("offloading-paper", {"tasks.rate": rate, "tasks.count": PEER_TASKS})
    workload = load_workload(scenario.tasks)
    site = draw_site(scenario, workload.kinds, SEED)
    tasks = [
        task
        for batch in workload.batches(SEED)
        for task in zip(
            batch.arrival.tolist(), batch.size.tolist(), batch.runtime.tolist(), strict=True
        )
    ]
    return site, tasks


def measure(policy, rate):
    site, tasks = peer_inputs(rate)
    small = ours(policy, rate, PEER_TASKS)
    tolerance = 0.03 if policy == "random" else 1e-6  # random draws differ
    for peer in (in_simpy, in_plain_python):
        for key, value in peer(policy, site, tasks).items():
            assert abs(small.summary[key][0] / value - 1) < tolerance, (peer.__name__, key)
    rates = race(
        {
            "fogline": (OUR_TASKS, partial(ours, policy, rate, OUR_TASKS)),
            "simpy": (PEER_TASKS, partial(in_simpy, policy, site, tasks)),
            "python": (PEER_TASKS, partial(in_plain_python, policy, site, tasks)),
        }
    )
    ratios = (f"{rates['fogline'] / rates[peer]:.0f}x" for peer in ("simpy", "python"))
    return [policy, f"{small.placement.load:.0%}", *(f"{r:,.0f}" for r in rates.values()), *ratios]


def measure_adaptive(rate):
    """On the paper's fleet, and on a hundred times as many machines at the same load."""
    large, count = {"machines.0.count": 10_000}, 1_000_000
    rates = race(
        {
            "small": (count, partial(ours, "adaptive", rate, count)),
            "large": (count, partial(ours, "adaptive", 100 * rate, count, **large)),
            "simpy": (PEER_TASKS, partial(in_simpy, "random", *peer_inputs(1))),
        },
        rounds=3,
    )
    short, full = (
        ours(
            "adaptive", 100 * rate, 200_000, **large, **{"placement.full_scan_up_to": most}
        ).summary
        for most in (256, 10_000)
    )
    gaps = (f"{short[key][0] / full[key][0] - 1:+.1%}" for key in ("mean_delay", "machine_hours"))
    ratios = (f"{rates['small'] / rates[other]:.1f}x" for other in ("simpy", "large"))
    return [f"{rate:.3g}/s", f"{rates['small']:,.0f}", *ratios, *gaps]


def measure_general(policy, rate):
    """The loop that has every feature, with none of them turned on, against the plain one."""

    def general():
        with patch.object(Truth, "is_plain", False):
            ours(policy, rate, OUR_TASKS)

    plain = partial(ours, policy, rate, OUR_TASKS)
    rates = race({"plain": (OUR_TASKS, plain), "general": (OUR_TASKS, general)})
    ratio = f"{rates['plain'] / rates['general']:.2f}x"
    return [policy, f"{rate:.3g}/s", *(f"{each:,.0f}" for each in rates.values()), ratio]


if __name__ == "__main__":
    busy = 0.8 / ours("random", 1, PEER_TASKS).placement.load
    cases = [("random", 1), ("earliest-finish", 1), ("earliest-finish", busy)]
    headers = ["policy", "load", "fogline", "SimPy", "plain Python", "vs SimPy", "vs Python"]
    print_table("Tasks a second, on one core", headers, [measure(*case) for case in cases])
    headers = ["policy", "rate", "plain", "general", "its cost"]
    print_table("The two loops", headers, [measure_general(*case) for case in cases])
    headers = ["rate", "tasks a second", "vs SimPy's random", "cost at 10,000", "delay", "hours"]
    print_table(
        "adaptive, and its shortlist against a full scan", headers, map(measure_adaptive, (1, busy))
    )
