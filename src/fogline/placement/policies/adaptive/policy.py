"""`adaptive` itself: its state, what it does at each event, and its price on awake time."""

import json
import math
from functools import cache
from pathlib import Path

import numpy as np

from fogline.compiled.functions import Hook, call, helper
from fogline.compiled.lanes import WIDE, block, least
from fogline.compiled.structs import Floats, Struct
from fogline.learning.policy_file import Trained
from fogline.placement.estimates import (
    Estimates,
    estimate,
    hope,
    new_estimates,
    note_choice,
    note_run,
    note_upload,
    uncertainty,
)
from fogline.placement.fleet import BARRED, FINISHED, LOST, NONE, Fleet, Task
from fogline.placement.forecast import expected_end, refresh
from fogline.placement.plans.times import MAX_MACHINES as MAX_PLANNED
from fogline.placement.policies.adaptive import assets, networks
from fogline.placement.policies.adaptive.plans import search
from fogline.placement.policies.adaptive.plans.searcher import new_searcher
from fogline.placement.policies.adaptive.score import (
    Scorer,
    Weights,
    awake_costs,
    new_scorer,
    prepare,
    score,
)
from fogline.placement.policies.adaptive.shortlist import (
    Shortlist,
    draw_up,
    new_shortlist,
    note_tasks,
)
from fogline.placement.policies.adaptive.shortlist import note_choice as note_recent
from fogline.placement.policies.base import HEURISTICS, Policy, any_machine, rank, ranked
from fogline.scenario.placement import Placement
from fogline.scenario.site import Site

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
_PRICE_AT_HALF, _LEAST_PRICE, _MOST_PRICE = 1.75, 0.003, 300.0
_RECHECKS = 3  # times that it scores again, on finding that its choice has an overdue task


class Adaptive(Struct):
    scorer: Scorer
    estimates: Estimates
    shortlist: Shortlist
    keeper: assets.Keeper
    on_assets: int  # the address of its hook, or 0 where there are none
    navigator: networks.Navigator
    on_network: int  # likewise
    searcher: int  # the address of its planner of workflows, or 0
    on_workflows: int
    scans_all: bool
    target: float  # a delay, or 0
    share_over: float  # of tasks that may pass it; 0 if it is a target for the mean


def price_of(beta: float) -> float:
    return min(_PRICE_AT_HALF * beta / max(1 - beta, 1e-9), _MOST_PRICE)


@cache
def shipped_weights() -> Floats:
    weights = json.loads(WEIGHTS_FILE.read_text("utf-8"))
    return np.array([weights[name] for name in Weights.dtype.names or ()])


def new_adaptive(site: Site, settings: Placement, weights: Floats | None = None) -> Adaptive:
    weights, target = shipped_weights() if weights is None else weights, settings.target
    price = max(price_of(settings.beta), _LEAST_PRICE) if target else price_of(settings.beta)
    keeper = assets.new_keeper(site, awake_costs(site))
    is_planning = site.kinds.workflows and len(site.names) <= MAX_PLANNED
    searcher = new_searcher(site, awake_costs(site)) if is_planning else None
    adaptive = Adaptive(
        searcher=searcher.address if searcher else 0,
        on_workflows=search.HOOK.address if searcher else 0,
        scorer=new_scorer(site, weights, price, settings.idle_timeout, keeper.use, keeper.costs),
        keeper=keeper,
        on_assets=assets.HOOK.address if len(keeper.demands) else 0,
        navigator=networks.Navigator(costs=keeper.costs, adds=bool(len(keeper.demands))),
        on_network=networks.HOOK.address if site.network else 0,
        estimates=new_estimates(site),
        shortlist=new_shortlist(site),
        scans_all=len(site.names) <= settings.full_scan_up_to or bool(site.rooms or site.network),
        target=target.seconds if target else 0.0,
        share_over=target.share_over if target else 0.0,
    )
    adaptive.keep(searcher)
    return adaptive


def tuned_weights(trained: Trained) -> Floats:
    return trained.array("weights", shipped_weights().shape, np.float64).clip(-1e3, 1e3)


def choose(fleet: Fleet, task: Task, adaptive: Adaptive) -> int:
    scorer, estimates, shortlist = adaptive.scorer, adaptive.estimates, adaptive.shortlist
    task.estimate = estimate(estimates, task)
    hope(estimates, fleet)
    prepare(scorer, fleet, uncertainty(estimates), estimates.work)
    _tell_keeper(adaptive, fleet, task, assets.BEFORE_CHOICE)
    if adaptive.on_network:
        call(adaptive.on_network, (fleet, task, adaptive.navigator))
    if not adaptive.scans_all:
        draw_up(shortlist, fleet, task)
    best, checked = NONE, NONE
    for _ in range(_RECHECKS + 1):
        lead = BARRED
        if adaptive.scans_all:
            ranks = fleet.pools[task.pool][block(0)] | BARRED
            for first in range(0, len(fleet.slots), WIDE):
                at = block(first)
                ranks = min(ranks, rank(fleet, task, at, score(scorer, fleet, at, task)))
            lead = least(ranks)
        for entry in range(shortlist.count):
            machine = shortlist.machines[entry]
            lead = min(lead, rank(fleet, task, machine, score(scorer, fleet, machine, task)))
        best = any_machine(fleet, task) if lead == BARRED else ranked(lead)
        if best == checked or not refresh(fleet, best):
            break
        checked = best
    note_choice(estimates, fleet, best)
    return best


