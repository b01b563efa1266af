"""The placement core: events go in and decisions come out. It reads no clock and no file.

Whoever drives it, the engine or the live service, tells it of each task in the order of time:
`open_ticket`, `offer`, `assign`, perhaps `take_slot` and `uploaded`, then `leave` and `retire`.
"""

import numpy as np

from fogline.compiled.functions import call, helper, pick, routine
from fogline.compiled.queues import insert, push, remove
from fogline.compiled.structs import Struct
from fogline.placement.estimates import appraise, declare, learn_runtime
from fogline.placement.fleet import FINISHED, NONE, Fleet, Task, may_take
from fogline.placement.forecast import (
    add_to_plan,
    can_be_passed,
    drop_time,
    expected_end,
    note_first_due,
    replan,
    slot_time,
    upload_from,
)


class Hooks(Struct):
    """A policy as compiled code holds it: the addresses of its state and its functions."""

    state: int
    choose: int  # (fleet, task, state) → machine; 0 if the driver chooses
    placed: int = 0  # (fleet, task, state), once the task is on its machine
    finished: int = 0  # (fleet, task, state), when it leaves it; see `Task.outcome`
    uploaded: int = 0  # (fleet, task, state), when an upload may not have gone as declared
    is_blind: bool = False  # it never reads the forecast, which is then made only for its choice
    goes_next: int = (
        0  # (fleet, task, state): sets `room.score` for a task that waits; the lowest starts
    )


@helper
def open_ticket(fleet: Fleet, number: int, birth: float, kind: int, size: float) -> int:
    """A driver that sets a task's device, urgency, deadline or result size sets it for every task."""
    ticket = fleet.spare
    if ticket == NONE:
        ticket = fleet.issued
        fleet.issued += 1
        fleet.tickets[ticket].deadline, fleet.tickets[ticket].device = np.inf, NONE
        fleet.tickets[ticket].asset, fleet.tickets[ticket].slots = NONE, 1
        fleet.tickets[ticket].step = NONE
    else:
        fleet.spare = fleet.tickets[ticket].next
    fleet.open += 1
    task = fleet.tickets[ticket]
    task.number, task.arrival, task.size, task.kind = number, birth, size, kind
    task.pool, task.machine = fleet.kinds[kind].pool, NONE
    declare(fleet, task)
    return ticket


@helper
def retire(fleet: Fleet, ticket: int) -> None:
    fleet.tickets[ticket].next, fleet.spare = fleet.spare, ticket
    fleet.open -= 1


@helper
def offer(fleet: Fleet, task: Task, now: float) -> None:
    """The task is there to be placed."""
    task.offered = fleet.now = now
    fleet.admitted += 1
    appraise(fleet, task)


@helper
def decide(fleet: Fleet, policy: Hooks, task: Task) -> int:
    """The policy's machine for a task, or NONE if it names one that may not take it."""
    machine = call(policy.choose, (fleet, task, policy.state))
    is_known = 0 <= machine < len(fleet.slots)
    return machine if is_known and may_take(fleet, machine, task) else NONE


@helper
def assign(fleet: Fleet, policy: Hooks, ticket: int, machine: int) -> None:
    """Put a task on a machine: in a slot if one is free, or else in its queue."""
    task, row = fleet.tickets[ticket], fleet.machines[machine]
    task.machine, task.has_started = machine, False
    # These divide where the forecast multiplies, so that an exact figure gives the true end exactly.
    task.upload = 8 * task.size / fleet.bandwidth[machine]
    task.run = task.estimate / fleet.speed[machine]
    takes_turns = not fleet.reserved  # on its machine's link
    if not fleet.is_simple:
        task.run = task.run * fleet.stretch[machine] + fleet.load[machine]
        task.upload, takes_turns = (
            task.upload + fleet.lead[machine],
            takes_turns and not fleet.places,
        )
    task.upload_from = upload_from(fleet, machine, False)
    fleet.link_free[machine] = task.upload_from + (task.upload if takes_turns else 0.0)
    if fleet.drops and takes_turns:
        fleet.link_free[machine] = max(
            min(fleet.link_free[machine], task.deadline), task.upload_from
        )
    if task.is_urgent:
        _go_ahead(fleet, task)
    count_awake(fleet, machine)
    fleet.sleeps_at[machine] = np.inf
    ahead, slots = fleet.tasks[machine], fleet.slots[machine]
    fleet.tasks[machine] = ahead + 1
    fleet.placed += 1
    if ahead < slots:
        _seat(fleet, ticket, fleet.free_slots[row.first_slot + ahead])
        if ahead + 1 == slots:
            replan(fleet, machine)
    else:
        _enqueue(fleet, ticket)
        if not fleet.has_rooms:
            add_to_plan(fleet, task)
        if task.is_urgent and task.next != NONE:
            replan(fleet, machine)
    if policy.placed:
        call(policy.placed, (fleet, task, policy.state))


