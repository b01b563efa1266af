"""At a processor: waiting for it, getting a slot, loading, and starting to run."""

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.engine.handing import (
    ARRIVED,
    AT_DOOR,
    AWAITING,
    GRANT,
    IN_TRANSFER,
    IS_EARLY,
    LET_IN,
    LOADING,
    ON_SHARED,
    QUEUED,
    RUNNING,
    UPLOADING,
    tell,
    tell_rooms,
    wait,
)
from fogline.engine.world import (
    SHARING,
    Options,
    World,
)
from fogline.models import links, slots
from fogline.models.base import START
from fogline.placement import core, sides
from fogline.placement.fleet import NONE
from fogline.placement.forecast import run_start
from fogline.placement.foresight import stretch_on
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
        seat_unplanned(world, options, ticket, now)
        return
    start = run_start(is_reserved, progress.upload_from, progress.upload, now)
    progress.holds_from = max(progress.upload_from, now) if is_reserved else start
    _run(world, options, ticket, start)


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
    _run(world, options, ticket, now)


@routine
def come_to_door(world: World, options: Options, ticket: int) -> None:
    progress = world.progress[ticket]
    if progress.stage == IN_TRANSFER and tell_rooms(world, options, IS_EARLY, ticket):
        progress.stage = AWAITING
        wait(world, options, ticket, world.fleet.now + progress.load)
    else:
        progress.stage = AT_DOOR
        tell_rooms(world, options, ARRIVED, ticket)
        let_in(world, options, progress.processor)


@routine
def let_in(world: World, options: Options, machine: int) -> None:
    """Start the tasks for which a machine now has room."""
    fleet = world.fleet
    ticket = tell_rooms(world, options, LET_IN, machine)
    while ticket != NONE:
        progress = world.progress[ticket]
        ready = world.claims.rows[ticket].not_before
        if fleet.reserved:
            progress.upload = links.crossing(
                world.links, machine, ready, 8 * fleet.tickets[ticket].size
            )
            ready += progress.upload
        if ready > fleet.now:
            progress.stage = LOADING
            wait(world, options, ticket, ready)
        else:
            run_in_room(world, options, ticket)
        ticket = tell_rooms(world, options, LET_IN, machine)
    if fleet.room.wish_count:
        tell_rooms(world, options, GRANT, NONE)


@routine
def run_in_room(world: World, options: Options, ticket: int) -> None:
    fleet, task, progress = world.fleet, world.fleet.tickets[ticket], world.progress[ticket]
    if world.links.links[task.machine].profile != STEADY:
        core.uploaded(fleet, world.policy, fleet.now, ticket, progress.upload)
    progress.stretch = stretch_on(fleet, task.machine, task)
    if fleet.room.hosts[task.machine].is_shared:
        claim, progress.stage, progress.start = world.claims.rows[ticket], ON_SHARED, fleet.now
        claim.resource, claim.amount, claim.slots = (
            task.machine,
            progress.runtime * progress.stretch,
            task.slots,
        )
        tell(options, SHARING, START, fleet.now, ticket)
    else:
        progress.event = slots.acquire(world.slots, task.machine, ticket, False)
        _run(world, options, ticket, fleet.now)


@helper
def end_sharing(world: World, ticket: int, now: float) -> None:
    """It takes a slot for no time, and so ends as any run does."""
    progress = world.progress[ticket]
    progress.stage, progress.run = RUNNING, now - progress.start
    alone = progress.runtime / world.slots.processors[progress.processor].speed
    progress.stretch = progress.run / alone if alone and progress.run else 1.0
    progress.event = slots.acquire(world.slots, progress.processor, ticket, False)
    slots.run_until(world.slots, progress.event, now)


@helper
def _run(world: World, options: Options | None, ticket: int, start: float) -> None:
    progress = world.progress[ticket]
    processor = world.slots.processors[progress.processor]
    progress.start = start
    if options is not None:
        progress.stage, progress.run = (
            RUNNING,
            progress.runtime / processor.speed * progress.stretch,
        )
        if processor.profile != STEADY:
            work = progress.runtime * progress.stretch
            progress.run = slots.run_time(world.slots, progress.processor, start, work)
    slots.run_until(world.slots, progress.event, start + progress.run)
