"""The one loop. It takes the next event, and returns when it has a question that no policy answers."""

import numpy as np

from fogline.compiled.agenda import next_time
from fogline.compiled.functions import Hook, call, helper, kernel
from fogline.engine.handing import BORN, NEXT_READY, tell_workflows
from fogline.engine.stages.events import fire
from fogline.engine.stages.leaving import end_run
from fogline.engine.stages.setting_out import (
    UNANSWERED,
    be_born,
    can_be_placed,
    choose_side,
    send,
    take_retry,
)
from fogline.engine.tally import sample_awake
from fogline.engine.world import Options, World
from fogline.placement.core import decide
from fogline.placement.fleet import NONE

LATEST, NEVER = float(np.finfo(np.float64).max), -1.0
PAUSED, ASKS_SIDE, ASKS_MACHINE, FAILED = range(4)  # why the loop has returned


@kernel
def play_plain(world: World, last: int, until: float) -> int:
    return _play(world, None, last, until)


def _play_general(world: World, options: Options, last: int, until: float) -> int:
    return _play(world, options, last, until)


GENERAL = Hook(_play_general)  # a hook, so that the environments need not compile it again


@kernel
def play_general(address: int, world: World, options: Options, last: int, until: float) -> int:
    return call(address, (world, options, last, until))


@helper
def _play(world: World, options: Options | None, last: int, until: float) -> int:
    """Play until `last` tasks are born, and then all else up to `until`.

    That may be NEVER, or LATEST to end all tasks. After a question it goes on from `options.answer`.
    """
    fleet = world.fleet
    while True:
        ticket = NONE
        if options is not None and (
            options.asked != NONE or options.retries or options.has_ready or options.events >= 0
        ):
            if options.asked != NONE:
                ticket, options.asked = options.asked, NONE
                if world.progress[ticket].stage == BORN:
                    ticket = choose_side(world, options, ticket)
            elif not options.events:
                return PAUSED
            else:
                options.events -= options.events > 0
                if options.retries:
                    ticket = take_retry(world, options)
                elif options.has_ready:
                    ticket = tell_workflows(world, options, NEXT_READY, NONE)
        if ticket == NONE:
            is_birth = world.born < last
            now, rank = world.arrival[world.born - world.before] if is_birth else until, NONE
            if options is not None and options.has_models:
                if now == LATEST and not fleet.open:  # later outages change nothing
                    break
                for each in range(len(options.models) - 1, -1, -1):
                    if options.models[each].next_time <= now:
                        now, rank = options.models[each].next_time, each
            if next_time(world.slots.agenda) <= now:
                end_run(world, options, next_time(world.slots.agenda))
            elif options is not None and rank != NONE:
                ticket = fire(world, options, rank, now)
            elif is_birth:
                ticket = be_born(world, options)
            else:
                break
        if ticket != NONE:
            status = _place(world, options, ticket)
            if status != PAUSED:
                return status
    if options is not None:
        options.events = -1
    sample_awake(world.tally, fleet, fleet.now)
    return PAUSED


@helper
def _place(world: World, options: Options | None, ticket: int) -> int:
    """Gives why the loop must return, or PAUSED if it need not."""
    fleet, machine = world.fleet, NONE
    if options is not None:
        if ticket < 0:
            return ASKS_SIDE if ticket == UNANSWERED else FAILED
        machine, options.answer = options.answer, NONE
        if machine == NONE and not can_be_placed(world, options, ticket):
            return PAUSED
        if machine == NONE and not world.policy.choose:
            options.asked = ticket
            return ASKS_MACHINE
    sample_awake(world.tally, fleet, fleet.now)
    if machine == NONE:
        machine = decide(fleet, world.policy, fleet.tickets[ticket])
    if machine == NONE:
        return FAILED
    send(world, options, ticket, machine)
    return PAUSED
