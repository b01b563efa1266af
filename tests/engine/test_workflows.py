"""Workflows, against the HEFT paper, a plain HEFT, SimGrid and cases that are worked by hand."""

from pathlib import Path

import gymnasium
import numpy as np
import polars as pl
import pytest
from helpers import traced
from workflow_cases import PAPER_EDGES, PAPER_TIMES, plain_heft, random_steps, with_units

import fogline
from fogline import kit

WIDE = {"bandwidth": "1000 Tbit/s", "always_on": True}
MEGABYTE = {"bandwidth": "8 Mbit/s", "always_on": True}  # a second


def flow(machines, steps, arrivals=(0,), kind=None, **sections):
    kinds = [{"name": "flow", "steps": with_units(steps)} | (kind or {})]
    rows = [(time, "flow") for time in arrivals]
    return traced(machines, rows, ("arrival", "kind"), {"kinds": kinds}) | sections


def play(scenario, policy="earliest-finish", seed=0):
    results = fogline.compare(scenario, policy, seeds=[seed], log=True).placement
    return results.steps, results.runs.row(0, named=True) | results.facts


def times(steps):
    return {
        row[0]: row[1:]
        for row in steps.select("step", "machine", pl.col("start", "finish").round(6)).rows()
    }


def test_heft_gives_the_schedule_of_its_paper():
    """A unit of the paper's communication is a latency here, since its links never contend."""
    steps = [
        {
            "name": f"n{n}",
            "runtime": 1,
            "after": {f"n{a}": size * 1e6 for a, b, size in PAPER_EDGES if b == n},
        }
        for n in range(1, 11)
    ]
    machines = [
        MEGABYTE
        | {
            "name": f"p{m + 1}",
            "speed_for": {f"n{n + 1}": 1 / row[m] for n, row in enumerate(PAPER_TIMES)},
        }
        for m in range(3)
    ]
    assert fogline.Plans(flow(machines, steps)).of("heft").select(
        "step", "machine", pl.col("start", "finish").round(6)
    ).sort("start", "step").rows() == [
        *(("n1", "p3", 0, 9), ("n3", "p3", 9, 28), ("n4", "p2", 18, 26), ("n6", "p2", 26, 42)),
        *(("n2", "p1", 27, 40), ("n5", "p3", 28, 38), ("n7", "p3", 38, 49), ("n9", "p2", 56, 68)),
        *(("n8", "p1", 57, 62), ("n10", "p2", 73, 80)),
    ]


@pytest.mark.parametrize("seed", range(6))
def test_heft_equals_a_plain_one(seed):
    rng = np.random.default_rng(seed)
    steps, speeds, rates = random_steps(rng, 40), rng.uniform(0.5, 3, 4), rng.integers(8, 80, 4)
    machines = [
        {"name": f"m{m}", "speed": speeds[m], "bandwidth": f"{rates[m]} Mbit/s", "always_on": True}
        for m in range(4)
    ]
    expected, found = (
        plain_heft(steps, speeds, rates * 1e6 / 8),
        fogline.Plans(flow(machines, steps)).of("heft"),
    )
    for step, machine, start in found.select("step", "machine", "start").rows():
        assert (machine, start) == (f"m{expected[step][0]}", pytest.approx(expected[step][1]))
    assert len(found) == 40


POLICIES = ["heft", "min-min", "adaptive", "earliest-finish", "random"]


@pytest.mark.parametrize("policy", POLICIES)
def test_one_slot_gives_the_sum_and_endless_slots_the_critical_path(policy):
    steps, ends = random_steps(np.random.default_rng(1), 30), {}
    for step in steps:
        ends[step["name"]] = step["runtime"] + max(
            (ends[each] for each in step["after"]), default=0
        )
    _, figures = play(flow([WIDE], steps), policy)
    assert figures["mean_delay"] == pytest.approx(sum(step["runtime"] for step in steps))
    _, figures = play(flow([WIDE | {"count": 3, "slots": 30}], steps), policy)
    assert figures["mean_delay"] == pytest.approx(max(ends.values()))
    assert figures["floor"] == figures["run"] == pytest.approx(max(ends.values()))


@pytest.mark.parametrize("seed", range(5))
def test_a_fixed_plan_equals_simgrid_step_by_step(seed, simgrid):
    rng = np.random.default_rng(seed)
    steps, speeds, rates = random_steps(rng, 40), rng.uniform(0.5, 3, 4), rng.integers(8, 80, 4)
    machines = [
        {"name": f"m{m}", "speed": speeds[m], "bandwidth": f"{rates[m]} Mbit/s", "always_on": True}
        for m in range(4)
    ]
    plan = {step["name"]: int(rng.integers(4)) for step in steps}
    case = {
        "steps": steps,
        "plan": plan,
        "speeds": speeds.tolist(),
        "rates": (rates * 1e6 / 8).tolist(),
    }
    found, figures = play(
        flow(machines, steps, kind={"plan": {s: f"m{m}" for s, m in plan.items()}}), "plan"
    )
    finishes = dict(found.select("step", "finish").rows()) | {"": figures["mean_delay"]}
    assert finishes == pytest.approx(simgrid("simgrid_plan.py", case), rel=1e-6)


