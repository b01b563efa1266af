"""How `adaptive` plans a workflow: it makes several plans, rehearses each, and improves the best.

A rehearsal shares links as the network does, so it counts what HEFT leaves out. HEFT's own plan is among
those that are tried. When true times depart from the plan, what is left of it is planned again.
"""

import numpy as np

from fogline.compiled.chance import below, uniform
from fogline.compiled.functions import Hook, call, helper, routine, widened
from fogline.compiled.structs import Floats, Ints, Row, Rows, Small, Struct, rows
from fogline.placement.fleet import NONE, Fleet
from fogline.placement.plans import listing
from fogline.placement.plans.listing import Lister, new_lister
from fogline.placement.plans.times import hold_up, may_run
from fogline.scenario.site import Site
from fogline.workflows import ENDED, PLAY, SET_STAGE, Run, Workflows, workflows_at


class _Choice(Row):
    key: float
    start: float
    end: float
    place: Small
    order: Small
    after: Small


class Searcher(Struct):
    lister: Lister
    awake_costs: Floats
    price: float = 0.0
    best: Rows[_Choice]  # for each step of the run that is being planned
    cost: float = 0.0  # of that
    path: Ints  # its critical one
    path_length: int = 0
    free: Ints  # the steps that are yet to be placed
    free_count: int = 0
    rank: float = 0.0
    remembered: Rows[_Choice]  # the latest first plan of each kind
    firsts: Ints  # where each kind's begins
    queues: Floats  # for each machine, how often other tasks had its slots, in the fading mean

    # Its effort is counted in the steps and reads that it rehearses, so it does not depend on the clock.
    credit: float = 6e6
    allowance: float = 30.0  # the rehearsals that each task adds to it
    others: int = 4  # runs that are rehearsed together
    surprise: float = 0.03  # of the time that is left, by which a step must be out for a new plan
    crowding: float = 1.0  # the weight of what a plan costs other tasks on links
    queueing: float = 1.0  # and in slots


def new_searcher(site: Site, awake_costs: Floats) -> Searcher:
    steps = np.zeros(len(site.kinds.names), np.int64)
    for kind, workflow in site.kinds.workflows.items():
        steps[kind] = len(workflow.runtimes)
    return Searcher(
        lister=new_lister(site),
        awake_costs=awake_costs,
        best=rows(_Choice, steps.max()),
        path=np.zeros(steps.max(), np.int64),
        free=np.zeros(steps.max(), np.int64),
        remembered=rows(_Choice, steps.sum(), place=NONE),
        firsts=steps.cumsum() - steps,
        queues=np.zeros(len(site.names)),
    )


