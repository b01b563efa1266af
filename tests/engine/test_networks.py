"""Networks and moving devices, against SimGrid, SimPy, theory and cases that are worked by hand."""

import math
from itertools import pairwise
from pathlib import Path

import gymnasium
import networkx as nx
import numpy as np
import pytest
import simpy
from helpers import run, traced

import fogline
from fogline import kit

COLUMNS = ("arrival", "runtime", "size", "device", "result_size", "kind")
WIDE = {"bandwidth": "1000 Tbit/s", "always_on": True}


def link(one, other, megabits=8, latency=0, **more):
    return {"between": [one, other], "bandwidth": f"{megabits} Mbit/s", "latency": latency} | more


def small(links, machines, tasks, devices=None, **sections):
    """Machines and devices are given by their locations, and named after them."""
    machines = [{"name": m, "at": m} | WIDE if isinstance(m, str) else WIDE | m for m in machines]
    devices = devices or [{"name": at, "at": at} for at in sorted({task[3] for task in tasks})]
    return traced(machines, tasks, COLUMNS) | {"links": links, "devices": devices} | sections


def finishes(scenario, policy="round-robin"):
    return run(scenario, policy)[0]["finish"].to_list()


def random_case(seed, sharing):
    """A scenario, and its graph with a node for each machine. No two routes are equally long."""
    rng = np.random.default_rng(seed)
    graph = nx.relabel_nodes(
        nx.connected_watts_strogatz_graph(int(rng.integers(5, 12)), 4, 0.5, seed=seed), "n{}".format
    )
    links = [
        link(a, b, int(rng.integers(4, 60)), int(rng.integers(1, 10**6)) / 5e7)
        for a, b in graph.edges
    ]
    places, ways = list(graph), nx.DiGraph()
    machines = [
        {
            "name": f"m{n}",
            "at": str(rng.choice(places)),
            "slots": int(rng.integers(1, 4)),
            "speed": rng.uniform(0.5, 3),
        }
        | {
            "bandwidth": f"{rng.integers(10, 100)} Mbit/s",
            "discipline": "shared" if sharing == "fair" else "queue",
        }
        for n in range(4)
    ]
    for each in [
        *links,
        *(link(m["name"], m["at"]) | {"bandwidth": m["bandwidth"]} for m in machines),
    ]:
        figures = {"rate": float(each["bandwidth"].split()[0]) * 1e6, "latency": each["latency"]}
        ways.add_edges_from([each["between"], each["between"][::-1]], **figures)
    tasks = [
        (
            at,
            rng.exponential(0.7),
            int(rng.exponential(8e5)) + 1,
            str(rng.choice(places)),
            int(rng.choice([0, 1e5, 1e6])),
        )
        for at in rng.exponential(rng.uniform(0.1, 0.4), 250).cumsum()
    ]
    return small(links, machines, tasks, network={"sharing": sharing}), ways, tasks


def route(ways, origin, target):
    return list(pairwise(nx.shortest_path(ways, origin, target, "latency")))


@pytest.mark.parametrize("seed", range(8))
def test_fair_sharing_equals_simgrid_task_by_task(seed, simgrid):
    scenario, ways, tasks = random_case(seed, "fair")
    log, figures = run(scenario, "adaptive" if seed % 2 else "random")

    def crossing(size, origin, target):
        hops = route(ways, origin, target)
        return size, sum(ways.edges[hop]["latency"] for hop in hops), list(map(str, hops))

    given = {
        "links": {str(hop): ways.edges[hop]["rate"] for hop in ways.edges},
        "machines": {m["name"]: (m["speed"], m["slots"]) for m in scenario["machines"]},
        "tasks": [
            {"arrival": at, "runtime": runtime, "machine": machine}
            | {
                "input": crossing(size, source, machine),
                "answer": crossing(result, machine, source),
            }
            for (_, runtime, size, source, result), at, machine in zip(
                tasks, log["arrival"], log["machine"], strict=True
            )
        ],
    }
    assert log["finish"].to_list() == pytest.approx(simgrid("simgrid_oracle.py", given), abs=1e-6)
    assert figures["byte_hops"] == pytest.approx(
        sum(t[way][0] * (len(t[way][2]) - 1) for t in given["tasks"] for way in ("input", "answer"))
    )
    assert figures["floor"] < figures["mean_delay"]


