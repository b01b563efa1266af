"""A workflow's files: which place needs a copy of each, and the transfers that bring those.

A transfer holds a ticket, and crosses the same links by the same stages as a task's input or its answer.
Nothing here moves a step on. It only marks those that may be able to as touched.
"""

import numpy as np

from fogline.compiled.functions import helper, routine, widened
from fogline.compiled.queues import NONE, push, remove
from fogline.engine.graphs import Graphs
from fogline.engine.handing import ANSWER, BORN, CROSSING, ENDED, WAKE, tell_network, tell_rooms
from fogline.engine.stages.events import drop
from fogline.engine.stages.on_network import cross
from fogline.engine.stages.setting_out import go_on
from fogline.engine.tally import sample_awake
from fogline.engine.world import FILE, Options, World
from fogline.placement import core
from fogline.placement.fleet import FINISHED, LOST
from fogline.placement.forecast import is_awake
from fogline.workflows import ENDED as HAS_RUN
from fogline.workflows import WAITING, Copy, Run, copy_at


@helper
def touch(graphs: Graphs, step: int) -> None:
    fact = graphs.facts[step]
    if not fact.is_touched:
        fact.is_touched, fact.next_touched = True, NONE
        if graphs.first_touched == NONE:
            graphs.first_touched = step
        else:
            graphs.facts[graphs.last_touched].next_touched = step
        graphs.last_touched = step


@helper
def open_part(world: World, run: Run, kind: int, role: int, part: int) -> int:
    """A ticket for a step or a transfer, which takes after its task."""
    fleet, whole = world.fleet, world.fleet.tickets[run.ticket]
    ticket = core.open_ticket(fleet, whole.number, whole.arrival, widened(kind), 0.0)
    task, progress = fleet.tickets[ticket], world.progress[ticket]
    task.deadline, task.is_urgent, task.device = whole.deadline, whole.is_urgent, whole.device
    task.asset, task.step, task.result_size, task.reply = NONE, NONE, 0.0, 0.0
    progress.role, progress.part, progress.device = role, part, world.progress[run.ticket].device
    progress.stage, progress.processor, progress.is_cold = BORN, NONE, False
    progress.load, progress.stretch = 0.0, 1.0
    return ticket


@helper
def close_part(world: World, ticket: int) -> None:
    world.progress[ticket].stage = ENDED
    core.retire(world.fleet, ticket)


@routine
def aim(world: World, options: Options, graphs: Graphs, number: int, place: int) -> None:
    """Have a step's files go to a place as they are made or, for NONE, nowhere."""
    workflows, step = graphs.workflows, graphs.workflows.steps[number]
    if step.place == place:
        return
    run, step.place, step.missing = workflows.runs[step.run], place, 0
    for at in range(step.first_read, step.end_read):
        read = workflows.reads[at]
        if read.copy != NONE:
            copy = workflows.copies[read.copy]
            remove(workflows.reads, copy, at)
            if copy.head == NONE and copy.is_there and run.unread < run.end_read - run.first_read:
                run.unread += 1
            elif copy.head == NONE:
                forget(world, options, graphs, widened(read.copy))
        read.copy = NONE if place == NONE else copy_at(workflows, read.file, place)
        if place != NONE:
            read.copy = _new_copy(graphs, run, read.file, place) if read.copy == NONE else read.copy
            push(workflows.reads, workflows.copies[read.copy], at, False)
            step.missing += not workflows.copies[read.copy].is_there
            set_out(world, options, graphs, widened(read.copy))


@helper
def _new_copy(graphs: Graphs, run: Run, file: int, place: int) -> int:
    workflows, number = graphs.workflows, widened(run.spare_copy)
    if number == NONE:
        number, run.copies = 2 * run.first_read + run.copies, run.copies + 1
    else:
        run.spare_copy = workflows.copies[number].sibling
    copy, own = workflows.copies[number], workflows.files[file]
    copy.file, copy.place, copy.sibling, own.first_copy = file, place, own.first_copy, number
    copy.ticket = copy.head = copy.tail = copy.last_urgent = NONE
    copy.is_there = False
    return number


@routine
def forget(world: World, options: Options, graphs: Graphs, number: int) -> None:
    """A copy that serves no step."""
    workflows, copy = graphs.workflows, graphs.workflows.copies[number]
    file = workflows.files[copy.file]
    if copy.ticket != NONE:
        stop(world, options, widened(copy.ticket))
    if file.first_copy == number:
        file.first_copy = copy.sibling
    else:
        before = workflows.copies[file.first_copy]
        while before.sibling != number:
            before = workflows.copies[before.sibling]
        before.sibling = copy.sibling
    run = workflows.runs[workflows.steps[file.maker].run]
    copy.sibling, run.spare_copy = run.spare_copy, number


