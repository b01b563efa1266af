"""Finding the live tasks that take far longer than was predicted."""

from collections.abc import Iterable

from fogline.live.placing.members import Job, Member, Stage
from fogline.live.placing.placer import Placer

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
        and any(
            other is not member and len(other.jobs) < other.slots
            for other in placer.takers(job.way, job.kind)
        )
    ]
    return stalled, moved