@pytest.mark.parametrize("seed", range(8))
def test_queues_equal_a_simpy_model_task_by_task(seed):
    scenario, ways, tasks = random_case(seed, "queue")
    log, env, ends = (
        run(scenario, "earliest-finish" if seed % 2 else "random")[0],
        simpy.Environment(),
        {},
    )
    lines = {hop: simpy.Resource(env) for hop in ways.edges}
    machines = {
        m["name"]: (simpy.Resource(env, m["slots"]), m["speed"]) for m in scenario["machines"]
    }

    def hold(resource, seconds):
        with resource.request() as turn:
            yield turn
            yield env.timeout(seconds)

    def cross(size, origin, target):
        for hop in route(ways, origin, target):
            yield from hold(lines[hop], 8 * size / ways.edges[hop]["rate"]) if size else ()
            yield env.timeout(ways.edges[hop]["latency"])

    def live(number, at, machine, runtime, size, source, result):
        yield env.timeout(at)
        yield from cross(size, source, machine)
        yield from hold(machines[machine][0], runtime / machines[machine][1])
        yield from cross(result, machine, source)
        ends[number] = env.now

    for number, (task, at, machine) in enumerate(
        zip(tasks, log["arrival"], log["machine"], strict=True)
    ):
        env.process(live(number, at, machine, *task[1:]))
    env.run()
    assert log["finish"].to_list() == pytest.approx([ends[n] for n in range(len(tasks))])


def test_a_route_has_the_least_latency_and_then_the_fewest_hops():
    links = [link("a", "b", 8, "1 ms"), link("b", "c", 8, "2 ms"), link("a", "c", 4, "3 ms")]
    assert finishes(small(links, ["c"], [(0, 1, 1e6, "a", 0)])) == pytest.approx([3.006])
    links[2]["latency"] = "3.1 ms"
    assert finishes(small(links, ["c"], [(0, 1, 1e6, "a", 0)])) == pytest.approx([2.006])


def test_answers_share_a_machines_link_and_a_transfer_waits_for_its_machine_to_boot():
    machine = {"at": "b", "slots": 9, "bandwidth": "8 Mbit/s", "boot": 5, "always_on": False}
    scenario = small([link("a", "b", 800, price="2/MB")], [machine], [(0, 1, 0, "a", 1e6)] * 3)
    log, figures = run(scenario)
    assert log["finish"].to_list() == pytest.approx([9] * 3)
    assert (figures["cost"], figures["busiest_link"]) == pytest.approx((6, 3 / 900))


@pytest.mark.parametrize("sharing", ["fair", "queue"])
def test_a_link_follows_its_steps(sharing):
    steps = [{"at": at, "rate": f"{rate} Mbit/s"} for at, rate in ((0, 8), (1, 0), (3, 16))]
    tasks = [(0, 0, 2e6, "a", 0), (10, 0, 2e6, "a", 0)]
    scenario = small(
        [link("a", "b") | {"bandwidth": steps}], ["b"], tasks, network={"sharing": sharing}
    )
    assert finishes(scenario) == pytest.approx([3.5, 11])


