"""At a machine with rooms: waiting for slots and memory, loading, sharing, and being rejected.

It is reached through one hook, so it is compiled only for a scenario that needs it.
"""

from fogline.compiled.functions import Hook, helper, routine, widened
from fogline.engine import rooms
from fogline.engine.handing import (
    ARRIVED,
    AT_DOOR,
    AWAITING,
    GRANT,
    IN_TRANSFER,
    IS_EARLY,
    LET_IN,
    LOADING,
    MOVE_ON,
    ON_SHARED,
    REJECT,
    RUNNING,
    START_WAITERS,
    tell,
    wait,
)
from fogline.engine.stages.leaving import end_later
from fogline.engine.stages.running import run
from fogline.engine.world import SHARING, Options, World
from fogline.models import links, slots
from fogline.models.base import START
from fogline.placement import core
from fogline.placement.fleet import NONE, REJECTED
from fogline.placement.foresight import stretch_on
from fogline.scenario.drift import STEADY


def _handle(world: World, options: Options, what: int, subject: int) -> int:
    if what == REJECT:
        _reject(world, options, subject)
    elif what == START_WAITERS:
        _let_in(world, options, subject)
    elif what != MOVE_ON:
        return rooms.handle(world, options, what, subject)
    elif world.progress[subject].stage == LOADING:
        _run_in_room(world, options, subject)
    elif world.progress[subject].stage == ON_SHARED:
        _end_sharing(world, subject, world.fleet.now)
    else:
        _come_to_door(world, options, subject)
    return NONE


@routine
def _come_to_door(world: World, options: Options, ticket: int) -> None:
    progress = world.progress[ticket]
    if progress.stage == IN_TRANSFER and rooms.handle(world, options, IS_EARLY, ticket):
        progress.stage = AWAITING
        wait(world, options, ticket, world.claims.rows[ticket].not_before)
    else:
        progress.stage = AT_DOOR
        rooms.handle(world, options, ARRIVED, ticket)
        _let_in(world, options, widened(progress.processor))


@routine
def _let_in(world: World, options: Options, machine: int) -> None:
    """Start the tasks for which a machine now has room."""
    fleet = world.fleet
    ticket = rooms.handle(world, options, LET_IN, machine)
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
            _run_in_room(world, options, ticket)
        ticket = rooms.handle(world, options, LET_IN, machine)
    if fleet.room.wish_count:
        rooms.handle(world, options, GRANT, NONE)


@routine
def _run_in_room(world: World, options: Options, ticket: int) -> None:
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
        claim.order = task.number
        tell(options, SHARING, START, fleet.now, ticket)
    else:
        progress.event = slots.acquire(world.slots, task.machine, ticket, False)
        run(world, options, ticket, fleet.now)


@helper
def _end_sharing(world: World, ticket: int, now: float) -> None:
    """It takes a slot for no time, and so ends as any run does."""
    progress = world.progress[ticket]
    progress.stage, progress.run = RUNNING, now - progress.start
    alone = progress.runtime / world.slots.processors[progress.processor].speed
    progress.stretch = progress.run / alone if alone and progress.run else 1.0
    progress.event = slots.acquire(world.slots, progress.processor, ticket, False)
    slots.run_until(world.slots, progress.event, now)


@routine
def _reject(world: World, options: Options, ticket: int) -> None:
    core.leave(world.fleet, world.policy, world.fleet.now, ticket, REJECTED, 0.0)
    end_later(world, options, ticket, REJECTED)


HOOK = Hook(_handle)
