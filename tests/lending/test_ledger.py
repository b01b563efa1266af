"""The ledger's rules under random cities, logs and policies, and `adaptive` against HiGHS."""

from collections import Counter
from itertools import groupby

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lending_oracle import least_unmet, may_use, most_served

import fogline
from fogline.compiled.chance import below
from fogline.compiled.functions import Hook, routine
from fogline.compiled.structs import Struct
from fogline.lending.books import NONE, Ledger
from fogline.lending.ledger import lend, rate_of, recall
from fogline.lending.policies.base import HEURISTICS, Policy
from fogline.lending.policies.q_learning import POLICY, Learner
from fogline.lending.simulation import Simulation
from fogline.scenario.emergencies import load_alarms
from fogline.scenario.loading import load_scenario
from fogline.study.entrants import names


@st.composite
def cities(draw, most_fragments=4, capacities=True):
    """A scenario, whose log is written to the current folder."""
    count, bits = draw(st.integers(1, most_fragments)), st.integers(0, 40)
    fragments = [
        {
            "name": f"f{n}",
            "neighbours": [f"f{other}" for other in range(n) if draw(st.booleans())],
            "threshold": draw(st.integers(0, 5)),
        }
        for n in range(count)
    ]
    for fragment in fragments:
        if capacities and draw(st.booleans()):
            times = [0, *sorted(draw(st.sets(st.integers(1, 20), max_size=4)))]
            fragment["capacity"] = [
                {"at": at, "rate": f"{draw(st.integers(0, 150))} bit/s"} for at in times
            ]
    devices = []
    for n in range(draw(st.integers(1, 14))):
        floor, rate = sorted([draw(bits), draw(bits)])
        figures = {"rate": rate, "floor": floor, "extra": draw(bits) + 1}
        devices.append(
            {
                "name": f"d{n}",
                "fragment": f"f{draw(st.integers(0, count - 1))}",
                "priority": draw(st.integers(0, 4)),
                "role": draw(st.sampled_from(["both", "both", "lender", "borrower"]))
                if n
                else "both",
                **{key: f"{value} bit/s" for key, value in figures.items()},
            }
        )
    row = st.tuples(
        st.sampled_from([each["name"] for each in devices]),
        st.integers(0, 20),
        st.integers(0, 12),
        st.none() | st.integers(0, 6),
        st.none() | st.integers(1, 60),
    )
    rows = [("d0", 0, 3, None, None), *draw(st.lists(row, min_size=8, max_size=40))]
    schema = {"device": pl.String} | dict.fromkeys(
        ["start", "duration", "priority", "extra"], pl.Int64
    )
    pl.DataFrame(rows, schema, orient="row").write_csv("alarms.csv")
    return {"fragments": fragments, "devices": devices, "emergencies": {"file": "alarms.csv"}}


class Spite(Struct):
    faults: int = 0
    moves: int = 0


@routine
def is_sound(ledger):
    total = 0
    for number in range(len(ledger.devices)):
        device = ledger.devices[number]
        total += device.lent - device.borrowed
        if rate_of(device) < min(device.floor, device.rate - device.cut) or (
            device.lent and not device.lends
        ):
            return False
        if device.borrowed and device.place == NONE:
            return False
    return total == 0


def hostile_review(ledger: Ledger, fragment: int, is_direct: int, spite: Spite) -> None:
    count, chance = len(ledger.devices), ledger.chance
    for _ in range(30 * is_direct):
        amount = (below(chance, 60) - 10) << (50 if below(chance, 9) == 0 else 0)
        if below(chance, 4):
            moved = lend(ledger, below(chance, count + 4) - 2, below(chance, count + 4) - 2, amount)
        else:
            moved = recall(ledger, below(chance, 20) - 2, amount)
        spite.moves += moved > 0
        spite.faults += not is_sound(ledger)


def hostile_ask(ledger: Ledger, device: int) -> int:
    return below(ledger.chance, len(ledger.devices) + 6) - 3


HOSTILE = Policy(
    "hostile", Hook(hostile_ask), review=Hook(hostile_review), new_state=lambda _: Spite()
)


def instants(scenario, name):
    """The city and the run, after each instant."""
    alarms = load_alarms(load_scenario(scenario))
    if name == "q-learning":
        policy, state = POLICY, Learner(alarms.city, alarms.scenario.lending.learning).learning()
    else:
        policy = HOSTILE if name == "hostile" else HEURISTICS[name]
        state = policy.new_state and policy.new_state(alarms.city)
    run = Simulation(alarms.city, alarms.events(0), policy, state, np.random.default_rng(0))
    while run.world.played < run.count:
        run.step()
        yield alarms.city, run
    assert name != "hostile" or state.faults == 0


def rates(devices):
    return devices["rate"] - devices["cut"] - devices["lent"] + devices["borrowed"]


def standing(ledger):
    loans = np.asarray(ledger.loans)[: ledger.loans_used]
    return loans[loans["amount"] > 0]