@pytest.mark.parametrize(
    ("sharing", "rerouted", "resumed"), [("fair", 3.4, 11), ("queue", 9.4, 12)]
)
def test_a_failed_link_is_gone_round_or_waited_for(sharing, rerouted, resumed):
    Path("cuts.csv").write_text("link,start,end\nb-a,1,10\n")
    network, tasks = (
        {"sharing": sharing, "outages": {"file": "cuts.csv"}},
        [(0, 0, 2e6, "a", 0), (20, 0, 2e6, "a", 0)],
    )
    around = [link("a", "c", 4, 0.1), link("c", "b", 4, 0.1)]
    assert finishes(
        small([link("a", "b"), *around], ["b"], tasks, network=network)
    ) == pytest.approx([rerouted, 22])
    assert finishes(small([link("a", "b")], ["b"], tasks, network=network)) == pytest.approx(
        [resumed, 22]
    )


def test_an_asset_is_fetched_once_for_each_machine_and_shares_the_links():
    links = [link("a", "b", 8000), link("registry", "b")]
    tasks = [(0, 1, 0, "a", 0), (1, 1, 0, "a", 0), (100, 1, 0, "a", 0), (200, 1, 0, "a", 0)]
    machine = {"at": "b", "slots": 2, "always_on": False}
    scenario = small(
        links,
        [machine],
        tasks,
        assets=[{"name": "x", "size": "4 MB", "from": "registry", "load": 2}],
    )
    scenario["tasks"]["asset"] = "x"
    log, figures = run(scenario)  # sleep empties its memory, and not its disk
    assert log["finish"].to_list() == pytest.approx([7, 7, 103, 203])
    assert log["load"].to_list() == pytest.approx([6, 5, 2, 2]) and figures["byte_hops"] == 4e6


@pytest.mark.parametrize("sharing", ["fair", "queue"])
def test_a_fetch_outlives_the_tasks_that_are_dropped_while_they_wait_for_it(sharing):
    assets = [{"name": "x", "size": "2 MB", "from": "registry"}]
    tasks = [(time, 0.1, 0, "b", 0) for time in (0, 0.5, 1.5, 3)]
    scenario = small(
        [link("registry", "b")], ["b"], tasks, assets=assets, network={"sharing": sharing}
    )
    scenario["tasks"] |= {"asset": "x", "deadline": 1}
    scenario["placement"] = {"on_deadline": "drop"}
    assert finishes(scenario) == pytest.approx([None, None, 2.1, 3.1])


@pytest.mark.parametrize("sharing", ["fair", "queue"])
def test_what_a_dropped_task_had_sent_still_counts(sharing):
    scenario = small([link("a", "b")], ["b"], [(0, 1, 9e6, "a", 0)], network={"sharing": sharing})
    scenario["tasks"]["deadline"], scenario["placement"] = 2, {"on_deadline": "drop"}
    assert run(scenario)[1]["byte_hops"] == pytest.approx(2e6)


def moving(rows, tasks, handover="forward", machines=("a",), **sections):
    Path("moves.csv").write_text(
        "time,device,at\n" + "".join(f"{time},car,{at}\n" for time, at in rows)
    )
    movement, tasks = (
        {"file": "moves.csv", "on_handover": handover},
        [(*task[:3], "car", *task[3:]) for task in tasks],
    )
    return small(
        [link("a", "b", 8, 0.5)], machines, tasks, [{"name": "car"}], movement=movement, **sections
    )


def test_an_answer_follows_its_device_or_is_lost():
    rows, tasks = (
        [(0, "a"), (11, "b"), (21, ""), (30, "a"), (41, "")],
        [(t, 2, 0, 1e6) for t in (0, 10, 20, 25, 40, 50)],
    )
    log, figures = run(moving(rows, tasks))
    assert log["finish"].to_list() == pytest.approx([2, 13.5, 30, 32, None, None])
    assert (figures["lost"], figures["lost_out_of_range"]) == pytest.approx((1 / 3, 1 / 3))
    log, figures = run(moving(rows, tasks, "fail"))
    assert log["outcome"].to_list() == ["finished", "lost", "lost", "finished", "lost", "lost"]
    assert (figures["lost_at_handover"], figures["lost_out_of_range"]) == pytest.approx(
        (1 / 2, 1 / 6)
    )


