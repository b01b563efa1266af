import asyncio
import concurrent.futures as standard
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import polars as pl
import pytest
import trustme
from distributed import LocalCluster, Security
from lab import until
from services import free_port, on_loopback

import fogline

TWO = {"machines": [{"name": "m", "count": 2, "slots": 2, "always_on": True}]}


@pytest.fixture(scope="module")
def executor():
    with fogline.Executor(TWO) as opened:
        yield opened


def test_it_is_a_standard_executor(executor):
    assert isinstance(executor, standard.Executor)
    assert list(executor.map(pow, range(50), [2] * 50)) == [n * n for n in range(50)]
    assert executor.submit(lambda a, b=0: a - b, 5, b=3).result() == 2
    content = os.urandom(3_000_000)
    assert executor.submit(lambda given: given[::-1], content).result() == content[::-1]

    async def through_asyncio():
        return await asyncio.get_running_loop().run_in_executor(executor, sum, [1, 2])

    assert asyncio.run(through_asyncio()) == 3


def test_a_slow_task_holds_up_no_fast_one(executor):
    futures = [executor.submit(lambda s: time.sleep(s) or s, s) for s in (2, *[0.01] * 20)]
    assert [future.result() for future in standard.as_completed(futures)][-1] == 2


def test_an_exception_comes_with_its_traceback(executor):
    def innermost(value):
        raise KeyError(value)

    error = executor.submit(lambda: innermost("gate")).exception()
    assert (type(error), error.args) == (KeyError, ("gate",))
    assert "innermost" in "".join(traceback.format_exception(error))
    assert isinstance(executor.submit(sys.exit, 3).exception(), SystemExit)


def test_what_cannot_be_pickled_fails_its_own_task_alone(executor):
    assert "pickle" in str(executor.submit(id, threading.Lock()).exception())
    assert "pickle" in str(executor.submit(lambda: threading.Lock()).exception())
    assert executor.submit(abs, -1).result() == 1


def test_a_cancelled_task_never_runs(executor, tmp_path):
    gate = tmp_path / "gate"

    def held(number):
        (tmp_path / f"{number}.ran").touch()
        while not gate.exists():
            time.sleep(0.01)

    futures = [executor.submit(held, number) for number in range(100)]
    until(lambda: len(list(tmp_path.glob("*.ran"))) == 4)
    ran = {number for number, future in enumerate(futures) if not future.cancel()}
    gate.touch()
    assert not standard.wait(futures, 20).not_done
    assert {int(path.stem) for path in tmp_path.glob("*.ran")} == ran and len(ran) == 4
    until(lambda: not any(each["tasks"] for each in executor.machines().values()))


def test_a_task_that_kills_its_worker_fails_and_takes_no_other_with_it(executor):
    others = [executor.submit(time.sleep, 0.3) for _ in range(3)]
    killer = executor.submit(lambda: os._exit(1))
    others += [executor.submit(time.sleep, 0.3) for _ in range(10)]
    with pytest.raises(fogline.TaskLost, match="failed under it 3 times"):
        killer.result(60)
    assert [future.result(60) for future in others] == [None] * 13


def test_a_script_needs_no_guard_and_its_tasks_end_before_it_does():
    Path("helper.py").write_text("def double(n): return 2 * n")
    Path("script.py").write_text(
        "import fogline, helper, pathlib, time\n"
        "executor = fogline.Executor()\n"
        "executor.submit(lambda: time.sleep(0.5) or pathlib.Path('out').write_text(str(helper.double(4))))"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr, Path("out").read_text()) == (0, "", "8")


