"""When a workflow is planned, and which plans are tried."""

import numpy as np

from fogline.compiled.chance import below, uniform
from fogline.compiled.functions import Hook, call, helper, widened
from fogline.placement.fleet import NONE, Fleet
from fogline.placement.plans import listing
from fogline.placement.plans.lister import consider, rank_upward
from fogline.placement.plans.times import may_run
from fogline.placement.policies.adaptive.plans.changes import change
from fogline.placement.policies.adaptive.plans.searcher import Searcher
from fogline.placement.policies.adaptive.plans.trying import restore, try_out
from fogline.workflows import SET_STAGE, Run, Workflows, workflows_at

_EXACT = 0.05  # the noise up to which run times are taken to be as declared


def _plan(fleet: Fleet, number: int, searcher: Searcher, price: float, noise: float) -> int:
    workflows, lister, searcher.price = workflows_at(fleet.workflows), searcher.lister, price
    run = workflows.runs[number]
    size, is_new = workflows.needs[run.kind].size, not run.ended
    searcher.credit += searcher.allowance * size * is_new
    if not (is_new or _is_off_plan(fleet, workflows, searcher, run)):
        return 0
    if not consider(lister, fleet, workflows, number, searcher.others):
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
    searcher.credit -= max(tries, 4) * effort
    searcher.samples = min(tries // 100 * 2, searcher.most_samples) * (noise > _EXACT)
    searcher.noise, searcher.salt, tries = (
        noise,
        below(fleet.chance, 1 << 40),
        tries // (searcher.samples + 1),
    )
    _note_queues(fleet, workflows, searcher)
    call(workflows.rehearse, (workflows.stage, widened(SET_STAGE)))
    searcher.cost, lister.counts_contention = np.inf, False
    if is_planned:
        try_out(fleet, workflows, searcher)
        searcher.cost *= 0.998  # so that it stands, unless another is better
    longest = rank_upward(lister, fleet, workflows, 1.0, 0.0)
    searcher.rank = fleet.now + longest
    listing.place_all(lister, fleet, workflows)
    if is_new and tries > 8:
        listing.keep_order(lister, workflows)
        try_out(fleet, workflows, searcher)
    _try_by_rank(fleet, workflows, searcher)
    if is_new and tries > 4 and _recall(fleet, workflows, searcher, run):
        _try_by_rank(fleet, workflows, searcher)
    drafts = max(min(tries // 3, 20 + tries // 8), 1)
    for draft in range(drafts):
        _draft(fleet, workflows, searcher, draft)
        _try_by_rank(fleet, workflows, searcher)
    for _ in range(tries - 2 * drafts - 2):
        restore(workflows, searcher, run)
        if change(fleet, workflows, searcher, run):
            _try_by_rank(fleet, workflows, searcher)
    restore(workflows, searcher, run)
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
    try_out(fleet, workflows, searcher)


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
        rank_upward(lister, fleet, workflows, 2 * uniform(chance), 0.5 * uniform(chance))
    listing.place_all(lister, fleet, workflows)


@helper
def _weight(fleet: Fleet, most: float) -> float:
    """Often nothing, and else anywhere from a thirtieth of the most."""
    return most * 30 ** -uniform(fleet.chance) * (uniform(fleet.chance) < 0.7)


HOOK = Hook(_plan)
