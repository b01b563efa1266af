"""Following the workers of a Dask scheduler as they join, pause, fall silent and leave."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from distributed import Client

from fogline.errors import InputError, quote
from fogline.live import clock
from fogline.live.placing.dispatch import Dispatch
from fogline.live.placing.dispatcher import Dispatcher
from fogline.live.placing.members import MachineFailed, Member, Stage
from fogline.live.placing.on_dask import agent
from fogline.live.placing.on_dask.calls import Calls
from fogline.live.placing.on_dask.demand import Demand
from fogline.live.placing.on_dask.worker import Worker, by_value
from fogline.live.placing.overdue import stuck_ahead
from fogline.scenario.placement import Machines
from fogline.tables.table import label_key

_log = logging.getLogger("fogline")
_POLL = 0.25
_CONNECT = 10.0
_PULSE_BEGINS = 6.0  # seconds that a busy worker's pulse may take to be heard


class Cluster:
    def __init__(
        self, dispatcher: Dispatcher, members: dict[str, Member], patience: float, is_local: bool
    ) -> None:
        self.calls = Calls(dispatcher)
        self.workers = self.calls.workers
        self._dispatcher, self._patience, self._is_local = dispatcher, patience, is_local
        self._members = members  # by the keys of their names
        self._listed: dict[str, Worker] = {}  # by their addresses
        self._meeting: set[Worker] = set()
        self._refused: dict[str, float] = {}  # when to try each again
        self._spent: list[Any] = []
        self._probing = asyncio.Lock()
        self._is_open = False
        self._client: Any = None

    async def open(self, address: str, security: Any, least: int = 0) -> None:
        """Meet the workers that are there, who are at least so many."""
        self._address, self._security = address, security
        asyncio.get_running_loop().set_exception_handler(_unless_dasks_own)
        try:
            async with asyncio.timeout(_CONNECT + 1):
                await self._connect()
                ttl = await self._poll(0.0)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            reason = str(error) or "no answer"
            raise InputError(f"{quote(address)}: no Dask scheduler is there: {reason}") from None
        if ttl and ttl < self._patience:
            _log.warning(
                f"The scheduler's worker-ttl is {ttl:g} s, so a worker that is silent for that long has"
                f" failed, though serve.patience is {self._patience:g} s."
            )
        until = clock.now() + (60 if least else _CONNECT)
        while (len(self.workers) < least or self._meeting) and clock.now() < until:
            await asyncio.sleep(0.02)
            await self._poll(0.0)
        if len(self.workers) < least:
            raise InputError("The local Dask workers did not start.")
        self._is_open = True
        if self._members:
            self._dispatcher.tell(Dispatch.enrol, self._members.values())
        self._dispatcher.background.start(self.watch())

    async def close(self) -> None:
        if self._client:
            with suppress(OSError):
                await asyncio.wait_for(self._client.close(), 2.0)

    async def watch(self) -> None:
        """Silence is counted in polls, so time for which this process itself stood still is no part of it."""
        is_lost = False
        while True:
            await asyncio.sleep(_POLL)
            self.calls.arguments.expire()
            self._spent.clear()
            try:
                if is_lost:
                    await self.close()
                    await self._connect()
                polling = asyncio.ensure_future(self._poll(_POLL))
                try:
                    for _ in range(int(self._patience / _POLL) + 1):
                        if (await asyncio.wait([polling], timeout=_POLL))[0]:
                            break
                    if not polling.done() or self._client.status != "running":
                        raise OSError
                    polling.result()
                finally:
                    polling.cancel()
                self._demand.show(self.calls.waiting)
                is_lost = False
            except Exception:  # Dask has many ways to say so
                if not is_lost:
                    _log.warning("The Dask scheduler does not answer.")
                is_lost = True
                for worker in list(self._listed.values()):
                    self._lose(worker, "its scheduler has gone", {})

    async def _connect(self) -> None:
        options = {"set_as_default": False, "asynchronous": True, "timeout": _CONNECT}
        self._client = Client(self._address, security=self._security, **options)
        await self._client
        self._client.subscribe_topic(agent.TOPIC, self._hear)
        self._demand = Demand(self._client, self._dispatcher.placer.paces.of)

    def _hear(self, event: tuple[float, Any]) -> None:
        """A receipt or a pulse. Those of other executors come too."""
        name, *receipt = event[1]
        if receipt and (call := self.calls.submitted.get(name)):
            call.receipt = event[1]
        elif worker := self._listed.get(name):
            worker.silence = 0.0

    async def _poll(self, seconds: float) -> float | None:
        """`seconds` have passed since the last. Gives the scheduler's `worker-ttl`."""
        ttl, present = await self._client.run_on_scheduler(by_value(agent.census))
        for worker in [each for address, each in self._listed.items() if address not in present]:
            futures = [data.copies[worker] for data in worker.holdings]
            futures = [future for future in futures if future.status == "finished"]
            moved = await self._client.who_has(futures) if futures else {}
            self._lose(worker, "its worker has left", moved)
        self._refused = {address: at for address, at in self._refused.items() if address in present}
        for address, (name, slots, is_running, last_seen) in present.items():
            if address in self._listed:
                self._look_at(self._listed[address], is_running, last_seen, seconds)
            elif is_running and clock.now() >= self._refused.get(address, 0.0):
                worker = self._listed[address] = Worker(
                    self._client, address, name, slots, self._spent
                )
                self._meeting.add(worker)
                self._dispatcher.background.start(self._take_in(worker))
        return ttl

    def _look_at(self, worker: Worker, is_running: bool, last_seen: float, seconds: float) -> None:
        is_heard, worker.last_seen, member = last_seen != worker.last_seen, last_seen, worker.member
        worker.unheard = 0.0 if is_heard else worker.unheard + seconds
        worker.silence = 0.0 if is_heard else worker.silence + seconds
        # Dask's heartbeats are up to 5 s apart in a large cluster, and a busy one's pulse is slow to begin.
        if worker.silence >= max(self._patience, _PULSE_BEGINS, len(self._listed) / 20):
            return self._lose(worker, f"it was silent for {worker.silence:g} s", {})
        if member is None or not self._is_open or self._dispatcher.is_stopping:
            return None
        if not member.is_up and member.number >= 0:
            return self._lose(worker, "it has failed", {})
        if is_running == member.is_paused and member.number >= 0:
            self._dispatcher.tell(Dispatch.pause, member, not is_running)
        stuck = [job for job in member.jobs if job.stage is Stage.RUNNING and job.carrier.key]
        if is_running:
            stuck = stuck_ahead(clock.now(), stuck, member, self._dispatcher.placer)
        if stuck and not worker.is_reclaiming and not worker.unheard > 1:
            self._dispatcher.background.start(self.calls.reclaim(worker, stuck))
        return None

    def _lose(self, worker: Worker, why: str, moved: dict[str, Any]) -> None:
        """`moved` says where Dask has put its data, as it does when it retires a worker."""
        if self._listed.get(worker.address) is worker:
            del self._listed[worker.address]
        worker.lose(why)
        for data in list(worker.holdings):
            future = data.copies[worker]
            data.drop(worker)
            for heir in map(self._listed.get, moved.get(future.key, ())):
                if heir and heir.member and heir not in data.copies:
                    data.add(heir, future)
        if worker.member and self.workers.get(worker.member) is worker:
            del self.workers[worker.member]
            self._part(worker.member, why)

    async def _take_in(self, worker: Worker) -> None:
        try:
            await self._meet(worker)
        except MachineFailed as error:
            if worker.address not in self._refused and not worker.gone.done():
                _log.warning(f"The worker {worker.address} is not used: {error}.")
            self._refused[worker.address] = clock.now() + 2.0
            self._lose(worker, str(error), {})
        finally:
            self._meeting.discard(worker)

    def _part(self, member: Member, why: str) -> None:
        is_asleep = not member.is_ready
        if member not in self._dispatcher.placer.members:
            member.is_up = False
        elif not (is_asleep or self._dispatcher.is_stopping):
            self._dispatcher.tell(Dispatch.fail, member, why)

    async def _meet(self, worker: Worker) -> Member:
        name, slots, speed = (
            worker.name,
            worker.slots,
            await worker.meet(max(self._patience, _PULSE_BEGINS)),
        )
        member = self._members.get(label_key(name))
        member = member or Member(name, Machines(always_on=self._is_local))
        before = replace(member)
        self._make_room(member)
        member.latency, member.bandwidth = await worker.measure(self._probing)
        if "speed" not in member.entry.model_fields_set and not self._is_local:
            member.speed = speed
        member.slots, member.is_worker = slots, True
        if member in self.workers:
            self._lose(self.workers[member], "another worker has taken its name", {})
        self._members[label_key(name)] = member
        self.workers[member], worker.member, member.is_paused = worker, member, False
        is_changed = not 0.8 < member.bandwidth / before.bandwidth < 1.25
        is_changed |= (member.slots, member.speed) != (before.slots, before.speed)
        if not self._is_open:
            member.is_up = True
            return member
        if is_changed or not before.is_worker or member not in self._dispatcher.placer.members:
            try:
                self._dispatcher.tell(Dispatch.enrol, self._members.values())
            except InputError as error:
                if not self._dispatcher.placer.members:  # a learner waits for its whole fleet
                    _log.warning(f"No task is placed yet. {error}")
                    member.is_up = True
                    return member
                del self.workers[member], self._members[label_key(name)]
                raise MachineFailed(str(error).rstrip(".")) from None
        self._dispatcher.tell(Dispatch.admit, member)
        return member

    def _make_room(self, member: Member) -> None:
        """A new worker takes the place of one that is gone, which keeps a learner's width."""
        key, placer = label_key(member.name), self._dispatcher.placer
        if key in self._members:
            return
        gone = [k for k, m in self._members.items() if not m.is_up and not m.is_declared]
        if gone and self._is_open:
            del self._members[gone[0]]
        elif placer.policy.is_fixed_width and placer.members:
            raise MachineFailed(
                f"{placer.policy.entrant.label} fits a fleet of {len(placer.members)} machines"
            )


def _unless_dasks_own(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """A fetch that is given up leaves behind an exception that only Dask's own code was to catch."""
    if type(context.get("exception")).__name__ != "AllExit":
        loop.default_exception_handler(context)