@pytest.mark.parametrize("sharing", ["fair", "queue"])
def test_tasks_that_waited_out_of_range_keep_their_order(sharing):
    tasks = [(time, 1, 1000, 0) for time in range(1, 8)]
    scenario = moving(
        [(0, ""), (20, "a")], [(0, 1, 1000, 0), *tasks], machines="b", network={"sharing": sharing}
    )
    assert (found := finishes(scenario)) == sorted(found) and found[0] > 21


def test_a_following_service_is_not_fetched_from_a_machine_that_is_down():
    Path("down.csv").write_text("machine,start,end\na,5,100\n")
    assets, outages = (
        [{"name": "x", "size": "2 MB", "follows": True}],
        {"file": "down.csv", "detection": 0},
    )
    tasks = [(0, 1, 0, 0), (10, 1, 0, 0)]
    scenario = moving([(0, "a"), (9, "b")], tasks, machines="ab", assets=assets, outages=outages)
    scenario["tasks"]["asset"] = "x"
    assert finishes(scenario, "nearest") == pytest.approx([1, 11])


def test_a_service_that_follows_its_user_is_fetched_from_where_it_was():
    rows, assets = [(0, "a"), (9, "b"), (29, "a")], [{"name": "x", "size": "2 MB", "follows": True}]
    scenario = moving(
        rows, [(t, 1, 0, 0) for t in (0, 10, 11, 20, 30)], machines="ab", assets=assets
    )
    scenario["tasks"]["asset"] = "x"
    assert finishes(scenario, "nearest") == pytest.approx([1, 13.5, 14.5, 21, 33.5])


@pytest.mark.parametrize("runtime", [2, 10, 30])
def test_failed_handovers_match_exponential_stays(runtime):
    scenario = {
        "network": {"tree": [{"name": "cloud"}, {"name": "cell", "count": 400}], "latency": 0},
        "machines": [{"at": "cloud", "slots": 5000}],
        "devices": [{"count": 2000, "sends": 1}],
        "movement": {"model": "nomads", "stay": 20, "on_handover": "fail"},
        "tasks": {"rate": 20, "count": 20_000, "size": 0, "runtime": runtime},
    }
    assert run(scenario)[1]["lost"] == pytest.approx(1 - math.exp(-runtime / 20), abs=0.011)


def tiered(tasks):
    links = [
        link("spot", "cell", 80),
        link("cell", "core", 80),
        link("core", "cloud", 80),
        link("other", "core", 80),
    ]
    return small(
        links, ["cell", "other", "core", {"name": "cloud", "at": "cloud", "tier": "cloud"}], tasks
    )


def test_the_baselines_of_fog_simulators():
    scenario = tiered([(0, 9, 1, "spot", 0)] * 4 + [(0, 9, 1, "other", 0)])
    for policy, machines in (
        ("nearest", ["cell"] * 4 + ["other"]),
        ("cloud-only", ["cloud"] * 5),
        ("edge-ward", ["cell", "core", "cloud", "cloud", "other"]),
    ):
        log, figures = run(scenario, policy)
        assert log["machine"].to_list() == machines
    assert [figures[f"ran_in_{tier}"] for tier in ("edge", "fog", "cloud")] == [0.2, 0.4, 0.4]


@pytest.mark.parametrize(("sharing", "idle", "loaded"), [("fair", 0.3, 0.5), ("queue", 0.4, 0.8)])
def test_a_policy_sees_the_time_from_the_source_under_the_present_load(sharing, idle, loaded):
    seen = []

    @fogline.placement_policy(compiled=False)
    def watch(fleet, task):
        seen.append((kit.transfer_time(fleet, 0, task), fleet.hops[0]))
        return 0

    links = [link("a", "b", 80, 0.05), link("b", "c", 40)]
    scenario = small(
        links, ["c"], [(0, 1, 1e6, "a", 0), (10, 1, 4e6, "b", 0), (10.1, 1, 1e6, "a", 0)]
    )
    run(scenario | {"network": {"sharing": sharing}}, watch)
    assert [seen[0][0], seen[2][0]] == pytest.approx([idle, loaded])
    assert [hops for _, hops in seen] == [2, 1, 2]


