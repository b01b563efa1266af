"""Devices that only offload, and the rules for deadlines and urgent tasks, against answers by hand."""

from pathlib import Path

import gymnasium
import numpy as np
import polars as pl
import pytest
from helpers import command, run, traced

import fogline

MB = 1e6
COLUMNS = ("arrival", "device", "size", "runtime")
LINKED = [{"name": "cam", "bandwidth": "8 Mbit/s"}, {"name": "wired"}]


def offloading(devices, tasks, machines=({"bandwidth": "80 Mbit/s"},), declared=None, **placement):
    return traced(list(machines), tasks, COLUMNS, declared, **placement) | {"devices": devices}


def generated(count=4, sends="2/s", **tasks):
    return {
        "machines": [{"slots": 64}],
        "devices": [{"name": "cam", "count": count, "sends": sends}],
        "tasks": {"runtime": 1, "duration": 100} | tasks,
    }


def test_a_link_of_its_own_carries_one_transfer_at_a_time_each_way():
    """The camera's link takes 1 MB/s, and the machine's 10 MB/s. Each answer has 2 MB."""
    tasks = [(0.0, "cam", MB, 0.5), (0.0, "cam", MB, 0.5), (10.0, "wired", MB, 0.5)]
    document = offloading(LINKED, tasks, declared={"result_size": "2 MB"})
    results = fogline.compare(document, "round-robin", seeds=1, log=True)
    log = results.placement.tasks
    assert [half.decision for half in results.halves] == ["placement"]
    assert log["start"].to_list() == pytest.approx([1.1, 2.1, 10.1])
    assert log["finish"].to_list() == pytest.approx([3.8, 5.8, 10.8])
    assert log["device"].to_list() == ["cam", "cam", "wired"]
    by_device = results.placement.by_device
    assert dict(by_device["device", "mean_delay"].rows()) == pytest.approx(
        {"cam": 4.8, "wired": 0.8}
    )


@pytest.mark.parametrize("compiled", [True, False])
def test_a_policy_sees_where_a_task_came_from(compiled):
    @fogline.placement_policy(compiled=compiled)
    def nearest(fleet, task):
        return task.device

    tasks = [(float(n), name, 0, 1) for n, name in enumerate(["wired", "cam", "wired"])]
    log, _ = run(offloading(LINKED, tasks, [{"name": "a"}, {"name": "b"}]), nearest)
    assert log["machine"].to_list() == ["b", "a", "b"]


@pytest.mark.parametrize("count", [1, 5, 20])
def test_the_load_grows_with_the_devices(count):
    log, _ = run(generated(count))
    assert len(log) == pytest.approx(200 * count, abs=4 * (200 * count) ** 0.5)
    assert log["device"].n_unique() == count and 95 < log["arrival"].max() < 100


def test_periodic_devices_keep_their_beats_apart():
    log, _ = run(generated(arrivals="periodic"))
    beats = [times["arrival"].to_numpy() for times in log.partition_by("device")]
    assert [len(each) for each in beats] == [200] * 4
    assert np.diff(beats) == pytest.approx(0.5) and len({each[0] for each in beats}) == 4


def test_a_warm_up_is_played_but_not_counted():
    document = generated(1, "1/s", arrivals="periodic", runtime=2) | {"machines": [{}]}
    whole, _ = run(document)
    log, figures = run(document, set={"tasks.warm_up": 40})
    assert log.equals(whole.filter(pl.col("arrival") >= 40))
    assert figures["mean_delay"] == pytest.approx(2 + (40 + 99) / 2)
    assert figures["machine_hours"] * 3600 == pytest.approx(whole["finish"].max() - 40)


