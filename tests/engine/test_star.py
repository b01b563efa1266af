"""The simulated world against answers worked out elsewhere."""

import math

import numpy as np
import pytest
from helpers import run, traced
from hypothesis import given
from hypothesis import strategies as st
from placement_oracle import replay

import fogline

MB = 1e6
ONE = {"name": "m", "slots": 1, "bandwidth": "8 Mbit/s"}  # a second for each MB
LINKS = ["shared", "reserved"]

machine_figures = st.fixed_dictionaries(
    {
        "slots": st.integers(1, 4),
        "speed": st.sampled_from([0.5, 1.0, 2.0]),
        "bandwidth": st.sampled_from([4e6, 8e6, 32e6]),
        "boot": st.sampled_from([0.0, 0.5, 3.0]),
        "always_on": st.booleans(),
    }
)
# Quarters are exact in floating point, so that events really do tie.
quarters = st.integers(0, 24).map(lambda n: n / 4)


def declare(machines):
    return [
        {**m, "name": name, "bandwidth": f"{m['bandwidth']} bit/s"} for name, m in machines.items()
    ]


def check_against_simpy(machines, tasks, policy, link, idle_timeout):
    log, figures = run(
        traced(declare(machines), tasks, link=link, idle_timeout=idle_timeout), policy
    )
    records, expected = replay(machines, tasks, log["machine"], link, idle_timeout)
    for key in ("start", "finish"):
        assert log[key].to_list() == pytest.approx([record[key] for record in records], abs=1e-7)
    delays = [record["finish"] - task[0] for record, task in zip(records, tasks, strict=True)]
    expected |= {"mean_delay": np.mean(delays), "p95_delay": np.quantile(delays, 0.95)}
    assert {key: figures[key] for key in expected} == pytest.approx(expected)
    parts = sum(figures[part] for part in ("boot", "upload", "wait", "run"))
    assert parts == pytest.approx(figures["mean_delay"])


@pytest.mark.parametrize("link", LINKS)
@given(
    st.lists(machine_figures, min_size=1, max_size=4),
    st.lists(st.tuples(quarters, quarters, quarters), min_size=1, max_size=40),
    st.sampled_from(["random", "most-allocated", "earliest-finish"]),
    st.sampled_from([0.0, 1.0, 10.0]),
)
def test_equals_simpy_when_events_tie(link, fleet, steps, policy, idle_timeout):
    arrivals = np.cumsum([0.0] + [gap for gap, _, _ in steps[1:]]).tolist()
    tasks = [
        (at, runtime, size * MB) for at, (_, runtime, size) in zip(arrivals, steps, strict=True)
    ]
    check_against_simpy(
        {f"m{n}": m for n, m in enumerate(fleet)}, tasks, policy, link, idle_timeout
    )


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("policy", ["random", "earliest-finish", "tlrl"])
def test_equals_simpy_over_more_than_one_batch(link, policy):
    rng, count = np.random.default_rng(1), 17_000
    machines = {
        f"m{n}": {
            "slots": int(rng.integers(1, 5)),
            "speed": rng.uniform(0.5, 2),
            "bandwidth": rng.uniform(2e6, 5e7),
            "boot": rng.uniform(0, 8),
            "always_on": n == 0,
        }
        for n in range(11)
    }
    arrivals = np.cumsum([0, *rng.exponential(0.7, count - 1)])
    columns = (arrivals, rng.lognormal(0.5, 1, count), rng.uniform(0, 2 * MB, count))
    check_against_simpy(machines, np.array(columns).T.tolist(), policy, link, 5.0)


def erlang_c_wait(servers, rate, mean_runtime):
    load = rate * mean_runtime
    busy = load**servers / math.factorial(servers) / (1 - load / servers)
    waits = busy / (busy + sum(load**k / math.factorial(k) for k in range(servers)))
    return waits * mean_runtime / (servers - load)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(("servers", "rate"), [(1, 0.35), (3, 1.2), (10, 4.25)])
def test_waits_match_erlang_c(link, servers, rate):
    tasks = {"rate": rate, "count": 2_000_000, "size": 0, "runtime": {"exponential": "2 s"}}
    scenario = {"machines": [{"slots": servers, "always_on": True}], "tasks": tasks}
    row = fogline.compare(scenario, "random", seeds=4, set={"placement.link": link}).summary
    assert row["wait"][0] == pytest.approx(erlang_c_wait(servers, rate, 2), rel=0.02)
    assert row["utilisation"][0] == pytest.approx(rate * 2 / servers, rel=0.01)


@pytest.mark.parametrize(
    ("link", "starts", "utilisation"),
    [("shared", [7, 9, 11], 12 / 30), ("reserved", [7, 7, 13], 18 / 34)],
)
def test_three_tasks_by_hand(link, starts, utilisation):
    log, figures = run(traced([ONE | {"slots": 2, "boot": "5 s"}], [(0, 4, 2 * MB)] * 3, link=link))
    assert log["start"].to_list() == starts
    assert log["finish"].to_list() == [start + 4 for start in starts]
    assert figures["utilisation"] == pytest.approx(utilisation)
    assert (figures["boot"], figures["upload"], figures["run"], figures["floor"]) == (5, 2, 4, 6)


@pytest.mark.parametrize(("arrival", "start", "awake"), [(16, 16, 17), (16.5, 21.5, 22)])
def test_a_machine_sleeps_only_after_longer_than_its_timeout(arrival, start, awake):
    log, figures = run(traced([ONE | {"boot": "5 s"}], [(0, 1, 0), (arrival, 1, 0)]))
    assert log["start"].to_list() == [5, start]
    assert figures["machine_hours"] * 3600 == pytest.approx(awake)


def test_an_end_comes_before_an_arrival_at_the_same_instant():
    scenario = traced([ONE | {"count": 2}], [(2 * n, 2, 0) for n in range(20)])
    assert run(scenario, "hybrid")[0]["machine"].n_unique() == 1


def test_an_unused_machine_costs_hours_only_if_it_is_always_on():
    spare = {"name": "spare", "speed": 0.001}
    for always_on, hours in ((False, 1), (True, 2)):
        scenario = traced([ONE, spare | {"always_on": always_on}], [(0, 3600, 0)])
        assert run(scenario, "earliest-finish")[1]["machine_hours"] == hours


def test_the_floor_counts_only_machines_that_may_take_a_task():
    machines = [
        {"name": "near", "bandwidth": "80 Mbit/s"},
        {"name": "quick", "bandwidth": "8 Mbit/s", "speed": 10},
        {"name": "gpu", "bandwidth": "800 Mbit/s", "speed": 100, "kinds": ["paint"]},
    ]
    tasks = [(0, 1, 10 * MB, "read"), (1, 100, MB, "read"), (2, 100, 100 * MB, "paint")]
    assert run(traced(machines, tasks))[1]["floor"] == pytest.approx((2 + 11 + 2) / 3)


def test_the_area_under_machines_awake_is_machine_hours():
    for rate in (1, 60):  # the second overloads the fleet, and runs far past its last arrival
        results = fogline.compare(
            "offloading-paper", "random", seeds=1, set={"tasks.rate": rate}, log=True
        )
        awake, last = results.placement.awake, results.placement.tasks["finish"].max()
        area = np.diff([*awake["time"], last]) @ awake["machines"].to_numpy()
        assert area / 3600 == pytest.approx(results.summary["machine_hours"][0])
        assert 0 < awake["machines"].min() <= awake["machines"].max() <= 100.000001
