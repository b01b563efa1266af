"""Small cities, worked out by hand. Rates are in Mbit/s."""

import numpy as np
import polars as pl
import pytest

import fogline
from fogline.lending.policies.base import HEURISTICS
from fogline.lending.simulation import Simulation
from fogline.scenario.emergencies import load_alarms
from fogline.scenario.loading import load_scenario
from fogline.study import entrants  # noqa: F401 (registers the policies)


def device(name, priority=1, rate=4, **more):
    figures = {"rate": rate, "floor": 0, "extra": 2} | {
        k: v for k, v in more.items() if k in ("floor", "extra")
    }
    return (
        more | {"name": name, "priority": priority} | {k: f"{v} Mbit/s" for k, v in figures.items()}
    )


def play(devices, alarms, policy="adaptive", fragments=(), **more):
    pl.DataFrame(alarms, ["device", "start", "end"], orient="row").write_csv("alarms.csv")
    scenario = {
        "fragments": list(fragments),
        "devices": devices,
        "emergencies": {"file": "alarms.csv"},
    }
    return fogline.compare(scenario, policy, seeds=1, log=True, **more).lending


def changes(results):
    """For each instant, the rates that changed."""
    found = {}
    for time, name, rate in (
        results.rates[results.devices :].select("time", "device", "rate").rows()
    ):
        found.setdefault(time, {})[name] = rate / 1e6
    return found


def test_lowest_first_takes_one_lender_that_covers_all_and_never_asks_again():
    devices = [
        device("small", 1, 1),
        device("mid", 2),
        device("top", 3),
        device("a", 9, extra=3, role="borrower"),
        device("b", 9, extra=3, role="borrower"),
    ]
    results = play(
        devices, [("a", 0, 10), ("top", 1, 2), ("b", 1.5, 20), ("mid", 5, 6)], "lowest-first"
    )
    # At 1 s and 1.5 s nobody can cover the whole need. At 5 s mid lacks 3 as well as its extra.
    assert changes(results) == {0: {"mid": 1, "a": 7}, 10: {"a": 4, "mid": 4}}
    # Short: top for 1 s, mid for 1 s, b for 18.5 s.
    assert results.summary["unmet"][0] == pytest.approx(
        (2 + 2 + 3 * 18.5) / (30 + 2 + 2 + 3 * 18.5)
    )
    assert results.summary["sbm"][0] == pytest.approx(5 - 20.5 / 20)
    assert results.summary["given_up"][0] == pytest.approx(30 / (17 * 20))
    assert results.by_priority.drop("policy").rows() == [
        (1, None, 0),
        (2, 1, 30 / 80),
        (3, 1, 0),
        (9, 55.5 / 85.5, None),
    ]


def test_adaptive_splits_recalls_and_tops_up():
    devices = [device("x", 1, 3), device("y", 2, 3), device("cam", 9, 1, extra=5, role="borrower")]
    results = play(devices, [("cam", 0, 30), ("y", 10, 20)])
    assert changes(results) == {
        0: {"x": 0, "y": 1, "cam": 6},
        10: {"cam": 4, "y": 3},  # y gets its own back, and nothing is left for its extra
        20: {"y": 1, "cam": 6},
        30: {"cam": 1, "x": 3, "y": 3},
    }
    spells = results.loans.select("lender", "start", "end", pl.col("rate") / 1e6).rows()
    assert spells == [("x", 0, 30, 3), ("y", 0, 10, 2), ("y", 20, 30, 2)]


def test_adaptive_serves_the_higher_priority_first_and_shares_evenly_within_one():
    wants = {"low": (2, 9), "modest": (5, 1), "greedy": (5, 9), "hungry": (5, 8), "vip": (7, 2)}
    devices = [device(n, p, 0, extra=e, role="borrower") for n, (p, e) in wants.items()] + [
        device("pool", rate=9)
    ]
    found = changes(play(devices, [(name, start, 9) for start, name in enumerate(wants)]))
    assert found[1] == {"low": 8, "modest": 1}
    assert found[3] == {"greedy": 4, "hungry": 4}
    assert found[4] == {"greedy": 3, "hungry": 3, "vip": 2}


