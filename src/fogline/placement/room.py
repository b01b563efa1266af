"""What is known of machines that have memory, share their processors, limit their queues, or have
a speed for each kind; and of tasks that take several slots. `foresight` keeps it up to date.
"""

import numpy as np

from fogline.compiled.queues import EMPTY, Queue
from fogline.compiled.structs import FloatGrid, Floats, Ints, Row, Rows, Small, Struct, rows
from fogline.holdings import Holdings, new_holdings
from fogline.scenario.site import Site

CANDIDATES = 32  # a policy chooses the next task among so many of the first that wait
MOST_WISHES = 16  # loads that a policy may ask for in one call


class Stay(Row):
    """A task on its machine."""

    started: float  # when it got its slots, or NaN
    next: Small
    previous: Small


class End(Row):
    """What a task will give back, and when."""

    time: float
    memory: float
    asset_memory: float  # 0 if a task that ends later has the same asset
    slots: Small
    asset: Small


class Outlook(Row):
    """A machine as it will be when the last of its tasks has just started."""

    stale_at: float
    time: float
    free_memory: float
    free_slots: int
    waiters: int  # its tasks that cannot start until another ends
    first: int  # of its `End`s, the latest first
    count: int


class Host(Row):
    max_waiting: float
    claimed_memory: float  # by its tasks, started or not, and their assets
    unstarted_work: float  # slot-seconds
    unstarted: int
    is_shared: bool
    is_full: bool  # it would reject the task that is being placed


class Load(Row):
    """What is known of how long an asset takes to load."""

    declared: float  # or NaN
    mean: float
    count: float


class Wish(Row):
    machine: int
    asset: int


class Room(Struct):
    holdings: Holdings
    hosts: Rows[Host]
    outlooks: Rows[Outlook]
    ends: Rows[End]
    unstarted: Rows[Queue]  # for each machine
    started: Rows[Queue]
    stays: Rows[Stay]  # one for each ticket
    loads: Rows[Load]  # for each asset, and a last one for all together
    stretches: FloatGrid  # as in `Site`
    stretch_of: Ints
    slot_steps: Floats
    memory_steps: Floats
    mark: int = 0  # the latest that a walk over copies has used

    wishes: Rows[Wish]  # loads that the policy has just asked for
    wish_count: int = 0
    score: float = 0.0  # its answer to which task goes next


def new_room(site: Site | None) -> Room:
    """For None, one that is never used."""
    rooms, none = site and site.rooms, np.zeros(0)
    slots = site.slots if site else none.astype(np.int64)
    count, declared = len(slots), rooms.loads if rooms else none
    limits = {"max_waiting": rooms.max_waiting, "is_shared": rooms.is_shared} if rooms else {}
    return Room(
        holdings=new_holdings(rooms.memory if rooms else none, rooms.sizes if rooms else none),
        hosts=rows(Host, count, **limits),
        outlooks=rows(Outlook, count, first=np.cumsum(slots) - slots),
        ends=rows(End, int(slots.sum())),
        unstarted=rows(Queue, count, **EMPTY),
        started=rows(Queue, count, **EMPTY),
        stays=rows(Stay, 0),
        loads=rows(Load, len(declared) + 1, declared=np.append(declared, 1.0)),
        stretches=rooms.stretches if rooms else np.zeros((0, 0)),
        stretch_of=rooms.stretch_of if rooms else slots,
        slot_steps=rooms.slot_steps if rooms else none,
        memory_steps=rooms.memory_steps if rooms else none,
        wishes=rows(Wish, MOST_WISHES),
    )


UNUSED = new_room(None)
