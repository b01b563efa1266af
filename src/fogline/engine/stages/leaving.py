"""The end of a run, and of a task."""

import numpy as np

from fogline.compiled.functions import call, helper, routine
from fogline.engine.counting import count
from fogline.engine.handing import (
    ANSWER,
    ENDED,
    LEFT,
    REPLYING,
    RUNNING,
    START_WAITERS,
    THROUGH,
    tell,
    tell_network,
    tell_rooms,
    tell_workflows,
    wait,
)
from fogline.engine.stages.running import seat
from fogline.engine.world import DEADLINES, STEP, TASK, Options, World
from fogline.models import links, slots
from fogline.models.base import CANCEL
from fogline.placement import core, sides
from fogline.placement.fleet import DROPPED, FINISHED, NONE


@helper
def end_run(world: World, options: Options | None, now: float) -> None:
    """The next run ends, and its answer sets out."""
    ticket, fleet = slots.next_to_end(world.slots), world.fleet
    task, progress = fleet.tickets[ticket], world.progress[ticket]
    machine, outcome, is_home, is_routed = progress.processor, FINISHED, True, False
    if options is not None:
        is_home = machine >= len(world.hosts) or progress.role == STEP
        is_routed = options.network != 0 and not is_home
        task.reply *= is_routed  # in a network it is as foreseen, and the answer finds its own way
        if fleet.replies and not (is_home or is_routed):
            task.reply = world.hosts[machine].latency
            task.reply += links.crossing(world.links, machine, now, 8 * task.result_size)
        # An answer that cannot be in time is not sent.
        outcome = (
            DROPPED
            if fleet.drops and now + task.reply * (not is_routed) > task.deadline
            else FINISHED
        )
        is_home |= progress.device == NONE or not options.devices[progress.device].has_link
    give_slot_back(world, options, ticket, now, outcome)
    if options is not None and is_routed and outcome == FINISHED:
        tell_network(world, options, ANSWER, ticket)
    elif options is not None and not is_home and outcome == FINISHED:
        progress.stage = REPLYING
        wait(world, options, ticket, now + task.reply)
    else:
        _end(world, options, ticket, now, outcome)


@helper
def give_slot_back(
    world: World, options: Options | None, ticket: int, now: float, outcome: int
) -> None:
    progress = world.progress[ticket]
    held = max(now - progress.holds_from, 0.0)
    heir = slots.release(world.slots, progress.processor, progress.event, held)
    leave_processor(world, options, ticket, now, outcome)
    if heir != NONE:
        seat(world, options, heir, progress.event, now)


@helper
def leave_processor(
    world: World, options: Options | None, ticket: int, now: float, outcome: int
) -> None:
    progress = world.progress[ticket]
    if options is not None and progress.processor >= len(world.hosts):
        own, task = options.own_processors[progress.device], world.fleet.tickets[ticket]
        work = progress.runtime if outcome == FINISHED else np.nan
        task.run = progress.run if outcome == FINISHED else task.run
        sides.note_left(own, task, now, work, progress.stage == RUNNING)
        return
    ran = progress.run
    if options is not None and options.rooms:
        world.fleet.now, ran = now, ran / progress.stretch
        tell_rooms(world, options, LEFT, ticket)
    core.leave(world.fleet, world.policy, now, ticket, outcome, ran)
    if options is not None and options.rooms:
        tell_rooms(world, options, START_WAITERS, progress.processor)


@routine
def end_later(world: World, options: Options, ticket: int, outcome: int) -> None:
    """`_end`, for a task that does not end with its run. That is rare, so this is not inlined."""
    _end(world, options, ticket, world.fleet.now, outcome)


@helper
def _end(world: World, options: Options | None, ticket: int, now: float, outcome: int) -> None:
    fleet, tally, progress = world.fleet, world.tally, world.progress[ticket]
    task, finish = fleet.tickets[ticket], now
    if options is not None:
        finish, task.outcome = now + task.reply if outcome == FINISHED else now, outcome
        if progress.role != TASK:
            fleet.now = now
            tell_workflows(world, options, THROUGH, ticket)
            return
        tally.last_end = max(tally.last_end, finish)
        if progress.has_deadline:
            progress.has_deadline = False
            tell(options, DEADLINES, CANCEL, now, ticket)
        if options.listener:
            call(options.listener, (fleet, task, finish - task.arrival, world.policy.state))
    if task.number >= tally.first:
        count(world, options, ticket, finish, outcome)
    if options is not None:
        progress.stage = ENDED
    core.retire(fleet, ticket)
