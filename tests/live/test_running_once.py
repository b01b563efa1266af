"""A task runs again only when its machine has really failed, and a local cluster is private."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from distributed import Client, Security, get_worker
from lab import until

import fogline

ONE = {"machines": [{"slots": 2, "always_on": True}], "serve": {"patience": 2}}


def tally(seconds, holds_gil=False):
    """A task that counts its runs in a file."""
    path = Path("runs").absolute()

    def task():
        with path.open("a") as file:
            file.write("x")
        (ctypes.PyDLL(None).sleep if holds_gil else time.sleep)(seconds)
        return "done"

    return task


def script(body):
    code = f"import fogline, ctypes, os, time\n{body}"
    return subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE, text=True)


def test_a_task_may_hold_the_gil_for_longer_than_the_patience(caplog):
    with fogline.Executor(ONE) as executor:
        future = executor.submit(tally(7, holds_gil=True))
        until(Path("runs").exists)
        assert executor.submit(len, bytes(30_000_000)).result() == 30_000_000
        assert future.result() == "done"
    assert Path("runs").read_text() == "x" and "passed over" not in caplog.text


def test_a_slow_callback_blames_no_worker(caplog):
    with fogline.Executor(ONE) as executor:
        future = executor.submit(tally(6, holds_gil=True))
        executor.submit(time.sleep, 0.5).add_done_callback(lambda _: time.sleep(5))
        assert future.result() == "done"
    assert Path("runs").read_text() == "x" and "passed over" not in caplog.text


def test_nor_does_a_client_that_was_suspended():
    task = "lambda: (open('runs', 'a').write('x'), [ctypes.PyDLL(None).sleep(1) for _ in range(7)])"
    process = script(f"print(fogline.Executor({ONE}).submit({task}).result()[0])")
    until(Path("runs").exists, 120)
    process.send_signal(signal.SIGSTOP)
    time.sleep(5)
    process.send_signal(signal.SIGCONT)
    assert process.communicate(timeout=60)[0] == "1\n"
    assert Path("runs").read_text() == "x"


def test_nor_do_broken_connections_to_a_worker_that_is_well():
    def break_connections():
        for comm in [comm for comm, doing in get_worker()._comms.items() if doing == "update_data"]:
            comm.stream.socket.shutdown(socket.SHUT_RDWR)
        return "broken"

    with fogline.Executor(ONE) as executor:
        future = executor.submit(tally(3))
        until(Path("runs").exists)
        assert (executor.submit(break_connections).result(), future.result()) == ("broken", "done")
        assert executor.submit(len, bytes(50_000)).result() == 50_000
    assert Path("runs").read_text() == "x"


def test_a_frozen_worker_has_failed():
    with fogline.Executor(ONE | {"machines": [{"count": 2, "always_on": True}]}) as executor:
        path = Path("runs").absolute()

        def freeze_once():
            if not path.exists():
                path.touch()
                os.kill(os.getpid(), signal.SIGSTOP)
            return "done"

        assert executor.submit(freeze_once).result(60) == "done"


def test_an_error_with_a_long_text_keeps_its_arguments():
    class Refusal(Exception):
        pass

    def refuse():
        error = Refusal("x" * 20_000, 7)
        error.code = 404
        raise error

    with fogline.Executor(ONE) as executor:
        error = executor.submit(refuse).exception()
    assert (type(error), error.args, error.code) == (Refusal, ("x" * 20_000, 7), 404)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(
    "opening", ["with fogline.Executor({}) as e:", "if e := fogline.Executor({}):"]
)
def test_a_script_that_is_stopped_ends_and_takes_its_workers_along(how, opening):
    task = "lambda: (open('runs', 'w'), time.sleep(600))"
    process = script(f"{opening.format(ONE)} e.submit({task}).result()")
    until(Path("runs").exists, 120)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(how)
    try:
        process.wait(20)
        until(lambda: all(has_ended(each) for each in workers), 20)
    finally:
        process.kill()
    assert workers


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_local_cluster_accepts_nobody_else():
    def addresses():
        worker = get_worker()
        return worker.scheduler.address, worker.address, worker.security.tls_ca_file

    with fogline.Executor(ONE) as executor:
        *ports, key = executor.submit(addresses).result()
        assert Path(key).parent.stat().st_mode & 0o077 == 0
        stranger = Security.temporary()
        stranger.tls_ca_file = key  # which would let it trust the cluster, but not be trusted
        for address in ports:
            for scheme, security in (("tcp", None), ("tls", stranger)):
                with pytest.raises(OSError):
                    Client(scheme + address[3:], timeout=1, security=security, set_as_default=False)
        assert executor.submit(abs, -1).result() == 1
