"""Following the workers of a Dask scheduler as they join, fall silent and leave."""

import asyncio
import logging
from dataclasses import replace
from typing import Any

from distributed.core import rpc
from distributed.security import Security

from fogline.errors import InputError, quote
from fogline.live import clock
from fogline.live.placing.dispatch import Dispatch
from fogline.live.placing.dispatcher import Dispatcher
from fogline.live.placing.members import MachineFailed, Member
from fogline.live.placing.worker import Worker
from fogline.scenario.placement import Machines
from fogline.tables.table import label_key

_log = logging.getLogger("fogline")
_POLL = 0.25
_CONNECT = 10.0


class Cluster:
    def __init__(
        self, dispatcher: Dispatcher, members: dict[str, Member], patience: float, is_local: bool
    ) -> None:
        self.workers: dict[Member, Worker] = {}
        self._dispatcher, self._patience, self._is_local = dispatcher, patience, is_local
        self._members = members  # by the keys of their names
        self._following: dict[str, asyncio.Task[None]] = {}
        self._meeting: set[str] = set()
        self._probing = asyncio.Lock()
        self._is_open = False
        self._scheduler: Any = None

    async def open(self, address: str, security: Any, least: int = 0) -> None:
        """Meet the workers that are there, who are at least so many."""
        try:
            self._security = (security or Security()).get_connection_args("client")
            self._scheduler = rpc(address, connection_args=self._security, timeout=_CONNECT)
            async with asyncio.timeout(_CONNECT + 1):
                await self._poll()
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            reason = str(error) or "no answer"
            raise InputError(f"{quote(address)}: no Dask scheduler is there: {reason}") from None
        until = clock.now() + (60 if least else _CONNECT)
        while (len(self._following) < least or self._meeting) and clock.now() < until:
            await asyncio.sleep(0.02)
            await self._poll()
        if len(self._following) < least:
            raise InputError("The local Dask workers did not start.")
        self._is_open = True
        if self._members:
            self._dispatcher.tell(Dispatch.enrol, self._members.values())
        self._dispatcher.background.start(self._watch())

    async def close(self) -> None:
        if self._scheduler:
            await self._scheduler.close_rpc()

    async def _poll(self) -> None:
        present = await self._scheduler.ncores()
        for address in self._following.keys() - present.keys():
            self._following.pop(address).cancel()
        for address in present.keys() - self._following.keys():
            self._meeting.add(address)
            self._following[address] = self._dispatcher.background.start(self._follow(address))

    async def _watch(self) -> None:
        """Workers that are known go on working while the scheduler is away."""
        is_lost = False
        while True:
            await asyncio.sleep(_POLL)
            try:
                async with asyncio.timeout(self._patience):
                    await self._poll()
                is_lost = False
            except OSError:
                if not is_lost:
                    _log.warning("The Dask scheduler does not answer.")
                is_lost = True

    async def _follow(self, address: str) -> None:
        """For as long as the scheduler lists a worker: meet it, listen to it, and meet it again."""
        complaint = None
        while True:
            worker, member = Worker(address, self._security, self._patience), None
            why = "its worker has left"
            try:
                member = await self._meet(worker)
                self._meeting.discard(address)
                complaint = None
                while member.is_up and self.workers.get(member) is worker:
                    await asyncio.sleep(worker.beat)
                    await worker.ask({"op": "fogline-hold"})
            except MachineFailed as error:
                why = str(error)
                if member is None and complaint is None:
                    _log.warning(complaint := f"The worker {address} is not used: {why}.")
            finally:
                self._meeting.discard(address)
                if member and self.workers.get(member) is worker:
                    del self.workers[member]
                    self._part(member, why)
                worker.close()
            await asyncio.sleep(0.5 if member else 2.0)

    def _part(self, member: Member, why: str) -> None:
        is_asleep = not member.is_ready
        if member not in self._dispatcher.placer.members:
            member.is_up = False
        elif not (is_asleep or self._dispatcher.is_stopping):
            self._dispatcher.tell(Dispatch.fail, member, why)

    async def _meet(self, worker: Worker) -> Member:
        name, slots, speed = await worker.meet()
        member = self._members.get(label_key(name))
        member = member or Member(name, Machines(always_on=self._is_local))
        before = replace(member)
        self._make_room(member)
        member.latency, member.bandwidth = await worker.measure(self._probing)
        if "speed" not in member.entry.model_fields_set and not self._is_local:
            member.speed = speed
        member.slots, member.is_worker = slots, True
        if member in self.workers:
            self._part(member, "another worker has taken its name")
        self._members[label_key(name)] = member
        self.workers[member] = worker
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
