"""The part of the placement core that hears of machines failing and coming back.

A failed machine's tasks become homeless, as do tasks that no machine can take for now. After each
such event the driver takes the homeless and places them again, oldest first.
"""

import numpy as np

from fogline.compiled.functions import call, helper, routine
from fogline.placement.core import Hooks, count_awake
from fogline.placement.fleet import BARRED, LOST, NONE, Fleet


@routine
def evict(fleet: Fleet, policy: Hooks, now: float, machine: int) -> None:
    fleet.now = now
    row = fleet.machines[machine]
    first, end = row.first_slot, row.first_slot + fleet.slots[machine]
    fleet.tasks[machine] = 0
    while True:  # those in slots came first, so they go first, in order
        oldest = NONE
        for slot in range(first, end):
            if fleet.holder[slot] != NONE and (
                oldest == NONE
                or fleet.tickets[fleet.holder[slot]].arrival
                < fleet.tickets[fleet.holder[oldest]].arrival
            ):
                oldest = slot
        if oldest == NONE:
            break
        _lose(fleet, policy, fleet.holder[oldest])
        fleet.holder[oldest] = NONE
    while row.head != NONE:
        ticket, row.head = row.head, fleet.tickets[row.head].next
        _lose(fleet, policy, ticket)
    for slot in range(first, end):
        fleet.free_slots[slot] = slot
    count_awake(fleet, machine)
    fleet.sleeps_at[machine], row.replan_at = -np.inf, np.inf
    fleet.link_free[machine] = fleet.slot_free[machine] = now
    _set_open(fleet, machine, False)


@routine
def readmit(fleet: Fleet, now: float, machine: int) -> None:
    """A machine is back: asleep, unless it is always on."""
    fleet.now = now
    count_awake(fleet, machine)
    if fleet.machines[machine].idle_timeout == np.inf:
        fleet.sleeps_at[machine] = np.inf
    _set_open(fleet, machine, True)


@helper
def add_homeless(fleet: Fleet, ticket: int) -> None:
    task = fleet.tickets[ticket]
    task.machine = task.slot = task.next = NONE
    if fleet.homeless == NONE:
        fleet.homeless = ticket
    else:
        fleet.tickets[fleet.last_homeless].next = ticket
    fleet.last_homeless = ticket


@helper
def take_homeless(fleet: Fleet) -> int:
    """The first of them; each one's `next` is the one after it."""
    first, fleet.homeless = fleet.homeless, NONE
    return first


@helper
def _lose(fleet: Fleet, policy: Hooks, ticket: int) -> None:
    task = fleet.tickets[ticket]
    task.outcome = LOST
    if policy.finished:
        call(policy.finished, (fleet, task, policy.state))
    add_homeless(fleet, ticket)


@helper
def _set_open(fleet: Fleet, machine: int, is_open: bool) -> None:
    for pool in range(len(fleet.pool_size)):
        if fleet.takes[pool, machine]:
            fleet.pools[pool, machine], count = machine if is_open else BARRED, 0
            for member in range(len(fleet.slots)):
                fleet.members[pool, count] = member
                count += fleet.pools[pool, member] != BARRED
            fleet.pool_size[pool] = count
