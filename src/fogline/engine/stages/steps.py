"""A step of a workflow, from its parents' ends to its own.

One that a policy has planned gathers its files, and then waits at its machine's gate. Any other is offered
to the policy when its parents have ended, and gathers them then. From there on it is a task like the rest.
"""

import numpy as np

from fogline.compiled.functions import call, helper, routine, widened
from fogline.compiled.heaps import meld, without
from fogline.compiled.queues import NONE, push, remove
from fogline.engine import handing
from fogline.engine.graphs import Graphs
from fogline.engine.handing import BORN_WITH, FORESEE_CHOICE, tell, tell_rooms, wait
from fogline.engine.stages.events import arrive
from fogline.engine.stages.files import aim, close_part, open_part, set_out, touch
from fogline.engine.stages.on_network import find
from fogline.engine.stages.setting_out import run_on_device
from fogline.engine.world import MACHINE_LINKS, STEP, Options, World
from fogline.models.base import HOLD, RELEASE
from fogline.placement import core
from fogline.placement.fleet import FINISHED
from fogline.workflows import ENDED, HELD, PLACED, READY, WAITING, Run, Step, is_result

_URGENCY = 1e9  # seconds by which an urgent task's steps rank before the rest


@routine
def move_on(world: World, options: Options, graphs: Graphs) -> None:
    """Each step that was touched, and then each gate."""
    workflows = graphs.workflows
    while graphs.first_touched != NONE:
        number, fact = graphs.first_touched, graphs.facts[graphs.first_touched]
        graphs.first_touched, fact.is_touched = fact.next_touched, False
        if workflows.runs[workflows.steps[number].run].outcome == NONE:
            _move_step_on(world, options, graphs, number)
    while graphs.touched_gate != NONE:
        machine, gate = graphs.touched_gate, graphs.gates[graphs.touched_gate]
        graphs.touched_gate, gate.is_touched = gate.next_touched, False
        while gate.root != NONE:
            number = widened(gate.root)
            slots = workflows.needs[workflows.steps[number].kind].slots
            if gate.let_in + slots > world.fleet.slots[machine]:
                break
            gate.root, gate.let_in = without(graphs.facts, number, number), gate.let_in + slots
            graphs.facts[number].let_in = slots
            _make_ready(graphs, number)
    options.has_ready = graphs.ready[0].head != NONE


@helper
def _move_step_on(world: World, options: Options, graphs: Graphs, number: int) -> None:
    workflows, now = graphs.workflows, world.fleet.now
    step, fact = workflows.steps[number], graphs.facts[number]
    if step.waits or step.missing:
        return
    if step.state == PLACED:
        if world.progress[step.ticket].stage == handing.AWAITING_FILES:
            ticket, fact.files_at = widened(step.ticket), min(fact.files_at, now)
            world.progress[ticket].stage = handing.AWAITING_BOOT
            if world.hosts[step.place].up_at > now:
                wait(world, options, ticket, world.hosts[step.place].up_at)
            else:
                arrive(world, options, ticket)
    elif step.state == WAITING:
        fact.files_at = np.inf if step.place == NONE else min(fact.files_at, now)
        if step.first_child == step.end_child:
            wind_up(world, options, workflows.runs[step.run], FINISHED)
        elif step.place == NONE or step.place == workflows.source:
            _make_ready(graphs, number)
        elif step.after == NONE or workflows.steps[step.after].has_ended:
            is_urgent = world.fleet.tickets[workflows.runs[step.run].ticket].is_urgent
            fact.key, fact.order, fact.child = step.rank - _URGENCY * is_urgent, step.order, NONE
            gate, step.state = graphs.gates[step.place], HELD
            gate.root = meld(graphs.facts, widened(gate.root), number)
            _touch_gate(graphs, step.place)


@helper
def wind_up(world: World, options: Options, run: Run, outcome: int) -> None:
    """Its task ends at this instant, but only after whatever is being done."""
    if run.outcome == NONE:
        run.outcome, world.progress[run.ticket].stage = outcome, handing.WINDING_UP
        wait(world, options, widened(run.ticket), world.fleet.now)


@helper
def _make_ready(graphs: Graphs, number: int) -> None:
    graphs.workflows.steps[number].state = READY
    push(graphs.facts, graphs.ready[0], number, False)


