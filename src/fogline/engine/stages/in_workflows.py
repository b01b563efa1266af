"""A task that is a workflow, from its birth to its end, and what a machine's failure does to it.

It is reached through one hook, so it is compiled only for a scenario that needs it.
"""

import numpy as np

from fogline.compiled.functions import Hook, from_address, helper, routine, widened
from fogline.compiled.queues import NONE, push, remove
from fogline.compiled.structs import numba_type
from fogline.engine.graphs import Graphs
from fogline.engine.handing import (
    ADOPT,
    BEGIN,
    CROSS,
    FORESEE_INPUTS,
    GATHER,
    IN_STEPS,
    MACHINE_FAILS,
    MACHINE_IS_GONE,
    NEXT_READY,
)
from fogline.engine.stages import files, steps
from fogline.engine.stages.leaving import end_later
from fogline.engine.world import FILE, STEP, TASK, WORKFLOW, Options, World
from fogline.placement import inputs
from fogline.placement.fleet import DROPPED, FINISHED, LOST
from fogline.workflows import ENDED, WAITING, Run, copy_at

_graphs_at = from_address(numba_type(Graphs))


def _handle(world: World, options: Options, what: int, subject: int) -> int:
    graphs, ticket = _graphs_at(options.graphs), NONE
    workflows = graphs.workflows
    if what == NEXT_READY:
        ticket = steps.offer_next(world, options, graphs)
        options.has_ready = graphs.ready[0].head != NONE
        return ticket
    if what == ADOPT:
        _adopt(world, options, graphs, subject)
        return NONE
    if what == FORESEE_INPUTS:
        inputs.foresee(world.fleet, graphs.journeys.places, workflows, world.fleet.tickets[subject])
        return NONE
    if what == CROSS:
        files.cross_to_machine(world, options, graphs, subject)
        return NONE
    if what == BEGIN:
        _begin(world, options, graphs, subject)
    elif what == GATHER:
        steps.gather(world, options, graphs, subject)
    elif what in (MACHINE_FAILS, MACHINE_IS_GONE):
        number = workflows.under_way[0].head
        while number != NONE:
            _lose_machine(
                world, options, graphs, workflows.runs[number], subject, what == MACHINE_IS_GONE
            )
            number = workflows.runs[number].next
    else:
        # Whoever stops a part, or starts one that is lost at once, is in here already and moves on itself.
        outcome, role = world.fleet.tickets[subject].outcome, world.progress[subject].role
        if role == FILE:
            lost = files.end_transfer(world, options, graphs, subject)
            if lost != NONE:
                steps.wind_up(world, options, workflows.runs[lost], LOST)
        elif role == STEP:
            steps.leave(world, options, graphs, subject)
        else:
            _end(world, options, graphs, subject)
        if role != WORKFLOW and outcome != FINISHED:
            return NONE
    steps.move_on(world, options, graphs)
    return NONE


@helper
def _adopt(world: World, options: Options, graphs: Graphs, ticket: int) -> None:
    """If the batch's latest task is a workflow, it gets a run."""
    workflows, task, progress = (
        graphs.workflows,
        world.fleet.tickets[ticket],
        world.progress[ticket],
    )
    if not workflows.needs[task.kind].size:
        return
    progress.role, progress.part = WORKFLOW, workflows.spare[task.kind]
    run, drawn = workflows.runs[progress.part], options.steps[world.born - 1 - world.before]
    workflows.spare[task.kind], graphs.parts = (
        run.next,
        graphs.parts + workflows.needs[task.kind].size,
    )
    workflows.spares[task.kind] -= 1
    run.ticket, run.outcome, run.spare_copy = ticket, NONE, NONE
    run.ended = run.planned_at = run.copies = run.unread = run.location = 0
    if graphs.first_logged == NONE and task.number >= world.tally.first:
        graphs.first_logged = task.number
    for number in range(run.first_step, run.end_step):
        step, fact = workflows.steps[number], graphs.facts[number]
        step.place = step.holder = step.after = step.ticket = fact.follower = fact.entry = NONE
        step.state, step.waits, step.missing = WAITING, step.parents, 0
        step.has_ended = step.is_skipped = False
        fact.runtime, fact.files_at = drawn[number - run.first_step], np.inf
    for number in range(run.first_file, run.end_file):
        file = workflows.files[number]
        file.size, file.first_copy = file.declared, NONE
        graphs.sizes[number] = drawn[run.end_step - run.first_step + number - run.first_file]
    for read in workflows.reads[run.first_read : run.end_read]:
        read.copy = NONE


