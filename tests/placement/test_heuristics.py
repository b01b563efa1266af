"""Each baseline against its rule, worked out again from the log of a run."""

from collections import Counter

import numpy as np
import pytest
from helpers import drawn, run, traced, workload_of
from placement_oracle import replay

SLOTS = {"a": 1, "b": 2, "c": 4, "d": 4, "e": 6}
FLEET = [{"name": name, "slots": slots} for name, slots in SLOTS.items()]


def decisions(policy, seed=0):
    """Each choice under a load that rises past the fleet's, with every machine's tasks just then."""
    rng = np.random.default_rng(0)
    arrivals = np.cumsum(rng.exponential(np.geomspace(3, 0.2, 600)))
    tasks = [(at, rng.exponential(6), 0) for at in arrivals]
    rows = run(traced(FLEET, tasks), policy, seed)[0].select("machine", "arrival", "finish").rows()
    for number, (choice, now, _) in enumerate(rows):
        yield choice, Counter(machine for machine, _, finish in rows[:number] if finish > now)


def use(tasks):
    return {name: tasks[name] / slots for name, slots in SLOTS.items()}


@pytest.mark.parametrize(
    ("policy", "percent"),
    [
        ("least-allocated", lambda taken, slots: (slots - taken) * 100 // slots),
        ("most-allocated", lambda taken, slots: taken * 100 // slots),
    ],
)
def test_kubernetes_counts_the_new_task_and_else_the_shortest_queue_wins(policy, percent):
    seen = set()
    for choice, tasks in decisions(policy):
        scores = {m: percent(tasks[m] + 1, slots) for m, slots in SLOTS.items() if tasks[m] < slots}
        if scores:
            assert scores[choice] == max(scores.values())
        else:
            assert use(tasks)[choice] == min(use(tasks).values())
        seen.add(bool(scores))
    assert seen == {True, False}


@pytest.mark.parametrize(
    "policy", ["random", "least-allocated", "most-allocated", "power-of-two", "least-connections"]
)
def test_ties_go_evenly(policy):
    log, _ = run(traced([{"count": 5, "slots": 2}], [(10 * n, 1, 0) for n in range(5000)]), policy)
    assert sorted(Counter(log["machine"]).values()) == pytest.approx([1000] * 5, rel=0.1)


def test_hybrid_counts_under_half_as_empty_and_keeps_one_order_for_a_seed():
    """A fifth of five machines is one, so there is nothing to draw among."""
    favourites = set()
    for seed in range(6):
        beats = set()
        for choice, tasks in decisions("hybrid", seed):
            scores = {name: used * (used >= 0.5) for name, used in use(tasks).items()}
            assert scores[choice] == min(scores.values())
            beats |= {
                (choice, name)
                for name in scores
                if name != choice and scores[name] == scores[choice] < 1
            }
        assert not any((loser, winner) in beats for winner, loser in beats)
        favourites.add(next(decisions("hybrid", seed))[0])
    assert len(favourites) > 1


def test_hybrid_draws_among_the_best_fifth_that_have_a_free_slot():
    fleet = [{"count": 24, "slots": 2}]
    log, _ = run(traced(fleet, [(10 * n, 1, 0) for n in range(4000)]), "hybrid")
    assert sorted(Counter(log["machine"]).values()) == pytest.approx([1000] * 4, rel=0.1)
    log, _ = run(traced(fleet, [(0, 1, 0)] * 48), "hybrid")
    assert log["delay"].max() == 1


def test_least_connections_and_fastest_free_know_speeds():
    figures = {"a": (2, 1.0, 10), "b": (1, 4.0, 10), "c": (3, 2.0, 5), "d": (2, 2.0, 50)}
    fleet = [
        {"name": name, "slots": slots, "speed": speed, "bandwidth": f"{link} Mbit/s"}
        for name, (slots, speed, link) in figures.items()
    ]
    for policy in ("least-connections", "fastest-free"):
        names, tasks = run(traced(fleet, [(0, 100, 0)] * 40), policy)[0]["machine"], Counter()
        for number, choice in enumerate(names):
            loads = {
                m: (tasks[m] + 1) / (slots * speed) for m, (slots, speed, _) in figures.items()
            }
            if policy == "fastest-free" and number < 8:
                assert choice == "bddcccaa"[number]
            else:
                assert loads[choice] == min(loads.values())
            tasks[choice] += 1


def test_power_of_two_never_takes_the_one_busiest_machine():
    ranks = Counter()
    for choice, tasks in decisions("power-of-two"):
        assert any(tasks[other] >= tasks[choice] for other in SLOTS if other != choice)
        ranks[tasks[choice] == min(tasks[name] for name in SLOTS)] += 1
    assert ranks[False] > 100  # and, seeing only two, it often misses the idlest


def test_round_robin_keeps_a_turn_for_each_set_of_machines():
    machines = [{"name": "a"}, {"name": "b", "kinds": ["x"]}, {"name": "c"}]
    log, _ = run(traced(machines, [(n, 1, 0, kind) for n, kind in enumerate("xyxyxyx")]))
    assert "".join(log["machine"]) == "aabccaa"


def test_peak_ewma_follows_linkerd():
    """With two machines both are always drawn, so each choice can be worked out."""
    rng = np.random.default_rng(2)
    tasks = [(at, rng.lognormal(0, 1), 0) for at in np.cumsum(rng.exponential(1, 400))]
    machines = [{"name": "a", "slots": 2}, {"name": "b", "slots": 2, "speed": 0.4}]
    rows = (
        run(traced(machines, tasks), "peak-ewma")[0].select("machine", "arrival", "finish").rows()
    )
    ends, delays, latest, checked = sorted(rows, key=lambda row: row[2]), [], {}, 0
    for number, (choice, now, _) in enumerate(rows):
        while ends[0][2] <= now:
            machine, arrival, finish = ends.pop(0)
            delays.append(finish - arrival)
            before, then = latest.get(machine, (0, finish))
            kept = np.exp((then - finish) / (10 * np.mean(delays)))
            average = kept * before + (1 - kept) * delays[-1]
            latest[machine] = (delays[-1] if delays[-1] > before else average, finish)
        costs = {}
        for name in "ab" if delays else "":
            estimate, then = latest.get(name, (np.mean(delays), now))
            busy = sum(m == name and finish > now for m, _, finish in rows[:number])
            costs[name] = estimate * np.exp((then - now) / (10 * np.mean(delays))) * (busy + 1)
        if len(set(costs.values())) == 2:
            assert choice == min(costs, key=costs.get)
            checked += 1
    assert checked > 350


@pytest.mark.parametrize("link", ["shared", "reserved"])
@pytest.mark.parametrize(("rate", "alike"), [(0.2, True), (6, True), (3, False), (40, False)])
def test_earliest_finish_is_exact_when_the_declared_figures_are(link, rate, alike):
    """Sending any task elsewhere would, by SimPy, have finished it no sooner."""
    rng = np.random.default_rng(4)
    machines = {
        f"m{n}": {
            "slots": 1 + n % 3,
            "speed": 1.0 if alike else rng.uniform(0.5, 2),
            "bandwidth": rng.uniform(4e6, 3e7),
            "boot": 0.0 if alike else rng.uniform(0, 3),
            "always_on": False,
        }
        for n in range(9)
    }
    kinds = [
        {"name": "a", "size": {"uniform": ["1 MB", "4 MB"]}, "runtime": {"per_size": "1 s/MB"}},
        {"name": "b", "size": "0.5 MB", "runtime": "3 s"},
    ]
    section = {"rate": rate, "count": 320 if rate == 40 else 60, "kinds": kinds}
    declared = [
        m | {"name": n, "bandwidth": f"{m['bandwidth']} bit/s"} for n, m in machines.items()
    ]
    placement = {"link": link, "idle_timeout": 2}
    log, _ = run(
        {"machines": declared, "tasks": section, "placement": placement}, "earliest-finish"
    )
    tasks = drawn(workload_of(**section)).select("arrival", "runtime", "size").rows()
    for number in range(len(tasks) - 60, len(tasks), 2):
        finishes = []
        for name in machines:
            ahead = [tasks[n] for n in range(number) if log["machine"][n] == name] + [tasks[number]]
            records, _ = replay({name: machines[name]}, ahead, [name] * len(ahead), link, 2)
            finishes.append(records[-1]["finish"])
        assert log["finish"][number] == pytest.approx(min(finishes))


@pytest.mark.parametrize(("now", "choice"), [(9, "fast"), (14, "fast"), (16, "slow")])
def test_an_overdue_task_is_expected_to_run_as_long_again(now, choice):
    # The slow machine needs 25 s. The fast one needs 10 s, after a wait as long as `now`.
    machines = [{"name": "fast"}, {"name": "slow", "speed": 0.4}]
    scenario = traced(machines, [(0, 1000, 0), (now, 10, 0)], declared={"runtime": "10 s"})
    assert run(scenario, "earliest-finish")[0]["machine"].to_list() == ["fast", choice]


@pytest.mark.parametrize(
    ("history", "declared", "choice"),
    [
        ([], None, "near"),  # nothing is known: 1 s
        ([(0, 50, 0, "other")], None, "quick"),  # the mean of all tasks
        ([(0, 50, 0, "other"), (0, 1, 0, "x")], None, "near"),  # the mean of its kind
        ([(0, 1, 0, "x")], {"kinds": [{"name": "X", "runtime": "50 s"}]}, "quick"),  # declared
    ],
)
def test_where_an_estimate_comes_from(history, declared, choice):
    # The quick machine halves a run, for 8 s more of upload: it wins on estimates over 16 s.
    machines = [
        {"name": "near", "slots": 9},
        {"name": "quick", "speed": 2, "bandwidth": "1 Mbit/s"},
    ]
    scenario = traced(machines, [*history, (1000, 5, 1e6, "x")], declared=declared)
    assert run(scenario, "earliest-finish")[0]["machine"][-1] == choice
