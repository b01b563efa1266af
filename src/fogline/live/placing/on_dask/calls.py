"""The calls on one cluster, and their results, which are fetched when wanted and made again if lost."""

import asyncio
import pickle
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from fogline.errors import TaskLost
from fogline.live.placing.dispatch import Dispatch
from fogline.live.placing.dispatcher import Dispatcher
from fogline.live.placing.members import (
    Job,
    MachineFailed,
    Member,
    StartAgain,
)
from fogline.live.placing.on_dask import agent
from fogline.live.placing.on_dask.call import Call
from fogline.live.placing.on_dask.data import Arguments, Data
from fogline.live.placing.on_dask.worker import Worker

_MOST_KINDS = 10_000


class Calls:
    """Those of one cluster."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher, self.arguments = dispatcher, Arguments()
        self.workers: dict[Member, Worker] = {}
        self.submitted: dict[str, Call] = {}  # by their keys
        self.waiting: Counter[str] = (
            Counter()
        )  # by kind, those that could run and that Dask has not got
        self.result_sizes: dict[str, int] = {}  # of each kind's latest
        self._beginning = asyncio.Lock()

    def start(self, call: Call, result: Data) -> "asyncio.Task[None]":
        """Make some data. Cancelling that cancels the call."""
        call.result, result.maker = result, call
        for data in call.packed.inputs:
            data.hold()
            data.readers[call], data.uses = None, data.uses + 1
        call.result.hold()
        making = call.result.making = self.dispatcher.background.start(
            self._make(call), is_awaited=True
        )
        making.add_done_callback(lambda _: self._end(call))
        return making

    async def content(self, data: Data) -> bytes:
        """A result's pickle, from whichever worker has it."""
        data.hold()
        try:
            while data.content is None:
                await self.made(data)
                if data.content is None and (worker := next(iter(data.copies), None)):
                    await self._fetch(data, worker)
            return data.content
        finally:
            data.release()

    async def made(self, data: Data) -> None:
        """Wait until some data is here or on a worker. A result that was lost is made again."""
        while data.content is None and not data.copies:
            assert data.maker is not None and data.making is not None
            if data.making.done():
                data.making.result()
                if self.dispatcher.is_stopping:
                    raise TaskLost(
                        "A result was lost with its worker, after the executor was shut down."
                    )
                self.start(data.maker, data)
            await asyncio.wait([data.making])
            data.making.result()

    async def _make(self, call: Call) -> None:
        while True:
            for data in call.packed.inputs:
                await self.made(data)
                if data.outcome == "error":
                    call.result.outcome = "error"
                    call.result.content = await self.content(data)
                    return
            if call.skips_on_none and all(
                d.outcome == "none" for d in call.packed.inputs if d.outcome
            ):
                call.result.outcome, call.result.content = "none", pickle.dumps(None)
                return
            job = call.new_job()
            try:
                await self.dispatcher.submit(job)
                break
            except StartAgain:
                continue
            finally:
                call.count_as_waiting(False)
        if len(self.result_sizes) > _MOST_KINDS:
            self.result_sizes.clear()
        self.result_sizes[job.kind] = call.result.size

    def _end(self, call: Call) -> None:
        for data in call.packed.inputs:
            del data.readers[call]
            data.placed.pop(call, None)
            if data.content is not None:
                self.arguments.linger(data)
            data.release()
        if call.result.content is not None:
            call.result.maker = None
        call.result.release()
        call.end()

    async def _fetch(self, data: Data, worker: Worker) -> None:
        """Each begins alone. Dask would fetch together those of one instant, at the pace of the slowest."""
        with suppress(MachineFailed):
            async with worker.fetching:
                if data.content is not None or worker not in data.copies:
                    return
                async with self._beginning:
                    fetching = worker.client.gather(data.copies[worker], direct=True)
                    fetching = asyncio.ensure_future(worker.unless_gone(fetching))
                    for _ in range(12):
                        await asyncio.sleep(0)
                try:
                    data.content, data.maker = bytes(await fetching), None
                except OSError:
                    await asyncio.sleep(0.1)
                    if worker in data.copies and data.copies[worker].status != "finished":
                        data.drop(worker)
                    return
                self.arguments.linger(data)
                return
        await asyncio.sleep(0.05)  # until the worker's loss has been dealt with

    async def reclaim(self, worker: Worker, jobs: Sequence[Job]) -> None:
        """Place again those of some tasks that a worker has been given, and has not begun."""
        by_key, worker.is_reclaiming = {job.carrier.key: job for job in jobs}, True
        try:
            with suppress(MachineFailed, OSError, KeyError):
                for key in await worker.ask(agent.withdraw, list(by_key)):
                    if by_key[key].carrier.key == key:
                        self.dispatcher.tell(Dispatch.withdraw, by_key[key])
        finally:
            worker.is_reclaiming = False