@helper
def _touch_gate(graphs: Graphs, machine: int) -> None:
    gate = graphs.gates[machine]
    if not gate.is_touched:
        gate.is_touched, gate.next_touched, graphs.touched_gate = True, graphs.touched_gate, machine


@routine
def unplan(graphs: Graphs, number: int) -> None:
    """Take a step from its gate or from among the ready, and off its machine's books."""
    step, fact = graphs.workflows.steps[number], graphs.facts[number]
    if step.state == HELD:
        gate = graphs.gates[step.place]
        gate.root, step.state = without(graphs.facts, widened(gate.root), number), WAITING
    elif step.state == READY:
        remove(graphs.facts, graphs.ready[0], number)
        step.state = WAITING
    if fact.let_in:
        graphs.gates[step.place].let_in -= fact.let_in
        fact.let_in = 0
        _touch_gate(graphs, step.place)
    _book(graphs, step, 0.0)


@helper
def _book(graphs: Graphs, step: Step, seconds: float) -> None:
    if seconds != step.booked:
        graphs.workflows.venues[step.place].planned += seconds - step.booked
        step.booked = seconds


@helper
def offer_next(world: World, options: Options, graphs: Graphs) -> int:
    """Gives the ticket of the next step that is to be placed, or NONE. A plan answers for its steps."""
    workflows, fleet = graphs.workflows, world.fleet
    while graphs.ready[0].head != NONE:
        number = widened(graphs.ready[0].head)
        remove(graphs.facts, graphs.ready[0], number)
        step = workflows.steps[number]
        ticket = step.ticket = open_part(world, workflows.runs[step.run], step.kind, STEP, number)
        task, progress, need = (
            fleet.tickets[ticket],
            world.progress[ticket],
            workflows.needs[step.kind],
        )
        step.state, progress.runtime = PLACED, graphs.facts[number].runtime
        task.step, task.declared, task.estimate = number, step.declared, step.declared
        if step.place == workflows.source:
            _run_at_source(world, options, ticket)
            continue
        _book(graphs, step, 0.0)
        task.asset, task.slots, task.memory = need.asset, need.slots, need.memory
        graphs.journeys.trips[ticket].source = locate(world, graphs, workflows.runs[step.run])
        progress.stage, progress.processor = handing.BEING_PLACED, step.place
        tell_rooms(world, options, BORN_WITH, ticket)
        core.offer(fleet, task, fleet.now)
        for file in workflows.files[step.first_file : step.end_file]:
            task.result_size += file.size * is_result(workflows, file)
        if step.place != NONE:
            options.answer, fleet.lead[step.place] = step.place, 0.0
            tell_rooms(world, options, FORESEE_CHOICE, ticket)
        return ticket
    return NONE


@helper
def locate(world: World, graphs: Graphs, run: Run) -> int:
    at = find(world, graphs.journeys, world.progress[run.ticket].device).at
    run.location = at if at >= 0 else run.location
    return run.location


@helper
def _run_at_source(world: World, options: Options, ticket: int) -> None:
    """A source with no processor of its own runs any number of steps, at speed 1."""
    progress, now = world.progress[ticket], world.fleet.now
    if options.own_processors[progress.device].speed:
        run_on_device(world, options, widened(ticket))
    else:
        progress.stage, progress.start, progress.run = handing.WINDING_UP, now, progress.runtime
        wait(world, options, ticket, now + progress.runtime)


@helper
def gather(world: World, options: Options, graphs: Graphs, ticket: int) -> None:
    """A step has been sent to a machine."""
    progress = world.progress[ticket]
    if progress.stage != handing.STRANDED:
        progress.stage, progress.upload = handing.AWAITING_FILES, 0.0
    aim(world, options, graphs, widened(progress.part), widened(progress.processor))
    touch(graphs, progress.part)


@helper
def leave(world: World, options: Options, graphs: Graphs, ticket: int) -> None:
    """A step has run, or has been dropped or rejected."""
    workflows, task, progress = (
        graphs.workflows,
        world.fleet.tickets[ticket],
        world.progress[ticket],
    )
    number = widened(progress.part)
    step, fact = workflows.steps[number], graphs.facts[number]
    run, step.ticket, step.state = workflows.runs[step.run], NONE, WAITING
    unplan(graphs, number)
    world.progress[run.ticket].is_cold |= progress.is_cold
    close_part(world, ticket)
    if task.outcome != FINISHED:
        wind_up(world, options, run, task.outcome)
        return
    fact.start, fact.run, fact.load = progress.start, progress.run, progress.load
    if task.number >= world.tally.first:
        if step.place != workflows.source:
            graphs.journeys.ran[step.place] += 1
        _log(world, options, graphs, number)
    run.ended, run.lateness = run.ended + 1, world.fleet.now - step.ends
    end_step(world, options, graphs, number)


