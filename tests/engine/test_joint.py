from pathlib import Path

import gymnasium
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fogline

MB = 1e6
SMALL = {"tasks.count": 1500, "placement.learning.train_tasks": 400}


def scenario(devices, tasks, emergencies, machines=({"bandwidth": "80 Mbit/s"},), **more):
    pl.DataFrame(tasks, ["arrival", "device", "size", "runtime"], orient="row").write_csv(
        "tasks.csv"
    )
    pl.DataFrame(emergencies, ["device", "start", "end"], orient="row").write_csv("alarms.csv")
    return {
        "machines": list(machines),
        "devices": devices,
        "tasks": {"file": "tasks.csv"},
        "emergencies": {"file": "alarms.csv"},
    } | more


def run(document, pair, **options):
    results = fogline.compare(document, [pair], seeds=1, log=True, **options).joint
    return results.tasks, results.runs.row(0, named=True)


def by_hand():
    devices = [
        {
            "name": "sign",
            "role": "lender",
            "rate": "24 Mbit/s",
            "floor": "8 Mbit/s",
            "streams": True,
        },
        {
            "name": "gate",
            "priority": 5,
            "rate": "8 Mbit/s",
            "extra": "16 Mbit/s",
            "send_watts": 3600,
        },
        {"name": "door", "priority": 5, "rate": "8 Mbit/s"},
    ]
    tasks = [(0.0, "gate", 5 * MB, 10), (2.0, "gate", 6 * MB, 1), (3.0, "door", 1 * MB, 1)]
    return scenario(devices, tasks, [("gate", 2, 6)])


def test_a_scenario_worked_out_by_hand():
    """The fragment has 5 MB/s. Door is idle at first, so gate gets 8/32 of that, or 1.25 MB/s.

    At 2 s its first task has 2.5 MB left, and gives way to the urgent one. That gets 24/32, or
    3.75 MB/s, for a second, and 3 MB/s once door sends too: its last 2.25 MB end at 3.75 s. Door's
    1 MB takes 1 s. The first task gets 0.75 MB until then, and the last 1.75 MB at 3.75 MB/s.
    The machine takes 10 MB/s, and has one slot.
    """
    log, figures = run(by_hand(), "adaptive+round-robin")
    assert log["uploaded"].to_list() == pytest.approx([4 + 1.75 / 3.75, 3.75, 4])
    assert log["finish"].to_list() == pytest.approx([16.35, 5.35, 6.35])
    assert log["urgent"].to_list() == [False, True, False]
    assert figures["mean_answer"] == figures["p95_answer"] == pytest.approx(3.35)
    assert figures["ordinary_delay"] == pytest.approx((16.35 + 3.35) / 2)
    assert figures["machine_hours"] * 3600 == pytest.approx(16.35 - 3.75)
    assert figures["device_energy_wh"] == pytest.approx(4 + 1.75 / 3.75)


def test_the_same_with_fixed_rates():
    """The urgent task gets 1.25 MB/s but for the second in which door sends, and so ends at 7 s."""
    log, _ = run(by_hand(), "none+round-robin")
    assert log["uploaded"].to_list() == pytest.approx([9, 7, 4])
    assert log["finish"].to_list() == pytest.approx([19.5, 8.6, 5.1])


def fluid(names, streams, changes, tasks):
    """When each upload ends, in exact steps from event to event, written with no cleverness."""
    rates, left, ends, now = {}, {n: 8 * task["size"] for n, task in enumerate(tasks)}, {}, 0.0
    while left:
        rates |= {row["device"]: row["rate"] for row in changes if row["time"] <= now}
        sending = {}
        for n in sorted(left, key=lambda n: (tasks[n]["urgent"], -n)):
            if tasks[n]["arrival"] <= now:
                sending[tasks[n]["device"]] = n
        busy = sum(rates[name] for name in names if name in sending or name in streams)
        paces = {n: rates[name] / busy * sum(rates.values()) for name, n in sending.items()}
        later = [row["time"] for row in changes] + [task["arrival"] for task in tasks]
        then = min(
            [now + left[n] / pace for n, pace in paces.items()] + [t for t in later if t > now]
        )
        for n, pace in paces.items():
            left[n] -= pace * (then - now)
            if left[n] < 1e-3:
                ends[n] = then
                del left[n]
        now = then
    return [ends[n] for n in range(len(tasks))]


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from(["none", "lowest-first", "adaptive"]))
def test_uplinks_match_a_plain_fluid_model(seed, lending):
    rng, names = np.random.default_rng(seed), list("abcde")
    devices = [
        {
            "name": name,
            "priority": int(rng.integers(3)),
            "rate": f"{rng.integers(1, 9)} Mbit/s",
            "streams": bool(rng.random() < 0.3),
        }
        for name in names
    ]
    times = np.append(0, np.sort(rng.random(29) * 40))
    tasks = [(t, str(rng.choice(names)), rng.integers(1, 3 * MB), 1.0) for t in times]
    alarms = [(str(rng.choice(names)), t, t + rng.random() * 10) for t in rng.random(8) * 40]
    results = fogline.compare(
        scenario(devices, tasks, alarms), f"{lending}+random", seeds=1, log=True
    ).joint
    rows = results.tasks.with_columns(size=pl.Series([task[2] for task in tasks])).to_dicts()
    for row in rows:
        assert row["urgent"] == any(
            n == row["device"] and a <= row["arrival"] < b for n, a, b in alarms
        )
    streams = {each["name"] for each in devices if each["streams"]}
    expected = fluid(names, streams, results.rate_log.to_dicts(), rows)
    assert results.tasks["uploaded"].to_list() == pytest.approx(expected)


