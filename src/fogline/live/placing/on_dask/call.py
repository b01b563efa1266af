"""One function's call on Dask: getting its inputs to a worker, and having it run there."""

import asyncio
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fogline.live import clock
from fogline.live.placing.members import (
    Carrier,
    Job,
    MachineFailed,
    Member,
    StartAgain,
    Verdict,
    Weighed,
)
from fogline.live.placing.on_dask import weighing
from fogline.live.placing.on_dask.data import Data
from fogline.live.placing.on_dask.packing import INLINE, Packed
from fogline.live.placing.on_dask.worker import Pickled, Worker, new_key
from fogline.placement.estimates import measured_rate

if TYPE_CHECKING:
    from fogline.live.placing.on_dask.calls import Calls

_MEASURABLE = 100_000  # bytes; a smaller copy between workers says nothing of their link
_DASKS_OWN = (
    "KilledWorker",
    "NoValidWorkerError",
    "NoWorkerError",
)  # errors that are not the task's
_NO_DATA = Data()


def _always() -> bool:
    return True


class Call(Carrier):
    may_repeat = True

    def __init__(
        self,
        calls: "Calls",
        packed: Packed,
        job: Job,
        may_start: Callable[[], bool] = _always,
        skips_on_none: bool = False,
    ) -> None:
        """With `skips_on_none` it gives None without running, if all the results that it reads are None."""
        self.calls, self.packed, self.job, self._may_start = calls, packed, job, may_start
        self.skips_on_none, self._is_logged = skips_on_none, job.is_logged
        self.result: Data = _NO_DATA  # only while it is under way, since its result keeps it alive
        self.key = ""  # of its latest attempt
        self.receipt: Sequence[Any] | None = None
        self._is_waiting = self.has_run = False

    def end(self) -> None:
        """It lives on only as the way to make its result again."""
        self.result, self._may_start, self.job.carrier = _NO_DATA, _always, None
        self.has_run = True

    def new_job(self) -> Job:
        old, has_waited = self.job, self.has_run or any(data.outcome for data in self.packed.inputs)
        size = self.packed.size + sum(data.size for data in self.packed.inputs)
        self.job = replace(
            old,
            size=size,
            arrival=clock.now() if has_waited else old.arrival,
            carrier=self,
            outcome="",
            is_logged=self._is_logged,
        )
        self.job.chain_began = min([old.since, *(data.since for data in self.packed.inputs)])
        self.result.since = self.job.since
        self.count_as_waiting(True)
        return self.job

    @property
    def is_chained(self) -> bool:
        is_large = self.calls.result_sizes.get(self.job.kind, INLINE) >= _MEASURABLE
        reads_large = any(data.outcome and data.size >= _MEASURABLE for data in self.packed.inputs)
        return reads_large or (is_large and bool(self.result.readers))

    def count_as_waiting(self, is_waiting: bool) -> None:
        if is_waiting != self._is_waiting:
            self._is_waiting, waiting = is_waiting, self.calls.waiting
            waiting[self.job.kind] += 1 if is_waiting else -1
            if not waiting[self.job.kind]:
                del waiting[self.job.kind]

    def weigh(self, members: Sequence[Member], pace: float | None) -> Weighed | None:
        return weighing.weigh(self, members, pace)

    async def upload(self, member: Member, makes_sure: bool) -> bool:
        """Arguments go straight to the worker, and Dask brings other workers' results."""
        worker = self._worker_of(member)
        lacking = [
            data
            for data in self.packed.inputs
            if worker not in data.copies and not _goes_inline(data)
        ]
        known = [data for data in lacking if data.content is not None]
        made = [data for data in lacking if data.content is None]
        self.job.size = self.packed.size + sum(data.size for data in lacking)
        if known or makes_sure:
            values = [
                Pickled(data.content or b"") if data.is_shared else data.content for data in known
            ]
            for data, future in zip(known, await worker.send(values or [b""]), strict=False):
                data.add(worker, future)
        if made:
            began, was_free = clock.now(), len(member.seated) < member.slots
            sources = await asyncio.gather(*(_bring(data, worker) for data in made))
            is_timed = was_free and len(member.seated) < member.slots and len(set(sources)) == 1
            if is_timed and (size := sum(data.size for data in made)) >= _MEASURABLE:
                before = weighing.rate_between(sources[0], worker)
                seconds = max(clock.now() - began - member.turnaround, 1e-3)
                worker.rates_from[sources[0].name] = measured_rate(before, size, seconds)
        return bool(known or makes_sure) and not made

    async def run(self, member: Member) -> None:
        worker, inputs = self._worker_of(member), list(self.packed.inputs)
        if not all(worker in data.copies or _goes_inline(data) for data in inputs):
            raise StartAgain
        if not self._may_start():
            raise asyncio.InvalidStateError("cancelled")
        self.key, self.receipt = new_key(self.job.kind), None
        shared = [number for number, data in enumerate(inputs) if data.is_shared]
        given = [data.copies.get(worker, data.content) for data in inputs]
        future = worker.submit(
            self.key, self.job.is_urgent, pickle.dumps((self.packed.parts, shared)), *given
        )
        self.calls.submitted[self.key] = self
        self.count_as_waiting(False)
        error = await future.exception()
        if not self.receipt:
            await asyncio.wait(
                [worker.gone], timeout=1.0
            )  # whose loss ends this attempt, with the blame
            if future.status == "error" and type(error).__name__ not in _DASKS_OWN:
                raise error
            for data in (each for each in inputs if worker in each.copies):
                if data.copies[worker].status != "finished":
                    data.drop(worker)
            raise StartAgain
        result = self.result
        _, result.outcome, self.job.ran, result.size, result.content = self.receipt
        if result.content is None:
            result.add(worker, future)
        worker.spent.append(future)

    def judge(self, _: None) -> Verdict:
        return Verdict.TASK_ERRED if self.result.outcome == "error" else Verdict.DONE

    def let_go(self) -> None:
        self.calls.submitted.pop(self.key, None)
        self.key = ""
        self.count_as_waiting(not self.job.outcome)

    def _worker_of(self, member: Member) -> Worker:
        if (worker := self.calls.workers.get(member)) is None:
            raise MachineFailed("its worker has gone")
        return worker


def _goes_inline(data: Data) -> bool:
    return data.content is not None and data.size <= INLINE and not data.is_shared


async def _bring(data: Data, worker: Worker) -> Worker:
    """From the worker that has the best link to it. Gives that one."""
    if not data.copies:
        raise StartAgain
    source = max(data.copies, key=lambda each: weighing.rate_between(each, worker))
    copy = worker.copy(data.copies[source])
    with suppress(MachineFailed, OSError):
        await source.unless_gone(copy.exception())
    if copy.status != "finished":
        await asyncio.sleep(0.3)  # for a worker's loss to be dealt with
        if source in data.copies and data.copies[source].status != "finished":
            data.drop(source)
        raise StartAgain
    data.add(worker, copy)
    return source