def placed(fleet: Fleet, task: Task, adaptive: Adaptive) -> None:
    scorer, machine = adaptive.scorer, task.machine
    _count_tasks(adaptive, fleet, machine)
    # A queued task's end is not on record, but it is no earlier than this.
    seated = (
        fleet.slot_free[machine]
        if fleet.has_rooms and not fleet.room.hosts[machine].is_full
        else fleet.now
    )
    end = fleet.due[task.slot] if task.slot != NONE else expected_end(fleet, task, seated)
    scorer.busy_until[machine] = max(scorer.busy_until[machine], _planned_until(fleet, task, end))
    scorer.heat[machine] += 0.05 * ((scorer.use[machine] >= 1) - scorer.heat[machine])
    scorer.service += max(1 / fleet.placed, 0.002) * (task.upload + task.run - scorer.service)
    if not adaptive.scans_all:
        note_recent(adaptive.shortlist, fleet, machine)
    _tell_keeper(adaptive, fleet, task, assets.AFTER_CHOICE)


def plan(fleet: Fleet, run: int, adaptive: Adaptive) -> int:
    if not adaptive.searcher:
        return 0
    noise = uncertainty(adaptive.estimates)  # which is about the σ of a lognormal one
    return call(
        adaptive.on_workflows, (fleet, run, adaptive.searcher, adaptive.scorer.price, noise)
    )


def uploaded(fleet: Fleet, task: Task, adaptive: Adaptive) -> None:
    note_upload(adaptive.estimates, fleet, task)


def finished(fleet: Fleet, task: Task, adaptive: Adaptive) -> None:
    scorer, machine = adaptive.scorer, task.machine
    _count_tasks(adaptive, fleet, machine)
    if fleet.tasks[machine] <= fleet.slots[machine]:
        first, until = fleet.machines[machine].first_slot, fleet.now
        for slot in range(first, first + fleet.slots[machine] * (fleet.tasks[machine] > 0)):
            until = max(until, fleet.due[slot] if fleet.holder[slot] != NONE else 0.0)
        scorer.busy_until[machine] = until
    if task.outcome == FINISHED:
        note_run(adaptive.estimates, fleet, task)
    if adaptive.target and (task.outcome != LOST):
        _steer(adaptive, fleet, task)
    _tell_keeper(adaptive, fleet, task, assets.AFTER_END)


@helper
def _tell_keeper(adaptive: Adaptive, fleet: Fleet, task: Task, what: int) -> None:
    if adaptive.on_assets:
        adaptive.keeper.price = adaptive.scorer.price
        call(adaptive.on_assets, (fleet, task, adaptive.keeper, what))


@helper
def _planned_until(fleet: Fleet, task: Task, end: float) -> float:
    first = fleet.machines[task.machine].first_slot
    for slot in range(first, first + fleet.slots[task.machine] * (task.slot == NONE)):
        end = max(end, fleet.plan[slot])
    return end


@helper
def _count_tasks(adaptive: Adaptive, fleet: Fleet, machine: int) -> None:
    adaptive.scorer.use[machine] = fleet.claimed[machine] / fleet.slots[machine]
    if fleet.tasks[machine] >= fleet.slots[machine]:
        first, rate = fleet.machines[machine].first_slot, 0.0
        for slot in range(first, first + fleet.slots[machine]):
            run = fleet.tickets[fleet.holder[slot]].run
            rate += 1 / max(
                max(run, fleet.now - (fleet.due[slot] - run)), 1e-9
            )  # or its age, if more
        adaptive.scorer.turnover[machine] = fleet.slots[machine] / rate
    if not adaptive.scans_all:
        note_tasks(adaptive.shortlist, fleet, machine)


@helper
def _steer(adaptive: Adaptive, fleet: Fleet, task: Task) -> None:
    """Raise the price while the target is met, and lower it while it is missed.

    The steps cancel just where the target holds, so over a long run it does, whatever the load.
    """
    delay = fleet.now + task.reply - task.arrival
    if adaptive.share_over:
        slack = 0.2 * (1 - (delay > adaptive.target) / adaptive.share_over)
        slack *= 0.05 / max(adaptive.share_over, 0.05)
    else:
        slack = max(1 - delay / adaptive.target, -20.0)
    price = adaptive.scorer.price * math.exp(0.02 * slack)
    adaptive.scorer.price = min(max(price, _LEAST_PRICE), _MOST_PRICE)


POLICY = HEURISTICS["adaptive"] = Policy(
    "adaptive",
    Hook(choose),
    lambda site, settings, _: new_adaptive(site, settings),
    placed=Hook(placed),
    finished=Hook(finished),
    uploaded=Hook(uploaded),
    goes_next=Hook(assets.goes_next),
    plans=Hook(plan),
    rehearses=True,
)
