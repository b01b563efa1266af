import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import QUICK, traced
from scipy import stats

import fogline
from fogline.results.base import Results
from fogline.results.placement import MEAN_DELAY


def test_every_policy_meets_the_same_tasks_and_each_seed_new_ones():
    tasks = fogline.compare("offloading-paper", seeds=2, set=QUICK, log=True).placement.tasks
    columns = ["policy", "seed", "task", "machine", "arrival", "start", "finish", "delay"]
    assert tasks.columns == [*columns, "kind", "size", "device", "outcome"]
    runs = (pl.col("finish") - pl.col("start")).round(6)
    workloads = tasks.group_by("policy", "seed").agg("arrival", runs).drop("policy").unique()
    assert sorted(workloads["seed"]) == [0, 1]
    assert workloads["arrival"].n_unique() == 2


def test_the_same_bytes_whatever_the_threads():
    for threads in (1, 7):
        result = fogline.compare(
            None, ["all", "random+tlrl"], seeds=3, set=QUICK, log=True, threads=threads
        )
        result.save(str(threads))
        Path(str(threads), "out.json").write_text(json.dumps(result.to_json()))
    written = {path.name: path.read_bytes() for path in Path("1").iterdir()}
    assert {"report.html", "summary.csv", "tasks.parquet"} <= written.keys()
    assert written == {path.name: path.read_bytes() for path in Path("7").iterdir()}


def test_intervals_are_students():
    result = fogline.compare("offloading-paper", "random", seeds=6, set=QUICK)
    delays = result.runs["mean_delay"].to_numpy()
    found = result.to_json()["placement"]["policies"]["random"]
    assert found["mean_delay"] == pytest.approx(delays.mean())
    expected = stats.t.interval(0.95, 5, delays.mean(), stats.sem(delays))
    assert found["intervals"]["mean_delay"] == pytest.approx(expected)


class Race(Results):
    measures, contested = (MEAN_DELAY,), {"mean_delay": "Best"}


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        # Seeds differ far more than the policies, but b loses on each.
        ([10, 50, 90], [11, 51.1, 90.9], "Best: a, by 1.00 ±0.25 s over b. That is real (95%)."),
        ([10, 11, 15], [12, 10, 13], "Best: b, by 0.333 ±5.171 s over a. That may be chance"),
        ([3, 3], [5, 5], "Best: a, by 2.00 s over b. Every seed gives the same."),
        ([3], [5], "One seed cannot tell"),
        ([3, 4], [3, 4], "Best: a and b, tied."),
    ],
)
def test_verdicts(a, b, verdict):
    rows = [
        (name, seed, float(x)) for name, xs in (("a", a), ("b", b)) for seed, x in enumerate(xs)
    ]
    (said,) = Race(
        pl.DataFrame(rows, ["policy", "seed", "mean_delay"], orient="row"), None
    ).verdicts()
    assert verdict in said


@pytest.mark.parametrize(("link", "carried"), [("shared", 2), ("reserved", 8 / 3)])
def test_a_warning_comes_just_where_queues_begin_to_grow(link, carried):
    def outcome(load, count):
        tasks = {"rate": carried * load, "count": count, "size": "1 MB", "runtime": "2 s"}
        scenario = {"machines": [{"count": 2, "slots": 4, "bandwidth": "8 Mbit/s"}], "tasks": tasks}
        return fogline.compare(scenario, "earliest-finish", seeds=1, set={"placement.link": link})

    for load in (0.9, 1.1):
        short, long = outcome(load, 20_000), outcome(load, 80_000)
        assert long.placement.load == pytest.approx(load, rel=0.02)
        grows = long.summary["mean_delay"][0] > 2 * short.summary["mean_delay"][0]
        assert grows == any("can carry" in note for note in long.notes) == (load > 1)


def test_one_overloaded_kind_is_enough_for_the_warning():
    machines = [{"name": "gpu", "kinds": ["paint"]}, {"name": "pc", "slots": 99, "kinds": ["read"]}]
    scenario = traced(machines, [(n, 4, 0, ["paint", "read"][n % 2]) for n in range(2000)])
    assert fogline.compare(scenario, "random", seeds=1).placement.load == pytest.approx(2, rel=0.01)


def test_a_kind_that_no_machine_takes_is_named():
    with pytest.raises(fogline.InputError, match='none takes tasks of the kind "read"'):
        fogline.compare(traced([{"kinds": ["paint"]}], [(0, 1, 0, "read")]))


