"""No file is misread in silence: order, units, windows, and the line that says what was read."""

import json
import logging
import random
from pathlib import Path

import gymnasium
import polars as pl
import pytest
from helpers import command, read
from hypothesis import given
from hypothesis import strategies as st

import fogline

# The pump only blips, and the door is open twice, for 60 s. Once it shuts and opens again at once.
SIGNALS = [
    *((0, "pump", state) for state in ("on", "off")),
    (100, "door", "on"),
    *((130, "door", state) for state in ("off", "on")),
    (160, "door", "off"),
    *((7200, "pump", state) for state in ("on", "off")),
    (9000, "door", "on"),
    (9060, "door", "off"),
]


def spells(rows, **keys):
    pl.DataFrame(rows, ["time", "device", "state"], orient="row").write_csv("alarms.csv")
    devices = [{"match": "*", "rate": "1 Mbit/s"}]
    scenario = {"devices": devices, "emergencies": {"file": "alarms.csv", **keys}}
    return sorted(fogline.emergencies(scenario).rows())


@pytest.mark.parametrize(
    "rows",
    [
        SIGNALS,
        SIGNALS[::-1],
        sorted(SIGNALS, key=lambda row: row[1])[::-1],
        [SIGNALS[n] for n in (8, 4, 0, 7, 2, 9, 3, 6, 5, 1)],
    ],
    ids=["oldest first", "newest first", "by device, newest first", "shuffled"],
)
def test_rows_of_one_instant_are_put_in_their_true_order(rows):
    assert spells(rows) == [("door", 0, 60), ("door", 8900, 8960)]


def test_rows_that_neither_run_one_way_nor_take_turns_are_asked_about():
    rows = [
        (t, "x", state) for t, state in ((5, "on"), (1, "on"), (9, "off"), (2, "on"), (5, "off"))
    ]
    with pytest.raises(fogline.InputError, match=r"line 2: time: .* order = "):
        spells(rows)


def test_a_spreadsheets_sort_that_turns_times_but_not_ties_is_asked_about():
    rows = sorted(SIGNALS, key=lambda row: -row[0])
    with pytest.raises(fogline.InputError, match="which came last"):
        spells(rows)
    assert spells(rows, order="oldest first") == spells(SIGNALS)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=12))
def test_a_log_read_backwards_gives_the_same(steps):
    rows, now, is_on = [(0, "x", "on"), (1, "x", "off")], 2, [False] * 3
    for gap, device in steps:
        now, is_on[device] = now + gap, not is_on[device]
        rows.append((now, f"d{device}", "on" if is_on[device] else "off"))
    assert spells(rows[::-1]) == spells(rows) == spells(rows, order="oldest first")


def test_a_trace_that_runs_newest_first_is_the_same_trace():
    lines = ["0,5,b", "0,1,a", "7,2,c", "7,3,a", "9,4,b"]
    clean = read("\n".join(["arrival,runtime,kind", *lines]))
    assert read("\n".join(["arrival,runtime,kind", *lines[::-1]])).equals(clean)


def test_a_clock_change_or_midnight_is_noticed_newest_first_too():
    times = ["01:50", "02:10", "02:50", "02:05", "02:55", "03:10", "03:20"]
    lines = "\n".join(["arrival,runtime", *(f"2026-10-25 {time},1" for time in times[::-1])])
    with pytest.raises(fogline.InputError, match="clock change"):
        read(lines)
    assert read(lines, timezone="Europe/Berlin")["arrival"][-1] == 2.5 * 3600
    with pytest.raises(fogline.InputError, match="next day"):
        read("arrival,runtime\n00:10:00,1\n00:05:00,1\n23:55:00,1\n23:50:00,1")


