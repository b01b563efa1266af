"""Giving a Dask worker its next tasks before it has a free slot, where they are short.

A task's way through Dask takes some milliseconds, for which its slot would otherwise stand idle.
"""

from collections.abc import Iterator

from fogline.live.placing.members import Job, Member, Stage, Way

_SHORT = 20  # turnarounds. A longer task loses too little to be worth committing early
_MOST_KINDS = 10_000


class Paces:
    """Each kind's run time at speed 1, as its workers have timed it."""

    def __init__(self) -> None:
        self._means: dict[str, float] = {}

    def of(self, kind: str) -> float | None:
        return self._means.get(kind)

    def note(self, now: float, job: Job, member: Member) -> None:
        if job.ran is None:
            return
        if len(self._means) > _MOST_KINDS:
            self._means.clear()
        work = job.ran * member.speed
        self._means[job.kind] = work + 0.8 * (self._means.get(job.kind, work) - work)
        if not job.is_ahead:
            spent = min(now - job.starts_at - job.ran, 2 * member.turnaround)
            member.turnaround = max(member.turnaround + 0.1 * (spent - member.turnaround), 1e-3)

    def ahead(self, member: Member) -> Iterator[Job]:
        """Of those that wait for a slot: enough to fill two turnarounds."""
        if (
            member.suspect
            or not member.is_open
            or not all(map(self._means.get, (j.kind for j in member.seated)))
        ):
            return
        if any(
            self._means[job.kind] > _SHORT * member.turnaround * member.speed
            for job in member.seated
        ):
            return
        room = 2 * member.turnaround * member.speed * member.slots
        for count, job in enumerate(list(member.for_slot)):
            work = self._means.get(job.kind)
            if (
                work is None
                or job.way is not Way.DASK
                or job.is_suspect
                or job.stage is Stage.WAITING
            ):
                return
            if (
                room <= 0 and count >= member.slots
            ) or work > _SHORT * member.turnaround * member.speed:
                return
            room -= work
            if job.stage is Stage.UPLOADED:
                yield job
