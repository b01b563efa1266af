"""Running a kind's functions on a request's body: its one, or those of its steps."""

import asyncio
import pickle
from base64 import b64encode
from dataclasses import replace
from typing import Any

import cloudpickle

from fogline.errors import TaskLost, quote
from fogline.live import clock
from fogline.live.placing.futures import Shared
from fogline.live.placing.members import Job
from fogline.live.placing.on_dask.call import Call
from fogline.live.placing.on_dask.data import Data
from fogline.live.placing.on_dask.packing import pack
from fogline.live.placing.runtime import Placing
from fogline.live.placing.step_figures import key_of_step
from fogline.live.service.functions import LiveStep, Runnable


class FunctionFailed(Exception):
    pass


class Run:
    """One request's. A step whose parents all gave None is skipped, and gives None too."""

    def __init__(self, placing: Placing, runnable: Runnable, job: Job) -> None:
        assert placing.cluster is not None
        self._placing, self._calls, self._runnable = placing, placing.cluster.calls, runnable
        self.job, self._is_workflow = job, runnable.kind.is_workflow
        self._results = {step.name: Data() for step in runnable.steps}
        self._started: list[Call] = []
        self._ran: set[str] = set()
        self._work = 0.0

    @property
    def is_running(self) -> bool:
        """Whether it is past being cancelled. A workflow never is, though its running steps end."""
        return not self._is_workflow and any(call.key for call in self._started)

    async def result(self, body: bytes) -> Any:
        """That of its last step, or a table of them where there are several."""
        steps, job, ends = self._runnable.steps, self.job, dict[str, asyncio.Future[None]]()
        for data in self._results.values():
            data.hold()
        try:
            for step in steps:
                ends[step.name] = asyncio.ensure_future(
                    self._run(step, body, [ends[p] for p in step.parents])
                )
            await asyncio.gather(*ends.values())
            last = [step for step in steps if not any(step.name in each.parents for each in steps)]
            values = {step.name: await self._value(step.name) for step in last}
            job.outcome = "finished"
            if len(last) == 1:
                return values[last[0].name]
            return {
                k: b64encode(x).decode() if isinstance(x, bytes) else x for k, x in values.items()
            }
        except Exception as error:
            job.outcome = "lost" if isinstance(error, TaskLost) else "failed"
            raise
        finally:
            for end in ends.values():
                end.cancel()
            for data in self._results.values():
                data.release()
            if self._is_workflow:
                job.outcome = job.outcome or "dropped"
                self._placing.log(job, self._work if job.outcome == "finished" else None)

    async def _run(
        self, step: LiveStep, body: bytes, parents: list["asyncio.Future[None]"]
    ) -> None:
        """A step for Dask is started at once, so that its parents are placed with it in view."""
        inputs, result = [self._results[name] for name in step.parents], self._results[step.name]
        if step.is_at_source or any(data.making is None for data in inputs):
            await asyncio.gather(*parents)
        if step.is_at_source:
            work = await self._run_here(step, body, result)
        else:
            given: list[Any] = [Shared(data, self._calls.arguments) for data in inputs] or [body]
            job = self.job
            if self._is_workflow:
                job = replace(job, kind=key_of_step(job.kind, step.name), is_logged=False, tries=0)
            call = Call(
                self._calls,
                pack(self._calls.arguments, step.function, given, {}),
                job,
                skips_on_none=bool(inputs),
            )
            self._started.append(call)
            await self._calls.start(call, result)
            await asyncio.gather(*parents)  # whose error is the one to report
            work = None if call.job.ran is None else call.job.ran * self._speed_of(call.job.machine)
            self.job.machine, self.job.tries = (
                call.job.machine or self.job.machine,
                max(call.job.tries, self.job.tries),
            )
        if result.outcome == "error":
            await self._value(step.name)
        self._work += work or 0.0
        if self._is_workflow and (not inputs or not self._ran.isdisjoint(step.parents)):
            self._placing.steps.note(self._runnable.kind, step.name, work, result.size)
        if work is not None:
            self._ran.add(step.name)

    async def _run_here(self, step: LiveStep, body: bytes, result: Data) -> float | None:
        values, seconds = [await self._value(name) for name in step.parents] or [body], None
        value, began = None, clock.now()
        if any(each is not None for each in values):
            value = await asyncio.to_thread(self._call, step, values)
            seconds = clock.now() - began
        result.content, result.outcome = (
            cloudpickle.dumps(value),
            "none" if value is None else "result",
        )
        result.size = len(result.content)
        return seconds

    def _call(self, step: LiveStep, values: list[Any]) -> Any:
        try:
            return step.function(*values)
        except BaseException as error:  # even `SystemExit`, which would end the service
            raise self._failure(step.name, error) from None

    async def _value(self, name: str) -> Any:
        content = await self._calls.content(self._results[name])
        try:
            value = pickle.loads(content)
        except Exception as error:
            raise self._failure(name, error) from None
        if self._results[name].outcome == "error":
            raise self._failure(name, value)
        return value

    def _failure(self, name: str, error: BaseException) -> FunctionFailed:
        which = f"the step {quote(name)} of " * self._is_workflow + quote(self.job.kind)
        return FunctionFailed(f"The function for {which} failed: {type(error).__name__}: {error}")

    def _speed_of(self, name: str) -> float:
        return next((each.speed for each in self._placing.placer.members if each.name == name), 1.0)