@pytest.mark.parametrize(("heading", "units"), [("arrival", {"arrival": "ms"}), ("at (ms)", {})])
def test_where_times_are_not_seconds_a_bare_run_time_is_asked_about(heading, units):
    content, keys = f"{heading},elapsed\n0,900\n800,910", {"arrival": heading, "runtime": "elapsed"}
    with pytest.raises(fogline.InputError, match=r'"elapsed" is not given.* runtime = "ms"'):
        read(content, columns=keys, units=units)
    assert read(content, columns=keys, units=units | {"runtime": "ms"})["runtime"][0] == 0.9
    assert read(content, columns=keys, units=units | {"runtime": "s"})["runtime"][0] == 900


def test_every_command_says_what_it_read():
    Path("t.csv").write_text("arrival,size,runtime\n0,4000,1\n15000,4200,3")
    Path("s.toml").write_text('[[machines]]\n[tasks]\nfile = "t.csv"')
    line = "t.csv: read 2 tasks over 4.17 hours, with a mean size of 4.10 kB and a mean run time of 2.00 s."
    for words in (
        "compare s.toml --policy random --out out",
        "sweep s.toml --vary machines.0.slots=1,2 --policy random",
        "train s.toml --policy q-table --set placement.learning.train_tasks=4",
        "export s.toml --tasks u.csv",
    ):
        assert command(*words.split()).stderr.count(line) == 1
    assert line in Path("out/report.html").read_text("utf-8")
    assert json.loads(Path("out/results.json").read_text())["read"] == [line]
    assert line in repr(fogline.compare("s.toml", "random"))


def test_logs_and_link_traces_say_what_they_were_read_as():
    Path("link.txt").write_text("0 2\n10 4")
    Path("down.csv").write_text("machine,start,end\nmachine,0,30\nmachine,100,110")
    Path("alarms.csv").write_text("device,start,end\ndevice,0,600")
    scenario = {
        "machines": [{"bandwidth": {"file": "link.txt"}}],
        "tasks": {"rate": 1, "count": 200, "runtime": 0.1, "size": "1 kB"},
        "outages": {"file": "down.csv"},
        "devices": [{"rate": "1 Mbit/s"}],
        "emergencies": {"file": "alarms.csv"},
    }
    assert fogline.compare(scenario, "random", seeds=1).readings == [
        "down.csv: read 2 rows of outages over 110 seconds, with a mean length of 20.0 seconds.",
        "link.txt: read 2 rows over 20.0 seconds, at a mean rate of 3.00 Mbit/s.",
        "alarms.csv: read 1 rows of emergencies over 10.0 minutes, with a mean length of 10.0 minutes.",
    ]


@pytest.mark.parametrize(
    ("marks", "size"), [("SrcName", 10e6), ("DataType,DeviceType", 10e3), ("SrcName,DstName", None)]
)
def test_raycloudsims_sets_differ_in_their_units(marks, size):
    more = ",x" * len(marks.split(","))
    content = f"GenerationTime,TaskSize,CyclesPerBit,DDL,{marks}\n0,80,5,-1{more}\n1,80,5,9{more}"
    if size is None:
        with pytest.raises(fogline.InputError, match="several units"):
            read(content)
    else:
        assert read(content)["size", "deadline"].rows() == [(size, float("inf")), (size, 9)]


def test_an_swf_job_in_parts_is_one_task():
    lines = [
        (1, 0, 100, 1),
        (1, 0, 40, 2),
        (1, 70, 60, 3),
        (2, 5, 7, 2),
        (2, -1, 8, 4),
        (3, 9, 1, 0),
    ]
    content = "\n".join(f"{j} {at} 0 {run} {'1 ' * 6}{s} {'1 ' * 7}" for j, at, run, s in lines)
    assert read(content, "log.swf")["arrival", "runtime"].rows() == [(0, 100), (5, 15), (9, 1)]


def test_exported_emergencies_are_those_that_compare_plays(caplog):
    Path("a.csv").write_text("device,start,end,code\nx,0,10,f\nx,5,20,f\nx,20,30,f\nx,50,60,ok")
    section = {"file": "a.csv", "exclude": {"code": "ok"}}
    scenario = {"devices": [{"name": "x", "rate": "1 Mbit/s"}], "emergencies": section}
    assert fogline.emergencies(scenario).rows() == [("x", 0, 30)]
    assert "excluded 1 rows" in caplog.text


