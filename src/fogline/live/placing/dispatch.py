"""Live dispatch as a state machine: events go in with their times, and orders come out.

It reads no clock and does no I/O. As in the simulator, a task is placed, waits for its machine to
wake, takes its turn on the link and then for a slot, and runs. `Dispatcher` carries the orders out.
"""

from collections import deque
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

from fogline.errors import InputError, TaskLost, quote
from fogline.live.placing.backlog import Backlog
from fogline.live.placing.members import Job, Member, Stage, Verdict, Way
from fogline.live.placing.placer import Placer
from fogline.placement.estimates import measured_rate
from fogline.placement.fleet import DROPPED, FINISHED, LOST
from fogline.scenario.serving import Serve

_STRIKES = 3  # a server's errors in a row, after which it is passed over
_MEASURABLE = 32_000  # bytes; the time of a smaller upload says nothing about its link
_SLACK = 0.25  # seconds by which a prediction may be out before anything is done about it
_RETRY = 30.0  # seconds for which a machine that erred or failed to wake is passed over


class Order(Enum):
    """Each comes in a tuple, with what its comment lists."""

    WAKE = auto()  # member; answered by `woke` or `did_not_wake`
    UPLOAD = auto()  # job, member; answered by `uploaded`, `broke` or `abandon`
    RUN = auto()  # job, member; answered by `answered`, `broke` or `abandon`
    HALT = auto()  # job: end its attempt, of which nothing more may be told
    RAISE = auto()  # job, the error for its caller
    RECORD = auto()  # a finished job, its member, the time, its run time at speed 1
    CHECK = auto()  # member, why: `fail` it unless it answers
    PASS_OVER = auto()  # member, why, seconds after which to try it again or None