@routine
def take_slot(fleet: Fleet, now: float, ticket: int) -> None:
    """A task really has a slot. If it was thought to be queued, one that has not started makes way."""
    task, fleet.now = fleet.tickets[ticket], now
    task.has_started, row = True, fleet.machines[task.machine]
    if task.slot != NONE:
        return
    yielder = NONE
    for slot in range(row.first_slot, row.first_slot + fleet.slots[task.machine]):
        other = fleet.tickets[fleet.holder[slot]]
        if not other.has_started and (
            yielder == NONE or other.upload_from >= fleet.tickets[yielder].upload_from
        ):
            yielder = fleet.holder[slot]
    slot, is_urgent = fleet.tickets[yielder].slot, fleet.tickets[yielder].is_urgent
    _dequeue(fleet, ticket)
    _enqueue(fleet, yielder)
    if not is_urgent:  # it keeps its place before those that came after it
        remove(fleet.tickets, row, yielder)
        insert(fleet.tickets, row, yielder, row.last_urgent)
    _seat(fleet, ticket, slot)
    replan(fleet, task.machine)


@routine
def uploaded(fleet: Fleet, policy: Hooks, now: float, ticket: int, seconds: float) -> None:
    """A task that has its slot starts to run, after an upload that took so many seconds."""
    task, fleet.now = fleet.tickets[ticket], now
    if not fleet.reserved:
        fleet.link_free[task.machine] += seconds - task.upload
    task.upload = seconds
    if task.slot != NONE:  # as it may not be where tasks take several, or the machine has lost some
        fleet.due[task.slot] = min(now + task.run, drop_time(fleet, task))
    if fleet.tasks[task.machine] >= fleet.slots[task.machine]:
        replan(fleet, task.machine)
    if policy.uploaded:
        call(policy.uploaded, (fleet, task, policy.state))


@helper
def leave(fleet: Fleet, policy: Hooks, now: float, ticket: int, outcome: int, ran: float) -> None:
    """A task leaves its machine, from a slot or from the queue. `ran` counts if it finished."""
    task, fleet.now = fleet.tickets[ticket], now
    machine, slot, task.outcome = task.machine, task.slot, outcome
    row = fleet.machines[machine]
    if outcome == FINISHED:
        task.run = ran
        learn_runtime(fleet, task, ran * fleet.speed[machine])
    fleet.tasks[machine] -= 1
    fleet.ended += 1
    if row.head == NONE:
        fleet.free_slots[row.first_slot + fleet.tasks[machine]], fleet.holder[slot] = slot, NONE
        fleet.slot_free[machine], row.replan_at = now, np.inf
        is_busy = fleet.tasks[machine] + row.transfers > 0
        fleet.sleeps_at[machine] = now + pick(is_busy, np.inf, row.idle_timeout)
    else:
        moves_up = ticket if slot == NONE else row.head
        was_foreseen = slot != NONE and fleet.due[slot] == now and not fleet.has_rooms
        _dequeue(fleet, moves_up)
        if slot != NONE:
            _seat(fleet, moves_up, slot)
        if was_foreseen:
            note_first_due(fleet, machine)
        else:
            replan(fleet, machine)
    if policy.finished:
        call(policy.finished, (fleet, task, policy.state))


@helper
def awake_seconds(fleet: Fleet, machine: int, until: float) -> float:
    """How long a machine has been awake, up to a time that is not before its last arrival."""
    row = fleet.machines[machine]
    return row.awake + max(min(fleet.sleeps_at[machine], until) - row.counted_to, 0.0)


@helper
def count_awake(fleet: Fleet, machine: int) -> None:
    row = fleet.machines[machine]
    row.awake, row.counted_to = awake_seconds(fleet, machine, fleet.now), fleet.now


@helper
def _seat(fleet: Fleet, ticket: int, slot: int) -> None:
    task = fleet.tickets[ticket]
    task.slot, fleet.holder[slot] = slot, ticket
    fleet.due[slot] = expected_end(fleet, task, fleet.now)


@helper
def _enqueue(fleet: Fleet, ticket: int) -> None:
    task = fleet.tickets[ticket]
    row, task.slot, work = fleet.machines[task.machine], NONE, slot_time(fleet, task)
    # Sums start afresh with each queue, so that rounding errors do not build up.
    row.queued_work = work + row.queued_work * (row.head != NONE)
    if task.is_urgent:
        row.urgent_work = work + row.urgent_work * (row.last_urgent != NONE)
    push(fleet.tickets, row, ticket, task.is_urgent)


@helper
def _dequeue(fleet: Fleet, ticket: int) -> None:
    task = fleet.tickets[ticket]
    row, work = fleet.machines[task.machine], slot_time(fleet, task)
    row.queued_work -= work
    if task.is_urgent:
        row.urgent_work -= work
    remove(fleet.tickets, row, ticket)


@routine
def _go_ahead(fleet: Fleet, task: Task) -> None:
    """An urgent task takes the link before those that wait for it. See `look_past_waiters`."""
    task.upload_from = upload_from(fleet, task.machine, True)
    first = fleet.machines[task.machine].first_slot
    for slot in range(
        first, first + fleet.slots[task.machine] * (not (fleet.reserved or fleet.places))
    ):
        if fleet.holder[slot] != NONE and can_be_passed(fleet, fleet.tickets[fleet.holder[slot]]):
            fleet.tickets[fleet.holder[slot]].upload_from += task.upload
            fleet.due[slot] += task.upload
