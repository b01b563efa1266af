"""Running jobs on threads, with progress, so that Ctrl-C stops them at once."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Generic, TypeVar

from rich import progress as bars
from rich.console import Console

from fogline.compiled.functions import can_cache, on_compiling
from fogline.errors import InputError
from fogline.study.warmup import second_compiler

_T = TypeVar("_T")
_log = logging.getLogger("fogline")
_LINE_EVERY = 5.0  # seconds between lines of progress, where there is no terminal for a bar


@dataclass(frozen=True)
class Job(Generic[_T]):
    run: Callable[[Callable[[int], None]], _T]  # it reports each few steps that it has taken
    steps: int
    cost: float = 1.0  # of one step, roughly, against other jobs'


@dataclass(frozen=True)
class Runner:
    threads: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise InputError(f"threads must be at least 1, not {self.threads}.")

    def run(self, title: str, jobs: Sequence[Job[_T]], to_compile: Sequence[str] = ()) -> list[_T]:
        """The jobs' results, in their order whichever ends first."""
        done, stop = [0.0] * len(jobs), threading.Event()

        def start(number: int) -> _T:
            def advance(steps: int) -> None:
                if stop.is_set():
                    raise CancelledError
                done[number] += steps * jobs[number].cost

            return jobs[number].run(advance)

        total = sum(job.steps * job.cost for job in jobs) or 1
        longest_first = sorted(range(len(jobs)), key=lambda n: -jobs[n].steps * jobs[n].cost)
        pool = ThreadPoolExecutor(self.threads or cores())
        shares_compiling = (self.threads or cores()) > 1 and can_cache()
        try:
            with (
                second_compiler(to_compile if shares_compiling else ()) as start_it,
                on_compiling(say_compiling),
                on_compiling(start_it),
                self._display(title) as show,
            ):
                futures = {number: pool.submit(start, number) for number in longest_first}
                waiting = set(futures.values())
                while waiting:
                    ended, waiting = wait(waiting, timeout=0.1, return_when=FIRST_EXCEPTION)
                    for future in ended:
                        future.result()
                    show(sum(done) / total)
            return [futures[number].result() for number in range(len(jobs))]
        finally:
            stop.set()
            pool.shutdown(wait=False, cancel_futures=True)

    @contextmanager
    def _display(self, title: str) -> Iterator[Callable[[float], None]]:
        console = Console(stderr=True)
        if self.progress and (console.is_terminal or console.is_jupyter):
            columns = (bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn())
            with bars.Progress(title, *columns, console=console, transient=True) as bar:
                task = bar.add_task(title, total=1)
                yield lambda share: bar.update(task, completed=share)
            return
        due = time.monotonic() + _LINE_EVERY

        def show(share: float) -> None:
            nonlocal due
            if self.progress and time.monotonic() > due:
                console.print(f"{title}: {share:.0%}", highlight=False)
                due = time.monotonic() + _LINE_EVERY

        yield show


@cache
def say_compiling() -> None:
    again = "happens at every start, until NUMBA_CACHE_DIR names a folder that can be written"
    _log.info(
        f"Compiling. This takes up to half a minute, and {'happens only once' if can_cache() else again}."
    )


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
