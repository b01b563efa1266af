"""When a task would finish on a machine, from what is known now.

Where the declared figures are exact, so is the forecast. A task that is overdue is expected to
run as long again as it has so far.
"""

import numpy as np

from fogline.compiled.functions import helper, pick, routine
from fogline.compiled.lanes import WIDE, bits, block, least
from fogline.compiled.queues import first_ordinary
from fogline.placement.fleet import BARRED, NONE, Fleet, Task

# After a surprise, so many queued tasks are planned again one by one, and the work of the rest
# is spread evenly over the slots. That keeps the cost of a task flat however long queues get.
PLANNED = 16
NEVER = 1e9  # the wait at a machine that would reject a task


@helper
def run_start(reserved: bool, ready: float, upload: float, seated: float) -> float:
    """The two link models: whether the upload waits for a slot."""
    if reserved:
        return max(ready, seated) + upload
    return max(ready + upload, seated)


@helper
def expected_end(fleet: Fleet, task: Task, seated: float) -> float:
    end = run_start(fleet.reserved, task.upload_from, task.upload, seated) + task.run
    return max(min(end, task.deadline), seated) if fleet.drops else end


@helper
def drop_time(fleet: Fleet, task: Task) -> float:
    return task.deadline if fleet.drops else np.inf


@helper
def slot_time(fleet: Fleet, task: Task) -> float:
    return task.run + task.upload if fleet.reserved else task.run


@helper
def is_awake(fleet: Fleet, machine: int) -> bool:
    return fleet.now <= fleet.sleeps_at[machine]


@helper
def upload_from(fleet: Fleet, machine: int, is_urgent: bool) -> float:
    """When a machine could be up, with its link free."""
    link_free = fleet.urgent_link_free if is_urgent else fleet.link_free
    if not fleet.boots:  # a sleeping machine is then as good as an idle one, and scans are faster
        return max(fleet.now, link_free[machine])
    if_awake, if_asleep = max(fleet.now, link_free[machine]), fleet.now + fleet.boot[machine]
    return pick(is_awake(fleet, machine), if_awake, if_asleep)


# The parts of a delay. They change nothing, so each serves a whole block of machines as well as one.


@helper
def link_from(fleet: Fleet, machine: int, task: Task) -> float:
    """When the task's upload could begin."""
    return upload_from(fleet, machine, task.is_urgent)


@helper
def slot_from(fleet: Fleet, machine: int, task: Task) -> float:
    """When it could have a slot."""
    return (fleet.urgent_slot_free if task.is_urgent else fleet.slot_free)[machine]


@helper
def upload_time(fleet: Fleet, machine: int, task: Task) -> float:
    crossing = task.size * fleet.seconds_per_byte[machine]
    return crossing if fleet.is_simple else crossing + fleet.lead[machine]


@helper
def run_time(fleet: Fleet, machine: int, task: Task) -> float:
    """With the load of its asset, which holds the slot too."""
    alone = task.estimate * fleet.slowness[machine]
    return alone if fleet.is_simple else alone * fleet.stretch[machine] + fleet.load[machine]


@helper
def reply_time(fleet: Fleet, machine: int, task: Task) -> float:
    return fleet.latency[machine] + task.result_size * fleet.reply_per_byte[machine]


@helper
def start_time(fleet: Fleet, machine: int, task: Task) -> float:
    upload, ready = upload_time(fleet, machine, task), link_from(fleet, machine, task)
    return run_start(fleet.reserved, ready, upload, slot_from(fleet, machine, task))


@helper
def least_delay(fleet: Fleet, machine: int, task: Task) -> float:
    """The predicted delay, unless the machine has an overdue task, and then a lower bound."""
    start = start_time(fleet, machine, task)
    if not fleet.is_simple:
        start = start + reply_time(fleet, machine, task)
    return start - fleet.now + run_time(fleet, machine, task)


@helper
def least_wait(fleet: Fleet, machine: int) -> float:
    """Likewise, the time until a machine is up and has both its link and a slot free."""
    return max(upload_from(fleet, machine, False), fleet.slot_free[machine]) - fleet.now


