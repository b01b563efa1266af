"""What a run keeps as it goes. Its memory does not grow with the run, unless a log is asked for."""

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.compiled.histogram import Histogram, add, new_histogram
from fogline.compiled.structs import Floats, Row, Rows, Struct, rows
from fogline.placement.core import awake_seconds
from fogline.placement.fleet import Fleet, Task

_SAMPLES = 256


class Entry(Row):
    """One task in the log."""

    machine: int
    arrival: float
    start: float
    finish: float


class Tally(Struct):
    delays: Histogram
    boot: float = 0.0  # seconds, summed over tasks
    upload: float = 0.0
    run: float = 0.0
    reply: float = 0.0
    late: int = 0
    retries: int = 0
    last_finish: float = 0.0  # where answers take time to come back
    log: Rows[Entry]  # empty unless it is asked for

    # The fleet's awake seconds so far, at even steps that double whenever the samples run out.
    awake: Floats
    samples: int = 1
    step: float
    next_sample: float


def new_tally(tasks: int, span: float, keep_log: bool) -> Tally:
    step = max(span, 1e-3) / _SAMPLES * 1.1
    return Tally(
        delays=new_histogram(tasks),
        log=rows(Entry, tasks if keep_log else 0),
        awake=np.zeros(_SAMPLES),
        step=step,
        next_sample=step,
    )


@helper
def note_start(tally: Tally, task: Task, start: float) -> None:
    if len(tally.log):
        tally.log[task.number].start = start


@helper
def note_end(tally: Tally, task: Task, now: float, parts: tuple[float, float, float]) -> None:
    add(tally.delays, now - task.arrival)
    boot, upload, run = parts
    tally.boot += boot
    tally.upload += upload
    tally.run += run
    if len(tally.log):
        entry = tally.log[task.number]
        entry.machine, entry.arrival, entry.finish = task.machine, task.arrival, now


@helper
def note_drop(tally: Tally, task: Task) -> None:
    if len(tally.log):
        entry = tally.log[task.number]
        entry.machine, entry.arrival, entry.start, entry.finish = (
            task.machine,
            task.arrival,
            np.nan,
            np.nan,
        )


@routine
def sample_awake(tally: Tally, fleet: Fleet, now: float) -> None:
    """Take the samples that are due. It must come before the arrival at `now`."""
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
