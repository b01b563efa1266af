"""Giving a Dask worker its next tasks before it has a free slot, where they are short.

A task's way through Dask takes some milliseconds, for which its slot would otherwise stand idle.
"""

from math import inf

from fogline.live.placing.members import Job, Member, Stage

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

    def ahead(self, member: Member) -> list[Job]:
        """Of those that wait for a slot: one for each, or enough to fill two turnarounds."""
        longest, found = _SHORT * member.turnaround * member.speed, list[Job]()
        if (
            member.suspect
            or not member.is_open
            or any(self._means.get(j.kind, inf) > longest for j in member.seated)
        ):
            return found
        room = 2 * member.turnaround * member.speed * member.slots
        for count, job in enumerate(member.for_slot):
            work = self._means.get(job.kind, inf)
            if job.stage is not Stage.RUNNING:
                is_fit = job.stage is Stage.UPLOADED and work <= longest
                is_fit &= not (job.is_suspect or job.was_withdrawn)
                if not is_fit or (room <= 0 and count >= member.slots):
                    break
                found.append(job)
            room -= work
        return found