def test_shutdown_and_the_log_and_what_is_learned():
    def nap(content):
        time.sleep(0.1)

    with fogline.Executor(TWO, state="state") as executor:
        for _ in range(3):
            list(executor.map(nap, [bytes(50_000)] * 4))
        with pytest.raises(fogline.InputError, match="another fogline"):
            fogline.Executor(state="state")
        late = [executor.submit(time.sleep, 0.3) for _ in range(60)]
        executor.shutdown(cancel_futures=True)
    assert all(future.done() for future in late) and late[-1].cancelled()
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)
    log = pl.read_csv("state/tasks.csv").filter(kind="nap")
    assert log.height == 12 and log["runtime"].min() >= 0.1 and log["size"].min() > 50_000
    executor.write_scenario("measured.toml")
    for scenario in ("measured.toml", "state/fleet.toml"):
        replay = fogline.compare(scenario, "earliest-finish", seeds=1).placement
        assert replay.machines == 2 and replay.count == 12 + sum(not f.cancelled() for f in late)


def test_own_policies_and_trained_files():
    last = fogline.placement_policy(lambda fleet, task: 1 if task.size < 10_000 else 7)
    with fogline.Executor(TWO, policy=last) as executor:
        name = lambda *_: __import__("distributed").get_worker().name  # noqa: E731
        assert {executor.submit(name).result() for _ in range(5)} == {"m-2"}
        assert isinstance(executor.submit(name, bytes(20_000)).exception(), fogline.InputError)
        assert executor.submit(name).result() == "m-2"
    tasks = {
        "tasks": {"rate": 1, "count": 100, "runtime": 1},
        "placement": {"learning": {"train_tasks": 100}},
    }
    fogline.train(TWO | tasks, "tlrl").save("two.policy")
    with fogline.Executor(TWO, policy="two.policy") as executor:
        assert list(executor.map(abs, [-1, -2])) == [1, 2]
    with pytest.raises(fogline.InputError, match="trained for 2 machines"):
        fogline.Executor({"machines": [{}]}, policy="two.policy")


def test_no_scheduler_is_a_clear_error(monkeypatch):
    monkeypatch.setattr("fogline.live.placing.on_dask.cluster._CONNECT", 0.3)
    with pytest.raises(fogline.InputError, match="no Dask scheduler"):
        fogline.Executor(f"tcp://127.0.0.1:{free_port()}")


def test_a_cluster_with_tls_whose_only_worker_comes_late_and_then_goes():
    authority, address = trustme.CA(), f"tls://127.0.0.1:{free_port()}"
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("both.pem")
    tls = [
        "--tls-ca-file=ca.pem",
        "--tls-cert=both.pem",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
    ]

    def dask(part, *words):
        line = (sys.executable, "-m", f"distributed.cli.dask_{part}", *words, *tls)
        return on_loopback(*line, stderr=subprocess.DEVNULL)

    security = Security(tls_ca_file="ca.pem", tls_client_cert="both.pem", require_encryption=True)
    processes = [dask("scheduler", f"--host={address}")]
    try:
        with fogline.Executor(address, security=security, set={"serve.patience": 8}) as executor:
            early = executor.submit(abs, -4)
            processes.append(
                dask("worker", address, "--no-nanny", "--host=127.0.0.1", "--nthreads=3")
            )
            assert early.result(60) == 4
            assert [each["slots"] for each in executor.machines().values()] == [3]
            processes[1].send_signal(signal.SIGKILL)
            with pytest.raises(fogline.TaskLost, match="no machine"):
                executor.submit(abs, 1).result(60)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_trained_learner_waits_for_its_whole_fleet():
    tasks = {
        "tasks": {"rate": 1, "count": 100, "runtime": 1},
        "placement": {"learning": {"train_tasks": 100}},
    }
    trained = fogline.train(TWO | tasks, "tlrl")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=0, processes=False, protocol="tcp", **options) as cluster,
        fogline.Executor(cluster.scheduler_address, policy=trained) as executor,
    ):
        future = executor.submit(abs, -3)
        cluster.scale(2)
        assert future.result(30) == 3
        cluster.scale(3)
        time.sleep(1.5)
        assert len(executor.machines()) == 2
