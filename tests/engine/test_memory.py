"""Memory, assets, shared processors, rejection and money, against independent answers."""

import math
from pathlib import Path

import gymnasium
import memory_oracle
import numpy as np
import polars as pl
import pytest
from helpers import run, traced
from hypothesis import given, settings
from hypothesis import strategies as st

import fogline
from fogline import kit

GB = 1e9
COLUMNS = ("arrival", "runtime", "asset", "slots", "memory", "size")
MAPPED = {"columns": {"slots": "slots", "memory": "memory"}, "units": {"memory": "B"}}
MODELS = [{"match": "*", "memory": "8 GB", "load": "20 s"}]
HEAVY = {"lognormal": {"mean": 1, "sigma": 1.2}}


def with_models(machines, tasks, assets=MODELS, declared=None, **placement):
    placement = {"idle_timeout": 1000} | placement
    return traced(machines, tasks, COLUMNS, declared, **placement) | {"assets": assets}


def boxes(*names, **keys):
    return [{"name": name, "memory": "16 GB"} | keys for name in names]


@settings(max_examples=30)
@given(st.integers(0, 10_000), st.sampled_from(["random", "warm-first", "earliest-finish"]))
def test_each_task_equals_a_simpy_model(seed, policy):
    rng, count = np.random.default_rng(seed), 250
    machines = [
        {
            "slots": int(rng.integers(1, 5)) if n else 4,
            "speed": rng.uniform(0.5, 2),
            "bandwidth": float(rng.integers(10, 100) * 1e6),
            "memory": float(rng.integers(6, 20) if n else 12) * GB,
            "boot": rng.uniform(0, 3),
        }
        for n in range(rng.integers(1, 5))
    ]
    assets = {f"a{n}": (rng.integers(0, 9) * GB, rng.uniform(0, 6)) for n in range(7)}
    gaps = rng.exponential(rng.uniform(1, 5), count) + 30 * (rng.random(count) < 0.03)
    tasks = list(
        zip(
            gaps.cumsum().tolist(),
            rng.exponential(2, count).tolist(),
            rng.choice(["", *assets], count).tolist(),
            rng.choice([1, 1, 1, 2, 4], count).tolist(),
            (rng.integers(0, 5, count) * GB).tolist(),
            rng.integers(1, 2e6, count).tolist(),
            strict=True,
        )
    )
    entries = [
        each
        | {
            "name": f"{n}",
            "bandwidth": f"{each['bandwidth']} bit/s",
            "memory": f"{each['memory']} B",
        }
        for n, each in enumerate(machines)
    ]
    declared = [
        {"name": k, "memory": f"{size} B", "load": load} for k, (size, load) in assets.items()
    ]
    log, figures = run(with_models(entries, tasks, declared, MAPPED, idle_timeout=8), policy)
    placed = [
        (arrival, int(machine), size, runtime, asset, slots, memory)
        for (arrival, machine), (_, runtime, asset, slots, memory, size) in zip(
            log["arrival", "machine"].rows(), tasks, strict=True
        )
    ]
    start, finish, cold = zip(*memory_oracle.play(machines, assets, 8, placed), strict=True)
    assert log["start"].to_list() == pytest.approx(start) and log[
        "finish"
    ].to_list() == pytest.approx(finish)
    assert log["cold"].to_list() == list(cold) and figures["cold_starts"] == pytest.approx(
        np.mean(cold)
    )


def test_the_forecast_is_exact_where_a_machine_runs_one_task_at_a_time():
    rng, predicted = np.random.default_rng(3), []
    tasks = [(4.0 * n, 5, f"m{rng.integers(9)}") for n in range(300)]

    @fogline.placement_policy(compiled=False)
    def noting(fleet, task):
        machine = task.number * 7 % 5 % 3
        predicted.append(kit.predicted_delay(fleet, machine, task))
        return machine

    machines = [
        *boxes("a"),
        *boxes("b", memory="24 GB", speed=2),
        *boxes("c", memory="48 GB", boot=3),
    ]
    assets = [MODELS[0] | {"load": 4.3}]
    log, figures = run(with_models(machines, tasks, assets, {"runtime": 5, "size": "1 MB"}), noting)
    assert predicted == pytest.approx(log["delay"].to_list()) and 0.3 < figures["cold_starts"] < 0.8
    assert figures["wait"] > 1


