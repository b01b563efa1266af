"""Carrying out the orders of `Dispatch`, and telling it what came of them."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from fogline.errors import TaskLost, quote
from fogline.live import clock
from fogline.live.background import Background
from fogline.live.placing.dispatch import Dispatch
from fogline.live.placing.members import Job, MachineErred, MachineFailed, Member, StartAgain
from fogline.live.placing.model_dispatch import ModelDispatch
from fogline.live.placing.orders import Order
from fogline.live.placing.placer import Placer
from fogline.live.placing.power import Answers, Power
from fogline.scenario.serving import Serve

_log = logging.getLogger("fogline")
_TICK = 0.05

Finished = Callable[[Job, Member, float, float], None]
"""Hears of each finished task, with its machine, the time, and its run time at speed 1."""


class Dispatcher:
    def __init__(
        self, placer: Placer, limits: Serve, answers: Answers, finished: Finished, is_dry: bool
    ) -> None:
        self.placer, self.dispatch = placer, ModelDispatch(placer, limits)
        self.power = Power(placer, answers, limits.wake_timeout, is_dry, self._woken, self._slept)
        self.background, self._answers = Background(), answers
        self.lost, self.is_stopping = 0, False
        self._outcomes: dict[Job, asyncio.Future[Any]] = {}
        self._attempts: dict[Job, asyncio.Task[None]] = {}
        self.on_failure: list[Callable[[Job], None]] = []  # of a task, in whatever way
        self.deeds: dict[Order, Callable[..., Any]] = {
            Order.WAKE: self.power.wake,
            Order.UPLOAD: lambda job, member: self._start(job, member, self._upload),
            Order.RUN: lambda job, member: self._start(job, member, self._run),
            Order.HALT: self._halt,
            Order.RAISE: self._raise,
            Order.RECORD: finished,
            Order.CHECK: lambda *about: self.background.start(self._check(*about)),
            Order.PASS_OVER: self._pass_over,
        }

    def tell(self, event: Callable[..., None], *about: Any) -> None:
        """Tell of an event, which is a method of `Dispatch` or `ModelDispatch`, and do what follows from it."""
        getattr(self.dispatch, event.__name__)(clock.now(), *about)  # as it may be overridden
        while self.dispatch.orders:
            order, *subject = self.dispatch.orders.popleft()
            self.deeds[order](*subject)

    def submit(self, job: Job) -> "asyncio.Future[Any]":
        """Cancelling the result cancels the task."""

        def ended(_: Any) -> None:
            del self._outcomes[job]
            if outcome.cancelled():
                self.tell(Dispatch.abandon, job)
            if job.outcome != "finished":
                job.outcome = job.outcome or "dropped"
                self.note_failure(job)

        outcome = self._outcomes[job] = asyncio.get_running_loop().create_future()
        outcome.add_done_callback(ended)
        self.tell(Dispatch.submit, job)
        return outcome

    def note_failure(self, job: Job) -> None:
        for listener in self.on_failure * job.is_logged:
            listener(job)

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self.tell(Dispatch.tick)
            for member in self.power.idle():
                self.background.start(self.power.sleep(member))

    async def stop(self) -> None:
        self.is_stopping = True
        self.tell(Dispatch.stop)
        await self.background.stop()

    def _start(self, job: Job, member: Member, step: Callable[[Job, Member], Any]) -> None:
        async def attempt() -> None:
            try:
                await step(job, member)
            except MachineFailed as error:
                self._attempts.pop(job, None)
                self.tell(Dispatch.broke, job, member, str(error), job.carrier.may_repeat)
            except MachineErred as error:
                self._attempts.pop(job, None)
                _log.warning(f"{member.name} could not run {quote(job.kind)}: {error}.")
                self.tell(Dispatch.erred, job, member, str(error))
            except Exception as error:
                self._attempts.pop(job, None)
                self._raise(job, error)
                self.tell(Dispatch.abandon, job)

        self._attempts[job] = asyncio.create_task(attempt())

    async def _upload(self, job: Job, member: Member) -> None:
        was_sent = await job.carrier.upload(member, job.deaths > 0)
        del self._attempts[job]
        self.tell(Dispatch.uploaded, job, member, was_sent)

    async def _run(self, job: Job, member: Member) -> None:
        result = await job.carrier.run(member)
        del self._attempts[job]
        self.tell(Dispatch.answered, job, member, job.carrier.judge(result))
        if (outcome := self._outcomes.get(job)) and not outcome.done():
            outcome.set_result(result)

    def _halt(self, job: Job) -> None:
        if attempt := self._attempts.pop(job, None):
            attempt.cancel()
        job.carrier.let_go()

    def _raise(self, job: Job, error: Exception) -> None:
        if (outcome := self._outcomes.get(job)) and not outcome.done():
            job.is_logged &= not isinstance(error, StartAgain)
            self.lost += isinstance(error, TaskLost)
            job.outcome = job.outcome or "failed"
            if isinstance(error, TaskLost) and not self.is_stopping:
                _log.warning(str(error))
            outcome.set_exception(error)

    def _woken(self, member: Member, problem: str | None) -> None:
        if problem:
            self.tell(Dispatch.did_not_wake, member, problem)
        else:
            self.tell(Dispatch.woke, member)

    def _slept(self, member: Member) -> None:
        self.tell(ModelDispatch.slept, member)

    async def _check(self, member: Member, why: str) -> None:
        if not await self._answers(member):
            self.tell(Dispatch.fail, member, why, 0.0)

    def _pass_over(self, member: Member, why: str, retry: float | None) -> None:
        _log.warning(f"{member.name} is passed over: {why}.")
        self._slept(member)
        if retry is not None or member.entry.wake:
            self.background.start(self._revive(member, retry or 0.0))

    async def _revive(self, member: Member, after: float) -> None:
        """A machine that can be woken need not answer yet."""
        await asyncio.sleep(max(after, 1.0))
        while not member.entry.wake and member.number >= 0 and await self._answers(member) is False:
            await asyncio.sleep(1.0)
        if member.number < 0:  # it has been removed
            return
        self.tell(Dispatch.admit, member)
        if not member.entry.wake:
            _log.info(f"{member.name} answers again.")
        elif any(each is member for each, _ in self.dispatch.strays.values()):
            self.power.wake(member)  # it may have suspended itself under a request
        else:
            await self.power.notice_if_awake(member)