class Dispatch:
    def __init__(self, placer: Placer, limits: Serve) -> None:
        self.placer, self.backlog, self._limits = placer, Backlog(placer), limits
        self.orders: deque[tuple[Any, ...]] = deque()
        self.repeats = 0

    def submit(self, now: float, job: Job) -> None:
        self.backlog.hold(job)
        self._place_held(now)

    def advise(self, now: float, job: Job) -> None:
        """Place a task that the client will send by itself."""
        self._place(now, job)

    def woke(self, now: float, member: Member) -> None:
        if member.jobs and not member.is_ready:  # it was sent to sleep meanwhile
            self.orders.append((Order.WAKE, member))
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
        self._move_on(now, member)

    def answered(self, now: float, job: Job, member: Member, verdict: Verdict) -> None:
        """An error comes back quickly, so learning from it would draw tasks to a broken machine."""
        member.strikes = member.strikes + 1 if verdict is Verdict.MACHINE_ERRED else 0
        if member.strikes >= _STRIKES and len(self.placer.takers(job.way, job.kind)) > 1:
            if job.member:
                self._leave(now, job, DROPPED, moves_on=False)
            why = f"it answered {member.strikes} times in a row with an error"
            self.fail(now, member, why, _RETRY)
        if verdict is Verdict.DONE:
            self.finish(now, job)
        else:
            self.abandon(now, job)

    def broke(self, now: float, job: Job, member: Member, why: str, may_repeat: bool) -> None:
        """The machine failed under a task, or only the task's connection did."""
        if not may_repeat:
            self._give_up(job, f"{member.name} failed under it: {why}")
            self.abandon(now, job)
            self.orders.append((Order.CHECK, member, why))
            return
        if job.member is None:
            self.backlog.hold(job, is_first=True)
        elif job.way is Way.FORWARD:
            job.stage = Stage.WAITING  # it never reached the machine, and is not to blame
        self.fail(now, member, why, None if job.way is Way.DASK else 0.0)
        self._place_held(now)

    def finish(self, now: float, job: Job, ran: float | None = None) -> None:
        if member := job.member:
            if ran is None:
                # An answer that beats the predicted start shows that the task did not wait.
                began = job.starts_at if job.starts_at <= now else job.placed_at + job.upload
                ran = max(now - began, 0.0)
            self.orders.append((Order.RECORD, job, member, now, ran * member.speed))
            self._leave(now, job, FINISHED, ran)
            self._place_held(now)

    def abandon(self, now: float, job: Job) -> None:
        self.backlog.discard(job)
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

    def fail(self, now: float, member: Member, why: str, retry: float | None = None) -> None:
        """Pass a machine over, and place its tasks again. It is asked after `retry` seconds."""
        if not member.is_up:
            return
        member.is_up = member.is_awake = False
        for job in reversed(list(member.jobs)):
            job.deaths += job.stage is Stage.RUNNING
            if job.way is Way.ADVICE:
                self._leave(now, job, LOST)
            elif job.stage is Stage.RUNNING and job.way is Way.FORWARD:
                # The machine may have acted on it, so it is left to end on its own connection.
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
        for job in self.backlog.unplaced(now, limit := 2 * self._limits.patience):
            self._give_up(job, f"no machine that takes it has been up for {limit:g} s")

    def stop(self, now: float) -> None:
        for job in [*self.backlog.placed, *self.backlog]:
            self._give_up(job, "fogline is stopping")
            self.backlog.discard(job)
            if job.member:
                self._leave(now, job, DROPPED, moves_on=False)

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
        member = self.placer.place(job, now)
        takes_link = job.way is Way.DASK and self.placer.settings.link == "shared"
        (member.for_link if takes_link else member.for_slot).add(job)
        if not member.is_ready:
            self.orders.append((Order.WAKE, member))
        self._move_on(now, member)

    def _move_on(self, now: float, member: Member) -> None:
        """Hand a machine's link and its free slots to the tasks that are next."""
        if not (member.is_up and member.is_ready):
            return
        if member.sending is None and (job := member.for_link.first()):
            member.for_link.discard(job)
            member.sending = job
            self._upload(now, job, member)
        while (job := member.for_slot.first()) and member.has_room_for(job):
            member.for_slot.discard(job)
            member.seated[job] = None
            member.suspect = job if job.deaths else None
            if job.way is Way.ADVICE:
                if job.placed_at < now:
                    job.starts_at = max(now, job.placed_at + job.upload)
                continue
            self.placer.seat(job, now)
            if job.way is Way.DASK and job.stage is Stage.WAITING:
                self._upload(now, job, member)
            else:
                self._run(now, job, member)

    def _upload(self, now: float, job: Job, member: Member) -> None:
        job.stage, job.upload_from = Stage.UPLOADING, now
        self.orders.append((Order.UPLOAD, job, member))

    def _run(self, now: float, job: Job, member: Member) -> None:
        job.stage, job.starts_at = Stage.RUNNING, now
        self.placer.start(job, now)
        self.orders.append((Order.RUN, job, member))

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
        error = TaskLost(f"The task {quote(job.kind)} was lost: {why}.")
        self.orders.append((Order.RAISE, job, error))

    def _move_overdue(self, now: float) -> None:
        """Tasks that wait far longer than predicted are placed again, if a slot is free elsewhere."""
        placed = [(job, job.member) for job in self.backlog.placed if job.member]
        stalled = {
            job: member
            for job, member in placed
            if job.stage is Stage.UPLOADING and now - job.upload_from > 2 * job.upload + _SLACK
        }
        blocked = set(stalled.values())
        moved = [
            (job, member)
            for job, member in placed
            if job.stage in (Stage.WAITING, Stage.UPLOADED)
            and (
                (member in blocked and job.stage is Stage.WAITING)
                or now - job.starts_at > job.starts_at - job.placed_at + 2 * job.upload + _SLACK
            )
            and not member.is_waking
            and any(
                other is not member and len(other.jobs) < other.slots
                for other in self.placer.takers(job.way, job.kind)
            )
        ]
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
