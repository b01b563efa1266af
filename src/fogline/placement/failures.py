"""The part of the placement core that hears of machines failing and coming back.

A failed machine's tasks become unplaced, as do tasks that no machine can take for now. After each
such event the driver places them again, oldest first.
"""

import numpy as np

from fogline.compiled.functions import call, helper, routine
from fogline.compiled.queues import push, remove
from fogline.placement.core import Hooks, count_awake
from fogline.placement.fleet import BARRED, LOST, NONE, Fleet


@routine
def evict(fleet: Fleet, policy: Hooks, now: float, machine: int) -> None:
    row, fleet.now, fleet.tasks[machine] = fleet.machines[machine], now, 0
    first, end = row.first_slot, row.first_slot + fleet.slots[machine]
    while True:  # those in slots came first, so they go first, in order
        oldest, since = NONE, np.inf
        for slot in range(first, end):
            if fleet.holder[slot] != NONE and fleet.tickets[fleet.holder[slot]].offered < since:
                oldest, since = slot, fleet.tickets[fleet.holder[slot]].offered
        ticket = row.head if oldest == NONE else fleet.holder[oldest]
        if ticket == NONE:
            break
        if oldest == NONE:
            remove(fleet.tickets, row, ticket)
        fleet.tickets[ticket].outcome = LOST
        if policy.finished:
            call(policy.finished, (fleet, fleet.tickets[ticket], policy.state))
        add_unplaced(fleet, ticket)
        if oldest != NONE:
            fleet.holder[oldest] = NONE
    for slot in range(first, end):
        fleet.free_slots[slot] = slot
    count_awake(fleet, machine)
    fleet.sleeps_at[machine], row.replan_at = -np.inf, np.inf
    fleet.link_free[machine] = fleet.slot_free[machine] = now
    set_open(fleet, machine, False)


@routine
def readmit(fleet: Fleet, now: float, machine: int) -> None:
    """A machine is back: asleep, unless it is always on."""
    fleet.now = now
    count_awake(fleet, machine)
    if fleet.machines[machine].idle_timeout == np.inf:
        fleet.sleeps_at[machine] = np.inf
    set_open(fleet, machine, True)


@helper
def add_unplaced(fleet: Fleet, ticket: int) -> None:
    fleet.tickets[ticket].machine = NONE
    fleet.unplaced_count += 1
    push(fleet.tickets, fleet.unplaced[0], ticket, False)


@helper
def remove_unplaced(fleet: Fleet, ticket: int) -> None:
    fleet.unplaced_count -= 1
    remove(fleet.tickets, fleet.unplaced[0], ticket)


@helper
def set_open(fleet: Fleet, machine: int, is_open: bool) -> None:
    """Whether policies may choose a machine."""
    for pool in range(len(fleet.pool_size)):
        if fleet.takes[pool, machine]:
            fleet.pools[pool, machine], count = machine if is_open else BARRED, 0
            for member in range(len(fleet.slots)):
                fleet.members[pool, count] = member
                count += fleet.pools[pool, member] != BARRED
            fleet.pool_size[pool] = count