@helper
def _log(world: World, options: Options, graphs: Graphs, number: int) -> None:
    workflows, step, fact = graphs.workflows, graphs.workflows.steps[number], graphs.facts[number]
    run = workflows.runs[step.run]
    task = world.fleet.tickets[run.ticket].number
    if len(graphs.log) and (graphs.logs_all or task == graphs.first_logged):
        entry, fact.entry, graphs.logged = (
            graphs.log[graphs.logged],
            graphs.logged,
            graphs.logged + 1,
        )
        entry.task, entry.kind, entry.step = task, run.kind, number - run.first_step
        entry.place, entry.device = step.place, world.progress[run.ticket].device
        entry.start, entry.finish = fact.start, world.fleet.now
        entry.ready = min(workflows.steps[fact.cause].ends, fact.start)
        options.events = 0 if graphs.logged == len(graphs.log) else options.events


@routine
def end_step(world: World, options: Options, graphs: Graphs, number: int) -> None:
    """Its files are made. The policy may mend its plan before they set out."""
    workflows, step = graphs.workflows, graphs.workflows.steps[number]
    run, step.holder, step.state, step.ends = (
        workflows.runs[step.run],
        step.place,
        ENDED,
        world.fleet.now,
    )
    if run.outcome != NONE:
        return
    graphs.skipped[0], count, at, is_replanned = number, 1, 0, 0
    while at < count:
        count, at = _free_children(world, options, graphs, graphs.skipped[at], count), at + 1
    if graphs.plans:
        locate(world, graphs, run)
        is_replanned = call(graphs.plans, (world.fleet, widened(step.run), world.policy.state))
    tell(options, MACHINE_LINKS, HOLD, world.fleet.now, NONE)
    if is_replanned:
        _follow_trials(world, options, graphs, run)
    for ended in graphs.skipped[:count]:
        for file in workflows.files[
            workflows.steps[ended].first_file : workflows.steps[ended].end_file
        ]:
            copy = widened(file.first_copy)
            while copy != NONE:
                set_out(world, options, graphs, copy)
                copy = widened(workflows.copies[copy].sibling)
    tell(options, MACHINE_LINKS, RELEASE, world.fleet.now, NONE)


@helper
def _free_children(world: World, options: Options, graphs: Graphs, number: int, count: int) -> int:
    """Those that turn out to be skipped join the list of so many. Gives its new length."""
    workflows, step = graphs.workflows, graphs.workflows.steps[number]
    for file in range(step.first_file, step.end_file):
        workflows.files[file].size = graphs.sizes[file]
    if step.has_ended:
        return count
    step.has_ended = True
    if graphs.facts[number].follower != NONE:
        touch(graphs, graphs.facts[number].follower)
    for child in workflows.children[step.first_child : step.end_child]:
        own, fact = workflows.steps[child], graphs.facts[child]
        own.waits, fact.cause = own.waits - 1, graphs.skipped[0]
        if not own.waits and np.isnan(fact.runtime):
            unplan(graphs, child)
            aim(world, options, graphs, child, widened(NONE))
            own.state, own.is_skipped, own.ends = ENDED, True, world.fleet.now
            graphs.skipped[count], count = child, count + 1
        elif not own.waits:
            touch(graphs, child)
    return count


@helper
def _follow_trials(world: World, options: Options, graphs: Graphs, run: Run) -> None:
    workflows = graphs.workflows
    for number in range(run.first_step, run.end_step):
        step, trial = workflows.steps[number], workflows.trials[number]
        if trial.is_free:
            unplan(graphs, number)
            if trial.place != step.place:
                graphs.facts[number].files_at = np.inf
                aim(world, options, graphs, number, widened(trial.place))
            _book(graphs, step, trial.end - trial.start)
            step.rank, step.order, step.after = trial.key, trial.order, trial.after
            if step.after != NONE:
                graphs.facts[step.after].follower = number
            touch(graphs, number)
        if not step.has_ended:
            step.begins, step.ends = trial.start, trial.end
