"""What the service's ways of placing share: who is let in, and who is urgent."""

import asyncio
import logging
import secrets
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from fogline.errors import InputError, TaskLost, quote
from fogline.live import clock
from fogline.live.placing.dispatch import Dispatch
from fogline.live.placing.members import MODEL_WAYS, Job, Stage, Way
from fogline.live.placing.runtime import Placing
from fogline.live.service.bodies import until_disconnected

_ROOM = 16  # urgent tasks for which there is room past a limit, at least
_log = logging.getLogger("fogline")

Deadline = Callable[[str], float | None]
"""For a device's name: the deadline of its tasks if it is in an emergency, and else None."""


class Admission:
    def __init__(self, placing: Placing, deadline_of: Deadline | None, connections: int) -> None:
        self.placing, self.limits, self._deadline_of = placing, placing.scenario.serve, deadline_of
        self.open: OrderedDict[str, Job] = OrderedDict()  # placements, oldest first
        self.timed_out = self.refused = 0
        self._tasks, self._bytes = 0, 0.0
        # Each task holds a connection, and half of those are kept for urgent tasks and other calls.
        self._most_tasks = min(self.limits.max_tasks, connections // 2)
        if self._most_tasks < self.limits.max_tasks:
            _log.warning(
                f"The limit on open files leaves room for {self._most_tasks:,} tasks at once, and not"
                f" for serve.max_tasks, {self.limits.max_tasks:,}. Raise it with `ulimit -n`."
            )
        self._life, self._numbers = secrets.token_hex(4), count(1)

    def job(self, way: Way, kind: str, size: float, device: str | None) -> Job:
        job = Job(way, kind, size, clock.now())
        if way not in MODEL_WAYS and not self.placing.placer.could_take(way, kind):
            if way is Way.DASK or not self.placing.placer.members:
                raise HTTPException(503, f"No machine for the kind {quote(kind)} has joined.")
            status = 422 if way is Way.ADVICE else 404
            needs = " and has a `url`" * (way is Way.FORWARD)
            raise HTTPException(status, f"No machine takes the kind {quote(kind)}{needs}.")
        if device:
            job.device, job.deadline = device, self._deadline_of and self._deadline_of(device)
        return job

    def job_of(self, way: Way, kind: str, size: float, request: Request) -> Job:
        """For a request that is passed on, whose headers may say where it is from and that it is urgent."""
        job = self.job(way, kind, size, request.headers.get("fogline-device"))
        job.is_rushed = request.headers.get("fogline-urgent", "").lower() in ("1", "true", "yes")
        return job

    def advise(self, job: Job) -> str:
        if len(self.open) >= _limit(self.limits.max_placements, _ROOM, job):
            raise self._busy(job, f"{len(self.open):,} placements are open. Report some as done.")
        if not self.placing.placer.can_take(job):
            raise HTTPException(503, f"No machine that takes {quote(job.kind)} is up.")
        try:
            self.placing.dispatcher.tell(Dispatch.advise, job)
        except InputError as error:
            raise HTTPException(503, str(error)) from None
        self.open[name := f"{self._life}-{next(self._numbers)}"] = job
        return name

    @contextmanager
    def admitted(self, job: Job, request: Request) -> Iterator[Callable[[int], None]]:
        """Count a task against the limits. Gives a function that counts more of its bytes."""
        if self._tasks >= _limit(self._most_tasks, _ROOM, job):
            raise self._busy(job, f"{self._tasks:,} tasks are waiting or running.")
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if self._bytes + size > _limit(self.limits.max_held, self.limits.max_body, job):
                raise self._busy(job, f"The waiting tasks hold {self._bytes / 1e6:,.0f} MB.")
            self._bytes, held = self._bytes + size, held + size

        client = request.scope["state"]["client"]
        self._tasks, client.has_task = self._tasks + 1, True
        try:
            yield hold
        finally:
            self._tasks, self._bytes = self._tasks - 1, self._bytes - held
            client.has_task = False

    async def result(self, job: Job, request: Request) -> Any:
        """Run a task whose body is read. It is cancelled if its client leaves before it starts."""
        outcome = self.placing.dispatcher.submit(job)
        return await self.unless_left(outcome, request, lambda: job.stage is Stage.RUNNING)

    async def unless_left(
        self, work: Awaitable[Any], request: Request, is_running: Callable[[], bool]
    ) -> Any:
        outcome = asyncio.ensure_future(work)
        gone = asyncio.ensure_future(until_disconnected(request))
        try:
            await asyncio.wait((outcome, gone), return_when=asyncio.FIRST_COMPLETED)
            if not outcome.done() and not is_running():
                raise ClientDisconnect
            return await outcome
        except (TaskLost, InputError) as error:
            raise HTTPException(503, str(error)) from None
        finally:
            gone.cancel()
            outcome.cancel()

    async def expire(self) -> None:
        timeout = self.limits.report_timeout
        while True:
            await asyncio.sleep(min(timeout / 10, 1.0))
            while self.open and next(iter(self.open.values())).arrival < clock.now() - timeout:
                _, job = self.open.popitem(last=False)
                self.timed_out, job.outcome = self.timed_out + 1, "lost"
                self.placing.dispatcher.tell(Dispatch.abandon, job)
                self.placing.dispatcher.note_failure(job)

    def _busy(self, job: Job, detail: str) -> HTTPException:
        self.refused, job.outcome = self.refused + 1, "rejected"
        self.placing.dispatcher.note_failure(job)
        return HTTPException(429, detail, {"Retry-After": "1"})


def _limit(usual: float, least_room: float, job: Job) -> float:
    """A quarter more for a task from a device in an emergency, which no other task can take."""
    return usual + max(usual // 4, least_room) if job.deadline else usual
