"""Workflows from files as people have them, and the errors of bad ones."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fogline
from fogline.errors import InputError
from fogline.scenario.inputs import read_inputs
from fogline.scenario.loading import load_scenario

# Each step's id, name, run time, parents, inputs and outputs.
STEPS = [
    ("c", "join", 3, ["a", "b"], {"x": 2000, "y": 3000}, {"out": 500}),
    ("a", "part", 1, [], {"in": 1000}, {"x": 2000}),
    ("b", "part", 2, [], {"in": 1000}, {"y": 3000, "log": 7}),
]


def dax(steps=STEPS, version=2):
    def job(key, name, runtime, _, inputs, outputs):
        uses = "".join(
            f'<uses {"file" if version == 2 else "name"}="{file}" link="{link}" size="{size}"/>'
            for link, files in (("input", inputs), ("output", outputs))
            for file, size in files.items()
        )
        if version == 2:
            return f'<job id="{key}" name="{name}" runtime="{runtime}">{uses}</job>'
        return (
            f'<job id="{key}" name="{name}"><profile key="runtime">{runtime}</profile>{uses}</job>'
        )

    edges = [
        f'<child ref="{s[0]}"><parent ref="{parent}"/></child>' for s in steps for parent in s[3]
    ]
    return f'<adag xmlns="http://pegasus.isi.edu/schema/DAX">{"".join([job(*s) for s in steps] + edges)}</adag>'


def wfformat(steps=STEPS):
    sizes = {name: size for step in steps for name, size in (step[4] | step[5]).items()}
    tasks = [
        {
            "id": key,
            "name": f"{name}_ID01",
            "parents": parents,
            "inputFiles": list(inputs),
            "outputFiles": list(outputs),
        }
        for key, name, _, parents, inputs, outputs in steps
    ]
    ran = [
        {"id": s[0], "runtimeInSeconds": s[2], "coreCount": s[2], "memoryInBytes": 1e9}
        for s in steps
    ]
    files = [{"id": name, "sizeInBytes": size} for name, size in sizes.items()]
    return json.dumps(
        {
            "workflow": {
                "specification": {"tasks": tasks, "files": files},
                "execution": {"tasks": ran},
            }
        }
    )


def older_wfformat():
    def files(step):
        both = (("input", step[4]), ("output", step[5]))
        return [
            {"name": n, "link": link, "sizeInBytes": size}
            for link, own in both
            for n, size in own.items()
        ]

    tasks = [
        {
            "name": s[0],
            "category": s[1],
            "runtimeInSeconds": s[2],
            "parents": s[3],
            "files": files(s),
        }
        for s in STEPS
    ]
    return json.dumps({"workflow": {"tasks": tasks}})


def scenario(name, content, machines=({"bandwidth": "8 kbit/s", "always_on": True},), **keys):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return {
        "machines": list(machines),
        "tasks": {"rate": 1, "count": 1, "kinds": [{"workflow": name} | keys]},
    }


def played(case, policy="earliest-finish"):
    return fogline.compare(case, policy, seeds=1, log=True).placement


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("flow.xml", dax()),
        ("flow.DAX", dax(version=3).replace('"input"', '"INPUT"').encode("utf-16")),
        ("flow.dax.gz", gzip.compress(dax([(*s[:3], [], *s[4:]) for s in STEPS]).encode())),
        ("flow.json", wfformat()),
        ("flow.json", "\ufeff" + older_wfformat()),
    ],
    ids=["DAX 2", "DAX 3", "no parents", "WfFormat 1.5", "WfFormat 1.4"],
)
def test_each_format_gives_the_same_workflow(name, content):
    results = played(scenario(name, content))
    assert results.steps.select("step", "name").rows() == [
        ("a", "part"),
        ("b", "part"),
        ("c", "join"),
    ]
    assert results.runs.select("mean_delay", "bytes_moved").row(0) == pytest.approx((7.5, 1507))


def test_a_files_steps_may_be_pinned_and_take_its_cores():
    machines = [{"name": "one", "speed": 9}, {"name": "three", "slots": 3}]
    steps = played(scenario("flow.json", wfformat(), machines, resources=True)).steps
    assert dict(steps.select("step", "machine").rows()) == {"a": "one", "b": "three", "c": "three"}
    steps = played(
        scenario("flow.json", wfformat(), machines, steps=[{"name": "pa*", "pin": "three"}]), "heft"
    ).steps
    assert dict(steps.select("step", "machine").rows()) == {"a": "three", "b": "three", "c": "one"}


def changed(number, place, value):
    return [(*s[:place], value, *s[place + 1 :]) if n == number else s for n, s in enumerate(STEPS)]


@pytest.mark.parametrize(("name", "write"), [("flow.xml", dax), ("flow.json", wfformat)])
@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (changed(1, 3, ["c"]), 'the steps "a", "c", "a" are a cycle'),
        (changed(1, 3, ["z"]), 'the step "a" has the parent "z", which is no step'),
        (changed(2, 5, {"y": 3000, "log": -7}), 'in the step "b", the size of "log" is negative'),
        (changed(2, 2, -1), 'in the step "b", .* is negative'),
        (changed(2, 0, "a"), 'two steps have the id "a"'),
        ([], "has no steps"),
    ],
)
def test_a_bad_file_is_refused_with_its_step(name, write, steps, words):
    with pytest.raises(InputError, match=f"{name}: {words}"):
        played(scenario(name, write(steps)))


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([{"after": "b"}, {"after": "a"}], 'steps: the steps "b", "a", "b" are a cycle'),
        (
            [{}, {"after": "aa"}],
            'the step "b" comes after "aa", which is no step. Did you mean "a"',
        ),
        ([{}, {"after": {"a": "-1 kB"}}], r'steps\[1\].after.a: .*the step "b"'),
        ([{"size": "-1 kB"}], r'steps\[0\].size: .*the step "a"'),
        ([{"pin": "gpu"}], 'the step "a" is pinned to "gpu", which is no machine'),
        ([{"slots": 2}], 'the step "a" needs 2 slots'),
        ([{"runtime": None}], '"a" needs a `runtime`'),
    ],
)
def test_bad_steps_are_refused_by_name(steps, words):
    steps = [{"name": name, "runtime": 1} | step for name, step in zip("ab", steps, strict=False)]
    with pytest.raises(InputError, match=words):
        played({"machines": [{}], "tasks": {"rate": 1, "kinds": [{"steps": steps}]}})


@given(
    st.booleans(),
    st.floats(0, 1),
    st.integers(0, 12),
    st.sampled_from(["", "-", '"', "null", "[]", "1e999", "<", "{}"]),
)
def test_a_damaged_file_is_read_or_refused(is_json, where, length, text):
    whole = wfformat() if is_json else dax()
    at = int(where * len(whole))
    case = scenario(
        "flow.json" if is_json else "flow.xml", whole[:at] + text + whole[at + length :]
    )
    try:
        assert read_inputs(load_scenario(case)).workload.kinds.workflows[0].runtimes.min() >= 0
    except InputError as error:
        assert str(error).startswith("flow.")


def test_xml_cannot_expand():
    with pytest.raises(InputError, match="declares entities"):
        played(scenario("flow.xml", '<!DOCTYPE a [<!ENTITY x "y">]>' + dax()))


def test_the_report_has_a_gantt_chart_and_the_folder_a_log_of_steps():
    result = fogline.compare(scenario("flow.xml", dax()), ["heft", "adaptive"], seeds=1, log=True)
    result.save("out")
    chart = next(each for title, each in result.figures().items() if "under heft" in title)
    bars = {trace["name"]: trace["hovertext"] for trace in chart["data"] if trace["type"] == "bar"}
    assert sorted(bars["step"] + bars["critical step"]) == ["a part", "b part", "c join"]
    assert bars["critical step"][-1] == "c join" and Path("out/steps.parquet").exists()


def test_a_sweep_keeps_a_plans_order_and_notices_a_changed_workflow():
    def first_delay(steps):
        case = scenario("flow.xml", dax(steps), plan=dict.fromkeys("bac", "machine"))
        swept = fogline.sweep(case, {"machines.0.speed": [1]}, "plan", seeds=1, out="swept")
        assert swept.runs["mean_delay"][0] == played(case, "plan").runs["mean_delay"][0]
        return swept.runs["mean_delay"][0]

    assert first_delay(STEPS) == pytest.approx(7.5)
    assert first_delay(changed(1, 4, {"own": 4000})) == pytest.approx(9.5)