@routine
def delay_range(fleet: Fleet, task: Task) -> tuple[float, float]:
    """The least and the greatest `least_delay` among the machines that may take a task."""
    members = fleet.pools[task.pool]
    shortest = longest = members[block(0)] | BARRED
    for first in range(0, len(fleet.slots), WIDE):  # floats from zero up are ordered as their bits
        is_member = members[block(first)] <= len(fleet.slots)
        delays = bits(least_delay(fleet, block(first), task))
        shortest = min(shortest, pick(is_member, delays, BARRED))
        longest = min(longest, pick(is_member, delays ^ BARRED, BARRED))
    low, high = np.int64(least(shortest)), np.int64(least(longest) ^ BARRED)
    return low.view(np.float64) if low != BARRED else np.inf, high.view(np.float64)


@helper
def predicted_delay(fleet: Fleet, machine: int, task: Task) -> float:
    """Eq 3: waiting, uploading and running."""
    refresh(fleet, machine)
    return least_delay(fleet, machine, task)


@helper
def predicted_wait(fleet: Fleet, machine: int) -> float:
    """T_w in the offloading paper."""
    refresh(fleet, machine)
    return least_wait(fleet, machine)


@helper
def crossing_time(fleet: Fleet, machine: int, task: Task) -> float:
    """In a network, that of the input and the answer. The paper's agents are shown it as a wait."""
    return (
        upload_time(fleet, machine, task) + reply_time(fleet, machine, task)
        if fleet.places
        else 0.0
    )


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
    if fleet.has_rooms:
        row.replan_at = np.inf
        return
    first_due = soonest = np.inf
    for slot in range(row.first_slot, row.first_slot + slots):
        first_due, end = min(first_due, fleet.due[slot]), slot_end(fleet, slot)
        fleet.plan[slot], soonest = end, min(soonest, end)
    row.replan_at, fleet.slot_free[machine] = first_due, soonest
    ticket, unplanned = row.head, row.queued_work
    for _ in range(PLANNED):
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


@routine
def look_past_waiters(fleet: Fleet) -> None:
    """Before an urgent task is placed: when each link and slot would be its, ahead of the rest."""
    for machine in range(len(fleet.slots)):
        row, link_free, slot_free = fleet.machines[machine], np.inf, np.inf
        slots, waiter = fleet.slots[machine], first_ordinary(fleet.tickets, row)
        for slot in range(row.first_slot, row.first_slot + slots * (fleet.tasks[machine] > 0)):
            if fleet.holder[slot] != NONE:
                task = fleet.tickets[fleet.holder[slot]]
                waits = can_be_passed(fleet, task)
                link_free = min(link_free, task.upload_from if waits else np.inf)
                slot_free = min(slot_free, fleet.now if waits else slot_end(fleet, slot))
        if waiter != NONE and can_be_passed(fleet, fleet.tickets[waiter]):
            link_free = min(link_free, fleet.tickets[waiter].upload_from)
        slot_free += row.urgent_work / slots * (row.last_urgent != NONE)
        refresh(fleet, machine)
        passes_none = waiter == NONE and link_free == np.inf
        fleet.urgent_link_free[machine] = min(link_free, fleet.link_free[machine])
        fleet.urgent_slot_free[machine] = min(
            np.inf if passes_none else slot_free, fleet.slot_free[machine]
        )


@helper
def can_be_passed(fleet: Fleet, task: Task) -> bool:
    """Whether an urgent task would be uploaded before it."""
    return not (task.is_urgent or task.has_started) and task.upload_from > fleet.now


@helper
def slot_end(fleet: Fleet, slot: int) -> float:
    if fleet.due[slot] >= fleet.now:
        return fleet.due[slot]
    holder = fleet.tickets[fleet.holder[slot]]
    started = fleet.due[slot] - holder.run
    return max(min(2 * fleet.now - started, drop_time(fleet, holder)), fleet.now)
