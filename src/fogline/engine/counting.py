"""Counting a task that has ended."""

import numpy as np

from fogline.compiled.functions import helper
from fogline.compiled.histogram import add
from fogline.engine.tally import Group
from fogline.engine.world import Options, World
from fogline.placement.fleet import DROPPED, FINISHED, LOST, NONE, REJECTED, Task


@helper
def count(world: World, options: Options | None, ticket: int, finish: float, outcome: int) -> None:
    tally, task, progress = world.tally, world.fleet.tickets[ticket], world.progress[ticket]
    delay, is_finished, is_local, device = finish - task.arrival, True, False, NONE
    if options is None:
        tally.kinds[task.kind].finished += 1
        tally.kinds[task.kind].delay += delay
    else:
        is_finished, device = outcome == FINISHED, progress.device
        is_local = progress.processor >= len(world.hosts)
        _add_to(tally.kinds[task.kind], task, finish, is_local)
        if device != NONE:
            _add_to(tally.devices[device], task, finish, is_local)
        if task.is_urgent:
            _add_to(tally.urgent[0], task, finish, is_local)
        if is_finished and len(tally.urgent):
            add(tally.urgent_delays if task.is_urgent else tally.ordinary_delays, delay)
        tally.cold_starts += progress.is_cold
        if is_finished:
            tally.load += progress.load
            tally.reply += finish - (progress.start + progress.run)
    if is_finished:
        add(tally.delays, delay)
        tally.boot += progress.boot
        tally.upload += progress.upload
        tally.run += progress.run
    if len(tally.log):
        entry = tally.log[task.number]
        entry.arrival, entry.uploaded, entry.size = task.arrival, task.offered, task.size
        entry.start, entry.finish = (progress.start, finish) if is_finished else (np.nan, np.nan)
        entry.machine, entry.kind, entry.device = task.machine, task.kind, device
        entry.asset, entry.load, entry.is_cold = (
            task.asset,
            progress.load if is_finished else np.nan,
            progress.is_cold,
        )
        entry.outcome, entry.is_urgent, entry.is_local = outcome, task.is_urgent, is_local


@helper
def _add_to(group: Group, task: Task, finish: float, is_local: bool) -> None:
    group.local += is_local
    if task.outcome == FINISHED:
        group.finished += 1
        group.late += finish > task.deadline
        group.delay += finish - task.arrival
        group.uplink += 0.0 if is_local else task.offered - task.arrival
    else:
        group.dropped += task.outcome == DROPPED
        group.rejected += task.outcome == REJECTED
        group.lost += task.outcome == LOST
