"""The placement half of a live site: its machines, its dispatcher, and what it keeps."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

import aiohttp

from fogline.live import clock
from fogline.live.placing.dispatch import Dispatch
from fogline.live.placing.dispatcher import Dispatcher
from fogline.live.placing.members import Job, Member, declared_members
from fogline.live.placing.placer import Placer
from fogline.live.placing.policy import LivePolicy
from fogline.live.state import State, cell
from fogline.scenario.schema import Scenario
from fogline.study.entrants import Entrant
from fogline.study.jobs import cores

if TYPE_CHECKING:
    from fogline.live.placing.worker import Worker

_COLUMNS = ("arrival", "kind", "size", "runtime", "machine", "finish", "delay", "device")
_SAVE_EVERY = 10.0
_MEASURED = ("bandwidth", "boot")


class Placing:
    def __init__(
        self, scenario: Scenario, entrant: Entrant, state: State, is_dry: bool = False
    ) -> None:
        self.scenario, self._state = scenario, state
        self.workers: dict[Member, Worker] = {}
        self.listeners: list[Callable[[Job, Member, float], None]] = []
        self._log = state.log("tasks.csv", _COLUMNS)
        self._unsaved = False
        kept = state.all("placement")
        earlier = state.policy(entrant.policy) if entrant.learns else None
        policy = LivePolicy(entrant, scenario.placement, earlier)
        self.placer = Placer(scenario, policy, kept.get("learned", {}))
        self.placer.warm_up()
        self.dispatcher = Dispatcher(
            self.placer, scenario.serve, self._answers, self._finished, is_dry
        )
        self._members = declared_members(scenario)
        self._declared = {m.name: [getattr(m, name) for name in _MEASURED] for m in self._members}
        for member in self._members:
            # A measured figure stands until the user declares another.
            known = kept.get("machines", {}).get(member.name)
            if known and known["declared"] == self._declared[member.name]:
                vars(member).update({name: known[name] for name in _MEASURED})

    @asynccontextmanager
    async def running(self, uses_dask: bool, security: Any = None) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            self.http = await stack.enter_async_context(
                aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
                    cookie_jar=aiohttp.DummyCookieJar(),
                    auto_decompress=False,
                    skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
                )
            )
            for member in self._members:
                member.is_worker = uses_dask and not member.url
                member.is_up = not member.is_worker or bool(member.entry.wake)
            try:
                if uses_dask:
                    await self._open_cluster(stack, security)
                else:
                    self.dispatcher.tell(Dispatch.enrol, self._members)
                self.dispatcher.background.start(self.dispatcher.watch())
                self.dispatcher.background.start(self._keep_saving())
                for member in self._members:
                    if member.entry.sleep:
                        self.dispatcher.background.start(
                            self.dispatcher.power.notice_if_awake(member)
                        )
                yield
            finally:
                self.save()
                await self.dispatcher.stop()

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
            for member in placer.members
        }

    def measured(self, log: str | None) -> dict[str, Any]:
        """The fleet as a scenario, whose tasks are those of a log."""
        document: dict[str, Any] = {
            "version": 1,
            "placement": self.scenario.document.get("placement", {}),
            "machines": [
                {
                    "name": member.name,
                    "slots": member.slots,
                    "speed": float(f"{member.speed:.4g}"),
                    "bandwidth": f"{max(member.bandwidth / 1e6, 1e-6):.6f} Mbit/s",
                    "latency": round(member.latency, 6),
                    "boot": round(member.boot, 3),
                    **member.entry.model_dump(
                        include={"always_on", "kinds", "idle_watts", "busy_watts"},
                        exclude_defaults=True,
                    ),
                }
                for member in self.placer.members
            ],
        }
        return document | ({"tasks": {"file": log}} if log else {})

    @property
    def log_path(self) -> str | None:
        return os.fspath(self._log.path.absolute()) if self._log.path else None

    def save(self) -> None:
        if not self._state.folder or not self.placer.members:
            return
        self._unsaved, policy = False, self.placer.policy
        machines = {
            member.name: {name: getattr(member, name) for name in _MEASURED}
            | {"declared": self._declared[member.name]}
            for member in self._members
        }
        self._state.put("placement", "machines", machines)
        self._state.put("placement", "learned", self.placer.learned())
        self._state.write_scenario("fleet.toml", self.measured("tasks.csv"))
        if policy.learner and policy.entrant.learns:
            self._state.keep_policy(policy.learner.trained())

    async def _open_cluster(self, stack: AsyncExitStack, security: Any) -> None:
        # Dask takes half a second to import, which a plain proxy can save.
        from fogline.live.placing.cluster import Cluster
        from fogline.live.placing.local import local_cluster

        address, slots = self.scenario.serve.scheduler, {}
        cluster = Cluster(self.dispatcher, self._members, self.scenario.serve.patience, not address)
        self.workers = cluster.workers
        if not address:
            slots = {member.name: member.slots for member in self._members if member.is_worker}
            slots = slots or {f"worker-{number + 1}": 1 for number in range(min(cores(), 16))}
            address, security = await stack.enter_async_context(local_cluster(slots))
        stack.push_async_callback(cluster.close)
        await cluster.open(address, security, len(slots))

    async def _answers(self, member: Member) -> bool | None:
        if member.is_worker:
            return member in self.workers
        if not member.url:
            return None
        try:
            async with self.http.get(
                member.url + member.entry.health,
                timeout=aiohttp.ClientTimeout(2),
                allow_redirects=False,
            ) as answer:
                return answer.status < 500
        except (aiohttp.ClientError, TimeoutError):
            return False

    def _finished(self, job: Job, member: Member, now: float, work: float) -> None:
        self._unsaved = True
        self._log.add(
            f"{job.arrival:.6f},{cell(job.kind)},{job.size:.0f},{work:.6f},{cell(member.name)},"
            f"{now:.6f},{now - job.arrival:.6f},{cell(job.device)}"
        )
        for listener in self.listeners:
            listener(job, member, now)

    def _state_of(self, member: Member, now: float) -> str:
        if not member.is_up:
            return "down"
        if member.is_waking:
            return "waking"
        is_awake = member.is_awake or now <= self.placer.sleeps_at(member)
        return "awake" if is_awake else "asleep"

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_EVERY)
            if self._unsaved:
                self.save()