def two(**more):
    return [MEGABYTE | {"name": name} | more for name in "ab"]


def test_a_file_crosses_once_and_costs_nothing_where_it_was_made():
    steps = [
        {"name": "make", "runtime": 1, "size": "1 MB", "result_size": "2 MB", "pin": "a"},
        {"name": "near", "runtime": 1, "after": "make", "pin": "a"},
        {"name": "far", "runtime": 1, "after": "make", "pin": "b"},
        {
            "name": "again",
            "runtime": 1,
            "after": ["make", "far"],
            "pin": "b",
            "result_size": "3 MB",
        },
    ]
    found, figures = play(flow(two(), steps))
    assert times(found) == {
        "make": ("a", 1, 2),
        "near": ("a", 2, 3),
        "far": ("b", 4, 5),
        "again": ("b", 5, 6),
    }
    assert [
        figures[key] for key in ("mean_delay", "bytes_moved", "upload", "run", "reply", "wait")
    ] == pytest.approx([9, 6e6, 3, 3, 3, 0])
    assert found.filter("critical")["step"].to_list() == ["make", "far", "again"]


def test_files_set_out_early_only_for_a_step_that_is_planned():
    steps = [
        {"name": "first", "runtime": 5, "pin": "a"},
        {"name": "second", "runtime": 1, "after": "first", "size": "3 MB", "pin": "b"},
    ]
    assert play(flow(two(), steps), "heft")[1]["mean_delay"] == pytest.approx(6)
    assert play(flow(two(), steps), "round-robin")[1]["mean_delay"] == pytest.approx(9)


TRACK = [
    {"name": "motion", "runtime": 0.1, "size": "2 MB", "pin": "source"},
    {"name": "detect", "runtime": 1, "after": {"motion": "200 kB"}, "chance": 0.2},
    {"name": "track", "runtime": 0.5, "after": {"detect": "1 kB"}},
]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_step_runs_by_its_chance_and_only_what_it_reads_crosses_the_devices_link(policy):
    devices = [{"name": "cam", "sends": 1, "speed": 0.5, "bandwidth": "1.6 Mbit/s"}]
    scenario = flow([WIDE], TRACK, range(0, 10_000, 10), devices=devices)
    found, figures = play(scenario, "always-offload" if policy == "adaptive" else policy)
    counts = dict(found["step"].value_counts().rows())
    assert counts["motion"] == 1000 and 160 < counts["detect"] == counts["track"] < 240
    assert figures["mean_delay"] == pytest.approx(0.2 + 2.5 * counts["detect"] / 1000)
    assert set(found.filter(step="motion")["machine"]) == {"cam"}


def test_a_device_may_keep_a_whole_workflow():
    devices = [{"name": "cam", "sends": 1, "speed": 2}]
    steps = [TRACK[0], TRACK[1] | {"chance": 1}, TRACK[2] | {"pin": "a"}]
    found, _ = play(flow(two(), steps, devices=devices), "local")
    assert times(found) == {
        "motion": ("cam", 0, 0.05),
        "detect": ("cam", 0.05, 0.55),
        "track": ("a", 0.551, 1.051),
    }


@pytest.mark.parametrize("policy", POLICIES)
def test_a_failed_machines_files_are_made_again(policy):
    Path("down.csv").write_text("machine,start,end\na,4,20\n")
    steps = [
        {"name": "first", "runtime": 1, "pin": "a"},
        {"name": "second", "runtime": 1, "after": {"first": "1 MB"}, "pin": "a"},
        {"name": "third", "runtime": 1, "after": {"second": "5 MB"}, "pin": "b"},
    ]
    found, figures = play(flow(two(), steps, outages={"file": "down.csv", "detection": 1}), policy)
    assert found["step"].to_list() == ["first", "second", "first", "second", "third"]
    assert figures["mean_delay"] == pytest.approx(28)


def test_a_workflow_may_be_all_transfer():
    assert (
        play(flow([MEGABYTE], [{"name": "x", "runtime": 0, "size": "2 MB"}]))[1]["mean_delay"] == 2
    )


def test_a_deadline_drops_the_whole_and_frees_what_it_held():
    steps = [{"name": name, "runtime": 3, "size": "1 MB"} for name in "xyz"]
    scenario = flow([MEGABYTE], steps, [0, 7], {"deadline": 7}, placement={"on_deadline": "drop"})
    found, figures = play(scenario)
    assert figures["dropped"] == 1 and found["start"].to_list() == pytest.approx([3, 10])


def test_a_transfer_wakes_its_machines_and_keeps_them_awake():
    steps = [
        {"name": "first", "runtime": 1, "pin": "a"},
        {"name": "second", "runtime": 1, "after": {"first": "30 MB"}, "pin": "b"},
    ]
    found, figures = play(flow(two(always_on=False, boot=2), steps, placement={"idle_timeout": 1}))
    assert times(found) == {"first": ("a", 2, 3), "second": ("b", 35, 36)}
    assert figures["machine_hours"] * 3600 == pytest.approx(36 + 33)


