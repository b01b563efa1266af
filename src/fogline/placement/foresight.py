"""The forecast's columns where machines have rooms: when a task would start, load and how it would run.

`foresee` fills them before each choice, and `forecast` sums them as ever. It takes queues to be served
in order. Where a machine runs one task at a time and the declared figures are exact, so is it.
"""

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.compiled.queues import push, remove
from fogline.holdings import asset_of, copy_on, size_of
from fogline.placement.estimates import expected_load
from fogline.placement.fleet import NONE, Fleet, Task
from fogline.placement.forecast import NEVER, PLANNED, expected_end, is_awake, slot_time
from fogline.placement.room import MOST_WISHES, Outlook, Room


@helper
def narrow_pool(room: Room, task: Task) -> None:
    """From the machines that take its kind to those on which it also fits."""
    memory = task.memory + size_of(room.holdings, task.asset)
    for step in room.slot_steps:
        task.pool += (step < task.slots) * len(room.memory_steps)
    for step in room.memory_steps:
        task.pool += step < memory


@helper
def holds(fleet: Fleet, machine: int, asset: int) -> bool:
    """Whether a machine has an asset, or is loading it."""
    return (
        asset != NONE
        and copy_on(fleet.room.holdings, machine, asset).is_held
        and is_awake(fleet, machine)
    )


@routine
def load_left(fleet: Fleet, machine: int, asset: int) -> float:
    """The seconds of loading that an asset is expected to need there, as of now."""
    load = expected_load(fleet.room, asset)
    if not holds(fleet, machine, asset):
        return load
    copy = copy_on(fleet.room.holdings, machine, asset)
    return max(copy.since + load - fleet.now, 0.0) * copy.is_new


@helper
def free_memory(fleet: Fleet, machine: int) -> float:
    if not (fleet.has_rooms and is_awake(fleet, machine)):
        return fleet.memory[machine]
    return fleet.memory[machine] - fleet.room.holdings.memories[machine].used


@helper
def stretch_on(fleet: Fleet, machine: int, task: Task) -> float:
    """What a machine's `speed_for` multiplies a task's run time by."""
    return (
        fleet.room.stretches[fleet.room.stretch_of[task.kind], machine] if fleet.has_rooms else 1.0
    )


@helper
def wish(room: Room, machine: int, asset: int) -> None:
    """Ask for an asset to be loaded ahead of need."""
    if room.wish_count < MOST_WISHES:
        room.wishes[room.wish_count].machine, room.wishes[room.wish_count].asset = machine, asset
        room.wish_count += 1


@helper
def added_memory(room: Room, machine: int, task: Task) -> float:
    """The bytes that a task would claim, beyond what a machine's tasks already do."""
    if task.asset == NONE or copy_on(room.holdings, machine, task.asset).wanted:
        return task.memory
    return task.memory + room.holdings.sizes[task.asset]


@helper
def note_placed(fleet: Fleet, ticket: int) -> None:
    room, task = fleet.room, fleet.tickets[ticket]
    room.hosts[task.machine].claimed_memory += added_memory(room, task.machine, task)
    room.stays[ticket].started = np.nan
    push(room.stays, room.unstarted[task.machine], ticket, task.is_urgent)
    _count(fleet, task, 1)
    _count_unstarted(fleet, task, 1)


@helper
def note_started(fleet: Fleet, ticket: int, is_loading: bool) -> None:
    room, task = fleet.room, fleet.tickets[ticket]
    remove(room.stays, room.unstarted[task.machine], ticket)
    _count_unstarted(fleet, task, -1)
    push(room.stays, room.started[task.machine], ticket, False)
    room.stays[ticket].started, task.has_started = fleet.now, True
    task.run = task.estimate / fleet.speed[task.machine] * stretch_on(fleet, task.machine, task)
    if is_loading:
        task.run += load_left(fleet, task.machine, task.asset)


@helper
def note_left(fleet: Fleet, ticket: int) -> None:
    room, task = fleet.room, fleet.tickets[ticket]
    if np.isnan(room.stays[ticket].started):
        remove(room.stays, room.unstarted[task.machine], ticket)
        _count_unstarted(fleet, task, -1)
    else:
        remove(room.stays, room.started[task.machine], ticket)
    _count(fleet, task, -1)
    room.hosts[task.machine].claimed_memory -= added_memory(room, task.machine, task)


