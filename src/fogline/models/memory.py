"""Machines at which a task waits for its slots and its memory, and then for its asset to load.

Nothing here happens by itself, so it has no agenda: the engine asks who may start.
"""

import numpy as np

from fogline.compiled.functions import helper
from fogline.compiled.queues import EMPTY, NONE, push, remove
from fogline.compiled.structs import Flags, Floats, Ints, Row, Rows, Small, Struct, Tiny, rows
from fogline.holdings import Holdings, can_spare, copy_on, fits, give_back, number_of, take

OUTSIDE, WAITING, INSIDE = range(3)


class Need(Row):
    """What the task that holds the same ticket needs of a machine."""

    memory: float
    load: float  # the seconds that its asset would take
    passed_at: float  # when a later task first started before it, or infinity
    asset: Small
    slots: Small
    next: Small
    previous: Small
    place: Tiny  # OUTSIDE, WAITING or INSIDE


class Door(Row):
    """A machine's slots, and its queue of the tasks whose inputs are there."""

    slots: int
    taken: int  # under processor sharing this may pass `slots`
    busy: float  # slot-seconds, up to `since`
    since: float
    head: Small
    tail: Small
    last_urgent: Small
    is_shared: bool
    is_down: bool


class Memories(Struct):
    holdings: Holdings
    doors: Rows[Door]
    needs: Rows[Need]
    loads: Floats  # the seconds that each asset takes, unless a task has its own figure
    ready_at: Floats  # when each copy is loaded


def new_memories(holdings: Holdings, slots: Ints, is_shared: Flags, loads: Floats) -> Memories:
    return Memories(
        holdings=holdings,
        doors=rows(Door, len(slots), slots=slots, is_shared=is_shared, **EMPTY),
        needs=rows(Need, 0),
        loads=loads,
        ready_at=np.zeros(len(holdings.copies)),
    )


@helper
def enqueue(memories: Memories, machine: int, ticket: int, is_urgent: bool) -> None:
    memories.needs[ticket].place, memories.needs[ticket].passed_at = WAITING, np.inf
    push(memories.needs, memories.doors[machine], ticket, is_urgent)


@helper
def await_load(memories: Memories, machine: int, ticket: int, now: float) -> tuple[float, bool]:
    """For how long a task's asset is still being loaded ahead, and whether it is the first to wait."""
    if memories.needs[ticket].asset == NONE:
        return 0.0, False
    number = number_of(memories.holdings, machine, memories.needs[ticket].asset)
    copy, left = memories.holdings.copies[number], memories.ready_at[number] - now
    if not copy.is_held or copy.users or left <= 0:
        return 0.0, False
    is_first, copy.is_unused = copy.is_unused, False
    return left, is_first


@helper
def has_room(memories: Memories, machine: int, ticket: int) -> bool:
    door, need = memories.doors[machine], memories.needs[ticket]
    has_slots = door.is_shared or door.taken + need.slots <= door.slots
    return has_slots and fits(memories.holdings, machine, need.asset, need.memory)


@helper
def let_in(memories: Memories, machine: int, ticket: int, now: float) -> tuple[float, bool]:
    """For a task that has room. Gives when its asset is loaded, and whether its start is cold.

    So it is if it begins a load, or is the first to wait for one that was begun ahead.
    """
    door, need, passed = (
        memories.doors[machine],
        memories.needs[ticket],
        memories.doors[machine].head,
    )
    while passed != ticket:
        memories.needs[passed].passed_at = min(memories.needs[passed].passed_at, now)
        passed = memories.needs[passed].next
    remove(memories.needs, door, ticket)
    count_up(door, now)
    door.taken, need.place = door.taken + need.slots, INSIDE
    is_cold = take(memories.holdings, machine, need.asset, need.memory, now)
    if need.asset == NONE:
        return now, False
    copy = number_of(memories.holdings, machine, need.asset)
    if is_cold:
        memories.ready_at[copy] = now + need.load
    is_cold |= memories.holdings.copies[copy].is_unused and memories.ready_at[copy] > now
    memories.holdings.copies[copy].is_unused = False
    return max(memories.ready_at[copy], now), is_cold


@helper
def let_out(memories: Memories, machine: int, ticket: int, now: float) -> None:
    door, need = memories.doors[machine], memories.needs[ticket]
    if need.place == WAITING:
        remove(memories.needs, door, ticket)
    elif need.place == INSIDE:
        count_up(door, now)
        door.taken -= need.slots
        give_back(memories.holdings, machine, need.asset, need.memory)
    need.place = OUTSIDE


@helper
def can_load(holdings: Holdings, machine: int, asset: int) -> bool:
    is_held = copy_on(holdings, machine, asset).is_held
    return is_held or can_spare(holdings, machine, holdings.sizes[asset], False)


@helper
def load_ahead(memories: Memories, machine: int, asset: int, start: float, seconds: float) -> float:
    """Load an asset with no task, or count it as just used. Gives when it is loaded."""
    holdings, copy = memories.holdings, number_of(memories.holdings, machine, asset)
    if not holdings.copies[copy].is_held:
        can_spare(holdings, machine, holdings.sizes[asset], True)
        memories.ready_at[copy], holdings.copies[copy].is_unused = start + seconds, True
    take(holdings, machine, asset, 0.0, start)
    give_back(holdings, machine, asset, 0.0)
    return memories.ready_at[copy]


@helper
def count_up(door: Door, now: float) -> None:
    door.busy += (now - door.since) * min(door.taken, door.slots) * (not door.is_down)
    door.since = now
