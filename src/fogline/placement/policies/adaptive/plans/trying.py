"""What a plan costs, by rehearsing it, and keeping the best."""

import numpy as np

from fogline.compiled.chance import scramble
from fogline.compiled.functions import call, helper, routine, widened
from fogline.placement.fleet import Fleet
from fogline.placement.plans.times import hold_up
from fogline.placement.policies.adaptive.plans.searcher import Searcher
from fogline.workflows import PLAY, Run, Workflows

_NEVER = 1e9  # seconds, for a step that is cut off
_LATENESS = 10.0  # a second past a deadline counts as so many more
_LEAD = (
    0.02  # the weight of the steps' mean end, which leads the way where the last end stays the same
)


@routine
def try_out(fleet: Fleet, workflows: Workflows, searcher: Searcher) -> None:
    """Rehearse the trials, and keep them if they are the best so far.

    Where run times are uncertain, every plan meets the same few draws of them too, so that none wins by
    fitting the declared ones tightly.
    """
    run, cost, latest = workflows.runs[workflows.considered[0]], 0.0, fleet.now + _NEVER
    for sample in range(searcher.samples, -1, -1):
        _draw_luck(workflows, searcher, sample)
        call(workflows.rehearse, (workflows.stage, widened(PLAY)))
        cost += _cost(fleet, workflows, searcher) / (searcher.samples + 1)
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
        best.start, best.end = min(trial.start, latest), min(trial.end, latest)
    while run.first_step <= at < run.end_step and searcher.path_length < len(searcher.path):
        if workflows.trials[at].is_free:
            searcher.path[searcher.path_length], searcher.path_length = at, searcher.path_length + 1
        at = workflows.trials[at].cause


@helper
def _draw_luck(workflows: Workflows, searcher: Searcher, sample: int) -> None:
    """Each step is a σ longer or shorter, and the opposite in the next sample. Sample 0 is as declared."""
    swing = np.tanh(searcher.noise) * (sample > 0) * (1 - 2 * (sample % 2))
    for number in workflows.considered[: workflows.considered_count]:
        for step in range(workflows.runs[number].first_step, workflows.runs[number].end_step):
            bits = scramble(np.uint64(searcher.salt + step)) >> np.uint64((sample + 1) // 2)
            workflows.trials[step].luck = 1 + (swing if bits & np.uint64(1) else -swing)


@helper
def _cost(fleet: Fleet, workflows: Workflows, searcher: Searcher) -> float:
    """In seconds: the rehearsed tasks' delays, what later ones would lose, and the machines' time awake."""
    cost, now = searcher.crowding * workflows.crowding, fleet.now
    for number in workflows.considered[: workflows.considered_count]:
        run = workflows.runs[number]
        end = min(workflows.trials[run.end_step - 1].end, now + _NEVER)
        cost += end - now + _LATENESS * max(end - fleet.tickets[run.ticket].deadline, 0.0)
    for step in searcher.free[: searcher.free_count]:
        cost += _LEAD * min(workflows.trials[step].end - now, _NEVER) / searcher.free_count
    for machine in range(workflows.source):
        venue, timeout = workflows.venues[machine], fleet.machines[machine].idle_timeout
        held_up = hold_up(searcher.queues[machine]) * venue.busy / fleet.slots[machine]
        cost += searcher.queueing * held_up
        if searcher.awake_costs[machine] and venue.first_use < np.inf:
            anyway = min(fleet.sleeps_at[machine], now + venue.backlog + timeout)
            awake = max(venue.last_use + timeout - max(anyway, venue.first_use), 0.0)
            cost += searcher.price * searcher.awake_costs[machine] * awake
    return cost


@helper
def restore(workflows: Workflows, searcher: Searcher, run: Run) -> None:
    for number in range(run.first_step, run.end_step):
        trial, best = workflows.trials[number], searcher.best[number - run.first_step]
        trial.place, trial.order, trial.after, trial.key = (
            best.place,
            best.order,
            best.after,
            best.key,
        )
        trial.start, trial.end = best.start, best.end