def road(handover, **more):
    """Cars pass a slow server in each cell, and a quicker cloud is behind a long link."""
    return {
        "network": {
            "tree": [{"name": "cloud"}, {"name": "cell", "count": 10, "latency": "400 ms"}]
        },
        "machines": [
            {"name": "edge", "at": "cell-*", "slots": 50} | WIDE,
            {"at": "cloud", "slots": 50, "speed": 4} | WIDE,
        ],
        "devices": [{"count": 20, "sends": "1/s"}],
        "movement": {
            "model": "road",
            "speed": "20 m/s",
            "spacing": "100 m",
            "on_handover": handover,
        },
        "tasks": {"count": 8000, "size": 0, "runtime": 1, "warm_up": 60},
    } | more


def test_adaptive_learns_when_a_device_is_about_to_leave():
    lost, delay = (
        fogline.compare(road(handover), ["earliest-finish", "adaptive"], seeds=1).summary[key]
        for handover, key in (("fail", "lost"), ("forward", "mean_delay"))
    )
    assert lost[0] == pytest.approx(0.2, abs=0.02) and lost[1] < 0.8 * lost[0]
    assert delay[0] == pytest.approx(1.16, abs=0.02) and delay[1] < 1.05


def test_adaptive_moves_a_service_that_no_one_task_would():
    assets = [{"name": "x", "size": "3 MB", "follows": True}]
    scenario = moving(
        [(0, "a"), (10, "b")], [(5 * t, 1, 0, 0) for t in range(40)], machines="ab", assets=assets
    )
    scenario["tasks"]["asset"] = "x"
    stays, moves = (
        run(scenario, policy)[0]["machine"].to_list() for policy in ("earliest-finish", "adaptive")
    )
    assert stays == ["a"] * 40 and moves[10:] == ["b"] * 30


def test_the_load_warning_counts_links_and_names_the_one_that_limits():
    scenario = {
        "links": [link("a", "b", 8), link("b", "c", 80)],
        "machines": [{"at": "c", "slots": 100}],
        "devices": [{"at": "a", "sends": "2/s"}],
        "tasks": {"count": 2000, "size": "1 MB", "runtime": 1},
    }
    result = fogline.compare(scenario, "nearest", seeds=1)
    assert result.placement.load == pytest.approx(2, rel=0.1) and "The link a → b" in " ".join(
        result.notes
    )
    assert result.placement.floor == pytest.approx(2)
    busiest = result.placement.by_link.sort("use")[-1]
    assert (busiest["link"].item(), busiest["bytes"].item()) == ("a → b", 2e9)


def test_lending_in_a_network_that_takes_no_time_is_as_without_one():
    changes = {"tasks.count": 1500, "machines.*.bandwidth": "1000 Tbit/s"}
    places = {
        "machines.*.at": "hall",
        "devices.*.at": "street",
        "links": [link("street", "hall", 10**9)],
    }
    plain, placed = (
        fogline.compare(
            "city", "adaptive+round-robin", seeds=1, log=True, set=changes | more
        ).joint.tasks
        for more in ({}, places)
    )
    assert plain["urgent"].any() and placed["finish"].to_list() == pytest.approx(
        plain["finish"].to_list()
    )


def test_an_environment_plays_a_network_as_compare_does():
    scenario, _, _ = random_case(0, "fair")
    env, delays, step = gymnasium.make("fogline/Placement-v0", scenario=scenario), {}, 0
    env.reset(seed=0)
    while True:
        *_, is_over, is_cut, info = env.step(step % 4)
        delays |= {each["task"]: each["delay"] for each in info["finished"]}
        step += 1
        if is_over or is_cut:
            break
    assert [delays[n] for n in range(250)] == pytest.approx(run(scenario)[0]["delay"].to_list())
