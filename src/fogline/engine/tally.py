"""What a run keeps as it goes. Its memory does not grow with the run, unless a log is asked for."""

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.compiled.histogram import Histogram, new_histogram
from fogline.compiled.structs import Floats, Row, Rows, Small, Struct, Tiny, rows
from fogline.placement.core import awake_seconds
from fogline.placement.fleet import Fleet

_SAMPLES = 256


class Entry(Row):
    """One task in the log. Its start and finish are NaN unless it finished."""

    arrival: float
    uploaded: float  # when it had crossed its uplink, or NaN if it never did
    start: float
    finish: float
    size: float
    load: float  # the seconds for which it waited for its asset
    machine: Small  # its latest, or -1
    kind: Small
    device: Small  # its row in the city, or -1
    asset: Small
    outcome: Tiny
    is_urgent: bool
    is_local: bool
    is_cold: bool


class Group(Row):
    """Sums over the tasks of one kind, of one device, or that were urgent."""

    finished: int
    dropped: int
    rejected: int
    lost: int
    late: int  # finished, but past their deadlines
    local: int  # kept by their devices
    delay: float  # seconds, summed over those that finished
    uplink: float


class Tally(Struct):
    first: int  # the number of the first task that counts; those before it only warm the world up
    delays: Histogram
    urgent_delays: Histogram  # these two only where some tasks are urgent
    ordinary_delays: Histogram
    kinds: Rows[Group]
    devices: Rows[Group]
    urgent: Rows[Group]  # one
    boot: float = 0.0  # seconds, summed over the tasks that finished
    upload: float = 0.0
    load: float = 0.0
    run: float = 0.0
    reply: float = 0.0
    retries: int = 0
    cold_starts: int = 0
    last_end: float = 0.0  # where that is not the time of the last event
    log: Rows[Entry]  # empty unless it is asked for

    # The fleet's awake seconds so far, at even steps that double whenever the samples run out.
    awake: Floats
    samples: int = 1
    step: float
    next_sample: float


def new_tally(
    tasks: int, span: float, kinds: int, devices: int, has_urgent: bool, keep_log: bool
) -> Tally:
    step, delays = max(span, 1e-3) / _SAMPLES * 1.1, new_histogram(tasks)
    return Tally(
        first=0,
        delays=delays,
        urgent_delays=new_histogram(tasks) if has_urgent else delays,
        ordinary_delays=new_histogram(tasks) if has_urgent else delays,
        kinds=rows(Group, kinds),
        devices=rows(Group, devices),
        urgent=rows(Group, int(has_urgent)),
        log=rows(Entry, tasks if keep_log else 0),
        awake=np.zeros(_SAMPLES),
        step=step,
        next_sample=step,
    )


@helper
def sample_awake(tally: Tally, fleet: Fleet, now: float) -> None:
    """Take the samples that are due. It must come before anything at `now` wakes or stops a machine."""
    if now >= tally.next_sample:
        _sample(tally, fleet, now)


@routine
def _sample(tally: Tally, fleet: Fleet, now: float) -> None:
    while tally.next_sample <= now:
        if tally.samples == _SAMPLES:
            tally.samples, tally.step = _SAMPLES // 2, 2 * tally.step
            for sample in range(tally.samples):
                tally.awake[sample] = tally.awake[2 * sample]
        total = 0.0
        for machine in range(len(fleet.slots)):
            total += awake_seconds(fleet, machine, tally.next_sample)
        tally.awake[tally.samples] = total
        tally.samples += 1
        tally.next_sample = tally.samples * tally.step