def test_the_forecast_is_exact_for_tasks_of_several_slots_and_their_memory():
    rng, predicted = np.random.default_rng(4), []
    tasks = [
        (1.15 * n, 5, "", int(rng.integers(1, 7)), rng.integers(0, 9) * GB) for n in range(300)
    ]

    @fogline.placement_policy(compiled=False)
    def noting(fleet, task):
        predicted.append(kit.predicted_delay(fleet, task.number % 3, task))
        return task.number % 3

    log, figures = run(
        with_models(boxes(*"abc", slots=8), tasks, [], MAPPED | {"runtime": 5}), noting
    )
    assert predicted == pytest.approx(log["delay"].to_list()) and figures["wait"] > 1


@pytest.mark.parametrize("load", [0.3, 0.7])
def test_a_shared_processor_matches_m_g_1_ps(load):
    """Whatever the distribution, a task of size x takes x ÷ (1 − load) on average."""
    tasks = {"rate": load, "count": 400_000, "runtime": HEAVY}
    document = {"machines": [{"discipline": "shared", "always_on": True}], "tasks": tasks}
    log, figures = run(document)
    runtime = fogline.tasks(document)["runtime"]
    assert figures["mean_delay"] == pytest.approx(1 / (1 - load), rel=0.04)
    assert figures["utilisation"] == pytest.approx(load, rel=0.02) and figures["wait"] < 1e-9
    short = log["delay"].filter(runtime < 0.3).sum() / runtime.filter(runtime < 0.3).sum()
    assert short == pytest.approx(1 / (1 - load), rel=0.04)


def test_sharing_by_hand_with_several_slots_and_a_change_of_speed():
    """From 2 s four slots are asked of two, so each task gets half; and from 4 s of twice the speed."""
    speed = [{"at": 0, "speed": 1}, {"at": 4, "speed": 2}]
    machine = {"discipline": "shared", "slots": 2, "speed": speed}
    tasks = [(0.0, 10, "", 1, 0), (2.0, 3, "", 2, 0), (2.0, 2, "", 1, 0)]
    log, _ = run(with_models([machine], tasks, [], MAPPED))
    assert log["finish"].to_list() == pytest.approx([8.25, 5.75, 5])


@pytest.mark.parametrize(("slots", "offered"), [(1, 0.5), (5, 4), (20, 22)])
def test_rejection_matches_erlang_b(slots, offered):
    tasks = {"rate": offered, "count": 300_000, "runtime": HEAVY}
    log, figures = run({"machines": [{"slots": slots, "max_waiting": 0}], "tasks": tasks})
    terms = [offered**n / math.factorial(n) for n in range(slots + 1)]
    assert figures["rejected"] == pytest.approx(terms[-1] / sum(terms), rel=0.03)
    assert figures["rejected"] == (log["outcome"] == "rejected").mean() and figures["wait"] < 1e-9


@pytest.mark.parametrize("policy", ["earliest-finish", "adaptive"])
def test_a_full_queue_rejects_and_the_forecast_knows(policy):
    machines = [
        {"name": "fast", "speed": 100, "max_waiting": 2},
        {"name": "slow", "max_waiting": 0},
    ]
    log, _ = run(traced(machines, [(0.0, 100)] * 5, declared={"runtime": 100}), policy)
    assert log["machine"].to_list()[:4] == ["fast"] * 3 + ["slow"]
    assert log["outcome"].to_list() == ["finished"] * 4 + ["rejected"]


@pytest.mark.parametrize("policy", ["earliest-finish", "fastest-free", "adaptive"])
def test_a_speed_for_a_kind_counts_in_the_run_the_choice_and_the_floor(policy):
    machines = [{"name": "cpu", "speed": 2}, {"name": "gpu", "speed_for": {"Detect": 20}}]
    tasks = [(100.0 * n, 10, 0, kind) for n, kind in enumerate(["detect", "zip"] * 3)]
    log, figures = run(traced(machines, tasks, beta=0), policy)
    assert log["machine", "delay"].rows() == [("gpu", 0.5), ("cpu", 5)] * 3
    assert figures["floor"] == pytest.approx(2.75)


