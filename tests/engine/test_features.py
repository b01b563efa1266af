"""Drift, replies, energy, deadlines and outages: by hand, and by their invariants."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import read, run, traced
from hypothesis import given
from hypothesis import strategies as st

import fogline
from fogline.scenario.loading import load_scenario
from fogline.study.entrants import names

MB = 1e6
ONE = {"name": "m", "bandwidth": "8 Mbit/s"}
LINKS = ["shared", "reserved"]
WITH_DEADLINE = ("arrival", "runtime", "size", "deadline")


def link(text, **keys):
    Path("link.txt").write_text(text)
    return {"file": "link.txt", **keys}


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("0.0\t8\n1.0\t0\n2.0\t0\n3.0\t16\n", {}),
        ("Bus 57\ntime (s);rate (kbit/s)\n5;8000,0\n6;0\n\n7;0\n8;16000\n", {}),
        ("8,Mbits/sec\n0,bits/sec\n0.0,Kbits/sec\n16000,Kbits/sec\n", {}),
        ("rate,time\n8,0\n0,1\n0,2\n16,3\n", {"unit": "Mbit/s"}),
        ("# time(ms) rateKbps\n0 8000\n1000 0\n2000 0\n3000 16000\n", {}),
        ("t,bytes_per_second\n0,1e6\n1,0\n2,0\n3,2e6\n", {}),
        ("1\n0\n0\n2\n", {"unit": "MB/s"}),
        ("4 Mbps\n0 Mbps\n0 Mbps\n8 Mbps\n", {"scale": 2}),
    ],
    ids=range(8),
)
def test_a_link_follows_its_trace_through_gaps_and_loops(text, keys):
    # 1 MB in the first second, nothing for two, and 2 MB in the fourth.
    tasks = [(0, 0, MB), (9.5, 0, MB), (20.5, 0, 7 * MB), (40, 0, 3 * MB), (49, 0, 0)]
    log, _ = run(traced([{"bandwidth": link(text, **keys)}], tasks))
    assert log["start"].to_list() == pytest.approx([1, 11.5, 31.25, 44, 49])


@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=20), st.integers(0, 99), st.integers(1, 60)
)
def test_a_packet_trace_carries_a_packet_at_each_stamp(gaps, start, packets):
    stamps = np.cumsum([1, *gaps])
    machines = [{"bandwidth": link("\n".join(map(str, stamps)))}]
    log, _ = run(traced(machines, [(0, 0, 0), (start / 1000, 0, 1500 * packets - 1)]))
    chances = np.concatenate([stamps + loop * stamps[-1] for loop in range(200)])
    last = chances[chances > start][packets - 1]
    assert last - 1 < log["start"][1] * 1000 <= last


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 5\n2 x y\n", "line 2"),
        ("0 ?\n1 5\n", "line 1"),
        ("time,rate\n0,5\n", "names no unit"),
        ("1 5\n1 6\n", "line 2.*not later"),
        ("0.5\n0.7\n", "line 1.*give their unit"),
        ("5,Mb\n", "line 1.*bits or bytes"),
        ("0 0\n1 0\n", "never above zero"),
        ("nothing\n", "found no rates"),
    ],
    ids=range(8),
)
def test_a_bad_link_trace_is_named(text, message):
    with pytest.raises(fogline.InputError, match=f"link.txt.*{message}"):
        load_scenario("city", {"machines.0.bandwidth": link(text)})


def test_a_fragments_capacity_follows_a_trace():
    Path("alarms.csv").write_text("device,start,end\ncam,0,3.5\n")
    scenario = {
        "fragments": [{"name": "f", "capacity": link("0 6\n1 0\n")}],
        "devices": [{"name": "cam", "rate": "4 Mbit/s"}],
        "emergencies": {"file": "alarms.csv"},
    }
    rates = fogline.compare(scenario, "adaptive", seeds=1, log=True).lending.rates
    assert rates.select("time", pl.col("rate") / MB).rows() == [
        (0, 4),
        (0, 6),
        (1, 0),
        (2, 6),
        (3, 0),
    ]


def test_a_speed_changes_in_the_middle_of_a_run():
    speed = [{"at": 0, "speed": 2}, {"at": 3, "speed": 0.5}]
    assert run(traced([{"speed": speed}], [(0, 8, 0)]))[0]["finish"][0] == 7


def test_a_reply_adds_to_the_delay_but_holds_no_slot():
    scenario = traced(
        [ONE | {"latency": "250 ms"}], [(0, 2, MB)] * 2, declared={"result_size": "500 kB"}
    )
    log, figures = run(scenario)
    assert log.select("start", "finish").rows() == [(1, 3.75), (3, 5.75)]
    assert (figures["reply"], figures["floor"], figures["mean_delay"]) == (0.75, 3.75, 4.75)


@pytest.mark.parametrize("policy", ["earliest-finish", "adaptive"])
def test_a_far_machine_is_passed_over(policy):
    machines = [{"name": "far", "speed": 2, "latency": "3 s"}, {"name": "near"}]
    assert run(traced(machines, [(0, 1, 0)]), policy)[0]["machine"][0] == "near"


def test_energy_is_idle_watts_awake_and_more_for_each_held_slot():
    machine = {"slots": 4, "idle_watts": 100, "busy_watts": "500 W", "boot": "1 h"}
    _, figures = run(traced([machine], [(0, 3600, 0), (0, 7200, 0)]))
    assert figures["energy_kwh"] == pytest.approx(0.1 * 3 + 0.4 * 3 / 4)


def test_deadlines_are_counted_or_late_tasks_dropped():
    tasks = [(0, 10, 0, 4), (1, 2, 0, 2), (2, 2, 0, 9), (3, 1, 0, None), (20, 2, 0, 2)]
    log, figures = run(traced([ONE], tasks, WITH_DEADLINE))
    assert (log["finish"].to_list(), figures["missed"]) == ([10, 12, 14, 15, 22], 0.6)
    scenario = traced([ONE], tasks, WITH_DEADLINE, on_deadline="drop")
    log, figures = run(scenario)
    assert log["finish"].to_list() == [None, None, 6, 7, 22]
    assert (figures["dropped"], figures["mean_delay"]) == (0.4, pytest.approx(10 / 3))
    result = fogline.compare(scenario, ["random", "hybrid"], seeds=1)
    assert "dropped" in result.page().sections[0].grid.headers
    assert "random (40.0% dropped)" in result.placement.verdicts()[0]


def test_a_dropped_upload_frees_the_link_and_all_may_be_dropped():
    scenario = traced(
        [ONE | {"slots": 2}], [(0, 1, 9 * MB, 2), (0, 1, MB, 9)], WITH_DEADLINE, on_deadline="drop"
    )
    assert run(scenario)[0]["finish"].to_list() == [None, 4]
    result = fogline.compare(
        traced([ONE], [(0, 5, 0, 1)], WITH_DEADLINE, on_deadline="drop"), seeds=2
    )
    result.write_report("report.html")
    figures = result.to_json()["placement"]["policies"]["adaptive"]
    assert (figures["dropped"], figures["mean_delay"]) == (1, None)


def outages(text, **keys):
    Path("outages.csv").write_text(text)
    return {"outages": {"file": "outages.csv", "detection": 3, **keys}}


def test_tasks_of_a_failed_machine_are_uploaded_again_once_it_is_noticed():
    machines = [ONE | {"name": "a"}, ONE | {"name": "b", "speed": 0.1, "slots": 9}]
    scenario = traced(
        machines, [(0, 4, MB), (2.5, 0.4, MB), (20, 1, MB), (40, 1, MB)], declared={"runtime": 4}
    )
    log, figures = run(scenario | outages("machine,start,end\na,2,30\n"), "earliest-finish")
    # The second task goes to a, whose failure is noticed only at 5 s.
    assert log.select("machine", "start", "delay").rows() == [
        ("b", 6, 46),
        ("b", 7, 8.5),
        ("b", 21, 11),
        ("a", 41, 2),
    ]
    assert figures["retries"] == 2


def test_with_no_machine_up_tasks_wait_for_one():
    scenario = traced([ONE | {"boot": 1}], [(0, 9, MB), (6, 1, MB)])
    log, figures = run(scenario | outages("machine,time,state\nm,2,fault_start\nm,50,fault_end\n"))
    assert log["finish"].to_list() == [61, 62]
    assert figures["machine_hours"] * 3600 == pytest.approx(5 + 12)


def test_an_outage_log_names_the_fleets_machines_unless_told_otherwise():
    scenario, text = traced([ONE], [(0, 9, 0)]), "machine,start,end\nx7,2,10\ny8,3,90\n"
    with pytest.raises(fogline.InputError, match=r'line 2: machine: "x7".*any_names'):
        run(scenario | outages(text))
    assert run(scenario | outages(text, any_names=True))[0]["finish"][0] == 19


@pytest.mark.parametrize("policy", names("placement"))
@pytest.mark.parametrize(("model", "on_deadline"), [("shared", "drop"), ("reserved", "finish")])
def test_no_task_is_lost_or_counted_twice(policy, model, on_deadline):
    machines = [
        {"name": "lte", "count": 3, "slots": 2, "bandwidth": link("0 9\n2 0\n3 20\n"), "boot": 2},
        {"name": "gpu", "slots": 3, "speed": 4, "kinds": ["a"], "latency": 0.2, "always_on": True},
    ]
    kinds = [{"name": "a", "deadline": 15}, {"name": "b"}]
    scenario = {
        "machines": machines,
        "tasks": {
            "rate": 0.5,
            "count": 3000,
            "size": "1 MB",
            "runtime": {"exponential": 3},
            "kinds": kinds,
        },
        "outages": {"every": 150, "lasts": {"exponential": 40}, "detection": 5},
        "placement": {"link": model, "on_deadline": on_deadline, "learning": {"train_tasks": 600}},
    }
    log, figures = run(scenario, policy)
    done = log.drop_nulls("finish")
    assert (log["arrival"].diff().drop_nulls() > 0).all()
    assert figures["retries"] > 50
    assert 1 - done.height / 3000 == pytest.approx(figures.get("dropped", 0))
    assert done["delay"].mean() == pytest.approx(figures["mean_delay"])
    assert (done["arrival"] < done["start"]).all()
    for (machine,), tasks in done.group_by("machine"):
        ends = np.sort(tasks["finish"] - 0.2 * (machine == "gpu") - 1e-9)
        running = np.arange(1, len(ends) + 1) - np.searchsorted(ends, np.sort(tasks["start"]))
        assert running.max() <= (3 if machine == "gpu" else 2)


@pytest.mark.parametrize("model", LINKS)
def test_the_rough_loop_equals_the_plain_one_where_nothing_is_rough(model):
    changes = {"placement.link": model, "tasks.count": 3000, "tasks.rate": 9}
    plain, figures = run("city", "earliest-finish", set=changes)
    rough, more = run("city", "earliest-finish", set=changes | {"tasks.deadline": "1 d"})
    assert plain.equals(rough)
    assert more == pytest.approx(figures | {"missed": 0})


def test_an_estimate_column_guides_the_choice():
    machines = [
        {"name": "near", "slots": 9},
        {"name": "quick", "speed": 2, "bandwidth": "1 Mbit/s"},
    ]
    scenario = traced(
        machines, [(0, 5, MB, 50), (0, 5, MB, 2)], ("arrival", "runtime", "size", "estimate")
    )
    assert run(scenario, "earliest-finish")[0]["machine"].to_list() == ["quick", "near"]


def test_raycloudsims_task_sets_need_no_mapping():
    text = "TaskName,GenerationTime,TaskID,TaskSize,CyclesPerBit,TransBitRate,DDL\nt0,0.5,0,80,500.0,20,30\n"
    task = read(text, clock="2 GHz").row(0, named=True)
    assert (task["size"], task["runtime"], task["deadline"]) == (10_000, 0.02, 30)


@pytest.mark.parametrize(
    ("rows", "finish"),
    [
        ("m,1,fault_start m,5,fault_start m,8,fault_end m,30,fault_end", 39),
        ("m,1,down m,5,down m,8,up m,30,up", 17),
        ("m,1,down", 109),
        ("m,1,up", 9),
    ],
)
def test_faults_nest_and_states_do_not(rows, finish):
    text = "\n".join(["machine,time,state", *rows.split()])
    scenario = traced([ONE], [(0, 9, 0), (100, 1, 0)])
    assert run(scenario | outages(text))[0]["finish"][0] == finish
    with pytest.raises(fogline.InputError, match="neither on nor off"):
        run(scenario | outages("machine,time,state\nm,1,on\n"))