def test_a_name_never_becomes_a_formula():
    fogline.train(policy="tlrl", set=QUICK).save("=1+1.policy")
    fogline.compare(None, "=1+1.policy", seeds=1, set=QUICK).save("out")
    assert pl.read_csv("out/summary.csv")["policy"].to_list() == ["'=1+1.policy"]


def test_a_failed_save_leaves_the_earlier_results_whole(monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    fogline.compare(None, "random", seeds=1, set=QUICK, log=True).save("out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    monkeypatch.setattr(pl.DataFrame, "write_parquet", full_disk)
    with pytest.raises(fogline.InputError, match="No space left"):
        fogline.compare(None, "hybrid", seeds=1, set=QUICK, log=True).save("out")
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_the_report_draws_offline_and_keeps_names_as_text(browser):
    name = "<img src=x onerror=alert(1)><b>p.policy"
    fogline.train(policy="tlrl", set=QUICK).save(name)
    result = fogline.compare(None, [name, "dqn", "earliest-finish"], seeds=2, set=QUICK)
    result.write_report("report.html")
    page, trouble = browser.new_page(offline=True), []
    for event in ("pageerror", "dialog", "requestfailed"):
        page.on(event, lambda what: trouble.append(what))
    page.goto(Path("report.html").absolute().as_uri())
    page.wait_for_selector("body[data-drawn]")
    titles = page.locator("figcaption strong").all_inner_texts()
    assert titles[:5] == [
        *("Delay against machine-hours", "Delay distributions", "Where the delay went"),
        *("Machines awake over time", "Delay while learning"),
    ]
    assert all(chart.locator(".trace").count() for chart in page.locator(".chart").all())
    assert name in page.locator("td").all_inner_texts()
    assert name in page.locator(".legendtext").all_text_contents()
    points = page.evaluate("document.querySelector('.chart').data.slice(0, 3).map(t => t.y[0])")
    np.testing.assert_allclose(points, result.summary["mean_delay"], rtol=1e-5)
    assert trouble == []


def test_claims_follow_what_was_measured():
    def verdicts(**changes):
        settings = {"placement.learning.train_tasks": 1000, "tasks.count": 1000} | changes
        claims = fogline.reproduce("offloading", seeds=[1], set=settings).claims
        return [claim.reproduced for claim in claims]

    as_published, crippled = verdicts(), verdicts(**{"placement.idle_timeout": "1 h"})
    assert (as_published[0], as_published[1], as_published[3]) == (True, False, True)
    assert (crippled[0], crippled[3]) == (False, False)


@pytest.mark.parametrize(
    ("machines", "kinds", "rate", "load"),
    [
        ([{"kinds": "a"}, {"kinds": ["a", "b"]}, {"kinds": "b"}], [(0, 1), (0, 1)], 3.8, 3.8 / 3),
        # Each kind suits one machine, though a typical task would overload both.
        ([{"speed": 10, "bandwidth": "1 Mbit/s"}, {}], [(0, 5), ("10 MB", 0.1)], 1, 0.232),
    ],
)
def test_the_load_is_that_of_the_best_sharing(machines, kinds, rate, load):
    kinds = [
        {"name": n, "size": size, "runtime": t} for n, (size, t) in zip("ab", kinds, strict=True)
    ]
    machines = [each | {"name": str(n)} for n, each in enumerate(machines)]
    scenario = {"machines": machines, "tasks": {"rate": rate, "kinds": kinds}}
    assert fogline.compare(scenario, "random", seeds=2).placement.load == pytest.approx(
        load, rel=0.03
    )


def test_numpy_values_and_nested_settings_are_taken():
    changes = {"machines.0.count": np.int64(4), "tasks": {"count": np.int32(50)}}
    result = fogline.compare(
        "offloading-paper", np.array(["random"]), seeds=np.int64(2), set=changes
    )
    assert (result.placement.machines, result.placement.count, result.runs.height) == (4, 50, 2)


def test_a_policy_is_never_saved_over_another_kind_of_file():
    Path("site.toml").write_text("# mine")
    trained = fogline.train(policy="tlrl", set=QUICK)
    with pytest.raises(fogline.InputError, match="not a policy file"):
        trained.save("site.toml")
    for _ in range(2):
        trained.save("again.policy")
