"""Between the stages and machines with rooms: it tells `models.memory` what happens, and the forecast
what a policy may know of that. It changes no stage.
"""

import numpy as np

from fogline import holdings
from fogline.compiled.functions import call, from_address, helper, routine
from fogline.compiled.structs import numba_type
from fogline.engine.handing import (
    ARRIVED,
    BORN_WITH,
    CLEAR,
    FAIL,
    FORESEE_CHOICE,
    FORESEE_ROOM,
    GRANT,
    IS_EARLY,
    LEFT,
    PLACED,
    WAKE,
)
from fogline.engine.tally import sample_awake
from fogline.engine.world import STEP, Options, World
from fogline.models import memory
from fogline.models.memory import Memories
from fogline.placement import foresight
from fogline.placement.core import count_awake
from fogline.placement.estimates import learn_load
from fogline.placement.fleet import NONE
from fogline.placement.forecast import is_awake
from fogline.placement.places import places_at
from fogline.placement.room import CANDIDATES
from fogline.placement.transit import is_missing

_memories_at = from_address(numba_type(Memories))


@routine
def handle(world: World, options: Options, what: int, subject: int) -> int:
    """The subject is a ticket or a machine, as `handing` lists."""
    fleet, memories = world.fleet, _memories_at(options.memories)
    if what == BORN_WITH:
        _describe(world, options, memories, subject)
    elif what in (FORESEE_ROOM, FORESEE_CHOICE):
        first = 0 if what == FORESEE_ROOM else world.progress[subject].processor
        last = len(fleet.slots) if what == FORESEE_ROOM else first + 1
        for machine in range(first, last):
            if not is_awake(fleet, machine) and memories.holdings.memories[machine].head != NONE:
                holdings.empty(memories.holdings, machine)
        foresight.foresee(fleet, fleet.tickets[subject], first, last)
    elif what == PLACED:
        world.progress[subject].load, world.progress[subject].is_cold = 0.0, False
        foresight.note_placed(fleet, subject)
    elif what == IS_EARLY:
        progress, machine = world.progress[subject], fleet.tickets[subject].machine
        left, is_first = memory.await_load(memories, machine, subject, fleet.now)
        progress.load, progress.is_cold = progress.load + left, progress.is_cold or is_first
        world.claims.rows[subject].not_before = fleet.now + left
        return int(left > 0)
    elif what == ARRIVED:
        task = fleet.tickets[subject]
        memory.enqueue(memories, task.machine, subject, task.is_urgent)
    elif what == LEFT:
        _let_out(world, memories, subject)
    elif what == GRANT:
        for at in range(fleet.room.wish_count):
            _load_ahead(world, memories, fleet.room.wishes[at].machine, fleet.room.wishes[at].asset)
        fleet.room.wish_count = 0
    elif what == FAIL:
        memory.count_up(memories.doors[subject], fleet.now)
        memories.doors[subject].is_down = True
    elif what == WAKE:
        holdings.empty(memories.holdings, subject)
    elif what == CLEAR:
        for queue in (fleet.room.started[subject], fleet.room.unstarted[subject]):
            while queue.head != NONE:
                _let_out(world, memories, queue.head)
        holdings.empty(memories.holdings, subject)
        memories.doors[subject].is_down = False
    else:
        return _let_next_in(world, options, memories, subject)
    return NONE


@helper
def _describe(world: World, options: Options, memories: Memories, ticket: int) -> None:
    task, need, index = (
        world.fleet.tickets[ticket],
        memories.needs[ticket],
        world.born - 1 - world.before,
    )
    is_in_batch = world.progress[ticket].role != STEP
    if is_in_batch:
        task.asset = options.asset[index] if len(options.asset) else NONE
        task.slots = options.slots[index] if len(options.slots) else 1
        task.memory = options.memory[index] if len(options.memory) else 0.0
    need.asset, need.slots, need.memory = task.asset, task.slots, task.memory
    need.load = 0.0 if task.asset == NONE else memories.loads[task.asset]
    if is_in_batch and len(options.load) and options.load[index] >= 0:
        need.load = options.load[index]
    foresight.narrow_pool(world.fleet.room, task)