def test_a_task_on_its_device_is_dropped_at_its_deadline():
    """The second starts at 4 s, and is cut off at 6 s. That leaves the third just its 4 s."""
    tasks = [(0.0, "phone", 0, 4), (1.0, "phone", 0, 4), (5.0, "phone", 0, 4)]
    phone = [{"name": "phone", "speed": 1}]
    document = offloading(phone, tasks, declared={"deadline": 5}, on_deadline="drop")
    log, figures = run(document, "local")
    assert log["finish"].to_list() == [4, None, 10]
    assert log["outcome"].to_list() == ["finished", "dropped", "finished"]
    assert figures["dropped"] == figures["missed"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("link", ["bandwidth", "rate"])
def test_a_dropped_task_frees_its_uplink(link):
    """Every other task is too large to make it, and would hold up all the rest for good."""
    tasks = [(2.0 * n, "cam", (100 if n % 2 else 0.5) * MB, 0.1) for n in range(100)]
    cam = [{"name": "cam", link: "8 Mbit/s"}]
    _, figures = run(offloading(cam, tasks, declared={"deadline": 2}, on_deadline="drop"))
    assert figures["dropped"] == 0.5 and figures["mean_delay"] == pytest.approx(0.65)


@pytest.mark.parametrize("link", ["shared", "reserved"])
def test_an_urgent_task_goes_ahead_of_those_that_wait_but_interrupts_none(link):
    Path("alarms.csv").write_text("device,start,end\ngate,3,50\n")
    devices = [{"name": name, "rate": "1 Gbit/s"} for name in ("cam", "gate")]
    tasks = [(0.0, "cam", 0, 10), (1.0, "cam", 0, 10), (4.0, "gate", 0, 1), (5.0, "gate", 0, 1)]
    document = offloading(devices, tasks, link=link) | {"emergencies": {"file": "alarms.csv"}}
    log = fogline.compare(document, "none+round-robin", seeds=1, log=True).joint.tasks
    assert log["finish"].to_list() == [10, 22, 11, 12]


def test_an_urgent_task_is_sent_where_it_would_finish_first_by_going_ahead():
    Path("alarms.csv").write_text("device,start,end\ngate,0,50\n")
    machines = [
        {"name": "queue", "kinds": ["short", "clip"]},
        {"name": "long", "kinds": ["long", "clip"]},
    ]
    tasks = [(0.0, "cam", "short", 2)] * 10 + [(0.0, "cam", "long", 9), (1.0, "gate", "clip", 1)]
    tasks = [(*task, task[-1]) for task in tasks]
    document = traced(machines, tasks, ("arrival", "device", "kind", "runtime", "estimate")) | {
        "devices": [{"name": name, "rate": "1 Gbit/s"} for name in ("cam", "gate")],
        "emergencies": {"file": "alarms.csv"},
    }
    log = fogline.compare(document, "none+earliest-finish", seeds=1, log=True).joint.tasks
    assert log["machine", "finish"].row(-1) == ("queue", 3)


@pytest.mark.parametrize(
    ("reward", "paid"), [(None, [1 / (1 + 4), 1 / (1 + 6)]), (lambda f, t, delay: -delay, [-4, -6])]
)
def test_the_choice_of_side_is_paid_by_what_came_of_it(reward, paid):
    """Each task is declared to take a second, so the forecast has the device right both times."""
    tasks = [(0.0, "phone", 0, 4, 1), (100.0, "phone", 0, 6, 1)]
    document = traced([{"speed": 0.5}], tasks, (*COLUMNS, "estimate"))
    document["devices"] = [{"name": "phone", "speed": 1}]
    env = gymnasium.make("fogline/Placement-v0", scenario=document, reward=reward)
    env.reset(seed=0)
    assert [env.step(2)[1] for _ in tasks] == pytest.approx(paid)


def test_results_by_kind_agree_with_the_log_and_reach_the_report():
    kinds = [{"name": "<b>", "runtime": 1}, {"name": "slow", "runtime": 9, "deadline": 5}]
    document = generated(2, "0.5/s", kinds=kinds)
    results = fogline.compare(document, ["random", "adaptive"], seeds=2, log=True)
    log, table = results.placement.tasks, results.placement.by_kind
    for row in table.iter_rows(named=True):
        its = log.filter(policy=row["policy"], kind=row["kind"])
        assert (row["tasks"], row["mean_delay"]) == pytest.approx(
            (len(its) / 2, its["delay"].mean())
        )
        assert row["missed"] == (row["kind"] == "slow")
    results.save("out")
    page = Path("out/report.html").read_text()
    assert len(table) == 4 and "&lt;b&gt;" in page and "cam-2" in page


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("tasks.count=5", "Give one"),
        ("tasks.warm_up=100", "shorter than `duration`"),
        ("devices.cam.floor=1 Mbit/s", "rate: is missing"),
        ("devices.cam.sends=0", "give"),
    ],
)
def test_a_mistake_is_named(change, message):
    Path("s.toml").write_text(
        '[[machines]]\n[[devices]]\nname = "cam"\nsends = "1/s"\n[tasks]\nruntime = 1\nduration = 100'
    )
    done = command("compare", "s.toml", "--set", change)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
