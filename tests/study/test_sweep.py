import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
from distributed import LocalCluster
from helpers import command
from services import free_port, on_loopback

import fogline

GRID = {"tasks.speedup": [1, 2], "placement.idle_timeout": ["1 s", "1 min"]}
POLICY = "import fogline\n@fogline.placement_policy\ndef mine(fleet, task):\n    return task.number % {}\n"


@pytest.fixture
def site():
    fogline.tasks("offloading-paper", set={"tasks.count": 500}).write_csv("tasks.csv")
    Path("site.toml").write_text('[[machines]]\ncount = 9\n[tasks]\nfile = "tasks.csv"\n')
    Path("mine.py").write_text(POLICY.format(9))
    return "site.toml"


def finished(folder="out"):
    path = Path(folder, "finished.jsonl")
    return path.read_text().count("\n") if path.exists() else 0


def wait_for(condition):
    for _ in range(12_000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("waited two minutes in vain")


def test_each_point_is_what_compare_gives(site, browser):
    result = fogline.sweep(site, GRID, ["random", "hybrid"], seeds=3, out="out")
    point = {"tasks.speedup": 2, "placement.idle_timeout": "1 s"}
    expected = fogline.compare(site, ["random", "hybrid"], seeds=3, set=point).runs
    assert result.runs.filter(**point).select(expected.columns).equals(expected)
    gaps = expected["mean_delay"][3:] - expected["mean_delay"][:3]
    assert result.differences.filter(**point)["mean_delay"].to_list() == pytest.approx(
        [gaps.mean()]
    )
    assert pl.read_parquet("out/sweep.parquet").equals(result.runs)
    assert json.loads(pl.read_parquet_metadata("out/sweep.parquet")["fogline"])["seeds"] == [
        0,
        1,
        2,
    ]
    page = browser.new_page(offline=True)
    page.goto(Path("out/report.html").absolute().as_uri())
    page.wait_for_selector("body[data-drawn]")
    assert page.locator(".chart:has(.trace)").count() == len(result.figures()) == 7


def test_it_redoes_just_what_has_changed(site):
    def new_runs(**options):
        before = finished()
        runs = fogline.sweep(
            site, GRID, ["random", "mine.py:mine"], out="out", **{"seeds": 2} | options
        ).runs
        assert runs.equals(
            fogline.sweep(site, GRID, ["random", "mine.py:mine"], **{"seeds": 2} | options).runs
        )
        return finished() - before

    assert (new_runs(), new_runs(), new_runs(seeds=3)) == (16, 0, 8)
    Path("mine.py").write_text(POLICY.format(8))
    assert new_runs() == 8
    assert new_runs(set={"machines.0.slots": 2}) == 16
    Path("tasks.csv").write_text(Path("tasks.csv").read_text().replace(",5.0\n", ",7.0\n"))
    assert new_runs() == 16


def test_after_a_kill_it_resumes():
    words = [
        "offloading-paper",
        "--vary",
        "tasks.rate=1/s,2/s",
        "--policy",
        "random",
        "--seeds",
        "30",
    ]
    words += ["--set", "tasks.count=500000", "--out", "out"]
    with subprocess.Popen([sys.executable, "-m", "fogline", "sweep", *words]) as process:
        try:
            wait_for(lambda: finished() >= 5)
        finally:
            process.kill()
    done = finished()
    assert done < 60
    with Path("out/finished.jsonl").open("a") as file:
        file.write('\n{"version": 1, "key": "cut sho')
    assert f"{done} of 60 runs are finished already" in command("sweep", *words).stderr
    assert finished() == 61
    whole = fogline.sweep(
        "offloading-paper",
        {"tasks.rate": ["1/s", "2/s"]},
        "random",
        seeds=30,
        set={"tasks.count": 500_000},
    )
    assert pl.read_parquet("out/sweep.parquet").equals(whole.runs)


def test_a_cluster_that_loses_a_worker_gives_the_same_table(site):
    options = {"policies": ["mine.py:mine", "adaptive"], "seeds": 25}
    local, here = fogline.sweep(site, GRID, **options).runs, Path.cwd()
    os.chdir(here.parent)  # so that the workers cannot find the user's files
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    )
    os.chdir(here)
    with cluster:
        victim, seen = cluster.workers[0].pid, []

        def kill_midway():
            wait_for(lambda: finished() >= 10)
            os.kill(victim, signal.SIGKILL)
            seen.append(finished())

        killer = threading.Thread(target=kill_midway)
        killer.start()
        remote = fogline.sweep(
            site, GRID, out="out", scheduler=cluster.scheduler_address, **options
        ).runs
        killer.join()
    assert seen[0] < 200
    assert remote.equals(local)


