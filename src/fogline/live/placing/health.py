"""Checking all the time that each machine with a `url` answers, and asking model servers what they have.

A machine that may be asleep is never asked, since that could keep it awake.
"""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress

import aiohttp

from fogline.live import clock
from fogline.live.placing.dispatch import Dispatch
from fogline.live.placing.dispatcher import Dispatcher
from fogline.live.placing.members import Member, Stage, Way
from fogline.live.placing.model_dispatch import ModelDispatch
from fogline.live.placing.orders import Order
from fogline.live.servers.survey import Inventory, NoAnswer, Surveyor
from fogline.scenario.serving import Serve

_log = logging.getLogger("fogline")
_STEP = 0.25  # seconds between checks under a request that cannot be sent twice, and before a doubt
_BUSY, _IDLE = 0.5, 2.0  # between checks otherwise
_LOADED, _INVENTORY, _NO_MODELS = 2.0, 10.0, 60.0  # between questions about models
_SILENT, _ERRS = "it does not answer", "its health check gives"


async def probe(
    http: aiohttp.ClientSession, member: Member, inventory: Inventory, timeout: float
) -> str | None:
    """What is wrong with a machine, if anything. The root of llama.cpp is a whole web page."""
    url = f"{member.url}{member.entry.health}"
    if inventory.make and "health" not in member.entry.model_fields_set:
        url = f"{member.api_url}/health"
    try:
        async with http.get(
            url,
            headers=member.credentials,
            timeout=aiohttp.ClientTimeout(timeout),
            allow_redirects=False,
        ) as answer:
            return None if answer.status < 500 else f"{_ERRS} {answer.status}"
    except TimeoutError:
        return _SILENT
    except aiohttp.ClientError as error:
        return f"it cannot be reached ({getattr(error, 'strerror', None) or error})"