@helper
def _let_next_in(world: World, options: Options, memories: Memories, machine: int) -> int:
    """Gives the task that now has its slots and its memory, or NONE."""
    fleet, door = world.fleet, memories.doors[machine]
    ticket = door.head
    if ticket == NONE or door.is_down or (door.taken >= door.slots and not door.is_shared):
        return NONE
    if world.policy.goes_next and door.tail != ticket:
        ticket = _policys_next(world, options, memories, ticket)
    if not memory.has_room(memories, machine, ticket):
        return NONE
    ready, is_cold = memory.let_in(memories, machine, ticket, fleet.now)
    world.claims.rows[ticket].not_before = ready
    world.progress[ticket].load += ready - fleet.now
    world.progress[ticket].is_cold |= is_cold
    foresight.note_started(fleet, ticket, ready > fleet.now)
    return ticket


@routine
def _policys_next(world: World, options: Options, memories: Memories, first: int) -> int:
    """Whoever passes a task passes the first too, so a bound on the first's wait holds for all."""
    fleet, best, lowest, ticket = world.fleet, first, np.inf, first
    if (
        fleet.now - memories.needs[first].passed_at >= options.max_passed_over
        or not options.max_passed_over
    ):
        return first
    for _ in range(CANDIDATES):
        if ticket == NONE or fleet.tickets[ticket].is_urgent != fleet.tickets[first].is_urgent:
            break
        call(world.policy.goes_next, (fleet, fleet.tickets[ticket], world.policy.state))
        if fleet.room.score < lowest:
            best, lowest = ticket, fleet.room.score
        ticket = memories.needs[ticket].next
    return best


@routine
def _let_out(world: World, memories: Memories, ticket: int) -> None:
    fleet, task = world.fleet, world.fleet.tickets[ticket]
    if task.asset != NONE and memories.needs[ticket].place == memory.INSIDE:
        number = holdings.number_of(memories.holdings, task.machine, task.asset)
        copy, ready = memories.holdings.copies[number], memories.ready_at[number]
        if copy.is_new and ready <= fleet.now and not memories.doors[task.machine].is_down:
            copy.is_new = False
            learn_load(fleet.room, task.asset, ready - copy.since)
    memory.let_out(memories, task.machine, ticket, fleet.now)
    foresight.note_left(fleet, ticket)


@routine
def _load_ahead(world: World, memories: Memories, machine: int, asset: int) -> None:
    """It wakes the machine, which then counts the load as it would a task."""
    fleet, host, now = world.fleet, world.hosts[machine], world.fleet.now
    was_awake = is_awake(fleet, machine)
    if not was_awake:
        holdings.empty(memories.holdings, machine)
    if host.is_down or not memory.can_load(memories.holdings, machine, asset):
        return
    if fleet.places and is_missing(places_at(fleet.places), machine, asset):
        return
    sample_awake(world.tally, fleet, now)
    count_awake(fleet, machine)
    if not was_awake:
        host.up_at = fleet.link_free[machine] = now + host.boot
    seconds, ticket = memories.loads[asset], fleet.room.unstarted[machine].head
    for _ in range(CANDIDATES):  # a load for a task that waits takes what that task's would
        if ticket == NONE:
            break
        if memories.needs[ticket].asset == asset:
            seconds = memories.needs[ticket].load
            break
        ticket = fleet.room.stays[ticket].next
    ready = memory.load_ahead(memories, machine, asset, max(host.up_at, now), seconds)
    if ready >= now:
        idle_timeout = fleet.machines[machine].idle_timeout
        fleet.sleeps_at[machine] = max(fleet.sleeps_at[machine], ready + idle_timeout)