@helper
def _count(fleet: Fleet, task: Task, change: int) -> None:
    fleet.claimed[task.machine] += change * task.slots
    fleet.room.outlooks[task.machine].stale_at = -np.inf
    if task.asset != NONE:
        copy_on(fleet.room.holdings, task.machine, task.asset).wanted += change


@helper
def _count_unstarted(fleet: Fleet, task: Task, change: int) -> None:
    host = fleet.room.hosts[task.machine]
    host.unstarted += change
    host.unstarted_work += change * slot_time(fleet, task) * task.slots
    host.unstarted_work *= host.unstarted > 0
    fleet.room.outlooks[task.machine].stale_at = -np.inf


@helper
def foresee(fleet: Fleet, task: Task, first: int, last: int) -> None:
    room, now = fleet.room, fleet.now
    stretches, load = room.stretches[room.stretch_of[task.kind]], expected_load(room, task.asset)
    slot_free = fleet.urgent_slot_free if task.is_urgent else fleet.slot_free
    for machine in range(first, last):
        host, start, stretch = room.hosts[machine], now, stretches[machine]
        claimed = fleet.claimed[machine] + task.slots
        memory = host.claimed_memory + added_memory(room, machine, task)
        is_short, host.is_full = memory > fleet.memory[machine], False
        if host.is_shared:
            stretch *= max(claimed / fleet.slots[machine], 1.0)
            if is_short:  # each task that ends is taken to let one more in
                turns = (host.unstarted + 1) / max(fleet.tasks[machine] - host.unstarted, 1)
                start += turns * stretch * task.estimate * fleet.slowness[machine]
                host.is_full = host.unstarted >= host.max_waiting
        elif is_short or claimed > fleet.slots[machine]:
            outlook = room.outlooks[machine]
            if outlook.stale_at < now or task.is_urgent:
                _look_out(fleet, machine, task.is_urgent, False)
            start, ended = _start_of(room, outlook, task)
            host.is_full = outlook.waiters + ended > 0 and outlook.waiters >= host.max_waiting
        fleet.load[machine], fleet.stretch[machine] = load, stretch
        if task.asset != NONE:
            copy = copy_on(room.holdings, machine, task.asset)
            if (copy.is_held or (copy.wanted and start > now)) and _stays(fleet, machine, task):
                fleet.load[machine] = 0.0
                start = max(start, copy.since + load) if copy.is_held and copy.is_new else start
        slot_free[machine] = now + NEVER if host.is_full else start


@helper
def start_before_loads(fleet: Fleet, machine: int, task: Task) -> float:
    """When a task would start, if it went ahead of those whose assets are not loaded."""
    _look_out(fleet, machine, False, True)
    return _start_of(fleet.room, fleet.room.outlooks[machine], task)[0]


@helper
def _start_of(room: Room, outlook: Outlook, task: Task) -> tuple[float, int]:
    """When one more task would have its slots and its memory, and how many must end for that."""
    slots, memory, time = outlook.free_slots, outlook.free_memory, outlook.time
    needed, last = (
        task.memory + size_of(room.holdings, task.asset),
        outlook.first + outlook.count - 1,
    )
    for at in range(outlook.first, last + 1 if memory < needed else 0):
        memory += room.ends[at].asset_memory * (room.ends[at].asset == task.asset)
    ended = 0
    while ended < outlook.count and (slots < task.slots or memory < needed):
        end = room.ends[last - ended]
        memory += end.memory + end.asset_memory * (end.asset != task.asset)
        time, slots, ended = max(time, end.time), slots + end.slots, ended + 1
    return time, ended


