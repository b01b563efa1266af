"""Running a sweep's units on a Dask cluster, whose workers need fogline and nothing else."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from fogline.compiled.slices import Progress
from fogline.errors import InputError, needs_extra
from fogline.study.sweep.points import Files, Unit, code_version, run_unit


def run_on_cluster(
    address: str,
    units: Sequence[Unit],
    files: Files,
    keep: Callable[[str, dict[str, float]], None],
    progress: Progress,
) -> None:
    with needs_extra("cluster"):
        from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there ({error}).") from None
    with client:
        # A task's result, unlike scattered data, is made again if the worker that held it dies.
        shared = client.submit(_unpacked, _Parcel(files), pure=False)
        waiting = {
            client.submit(
                _run, _Parcel(unit), shared, code_version(), key=f"fogline-{unit.key}-{id(client)}"
            ): unit.key
            for unit in units
        }
        while waiting:
            for future in [each for each in waiting if each.done()]:
                try:
                    keep(waiting.pop(future), future.result())
                except KilledWorker:
                    raise InputError(
                        "One run kept killing its worker. Finished runs are kept."
                    ) from None
                progress(1)
            progress(0)
            time.sleep(0.02)


class _Parcel:
    """Keeps Dask from looking inside an argument for tasks and keys."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _unpacked(parcel: _Parcel) -> Any:
    return parcel.content


def _run(unit: _Parcel, files: Files, version: str) -> dict[str, float]:
    if version != code_version():
        raise InputError("A worker has another version of fogline. Install the same one on all.")
    return run_unit(unit.content, files)