def hourly(count=101):
    rng = random.Random(0)
    times = pl.datetime_range(pl.datetime(2026, 1, 1), pl.datetime(2027, 1, 1), "1h", eager=True)
    runtimes = [number + rng.random() for number in range(count)]
    pl.DataFrame({"arrival": times[:count], "runtime": runtimes}).write_csv("t.csv")
    learning = {"train_tasks": 200}
    tasks = {"file": "t.csv", "size": "1 kB"}
    return {"machines": [{"count": 2}], "tasks": tasks, "placement": {"learning": learning}}


@pytest.mark.parametrize(
    ("window", "first", "count"),
    [
        ([0, 0.5], 0, 50),
        ([0.5, 1], 50, 51),
        (["1 d", "2 d"], 24, 24),
        (["2026-01-02", "2026-01-02 06:00"], 24, 6),
        (["90 h", 1], 90, 11),
    ],
)
def test_a_window_is_shares_or_times(window, first, count):
    tasks = fogline.tasks(hourly(), set={"tasks.window": window, "tasks.speedup": 2})
    assert tasks["runtime"].floor().to_list() == list(range(first, first + count))
    assert tasks["arrival"].to_list() == [1800 * n for n in range(count)]


@pytest.mark.parametrize(
    ("window", "message"),
    [([0, 50], "no share"), ([0.5, 0.2], "holds no row"), ([0], "where it starts and ends")],
)
def test_a_bad_window_is_named(window, message):
    with pytest.raises(fogline.InputError, match=rf"tasks\.window: .*{message}"):
        fogline.tasks(hourly(), set={"tasks.window": window})


def test_a_window_cuts_the_emergencies_that_share_its_clock():
    Path("t.csv").write_text("arrival,runtime\n0,1\n100,1\n200,1")
    Path("a.csv").write_text("device,start,end\nx,0,10\nx,90,110\nx,150,160\nx,300,310")
    scenario = {
        "machines": [{}],
        "tasks": {"file": "t.csv", "window": [0.5, 1]},
        "devices": [{"name": "x", "rate": "1 Mbit/s"}],
        "emergencies": {"file": "a.csv"},
    }
    assert fogline.tasks(scenario)["arrival"].to_list() == [0, 100]
    assert fogline.emergencies(scenario).rows() == [("x", 0, 10), ("x", 50, 60)]


@pytest.mark.parametrize("policy", ["tlrl", "adaptive"])
def test_a_policy_that_is_judged_on_what_it_learned_from_is_pointed_out(policy):
    scenario = hourly()
    fogline.train(scenario, policy, seed=7, set={"tasks.window": [0, 0.5]}).save("my.policy")
    for window, shared in (
        ([0, 1], "50 of the 101"),
        ([0.4, 0.6], "10 of the 20"),
        ([0.5, 1], None),
    ):
        changes = {"tasks.window": window, "tasks.speedup": 3}
        notes = " ".join(fogline.compare(scenario, "my.policy", seeds=1, set=changes).notes)
        assert f"trained on {shared}" in notes if shared else "trained on" not in notes


def test_so_is_a_lending_learner_and_an_agent(caplog):
    spells(SIGNALS)
    city = {"devices": [{"match": "*", "rate": "1 Mbit/s"}], "emergencies": {"file": "alarms.csv"}}
    trained = fogline.train(city, "q-learning", set={"emergencies.window": [0, 0.5]})
    assert "trained on" in fogline.compare(city, trained, seeds=1).notes[0]
    assert not fogline.compare(city, trained, seeds=1, set={"emergencies.window": [0.5, 1]}).notes
    caplog.set_level(logging.WARNING, "fogline")
    gymnasium.make("fogline/Placement-v0", scenario=hourly(77))
    assert "Every seed plays the same tasks" in caplog.text
    agent = fogline.agent_policy(lambda seen, mask: 0)
    assert "trained on 77 of the 77" in fogline.compare(hourly(77), agent, seeds=1).notes[0]
