"""Futures as arguments, shared values, and Dask doing its own part."""

import concurrent.futures as standard
import gc
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster, get_worker, secede, worker_client
from lab import until

import fogline

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as opened,
    ):
        yield opened


@pytest.fixture
def executor(client):
    with fogline.Executor(
        client.scheduler.address, state="state", set={"placement.beta": 0}
    ) as opened:
        yield opened


def held(client):
    """The megabytes that Dask's workers have, under each prefix."""
    found = {}
    for key, size in client.nbytes(summary=False).items():
        if key in {key for keys in client.has_what().values() for key in keys} and size > 1e5:
            found[key.rpartition("-")[0]] = found.get(key.rpartition("-")[0], 0) + round(size / 1e6)
    return found


def sent(client):
    """The megabytes that the workers have handed out, to each other or to a client."""
    return round(
        sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())
        / 1e6
    )


def test_a_result_stays_on_its_worker_until_somebody_needs_it(client, executor):
    before, first = sent(client), executor.submit(os.urandom, 5_000_000)
    second = executor.submit(
        lambda given, *, more: given[0] + more["of"], [first], more={"of": first}
    )
    assert executor.submit(len, second).result() == 10_000_000 and first.done()
    assert sent(client) == before and held(client) == {"urandom": 5, "<lambda>": 10}
    assert first.result() * 2 == second.result() and sent(client) == before + 15
    assert executor.submit(len, first).result() == 5_000_000


def test_dropping_futures_while_their_results_come_runs_nothing_again(executor):
    futures = [executor.submit(bytes, 3_000_000) for _ in range(20)]
    standard.wait(futures)
    assert len(futures[0].result()) == 3_000_000
    del futures
    gc.collect()
    time.sleep(1)
    assert pl.read_csv("state/tasks.csv").height == 20


def test_dask_forgets_what_nobody_holds(client, executor):
    future = executor.submit(bytes, 1_000_000)
    for _ in range(30):
        future = executor.submit(bytes, future)
    standard.wait([future])
    until(lambda: held(client) == {"bytes": 1})
    del future
    gc.collect()
    until(lambda: not held(client))


@pytest.mark.parametrize("way", ["alone", "nested", "partial", "shared"])
def test_a_large_argument_crosses_to_each_worker_once(client, executor, way):
    def look(model, frame):
        time.sleep(0.15)
        return (model["weights"] if way == "nested" else model).sum() + len(frame)

    model, rng = np.ones(500_000), np.random.default_rng(0)
    given = {"nested": {"weights": model}, "shared": executor.share(model)}.get(way, model)
    call = (
        partial(executor.submit, partial(look, given))
        if way == "partial"
        else partial(executor.submit, look, given)
    )
    for _ in range(2):
        futures = [call(rng.bytes(200_000 + n)) for n in range(6)]
        assert [each.result() for each in futures] == [700_000 + n for n in range(6)]
        time.sleep(1.1)  # Dask looks for replicas to drop every two seconds
    log = pl.read_csv("state/tasks.csv")
    assert log["machine"].n_unique() == 2 and round(log["size"].sum() / 1e6, 1) == 2 * 4 + 12 * 0.2


def test_a_task_has_its_arguments_as_they_were_and_to_itself(executor):
    def spoil(array, same):
        array += 1
        return array is same, array[0]

    array, futures = np.zeros(100_000), []
    for _ in range(3):
        futures += [executor.submit(spoil, array, array) for _ in range(3)]
        array += 10
    assert [each.result() for each in futures] == [(True, n) for n in (1, 11, 21) for _ in range(3)]


def test_an_error_or_a_cancelling_reaches_the_tasks_that_read_it(executor):
    failed = executor.submit(int, "x")
    assert isinstance(executor.submit(abs, executor.submit(abs, failed)).exception(), ValueError)
    assert isinstance(executor.submit(abs, failed).exception(), ValueError)
    slow = executor.submit(time.sleep, 0.5)
    middle = executor.submit(id, slow)
    last = executor.submit(id, middle)
    assert middle.cancel() and not standard.wait([last], 10).not_done and last.cancelled()
    with fogline.Executor({"machines": [{}]}) as other:
        assert "its own executor" in str(other.submit(id, slow).exception())


@pytest.mark.parametrize("is_local", [False, True])
def test_results_can_be_had_after_a_shutdown(client, is_local):
    with fogline.Executor({"machines": [{}]} if is_local else client.scheduler.address) as executor:
        first = executor.submit(bytes, 100_000)
        second = executor.submit(bytes.upper, first)
    assert first.result() == second.result() == bytes(100_000)


def test_a_result_that_dies_with_its_worker_is_made_again():
    def make(content):
        with Path(tally).open("a") as file:
            file.write("x")
        return content * 2, os.getpid()

    tally = Path("runs").absolute()
    with fogline.Executor({"machines": [{"count": 2}]}) as executor:
        second = executor.submit(lambda given: given, executor.submit(make, bytes(200_000)))
        os.kill(executor.submit(lambda given: given[1], second).result(), 9)
        assert executor.submit(lambda given: len(given[0]), second).result(60) == 400_000
        assert len(second.result(60)[0]) == 400_000 and tally.read_text() == "xx"