def test_cost_is_the_price_of_awake_time_and_adaptive_minds_it():
    machines = [
        {"name": "dear", "price": "$36/h", "speed": 1.05},
        {"name": "cheap", "price": "0.06/min"},
    ]
    document = traced(machines, [(0.0, 90), (1000.0, 90)], declared={"runtime": 90})
    assert run(document, "round-robin")[1]["cost"] == pytest.approx(
        (90 / 1.05 + 10) / 100 + 90 / 1000
    )
    assert run(document, "adaptive")[0]["machine"].to_list() == ["cheap"] * 2


@pytest.mark.parametrize(
    ("gap", "outage", "cold"), [(50, "", False), (200, "", True), (50, "a,30,40", True)]
)
def test_sleep_or_a_failure_empties_the_memory(gap, outage, cold):
    document = with_models(boxes("a"), [(0.0, 1, "m"), (float(gap), 1, "m")], idle_timeout=100)
    if outage:
        Path("outages.csv").write_text(f"machine,start,end\n{outage}\n")
        document["outages"] = {"file": "outages.csv", "detection": 1}
    assert run(document)[0]["cold"].to_list() == [True, cold]


def test_kubernetes_scores_the_mean_of_slots_and_memory():
    """Left on each, with the task counted in: 75% and 20%, 50% and 90%, and 90% but no memory at all."""
    machines = [
        {"name": "slots", "slots": 4, "memory": "5 GB"},
        {"name": "memory", "slots": 2, "memory": "40 GB"},
        {"name": "small", "slots": 10, "memory": "3 GB"},
    ]
    document = with_models(machines, [(0.0, 9, "", 1, 4 * GB)], [], MAPPED)
    assert run(document, "least-allocated")[0]["machine"][0] == "memory"
    assert run(document, "most-allocated")[0]["machine"][0] == "slots"


def test_warm_first_goes_to_a_holder_only_while_it_has_a_free_slot():
    tasks = [(0.0, 1, "x"), (1.0, 1, "y"), (50.0, 5, "y"), (60.0, 9, "y"), (61.0, 1, "y")]
    log, _ = run(with_models([*boxes("fast", speed=1.5), *boxes("slow")], tasks), "warm-first")
    assert log["machine"].to_list() == ["fast", "slow", "slow", "slow", "fast"]


def test_bounded_hash_keeps_an_asset_in_one_place_until_that_is_a_quarter_over_the_mean():
    calm = [(100.0 * n, 1, f"m{n % 20}") for n in range(60)]
    log, _ = run(with_models(boxes(*"abcd"), [*calm, *[(7000.0, 1, "m0")] * 80]), "bounded-hash")
    homes = log[:60].group_by("asset").agg(pl.col("machine").unique())["machine"]
    assert homes.list.len().max() == 1 and log[:60]["machine"].n_unique() > 2
    assert log[60:]["machine"].value_counts()["count"].max() == 25


@pytest.mark.parametrize("compiled", [True, False])
def test_a_policy_loads_ahead_and_sees_what_is_held(compiled):
    @fogline.placement_policy(compiled=compiled)
    def mirror(fleet, task):
        if kit.holds(fleet, 1, task.asset) and kit.free_memory(fleet, 1) == fleet.memory[1] - 8e9:
            return 1 if kit.load_time(fleet, 1, task) == 0 else -1
        kit.load_ahead(fleet, 1, task.asset)
        return 0

    log, figures = run(
        with_models(boxes("a", "b", boot=5), [(0.0, 1, "m"), (10.0, 1, "m")]), mirror
    )
    assert log["machine", "start", "load", "cold"].rows() == [
        ("a", 25, 20, True),
        ("b", 25, 15, True),
    ]
    assert figures["machine_hours"] * 3600 == pytest.approx(2 * 26)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(("bound", "start"), [(0, 10), (25, 40), (1000, 200)])
def test_a_policy_chooses_the_next_task_but_passes_none_over_for_too_long(compiled, bound, start):
    """It needs no assets. The large task is first passed at 10 s."""
    small_first = fogline.placement_policy(
        goes_next=lambda fleet, task: task.size, compiled=compiled
    )
    tasks = [(0.0, 10, 0), (1.0, 10, 1), *[(2.0, 10, 0)] * 19]
    log, _ = run(traced([{}], tasks, max_passed_over=bound), small_first(lambda fleet, task: 0))
    assert log["start"][1] == pytest.approx(start)


