"""What runs inside a Dask worker. It is sent by value, so a worker needs no fogline.

A task's input travels straight to its worker and waits there, on its own connection, for the word
to run. It never passes through the scheduler, and it is freed when that connection closes.
"""

import asyncio
import pickle
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

_KEEP = 60.0  # seconds for which a result waits to be asked for again, if its connection broke

# A task that holds the GIL silences its whole worker. So a process beside it writes a byte now and
# then, for as long as the worker is there and is not stopped.
_PULSE = """
import os, select, sys, psutil
worker = psutil.Process(os.getppid())
while not select.select([0], [], [], float(sys.argv[1]))[0]:
    if worker.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
        os.write(1, b".")
"""


def wait_for_reader(comm: Any) -> None:
    """Dask drops a connection whose other end reads nothing for 30 s, though that end may be well."""
    with suppress(AttributeError, OSError):
        comm.stream.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)


def pace() -> float:
    """The least time of a short, fixed piece of Python."""
    best = float("inf")
    for _ in range(15):
        began = time.perf_counter()
        sum(number * number % 7 for number in range(8_000))
        best = min(best, time.perf_counter() - began)
    return best


def install(dask_worker: Any) -> dict[str, Any]:
    from distributed import worker
    from distributed.core import Status, error_message
    from distributed.protocol import to_serialize
    from distributed.protocol.pickle import dumps

    def call(task: bytes) -> dict[str, Any]:
        # So that `get_worker` works in a task. Where Dask looks depends on its version.
        if hasattr(worker, "_worker_cvar"):
            worker._worker_cvar.set(dask_worker)
        else:
            worker.thread_state.execution_state = dask_worker.execution_state
        try:
            function, args, kwargs = pickle.loads(task)
            return {"result": to_serialize(dumps(function(*args, **kwargs)))}
        except BaseException as error:
            try:
                dumps((error.__cause__, error.__context__))
            except Exception:  # or the error itself would lose its type
                error.__cause__ = error.__context__ = None
            answer = dict(error_message(error))
            with suppress(Exception):  # Dask swaps an error with a long text for another
                pickle.loads(whole := dumps(error))
                answer["exception"] = to_serialize(whole)
            return answer

    runs = vars(dask_worker).setdefault("fogline_runs", {})  # by their names

    def hold(comm: Any, task: bytes | None = None) -> bool:
        """A new word on a connection also shows that its last result has arrived."""
        if not hasattr(comm, "fogline_task"):
            wait_for_reader(comm)
        if last := vars(comm).pop("fogline_last", None):
            runs.pop(last[0], None)
            last[1].cancel()
        comm.fogline_task = task
        return True

    async def run(comm: Any, name: str, task: bytes | None = None) -> dict[str, Any]:
        """A name that is known is not run again: its caller has only lost the connection."""
        loop, task = asyncio.get_running_loop(), task or comm.fogline_task
        hold(comm)
        if name not in runs:
            # The worker's own threads, so that Dask's tasks and ours together keep to its slots.
            runs[name] = loop.run_in_executor(dask_worker.executors["default"], call, task)
        answer = await asyncio.shield(runs[name])
        comm.fogline_last = name, loop.call_later(_KEEP, runs.pop, name, None)
        return answer

    def pulse(comm: Any, every: float) -> Any:
        """The connection becomes the pulse's own, and carries nothing else."""
        with suppress(AttributeError, OSError):
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PULSE, str(every)],
                stdin=subprocess.PIPE,  # which closes when the worker dies
                stdout=comm.stream.socket.fileno(),
                stderr=subprocess.DEVNULL,
            )
            threading.Thread(target=process.wait, daemon=True).start()
        comm.abort()
        return Status.dont_reply

    dask_worker.handlers.update({"fogline-hold": hold, "fogline-run": run, "fogline-pulse": pulse})
    return {"name": str(dask_worker.name), "slots": dask_worker.state.nthreads, "pace": pace()}