def test_a_paused_worker_gets_nothing(client, executor):
    def set_status(name, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False
        dask_worker.status = type(dask_worker.status)[name]

    def where(_):
        time.sleep(0.05)
        return get_worker().address

    paused, other = client.nthreads()
    list(executor.map(where, range(10)))
    client.run(set_status, "paused", workers=[paused])
    try:
        assert set(executor.map(where, range(20), timeout=20)) == {other}
    finally:
        client.run(set_status, "running", workers=[paused])
    until(lambda: paused in set(executor.map(where, range(20))))


def test_short_tasks_are_not_left_behind_one_that_proves_long(executor):
    def nap(seconds):
        time.sleep(seconds)

    list(executor.map(nap, [0] * 30))
    slow, quick = executor.submit(nap, 4), [executor.submit(nap, 0) for _ in range(200)]
    assert not standard.wait(quick, 30).not_done and not slow.done()


def test_two_executors_on_one_worker_log_true_run_times(client, executor):
    with fogline.Executor(client.scheduler.address) as other:
        standard.wait(
            [each.submit(time.sleep, 0.3) for _ in range(4) for each in (other, executor)]
        )
    assert pl.read_csv("state/tasks.csv")["runtime"].to_list() == pytest.approx([0.3] * 4, abs=0.08)


def test_a_task_may_secede_or_submit_tasks(executor):
    def nested(number):
        with worker_client() as inner:
            return inner.submit(abs, number).result()

    assert executor.submit(lambda: secede() or 1).result(30) == 1
    assert list(executor.map(nested, [-1, -2, -3], timeout=30)) == [1, 2, 3]


def test_dask_sees_the_work_so_it_neither_closes_nor_stays_small():
    options = {"n_workers": 0, "threads_per_worker": 1, "processes": False, "protocol": "tcp"}
    with LocalCluster(**options, **LOOPBACK, scheduler_kwargs={"idle_timeout": "3s"}) as cluster:
        cluster.adapt(minimum=0, maximum=3, interval="100ms", target_duration="1s")
        with fogline.Executor(cluster.scheduler_address, set={"placement.beta": 0}) as executor:
            names = executor.map(
                lambda _: time.sleep(0.2) or get_worker().name, range(75), timeout=60
            )
            assert len(set(names)) == 3


def test_a_retired_workers_results_are_kept():
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "protocol": "tcp"}
    with (
        LocalCluster(**options, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
        fogline.Executor(cluster.scheduler_address) as executor,
    ):
        made = executor.submit(lambda: (get_worker().address, os.urandom(100_000)))
        address, content = executor.submit(lambda given: (given[0], given[1][:20]), made).result()
        client.retire_workers([address])
        until(lambda: any(each["state"] == "down" for each in executor.machines().values()))
        assert made.result(20)[1][:20] == content


def test_when_the_scheduler_dies_its_tasks_are_lost_with_a_reason(caplog):
    options = {"n_workers": 1, "processes": False, "protocol": "tcp"}
    with LocalCluster(**options, **LOOPBACK) as cluster:
        executor = fogline.Executor(cluster.scheduler_address, set={"serve.patience": 1})
        assert executor.submit(abs, -1).result() == 1
    with executor, pytest.raises(fogline.TaskLost, match="no machine"):
        executor.submit(abs, -1).result(60)
    assert "scheduler does not answer" in caplog.text


STEPS = """
import sys
def motion(body): return sys.exit(3) if body == b"exit" else body if body.strip(b"0") else None
def decode(body): return body * 100_000
def detect(frame): return 1 // (frame[:1] != b"!") and [len(frame)]
def track(found, frame): return {"found": found, "first": frame[:2].decode()}
"""


def test_a_kind_with_steps_runs_under_serve_and_its_log_replays(serve):
    Path("work.py").write_text(STEPS)
    steps = [
        {"name": "motion", "pin": "source"},
        {"name": "decode", "after": "motion", "pin": "a"},
        {"name": "detect", "after": "decode", "pin": "b"},
        {"name": "track", "after": ["detect", "decode"]},
    ]
    steps = [step | {"function": f"work.py:{step['name']}"} for step in steps]
    service = serve(
        {
            "machines": [{"name": "a"}, {"name": "b"}],
            "tasks": {"kinds": [{"name": "watch", "steps": steps}]},
        }
    )
    for _ in range(3):
        assert service.ok("POST", "/v1/tasks/watch", b"ab") == {"found": [200_000], "first": "ab"}
    assert service.ok("POST", "/v1/tasks/watch", b"00") is None
    status, answer = service.call("POST", "/v1/tasks/watch", b"!")
    assert (
        status == 422 and 'step "detect" of "watch" failed: ZeroDivisionError' in answer["detail"]
    )
    assert service.call("POST", "/v1/tasks/watch", b"exit")[0] == 422
    assert service.stop() == 0
    log = pl.read_csv(service.state / "tasks.csv")
    assert (
        log.select("kind", "outcome").rows()
        == [("watch", "finished")] * 4 + [("watch", "failed")] * 2
    )
    replay = fogline.compare(service.state / "fleet.toml", "adaptive", seeds=3, log=True).placement
    places = dict(replay.steps.select("step", "machine").rows())
    assert replay.count == 4 and [places[each] for each in ("motion", "decode", "detect")] == [
        "source",
        "a",
        "b",
    ]
