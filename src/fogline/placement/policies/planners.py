"""The baselines that plan a workflow whole, at its birth.

Any other task, and a step whose machine has failed, goes where it would finish first.
"""

from collections.abc import Callable, Mapping

import numpy as np

from fogline.compiled.functions import Hook, from_address, helper, widened
from fogline.compiled.structs import Ints, Struct, numba_type
from fogline.errors import InputError, quote
from fogline.placement.fleet import NONE, Fleet, Task
from fogline.placement.forecast import predicted_delay
from fogline.placement.plans import listing
from fogline.placement.plans.lister import Lister, consider, new_lister, rank_upward
from fogline.placement.plans.times import MAX_MACHINES, may_run
from fogline.placement.policies.base import HEURISTICS, Policy, lowest
from fogline.scenario.site import Site
from fogline.scenario.workflows.plans import FixedPlan
from fogline.workflows import MOST_CONSIDERED, Workflows, workflows_at

FOR_WORKFLOWS = ("heft", "min-min", "plan")
MIN_MIN_STEPS = 10_000  # its time grows with the square of them
_lister_at = from_address(numba_type(Lister))


class Planner(Struct):
    lister: int  # its address, or 0 where there are no workflows
    # A user's plans: where each kind's begins, or NONE; and then for each step.
    firsts: Ints
    machines: Ints
    order: Ints


def why_unfit(name: str, site: Site) -> str | None:
    """Why one of these policies cannot plan a site's workflows, if it cannot."""
    workflows = site.kinds.workflows.values()
    if name == "plan" and workflows and not any(each.plan for each in workflows):
        return "plan follows the `plan` of a kind that is a workflow, and none has one."
    if workflows and len(site.names) > MAX_MACHINES:
        return f"{name} plans for at most {MAX_MACHINES:,} machines."
    if name == "min-min" and any(len(each.runtimes) - 2 > MIN_MIN_STEPS for each in workflows):
        return f"min-min plans at most {MIN_MIN_STEPS:,} steps."
    return None


def new_planner(site: Site, plans: Mapping[int, FixedPlan]) -> Planner:
    firsts, none = np.full(len(site.kinds.names), NONE), np.zeros(0, np.int64)
    firsts[list(plans)] = np.cumsum([0, *(len(each.order) for each in plans.values())])[:-1]
    for kind, plan in plans.items():
        workflow = site.kinds.workflows[kind]
        is_taken = site.pools[site.pool_of[workflow.kinds], plan.machines] | (plan.machines < 0)
        for step in np.flatnonzero(~is_taken):
            raise InputError(
                f"The plan puts {quote(workflow.graph.steps[step].id)} on"
                f" {quote(site.names[plan.machines[step]])}, which may not run it."
            )
    lister = new_lister(site) if site.kinds.workflows else None
    planner = Planner(
        lister=lister.address if lister else 0,
        firsts=firsts,
        machines=np.concatenate([none, *(each.machines for each in plans.values())]),
        order=np.concatenate([none, *(each.order for each in plans.values())]),
    )
    planner.keep(lister)
    return planner


def _choose(fleet: Fleet, task: Task, planner: Planner) -> int:
    for machine in range(len(fleet.slots)):
        fleet.scores[machine] = predicted_delay(fleet, machine, task)
    return lowest(fleet, task)


_CHOOSE = Hook(_choose)


def _planner(plans: Callable[[Fleet, int, Planner], int]) -> Policy:
    name = plans.__name__.replace("_", "-")

    def new_state(site: Site, *_: object) -> Planner:
        if problem := why_unfit(name, site):
            raise InputError(problem)
        own = {kind: each.plan for kind, each in site.kinds.workflows.items() if each.plan}
        return new_planner(site, own if name == "plan" else {})

    HEURISTICS[name] = Policy(name, _CHOOSE, new_state, plans=Hook(plans))
    return HEURISTICS[name]


@helper
def _is_to_be_planned(lister: Lister, fleet: Fleet, workflows: Workflows, run: int) -> bool:
    is_new = not workflows.runs[run].ended
    return is_new and consider(lister, fleet, workflows, run, widened(MOST_CONSIDERED))


@_planner
def heft(fleet: Fleet, run: int, planner: Planner) -> int:
    """Topcuoglu, Hariri and Wu: by upward rank, each to its earliest finish, with insertion."""
    workflows, lister = workflows_at(fleet.workflows), _lister_at(planner.lister)
    if not _is_to_be_planned(lister, fleet, workflows, run):
        return 0
    rank_upward(lister, fleet, workflows, 1.0, 0.0)
    listing.place_all(lister, fleet, workflows)
    listing.keep_order(lister, workflows)
    return 1


@_planner
def min_min(fleet: Fleet, run: int, planner: Planner) -> int:
    """Of the steps whose parents are planned, the one that can end first goes next."""
    workflows, lister = workflows_at(fleet.workflows), _lister_at(planner.lister)
    if not _is_to_be_planned(lister, fleet, workflows, run):
        return 0
    trials, listed, lister.inserts = workflows.trials, lister.listed, False
    rank_upward(lister, fleet, workflows, 1.0, 0.0)
    listing.start_afresh(lister, fleet, workflows)
    for number in listed[: lister.count]:
        trials[number].waits, trials[number].key = workflows.steps[number].waits, -np.inf
    for order in range(lister.count):
        # An end can only get later, so its last value, in `key`, spares working most of them out again.
        best, place, least = order, widened(NONE), np.inf
        for at in range(order, lister.count):
            trial = trials[listed[at]]
            if not trial.waits and trial.key < least:
                machine, trial.key = listing.best_place(lister, fleet, workflows, listed[at])
                if trial.key < least:
                    best, place, least = at, machine, trial.key
        listed[order], listed[best] = listed[best], listed[order]
        listing.settle(lister, fleet, workflows, listed[order], place, order)
        step = workflows.steps[listed[order]]
        for child in workflows.children[step.first_child : step.end_child]:
            trials[child].waits -= 1
    listing.keep_order(lister, workflows)
    return 1


@_planner
def plan(fleet: Fleet, run: int, planner: Planner) -> int:
    """The user's own. A machine with one slot keeps to its order, and one with several goes by it."""
    workflows, lister = workflows_at(fleet.workflows), _lister_at(planner.lister)
    own, first = workflows.runs[run], planner.firsts[workflows.runs[run].kind]
    if own.ended or first == NONE:
        return 0
    latest = lister.calendar.lanes
    for machine in range(workflows.source):
        latest[machine].step = NONE
    for order in range(own.end_step - own.first_step):
        at = planner.order[first + order]
        number, machine = own.first_step + at, planner.machines[first + at]
        step, trial = workflows.steps[number], workflows.trials[number]
        trial.is_free = (
            step.place == NONE and not step.is_skipped and may_run(fleet, workflows, step, machine)
        )
        trial.place, trial.key, trial.order, trial.after = machine, fleet.now, order, NONE
        trial.start = trial.end = fleet.now
        if trial.is_free and fleet.slots[machine] == 1:
            trial.after, latest[machine].step = latest[machine].step, number
    return 1