def _plan(fleet: Fleet, number: int, searcher: Searcher, price: float) -> int:
    workflows, lister, searcher.price = workflows_at(fleet.workflows), searcher.lister, price
    run = workflows.runs[number]
    size, is_new = workflows.needs[run.kind].size, not run.ended
    searcher.credit += searcher.allowance * size * is_new
    if not (is_new or _is_off_plan(fleet, workflows, searcher, run)):
        return 0
    if not listing.consider(lister, fleet, workflows, number, searcher.others):
        return 0
    searcher.free_count, effort, is_planned = 0, 0, True
    for step in range(run.first_step, run.end_step):
        if workflows.trials[step].is_free:
            searcher.free[searcher.free_count], searcher.free_count = step, searcher.free_count + 1
            is_planned &= workflows.steps[step].place != NONE
    if not searcher.free_count:
        return 0
    for other in workflows.considered[: workflows.considered_count]:
        effort += workflows.needs[workflows.runs[other].kind].size
    tries = int(
        min(
            searcher.credit / effort * (0.35 if is_new else 0.06),
            12 * searcher.free_count * min(workflows.source, 8),
        )
    )
    _note_queues(fleet, workflows, searcher)
    call(workflows.rehearse, (workflows.stage, widened(SET_STAGE)))
    searcher.cost, lister.counts_contention = np.inf, False
    if is_planned:
        _try(fleet, workflows, searcher)
        searcher.cost -= (
            0.002 * searcher.cost
        )  # a change must be worth the files that it sends again
    longest = listing.rank_upward(lister, fleet, workflows, 1.0, 0.0)
    searcher.rank = fleet.now + longest
    listing.place_all(lister, fleet, workflows)
    if is_new and tries > 8:
        listing.keep_order(lister, workflows)
        _try(fleet, workflows, searcher)
    _try_by_rank(fleet, workflows, searcher)
    if is_new and tries > 4 and _recall(fleet, workflows, searcher, run):
        _try_by_rank(fleet, workflows, searcher)
    drafts = max(min(tries // 3, 20 + tries // 8), 1)
    for draft in range(drafts):
        _draft(fleet, workflows, searcher, draft)
        _try_by_rank(fleet, workflows, searcher)
    for _ in range(tries - 2 * drafts - 2):
        _restore(workflows, searcher, run)
        if _change(fleet, workflows, searcher, run):
            _try_by_rank(fleet, workflows, searcher)
    searcher.credit -= max(tries, 4) * effort
    _restore(workflows, searcher, run)
    for at in range((run.end_step - run.first_step) * is_new):
        kept = searcher.remembered[searcher.firsts[run.kind] + at]
        kept.place, kept.order = searcher.best[at].place, searcher.best[at].order
    return 1


@helper
def _is_off_plan(fleet: Fleet, workflows: Workflows, searcher: Searcher, run: Run) -> bool:
    if searcher.credit < 6 * workflows.needs[run.kind].size:
        return False
    left = workflows.steps[run.end_step - 1].ends - fleet.now
    is_time = run.ended >= run.planned_at + (run.end_step - run.first_step - run.ended) // 16
    if is_time and abs(run.lateness) > searcher.surprise * left:
        run.planned_at = run.ended
        return True
    return False


@helper
def _note_queues(fleet: Fleet, workflows: Workflows, searcher: Searcher) -> None:
    run = workflows.considered[0]
    for machine in range(workflows.source * (not workflows.runs[run].ended)):
        taken = min(fleet.tasks[machine] / fleet.slots[machine], 1.0)
        searcher.queues[machine] += 0.05 * (taken - searcher.queues[machine])


@helper
def _try_by_rank(fleet: Fleet, workflows: Workflows, searcher: Searcher) -> None:
    """With no slot kept idle for a step that is late. Tasks that are due sooner go first."""
    for step in searcher.free[: searcher.free_count]:
        workflows.trials[step].key, workflows.trials[step].after = searcher.rank, NONE
    _try(fleet, workflows, searcher)


@routine
def _try(fleet: Fleet, workflows: Workflows, searcher: Searcher) -> None:
    """Rehearse the trials, and keep them if they are the best so far."""
    call(workflows.rehearse, (workflows.stage, widened(PLAY)))
    cost, now, run = (
        searcher.crowding * workflows.crowding,
        fleet.now,
        workflows.runs[workflows.considered[0]],
    )
    for number in workflows.considered[: workflows.considered_count]:
        end, task = (
            workflows.trials[workflows.runs[number].end_step - 1].end,
            fleet.tickets[workflows.runs[number].ticket],
        )
        end = min(end, now + 1e9)
        cost += end - now + 10 * max(end - task.deadline, 0.0)
    for step in searcher.free[
        : searcher.free_count
    ]:  # which leads the way where the end stays the same
        cost += 0.02 * min(workflows.trials[step].end - now, 1e9) / searcher.free_count
    for machine in range(workflows.source):
        venue, timeout = workflows.venues[machine], fleet.machines[machine].idle_timeout
        cost += (
            searcher.queueing
            * hold_up(searcher.queues[machine])
            * venue.busy
            / fleet.slots[machine]
        )
        if searcher.awake_costs[machine] and venue.first_use < np.inf:
            anyway = (
                now + venue.backlog + timeout
                if fleet.sleeps_at[machine] == np.inf
                else fleet.sleeps_at[machine]
            )
            awake = max(venue.last_use + timeout - max(anyway, venue.first_use), 0.0)
            cost += searcher.price * searcher.awake_costs[machine] * awake
    if cost > searcher.cost:
        return
    searcher.cost, searcher.path_length, at = cost, 0, run.end_step - 1
    for number in range(run.first_step, run.end_step):
        trial, best = workflows.trials[number], searcher.best[number - run.first_step]
        best.place, best.order, best.after, best.key = (
            trial.place,
            trial.order,
            trial.after,
            trial.key,
        )
        best.start, best.end = min(trial.start, now + 1e9), min(trial.end, now + 1e9)
    while run.first_step <= at < run.end_step and searcher.path_length < len(searcher.path):
        if workflows.trials[at].is_free:
            searcher.path[searcher.path_length], searcher.path_length = at, searcher.path_length + 1
        at = workflows.trials[at].cause


@helper
def _restore(workflows: Workflows, searcher: Searcher, run: Run) -> None:
    for number in range(run.first_step, run.end_step):
        trial, best = workflows.trials[number], searcher.best[number - run.first_step]
        trial.place, trial.order, trial.after, trial.key = (
            best.place,
            best.order,
            best.after,
            best.key,
        )
        trial.start, trial.end = best.start, best.end


@helper
def _recall(fleet: Fleet, workflows: Workflows, searcher: Searcher, run: Run) -> bool:
    """The plan of its kind's last task, so that the search goes on from task to task."""
    for step in searcher.free[: searcher.free_count]:
        kept = searcher.remembered[searcher.firsts[run.kind] + step - run.first_step]
        if not (
            0 <= kept.place < workflows.source
            and may_run(fleet, workflows, workflows.steps[step], kept.place)
        ):
            return False
        workflows.trials[step].place, workflows.trials[step].order = kept.place, kept.order
    return True


@helper
def _draft(fleet: Fleet, workflows: Workflows, searcher: Searcher, draft: int) -> None:
    """By list scheduling that counts contention: first with middling weights, and then with random ones."""
    lister, chance = searcher.lister, fleet.chance
    lister.counts_contention, lister.backfill = True, float(draft % 2)
    lister.traffic, lister.export, lister.gathering, lister.thrift = 0.5, 0.0, 0.5, 0.0
    lister.handicaps[:] = 0.0
    if draft > 1:
        lister.traffic, lister.export = _weight(fleet, 8.0), _weight(fleet, 2.0)
        lister.gathering, lister.thrift = _weight(fleet, 4.0), _weight(fleet, 1.0 + searcher.price)
        left_out = max(uniform(chance) * 1.6 - 0.8, 0.0)
        for machine in range(workflows.source):
            lister.handicaps[machine] = 1e6 * (uniform(chance) < left_out)
        listing.rank_upward(lister, fleet, workflows, 2 * uniform(chance), 0.5 * uniform(chance))
    listing.place_all(lister, fleet, workflows)


@helper
def _weight(fleet: Fleet, most: float) -> float:
    """Often nothing, and else anywhere from a thirtieth of the most."""
    return most * 30 ** -uniform(fleet.chance) * (uniform(fleet.chance) < 0.7)


@routine
def _change(fleet: Fleet, workflows: Workflows, searcher: Searcher, run: Run) -> bool:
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


HOOK = Hook(_plan)
