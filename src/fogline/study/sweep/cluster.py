"""Running a sweep's units on a Dask cluster. Its workers need fogline, and its scheduler does not."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fogline.compiled.slices import Progress
from fogline.errors import InputError, needs_extra
from fogline.study.sweep.points import Files, Unit, code_version

_CONNECT = 10.0  # seconds
_KEPT = "Finished runs are kept."
_log = logging.getLogger("fogline")


def run_on_cluster(
    address: str,
    units: Sequence[Unit],
    files: Files,
    keep: Callable[[Unit, dict[str, float]], None],
    progress: Progress,
) -> None:
    with needs_extra("cluster"):
        import cloudpickle
        from distributed import Client, KilledWorker

    # A scheduler opens each task that it is sent. So these are local functions, which travel by
    # value, and all that is fogline's travels as bytes.
    def opened(content: bytes) -> Any:
        import pickle

        return pickle.loads(content)

    def run(unit: bytes, files: Files, version: str) -> dict[str, float]:
        from fogline.study.sweep import points

        if version != points.code_version():
            raise ImportError("it has another version of fogline")
        return points.run_unit(opened(unit), files)

    with _quiet_dask():
        try:
            client = Client(address, timeout=_CONNECT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"{address}: no Dask scheduler answers there ({error}).") from None
        try:
            with client:
                if not client.nthreads():
                    _log.warning(f"{address}: no worker has joined yet. The sweep waits for one.")
                # A task's result, unlike scattered data, is made again if its worker dies.
                shared = client.submit(opened, cloudpickle.dumps(files), pure=False)
                waiting = {
                    client.submit(run, cloudpickle.dumps(u), shared, code_version(), pure=False): u
                    for u in units
                }
                while waiting:
                    for future in [each for each in waiting if each.done()]:
                        keep(waiting.pop(future), future.result())
                        progress(1)
                    if waiting and client.status != "running":
                        raise ConnectionError
                    progress(0)
                    time.sleep(0.02)
        except KilledWorker:
            raise InputError(f"One run kept killing its worker. {_KEPT}") from None
        except InputError:
            raise
        except ImportError as error:
            raise InputError(
                f"A worker cannot run the sweep: {error}. Install this version of fogline, and what"
                " your policy imports, on each."
            ) from None
        except Exception as error:  # Dask has no one class for its failures
            said = f" ({str(error).splitlines()[0]})" if str(error) else ""
            raise InputError(
                f"{address}: the scheduler has gone or failed{said}. {_KEPT} Run the sweep again."
            ) from None


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Dask logs a traceback for each failure that it also raises."""
    loggers = [logging.getLogger(name) for name in ("distributed", "distributed.client", "tornado")]
    levels = [each.level for each in loggers]
    for each in loggers:
        each.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for each, level in zip(loggers, levels, strict=True):
            each.setLevel(level)
