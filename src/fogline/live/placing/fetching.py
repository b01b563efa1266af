"""When an executor's results come home from their workers."""

import asyncio
import concurrent.futures
import weakref
from collections.abc import Callable
from typing import Any

from fogline.errors import TaskLost
from fogline.live.placing.futures import Future
from fogline.live.placing.on_dask.cluster import Cluster
from fogline.live.placing.on_dask.data import Data


class Fetcher:
    """All but `fetch` are called on the dispatcher's loop."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._calls, self._loop = cluster, cluster.calls, asyncio.get_running_loop()
        self.on_workers: weakref.WeakSet[Future[Any]] = weakref.WeakSet()  # whose results are
        self.wanted: set[str] = set()  # the kinds of which some result has been asked for

    def begin_if_wanted(self, future: Future[Any], data: Data) -> "asyncio.Task[bytes] | None":
        """For a result that has just been made on a worker."""
        if future.is_wanted and not future.is_read:
            self._want(future.kind)
        if (
            future.is_wanted
            or data.outcome == "error"
            or (future.kind in self.wanted and not future.is_read)
        ):
            return self._begin(data)
        self.on_workers.add(future)
        return None

    def fetch(self, future: Future[Any]) -> concurrent.futures.Future[bytes]:
        """On any thread."""

        async def fetch(data: Data) -> bytes:
            if not (future.is_read or self._calls.dispatcher.is_stopping):
                self._want(future.kind)
            return await self._calls.content(data)

        known: concurrent.futures.Future[bytes] = concurrent.futures.Future()
        if (data := future.data) is None or data.content is not None:
            known.set_result((data and data.content) or b"")
        elif self._loop.is_closed():
            known.set_exception(TaskLost("Its result was lost with its worker, after a shutdown."))
        else:
            return asyncio.run_coroutine_threadsafe(fetch(data), self._loop)
        return known

    async def bring_home(self, can_linger: bool) -> None:
        """At a shutdown. Results that other tasks have read stay where they are, if the cluster outlives us."""
        left = [each.data for each in self.on_workers if not (can_linger and each.is_read)]
        await asyncio.gather(*map(self._calls.content, filter(None, left)), return_exceptions=True)

    async def linger(self, announce: Callable[[], None]) -> None:
        """Keep Dask's client open while any future lives whose result is on a worker."""

        def is_needed() -> bool:
            every = (each.data for each in self.on_workers)
            return any(data and data.copies and data.content is None for data in every)

        if is_needed():
            announce()
            watching = asyncio.create_task(self._cluster.watch())
            while is_needed():
                await asyncio.sleep(0.5)
            await asyncio.sleep(0.5)  # for the last fetch to be handed over
            watching.cancel()

    def _want(self, kind: str) -> None:
        """Once one result of a kind is asked for, the others that no task reads come without waiting."""
        if kind not in self.wanted:
            self.wanted.add(kind)
            for data in [
                each.data for each in self.on_workers if each.kind == kind and not each.is_read
            ]:
                if data:
                    self._begin(data)

    def _begin(self, data: Data) -> "asyncio.Task[bytes]":
        return self._calls.dispatcher.background.start(self._calls.content(data), is_awaited=True)
