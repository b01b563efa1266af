"""What is known of the fleet: declared figures, and what has happened so far.

This is all that a policy sees. It holds no run time of a task that has not ended.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fogline.compiled.chance import Chance, chance_from
from fogline.compiled.functions import helper
from fogline.compiled.lanes import padded
from fogline.compiled.queues import EMPTY, Queue
from fogline.compiled.structs import (
    FlagGrid,
    Floats,
    IntGrid,
    Ints,
    Row,
    Rows,
    Small,
    Struct,
    Tiny,
    grown,
    rows,
)
from fogline.placement.places import new_places
from fogline.placement.room import UNUSED, Room, new_room
from fogline.scenario.distributions import Distribution
from fogline.scenario.site import Site
from fogline.workflows import new_workflows

NONE = -1  # in place of a ticket, a slot, a machine or a device
FINISHED, DROPPED, LOST, REJECTED = range(4)  # how a task left its machine
OUTCOMES = ("finished", "dropped", "lost", "rejected")
BARRED = (1 << 63) - 1


class Task(Row):
    """A task from its birth to its end. Its place in `Fleet.tickets` is its ticket."""

    number: int  # from 0, in the order of birth
    arrival: float  # its birth
    offered: float  # when it was first there to be placed, having crossed any uplink
    size: float  # bytes
    declared: float  # its run time at speed 1 as declared, or -1
    estimate: float  # its run time at speed 1 as expected
    upload_from: float  # when it expects the machine to be up and the link to be free
    upload: float  # seconds on its machine's link: expected, and true once that is reported
    run: float  # seconds on its machine: expected, and true once it has finished
    result_size: float
    memory: float  # bytes of its own, besides its asset
    deadline: float  # a time, or infinity
    reply: float  # the time that its answer took to leave its machine's link
    machine: Small
    slot: Small  # NONE while it waits for one
    next: Small  # the ticket behind it in its queue, or among the spare ones
    previous: Small
    kind: Small
    device: Small  # its source, counted from 0 in the scenario's order, or NONE
    asset: Small  # or NONE
    slots: Small
    step: Small  # its row, if it is a step of a workflow
    pool: Tiny  # the set of machines that may take it
    outcome: Tiny
    is_urgent: bool
    has_started: bool  # it is known to hold its slot, so no other task can go ahead of it


class Kind(Row):
    pool: int
    declared: bool
    estimate: float  # the declared mean, or else the mean so far
    per_byte: float  # a declared run time in proportion to size
    finished: int
    work: float  # the run times so far, at speed 1
    finished_on_devices: int
    work_on_devices: float


class Machine(Row):
    """The bookkeeping of one machine, which policies have no need to scan."""

    first_slot: int
    idle_timeout: float
    counted_to: float
    awake: float  # seconds, up to `counted_to`
    replan_at: float  # if it is full, when the first of its running tasks is due
    queued_work: float  # the seconds for which its queued tasks are expected to hold slots
    urgent_work: float  # the urgent ones' part of that
    transfers: Small  # of workflows' files to or from it, which keep it awake
    head: Small  # its queue, of the tasks that have no slot
    tail: Small
    last_urgent: Small


class Fleet(Struct):
    now: float = 0.0
    reserved: bool  # whether a task holds its slot during its upload
    drops: bool  # whether a task is dropped at its deadline
    replies: bool  # whether an answer takes time to come back
    has_rooms: bool  # whether `room` is in use, and `foresight` does the planning
    is_simple: bool  # neither of the two
    places: int = 0  # the address of what is known of a network. `transit` then fills the columns
    workflows: int = 0  # the address of those that are under way
    boots: bool  # whether any machine takes time to wake
    chance: Chance

    # One entry for each machine.
    slots: Ints
    speed: Floats
    bandwidth: Floats  # bit/s
    boot: Floats
    latency: Floats
    tasks: Ints  # placed there and not yet ended
    claimed: Ints  # the slots that those take
    memory: Floats  # bytes, or infinity
    price: Floats  # of an hour awake
    sleeps_at: Floats  # it is asleep after this; infinity while it has a task
    link_free: Floats  # when it will be up, with its link free for one more upload
    slot_free: Floats  # at most when one more task would get a slot; see `forecast`
    urgent_link_free: Floats  # the same two for an urgent task, while one is being placed
    urgent_slot_free: Floats
    load: Floats  # for the task that is being placed: the seconds that its asset would take
    stretch: Floats  # and what its run time would be multiplied by
    lead: Floats  # and the seconds before its input would begin to arrive
    hops: Ints  # from its source
    tier: Ints
    seconds_per_byte: Floats
    reply_per_byte: Floats  # the same array, but in a network
    slowness: Floats  # 1 / speed
    scores: Floats  # scratch space for policies
    machines: Rows[Machine]
    room: Room

    # One entry for each slot; a machine's slots are adjacent.
    holder: Ints  # the ticket of the task in it, or NONE
    due: Floats  # when that task is expected to end
    plan: Floats  # for a full machine, when its slots will be free of all its tasks
    free_slots: Ints  # a stack for each machine

    kinds: Rows[Kind]
    takes: FlagGrid  # pool × machine, whether it is up or not
    pools: IntGrid  # pool × machine: its own number, or BARRED if it is no member or is down
    members: IntGrid  # the machines of each pool, first in its row
    pool_size: Ints

    tickets: Rows[Task]
    spare: int = NONE  # the first of the tickets that were handed back
    issued: int = 0  # how many tickets have ever been in use
    open: int = 0  # how many are in use now

    unplaced: Rows[Queue]  # one, of the tasks that wait for a machine to be up
    unplaced_count: int = 0

    admitted: int = 0  # offered for placing
    placed: int = 0  # again after each failure
    ended: int = 0  # of those, in whatever way
    finished: int = 0
    work: float = 0.0  # the run times of the finished tasks, at speed 1
    delay: float = 0.0  # the sum of their times from being offered to finishing

    # For a task that its device could run, while that is being decided: predicted seconds.
    device: int = NONE  # as the ledger numbers it
    local_delay: float = 0.0
    uplink_delay: float = 0.0
    downlink_delay: float = 0.0


def new_fleet(site: Site, rng: np.random.Generator) -> Fleet:
    count, slots = len(site.names), int(site.slots.sum())
    declared = [runtime or Distribution() for runtime in site.kinds.runtimes]

    def scannable(values: NDArray[Any]) -> NDArray[Any]:
        return padded(values)[:count]  # the last block of a scan reads past the end

    tasks = scannable(np.zeros(count, np.int64))
    per_byte, places = scannable(8 / site.bandwidth), new_places(site) if site.network else None
    workflows = new_workflows(site) if site.kinds.workflows else None
    fleet = Fleet(
        workflows=workflows.address if workflows else 0,
        places=places.address if places else 0,
        has_rooms=bool(site.rooms),
        is_simple=not (site.rooms or site.replies),
        room=new_room(site) if site.rooms else UNUSED,
        reserved=site.reserved,
        drops=site.drops,
        replies=site.replies,
        latency=scannable(site.latency),
        takes=site.pools,
        boots=bool(site.boot.any()),
        chance=chance_from(rng),
        slots=padded(site.slots, 1)[:count],
        speed=site.speed.copy(),
        bandwidth=site.bandwidth.copy(),
        boot=scannable(site.boot),
        tasks=tasks,
        claimed=scannable(tasks) if site.rooms else tasks,
        memory=site.rooms.memory.copy() if site.rooms else np.full(count, np.inf),
        price=np.zeros(count) if site.price is None else 3600 * site.price,
        load=scannable(np.zeros(count)),
        stretch=scannable(np.ones(count)),
        sleeps_at=scannable(np.where(np.isinf(site.idle_timeout), np.inf, -np.inf)),
        link_free=scannable(np.zeros(count)),
        slot_free=scannable(np.zeros(count)),
        urgent_link_free=scannable(np.zeros(count)),
        urgent_slot_free=scannable(np.zeros(count)),
        lead=scannable(np.zeros(count)),
        hops=np.zeros(count, np.int64),
        tier=site.network.tier.copy() if site.network else np.zeros(count, np.int64),
        seconds_per_byte=per_byte,
        reply_per_byte=scannable(per_byte) if places else per_byte,
        slowness=scannable(1 / site.speed),
        scores=scannable(np.zeros(count)),
        machines=rows(
            Machine,
            count,
            first_slot=np.cumsum(site.slots) - site.slots,
            idle_timeout=site.idle_timeout,
            **EMPTY,
            replan_at=np.inf,
        ),
        holder=np.full(slots, NONE, np.int64),
        due=np.zeros(slots),
        plan=np.zeros(slots),
        free_slots=np.arange(slots, dtype=np.int64),
        kinds=rows(
            Kind,
            len(declared),
            pool=site.pool_of,
            declared=[runtime is not None for runtime in site.kinds.runtimes],
            estimate=[runtime.mean for runtime in declared],
            per_byte=[runtime.per_byte for runtime in declared],
        ),
        pools=padded(np.where(site.pools, np.arange(count), BARRED), BARRED),
        members=np.argsort(~site.pools, axis=1, kind="stable").astype(np.int64),
        pool_size=site.pools.sum(axis=1, dtype=np.int64),
        tickets=rows(Task, 0),
        unplaced=rows(Queue, 1, **EMPTY),
    )
    fleet.keep(places, workflows)
    return fleet


@helper
def may_take(fleet: Fleet, machine: int, task: Task) -> bool:
    return fleet.pools[task.pool][machine] != BARRED


def make_room(fleet: Fleet, arrivals: int) -> None:
    """Make sure of a ticket for each of so many more tasks. Compiled code cannot allocate them."""
    needed = fleet.open + arrivals
    if needed > len(fleet.tickets):
        fleet.tickets = grown(fleet.tickets, needed + needed // 2)
        if fleet.has_rooms:
            fleet.room.stays = grown(fleet.room.stays, len(fleet.tickets))
