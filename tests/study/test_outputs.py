"""What results replace, what they leave behind, and what they must and must not say."""

import json
from pathlib import Path

import polars as pl
import pytest
import tomli_w
from helpers import QUICK, command, traced

import fogline

SMALL = {"machines": [{}], "tasks": {"rate": 1, "count": 50, "runtime": 0.5, "size": "1 kB"}}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("tasks.parquet", "compare site.toml --out ."),
        ("runs.csv", "compare site.toml --out ."),
        ("results.json", "compare site.toml --out ."),
        ("sweep.parquet", "sweep site.toml --vary machines.0.slots=1,2 --out ."),
        ("summary.csv", "sweep site.toml --vary machines.0.slots=1,2 --out ."),
    ],
)
def test_no_command_writes_over_its_trace(name, words):
    table = pl.DataFrame({"arrival": [0, 1], "runtime": [1, 1], "policy": "a", "decision": "b"})
    getattr(table, f"write_{name.split('.')[1]}")(name)
    Path("site.toml").write_text(f'[[machines]]\n[tasks]\nfile = "{name}"')
    before = Path(name).read_bytes()
    done = command(*words.split(), "--policy", "random")
    assert (done.returncode, done.stdout) == (2, "")
    assert f"{name}: is " in done.stderr
    assert Path(name).read_bytes() == before


def test_a_log_that_is_replayed_is_safe_under_any_name():
    fogline.compare(SMALL, "random", seeds=1, log=True).save("out")
    Path("alias").symlink_to("out")
    tasks = {"file": "alias/tasks.parquet", "columns": {"runtime": "delay"}}
    for log in (True, False):  # one would replace it, and the other remove it
        replay = fogline.compare({"machines": [{}], "tasks": tasks}, "random", seeds=1, log=log)
        with pytest.raises(fogline.InputError, match="is an input of this run"):
            replay.save("out")
    with pytest.raises(fogline.InputError, match="is an input of this run"):
        replay.write_report("out/tasks.parquet")
    assert pl.read_parquet("out/tasks.parquet").height == 50


def test_a_users_table_that_was_not_read_is_neither_replaced_nor_removed():
    pl.DataFrame({"mine": [1]}).write_parquet("tasks.parquet")
    with pytest.raises(fogline.InputError, match="not from fogline"):
        fogline.compare(SMALL, "random", seeds=1, log=True).save(".")
    fogline.compare(SMALL, "random", seeds=1).save(".")
    assert pl.read_parquet("tasks.parquet").columns == ["mine"]


def test_a_folder_holds_one_run():
    first = fogline.compare("city", "random", seeds=1, set=QUICK, log=True)
    drawn = first.save_figures("out/figures")
    first.save("out")
    assert all(path.exists() for path in drawn) and Path("out/rates.parquet").exists()
    Path("out/figures/mine.svg").write_text("<svg/>")
    fogline.compare(SMALL, "random", seeds=1, log=True).save("out")
    assert sorted(path.name for path in Path("out").rglob("*.*")) == [
        *("mine.svg", "report.html", "results.json", "runs.csv", "summary.csv", "tasks.parquet")
    ]
    with pytest.raises(fogline.InputError, match="holds the results of a comparison"):
        fogline.sweep(SMALL, {"machines.0.slots": [1]}, "random", seeds=1, out="out")
    fogline.sweep(SMALL, {"machines.0.slots": [1]}, "random", seeds=1, out="swept")
    with pytest.raises(fogline.InputError, match="holds the results of a sweep"):
        first.save("swept")


def test_no_command_key_or_password_reaches_a_result():
    machine = {
        "wake": ["ipmitool", "-P", "hunter2"],
        "sleep": ["halt", "hunter2"],
        "url": "http://box/hunter2",
        "health": "/up?key=hunter2",
    }
    scenario = SMALL | {"machines": [machine], "mqtt": {"host": "a", "username": "hunter2"}}
    Path("site.toml").write_text(tomli_w.dumps(scenario))
    assert command("compare", "site.toml", "--policy", "random", "--out", "out").returncode == 0
    fleets = [[machine], [machine | {"slots": 2}]]
    fogline.sweep("site.toml", {"machines": fleets}, "random", seeds=1, out="swept")
    for path in (*Path("out").iterdir(), *Path("swept").iterdir()):
        assert b"hunter2" not in path.read_bytes(), path
    assert "hunter2" not in pl.read_parquet("swept/sweep.parquet").write_csv()
    with pytest.raises(fogline.InputError, match="only `serve` uses it"):
        fogline.sweep("site.toml", {"machines.0.wake": [["a"], ["b"]]}, "random")
    document = json.loads(Path("out/results.json").read_text())["document"]
    assert fogline.compare(document, "random").runs.equals(
        fogline.compare("site.toml", "random").runs
    )


def test_a_sweep_shows_every_row_and_line():
    grid = {"machines.0.slots": [1, 2, 3], "machines.0.speed": list(range(1, 19))}
    section = fogline.sweep(SMALL, grid, ["random", "round-robin"], seeds=1).page().sections[0]
    assert len(section.grid.rows) == 108
    assert len(section.charts[0].figure["data"]) == 36


def test_a_reproduction_names_what_was_changed():
    changes = {"lending.learning.epsilon_decay": 0.9, "emergencies.duration": 300}
    claims, *_, figures = fogline.reproduce("cooperation", seeds=1, set=changes).page().sections
    assert "not the paper's own set-up: it has lending.learning.epsilon_decay = 0.9" in claims.lead
    assert "n^-0.9." in figures.lead


def test_a_verdict_says_what_the_quickest_pair_dropped():
    rows = [(number, 2.5, 0, "", "cam") for number in range(100)]
    columns = ("arrival", "runtime", "size", "kind", "device")
    scenario = traced(
        [{"name": "a"}, {"name": "b", "speed": 0.01}], rows, columns, on_deadline="drop"
    )
    Path("alarms.csv").write_text("device,start,end\ncam,0,100")
    scenario["devices"] = [{"name": "cam", "rate": "1 Mbit/s"}]
    scenario["emergencies"] = {"file": "alarms.csv", "deadline": 3}
    joint = fogline.compare(scenario, ["none+round-robin", "none+random"], seeds=2).joint
    winner = joint.summary.sort("p95_answer").row(0, named=True)
    assert winner["dropped"] > 0.5
    assert f"{winner['policy']} ({100 * winner['dropped']:.1f}% dropped" in joint.verdicts()[0]