@pytest.mark.parametrize("policy", ["least-allocated", "earliest-finish", "adaptive"])
def test_unlimited_uplinks_leave_placement_alone(policy):
    changes = SMALL | {"devices.*.rate": "1000 Gbit/s", "outages": {"every": "1 h"}}
    result = fogline.compare("city", [policy, f"none+{policy}"], seeds=[4], set=changes, log=True)
    alone, joint = result.placement.tasks, result.joint.tasks
    assert alone["machine"].equals(joint["machine"])
    assert joint["delay"].to_list() == pytest.approx(alone["delay"].to_list(), abs=1e-3)
    hours = result.summary.drop_nulls("machine_hours")["machine_hours"]
    assert hours[0] == pytest.approx(hours[1], rel=1e-5)


def test_an_exported_trace_replays_alike():
    fogline.tasks("city", set=SMALL).drop("deadline").write_parquet("tasks.parquet")
    fogline.emergencies("city", set=SMALL).write_parquet("alarms.parquet")
    result = fogline.compare("city", "adaptive+hybrid", seeds=1, set=SMALL)
    files = {"tasks": {"file": "tasks.parquet"}, "emergencies": {"file": "alarms.parquet"}}
    again = fogline.compare(result.document | files, "adaptive+hybrid", seeds=1)
    assert again.summary["p95_answer"][0] == pytest.approx(result.summary["p95_answer"][0])
    tasks, alarms = pl.read_parquet("tasks.parquet"), pl.read_parquet("alarms.parquet")
    clips = tasks.filter(kind="search-clip")
    assert (
        clips["urgent"].all() and clips["arrival"][0] == alarms["start"][0] and tasks.height == 1500
    )


def sides():
    device = {
        "name": "cam",
        "rate": "8 Mbit/s",
        "speed": 0.5,
        "compute_watts": 360,
        "send_watts": 36,
    }
    tasks = [(0.0, "cam", 10 * MB, 1), (0.5, "cam", 0.1 * MB, 1), (20.0, "", 1 * MB, 1)]
    document = scenario(
        [device], tasks, [("cam", 0, 1)], [{"bandwidth": "1000 Gbit/s", "slots": 3}]
    )
    return document | {"tasks": {"file": "tasks.csv", "runtime": "1 s"}}


@pytest.mark.parametrize(
    ("pair", "machines", "delays", "energy"),
    [
        ("none+local", "cam cam machine", [2, 3.5, 1], 0.4),
        ("none+always-offload", "machine machine machine", [11, 10.6, 1], 0.101),
        ("none+hybrid", "machine machine machine", [11, 10.6, 1], 0.101),
        ("none+adaptive", "cam machine machine", [2, 1.1, 1], 0.201),
    ],
)
def test_run_here_or_offload(pair, machines, delays, energy):
    log, figures = run(sides(), pair)
    assert log["machine"].to_list() == machines.split()
    assert log["delay"].to_list() == pytest.approx(delays, abs=1e-3)
    assert figures["device_energy_wh"] == pytest.approx(energy)