def test_steps_load_assets_and_have_speeds_of_their_own():
    steps = [
        {"name": "decode", "runtime": 1},
        {"name": "detect", "runtime": 10, "after": "decode", "asset": "net"},
    ]
    machines = [
        WIDE | {"name": "cpu", "speed": 2},
        WIDE | {"name": "gpu", "speed_for": {"detect": 20}},
    ]
    for policy in ("heft", "adaptive", "earliest-finish"):
        found, figures = play(
            flow(machines, steps, [0, 50], assets=[{"name": "net", "load": 3}]), policy
        )
        assert found["machine"].to_list() == ["cpu", "gpu"] * 2
        assert (figures["mean_delay"], figures["cold_starts"]) == pytest.approx((2.5, 0.5))


def test_one_step_crosses_a_network_as_a_plain_task_does():
    scenario = {
        "network": {
            "tree": [{"name": "top"}, {"name": "cell", "count": 3}],
            "latency": 0.01,
            "bandwidth": "10 Mbit/s",
        },
        "machines": [{"at": "*", "latency": 0.002}],
        "devices": [{"count": 5, "sends": 1, "bandwidth": "20 Mbit/s"}],
        "movement": {"model": "nomads", "stay": 3},
        "tasks": {
            "rate": 3,
            "count": 300,
            "size": {"exponential": "200 kB"},
            "result_size": "100 kB",
        },
    }
    delays = [
        fogline.compare(
            scenario,
            "cloud-only",
            seeds=1,
            set={"tasks.kinds": [kind], "devices.0.bandwidth": None},
        ).summary["mean_delay"][0]
        for kind in ({"runtime": 0.2}, {"steps": [{"name": "only", "runtime": 0.2}]})
    ]
    assert delays[0] == pytest.approx(delays[1])


def test_noise_sets_true_run_times_apart_from_those_that_policies_see():
    @fogline.placement_policy
    def nosy(fleet, task):
        return 0 if task.estimate == 2 and abs(kit.transfer_time(fleet, 0, task) - 1) < 0.01 else 1

    steps = [{"name": "only", "runtime": 2, "size": "1 MB"}]
    found, _ = play(flow([MEGABYTE], steps, range(0, 30_000, 30), {"noise": 0.5}), nosy)
    runs = found["finish"] - found["start"]
    assert (runs.mean(), runs.log().std()) == pytest.approx((2, 0.5), rel=0.06)


def test_adaptive_counts_the_contention_that_heft_does_not():
    steps = [{"name": "split", "runtime": 1}]
    steps += [{"name": f"part-{n}", "runtime": 3, "after": {"split": "2 MB"}} for n in range(12)]
    steps += [{"name": "join", "runtime": 1, "after": {f"part-{n}": "2 MB" for n in range(12)}}]
    scenario = flow([MEGABYTE | {"count": 12}], steps)
    assert (
        play(scenario, "adaptive")[1]["mean_delay"] < 0.8 * play(scenario, "heft")[1]["mean_delay"]
    )


def test_adaptive_mends_its_plan_when_a_machine_proves_slow():
    steps = [{"name": f"part-{n}", "runtime": 1} for n in range(40)]
    slowing = {
        "speed": [
            {"at": 0, "speed": 1},
            {"at": 2, "speed": 0.1},
            {"at": 500, "speed": 1},
            {"at": 1e6, "speed": 1},
        ]
    }
    scenario = flow([WIDE | {"name": "a"}, WIDE | {"name": "b"} | slowing], steps)
    assert (
        play(scenario, "adaptive")[1]["mean_delay"] < 0.4 * play(scenario, "heft")[1]["mean_delay"]
    )


def test_a_search_plays_plans_of_its_own():
    steps = [
        {"name": "x", "runtime": 1},
        {"name": "y", "runtime": 2},
        {"name": "z", "runtime": 4, "after": "x"},
    ]
    plans = fogline.Plans(flow(two(), steps))
    assert (plans.steps, plans.machines) == (["x", "y", "z"], ["a", "b"])
    assert plans.play({"x": "a", "y": "a", "z": "b"})["mean_delay"] == 5
    assert plans.play({"z": "b", "y": "a", "x": "a"})["mean_delay"] == 7
    assert plans.play(plans.of("heft"))["mean_delay"] == 5
    with pytest.raises(fogline.InputError, match=r"no machine for the step .y."):
        plans.play({"x": "a", "z": "b"})


def test_an_agent_places_each_step():
    env = gymnasium.make(
        "fogline/Placement-v0",
        scenario=flow(two(), [TRACK[0], TRACK[1] | {"chance": 1}, TRACK[2]], [0, 9]),
    )
    env.reset(seed=0)
    assert [any(env.step(0)[2:4]) for _ in range(4)] == [False, False, False, True]
