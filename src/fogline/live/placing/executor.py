"""`fogline.Executor`: the standard interface, on a thread that runs the dispatcher."""

import asyncio
import atexit
import concurrent.futures
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

from fogline.errors import needs_extra
from fogline.files import check_apart, noting_inputs
from fogline.live import clock
from fogline.live.placing.members import Job, Way
from fogline.scenario.loading import Source, load_scenario
from fogline.study.entrants import Named, entrants

with needs_extra("live"):
    from fogline.live.placing.runtime import Placing
    from fogline.live.placing.worker import Call
    from fogline.live.state import State, replaced_in, write_scenario

_P = ParamSpec("_P")
_T = TypeVar("_T")
# With no scenario nothing puts a worker to sleep, so its time awake is priced lower than usual.
_UNDECLARED = {"placement": {"beta": 0.2}}
_starting = threading.Lock()


class Executor(concurrent.futures.Executor):
    """Runs each task on the Dask worker that a placement policy chooses.

    A task runs again only if its worker fails.

    Args:
        scenario: What is declared: a TOML file, a built-in's name or a dictionary. None is needed.
            A Dask scheduler's address, like "tcp://10.0.0.1:8786", stands for `scheduler`.
        scheduler: The address of a Dask scheduler. Without one, a local cluster starts on loopback.
        policy: As for `compare`: a name, a policy file, or your own policy.
        state: A folder for the log of tasks, the measured fleet, and what is learned.
        set: Values for dotted keys of the scenario, like {"placement.beta": 0.8}.
        security: A `distributed.Security` for `scheduler`. The default is Dask's configuration.
    """

    def __init__(
        self,
        scenario: Source = None,
        *,
        scheduler: str | None = None,
        policy: Named = "adaptive",
        state: str | os.PathLike[str] | None = None,
        set: Mapping[str, Any] | None = None,
        security: Any = None,
    ) -> None:
        if isinstance(scenario, str) and "://" in scenario:
            scenario, scheduler = None, scenario
        changes = {**(set or {}), **({"serve.scheduler": scheduler} if scheduler else {})}
        with noting_inputs(replaced_in(state)) as self._inputs:
            loaded = load_scenario(
                _UNDECLARED if scenario is None else scenario, changes, live=True
            )
            (entrant,) = entrants([policy], ["placement"])["placement"]
        if hasattr(signal, "siginterrupt"):  # Polars, on import, stops Ctrl-C from ending a wait
            signal.siginterrupt(signal.SIGINT, True)
        self._ended: SimpleQueue[tuple[Future[Any], asyncio.Future[Any]] | None] = SimpleQueue()
        self._pending: dict[Future[Any], asyncio.Future[Any] | None] = {}
        self._lock, self._is_shut = threading.Lock(), False
        started: Future[None] = Future()

        async def main() -> None:
            self._loop, self._drained = asyncio.get_running_loop(), asyncio.Event()
            with closing(State(state)) as kept, ExitStack() as starting:
                starting.enter_context(kept.restoring())
                self._placing = Placing(loaded, entrant, kept)
                async with self._placing.running(True, security):
                    starting.close()
                    started.set_result(None)
                    await self._drained.wait()

        def run() -> None:
            try:
                asyncio.run(main())
            except BaseException as error:
                if started.done():
                    raise
                started.set_exception(error)
            finally:
                self._ended.put(None)

        self._thread = threading.Thread(target=run, name="fogline", daemon=True)
        self._thread.start()
        started.result()
        # Results are handed over on a thread of their own, so that no callback holds up the tasks.
        self._courier = threading.Thread(target=self._deliver, name="fogline results", daemon=True)
        self._courier.start()
        atexit.register(self._at_exit)

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        self._leave(kind is KeyboardInterrupt)

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """The task's kind is the function's name."""
        future: Future[_T] = Future()
        arrival, task = clock.now(), None
        try:
            task = Call.pack(fn, args, kwargs)
        except Exception as error:
            future.set_exception(error)
        with self._lock:
            if self._is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if task is not None:
                self._pending[future] = None
                call = Call(self._placing.workers, task, partial(_may_start, future))
                job = Job(Way.DASK, _kind_of(fn), len(task), arrival, carrier=call)
                self._loop.call_soon_threadsafe(self._dispatch, future, job)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            if not self._is_shut:
                self._is_shut = True
                self._loop.call_soon_threadsafe(self._stop_if_drained)
            pending = list(self._pending) if cancel_futures else []
        for future in pending:
            future.cancel()
        if wait and threading.current_thread() not in (self._thread, self._courier):
            self._thread.join()
            atexit.unregister(self._at_exit)

    def machines(self) -> dict[str, dict[str, Any]]:
        """Each machine's state, slots, tasks, speed, bandwidth (bit/s) and awake seconds."""
        return self._on_loop(self._placing.machines)

    def write_scenario(self, path: str | os.PathLike[str]) -> None:
        """Write the measured fleet for `compare`. With a `state`, its tasks are those of the log."""
        check_apart([Path(path)], self._inputs)
        document = self._on_loop(lambda: self._placing.measured(self._placing.log_path))
        write_scenario(Path(path), document)

    def _at_exit(self) -> None:
        self._leave(isinstance(getattr(sys, "last_value", None), KeyboardInterrupt))

    def _leave(self, is_interrupted: bool) -> None:
        """Wait for every task or, after Ctrl-C, for none."""
        self.shutdown(wait=False, cancel_futures=is_interrupted)
        if is_interrupted:
            self._soon(self._drained.set)
        self.shutdown()

    def _soon(self, function: Callable[[], Any]) -> None:
        with suppress(RuntimeError):  # the loop has ended, and all that it had to do with it
            self._loop.call_soon_threadsafe(function)

    def _on_loop(self, function: Callable[[], _T]) -> _T:
        async def call() -> _T:
            return function()

        if self._is_shut and not self._pending:
            self.shutdown()
        if not self._thread.is_alive() or threading.current_thread() is self._thread:
            return function()
        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    def _dispatch(self, future: Future[Any], job: Job) -> None:
        outcome = self._placing.dispatcher.submit(job)
        self._pending[future] = outcome
        outcome.add_done_callback(lambda _: self._ended.put((future, outcome)))
        future.add_done_callback(self._pass_on_cancel)

    def _pass_on_cancel(self, future: Future[Any]) -> None:
        if future.cancelled() and (outcome := self._pending.get(future)):
            self._soon(outcome.cancel)

    def _deliver(self) -> None:
        while ended := self._ended.get():
            self._resolve(*ended)
            del ended  # and with it the result

    def _resolve(self, future: Future[Any], outcome: "asyncio.Future[Any]") -> None:
        error = None if outcome.cancelled() else outcome.exception()
        if _may_start(future):
            try:
                if error:
                    raise error
                result = Call.unpack(outcome.result())
            except BaseException as raised:
                future.set_exception(raised)
            else:
                future.set_result(result)
        with self._lock:
            del self._pending[future]
        if self._is_shut:
            self._soon(self._stop_if_drained)

    def _stop_if_drained(self) -> None:
        if self._is_shut and not self._pending:
            self._drained.set()


def _may_start(future: Future[Any]) -> bool:
    """Mark a future as running, unless it was cancelled. Those who wait hear of that just once."""
    with _starting:
        if future.running():
            return True
        if getattr(future, "fogline_was_told", False) or not future.set_running_or_notify_cancel():
            future.fogline_was_told = True  # type: ignore[attr-defined]
            return False
        return True


def _kind_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))