@routine
def _look_out(fleet: Fleet, machine: int, only_urgent: bool, only_loaded: bool) -> None:
    """Play a machine's tasks forward. Past `PLANNED` that wait, the rest's work is spread evenly."""
    room, now, outlook = fleet.room, fleet.now, fleet.room.outlooks[machine]
    outlook.time, outlook.count, outlook.waiters = now, 0, 0
    outlook.free_slots, outlook.free_memory = fleet.slots[machine], fleet.memory[machine]
    outlook.stale_at, ticket = (
        -np.inf if only_urgent or only_loaded else np.inf,
        room.started[machine].head,
    )
    while ticket != NONE:
        task, started = fleet.tickets[ticket], room.stays[ticket].started
        end = started + slot_time(fleet, task)
        # One that is overdue will run as long again, which is worked out anew as it gets older.
        outlook.stale_at = min(outlook.stale_at, end if end >= now else now + (now - started) / 8)
        _add_end(room, outlook, task, end if end >= now else 2 * now - started)
        ticket = room.stays[ticket].next
    host, ticket = room.hosts[machine], room.unstarted[machine].head
    left, work = host.unstarted, host.unstarted_work
    unplanned = left - fleet.slots[machine] - PLANNED
    while ticket != NONE and outlook.waiters < PLANNED and left > unplanned:
        task = fleet.tickets[ticket]
        if only_urgent and not task.is_urgent:
            work = 0.0
            break
        ticket, left, work = (
            room.stays[ticket].next,
            left - 1,
            work - slot_time(fleet, task) * task.slots,
        )
        if only_loaded and load_left(fleet, machine, task.asset):
            continue
        outlook.time, ended = _start_of(room, outlook, task)
        outlook.waiters += outlook.waiters + ended > 0
        for _ in range(ended):
            outlook.count -= 1
            gone = room.ends[outlook.first + outlook.count]
            outlook.free_slots += gone.slots
            outlook.free_memory += gone.memory + gone.asset_memory
        _add_end(room, outlook, task, expected_end(fleet, task, outlook.time))
    if left:
        later = max(work, 0.0) / fleet.slots[machine]
        outlook.waiters, outlook.time = outlook.waiters + left, outlook.time + later
        for at in range(outlook.first, outlook.first + outlook.count):
            room.ends[at].time += later


@routine
def _add_end(room: Room, outlook: Outlook, task: Task, time: float) -> None:
    at, size = outlook.first + outlook.count, size_of(room.holdings, task.asset)
    outlook.count, outlook.free_slots = outlook.count + 1, outlook.free_slots - task.slots
    outlook.free_memory -= task.memory + size
    for other in range(outlook.first, at if size else 0):
        twin = room.ends[other]
        if twin.asset == task.asset and twin.asset_memory:
            outlook.free_memory += size
            twin.asset_memory, size = (0.0, size) if twin.time < time else (size, 0.0)
            break
    while at > outlook.first and room.ends[at - 1].time < time:
        room.ends[at] = room.ends[at - 1]  # type: ignore[index]
        at -= 1
    end = room.ends[at]
    end.time, end.memory, end.asset_memory = time, task.memory, size
    end.slots, end.asset = task.slots, task.asset


@routine
def _stays(fleet: Fleet, machine: int, task: Task) -> bool:
    """Whether an asset is still there after a machine's queue: so if all that are used since fit beside it."""
    room, holdings, capacity = fleet.room, fleet.room.holdings, fleet.memory[machine]
    if task.is_urgent or capacity == np.inf or not room.hosts[machine].unstarted:
        return True
    room.mark = (room.mark + 1) & 0x7FFFFFFF
    total = holdings.sizes[task.asset]
    for part in range(
        3
    ):  # the tasks that wait, those that run, and the idle assets; the latest first
        queue = room.unstarted[machine] if part == 0 else room.started[machine]
        item = holdings.memories[machine].tail if part == 2 else queue.tail
        for _ in range(PLANNED):
            if item == NONE:
                break
            asset = asset_of(holdings, item) if part == 2 else fleet.tickets[item].asset
            if asset == task.asset:
                return True
            if asset != NONE and copy_on(holdings, machine, asset).mark != room.mark:
                copy_on(holdings, machine, asset).mark = room.mark
                total += holdings.sizes[asset]
            if total + (0.0 if part else fleet.tickets[item].memory) > capacity:
                return False
            item = holdings.copies[item].previous if part == 2 else room.stays[item].previous
    return True
