"""The placement core for a fleet that changes, and for kinds of task that nobody declared.

It reads no clock. The core's tables have a fixed size, so when a machine joins they are made
anew, and told of the tasks in flight and of all that was learned.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from fogline.errors import InputError
from fogline.live.placing.ahead import Paces
from fogline.live.placing.members import Job, Member, Stage, Way
from fogline.live.placing.memories import Memories
from fogline.live.placing.policy import LivePolicy
from fogline.live.placing.rows import WAYS, KindRows, key_of
from fogline.live.servers.apis import model_key
from fogline.live.servers.catalogue import Catalogue, Model, Shape
from fogline.placement import remote, remote_rooms
from fogline.placement.core import Hooks
from fogline.placement.fleet import NONE, make_room, new_fleet
from fogline.scenario.placement import Machines, Placement
from fogline.scenario.schema import Scenario

_NO_COLUMNS = np.zeros((2, 0))
_LEARNED = {"core": ("estimate", "finished", "work")}


class Placer:
    def __init__(
        self, scenario: Scenario, policy: LivePolicy, learned: dict[str, Any], catalogue: Catalogue
    ) -> None:
        self.settings: Placement = policy.settings
        self.policy, self.catalogue, self._learned = policy, catalogue, learned
        self.members: list[Member] = []
        self.memories: Memories | None = None  # once any machine has a model
        self.shape = Shape([], [], [], [])
        self.placed, self.paces = 0, Paces()
        self.choices: deque[tuple[Any, ...]] = deque(maxlen=20)
        self._rows = KindRows(scenario, list(learned.get("kinds", ())))
        devices = (name for entry in scenario.devices for name in entry.names)
        self._devices = {key_of(name): number for number, name in enumerate(devices)}
        self._notes = np.zeros(remote.UPLOAD + 1)
        self._origin = 0.0  # the core's times count from here, to keep their precision

    def enrol(self, members: Sequence[Member], now: float) -> None:
        """Start again with these machines, among which are all that have tasks."""
        self.catalogue.follow(members)
        self.catalogue.fit_speeds()
        shape = self.catalogue.shape(members, now)
        site = self._rows.site(members, self.settings, self.catalogue, shape)
        fleet = new_fleet(site, np.random.default_rng())
        learned, before = self.learned(), {m: self.sleeps_at(m) for m in self.members}
        hooks = self.policy.bind(site, fleet, now - self._origin, list(map(_is_free, members)))
        for member in self.members:
            member.awake, member.number = self.awake_seconds(member, now), NONE
        self.members, self._site, self._fleet, self._hooks = list(members), site, fleet, hooks
        self._origin, self._open, self._tickets, self.shape = now, 0, 0, shape
        self._pool_size, self._sleeps_at = fleet.pool_size, fleet.sleeps_at
        self.memories = Memories(fleet, hooks, now, self.catalogue) if site.rooms else None
        self._restore(learned)
        for number, member in enumerate(members):
            member.number, member.slots = number, shape.slots[number]
            self.set_up(member, now, member.is_up)
            if member.is_up:
                self.keep_awake(member, now, before.get(member, -np.inf))
        for member in members:
            self._bring_back(member, now)
        if self.memories:
            self.memories.wishes()

    def warm_up(self, has_urls: bool) -> None:
        """Compile now, so that no task waits for it. Any machine with a `url` may have models."""
        members, now, catalogue = [Member("", Machines())], 0.0, Catalogue({})
        catalogue.models |= {"": Model("", 0)} if has_urls else {}
        site = self._rows.site(members, self.settings, catalogue, catalogue.shape(members, now))
        fleet, hooks = new_fleet(site, np.random.default_rng()), Hooks(state=0, choose=0)
        make_room(fleet, 1)
        remote.time_alone(fleet, 0, 0, 0.0)
        ticket = remote.offer(fleet, now, (0, 0.0, now, np.inf, NONE, False))
        remote.place(fleet, hooks, ticket, 0, self._notes, _NO_COLUMNS)
        remote.take_slot(fleet, now, ticket)
        remote.stall(fleet, hooks, now, ticket, 1.0)
        remote.start(fleet, hooks, now, ticket, 1.0)
        remote.leave(fleet, hooks, now, ticket, 0, 1.0)
        remote.set_up(fleet, hooks, now, 0, True)
        remote.drain(fleet, 0, False)
        remote.keep_awake(fleet, now, 0, now)
        if has_urls:
            remote_rooms.compile_all()
        if not self.policy.is_fixed_width:
            self.policy.bind(site, fleet, 0.0, [False])

    @property
    def named_kinds(self) -> list[str]:
        """The keys of those that the scenario or clients have named."""
        return list(self._rows.numbers)

    def knows(self, key: str) -> bool:
        """Whether a kind is declared, or is a model's."""
        return key in self._rows.declared or model_key(key) in self.catalogue.models

    def could_take(self, way: Way, kind: str) -> bool:
        """Whether some machine may take such a task, up or not."""
        return bool(self.members) and bool(self._site.pools[self._pool(way, kind)].any())

    def can_take(self, job: Job) -> bool:
        return bool(self.members) and self._pool_size[self._pool(job.way, job.kind)] > 0

    def takers(self, way: Way, kind: str, are_open: bool = True) -> list[Member]:
        """Those that may be chosen now, or else all."""
        pool = self._site.pools[self._pool(way, kind)].tolist() if self.members else ()
        found = (member for member, takes in zip(self.members, pool, strict=True) if takes)
        return [member for member in found if member.is_open or not are_open]

    def place(
        self, job: Job, now: float, factors: dict[Member, float], at: Member | None
    ) -> Member:
        """On the policy's machine, unless one is given. Some machine must be able to take it."""
        number = self._assign(job, now, at.number if at else NONE, self._hooks, factors)
        member = job.member = self.members[number]
        member.jobs[job] = None
        notes = self._notes.tolist()
        job.placed_at, job.predicted, job.stage = now, notes[remote.DELAY], Stage.WAITING
        job.starts_at = now + job.predicted - notes[remote.RUN] - member.latency
        job.upload, job.measured, job.machine = notes[remote.UPLOAD], -1.0, member.name
        self.placed += 1
        self.choices.append((now, job.kind, job.device, member, self.members, notes, bool(at)))
        return member

    def next_at(self, member: Member, now: float) -> Job | None:
        if self.memories is None or len(member.seated) >= member.slots:
            return member.for_slot.first()
        return self.memories.next_at(member, now, self.settings.max_passed_over)

    def seat(self, job: Job, member: Member, now: float) -> None:
        if job.way is not Way.ADVICE:
            remote.take_slot(self._fleet, now - self._origin, job.ticket)
        if self.memories:
            self.memories.seat(job, member, now)

    def start(self, job: Job, now: float) -> None:
        if job.measured >= 0:  # of what really crossed
            self._fleet.tickets["size"][job.ticket] = job.size
        remote.start(self._fleet, self._hooks, now - self._origin, job.ticket, job.measured)

    def stall(self, job: Job, now: float) -> None:
        self._fleet.tickets["size"][job.ticket] = job.size
        remote.stall(
            self._fleet, self._hooks, now - self._origin, job.ticket, now - job.upload_from
        )

    def leave(self, job: Job, now: float, outcome: int, ran: float) -> None:
        if self.memories and job.member:
            self.memories.leave(job, job.member, now)
        ran /= job.asking.factor if job.asking else 1.0
        remote.leave(self._fleet, self._hooks, now - self._origin, job.ticket, outcome, ran)
        job.member, self._open = None, self._open - 1

    def set_up(self, member: Member, now: float, is_up: bool) -> None:
        member.is_up = is_up
        if member.number != NONE:
            remote.set_up(self._fleet, self._hooks, now - self._origin, member.number, is_up)
            self.drain(member, member.is_draining)

    def drain(self, member: Member, is_draining: bool) -> None:
        member.is_draining = is_draining
        remote.drain(self._fleet, member.number, not member.is_open)

    def believe_models(self) -> None:
        """Pass on what has been measured of models' speeds and loads."""
        room, speeds = self._fleet.room, np.array([member.speed for member in self.members])
        room.stretches[:] = self.catalogue.stretches(self.members)
        room.loads["declared"][:-1] = self.catalogue.loads()
        self._fleet.speed[:], self._fleet.slowness[:] = speeds, 1 / speeds
        self.policy.believe_speeds(speeds)

    def believe(self, member: Member) -> None:
        """Pass on what has been measured of a machine."""
        fleet, number = self._fleet, member.number
        fleet.boot[number], fleet.boots = member.boot, fleet.boots or member.boot > 0
        if not self.policy.follows_links:
            fleet.bandwidth[number] = member.bandwidth
            fleet.seconds_per_byte[number] = 8 / member.bandwidth

    def sleeps_at(self, member: Member) -> float:
        return self._sleeps_at.item(member.number) + self._origin

    def keep_awake(self, member: Member, now: float, until: float) -> None:
        remote.keep_awake(self._fleet, now - self._origin, member.number, until - self._origin)

    def wake(self, member: Member, now: float) -> None:
        """With no task for it yet."""
        ready = now + member.boot * (now > self.sleeps_at(member))
        if ready > now:
            self._fleet.link_free[member.number] = ready - self._origin
        self.keep_awake(member, now, ready + self.settings.idle_timeout)

    def expect_up(self, member: Member, at: float) -> None:
        """A machine that was woken is up, or is late."""
        self._fleet.link_free[member.number] = at - self._origin

    def awake_seconds(self, member: Member, now: float) -> float:
        until = self._sleeps_at.item(member.number)
        return member.awake + remote.keep_awake(
            self._fleet, now - self._origin, member.number, until
        )

    def best_free(self, way: Way, kind: str) -> Member | None:
        """Of the machines with a free slot, the quickest for a usual task of a kind, once awake."""
        free = [member for member in self.takers(way, kind) if len(member.jobs) < member.slots]
        if not free:
            return None
        make_room(self._fleet, 1)
        row = self._rows.row(way, kind)
        size = sizes.mean if (sizes := self._rows.kinds.sizes[row]) else 0.0
        return min(free, key=lambda m: remote.time_alone(self._fleet, m.number, row, float(size)))

    def learned(self) -> dict[str, Any]:
        """As JSON. A kind's rows are named fields, so a later release can read them."""
        if not self.members:
            return self._learned
        tables, kinds = self.policy.kind_tables(self._fleet), {}
        for key, number in self._rows.numbers.items():
            rows = slice(number * len(WAYS), (number + 1) * len(WAYS))
            kinds[key] = {
                name: {f: table[f][rows].tolist() for f in _LEARNED.get(name, table.dtype.names)}
                for name, table in tables.items()
            }
        totals = {name: getattr(self._fleet, name) for name in ("finished", "work", "delay")}
        return {"kinds": kinds, "totals": totals, "policy": self.policy.beliefs()}

    def _restore(self, learned: dict[str, Any]) -> None:
        tables = self.policy.kind_tables(self._fleet)
        for key, kept in learned.get("kinds", {}).items():
            first = self._rows.first_row(key)
            for name, table in tables.items():
                if name != "core" or not table["declared"][first]:
                    for column, values in kept.get(name, {}).items():
                        table[column][first : first + len(WAYS)] = values
        for name, value in learned.get("totals", {}).items():
            setattr(self._fleet, name, value)
        self.policy.restore(learned.get("policy", {}), self._fleet)

    def _bring_back(self, member: Member, now: float) -> None:
        """Tell new tables what a machine holds and is doing."""
        # A learner would take a task that it did not choose for the result of its last choice.
        quiet = self._hooks.replace(placed=0) if self.policy.is_fixed_width else self._hooks
        for job in member.seated | member.jobs:
            self._assign(job, now, member.number, quiet, {})
        if member.is_waking:
            self.expect_up(member, max(member.waking_since + member.boot, now))
        if self.memories and member.url:
            self.memories.correct(member, now)
            if member.loading:
                self.memories.begin_load(member, member.loading, now)
        for job in list(member.seated)[: member.slots]:
            self.seat(job, member, min(job.starts_at, now))
            if job.stage is Stage.RUNNING:
                remote.start(self._fleet, self._hooks, job.starts_at - now, job.ticket, -1.0)

    def _assign(
        self, job: Job, now: float, machine: int, hooks: Any, factors: dict[Member, float]
    ) -> int:
        if self._open >= self._tickets:
            make_room(self._fleet, 64)
            self._tickets = len(self._fleet.tickets)
        row = self._rows.row(job.way, job.kind)
        deadline = job.deadline or self._rows.kinds.deadlines[row] or np.inf
        device = self._devices.get(key_of(job.device), NONE)
        weighed = (
            job.carrier.weigh(self.members, self.paces.of(job.kind))
            if job.way is Way.DASK and job.carrier
            else None
        )
        job.size, columns = (
            (weighed.size, np.array(weighed[1:])) if weighed else (job.size, _NO_COLUMNS)
        )
        task = (row, float(job.size), job.arrival - self._origin, deadline, device, job.is_urgent)
        job.ticket = remote.offer(self._fleet, now - self._origin, task)
        if self.memories:
            self.memories.foresee(job, factors)
        machine = remote.place(self._fleet, hooks, job.ticket, machine, self._notes, columns)
        if machine == NONE:
            self.policy.binding.check(forgive=True)
            raise InputError(
                f"{self.policy.entrant.label} chose a machine that may not take the task."
            )
        if self.memories:
            self.memories.note_placed(job)
        self._open += 1
        return machine

    def _pool(self, way: Way, kind: str) -> int:
        return self._site.pool_of.item(self._rows.row(way, kind))


def _is_free(member: Member) -> bool:
    """Whether its time awake costs nothing, since fogline cannot end that."""
    return bool(member.url) and not member.entry.sleep
