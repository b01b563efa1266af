"""Live dispatch as a state machine: events go in with their times, and orders come out.

It reads no clock and does no I/O. As in the simulator, a task is placed, waits for its machine to
wake, takes its turn on the link and then for a slot, and runs. `Dispatcher` carries the orders out.
"""

from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any

from fogline.errors import InputError, TaskLost, quote
from fogline.live.placing.backlog import Backlog
from fogline.live.placing.members import Job, Member, Stage, Verdict, Way
from fogline.live.placing.orders import Order
from fogline.live.placing.overdue import overdue, wait_for_a_machine
from fogline.live.placing.placer import Placer
from fogline.placement.estimates import measured_rate
from fogline.placement.fleet import DROPPED, FINISHED, LOST
from fogline.scenario.serving import Serve

_STRIKES = 3  # a server's errors in a row, after which it is passed over
_MEASURABLE = 32_000  # bytes; the time of a smaller upload says nothing about its link
_RETRY = 30.0  # seconds for which a machine that erred or failed to wake is passed over


class Dispatch:
    def __init__(self, placer: Placer, limits: Serve) -> None:
        self.placer, self.backlog, self._limits = placer, Backlog(placer), limits
        self.orders: deque[tuple[Any, ...]] = deque()
        self.repeats = 0
        # Requests that are left to end on their own connections, since their machines failed.
        self.strays: dict[Job, tuple[Member, float]] = {}

    def submit(self, now: float, job: Job) -> None:
        self.backlog.hold(job)
        self._place_held(now)

    def advise(self, now: float, job: Job) -> None:
        """Place a task that the client will send by itself."""
        self._place(now, job)

    def woke(self, now: float, member: Member) -> None:
        if member.jobs and not member.is_ready:  # it was sent to sleep meanwhile
            self.orders.append((Order.WAKE, member))
        if member.number >= 0:
            self.placer.expect_up(member, now)
        self._move_on(now, member)

    def did_not_wake(self, now: float, member: Member, why: str) -> None:
        for job in member.jobs:
            job.deaths += 1  # or a task could wait for ever on machines that never wake
        self.fail(now, member, why, _RETRY)

    def uploaded(self, now: float, job: Job, member: Member, was_sent: bool) -> None:
        """`was_sent` is whether that took a trip of its own."""
        seconds = now - job.upload_from - member.latency
        job.stage, job.upload, member.sending = Stage.UPLOADED, max(seconds, 0.0), None
        if was_sent and job.size >= _MEASURABLE and seconds > 2 * member.latency:
            job.measured = seconds
            self._measure(member, job.size, seconds)
        if job in member.seated:
            self._run(now, job, member)
        else:
            member.for_slot.add(job)
            if job.since < job.arrival:
                member.for_slot.sort()
        self._move_on(now, member)

    def answered(self, now: float, job: Job, member: Member, verdict: Verdict) -> None:
        """An error comes back quickly, so learning from it would draw tasks to a broken machine."""
        job.outcome = "finished" if verdict is Verdict.DONE else "failed"
        if self.strays.pop(job, None) and verdict is Verdict.DONE:
            member.answers_when_busy = member.answers_when_busy or False
            self.orders.append(
                (Order.RECORD, job, member, now, (now - job.starts_at) * member.speed)
            )
        if verdict is Verdict.MACHINE_ERRED:
            self._strike(now, job, member, "it answered with an error")
        else:
            member.strikes = 0
        if verdict is Verdict.DONE:
            self.placer.paces.note(now, job, member)
            self.finish(now, job, job.ran)
        else:
            self.abandon(now, job)

    def erred(self, now: float, job: Job, member: Member, why: str) -> None:
        """A machine could not run a task, of whose answer its client has seen nothing."""
        job.erred.append(member)
        self.strays.pop(job, None)
        if len(job.erred) >= max(self._limits.tries, len(self.placer.takers(job.way, job.kind))):
            self._give_up(job, f"{len(job.erred)} tries failed, lastly on {member.name}: {why}")
            self.abandon(now, job)
        elif job.member:
            self._take_back(now, job)
            self._move_on(now, member)
        else:
            self.backlog.hold(job, is_first=True)
        self.orders.append((Order.CHECK, member, why))
        self._place_held(now)

    def broke(self, now: float, job: Job, member: Member, why: str, may_repeat: bool) -> None:
        """The machine failed under a task, or only the task's connection did."""
        if not may_repeat:
            self._give_up(job, f"{member.name} failed under it: {why}")
            self.abandon(now, job)
            self.orders.append((Order.CHECK, member, why))
            return
        self.strays.pop(job, None)
        if job.member is None:
            self.backlog.hold(job, is_first=True)
        elif job.way is not Way.DASK:
            job.stage = Stage.WAITING  # it never reached the machine, and is not to blame
        self.fail(now, member, why, None if job.way is Way.DASK else 0.0)
        self._place_held(now)

    def finish(self, now: float, job: Job, ran: float | None = None) -> None:
        if member := job.member:
            if ran is None:
                # An answer that beats the predicted start shows that the task did not wait.
                began = job.starts_at if job.starts_at <= now else job.placed_at + job.upload
                ran = max(now - began, 0.0)
            job.outcome = "finished"
            self.orders.append((Order.RECORD, job, member, now, ran * member.speed))
            self._leave(now, job, FINISHED, ran)
            self._place_held(now)

    def abandon(self, now: float, job: Job) -> None:
        self.backlog.discard(job)
        self.strays.pop(job, None)
        if job.member and not job.outcome and job.stage is Stage.RUNNING:
            self._note_hang_up(now, job, job.member)
        if job.member:
            self._leave(now, job, DROPPED)
            self._place_held(now)
        elif job.way is not Way.ADVICE:
            self.orders.append((Order.HALT, job))

    def enrol(self, now: float, members: Iterable[Member]) -> None:
        self.placer.enrol(list(members), now)
        for member in self.placer.members:
            self._move_on(now, member)
        self._fleet_changed(now)

    def admit(self, now: float, member: Member) -> None:
        if not member.is_up:
            self.placer.set_up(member, now, True)
            self._fleet_changed(now)

    def drain(self, now: float, member: Member, is_draining: bool) -> None:
        """A draining machine ends what it runs. Its other tasks go elsewhere, if they can."""
        self.placer.drain(member, is_draining)
        for job in reversed(list(member.jobs) * (is_draining or member.is_paused)):
            is_waiting = job.way is not Way.ADVICE and job.stage is not Stage.RUNNING
            if is_waiting and self.placer.can_take(job):
                self._take_back(now, job)
        self._fleet_changed(now)

    def pause(self, now: float, member: Member, is_paused: bool) -> None:
        member.is_paused = is_paused
        self.drain(now, member, member.is_draining)
        self._move_on(now, member)

    def withdraw(self, now: float, job: Job) -> None:
        """A task that its worker had been given has not begun, and now never will."""
        if member := job.member:
            job.stage, job.tries, job.was_withdrawn = Stage.UPLOADED, job.tries - 1, True
            self._take_back(now, job)
            self._move_on(now, member)
            self._place_held(now)

    def doubt(self, now: float, member: Member, is_doubted: bool) -> None:
        member.is_doubted = is_doubted
        self._move_on(now, member)

    def fail(self, now: float, member: Member, why: str, retry: float | None = None) -> None:
        """Pass a machine over, and place its tasks again. It is asked after `retry` seconds."""
        if not member.is_up:
            return
        member.is_up = member.is_awake = member.is_doubted = False
        for job in reversed(list(member.jobs)):
            job.deaths += job.stage is Stage.RUNNING
            if job.way is Way.ADVICE:
                self._leave(now, job, LOST)
            elif job.stage is Stage.RUNNING and self._stays(job, member):
                self.strays[job] = member, now
                self._leave(now, job, LOST, halts=False)
            elif job.deaths < self._limits.tries:
                self._take_back(now, job)
            else:
                self._leave(now, job, LOST)
                lastly = f"lastly {member.name}: {why}"
                self._give_up(job, f"its machine failed under it {job.deaths} times, {lastly}")
        self.placer.set_up(member, now, False)
        self.orders.append((Order.PASS_OVER, member, why, retry))
        self._fleet_changed(now)

    def tick(self, now: float) -> None:
        self._move_overdue(now)
        for member in self.placer.members:
            if member.is_waking and now > member.waking_since + member.boot:
                self.placer.expect_up(member, 2 * now - member.waking_since)
        busy = {member for member, _ in self.strays.values() if not member.answers_when_busy}
        limit = partial(wait_for_a_machine, self.placer, busy, self._limits.patience)
        for job in self.backlog.unplaced(now, limit):
            self._give_up(job, "no machine that takes it is up")
        for job, (member, since) in list(self.strays.items()):
            is_late = now - max(since, member.heard_at) > self._limits.patience
            if is_late and member.answers_when_busy and not member.is_waking:
                self._give_up(job, f"{member.name} fell silent")
                self.abandon(now, job)

    def stop(self, now: float) -> None:
        for job in [*self.backlog.placed, *self.backlog]:
            self._give_up(job, "fogline is stopping")
            self.backlog.discard(job)
            if job.member:
                self._leave(now, job, DROPPED, moves_on=False)

    def _stays(self, job: Job, member: Member) -> bool:
        """Whether a running task is left on a failed machine, which may have acted on it."""
        return job.way is Way.FORWARD

    def _note_hang_up(self, now: float, job: Job, member: Member) -> None:
        """A machine that was thought only to be busy may be frozen after all."""
        member.answers_when_busy = member.answers_when_busy or None

    def _strike(self, now: float, job: Job, member: Member, why: str) -> None:
        member.strikes += 1
        if member.strikes >= _STRIKES and len(self.placer.takers(job.way, job.kind)) > 1:
            if job.member is member:
                self._leave(now, job, DROPPED, moves_on=False)
            self.fail(now, member, f"{why} {member.strikes} times in a row", _RETRY)

    def _fleet_changed(self, now: float) -> None:
        self.backlog.forget_windows()
        self._place_held(now)

    def _place_held(self, now: float) -> None:
        while job := self.backlog.take():
            try:
                self._place(now, job)
            except InputError as error:
                self.orders.append((Order.RAISE, job, error))
            else:
                self.backlog.note_placed(job)

    def _place(self, now: float, job: Job) -> None:
        was_placed, member = bool(job.machine), self._choose(now, job)
        takes_link = job.way is Way.DASK and self.placer.settings.link == "shared"
        (turns := member.for_link if takes_link else member.for_slot).add(job)
        if (
            job.asking and was_placed
        ) or job.since < job.arrival:  # it goes before those that came later
            turns.sort()
        if not member.is_ready:
            self.orders.append((Order.WAKE, member))
        self._move_on(now, member)

    def _choose(self, now: float, job: Job) -> Member:
        return self.placer.place(job, now, {}, None)

    def _move_on(self, now: float, member: Member) -> None:
        """Hand a machine's link and its free slots to the tasks that are next."""
        if not (member.is_up and member.is_ready) or member.is_paused:
            return
        if member.sending is None and (job := member.for_link.first()):
            member.for_link.discard(job)
            member.sending = job
            self._upload(now, job, member)
        while (job := self.placer.next_at(member, now)) and member.has_room_for(job):
            member.for_slot.discard(job)
            member.seated[job] = None
            member.suspect = job if job.is_suspect else None
            self.placer.seat(job, member, now)
            if job.way is Way.ADVICE:
                if job.placed_at < now:
                    job.starts_at = max(now, job.placed_at + job.upload)
                continue
            if job.way is Way.DASK and job.stage is Stage.WAITING:
                self._upload(now, job, member)
            else:
                self._run(now, job, member)
        for job in self.placer.paces.ahead(member) if member.is_worker and member.for_slot else ():
            self._run(now, job, member)

    def _upload(self, now: float, job: Job, member: Member) -> None:
        job.stage, job.upload_from = Stage.UPLOADING, now
        self.orders.append((Order.UPLOAD, job, member))

    def _run(self, now: float, job: Job, member: Member) -> None:
        if job.stage is not Stage.RUNNING:
            job.stage, job.tries, job.is_ahead = (
                Stage.RUNNING,
                job.tries + 1,
                job not in member.seated,
            )
            self.orders.append((Order.RUN, job, member))
        job.starts_at = now
        if job in member.seated:
            self.placer.start(job, now)

    def _measure(self, member: Member, size: float, seconds: float) -> None:
        member.bandwidth = measured_rate(member.bandwidth, size, seconds)
        self.placer.believe(member)

    def _leave(
        self,
        now: float,
        job: Job,
        outcome: int,
        ran: float = 0.0,
        halts: bool = True,
        moves_on: bool = True,
    ) -> None:
        member = job.member
        assert member is not None
        self.placer.leave(job, now, outcome, ran)
        member.forget(job)
        if job.way is not Way.ADVICE:
            self.backlog.note_left(job)
            if halts:
                self.orders.append((Order.HALT, job))
        if moves_on:
            self._move_on(now, member)

    def _take_back(self, now: float, job: Job) -> None:
        self.repeats += job.stage is Stage.RUNNING
        self._leave(now, job, LOST, moves_on=False)
        self.backlog.hold(job, is_first=True)

    def _give_up(self, job: Job, why: str) -> None:
        job.outcome = "lost"
        error = TaskLost(f"The task {quote(job.kind)} was lost: {why}.")
        self.orders.append((Order.RAISE, job, error))

    def _move_overdue(self, now: float) -> None:
        stalled, moved = overdue(now, self.backlog.placed, self.placer)
        for job, _ in reversed(moved):
            self._take_back(now, job)
        for job, member in stalled.items():
            job.upload = now - job.upload_from
            if job.size >= _MEASURABLE:
                self.placer.stall(job, now)
                self._measure(member, job.size, 2 * job.upload)
        for _, member in moved:
            self._move_on(now, member)
        self._place_held(now)
