"""What each machine's memory holds, and the rule by which idle assets make room.

The simulated world changes it, and policies may read it, since a real machine would tell them all of it.
"""

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.compiled.queues import EMPTY, NONE, push, remove
from fogline.compiled.structs import Floats, Ints, Row, Rows, Small, Struct, rows


class Copy(Row):
    """One asset on one machine."""

    since: float  # when its load began
    users: Small  # tasks that have started with it
    wanted: Small  # tasks that are placed there and need it, started or not
    next: Small  # among the machine's idle copies
    previous: Small
    mark: Small  # scratch space
    is_held: bool  # loaded, or being loaded
    is_unused: bool  # it was loaded ahead, and no task has started with it
    is_new: bool  # no task has finished with it yet


class Memory(Row):
    """One machine's, in bytes. Its queue has the idle copies, the least recently used first."""

    capacity: float
    used: float
    idle: float  # the idle copies' part of that
    head: Small
    tail: Small
    last_urgent: Small


class Holdings(Struct):
    sizes: Floats  # for each asset
    changes: Ints  # how often it has been loaded or evicted anywhere
    memories: Rows[Memory]
    copies: Rows[Copy]  # asset by asset, with one for each machine


def new_holdings(capacities: Floats, sizes: Floats) -> Holdings:
    return Holdings(
        sizes=sizes,
        changes=np.zeros(len(sizes), np.int64),
        memories=rows(Memory, len(capacities), capacity=capacities, **EMPTY),
        copies=rows(Copy, len(sizes) * len(capacities)),
    )


@helper
def number_of(holdings: Holdings, machine: int, asset: int) -> int:
    return asset * len(holdings.memories) + machine


@helper
def asset_of(holdings: Holdings, copy: int) -> int:
    return copy // len(holdings.memories)


@helper
def copy_on(holdings: Holdings, machine: int, asset: int) -> Copy:
    return holdings.copies[number_of(holdings, machine, asset)]


@helper
def size_of(holdings: Holdings, asset: int) -> float:
    return 0.0 if asset == NONE else holdings.sizes[asset]


@helper
def fits(holdings: Holdings, machine: int, asset: int, own: float) -> bool:
    """Whether a task's own bytes and its asset would fit, with every other idle asset evicted."""
    memory, is_in_use = holdings.memories[machine], False
    if asset != NONE:
        is_in_use = copy_on(holdings, machine, asset).users > 0
    needed = own + (0.0 if is_in_use else size_of(holdings, asset))
    return needed <= memory.capacity - memory.used + memory.idle


@routine
def take(holdings: Holdings, machine: int, asset: int, own: float, now: float) -> bool:
    """Take the memory for a task that fits. Gives whether its asset has to be loaded."""
    memory, is_missing = holdings.memories[machine], False
    memory.used += own
    if asset != NONE:
        copy = copy_on(holdings, machine, asset)
        is_missing = not copy.is_held
        if is_missing:
            copy.is_held, copy.is_new, copy.since = True, True, now
            memory.used += holdings.sizes[asset]
            holdings.changes[asset] += 1
        elif not copy.users:
            remove(holdings.copies, memory, number_of(holdings, machine, asset))
            memory.idle -= holdings.sizes[asset]
        copy.users += 1
    while memory.used > memory.capacity:
        evict(holdings, memory, memory.head)
    return is_missing


@routine
def give_back(holdings: Holdings, machine: int, asset: int, own: float) -> None:
    memory = holdings.memories[machine]
    memory.used -= own
    if asset != NONE:
        copy = copy_on(holdings, machine, asset)
        copy.users -= 1
        if not copy.users:
            push(holdings.copies, memory, number_of(holdings, machine, asset), False)
            memory.idle += holdings.sizes[asset]


@routine
def can_spare(holdings: Holdings, machine: int, size: float, evicts: bool) -> bool:
    """Whether so many bytes can be had without evicting an asset that a placed task needs."""
    memory = holdings.memories[machine]
    free, number = memory.capacity - memory.used, memory.head
    while free < size and number != NONE:
        copy, evicted = holdings.copies[number], number
        number = copy.next
        if not copy.wanted:
            free += holdings.sizes[asset_of(holdings, evicted)]
            if evicts:
                evict(holdings, memory, evicted)
    return free >= size


@routine
def empty(holdings: Holdings, machine: int) -> None:
    """For a machine that has no task."""
    memory = holdings.memories[machine]
    while memory.head != NONE:
        evict(holdings, memory, memory.head)


@helper
def evict(holdings: Holdings, memory: Memory, number: int) -> None:
    """For a copy that is idle."""
    asset = asset_of(holdings, number)
    remove(holdings.copies, memory, number)
    holdings.copies[number].is_held = False
    holdings.changes[asset] += 1
    memory.used -= holdings.sizes[asset]
    memory.idle -= holdings.sizes[asset]
