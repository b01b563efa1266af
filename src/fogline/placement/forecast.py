"""When a task would finish on a machine, from what is known now.

Where the declared figures are exact, so is the forecast. A task that is overdue is expected to
run as long again as it has so far.
"""

import numpy as np

from fogline.compiled.functions import helper, pick, routine
from fogline.placement.fleet import NONE, Fleet, Task

# After a surprise, so many queued tasks are planned again one by one, and the work of the rest
# is spread evenly over the slots. That keeps the cost of a task flat however long queues get.
_REPLANNED = 16


@helper
def run_start(reserved: bool, upload_from: float, upload: float, slot_from: float) -> float:
    """The two link models: whether the upload waits for a slot."""
    if reserved:
        return max(upload_from, slot_from) + upload
    return max(upload_from + upload, slot_from)


@helper
def expected_end(fleet: Fleet, task: Task, slot_from: float) -> float:
    end = run_start(fleet.reserved, task.upload_from, task.upload, slot_from) + task.run
    return max(min(end, task.drop_at), slot_from) if fleet.drops else end


@helper
def slot_time(fleet: Fleet, task: Task) -> float:
    return task.run + task.upload if fleet.reserved else task.run


@helper
def is_awake(fleet: Fleet, machine: int) -> bool:
    return fleet.now <= fleet.sleeps_at[machine]


@helper
def upload_from(fleet: Fleet, machine: int) -> float:
    """When a machine could be up, with its link free."""
    if not fleet.boots:  # a sleeping machine is then as good as an idle one, and scans are faster
        return max(fleet.now, fleet.link_free[machine])
    if_awake, if_asleep = max(fleet.now, fleet.link_free[machine]), fleet.now + fleet.boot[machine]
    return pick(is_awake(fleet, machine), if_awake, if_asleep)


@helper
def least_delay(fleet: Fleet, machine: int, task: Task) -> float:
    """The predicted delay, unless the machine has an overdue task, and then a lower bound.

    It changes nothing, so it serves a whole block of machines as well as one.
    """
    upload = task.size * fleet.seconds_per_byte[machine]
    start = run_start(fleet.reserved, upload_from(fleet, machine), upload, fleet.slot_free[machine])
    if fleet.replies:
        start = start + fleet.latency[machine] + task.result_size * fleet.seconds_per_byte[machine]
    return start - fleet.now + task.estimate * fleet.slowness[machine]


@helper
def predicted_delay(fleet: Fleet, machine: int, task: Task) -> float:
    """Eq 3: waiting, uploading and running."""
    refresh(fleet, machine)
    return least_delay(fleet, machine, task)


@helper
def predicted_wait(fleet: Fleet, machine: int) -> float:
    """T_w: the time until a machine is up and has both its link and a slot free."""
    refresh(fleet, machine)
    return max(upload_from(fleet, machine), fleet.slot_free[machine]) - fleet.now


@helper
def is_stale(fleet: Fleet, machine: int) -> bool:
    return fleet.machines[machine].replan_at < fleet.now


@helper
def refresh(fleet: Fleet, machine: int) -> bool:
    """Plan a full machine again if one of its tasks is overdue, and say whether it was."""
    was_stale = is_stale(fleet, machine)
    if was_stale:
        replan(fleet, machine)
    return was_stale


@helper
def note_first_due(fleet: Fleet, machine: int) -> None:
    row, soonest = fleet.machines[machine], np.inf
    for slot in range(row.first_slot, row.first_slot + fleet.slots[machine]):
        soonest = min(soonest, fleet.due[slot])
    row.replan_at = soonest


@routine
def replan(fleet: Fleet, machine: int) -> None:
    """Work out when a full machine's slots will be free, from its running and queued tasks."""
    row, slots = fleet.machines[machine], fleet.slots[machine]
    first_due = soonest = np.inf
    for slot in range(row.first_slot, row.first_slot + slots):
        end = fleet.due[slot]
        first_due = min(first_due, end)
        if end < fleet.now:
            holder = fleet.tickets[fleet.holder[slot]]
            started = end - holder.run
            end = max(min(2 * fleet.now - started, holder.drop_at), fleet.now)
        fleet.plan[slot], soonest = end, min(soonest, end)
    row.replan_at, fleet.slot_free[machine] = first_due, soonest
    ticket, unplanned = row.head, row.queued_work
    for _ in range(_REPLANNED):
        if ticket == NONE:
            return
        task = fleet.tickets[ticket]
        add_to_plan(fleet, task)
        ticket, unplanned = task.next, unplanned - slot_time(fleet, task)
    if ticket != NONE:
        for slot in range(row.first_slot, row.first_slot + slots):
            fleet.plan[slot] += unplanned / slots
        fleet.slot_free[machine] += unplanned / slots


@helper
def add_to_plan(fleet: Fleet, task: Task) -> None:
    """A queued task will take whichever of its machine's slots is free first."""
    machine, plan = task.machine, fleet.plan
    first = taken = fleet.machines[machine].first_slot
    soonest, second = plan[first], np.inf
    for slot in range(first + 1, first + fleet.slots[machine]):
        taken = pick(plan[slot] < soonest, slot, taken)
        soonest, second = min(soonest, plan[slot]), min(second, max(soonest, plan[slot]))
    plan[taken] = expected_end(fleet, task, soonest)
    fleet.slot_free[machine] = min(second, plan[taken])