def test_a_bad_point_is_refused_before_anything_runs():
    done = command("sweep", "--vary", "placement.beta=0.5,7", "--out", "out")
    assert (done.returncode, "placement.beta" in done.stderr, finished()) == (2, True, 0)


def test_results_carry_what_made_them_and_export():
    result = fogline.compare("city", "adaptive", seeds=[3, 8], set={"tasks.count": 300})
    about = result.to_json()
    assert fogline.compare(about["document"], "adaptive", seeds=about["seeds"]).runs.equals(
        result.runs
    )
    assert "<table" in result._repr_html_()
    paths = result.save_figures("figures")
    assert len(paths) == len(result.figures()) == 8
    assert all(
        "adaptive" in "".join(ElementTree.parse(path).getroot().itertext()) for path in paths[:-1]
    )


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_an_exported_workload_replays_as_itself(ending):
    assert (
        command(
            "export", "--tasks", f"t.{ending}", "--emergencies", f"e.{ending}", "--seed", 2
        ).returncode
        == 0
    )
    field = ["round-robin", "lowest-first"]
    generated = fogline.compare("city", field, seeds=[2])
    traced = generated.document | {
        "tasks": {"file": f"t.{ending}"},
        "emergencies": {"file": f"e.{ending}"},
    }
    assert fogline.compare(traced, field, seeds=[2]).runs.equals(generated.runs)


@pytest.mark.parametrize(
    "name", ["own_heuristic", "size_a_site", "own_trace", "sweep", "vector_agent"]
)
def test_the_examples_run(name):
    example = Path(__file__).parents[2] / "examples" / f"{name}.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "mean" in done.stdout
    assert "plain Python" not in done.stderr


def test_new_weights_in_a_policys_state_are_a_change(site):
    Path("mine.py").write_text(
        "import fogline, numpy\n@fogline.placement_policy(state=lambda _: numpy.loadtxt('w.txt', ndmin=1))\n"
        "def mine(fleet, task, w):\n    return task.number % int(w[0])\n"
    )
    delays = []
    for machines in "19":
        Path("w.txt").write_text(machines)
        delays += (
            fogline.sweep(site, {"tasks.speedup": [1]}, "mine.py:mine", seeds=1, out="out")
            .runs["mean_delay"]
            .to_list()
        )
    assert delays[0] > 10 * delays[1]


def test_every_points_files_are_read_first_and_its_warnings_given(site):
    Path("bad.csv").write_text("arrival,runtime\n0,x\n")
    with pytest.raises(fogline.InputError, match=r"^bad\.csv, line 2"):
        fogline.sweep(site, {"tasks.file": ["tasks.csv", "bad.csv"]}, "random", out="out")
    assert finished() == 0
    (note,) = fogline.sweep(
        site, {"placement.target.p95_delay": [1, 60]}, "adaptive", seeds=1
    ).notes
    assert note.startswith("At placement.target.p95_delay = 1: adaptive cannot meet")


@pytest.mark.parametrize("lacking", ["scheduler", "worker", "nothing, but the scheduler dies"])
def test_a_cluster_that_is_not_as_it_should_be_gives_a_message(lacking):
    Path("without/fogline").mkdir(parents=True)
    Path("without/fogline/__init__.py").write_text("raise ImportError('no fogline here')")
    port, started = free_port(), []
    address, quiet = (
        f"tcp://127.0.0.1:{port}",
        ["--no-dashboard", "--dashboard-address=127.0.0.1:0"],
    )
    for role, words in (("scheduler", [f"--port={port}"]), ("worker", [address, "--no-nanny"])):
        env = {"PYTHONPATH": "without"} if role == lacking else {}
        line = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--host=127.0.0.1", *quiet]
        started.append(on_loopback(*line, *words, env=env, stderr=subprocess.DEVNULL))
    count = 10**9 if "dies" in lacking else 100
    words = ["sweep", "offloading-paper", "--vary", f"tasks.count=50,{count}", "--policy", "random"]
    killer = threading.Thread(target=lambda: (wait_for(finished), started[0].kill()))
    try:
        if "dies" in lacking:
            killer.start()
        done = command(*words, "--scheduler", address, "--out", "out")
    finally:
        for process in started:
            process.kill()
            process.wait()
    expected = {"scheduler": "", "worker": "no fogline here"}.get(lacking, "has gone")
    assert (done.returncode, expected in done.stderr) == (2 * bool(expected), True), done.stderr
    assert "Traceback" not in done.stderr
