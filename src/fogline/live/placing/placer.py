"""The placement core for a fleet that changes, and for kinds of task that nobody declared.

It reads no clock. The core's tables have a fixed size, so when a machine joins they are made
anew, and told of the tasks in flight and of all that was learned.
"""

from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fogline.errors import InputError
from fogline.live.placing.members import Job, Member, Stage, Way
from fogline.live.placing.policy import LivePolicy
from fogline.placement import remote
from fogline.placement.core import Hooks
from fogline.placement.fleet import NONE, make_room, new_fleet
from fogline.scenario.kinds import Kinds
from fogline.scenario.placement import Machines, Tasks
from fogline.scenario.schema import Scenario
from fogline.scenario.site import Site
from fogline.tables.table import label_key

MAX_KINDS = 1_000  # besides the declared; any more share one estimate
_LEARNED = {"core": ("estimate", "finished", "work")}
_key = lru_cache(4096)(label_key)


class Placer:
    def __init__(self, scenario: Scenario, policy: LivePolicy, learned: dict[str, Any]) -> None:
        self.settings, self.policy, self._learned = scenario.placement, policy, learned
        self.members: list[Member] = []
        self.placed = 0
        self.choices: deque[tuple[Any, ...]] = deque(maxlen=20)
        tasks = scenario.tasks or Tasks.model_construct()
        taken = [kind for entry in scenario.machines for kind in entry.kinds or ()]
        names = {_key(name): name for name in (*(kind.name for kind in tasks.kinds), *taken)}
        self._only = list(dict.fromkeys(map(_key, taken)))
        # Each kind has a row for each way, since the machines that may take it differ.
        rows = [name for name in (*names.values(), *["\0"] * (MAX_KINDS + 1)) for _ in Way]
        self._kinds = Kinds.declared(tasks, rows)
        self._numbers = {key: number for number, key in enumerate(names)}
        self._room = len(names) + MAX_KINDS
        for key in learned.get("kinds", ()):
            self._number(key)
        devices = (name for entry in scenario.devices for name in entry.names)
        self._devices = {label_key(name): number for number, name in enumerate(devices)}
        self._notes = np.zeros(remote.RIVAL_IS_AWAKE + 1)
        self._origin = 0.0  # the core's times count from here, to keep their precision

    def enrol(self, members: Sequence[Member], now: float) -> None:
        """Start again with these machines, among which are all that have tasks."""
        site = self._site_of(members)
        fleet = new_fleet(site, np.random.default_rng())
        learned, before = self.learned(), {m: self.sleeps_at(m) for m in self.members}
        hooks = self.policy.bind(site, fleet)
        for member in self.members:
            member.awake, member.number = self.awake_seconds(member, now), NONE
        self.members, self._site, self._fleet, self._hooks = list(members), site, fleet, hooks
        self._origin, self._open, self._tickets = now, 0, 0
        self._pool_size, self._sleeps_at = fleet.pool_size, fleet.sleeps_at
        self._restore(learned)
        # A learner would take a task that it did not choose for the result of its last choice.
        quiet = hooks.replace(placed=0) if self.policy.is_fixed_width else hooks
        for number, member in enumerate(members):
            member.number = number
            remote.set_up(fleet, hooks, 0.0, number, member.is_up)
            if member.is_up:
                self.keep_awake(member, now, before.get(member, -np.inf))
            for job in member.seated | member.jobs:
                self._assign(job, now, number, quiet)
            for job in list(member.seated)[: member.slots]:
                self.seat(job, now)
                if job.stage is Stage.RUNNING:
                    remote.start(fleet, hooks, job.starts_at - now, job.ticket, 0.0)

    def warm_up(self) -> None:
        """Compile now, so that no task waits for it."""
        site = self._site_of([Member("", Machines())])
        fleet, now = new_fleet(site, np.random.default_rng()), 0.0
        hooks = Hooks(state=0, choose=0)
        make_room(fleet, 1)
        remote.time_alone(fleet, 0, 0, 0.0)
        ticket, _ = remote.place(
            fleet, hooks, now, (0, 0.0, now, np.inf, NONE, False), 0, self._notes
        )
        remote.take_slot(fleet, now, ticket)
        remote.stall(fleet, hooks, now, ticket, 1.0)
        remote.start(fleet, hooks, now, ticket, 1.0)
        remote.leave(fleet, hooks, now, ticket, 0, 1.0)
        remote.set_up(fleet, hooks, now, 0, True)
        remote.keep_awake(fleet, now, 0, now)
        if not self.policy.is_fixed_width:
            self.policy.bind(site, fleet)

    def could_take(self, way: Way, kind: str) -> bool:
        """Whether some machine may take such a task, up or not."""
        return bool(self.members) and bool(self._site.pools[self._pool(way, kind)].any())

    def can_take(self, job: Job) -> bool:
        return bool(self.members) and self._pool_size[self._pool(job.way, job.kind)] > 0

    def takers(self, way: Way, kind: str) -> list[Member]:
        pool = self._site.pools[self._pool(way, kind)] if self.members else ()
        return [m for m, takes in zip(self.members, pool, strict=True) if takes and m.is_up]

    def place(self, job: Job, now: float) -> Member:
        """Some machine must be able to take it."""
        member = job.member = self.members[self._assign(job, now, NONE, self._hooks)]
        member.jobs[job] = None
        notes = self._notes.tolist()
        job.placed_at, job.predicted, job.stage = now, notes[remote.DELAY], Stage.WAITING
        job.starts_at = now + job.predicted - notes[remote.RUN] - member.latency
        job.upload, job.measured = 8 * job.size / member.bandwidth, -1.0
        self.placed += 1
        self.choices.append((now, job.kind, job.device, member, self.members, notes))
        return member

    def seat(self, job: Job, now: float) -> None:
        remote.take_slot(self._fleet, now - self._origin, job.ticket)

    def start(self, job: Job, now: float) -> None:
        remote.start(self._fleet, self._hooks, now - self._origin, job.ticket, job.measured)

    def stall(self, job: Job, now: float) -> None:
        remote.stall(
            self._fleet, self._hooks, now - self._origin, job.ticket, now - job.upload_from
        )

    def leave(self, job: Job, now: float, outcome: int, ran: float) -> None:
        remote.leave(self._fleet, self._hooks, now - self._origin, job.ticket, outcome, ran)
        job.member, self._open = None, self._open - 1

    def set_up(self, member: Member, now: float, is_up: bool) -> None:
        member.is_up = is_up
        if member.number != NONE:
            remote.set_up(self._fleet, self._hooks, now - self._origin, member.number, is_up)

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
        row = self._row(way, kind)
        size = sizes.mean if (sizes := self._kinds.sizes[row]) else 0.0
        return min(free, key=lambda m: remote.time_alone(self._fleet, m.number, row, float(size)))

    def learned(self) -> dict[str, Any]:
        """As JSON. A kind's rows are named fields, so a later release can read them."""
        if not self.members:
            return self._learned
        tables, kinds = self.policy.kind_tables(self._fleet), {}
        for key, number in self._numbers.items():
            rows = slice(number * len(Way), (number + 1) * len(Way))
            kinds[key] = {
                name: {f: table[f][rows].tolist() for f in _LEARNED.get(name, table.dtype.names)}
                for name, table in tables.items()
            }
        totals = {name: getattr(self._fleet, name) for name in ("finished", "work", "delay")}
        return {"kinds": kinds, "totals": totals, "policy": self.policy.beliefs()}

    def _restore(self, learned: dict[str, Any]) -> None:
        tables = self.policy.kind_tables(self._fleet)
        for key, kept in learned.get("kinds", {}).items():
            first = self._number(key) * len(Way)
            for name, table in tables.items():
                if name != "core" or not table["declared"][first]:
                    for column, values in kept.get(name, {}).items():
                        table[column][first : first + len(Way)] = values
        for name, value in learned.get("totals", {}).items():
            setattr(self._fleet, name, value)
        self.policy.restore(learned.get("policy", {}), self._fleet)

    def _assign(self, job: Job, now: float, machine: int, hooks: Any) -> int:
        if self._open >= self._tickets:
            make_room(self._fleet, 64)
            self._tickets = len(self._fleet.tickets)
        row = self._row(job.way, job.kind)
        deadline = job.deadline or self._kinds.deadlines[row] or np.inf
        device = self._devices.get(_key(job.device), NONE)
        task = (row, float(job.size), job.arrival - self._origin, deadline, device, job.is_urgent)
        job.ticket, machine = remote.place(
            self._fleet, hooks, now - self._origin, task, machine, self._notes
        )
        if machine == NONE:
            self.policy.binding.check(forgive=True)
            raise InputError(
                f"{self.policy.entrant.label} chose a machine that may not take the task."
            )
        self._open += 1
        return machine

    def _number(self, key: str) -> int:
        if len(self._numbers) < self._room:
            return self._numbers.setdefault(key, len(self._numbers))
        return self._numbers.get(key, self._room)

    def _row(self, way: Way, kind: str) -> int:
        return self._number(_key(kind)) * len(Way) + _WAYS[way]

    def _pool(self, way: Way, kind: str) -> int:
        return self._site.pool_of.item(self._row(way, kind))

    def _site_of(self, members: Sequence[Member]) -> Site:
        def column(name: str) -> Any:
            return np.array([getattr(member, name) for member in members])

        takes = [member.entry.kinds and set(map(_key, member.entry.kinds)) for member in members]
        every = [
            [
                m.serves(way) and (not only or key in only)
                for m, only in zip(members, takes, strict=True)
            ]
            for key in (*self._only, None)
            for way in Way
        ]
        pools, pool = np.unique(np.array(every), axis=0, return_inverse=True)
        pool = pool.reshape(-1, len(Way))
        pool_of = np.tile(pool[-1], (self._room + 1, 1))
        for key, of_ways in zip(self._only, pool, strict=False):
            pool_of[self._numbers[key]] = of_ways
        always_on = np.array([member.entry.always_on for member in members])
        return Site(
            names=[member.name for member in members],
            slots=column("slots").astype(np.int64),
            **{
                name: column(name).astype(float)
                for name in ("speed", "bandwidth", "boot", "latency")
            },
            idle_timeout=np.where(always_on, np.inf, self.settings.idle_timeout),
            drops=False,
            reserved=self.settings.link == "reserved",
            kinds=self._kinds,
            pool_of=pool_of.ravel().astype(np.int64),
            pools=pools,
        )


_WAYS = {way: number for number, way in enumerate(Way)}
