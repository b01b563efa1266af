"""Finding the live tasks that take far longer than was predicted, or have waited too long for a machine."""

from collections.abc import Iterable

from fogline.live.placing.members import Job, Member, Stage, Way
from fogline.live.placing.placer import Placer

_GRACE = 1.5  # seconds for which a request waits for any machine that takes it to be up
_SLACK = 0.25  # seconds by which a prediction may be out before anything is done about it


def overdue(
    now: float, jobs: Iterable[Job], placer: Placer
) -> tuple[dict[Job, Member], list[tuple[Job, Member]]]:
    """Those whose uploads have stalled, and those that should leave for a slot that is free elsewhere."""
    placed = [(job, job.member) for job in jobs if job.member]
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
        and not (member.is_waking and now < member.waking_since + member.boot)
        and _has_a_free_slot_elsewhere(job, member, placer)
    ]
    return stalled, moved


def stuck_ahead(now: float, given: Iterable[Job], member: Member, placer: Placer) -> list[Job]:
    """Of the tasks that a worker has been given, those that wait behind some which have proved long."""
    late = now - _SLACK - 2 * member.turnaround
    if any(job.starts_at > late for job in member.seated):
        return []
    waiting = (job for job in given if job not in member.seated)
    return [job for job in waiting if _has_a_free_slot_elsewhere(job, member, placer)]


def _has_a_free_slot_elsewhere(job: Job, member: Member, placer: Placer) -> bool:
    others = (each for each in placer.takers(job.way, job.kind) if each is not member)
    return any(len(each.jobs) < each.slots for each in others)


def wait_for_a_machine(
    placer: Placer, busy: set[Member], patience: float, way: Way, kind: str
) -> float:
    """Workers come and go, and pause. A server that is silent under a request may only be `busy` with it."""
    takers = placer.takers(way, kind, False)
    if any(member.is_up and member.is_paused for member in takers):
        return float("inf")
    return 2 * patience if way is Way.DASK or busy.intersection(takers) else _GRACE
