"""`fogline.Executor`: the standard interface, on a thread that runs the dispatcher."""

import asyncio
import concurrent.futures.thread
import os
import pickle
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, closing, suppress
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
    import cloudpickle

    from fogline.live.placing.fetching import Fetcher
    from fogline.live.placing.futures import ON_WORKER, Future, Shared
    from fogline.live.placing.on_dask.call import Call
    from fogline.live.placing.on_dask.data import Data
    from fogline.live.placing.on_dask.packing import pack
    from fogline.live.placing.runtime import Placing
    from fogline.live.state import State, replaced_in, write_scenario

_P = ParamSpec("_P")
_T = TypeVar("_T")
# With no scenario nothing puts a worker to sleep, so its time awake is priced lower than usual.
_UNDECLARED = {"placement": {"beta": 0.2}}


class Executor(concurrent.futures.Executor):
    """Runs each task on the Dask worker that a placement policy chooses.

    A future, as an argument, stands for its result. A task runs again only if its worker fails.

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
        self._pending: dict[Future[Any], None] = {}
        self._lock, self._is_shut, self._stopped = threading.Lock(), False, threading.Event()
        started: concurrent.futures.Future[None] = concurrent.futures.Future()

        async def main() -> None:
            self._loop, self._drained = asyncio.get_running_loop(), asyncio.Event()
            async with AsyncExitStack() as later:
                with closing(State(state)) as kept, ExitStack() as starting:
                    starting.enter_context(kept.restoring())
                    self._placing = Placing(loaded, entrant, kept)
                    async with self._placing.running(True, security, later):
                        starting.close()
                        assert self._placing.cluster is not None
                        self._calls, self._fetcher = (
                            self._placing.cluster.calls,
                            Fetcher(self._placing.cluster),
                        )
                        started.set_result(None)
                        await self._drained.wait()
                        await self._fetcher.bring_home(bool(loaded.serve.scheduler))
                await self._fetcher.linger(self._stopped.set)

        def run() -> None:
            try:
                asyncio.run(main())
            except BaseException as error:
                if started.done():
                    raise
                started.set_exception(error)
            finally:
                self._ended.put(None)
                self._stopped.set()

        self._thread = threading.Thread(target=run, name="fogline", daemon=True)
        self._thread.start()
        started.result()
        # Results are handed over on a thread of their own, so that no callback holds up the tasks.
        self._courier = threading.Thread(target=self._deliver, name="fogline results", daemon=True)
        self._courier.start()
        _open.add(self)

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        self._leave(kind is KeyboardInterrupt)

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """The task's kind is the function's name."""
        arguments, call = self._calls.arguments, None
        future: Future[_T] = Future(_kind_of(fn), arguments, self._fetcher.fetch)
        job, data = Job(Way.DASK, future.kind, 0, clock.now()), future.data
        try:
            call = Call(self._calls, pack(arguments, fn, args, kwargs), job, future.may_start)
        except Exception as error:
            future.set_exception(error)
        with self._lock:
            if self._is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if call and data:
                self._pending[future], future.release = None, self._holding(future, data)
                self._loop.call_soon_threadsafe(self._dispatch, future, call, data)
        return future

    def share(self, value: Any) -> Any:
        """Something to pass in a value's place. It is sent to each worker at most once, and unpickled once.

        Tasks on one worker get the same object, so they must not change it.
        """
        data = Data(cloudpickle.dumps(value), is_shared=True)
        self._holding(shared := Shared(data, self._calls.arguments), data)
        return shared

    def map(self, fn: Callable[..., _T], *iterables: Iterable[Any], **options: Any) -> Iterator[_T]:
        self._fetcher.wanted.add(_kind_of(fn))
        return super().map(fn, *iterables, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            if not self._is_shut:
                self._is_shut = True
                self._loop.call_soon_threadsafe(self._stop_if_drained)
            pending = list(self._pending) if cancel_futures else []
        for future in pending:
            future.cancel()
        if wait and threading.current_thread() not in (self._thread, self._courier):
            self._stopped.wait()
            _open.discard(self)

    def machines(self) -> dict[str, dict[str, Any]]:
        """Each machine's state, slots, tasks, speed, bandwidth (bit/s) and awake seconds."""
        return self._on_loop(self._placing.machines)

    def write_scenario(self, path: str | os.PathLike[str]) -> None:
        """Write the measured fleet for `compare`. With a `state`, its tasks are those of the log."""
        check_apart([Path(path)], self._inputs)
        document = self._on_loop(lambda: self._placing.measured(self._placing.log_path))
        write_scenario(Path(path), document)

    def _leave(self, is_interrupted: bool) -> None:
        """Wait for every task or, after Ctrl-C, for none."""
        self.shutdown(wait=False, cancel_futures=is_interrupted)
        if is_interrupted:
            self._soon(self._fetcher.on_workers.clear)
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
        if self._stopped.is_set() or threading.current_thread() is self._thread:
            return function()
        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    def _holding(self, handle: object, data: Data) -> Callable[[], Any]:
        """Keep some data on its workers while a handle lives. Gives what ends that sooner."""
        self._soon(data.hold)
        release = weakref.finalize(handle, self._soon, data.release)
        release.atexit = False
        return release

    def _dispatch(self, future: Future[Any], call: Call, data: Data) -> None:
        making = self._calls.start(call, data)
        making.add_done_callback(partial(self._made, future, data))
        future.on_cancel(partial(self._soon, partial(_cancel, weakref.ref(making))))

    def _made(self, future: Future[Any], data: Data, making: "asyncio.Future[Any]") -> None:
        is_on_worker = not (making.cancelled() or making.exception()) and data.content is None
        if is_on_worker and (fetching := self._fetcher.begin_if_wanted(future, data)):
            fetching.add_done_callback(lambda _: self._ended.put((future, fetching)))
        else:
            self._ended.put((future, making))

    def _deliver(self) -> None:
        while ended := self._ended.get():
            self._resolve(*ended)
            del ended  # and with it the result

    def _resolve(self, future: Future[Any], outcome: "asyncio.Future[Any]") -> None:
        if outcome.cancelled():  # or else a task that it reads was
            future.cancel()
        if future.may_start():
            try:
                outcome.result()
                assert future.data is not None
                if (content := future.data.content) and future.data.outcome == "error":
                    raise pickle.loads(content)
                result = future.take(content) if content else ON_WORKER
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


def _leave_all() -> None:
    for executor in list(_open):
        executor._leave(isinstance(getattr(sys, "last_value", None), KeyboardInterrupt))


# As the standard executors do, and before them. At `atexit` no pool has threads left, and Dask needs some.
_open: set[Executor] = set()
threading._register_atexit(_leave_all)  # type: ignore[attr-defined]


def _cancel(making: "weakref.ref[asyncio.Task[None]]") -> None:
    if task := making():
        task.cancel()


def _kind_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))
