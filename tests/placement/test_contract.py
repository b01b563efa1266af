"""What every policy must do."""

import numpy as np
import polars as pl
import pytest
from helpers import run, traced

from fogline.study.entrants import names

MACHINES = [
    {
        "name": "pc",
        "count": 5,
        "slots": 2,
        "bandwidth": {"uniform": ["8 Mbit/s", "50 Mbit/s"]},
        "boot": 2,
    },
    {"name": "gpu", "count": 2, "slots": 3, "speed": 4, "kinds": ["paint"]},
    {"name": "pi", "count": 3, "speed": 0.5, "kinds": ["ping", "paint"], "always_on": True},
]
TAKES = {"pc": {"ping", "paint", "read"}, "gpu": {"paint"}, "pi": {"ping", "paint"}}
LEARNING = {"explore_tasks": 100}

pytestmark = pytest.mark.parametrize("policy", names("placement"))


def some_tasks(count=500):
    rng = np.random.default_rng(3)
    columns = (
        np.cumsum([0, *rng.exponential(0.4, count - 1)]).tolist(),
        rng.lognormal(1, 1, count).tolist(),
        rng.uniform(0, 2e6, count).tolist(),
        rng.choice(["ping", "paint", "read"], count).tolist(),
    )
    return [list(task) for task in zip(*columns, strict=True)]


@pytest.mark.parametrize("link", ["shared", "reserved"])
def test_places_each_task_once_where_it_may_run(policy, link):
    tasks = some_tasks()
    log, figures = run(traced(MACHINES, tasks, link=link), policy)
    assert log["task"].to_list() == list(range(len(tasks)))
    assert log["arrival"].to_list() == [task[0] for task in tasks]
    for machine, task in zip(log["machine"], tasks, strict=True):
        assert task[3] in TAKES[machine.split("-")[0]]
    assert figures["mean_delay"] >= figures["floor"]
    assert 0 < figures["utilisation"] <= 1
    if link == "shared":  # under the other model a small upload may overtake a large one
        assert log.select(pl.col("start").diff().over("machine").min()).item() >= 0


def test_is_the_same_for_the_same_seed(policy):
    scenario = traced(MACHINES, some_tasks(), learning=LEARNING)
    assert run(scenario, policy, 5)[0].equals(run(scenario, policy, 5)[0])
    assert not run(scenario, policy, 5)[0]["finish"].equals(run(scenario, policy, 6)[0]["finish"])


@pytest.mark.parametrize("link", ["shared", "reserved"])
@pytest.mark.parametrize("factor", [0.2, 30])
def test_cannot_peek_at_a_run_time(policy, link, factor):
    tasks = some_tasks()
    before, _ = run(traced(MACHINES, tasks, link=link, learning=LEARNING), policy)
    for number in sorted(range(120, 400), key=lambda n: -tasks[n][1])[:4]:
        changed = [list(task) for task in tasks]
        changed[number][1] *= factor
        after, _ = run(traced(MACHINES, changed, link=link, learning=LEARNING), policy)
        assert before["finish"][number] != after["finish"][number]
        blind = before["arrival"] < min(before["finish"][number], after["finish"][number])
        assert blind.sum() > number + 1
        assert before["machine"].filter(blind).equals(after["machine"].filter(blind))


def test_cannot_peek_at_later_tasks(policy):
    tasks = some_tasks()
    whole, _ = run(traced(MACHINES, tasks, learning=LEARNING), policy)
    part, _ = run(traced(MACHINES, tasks[:300], learning=LEARNING), policy)
    assert whole["machine"].head(300).equals(part["machine"])


def test_copes_with_one_machine_and_empty_tasks(policy):
    log, figures = run(traced([{"name": "only"}], [(0, 0, 0)] * 50), policy)
    assert log["machine"].unique().to_list() == ["only"]
    assert (figures["mean_delay"], figures["p95_delay"], figures["machine_hours"]) == (0, 0, 0)