class Health:
    def __init__(self, dispatcher: Dispatcher, http: aiohttp.ClientSession, limits: Serve) -> None:
        self._dispatcher, self._http, self._limits = dispatcher, http, limits
        self._catalogue, self.surveyor = (
            dispatcher.placer.catalogue,
            Surveyor(http, limits.health_timeout),
        )
        self._nudges: defaultdict[Member, asyncio.Event] = defaultdict(asyncio.Event)
        self._surveyed_at: dict[Member, float] = {}
        self._surveys: dict[Member, asyncio.Task[None]] = {}
        dispatcher.deeds[Order.SURVEY] = lambda member: self._nudges[member].set()
        dispatcher.deeds[Order.LOAD] = lambda *about: dispatcher.background.start(
            self._load(*about)
        )

    async def meet(self, member: Member) -> None:
        """Look at a machine that has joined, and go on until it is removed."""
        if member.entry.wake:
            await self._dispatcher.power.notice_if_awake(member)
        elif (problem := await self._probe(member)) and self._counts(member, problem):
            self._dispatcher.tell(Dispatch.fail, member, problem, 0.0)
        else:
            await self.survey(member)
        self._dispatcher.background.start(self._keep_checking(member))
        self._dispatcher.background.start(self._keep_asking(member))

    async def answers(self, member: Member) -> bool:
        """One that is back is also asked what it has, before it is given anything."""
        if await self._probe(member):
            return False
        if not (member.is_up and member.is_ready):
            await self.survey(member)
        return True

    async def survey(self, member: Member) -> None:
        """All who ask at one time share one survey."""
        if member not in self._surveys:
            self._surveys[member] = self._dispatcher.background.start(self._survey(member))
            self._surveys[member].add_done_callback(lambda _: self._surveys.pop(member))
        await asyncio.wait([self._surveys[member]])

    def is_fresh(self, member: Member, seconds: float) -> bool:
        return clock.now() < self._surveyed_at.get(member, 0.0) + seconds

    async def _survey(self, member: Member) -> None:
        with suppress(NoAnswer):
            inventory = await self.surveyor.inventory(member)
            if (server := self._catalogue.servers.get(member)) is None:
                return
            if inventory.problem and inventory.problem != server.inventory.problem:
                _log.warning(
                    f"{member.name} is given no model: {inventory.problem}. {member.key_hint}"
                )
            self._dispatcher.tell(ModelDispatch.surveyed, member, inventory)
            await self._ask_loaded(member)
        self._surveyed_at[member] = clock.now()

    async def _ask_loaded(self, member: Member) -> None:
        if (server := self._catalogue.servers.get(member)) and server.inventory.models:
            changes = server.changes
            loaded = await self.surveyor.loaded(member, server.inventory)
            self._dispatcher.tell(ModelDispatch.listed, member, loaded, changes)

    async def _keep_asking(self, member: Member) -> None:
        nudge = self._nudges[member]
        while server := self._catalogue.servers.get(member):
            with suppress(TimeoutError):
                await asyncio.wait_for(nudge.wait(), _LOADED * self._thrift)
            nudge.clear()
            is_server = server.inventory != Inventory() or not server.is_surveyed
            if not (member.is_up and member.is_ready):
                continue
            if not self.is_fresh(member, (_INVENTORY if is_server else _NO_MODELS) * self._thrift):
                await self.survey(member)
            elif server.inventory.swaps:
                with suppress(NoAnswer):
                    await self._ask_loaded(member)
        del self._nudges[member]

    async def _keep_checking(self, member: Member) -> None:
        checked_at = clock.now()
        while member in self._catalogue.servers:
            await asyncio.sleep(_STEP * self._thrift)
            ways = {job.way for job in member.seated if job.stage is Stage.RUNNING}
            pause = _STEP if Way.FORWARD in ways else _BUSY if ways else _IDLE
            is_due = (
                clock.now() > max(checked_at, member.heard_at) + (pause - _STEP / 2) * self._thrift
            )
            if is_due and member.is_up and member.is_ready:
                await self._check(member, bool(ways))
                checked_at = clock.now()

    async def _check(self, member: Member, is_busy: bool) -> None:
        began, tell, running = clock.now(), self._dispatcher.tell, list(member.seated)
        asking = asyncio.ensure_future(self._probe(member))
        try:
            if not (await asyncio.wait([asking], timeout=_STEP))[0] and member.heard_at < began:
                tell(Dispatch.doubt, member, member.answers_when_busy is not False)
            problem = await asking
        finally:
            asking.cancel()
        if problem and problem != _SILENT:  # one refusal may be chance
            await asyncio.sleep(0.1)
            problem = await self._probe(member)
        if member not in self._catalogue.servers:
            return
        if not problem and is_busy and any(job in member.seated for job in running):
            member.answers_when_busy = True
        stood_still = clock.now() > began + 2 * self._limits.health_timeout  # this process did
        if problem == _SILENT and (
            stood_still or member.heard_at > began or (is_busy and self._may_be_busy(member))
        ):
            problem = None
        problem = problem if problem and self._counts(member, problem) else None
        if problem and member.is_ready and member.entry.wake and not member.jobs:
            self._dispatcher.power.note_asleep(member, "has gone to sleep by itself")
        elif problem and member.is_ready:
            tell(Dispatch.fail, member, problem, 0.0)
        if member.is_doubted:
            tell(Dispatch.doubt, member, False)

    def _counts(self, member: Member, problem: str) -> bool:
        """Where there is only one server, its own error is the best answer that a client can get."""
        is_alone = len(self._catalogue.servers) == 1 and not member.entry.wake
        return not (is_alone and problem.startswith(_ERRS))

    def _may_be_busy(self, member: Member) -> bool:
        """A server with one thread answers nothing while it works. Until it is known, others are preferred."""
        if member.answers_when_busy is not None:
            return not member.answers_when_busy
        takers = self._dispatcher.placer.takers
        return not member.entry.wake and all(len(takers(j.way, j.kind)) < 2 for j in member.seated)

    async def _probe(self, member: Member) -> str | None:
        server = self._catalogue.servers.get(member)
        inventory = server.inventory if server else Inventory()
        if not (problem := await probe(self._http, member, inventory, self._limits.health_timeout)):
            member.heard_at = clock.now()
        return problem

    async def _load(self, member: Member, key: str) -> None:
        began, inventory, seconds = clock.now(), self._catalogue.servers[member].inventory, None
        how = self._catalogue.models[key].loading
        loading = asyncio.ensure_future(
            self.surveyor.load(member, inventory, key, how, self._limits.report_timeout)
        )
        try:
            while member.is_up and not loading.done():
                await asyncio.wait([loading], timeout=_STEP)
            if loading.done() and not loading.exception():
                seconds = loading.result() or clock.now() - began
        finally:
            loading.cancel()
        self._dispatcher.tell(ModelDispatch.loaded, member, seconds)

    @property
    def _thrift(self) -> float:
        """A large fleet is asked less often."""
        return max(len(self._catalogue.servers) / 50, 1.0)
