"""What an agent that places tasks is shown, and which of its actions are allowed."""

import numpy as np

from fogline.compiled.functions import helper, kernel, routine
from fogline.compiled.lanes import WIDE, as_bits, block, lowest_bit
from fogline.compiled.structs import Flags, Singles
from fogline.placement.fleet import BARRED, Fleet, Task
from fogline.placement.forecast import (
    crossing_time,
    delay_range,
    is_awake,
    least_delay,
    least_wait,
    refresh,
    upload_time,
)
from fogline.placement.foresight import free_memory, holds

PAPER, RICH = 2, 6  # numbers for each machine
FOR_ROOMS = 3  # more of them in a rich observation, where tasks need assets or memory
SIDES = ["offload", "run here"]  # the last actions, where devices can run tasks
FOR_SIDES = 3  # numbers at the end of an observation there
LONGEST_WAIT = 1e9


@helper
def width_of(fleet: Fleet, is_rich: bool) -> int:
    """The numbers for each machine."""
    return (
        RICH + FOR_ROOMS * (fleet.has_rooms and fleet.room.memory_steps[0] > 0)
        if is_rich
        else PAPER
    )


@helper
def allowed_from(mask: Flags, action: int) -> int:
    """An action that its mask forbids stands for the next one that it allows."""
    while not mask[action]:
        action = action + 1 if action + 1 < len(mask) else 0
    return action


@routine
def observe(
    fleet: Fleet, task: Task, seen: Singles, mask: Flags, is_rich: bool, is_side: bool
) -> None:
    """`is_side` says that the question is whether the task's device keeps it."""
    count, waits, tasks, slots = len(fleet.slots), fleet.scores, fleet.tasks, fleet.slots
    for first in range(0, count, WIDE):
        full = as_bits(slots[block(first)] <= tasks[block(first)])
        full &= (1 << min(count - first, WIDE)) - 1
        while full:
            refresh(fleet, first + lowest_bit(full))
            full &= full - 1
        waits[block(first)] = min(least_wait(fleet, block(first)), LONGEST_WAIT)
    members = fleet.pools[task.pool]
    for machine in range(count):
        mask[machine] = members[machine] != BARRED
    if is_rich:
        _describe_richly(fleet, task, seen, mask)
    else:
        for machine in range(count):  # Eq 9
            seen[PAPER * machine] = min(
                waits[machine] + crossing_time(fleet, machine, task), LONGEST_WAIT
            )
            seen[PAPER * machine + 1] = min(tasks[machine], slots[machine])
    if len(mask) > count:
        for action in range(len(mask)):
            mask[action] = is_side if action >= count else mask[action] and not is_side
        here = min(fleet.local_delay, LONGEST_WAIT) * is_side
        away = min(fleet.uplink_delay, LONGEST_WAIT) * is_side
        at, unit = len(seen) - FOR_SIDES, here + away + 1e-9 if is_rich else 1.0
        seen[at], seen[at + 1], seen[at + 2] = is_side, here / unit, away / unit


@helper
def _describe_richly(fleet: Fleet, task: Task, seen: Singles, mask: Flags) -> None:
    unit = min(max(delay_range(fleet, task)[0], 1e-9), LONGEST_WAIT)
    width = width_of(fleet, True)
    for machine in range(len(fleet.slots) * (width > RICH)):
        at, load, memory = width * machine + RICH, fleet.load[machine], fleet.memory[machine]
        seen[at], seen[at + 1] = holds(fleet, machine, task.asset), load / (load + unit)
        seen[at + 2] = free_memory(fleet, machine) / memory if memory < np.inf else 1.0
    for machine in range(len(fleet.slots)):
        at, wait, upload = width * machine, fleet.scores[machine], upload_time(fleet, machine, task)
        seen[at] = min(unit / max(least_delay(fleet, machine, task), 1e-9), 1.0)
        seen[at + 1], seen[at + 2] = wait / (wait + unit), upload / (upload + unit)
        seen[at + 3] = min(fleet.claimed[machine] / fleet.slots[machine], 1.0)
        seen[at + 4], seen[at + 5] = is_awake(fleet, machine), mask[machine]


@kernel
def look(
    fleet: Fleet, task: Task, seen: Singles, mask: Flags, is_rich: bool, is_side: bool
) -> None:
    observe(fleet, task, seen, mask, is_rich, is_side)
