import numpy as np
import polars as pl
import pytest
from helpers import run, traced

import fogline
from fogline.learning.search import search
from fogline.placement.policies.adaptive.policy import price_of


def summary(scenario, policy="adaptive", seeds=3, **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return fogline.compare(scenario, policy, seeds=seeds, set=changes).placement.summary.row(
        0, named=True
    )


def test_it_beats_the_papers_figures():
    found = summary("offloading-paper", seeds=10)
    assert found["utilisation"] >= 0.8
    assert found["mean_delay"] <= 10


def test_beta_moves_it_along_the_trade_off():
    found = [
        summary("offloading-paper", placement__beta=beta) for beta in (0, 0.2, 0.4, 0.6, 0.8, 1)
    ]
    assert (np.diff([each["machine_hours"] for each in found]) < 0).all()
    assert (np.diff([each["mean_delay"] for each in found][1:]) > 0).all()


@pytest.mark.parametrize(
    ("key", "seconds"), [("p95_delay", 16), ("p95_delay", 25), ("mean_delay", 11)]
)
def test_it_holds_a_target_through_a_daily_cycle(key, seconds):
    changes = {
        "tasks.count": 170_000,
        "tasks.daily": {"swing": 5},
        "placement.target": {key: seconds},
    }
    result = fogline.compare("offloading-paper", "adaptive", seeds=1, set=changes, log=True)
    assert not result.notes
    delay = pl.col("delay").mean() if key == "mean_delay" else pl.col("delay").quantile(0.95)
    hours = result.placement.tasks.group_by(pl.col("arrival") // 7200).agg(delay, pl.len())
    assert hours.filter(pl.col("len") > 2000)["delay"].to_numpy() == pytest.approx(seconds, rel=0.1)


def test_a_target_that_cannot_be_met_is_reported():
    result = fogline.compare(
        "offloading-paper", "adaptive", seeds=1, set={"placement.target.p95_delay": 5}
    )
    assert "cannot meet the target p95_delay of 5.00 s" in result.notes[0]


def test_it_meets_deadlines_before_it_saves_machines():
    free = run("offloading-paper", "adaptive", set={"placement.beta": 0.9})[0]
    assert (free["delay"] > 17).mean() > 0.2
    assert summary("offloading-paper", placement__beta=0.9, tasks__deadline=17)["missed"] < 0.005


@pytest.mark.parametrize("link", ["shared", "reserved"])
@pytest.mark.parametrize("what", ["bandwidth", "speed"])
def test_it_leaves_a_machine_that_gets_worse_and_notices_its_recovery(link, what):
    steps = {
        "bandwidth": [
            {"at": at, "rate": f"{rate} Mbit/s"} for at, rate in ((0, 40), (2000, 4), (4000, 40))
        ],
        "speed": [{"at": at, "speed": speed} for at, speed in ((0, 1), (2000, 0.1), (4000, 1))],
    }
    machines = [
        {"name": "best", "slots": 4, "bandwidth": "40 Mbit/s", what: steps[what]},
        {"name": "other", "count": 4, "slots": 4, "bandwidth": "10 Mbit/s"},
    ]
    tasks = {"rate": 0.25, "count": 1500, "size": "4 MB", "runtime": 2}
    log, _ = run({"machines": machines, "tasks": tasks, "placement": {"link": link}}, "adaptive")
    shares = [
        (log.filter(pl.col("arrival").is_between(at + 300, at + 1900))["machine"] == "best").mean()
        for at in (0, 2000, 4000)
    ]
    assert min(shares[0], shares[2]) > 0.85
    assert shares[1] < 0.1


@pytest.mark.parametrize("declared", [None, {"runtime": "1 s"}])
def test_it_learns_run_time_from_size_whatever_was_declared(declared):
    # The quick machine is 20 s away and saves half of a run, so it is for runs of over 40 s.
    machines = [{"name": "near"}, {"name": "quick", "speed": 2, "latency": 20}]
    sizes = np.random.default_rng(0).uniform(1, 80, 300)
    scenario = traced(
        machines, [(200 * n, size, size) for n, size in enumerate(sizes)], declared=declared, beta=0
    )
    went_far = (run(scenario, "adaptive")[0]["machine"] == "quick").to_numpy()
    assert (went_far == (sizes > 40))[50:].mean() > 0.93


@pytest.mark.parametrize("rate", [20, 280])
def test_a_shortlist_does_nearly_as_well_as_a_full_scan(rate):
    changes = {"machines__0__count": 2000, "tasks__rate": rate, "tasks__count": 60_000, "seeds": 1}
    short = summary("offloading-paper", **changes)
    full = summary("offloading-paper", placement__full_scan_up_to=2000, **changes)
    assert short["mean_delay"] < 1.03 * full["mean_delay"]
    assert short["machine_hours"] < 1.08 * full["machine_hours"]


def test_tuned_weights_do_better_on_their_site_and_fit_any_fleet():
    fogline.train("offloading-paper", set={"tasks.rate": 15}).save("tuned.policy")
    shipped, tuned = (
        summary("offloading-paper", each, tasks__rate=15) for each in ("adaptive", "tuned.policy")
    )
    cost = [
        each["mean_delay"] + price_of(0.5) * each["machine_hours"] * 3600 / 20_000
        for each in (shipped, tuned)
    ]
    assert cost[1] < cost[0]
    assert summary("city", "tuned.policy", seeds=1)["mean_delay"] < 10


def test_the_search_finds_the_bottom_of_a_bowl():
    bottom = np.array([1.0, -2.0, 0.5])
    found = search(
        lambda rows, _: ((rows - bottom) ** 2).sum(axis=1),
        np.zeros(3),
        0.3,
        40,
        24,
        np.random.default_rng(0),
    )
    assert found == pytest.approx(bottom, abs=0.02)
