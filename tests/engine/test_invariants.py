"""Random mixes of every feature, checked after every event. A new model adds its keys to `scenarios`."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fogline
from fogline.engine import simulation
from fogline.engine.checker.stages import check
from fogline.study.placement import PlacementStudy

STEPS = [{"at": at, "rate": f"{rate} Mbit/s"} for at, rate in ((0, 30), (4, 0), (6, 3), (15, 20))]
SPEEDS = [{"at": 0, "speed": 2}, {"at": 5, "speed": 0.3}, {"at": 12, "speed": 1}]
RULES = [
    "random",
    "least-connections",
    "earliest-finish",
    "warm-first",
    "bounded-hash",
    "adaptive",
    "adaptive",
]


def table(required=None, **optional):
    """Each key has one of its listed values; an optional one may be absent."""
    required, optional = (
        {key: st.sampled_from(values) for key, values in (each or {}).items()}
        for each in (required, optional)
    )
    return st.fixed_dictionaries(required, optional=optional)


@st.composite
def scenarios(draw):
    machine = table(
        {"bandwidth": ["8 Mbit/s", "80 Mbit/s", STEPS]},
        slots=[2, 3],
        speed=[0.5, SPEEDS],
        boot=[2],
        latency=["100 ms"],
        always_on=[True],
    )
    tasks = table(
        {"size": [0, "1 MB", {"exponential": "1 MB"}], "runtime": [1, {"exponential": 2}]},
        result_size=["300 kB"],
        deadline=[1, 4],
        arrivals=["periodic"],
        warm_up=[2],
    )
    document = {
        "machines": draw(st.lists(machine, min_size=1, max_size=3)),
        "tasks": draw(tasks) | {"rate": 2, "count": 50},
        "placement": draw(
            table({"on_deadline": ["finish", "drop"]}, link=["reserved"], idle_timeout=[0, 3])
        ),
    }
    for number, each in enumerate(document["machines"]):
        each["name"] = f"m{number}"
    if draw(st.booleans()):
        document["outages"] = {"every": 8, "lasts": 3, "detection": draw(st.sampled_from([0, 1]))}
    if draw(st.booleans()):
        machine = table(
            memory=["5 GB", "8 GB"],
            discipline=["shared"],
            max_waiting=[0, 2],
            speed_for=[{"k0": 3}],
        )
        for each in document["machines"]:
            each |= draw(machine)
        document["machines"][0] |= {"slots": 2, "memory": "8 GB"}
        kind = table(asset=["x", "y", "z"], memory=["1 GB", "2 GB"], slots=[2])
        document["tasks"]["kinds"] = [draw(kind) | {"name": f"k{n}"} for n in range(4)]
        document["assets"] = [{"match": "*", "memory": "3 GB", "load": {"exponential": 1}}]
    device = table({"sends": [1, "0.5/s"]}, speed=[0.7], bandwidth=["20 Mbit/s", STEPS])
    policy, shape = draw(st.sampled_from(RULES)), draw(st.sampled_from(["star", "own", "lent"]))
    if shape != "star":
        document["devices"] = [draw(device) | {"name": name, "count": 2} for name in "ab"]
    if shape != "star" and draw(st.booleans()):
        put_in_a_network(draw, document)
        policy = draw(st.sampled_from([policy, policy, "nearest", "edge-ward"]))
    if draw(st.booleans()):
        add_a_workflow(draw, document)
        policy = draw(st.sampled_from([policy, "heft", "min-min", "adaptive"]))
    if shape == "lent":
        document["devices"][0] |= {"rate": "5 Mbit/s", "extra": "5 Mbit/s", "priority": 5}
        document["devices"] += [{"name": "lender", "rate": "20 Mbit/s", "role": "lender"}]
        document["emergencies"] = {"rate": "0.5/s", "duration": 30, "lasts": 3}
        policy = f"adaptive+{policy}"
    return document, policy


def add_a_workflow(draw, document):
    step = table(
        {"runtime": [0, 0.3, {"exponential": 0.5}]},
        size=["200 kB"],
        result_size=["100 kB"],
        chance=[0.6],
        pin=["source", "m0"],
        **({"asset": ["x", "y"], "slots": [2]} if "assets" in document else {}),
    )
    steps = []
    for number in range(draw(st.integers(1, 6))):
        parents = [f"s{n}" for n in range(number) if draw(st.booleans())]
        after = draw(st.sampled_from([parents, dict.fromkeys(parents, "300 kB")]))
        steps.append(draw(step) | {"name": f"s{number}", "after": after})
    kinds = document["tasks"].get("kinds", [{"name": "k0"}])
    flow = {"name": "flow", "steps": steps, "share": 2 * len(kinds)} | draw(table(noise=[0.5]))
    document["tasks"] |= {"kinds": [*kinds, flow], "count": 20}
    document["placement"].pop("link", None)
    for each in document.get("devices", ())[:1]:
        each["sends"] = 1


def put_in_a_network(draw, document):
    link = table({"bandwidth": ["10 Mbit/s", "30 Mbit/s", STEPS]}, latency=["50 ms", "200 ms"])
    document["links"] = [draw(link) | {"between": list(ends)} for ends in ("pq", "qr", "rs", "sq")]
    outages = {"every": 10, "lasts": 3}
    document["network"] = draw(table({"sharing": ["fair", "fair", "queue"]}, outages=[outages]))
    document["placement"].pop("link", None)
    document["devices"][0]["sends"] = 1  # for those of `tasks.rate`
    for each in (*document["machines"], *document["devices"]):
        each["at"] = draw(st.sampled_from("pqrs"))
    for each in document.get("assets", ()):
        each |= draw(
            st.sampled_from([{}, {"size": "2 MB", "from": "s"}, {"size": "1 MB", "follows": True}])
        )
    if draw(st.booleans()):
        document["network"]["locations"] = [
            {"name": x, "x": 100 * n, "y": 0} for n, x in enumerate("pqr")
        ]
        document["movement"] = {"model": "waypoints", "speed": "30 m/s", "range": 40}
        document["movement"] |= draw(table(on_handover=["fail"]))


def played(document, policy, seed, is_checked):
    plan = PlacementStudy.plan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            PlacementStudy, "plan", lambda *about: replace(plan(*about), is_checked=is_checked)
        )
        (half,) = fogline.compare(document, policy, seeds=[seed], log=True, threads=1).halves
    return half


@settings(max_examples=400)
@given(scenarios(), st.integers(0, 1000))
def test_the_rules_hold_after_every_event(case, seed):
    checked, free = played(*case, seed, True), played(*case, seed, False)
    log, figures = checked.tasks, checked.runs.row(0, named=True)
    assert log.equals(free.tasks)  # which, for a plain star, is the other compilation of the loop

    done = log.filter(outcome="finished")
    assert (done["arrival"] <= done["start"]).all() and (done["start"] <= done["finish"]).all()
    assert figures["finished"] == pytest.approx(len(done) / len(log))
    assert figures["finished"] + figures["dropped"] + figures["rejected"] + figures[
        "lost"
    ] == pytest.approx(1)
    if len(done):
        assert figures["mean_delay"] == pytest.approx(done["delay"].mean())
    if (deadline := case[0]["tasks"].get("deadline")) and checked.drops:
        assert (done["delay"] <= deadline + 1e-9).all()
    elif not checked.drops:
        assert log.filter(outcome="dropped").is_empty()


@pytest.mark.parametrize(
    ("table_of", "column", "rule"),
    [
        (lambda world: world.slots.processors, "free", "each slot is free or held"),
        (lambda world: world.progress[:1], "stage", "hold slots"),
        (lambda world: world.tally.kinds, "finished", "counted once"),
    ],
)
def test_the_checker_finds_a_broken_world(monkeypatch, table_of, column, rule):
    def spoil(world, *rest):
        np.asarray(table_of(world))[column] += 1
        check(world, *rest)

    monkeypatch.setattr(simulation, "check", spoil)
    with pytest.raises(AssertionError, match=rule):
        played({"machines": [{}], "tasks": {"rate": 1, "runtime": 1}}, "random", 0, True)
