"""Small random changes to a plan."""

from fogline.compiled.chance import below, uniform
from fogline.compiled.functions import helper, routine, widened
from fogline.placement.fleet import NONE, Fleet
from fogline.placement.plans.times import may_run
from fogline.placement.policies.adaptive.plans.searcher import Searcher
from fogline.workflows import ENDED, Run, Workflows


@routine
def change(fleet: Fleet, workflows: Workflows, searcher: Searcher, run: Run) -> bool:
    """One random change, most often to a step on the critical path. Gives whether anything changed."""
    chance, trials = fleet.chance, workflows.trials
    number = searcher.free[below(chance, searcher.free_count)]
    other = searcher.free[below(chance, searcher.free_count)]
    if searcher.path_length and uniform(chance) < 0.6:
        number = searcher.path[below(chance, searcher.path_length)]
    here, there, move = widened(trials[number].place), widened(trials[other].place), uniform(chance)
    if move < 0.12:
        trials[number].order, trials[other].order = trials[other].order, trials[number].order
        return number != other
    if move < 0.3:
        return _move(fleet, workflows, number, there, move < 0.2) | _move(
            fleet, workflows, other, here, move < 0.2
        )
    there = (
        below(chance, workflows.source)
        if uniform(chance) < 0.5
        else _neighbours_place(fleet, workflows, number)
    )
    if move > 0.35:
        return _move(fleet, workflows, number, there, move > 0.65)
    is_changed = False
    for step in searcher.free[
        : searcher.free_count
    ]:  # one machine takes over from another, or they swap
        if trials[step].place == here or (trials[step].place == there and move < 0.33):
            is_changed |= _move(fleet, workflows, step, here + there - trials[step].place, False)
    return is_changed


@helper
def _neighbours_place(fleet: Fleet, workflows: Workflows, number: int) -> int:
    """That of a step which makes or reads one of its files."""
    step = workflows.steps[number]
    reads, children = step.end_read - step.first_read, step.end_child - step.first_child
    at = below(fleet.chance, reads + children)
    if at < reads:
        file = workflows.files[workflows.reads[step.first_read + at].file]
        is_from_source = not workflows.steps[file.maker].parents
        return workflows.trials[
            workflows.reads[file.first_read].step if is_from_source else file.maker
        ].place
    return workflows.trials[workflows.children[step.first_child + at - reads]].place


@routine
def _move(fleet: Fleet, workflows: Workflows, number: int, machine: int, takes_chain: bool) -> bool:
    """`takes_chain` keeps its heavy edges whole: what lies along them on its machine goes with it."""
    trials, here = workflows.trials, widened(workflows.trials[number].place)
    if machine in (here, workflows.source) or not _may_move(
        fleet, workflows, number, here, machine
    ):
        return False
    trials[number].place = machine
    for is_upward in range(2 * takes_chain):
        at = _heaviest_edge(workflows, number, is_upward)
        while (
            at != NONE
            and _may_move(fleet, workflows, at, here, machine)
            and uniform(fleet.chance) < 0.85
        ):
            trials[at].place, at = machine, _heaviest_edge(workflows, at, is_upward)
    return True


@helper
def _may_move(fleet: Fleet, workflows: Workflows, number: int, here: int, machine: int) -> bool:
    trial = workflows.trials[number]
    return (
        trial.is_free
        and trial.place == here
        and may_run(fleet, workflows, workflows.steps[number], machine)
    )


@helper
def _heaviest_edge(workflows: Workflows, number: int, is_upward: int) -> int:
    """The step at its other end, or NONE."""
    step, found, most = workflows.steps[number], widened(NONE), -1.0
    for read in workflows.reads[step.first_read : step.end_read * is_upward]:
        file = workflows.files[read.file]
        if file.size > most and workflows.steps[file.maker].state != ENDED:
            found, most = widened(file.maker), file.size
    for file in workflows.files[step.first_file : step.end_file * (1 - is_upward)]:
        if file.size > most:
            found, most = widened(workflows.reads[file.first_read].step), file.size
    return found
