"""What `adaptive` adds to each machine's score in a network, beyond the task's own delay."""

import numpy as np

from fogline.compiled.functions import Hook, helper, widened
from fogline.compiled.structs import Floats, Struct
from fogline.placement.fleet import NONE, Fleet, Task, may_take
from fogline.placement.forecast import least_delay, reply_time
from fogline.placement.handovers import chance_of_leaving, likely_next
from fogline.placement.places import Places, places_at
from fogline.placement.transit import fetch_of, is_fetched, seconds_back, sweep
from fogline.routes import INWARD


class Navigator(Struct):
    costs: Floats  # the keeper's, which it adds to
    adds: bool  # whether the keeper has filled them

    # These come from `benchmarks/networks.py tune`.
    harm: float = 1.6  # the weight of what a transfer costs others
    sharing: float = 0.37  # and of what a run costs others on a shared processor


_LOSS = 20.0  # a task that is lost at a handover counts as so many times its delay


def _weigh(fleet: Fleet, task: Task, navigator: Navigator) -> int:
    places, costs = places_at(fleet.places), navigator.costs
    for machine in range(len(fleet.slots)):
        costs[machine] = costs[machine] * navigator.adds + navigator.harm * places.harm[machine]
        if fleet.has_rooms and fleet.room.hosts[machine].is_shared:
            crowd = max(fleet.claimed[machine] + task.slots - fleet.slots[machine], 0) > 0
            held_up = crowd * fleet.claimed[machine] / fleet.slots[machine]
            costs[machine] += navigator.sharing * held_up * task.estimate * fleet.slowness[machine]
    if places.moves:
        _weigh_handover(fleet, task, places, costs)
    if is_fetched(places, task.asset):
        _credit_fetch(fleet, task, places, navigator)
    return 0


@helper
def _weigh_handover(fleet: Fleet, task: Task, places: Places, costs: Floats) -> None:
    """The device may have moved on when the run ends. Its answer is then lost, or goes to its next cell."""
    following, share = likely_next(places)
    if not places.fails_at_handover:
        if following == NONE:
            return
        sweep(places, widened(following), widened(INWARD))
    for machine in range(len(fleet.slots)):
        delay, reply = least_delay(fleet, machine, task), reply_time(fleet, machine, task)
        chance = chance_of_leaving(places, fleet.now, delay - reply)
        if places.fails_at_handover:
            costs[machine] += chance * _LOSS * delay
        else:
            costs[machine] += (
                chance * share * (seconds_back(places, machine, 8 * task.result_size) - reply)
            )


@helper
def _credit_fetch(fleet: Fleet, task: Task, places: Places, navigator: Navigator) -> None:
    """No one task gains enough by a fetch to pay for it, so what those before it have lost counts too.

    That is the rule for renting or buying, which never costs more than twice the best choice.
    """
    usual, best, least = np.inf, NONE, np.inf
    for machine in range(len(fleet.slots)):
        if may_take(fleet, machine, task):
            delay = least_delay(fleet, machine, task)
            usual = min(usual, delay)
            if delay - places.fetch[machine] < least:
                best, least = machine, delay - places.fetch[machine]
    if best != NONE and places.fetch[best]:
        fetch = fetch_of(places, task.asset, best, places.device)
        fetch.regret += usual - least
        navigator.costs[best] -= fetch.regret


HOOK = Hook(_weigh)