def test_adaptive_runs_tasks_of_one_asset_together_and_loads_the_next_meanwhile():
    tasks = [(float(n), 30, "xyz"[n % 3]) for n in range(9)]
    document = with_models(boxes("a"), tasks, max_passed_over="1 h")
    assert run(document, "earliest-finish")[0]["finish"].max() == 9 * 50
    assert run(document, "adaptive")[0]["finish"].max() <= 9 * 30 + 2 * 20


@pytest.mark.parametrize("policy", ["earliest-finish", "adaptive"])
def test_load_times_that_were_not_declared_are_learned(policy):
    """Pairs come 2 s apart. The second should wait for the first if its load is slow, and else not."""
    tasks = [
        (1000.0 * n + lag, 4, name, seconds)
        for n, (name, seconds) in enumerate([("slow", 60), ("quick", 0.5)] * 4)
        for lag in (0, 200, 202)
    ]
    declared = {"columns": {"load": "load"}, "runtime": 4}
    document = traced(
        boxes("a", "b"), tasks, (*COLUMNS[:3], "load"), declared, idle_timeout=300, beta=0
    )
    log, _ = run(document | {"assets": [{"match": "*", "memory": "1 GB"}]}, policy)
    assert log["delay"][-4] <= 6 and log["delay"][-1] <= 4.5


def test_a_rich_observation_shows_the_memory():
    document = with_models(
        boxes("a", "b"), [(0.0, 5, "m"), (100.0, 5, "m")], declared={"runtime": 5}
    )
    env = gymnasium.make("fogline/Placement-v0", scenario=document, observation="rich")
    env.reset(seed=0)
    seen = env.step(0)[0].reshape(2, -1)
    assert seen[:, 6:].ravel() == pytest.approx([1, 0, 0.5, 0, 20 / 25, 1])


def test_an_export_replays_alike_and_the_report_shows_loading():
    changes = {"tasks.count": 500}
    results = fogline.compare("gpus", "adaptive", seeds=1, set=changes, log=True)
    fogline.tasks("gpus", set=changes).write_csv("tasks.csv")
    document = results.document
    kinds = [{key: each[key] for key in ("name", "runtime")} for each in document["tasks"]["kinds"]]
    tasks = {"file": "tasks.csv", "kinds": kinds}
    again, _ = run(document | {"tasks": tasks}, "adaptive")
    assert again["machine", "asset", "cold"].equals(
        results.placement.tasks["machine", "asset", "cold"]
    )
    (chart,) = (each for title, each in results.figures().items() if "delay went" in title.lower())
    assert "load" in [bar.name for bar in chart.data]


def test_memory_slots_and_load_are_read_only_when_mapped():
    document = traced([{}], [(0.0, 5, "x", 64, "lots")] * 2, COLUMNS)
    assert run(document)[0]["finish"].to_list() == [5, 10]


@pytest.mark.parametrize(
    ("tasks", "assets", "message"),
    [
        (
            [(0.0, 1, "m", 1, 0), (1.0, 1, "m", 1, 9 * GB)],
            MODELS,
            r'task 1 .* 17.0 GB .* asset "m"',
        ),
        ([(0.0, 1, "", 3, 0)], [], "task 0 .* 3 slots"),
        ([(0.0, 1, "lama", 1, 0)], [{"name": "llama", "load": 1}], 'Did you mean "llama"'),
        ([(0.0, 1, "m", 1, 0)], [{"name": "m"}], "has no `load`"),
        ([(0.0, 1, "m", 1, 0)], [{"load": 1}], "either a `name`"),
    ],
)
def test_what_cannot_run_is_named_before_the_run(tasks, assets, message):
    with pytest.raises(fogline.InputError, match=message):
        run(with_models(boxes("a", slots=2), tasks, assets, MAPPED))


def test_a_price_needs_its_unit():
    with pytest.raises(fogline.InputError, match=r'price.*"0.40/h"'):
        run(traced([{"price": 0.4}], [(0.0, 1)]))


@pytest.mark.parametrize("policy", ["round-robin", "adaptive"])
def test_a_load_takes_its_tasks_time_or_else_its_assets_even_when_made_ahead(policy):
    tasks = [(0.0, 1, "m", 2.0), (1000.0, 1, "m", None), (2000.0, 1, "m", 50.0)]
    document = traced(boxes("a"), tasks, (*COLUMNS[:3], "load"), {"columns": {"load": "load"}})
    assert run(document | {"assets": MODELS}, policy)[0]["load"].to_list() == [2, 20, 50]
