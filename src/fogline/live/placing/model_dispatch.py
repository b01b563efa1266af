"""What dispatch adds for requests to models: it learns from each, loads ahead, and tries what it does not know.

Like `Dispatch`, it reads no clock and does no I/O.
"""

from fogline.live.placing.dispatch import Dispatch
from fogline.live.placing.members import Job, Member, Stage
from fogline.live.placing.orders import Order
from fogline.live.placing.placer import Placer
from fogline.live.servers.apis import Answer
from fogline.live.servers.slots import Span
from fogline.live.servers.survey import Entries, Inventory
from fogline.scenario.serving import Serve

_NO_LOADS = 60.0  # seconds for which a machine is not asked to load ahead, after that failed
_REGRET = (
    10.0  # times what it would cost to try in vain for more memory, which requests must have lost
)


class ModelDispatch(Dispatch):
    def __init__(self, placer: Placer, limits: Serve) -> None:
        super().__init__(placer, limits)
        self._catalogue, self._is_stale = placer.catalogue, False
        self._requests, self._since = 0, 0.0

    def surveyed(self, now: float, member: Member, inventory: Inventory) -> None:
        if member in self._catalogue.servers:
            self._catalogue.note_inventory(member, inventory)
            if inventory.models:  # each of these servers has a thread for such checks
                member.answers_when_busy = True
            self._reshape(now)

    def listed(self, now: float, member: Member, loaded: Entries, changes: int) -> None:
        """A machine has said what it has loaded. `changes` is its server's count from before it was asked."""
        server = self._catalogue.servers.get(member)
        if server and changes == server.changes and not self._is_loading(member):
            before = server.capacity.fitted, server.capacity.failed
            server.note_loaded(loaded, now)
            if before != (server.capacity.fitted, server.capacity.failed):
                self._reshape(now)
            if self.placer.memories:
                self.placer.memories.correct(member, now)
            self._move_on(now, member)

    def began(self, now: float, job: Job, member: Member, answer: Answer) -> None:
        """The first of a request's answer has come."""
        assert job.asking is not None
        job.asking.answer = answer
        if job.asking.is_cold and job.member:
            self._note_loaded(member, job.asking.key)

    def loaded(self, now: float, member: Member, seconds: float | None) -> None:
        """A load ahead took so long or, for None, has failed."""
        key, member.loading = member.loading, None
        if key and member in self._catalogue.servers and self.placer.memories:
            self.placer.memories.end_load(member)
            if seconds is None:
                self._catalogue.servers[member].loads_from = now + _NO_LOADS
                self.placer.memories.correct(member, now)
            else:
                self._catalogue.models[key].note_load(seconds)
                self._note_loaded(member, key)
                self._catalogue.fit_speeds()
                self.placer.believe_models()
            self.placer.wake(member, now)
            self._move_on(now, member)

    def slept(self, now: float, member: Member) -> None:
        if server := self._catalogue.servers.get(member):
            server.forget_loaded()

    def finish(self, now: float, job: Job, ran: float | None = None) -> None:
        member, asking = job.member, job.asking
        if member is None or asking is None:
            return super().finish(now, job, ran)
        catalogue, server = self._catalogue, self._catalogue.servers[member]
        is_news = member.name not in asking.pace.runs
        run, has_moved = asking.learn(catalogue, member, now - job.starts_at, now)
        if has_moved:
            self.placer.believe_models()
        if asking.request.unloads:
            server.note_unloaded(asking.key)
            self.orders.append((Order.SURVEY, member))
        self._count_slots(now, member, job, run)
        if self.placer.policy.seeks_speed:
            self._regret(now, job, member, run)
        server.forgive(asking.key)
        super().finish(now, job, run * catalogue.speed_for(member, job.kind) / member.speed)
        for failed in set(job.erred) - {member}:  # so the fault was not the request's
            if failed in catalogue.servers and failed.is_up:
                catalogue.servers[failed].refuse(asking.key, now)
                self._is_stale = True
        return self._place_again(now) if is_news else self._fill(now, member)

    def tick(self, now: float) -> None:
        super().tick(now)
        for member, server in self._catalogue.servers.items():
            if server.slots.is_on_trial:
                server.slots.look(self._running(now, member))
            if (first := member.for_slot.first()) and self._is_full_of(member, first.kind):
                server.slots.try_more(now)
                self._is_stale |= server.slots.given != member.slots
        if self._is_stale:
            self._reshape(now)

    def _reshape(self, now: float) -> None:
        self._is_stale, placer = False, self.placer
        if self._catalogue.shape(placer.members, now) != placer.shape:
            self.enrol(now, placer.members)

    def _choose(self, now: float, job: Job) -> Member:
        if (asking := job.asking) is None:
            return super()._choose(now, job)
        servers, takers = self._catalogue.servers, self.placer.takers(job.way, job.kind)
        factors, trial = asking.factors(self._catalogue, takers, job.erred), None
        self._requests, self._since = self._requests + 1, self._since or now
        if self.placer.policy.seeks_speed:
            if not job.is_urgent and len(takers) > 1:
                trial = asking.trial(self._catalogue, factors, self._requests)
            for member in takers:
                if servers[member].tried_at is None and not member.is_ready:
                    self.orders.append((Order.WAKE, member))
        member = self.placer.place(job, now, factors, trial)
        asking.settle(servers[member], factors[member])
        if asking.request.size:
            servers[member].tried_at = self._requests
        return member

    def _run(self, now: float, job: Job, member: Member) -> None:
        if asking := job.asking:
            server = self._catalogue.servers[member]
            asking.rank, asking.answer = len(member.seated), None
            asking.is_cold = server.inventory.swaps and asking.key not in server.warm
            asking.began_load = asking.is_cold and not self._is_loading(member)
            server.changes += asking.is_cold
        super()._run(now, job, member)

    def _move_on(self, now: float, member: Member) -> None:
        super()._move_on(now, member)
        for number, key in self.placer.memories.wishes() if self.placer.memories else ():
            self._grant(now, self.placer.members[number], key)

    def _grant(self, now: float, member: Member, key: str) -> None:
        """A policy has asked for a model to be loaded ahead. A machine loads one at a time."""
        server, memories = self._catalogue.servers.get(member), self.placer.memories
        if not (server and memories and member.is_open and key in server.inventory.models):
            return
        if not member.is_ready:  # it is asked again once it is up, if the demand lasts
            self.orders.append((Order.WAKE, member))
        elif (
            server.inventory.swaps
            and now >= server.loads_from
            and not self._is_loading(member)
            and memories.may_load(member, key)
        ):
            member.loading, server.changes = key, server.changes + 1
            self.placer.wake(member, now)
            memories.begin_load(member, key, now)
            self.orders.append((Order.LOAD, member, key))

    def _note_loaded(self, member: Member, key: str) -> None:
        server, memories = self._catalogue.servers[member], self.placer.memories
        assert memories is not None
        server.note_used(key, memories.note_loaded(member, key))
        self.orders.append((Order.SURVEY, member))

    def _is_loading(self, member: Member) -> bool:
        asked = (job.asking for job in member.seated if job.stage is Stage.RUNNING)
        return bool(member.loading) or any(a and a.is_cold and not a.answer for a in asked)

    def _stays(self, job: Job, member: Member) -> bool:
        """So does one whose answer has begun, or whose only machine may just be slow to load."""
        if job.asking is None:
            return super()._stays(job, member)
        is_alone = not (self.placer.takers(job.way, job.kind) or member.entry.wake)
        return bool(job.asking.answer) or (job.asking.is_cold and is_alone)

    def _note_hang_up(self, now: float, job: Job, member: Member) -> None:
        """A server may answer its checks while the process that runs its model is stuck."""
        super()._note_hang_up(now, job, member)
        asking, speed = job.asking, self._catalogue.speed_for(member, job.kind)
        if asking is None or asking.answer or asking.is_cold or asking.estimate <= 0:
            return
        if now - job.starts_at > 3 * asking.estimate / speed + self._limits.health_timeout:
            self._strike(now, job, member, "its clients gave up waiting for it")

    def _place_again(self, now: float) -> None:
        """All that wait, since they were placed on a guess at a speed that is now measured."""
        waiting = [
            job for member in self._catalogue.servers for job in member.for_slot if job.asking
        ]
        for job in sorted(waiting, key=lambda job: -job.arrival):
            self._take_back(now, job)
        self._place_held(now)

    def _fill(self, now: float, free: Member) -> None:
        """Place again the longest-waiting request that a free slot would probably serve sooner."""
        if free.for_slot or len(free.seated) >= free.slots or not free.is_open:
            return
        waiting = (job for member in self._catalogue.servers if (job := member.for_slot.first()))
        for job in sorted(waiting, key=lambda job: (not job.is_urgent, job.arrival)):
            asking, member = job.asking, job.member
            if asking and member and asking.key in self._catalogue.servers[free].warm:
                here, there = (
                    asking.estimate / self._catalogue.speed_for(m, job.kind) for m in (free, member)
                )
                wait = max(job.starts_at - now, there / member.slots)
                if here < wait + there * asking.factor and free in self.placer.takers(
                    job.way, job.kind
                ):
                    self._take_back(now, job)
                    self._place_held(now)
                    self._move_on(now, member)
                    return

    def _is_full_of(self, member: Member, kind: str) -> bool:
        is_full = len(member.seated) >= member.slots and self._catalogue.finds_slots(member)
        return (
            is_full
            and all(job.asking and job.kind == kind for job in member.seated)
            and not self._is_loading(member)
        )

    def _running(self, now: float, member: Member, but: Job | None = None) -> list[Span]:
        """The runs that are known to have begun: by their first tokens, or since each had a proven slot."""
        proven, spans = self._catalogue.servers[member].slots.proven, []
        for job in member.seated:
            if (asking := job.asking) and job is not but:
                if asking.answer:
                    spans.append((asking.key, asking.answer.first_at, now))
                elif asking.rank <= proven and not asking.is_cold:
                    spans.append((asking.key, job.starts_at, now))
        return spans

    def _count_slots(self, now: float, member: Member, job: Job, run: float) -> None:
        slots, asking = self._catalogue.servers[member].slots, job.asking
        if asking and slots.is_on_trial:
            slots.note_run((asking.key, now - run, now))
            slots.look(self._running(now, member, job))
            if asking.rank > slots.proven:
                slots.end_trial(now)
                self._is_stale = True

    def _regret(self, now: float, job: Job, member: Member, run: float) -> None:
        """A quicker machine might have room for a model beside its own. Once enough is lost, find out."""
        assert job.asking is not None
        speeds = self._catalogue.speeds.get(job.kind, {})
        takers = self.placer.takers(job.way, job.kind)
        quickest = max(takers, key=lambda each: speeds.get(each.name, 0.0), default=member)
        server = self._catalogue.servers[quickest]
        capacity, load = server.capacity, job.asking.pace.load
        if speeds and not (job.asking.key in server.warm or capacity.failed):
            capacity.missed += run * (1 - speeds[member.name] / speeds[quickest.name])
            rate = self._requests / max(now - self._since, 1e-3)
            if capacity.missed > _REGRET * rate * (2 * load) ** 2 + load and not quickest.jobs:
                capacity.missed = 0.0
                self._grant(now, quickest, job.asking.key)  # its next list shows what has stayed