def test_among_equals_adaptive_disturbs_the_fewest_and_spares_the_needy():
    devices = [
        device("bit", rate=1),
        device("jumpy"),
        device("calm"),
        device("spare"),
        device("a", 9),
        device("b", 9),
    ]
    alarms = [("jumpy", 0, 1), ("spare", 2, 3), ("a", 10, 20), ("b", 11, 20)]
    found = changes(play(devices, alarms))
    assert (found[10], found[11]) == ({"calm": 2, "a": 6}, {"calm": 0, "b": 6})


def test_a_loan_that_comes_back_relieves_a_dearer_lender():
    devices = [device("cheap", 1, 2), device("dear", 5), device("a", 9), device("b", 9)]
    assert changes(play(devices, [("a", 0, 5), ("b", 1, 9)]))[5] == {"a": 4, "dear": 4}


TWO = [{"name": "here", "neighbours": ["there"], "threshold": 3}, {"name": "there"}]


@pytest.mark.parametrize("policy", ["adaptive", "lowest-first"])
def test_the_threshold_rule(policy):
    devices = [device("low", 2, 2, fragment="here"), device("at-threshold", 3, 2, fragment="here")]
    devices += [device("listed", 4, 2, fragment="there"), device("unlisted", 5, fragment="there")]
    devices += [device("cam", 9, count=4, fragment="here", role="borrower")]
    alarms = [(f"cam-{n + 1}", n, 9) for n in range(4)]
    for cooperate, order in (
        (True, ["low", "listed", "at-threshold"]),
        (False, ["low", "at-threshold"]),
    ):
        results = play(devices, alarms, policy, TWO, set={"lending.cooperate": cooperate})
        assert results.loans["lender"].unique(maintain_order=True).to_list() == order


def test_a_guest_with_another_lender_makes_way():
    devices = [
        device("own-high", 8, 2, fragment="here"),
        device("guest", 9, fragment="here", role="borrower"),
    ]
    devices += [
        device("listed", 1, 2, fragment="there"),
        device("host", 2, fragment="there", role="borrower"),
    ]
    assert changes(play(devices, [("guest", 0, 9), ("host", 1, 9)], fragments=TWO))[1] == {
        "own-high": 0,
        "host": 6,
    }


def test_sbm_counts_the_lenders_that_were_passed_over():
    devices = [
        device("low", 1, count=2),
        device("tiny", 1, 1),
        device("high", 5),
        device("cam", 9, role="borrower"),
    ]
    results = play(devices, [("cam", 10 * n, 10 * n + 4) for n in range(300)], "random")
    from_high = results.loans.filter(lender="high").height
    assert from_high == pytest.approx(100, abs=25)
    assert results.summary["sbm"][0] == pytest.approx(5 - 2 * 4 * from_high / 2994)


def test_a_loss_of_capacity_falls_on_the_lowest_and_on_emergencies_last():
    steps = [
        {"at": at, "rate": f"{rate} Mbit/s"} for at, rate in enumerate([15, 12, 10, 7, 5, 1.5, 12])
    ]
    devices = [
        device("low", 1, floor=1),
        device("high", 5, floor=1),
        device("cam", 0, floor=1, role="borrower"),
    ]
    assert changes(
        play(devices, [("cam", 0, 7)], fragments=[{"name": "f", "capacity": steps}])
    ) == {
        0: {"cam": 6},  # from the surplus
        1: {"low": 2},
        2: {"low": 1, "high": 3},
        3: {"high": 1, "cam": 5},
        4: {"cam": 3},
        5: {"low": 0.5, "high": 0.5, "cam": 0.5},
        6: {"low": 2, "high": 4, "cam": 6},
        7: {"cam": 4, "low": 4},
    }


