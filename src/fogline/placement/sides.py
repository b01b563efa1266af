"""Run here or offload: what is known of devices that can run a task, and the built-in rules."""

import numpy as np

from fogline.compiled.functions import Hook, helper
from fogline.compiled.structs import Row
from fogline.placement.fleet import NONE, Fleet, Task
from fogline.placement.forecast import delay_range


class OwnProcessor(Row):
    """A device's own, as its estimates have it. It runs one task at a time."""

    speed: float  # 0 for a device that has none
    tasks: int
    free_at: float  # of all its tasks
    running_until: float
    urgent_work: float  # the seconds that its urgent tasks which wait will take
    last_kind: int  # of its latest finished task, or NONE once that is learned from
    last_work: float


@helper
def learn_from_device(fleet: Fleet, own: OwnProcessor) -> None:
    """A device reports its last run when it next has a task, if it is idle by then."""
    if not own.tasks:
        own.free_at = own.running_until = fleet.now
        own.urgent_work = 0.0
        if own.last_kind != NONE:
            kind, own.last_kind = fleet.kinds[own.last_kind], NONE
            kind.finished_on_devices += 1
            kind.work_on_devices += own.last_work


@helper
def local_delay(fleet: Fleet, own: OwnProcessor, task: Task) -> float:
    free_at = own.free_at
    if task.is_urgent:
        free_at = min(free_at, max(own.running_until, fleet.now) + own.urgent_work)
    return max(free_at - fleet.now, 0.0) + task.estimate / own.speed


@helper
def note_kept(fleet: Fleet, own: OwnProcessor, task: Task) -> None:
    task.run = task.estimate / own.speed
    own.tasks += 1
    own.free_at = fleet.now + (max(own.free_at - fleet.now, 0.0) + task.run)
    own.urgent_work += task.run * task.is_urgent


@helper
def note_started(own: OwnProcessor, task: Task, now: float) -> None:
    own.running_until = now + task.run
    own.urgent_work -= task.run * task.is_urgent


@helper
def note_left(own: OwnProcessor, task: Task, now: float, work: float, had_started: bool) -> None:
    """`work` is its run time at speed 1, or NaN if it was dropped."""
    own.tasks -= 1
    if not np.isnan(work):
        own.last_kind, own.last_work = task.kind, work
    elif had_started:
        own.free_at -= max(own.running_until - now, 0.0)
    else:
        own.free_at -= task.run
        own.urgent_work -= task.run * task.is_urgent


def _quickest(fleet: Fleet, task: Task) -> int:
    away = fleet.uplink_delay + delay_range(fleet, task)[0] + fleet.downlink_delay
    return int(fleet.local_delay <= away)


def _always(fleet: Fleet, task: Task) -> int:
    return 1


RULES = {"quickest": Hook(_quickest), "local": Hook(_always), "always-offload": None}
"""Each gives whether a device keeps its task."""