@routine
def _begin(world: World, options: Options, graphs: Graphs, ticket: int) -> None:
    """If its device has kept it, so that it has a processor, all its steps that may run there do."""
    workflows, fleet, progress = graphs.workflows, world.fleet, world.progress[ticket]
    run, is_kept = workflows.runs[progress.part], progress.processor != NONE
    progress.stage, fleet.tickets[ticket].offered = IN_STEPS, fleet.now
    run.source_speed = options.own_processors[progress.device].speed or 1.0
    graphs.journeys.trips[ticket].source = steps.locate(world, graphs, run)
    push(workflows.runs, workflows.under_way[0], progress.part, False)
    for number in range(run.first_step, run.end_step):
        step = workflows.steps[number]
        if step.is_pinned or (is_kept and not workflows.needs[step.kind].is_bound):
            files.aim(world, options, graphs, number, workflows.source)
    steps.end_step(world, options, graphs, widened(run.first_step))


@routine
def _end(world: World, options: Options, graphs: Graphs, ticket: int) -> None:
    """Whatever is left of it is stopped."""
    workflows, task, progress = (
        graphs.workflows,
        world.fleet.tickets[ticket],
        world.progress[ticket],
    )
    run = workflows.runs[progress.part]
    outcome = widened(run.outcome if task.outcome == FINISHED else task.outcome)
    run.outcome = DROPPED
    if workflows.steps[run.first_step].has_ended:
        remove(workflows.runs, workflows.under_way[0], progress.part)
    for number in range(run.first_step, run.end_step):
        if workflows.steps[number].ticket != NONE:
            files.stop(world, options, widened(workflows.steps[number].ticket))
        steps.unplan(graphs, number)
    for copy in workflows.copies[2 * run.first_read : 2 * run.first_read + run.copies]:
        if copy.ticket != NONE:
            files.stop(world, options, widened(copy.ticket))
    if outcome == FINISHED:
        _sum_critical_path(world, graphs, run)
    run.next, workflows.spare[run.kind] = workflows.spare[run.kind], progress.part
    workflows.spares[run.kind] += 1
    graphs.parts -= workflows.needs[run.kind].size
    progress.role = TASK
    end_later(world, options, ticket, outcome)


@helper
def _sum_critical_path(world: World, graphs: Graphs, run: Run) -> None:
    """A workflow's delay is split as that of the steps which each waited for the one before."""
    workflows, task, progress = (
        graphs.workflows,
        world.fleet.tickets[run.ticket],
        world.progress[run.ticket],
    )
    number, progress.start = graphs.facts[run.end_step - 1].cause, world.fleet.now
    progress.boot = progress.upload = progress.load = progress.run = 0.0
    last_end = workflows.steps[number].ends
    while number != run.first_step:
        step, fact = workflows.steps[number], graphs.facts[number]
        if not step.is_skipped:
            progress.upload += max(fact.files_at - workflows.steps[fact.cause].ends, 0.0)
            progress.load, progress.run = progress.load + fact.load, progress.run + fact.run
            if task.machine == NONE and step.place != workflows.source:
                task.machine = step.place
            if fact.entry != NONE:
                graphs.log[fact.entry].is_critical = True
        number = fact.cause
    for number in range(run.first_step + 1, run.end_step - 1):
        if not workflows.steps[number].is_skipped:
            progress.start = min(progress.start, graphs.facts[number].start)
    if task.number >= world.tally.first:  # `count` takes all that follows start + run for the reply
        world.tally.reply -= last_end - (progress.start + progress.run)


@routine
def _lose_machine(
    world: World, options: Options, graphs: Graphs, run: Run, machine: int, is_noticed: bool
) -> None:
    """Its transfers stop at once. When that is noticed, what it held and is still needed is made again."""
    workflows = graphs.workflows
    for copy in workflows.copies[2 * run.first_read : 2 * run.first_read + run.copies]:
        if copy.ticket != NONE and machine in (copy.origin, copy.place):
            files.stop(world, options, widened(copy.ticket))
    if not is_noticed:
        return
    for number in range(run.first_step, run.end_step):
        step = workflows.steps[number]
        step.holder = NONE if step.holder == machine else step.holder
        if step.place == machine:
            steps.unplan(graphs, number)
            files.aim(world, options, graphs, number, widened(NONE))
            graphs.facts[number].files_at = np.inf
            files.touch(graphs, number)
    for number in range(run.first_file, run.end_file):
        file, copy_there = workflows.files[number], copy_at(workflows, number, machine)
        maker, at = workflows.steps[file.maker], file.first_read
        if copy_there != NONE:
            files.forget(world, options, graphs, widened(copy_there))
        while at != NONE and maker.state == ENDED and maker.holder == NONE and not maker.is_skipped:
            read, at = workflows.reads[at], workflows.reads[at].sibling
            is_served = read.copy != NONE and workflows.copies[read.copy].is_there
            if workflows.steps[read.step].state != ENDED and not is_served:
                files.make_again(graphs, file.maker)


HOOK = Hook(_handle)
