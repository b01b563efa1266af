"""At a processor: waiting for it, getting a slot, and starting to run."""

import numpy as np

from fogline.compiled.functions import helper, routine, widened
from fogline.engine.handing import QUEUED, RUNNING, UPLOADING, wait
from fogline.engine.world import Options, World
from fogline.models import links, slots
from fogline.placement import core, sides
from fogline.placement.fleet import NONE
from fogline.placement.forecast import run_start
from fogline.scenario.drift import STEADY


@helper
def queue(world: World, options: Options | None, ticket: int, now: float) -> None:
    progress, is_urgent = world.progress[ticket], False
    if options is not None:
        progress.stage, is_urgent = QUEUED, world.fleet.tickets[ticket].is_urgent
    event = slots.acquire(world.slots, progress.processor, ticket, is_urgent)
    if event != NONE:
        seat(world, options, ticket, event, now)


@helper
def seat(world: World, options: Options | None, ticket: int, event: int, now: float) -> None:
    """A task has just got a slot."""
    progress, is_reserved = world.progress[ticket], world.fleet.reserved
    progress.event = event
    if options is not None and (
        progress.processor >= len(world.hosts) or not options.plans_uploads
    ):
        seat_unplanned(world, options, widened(ticket), now)
        return
    start = run_start(is_reserved, progress.upload_from, progress.upload, now)
    progress.holds_from = max(progress.upload_from, now) if is_reserved else start
    run(world, options, ticket, start)


@routine
def seat_unplanned(world: World, options: Options, ticket: int, now: float) -> None:
    """With a slot, under `reserved`, a task begins its upload. It comes here again when that ends."""
    fleet, task, progress = world.fleet, world.fleet.tickets[ticket], world.progress[ticket]
    machine, is_new = progress.processor, progress.stage == QUEUED
    progress.holds_from = now if is_new else progress.holds_from
    if machine >= len(world.hosts):
        sides.note_started(options.own_processors[progress.device], task, now)
    else:
        core.take_slot(fleet, now, ticket)
        if is_new and fleet.reserved:
            progress.stage = UPLOADING
            progress.upload = links.crossing(world.links, machine, now, 8 * task.size)
            slots.run_until(world.slots, progress.event, np.inf)
            wait(world, options, ticket, now + progress.upload)
            return
        if world.links.links[machine].profile != STEADY:  # or else its end is no news to the core
            core.uploaded(fleet, world.policy, now, ticket, progress.upload)
    run(world, options, ticket, now)


@helper
def run(world: World, options: Options | None, ticket: int, start: float) -> None:
    progress = world.progress[ticket]
    processor = world.slots.processors[progress.processor]
    progress.start, progress.run = start, progress.runtime / processor.speed
    if options is not None:
        progress.stage, progress.run = RUNNING, progress.run * progress.stretch
        if processor.profile != STEADY:
            work = progress.runtime * progress.stretch
            progress.run = slots.run_time(world.slots, progress.processor, start, work)
    slots.run_until(world.slots, progress.event, start + progress.run)
