"""The placement half of a live site: its machines, its dispatcher, and what it keeps."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

import aiohttp

from fogline.live import clock
from fogline.live.placing import replay
from fogline.live.placing.dispatch import Dispatch
from fogline.live.placing.dispatcher import Dispatcher
from fogline.live.placing.health import Health
from fogline.live.placing.members import Job, Member
from fogline.live.placing.membership import Membership
from fogline.live.placing.placer import Placer
from fogline.live.placing.policy import LivePolicy
from fogline.live.placing.step_figures import StepFigures
from fogline.live.servers.catalogue import Catalogue
from fogline.live.state import State
from fogline.scenario.placement import Placement
from fogline.scenario.schema import Scenario
from fogline.study.entrants import Entrant
from fogline.study.jobs import cores

if TYPE_CHECKING:
    from fogline.live.placing.on_dask.cluster import Cluster

_SAVE_EVERY = 10.0
_BOOTS = 5  # for so many times the longest declared boot, an idle server stays awake by default


def served_settings(scenario: Scenario) -> Placement:
    """In front of servers, delay comes first by default. They save power by sleeping when idle."""
    settings, servers = scenario.placement, [each for each in scenario.machines if each.url]
    if not servers:
        return settings
    idle = max(settings.idle_timeout, _BOOTS * max(each.boot for each in servers))
    usual = {"idle_timeout": idle} | ({} if settings.target else {"beta": 0.0})
    return settings.model_copy(
        update={k: usual[k] for k in usual.keys() - settings.model_fields_set}
    )


def new_session(is_kept_alive: bool) -> aiohttp.ClientSession:
    connector = {"keepalive_timeout": 2} if is_kept_alive else {"force_close": True}
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, **connector),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=(
            "Accept",
            "Accept-Encoding",
            "User-Agent",
            *["Content-Type"] * is_kept_alive,
        ),
    )


class Placing:
    def __init__(
        self,
        scenario: Scenario,
        entrant: Entrant,
        state: State,
        is_dry: bool = False,
        keys: dict[str, str] | None = None,
    ) -> None:
        """`keys` are the variables of the environment that hold machines' keys."""
        self.scenario, self._state = scenario, state
        self.cluster: Cluster | None = None
        self.steps = StepFigures(state.all("placement").get("steps", {}))
        self.listeners: list[Callable[[Job, Member, float], None]] = []
        self._log = replay.TaskLog(state, scenario.serve.max_log)
        self._unsaved = False
        kept = state.all("placement")
        earlier = state.policy(entrant.policy) if entrant.learns else None
        policy = LivePolicy(entrant, served_settings(scenario), earlier)
        self.catalogue = Catalogue(kept.get("models", {}))
        self.placer = Placer(scenario, policy, kept.get("learned", {}), self.catalogue)
        self.placer.warm_up(any(entry.url for entry in scenario.machines))
        self.dispatcher = Dispatcher(
            self.placer, scenario.serve, self._answers, self._finished, is_dry
        )
        self.dispatcher.on_failure.append(lambda job: self._log.add(job, clock.now(), None))
        self.membership = Membership(scenario, state, self.dispatcher, keys or {})

    @asynccontextmanager
    async def running(
        self, uses_dask: bool, security: Any = None, later: AsyncExitStack | None = None
    ) -> AsyncIterator[None]:
        """With `later`, the client of a cluster that is not ours stays open until that ends."""
        self.uses_dask, members, dispatcher = uses_dask, self.membership.members, self.dispatcher
        async with AsyncExitStack() as stack:
            self.http = await stack.enter_async_context(new_session(True))
            # A kept connection for checks would hold a server that has one thread for ever.
            checks = await stack.enter_async_context(new_session(False))
            self.health = Health(dispatcher, checks, self.scenario.serve)
            self.membership.meet = self.health.meet
            for member in members.values():
                member.is_worker = uses_dask and not member.url
                member.is_up = not member.is_worker or bool(member.entry.wake)
            try:
                if uses_dask:
                    await self._open_cluster(stack, security, later)
                else:
                    dispatcher.tell(Dispatch.enrol, members.values())
                dispatcher.background.start(dispatcher.watch())
                dispatcher.background.start(self._keep_saving())
                for member in members.values():
                    if member.entry.sleep and not member.url:
                        dispatcher.background.start(dispatcher.power.notice_if_awake(member))
                await asyncio.gather(*(self.health.meet(m) for m in members.values() if m.url))
                self.save()
                yield
            finally:
                self.save()
                await dispatcher.stop()

    def machines(self) -> dict[str, dict[str, Any]]:
        placer, now = self.placer, clock.now()
        return {
            member.name: {
                "state": self._state_of(member, now),
                "slots": member.slots,
                "tasks": len(member.jobs),
                "speed": member.speed,
                "bandwidth": member.bandwidth,
                "awake_seconds": placer.awake_seconds(member, now),
            }
            | self.catalogue.describe(member)
            for member in placer.members
        }

    def measured(self, log: str | None) -> dict[str, Any]:
        return replay.measured(self.scenario, self.placer, log, self.steps.kinds(self.scenario))

    @property
    def log_path(self) -> str | None:
        return os.fspath(self._log.path.absolute()) if self._log.path else None

    def save(self) -> None:
        if not self._state.folder or not self.placer.members:
            return
        self._unsaved, policy = False, self.placer.policy
        self._state.put("placement", "machines", self.membership.stored())
        self._state.put("placement", "learned", self.placer.learned())
        self._state.put("placement", "steps", self.steps.stored)
        self._state.put("placement", "models", self.catalogue.stored())
        self._state.write_scenario("fleet.toml", self.measured("tasks.csv"))
        if policy.learner and policy.entrant.learns:
            self._state.keep_policy(policy.learner.trained())

    async def _open_cluster(
        self, stack: AsyncExitStack, security: Any, later: AsyncExitStack | None
    ) -> None:
        # Dask takes half a second to import, which a plain proxy can save.
        from fogline.live.placing.on_dask.cluster import Cluster
        from fogline.live.placing.on_dask.local import local_cluster

        address, slots, members = self.scenario.serve.scheduler, {}, self.membership.members
        cluster = Cluster(self.dispatcher, members, self.scenario.serve.patience, not address)
        self.cluster = cluster
        if not address:
            slots = {member.name: member.slots for member in members.values() if member.is_worker}
            slots = slots or {f"worker-{number + 1}": 1 for number in range(min(cores(), 16))}
            address, security = await stack.enter_async_context(local_cluster(slots))
        (later if later and not slots else stack).push_async_callback(cluster.close)
        await cluster.open(address, security, len(slots))

    async def _answers(self, member: Member) -> bool | None:
        if member.is_worker:
            return bool(self.cluster and member in self.cluster.workers)
        return await self.health.answers(member) if member.url else None

    def log(self, job: Job, work: float | None) -> None:
        """A task that was a workflow has ended."""
        self._log.add(job, clock.now(), work)

    def _finished(self, job: Job, member: Member, now: float, work: float) -> None:
        self._unsaved = True
        if job.is_logged:
            self._log.add(job, now, work)
        for listener in self.listeners:
            listener(job, member, now)

    def _state_of(self, member: Member, now: float) -> str:
        if not member.is_up:
            return "down"
        if member.is_draining:
            return "draining" if member.jobs else "drained"
        if member.is_waking:
            return "waking"
        is_awake = member.is_awake or now <= self.placer.sleeps_at(member)
        return "awake" if is_awake else "asleep"

    async def _keep_saving(self) -> None:
        shape = None
        while True:
            await asyncio.sleep(_SAVE_EVERY)
            if self._unsaved or shape is not self.placer.shape:
                shape = self.placer.shape
                self.save()