@pytest.mark.parametrize("policy", [*names("lending"), "hostile"])
@settings(max_examples=100)
@given(st.data())
def test_the_invariants_hold_under_any_policy(policy, data):
    for city, run in instants(data.draw(cities()), policy):
        devices, loans, real = run.ledger.devices, standing(run.ledger), city.group >= 0
        now, in_emergency = rates(devices), devices["place"] != NONE
        assert np.array_equal(
            np.bincount(loans["lender"], loans["amount"], len(now)), devices["lent"]
        )
        assert np.array_equal(
            np.bincount(loans["borrower"], loans["amount"], len(now)), devices["borrowed"]
        )
        assert city.lends[loans["lender"]].all()
        assert in_emergency[loans["borrower"]].all()
        assert (now <= city.rate + devices["extra"])[real].all()
        from_devices = loans[real[loans["lender"]]]
        assert may_use(city)[city.fragment[from_devices["borrower"]], from_devices["lender"]].all()
        for number, steps in enumerate(city.capacity):
            own = real & (city.fragment == number)
            capacity = (
                steps.rates[steps.times <= run.ledger.now][-1] if steps else city.rate[own].sum()
            )
            lent = devices["lent"][city.fragment == number].sum()
            used = now[own].sum() - devices["borrowed"][own].sum() + lent
            assert min(capacity, city.rate[own].sum()) <= used <= capacity
            floors = city.floor[own]
            assert (
                now[own]
                >= floors * min(capacity / max(floors.sum(), 1), 1) - 2 * (capacity < floors.sum())
            ).all()
    assert not len(loans)


def test_the_hostile_policy_does_move_bandwidth():
    *_, (_, run) = instants("factory", "hostile")
    assert run.tally.rate_changes > 1000


@pytest.mark.parametrize("policy", names("lending"))
@settings(max_examples=25)
@given(st.data())
def test_the_log_of_rates_bears_out_the_figures(policy, data):
    scenario = data.draw(cities(capacities=False))
    results = fogline.compare(scenario, policy, seeds=1, log=True).lending
    alarms = load_alarms(load_scenario(scenario))
    city, spells = alarms.city, alarms.spells(0)
    extras = np.where(
        np.isnan(spells.values.get("extra", np.nan)),
        city.extra[spells.subject],
        spells.values.get("extra", 0),
    )
    rows, own = (
        results.rates.select("time", "device", "rate").rows(),
        dict(zip(city.names, city.rate, strict=True)),
    )
    first, changes = rows[: results.devices], rows[results.devices :]
    current, by_time = (
        {name: rate for _, name, rate in first},
        {t: list(g) for t, g in groupby(changes, lambda r: r[0])},
    )
    assert all(rate == own[name] for name, rate in current.items())
    short = wanted = 0
    for second in range(int(spells.end.max()) + 1):
        assert max(Counter(name for _, name, _ in by_time.get(second, [])).values(), default=1) == 1
        for _, name, rate in by_time.get(second, []):
            assert rate != current[name]
            current[name] = rate
            assert sum(current.values()) <= city.rate.sum()
        active = (spells.start <= second) & (second < spells.end)
        for device in set(spells.subject[active]):
            extra, name = extras[active & (spells.subject == device)].max(), city.names[device]
            short, wanted = (
                short + np.clip(own[name] + extra - current[name], 0, extra),
                wanted + extra,
            )
    figures = results.runs.row(0, named=True)
    assert (figures["unmet"], figures["rate_changes"]) == pytest.approx(
        (short / wanted, len(changes))
    )
    assert all(rate == own[name] for name, rate in current.items())


@settings(max_examples=300)
@given(st.data())
def test_adaptive_wastes_nothing_and_keeps_its_order(data):
    for city, run in instants(data.draw(cities()), "adaptive"):
        devices, spare, usable = run.ledger.devices, run.ledger.spare, may_use(city)
        in_emergency, loans = devices["place"] != NONE, standing(run.ledger)
        short = in_emergency & (rates(devices) < city.rate + devices["extra"])
        assert not devices["lent"][in_emergency].any()
        has_spare = city.lends & ~in_emergency & (rates(devices) > city.floor)
        assert np.array_equal(has_spare, spare > 0)
        for device in np.flatnonzero(short):
            home = city.fragment[device]
            assert not (has_spare & (usable[home] | (city.fragment == home))).any()
            for rival in loans["borrower"][usable[home, loans["lender"]]]:
                assert devices["urgency"][rival] >= devices["urgency"][device]
                if (city.fragment[rival], devices["urgency"][rival]) == (
                    home,
                    devices["urgency"][device],
                ):
                    assert devices["borrowed"][rival] <= devices["borrowed"][device] + 1
        for loan in loans:
            home, lender = city.fragment[loan["borrower"]], loan["lender"]
            own, is_low = city.fragment == home, city.priority < city.threshold[home]
            if not own[lender]:  # the threshold rule
                assert not (has_spare & own & is_low).any()
            elif city.group[lender] >= 0:
                assert not (has_spare & own & (city.priority < city.priority[lender])).any()
                assert is_low[lender] or not (has_spare & ~own & usable[home]).any()


@given(st.data())
def test_adaptive_is_optimal_in_an_isolated_fragment(data):
    scenario = data.draw(cities(most_fragments=1, capacities=False))
    for city, run in instants(scenario, "adaptive"):
        devices = run.ledger.devices
        for priority in set(devices["urgency"][devices["extra"] > 0]):
            urgent = devices["urgency"] >= priority
            best = most_served(city, may_use(city), devices["extra"], urgent)
            assert devices["borrowed"][urgent].sum() == pytest.approx(best)
    assert run.figures()["unmet"] == pytest.approx(least_unmet(city, run.world.events))


@pytest.mark.parametrize("name", ["factory", "storm"])
def test_cooperating_fragments_come_close_to_the_optimum(name):
    changes = {"fragments.*.capacity": None, "emergencies.duration": "8 h"}
    alarms = load_alarms(load_scenario(name, changes))
    best = least_unmet(alarms.city, alarms.events(0).rows)
    assert (
        0
        < best
        <= fogline.compare(name, "adaptive", seeds=1, set=changes).summary["unmet"][0] + 1e-12
        < 1.1 * best
    )