@routine
def stop(world: World, options: Options, ticket: int) -> None:
    drop(world, options, ticket)


@routine
def set_out(world: World, options: Options, graphs: Graphs, number: int) -> None:
    """If a copy's file is made, and it has not already. One that was lost with its machine is made again."""
    workflows, copy = graphs.workflows, graphs.workflows.copies[number]
    file = workflows.files[copy.file]
    maker = workflows.steps[file.maker]
    if copy.is_there or copy.ticket != NONE or maker.state != HAS_RUN:
        return
    if maker.is_skipped or maker.holder == copy.place:
        _arrive(graphs, copy)
    elif maker.holder == NONE:
        make_again(graphs, file.maker)
    elif not (_is_down(world, maker.holder) or _is_down(world, copy.place)):
        run = workflows.runs[maker.run]
        ticket = copy.ticket = open_part(world, run, run.kind, FILE, number)
        task, copy.origin = world.fleet.tickets[ticket], maker.holder
        task.size = task.result_size = file.size
        _keep_awake(world, options, copy.origin, 1)
        _keep_awake(world, options, copy.place, 1)
        if copy.origin == workflows.source:
            go_on(world, options, widened(ticket), world.fleet.now)
        elif copy.place == workflows.source:
            world.progress[ticket].processor = copy.origin
            graphs.journeys.trips[ticket].source = graphs.journeys.trips[run.ticket].source
            tell_network(world, options, ANSWER, ticket)
        else:
            cross_to_machine(world, options, graphs, ticket)


@helper
def make_again(graphs: Graphs, number: int) -> None:
    step = graphs.workflows.steps[number]
    step.state, step.after = WAITING, NONE
    touch(graphs, number)


@helper
def cross_to_machine(world: World, options: Options, graphs: Graphs, ticket: int) -> None:
    """Once the machines at both ends are up."""
    progress, machines = world.progress[ticket], graphs.journeys.places.routes.locations
    copy = graphs.workflows.copies[progress.part]
    origin, up_at = widened(graphs.journeys.trips[ticket].source), world.hosts[copy.place].up_at
    if copy.origin != graphs.workflows.source:
        origin, up_at = machines + copy.origin, max(up_at, world.hosts[copy.origin].up_at)
    progress.stage, bits = CROSSING, 8 * world.fleet.tickets[ticket].size
    cross(world, options, ticket, (origin, machines + copy.place), bits, up_at)


@helper
def end_transfer(world: World, options: Options, graphs: Graphs, ticket: int) -> int:
    """Gives the number of its run if it was lost, and else NONE."""
    workflows, task = graphs.workflows, world.fleet.tickets[ticket]
    copy = workflows.copies[world.progress[ticket].part]
    copy.ticket = NONE
    _keep_awake(world, options, copy.origin, -1)
    _keep_awake(world, options, copy.place, -1)
    if task.outcome == FINISHED:
        graphs.moved += task.size * (task.number >= world.tally.first)
        _arrive(graphs, copy)
    close_part(world, ticket)
    return workflows.steps[workflows.files[copy.file].maker].run if task.outcome == LOST else NONE


@helper
def _arrive(graphs: Graphs, copy: Copy) -> None:
    workflows, copy.is_there, at = graphs.workflows, True, copy.head
    maker = workflows.files[copy.file].maker
    while at != NONE:
        number, at = workflows.reads[at].step, workflows.reads[at].next
        step = workflows.steps[number]
        step.missing -= 1
        if not step.missing:
            is_crossed = (
                workflows.steps[maker].parents and workflows.steps[maker].holder != copy.place
            )
            if is_crossed and step.state == WAITING:  # and so it set out as soon as it was made
                graphs.facts[number].cause = maker
            touch(graphs, number)


@helper
def _is_down(world: World, place: int) -> bool:
    return place < len(world.hosts) and world.hosts[place].is_down


@helper
def _keep_awake(world: World, options: Options, place: int, change: int) -> None:
    """A machine is woken for a transfer, and stays awake while it has any."""
    fleet = world.fleet
    if place >= len(world.hosts):
        return
    row = fleet.machines[place]
    row.transfers += change
    if row.idle_timeout < np.inf and row.transfers == (change > 0) and not fleet.tasks[place]:
        _change_sleep(world, options, widened(place))


@routine
def _change_sleep(world: World, options: Options, machine: int) -> None:
    fleet, host, row = world.fleet, world.hosts[machine], world.fleet.machines[machine]
    sample_awake(world.tally, fleet, fleet.now)
    if not is_awake(fleet, machine):
        host.up_at = fleet.link_free[machine] = fleet.now + host.boot
        tell_rooms(world, options, WAKE, machine)
    core.count_awake(fleet, machine)
    fleet.sleeps_at[machine] = (
        np.inf if row.transfers else max(fleet.now, host.up_at) + row.idle_timeout
    )
