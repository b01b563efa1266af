"""What runs inside Dask's workers and its scheduler. It is sent by value, so they need no fogline."""

import io
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

TOPIC = "fogline"  # of Dask's events: a receipt for each task, and the pulses of busy workers
_INLINE = 1_000  # bytes; a smaller result goes with its receipt
_CLAIMS = 20_000  # of the latest tasks, which a worker remembers

# A task that holds the GIL silences its whole worker. A process beside it then tells the scheduler that
# the worker is still there, unless it has been stopped. It imports Dask only when that first happens.
_PULSE = """
import os, pickle, select, sys, psutil
worker, client = psutil.Process(os.getppid()), None
topic, address, scheduler, tls = pickle.loads(bytes.fromhex(sys.stdin.readline()))
while True:
    if select.select([0], [], [], 0.4)[0]:
        if not os.read(0, 4096):
            os._exit(0)
    elif worker.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
        from distributed import Client, Security
        client = client or Client(scheduler, security=Security(**tls), set_as_default=False)
        client.log_event(topic, [address])
"""


def enter(*about: Any) -> bytes:
    """What each task carries. It is kept short, and the worker has had the rest since it was greeted."""
    from distributed import get_worker

    return (worker := get_worker()).fogline_run(worker, *about)


def run(worker: Any, name: str, call: bytes, *inputs: Any) -> bytes:
    """Call a function, and give its pickled result or error. A receipt says which, and how long it took.

    `call` holds its parts, and the numbers of the inputs that are shared. A part is a pickle, in pieces that
    are bytes or the numbers of inputs. The first gives the function and its arguments. Any may refer to
    another part, or to an input, which is a pickle unless it is shared.
    """
    import cloudpickle
    from tblib.pickling_support import install

    parts, shared = pickle.loads(call)
    began, values = time.perf_counter(), {n: inputs[n] for n in shared}
    claims = worker.fogline_claims
    if not claims.setdefault(name, True):
        return b""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            is_ours = name == "stand_in" and module.startswith("fogline.")
            return value_of if is_ours else super().find_class(module, name)

    def value_of(number: int) -> Any:
        """Parts count down from -1."""
        if number not in values:
            pieces = parts[-1 - number] if number < 0 else [number]
            content = b"".join(inputs[x] if isinstance(x, int) else x for x in pieces)
            values[number] = Unpickler(io.BytesIO(content)).load()
        return values[number]

    try:
        function, args, kwargs = value_of(-1)
        result = function(*args, **kwargs)
        content, outcome = cloudpickle.dumps(result), "none" if result is None else "result"
    except BaseException as error:
        outcome, content = "error", cloudpickle.dumps(RuntimeError(repr(error)))
        for _ in range(
            2
        ):  # the second time without its causes, or it would lose its type for theirs
            with suppress(Exception):
                install(error)
                pickle.loads(whole := cloudpickle.dumps(error))
                content = whole
                break
            error.__cause__ = error.__context__ = None
    values.clear()
    if len(claims) > _CLAIMS:
        for old in list(claims)[: _CLAIMS // 2]:
            claims.pop(old, None)
    seconds, small = time.perf_counter() - began, content if len(content) <= _INLINE else None
    worker.log_event(TOPIC, [name, outcome, seconds, len(content), small])
    return content


def withdraw(names: list[str], dask_worker: Any) -> list[str]:
    """Those of some tasks that have not begun. Now they never will."""
    return [name for name in names if not dask_worker.fogline_claims.setdefault(name, False)]


def pace() -> float:
    """The least time of a short, fixed piece of Python."""
    best = float("inf")
    for _ in range(15):
        began = time.perf_counter()
        sum(number * number % 7 for number in range(8_000))
        best = min(best, time.perf_counter() - began)
    return best


def greet(dask_worker: Any) -> tuple[tuple[int, ...], float]:
    """Start a worker's pulse, if it has none. Gives its version of Python and its pace."""

    def tick(process: Any) -> None:
        with suppress(OSError), process:
            while dask_worker.status.name != "closed":
                process.stdin.write(b".")
                time.sleep(0.1)

    found = tuple(sys.version_info[:2]), pace()
    dask_worker.fogline_run = run
    if "fogline_claims" not in vars(dask_worker):
        dask_worker.fogline_claims, own = {}, dask_worker.security.get_tls_config_for_role("worker")
        tls = {
            "tls_ca_file": own["ca_file"],
            "tls_client_cert": own["cert"],
            "tls_client_key": own["key"],
        }
        about = pickle.dumps((TOPIC, dask_worker.address, dask_worker.scheduler.address, tls))
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PULSE],
            0,
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        process.stdin.write(f"{about.hex()}\n".encode())  # type: ignore[union-attr]
        threading.Thread(target=tick, args=[process], daemon=True).start()
    return found


def census(dask_scheduler: Any) -> tuple[float | None, dict[str, tuple[str, int, bool, float]]]:
    """Its `worker-ttl`; and each worker's name, threads, whether it takes tasks, and latest heartbeat."""
    return dask_scheduler.worker_ttl, {
        address: (str(each.name), each.nthreads, each.status.name == "running", each.last_seen)
        for address, each in dask_scheduler.workers.items()
    }