def test_on_the_papers_scenario_adaptive_scores_20_and_the_learner_learns_to():
    field = ["adaptive", "q-learning", "q-learning-untrained"]
    results = fogline.compare("cooperation-paper", field, seeds=3).lending
    adaptive, trained, untrained = results.summary["sbm"]
    assert (adaptive, round(trained, 2)) == (20, 20)
    assert untrained < 15
    assert results.curves.filter(emergencies=0)["sbm"].max() < 15


def test_the_learner_learns_the_threshold_rule_from_blame():
    devices = [device("own", 1, 2, fragment="here"), device("theirs", 1, 2, fragment="there")]
    devices += [device("cam", 9, fragment="here", role="borrower")]
    results = play(devices, [("cam", 2 * n, 2 * n + 1) for n in range(900)], "q-learning", TWO)
    assert results.loans.head(500)["lender"].n_unique() == 2
    assert results.loans.tail(300)["lender"].unique().to_list() == ["own"]


def test_adaptive_halves_the_unmet_need_in_the_factory():
    adaptive, *others = fogline.compare(
        "factory", ["adaptive", "lowest-first", "q-learning"], seeds=3
    ).summary["unmet"]
    assert 0 < adaptive < min(others) / 2


def test_a_saved_lending_policy_acts_as_the_one_that_was_trained():
    fogline.train("factory", "q-learning", seed=1).save("q.policy")
    runs = fogline.compare("factory", ["q.policy", "q-learning"], seeds=[1]).lending.runs.drop(
        "policy"
    )
    assert runs.row(0) == runs.row(1)
    with pytest.raises(fogline.InputError, match="other devices"):
        fogline.compare("storm", "q.policy")


def test_a_name_applies_to_each_half_that_has_it():
    def halves(*policies):
        result = fogline.compare("city", policies, seeds=1, set={"tasks.count": 100})
        return {half.decision: half.policies for half in result.halves}

    assert halves("random", "none") == {"placement": ["random"], "lending": ["random", "none"]}
    assert halves("lowest-first") == {"lending": ["lowest-first"]}
    with pytest.raises(fogline.InputError, match="no placement half"):
        fogline.compare("factory", "hybrid")


def test_the_papers_claims_fail_as_written_and_hold_in_part_when_greedy():
    claims = fogline.reproduce("cooperation", seeds=1).claims
    assert (claims[0].reproduced, claims[3].reproduced) == (False, True)


@pytest.mark.parametrize("policy", ["random", "lowest-first", "q-learning"])
def test_the_default_city_gives_single_helper_policies_a_fair_chance(policy):
    """Were every need larger than any one lender's spare rate, they could lend nothing."""
    assert fogline.compare("city", policy, seeds=1).lending.summary["unmet"][0] < 0.3


def test_a_crowd_in_a_shortage_shares_evenly_on_few_loans():
    """An event visits every standing loan, so their count must not grow as borrowers × lenders."""
    devices = [{"count": 300, "rate": "1 Mbit/s", "extra": "3 Mbit/s"}]
    scenario = {"devices": devices, "emergencies": {"rate": "1/min", "duration": "5 min"}}
    alarms = load_alarms(load_scenario(scenario))
    policy, events = HEURISTICS["adaptive"], alarms.events(0)
    run = Simulation(
        alarms.city, events, policy, policy.new_state(alarms.city), np.random.default_rng(0)
    )
    rows, crowded = run.ledger.devices, 0
    for _ in range(len(events.rows) * 3 // 4):
        run.step()
        if rows["need"].any():
            crowded += 1
            assert np.ptp(rows["borrowed"][rows["place"] >= 0]) <= 1
            assert not run.ledger.spare.any()
    assert crowded > 500
    assert run.ledger.loans_used < 6 * 300