@pytest.mark.parametrize("compiled", [True, False])
def test_an_own_policy_chooses_the_side(compiled):
    def runs_here(fleet, task):
        return fleet.uplink_delay > 1

    mine = fogline.placement_policy(runs_here=runs_here, compiled=compiled)(lambda fleet, task: 0)
    assert run(sides(), ("none", mine))[0]["machine"].to_list() == ["cam", "machine", "machine"]
    wrong = fogline.placement_policy(runs_here=lambda fleet, task: 7, compiled=compiled)(
        lambda fleet, task: 0
    )
    with pytest.raises(fogline.InputError, match="True or False"):
        run(sides(), ("none", wrong))


def test_the_choice_of_side_cannot_peek():
    document = sides() | {"tasks": {"file": "tasks.csv"}}
    before = run(document, "none+adaptive")[0]["machine"][:2]
    pl.read_csv("tasks.csv").with_columns(runtime=500).write_csv("tasks.csv")
    assert run(document, "none+adaptive")[0]["machine"][:2].equals(before)


@pytest.mark.parametrize("observation", ["paper", "rich"])
def test_the_environment_asks_for_the_side_and_agrees_with_compare(observation):
    from gymnasium.utils.env_checker import check_env

    changes = {"tasks.count": 300, "outages": {"every": "10 min", "lasts": "1 min"}}
    env = gymnasium.make(
        "fogline/Placement-v0", scenario="farm", set=changes, observation=observation
    ).unwrapped
    check_env(env, skip_render_check=True)
    assert env.choices[-2:] == ["offload", "run here"]

    def act(seen, mask):
        return len(mask) - 2 + (seen[-2] < 3 * seen[-1]) if mask[-1] else mask.argmax()

    (seen, info), is_over, finished = env.reset(seed=3), False, {}
    while not is_over:
        seen, _, is_over, _, info = env.step(act(seen, info["action_mask"]))
        finished |= {each["task"]: each["delay"] for each in info["finished"]}
        assert not info["was_invalid"]
    agent = fogline.agent_policy(act, observation=observation, chooses_side=True)
    results = fogline.compare("farm", [("adaptive", agent)], seeds=[3], set=changes, log=True).joint
    assert 0 < info["figures"]["ran_locally"] < 1
    assert info["figures"]["mean_delay"] == pytest.approx(results.runs["mean_delay"][0])
    assert finished == pytest.approx(dict(results.tasks.select("task", "delay").iter_rows()))


@pytest.mark.parametrize("city", ["city", "farm", "motorway"])
def test_both_halves_together_halve_the_answer_and_the_machine_hours(city):
    result = fogline.compare(city, seeds=[7, 8])
    rows = {row["policy"]: row for row in result.summary.iter_rows(named=True)}
    both, neither = rows["adaptive+adaptive"], rows["none+least-allocated"]
    assert both["p95_answer"] <= neither["p95_answer"] / 2
    assert both["machine_hours"] <= neither["machine_hours"] / 2
    assert both["p95_answer"] < rows["q-learning+tlrl"]["p95_answer"]
    assert result.to_json()["joint"]["contributions"]["lending alone"] == "adaptive+least-allocated"
    assert "placement alone: p95 answer" in repr(result)


def test_capacity_goes_on_changing_after_the_last_emergency():
    steps = [{"at": 0, "rate": "8 Mbit/s"}, {"at": 10, "rate": "16 Mbit/s"}]
    device, task = {"name": "cam", "rate": "1 Mbit/s"}, (0.0, "cam", 20 * MB, 1)
    document = scenario(
        [device], [task], [("cam", 0, 1)], fragments=[{"name": "f", "capacity": steps}]
    )
    assert run(document, "none+random")[0]["uploaded"][0] == pytest.approx(15)
    with pytest.raises(fogline.InputError, match="never end"):
        run(document, "none+random", set={"fragments.0.capacity.1.rate": "0 bit/s"})


def test_a_sweep_sizes_a_site_and_bad_names_are_refused():
    grid = {"machines.rented.count": [1, 4]}
    result = fogline.sweep(
        "farm",
        grid,
        ["none+local", "none+always-offload"],
        seeds=1,
        set={"tasks.count": 300},
        out="out",
    )
    assert result.runs["ran_locally"].to_list() == [1, 0, 1, 0] and Path("out/report.html").exists()
    document = by_hand()
    Path("tasks.csv").write_text("arrival,device,runtime\n0,gate,1\n1,gaet,1\n")
    with pytest.raises(fogline.InputError, match='Did you mean "gate"'):
        fogline.compare(document)
    with pytest.raises(fogline.InputError, match="needs devices that send"):
        fogline.compare("offloading-paper", "local")
