"""The placement core as Python drives it, one event a call, for real machines.

Real tasks do what simulated ones do not: they end out of turn, are taken back, and stall.
"""

import numpy as np

from fogline.compiled.functions import call, kernel, routine
from fogline.compiled.structs import FloatGrid, Floats
from fogline.placement import core
from fogline.placement.core import Hooks, awake_seconds, count_awake
from fogline.placement.estimates import appraise
from fogline.placement.failures import evict, readmit, set_open
from fogline.placement.fleet import FINISHED, NONE, Fleet, Task, may_take
from fogline.placement.forecast import (
    is_awake,
    least_delay,
    look_past_waiters,
    predicted_delay,
    reply_time,
    run_time,
    upload_time,
)

# What `place` notes about its choice, and about the quickest of the other machines.
DELAY, RUN, LOAD, WAS_AWAKE, RIVAL, RIVAL_DELAY, RIVAL_LOAD, RIVAL_IS_AWAKE, UPLOAD = range(9)
SHUNNED = 1e6  # a machine's `stretch`, from which on it gets the task only if no other may


@kernel
def offer(fleet: Fleet, now: float, task_is: tuple[int, float, float, float, int, bool]) -> int:
    """`task_is` has its kind, size, arrival, deadline in seconds, device, and whether it is urgent.

    Returns its ticket.
    """
    kind, size, arrival, deadline, device, is_urgent = task_is
    ticket = core.open_ticket(fleet, fleet.admitted, arrival, kind, size)
    task = fleet.tickets[ticket]
    task.deadline, task.device, task.is_urgent = arrival + deadline, device, is_urgent
    core.offer(fleet, task, now)
    task.offered = arrival
    if is_urgent:
        look_past_waiters(fleet)
    return ticket


@kernel
def place(
    fleet: Fleet, policy: Hooks, ticket: int, machine: int, notes: Floats, inputs: FloatGrid
) -> int:
    """Give a task to `machine` or, for NONE, to the policy's. That is NONE if it chose wrongly.

    `inputs` may have two rows of seconds for each machine: those that the task's other inputs would take to
    get there, and what the choice would cost other tasks.
    """
    task, is_free = fleet.tickets[ticket], machine == NONE
    for each in range(inputs.shape[1]):
        fleet.lead[each] = max(inputs[0, each] + inputs[1, each], 0.0)
    if is_free:
        machine = core.decide(fleet, policy, task)
    for each in range(inputs.shape[1] * (machine != NONE)):
        fleet.lead[each] = inputs[0, each]
    if machine == NONE:
        fleet.lead[: inputs.shape[1]] = 0.0
        fleet.ended += 1
        core.retire(fleet, ticket)
        return NONE
    rival = _quickest_but(fleet, task, machine)
    if is_free and rival != NONE and fleet.stretch[rival] < SHUNNED <= fleet.stretch[machine]:
        machine, rival = rival, _quickest_but(fleet, task, rival)
    notes[DELAY], notes[WAS_AWAKE] = predicted_delay(fleet, machine, task), is_awake(fleet, machine)
    notes[LOAD], notes[RIVAL] = fleet.load[machine], rival
    if rival != NONE:
        notes[RIVAL_DELAY], notes[RIVAL_LOAD] = least_delay(fleet, rival, task), fleet.load[rival]
        notes[RIVAL_IS_AWAKE] = is_awake(fleet, rival)
    core.assign(fleet, policy, ticket, machine)
    notes[RUN], notes[UPLOAD], fleet.lead[: inputs.shape[1]] = task.run, task.upload, 0.0
    return machine


@routine
def _quickest_but(fleet: Fleet, task: Task, machine: int) -> int:
    quickest, soonest = NONE, np.inf
    for other in range(len(fleet.slots)):
        delay = least_delay(fleet, other, task)
        if other != machine and delay < soonest and may_take(fleet, other, task):
            quickest, soonest = other, delay
    return quickest


@kernel
def time_alone(fleet: Fleet, machine: int, kind: int, size: float) -> float:
    """The predicted delay of a task that has an awake machine to itself."""
    ticket = core.open_ticket(fleet, fleet.admitted, fleet.now, kind, size)
    task = fleet.tickets[ticket]
    appraise(fleet, task)
    core.retire(fleet, ticket)
    return (
        upload_time(fleet, machine, task)
        + run_time(fleet, machine, task)
        + reply_time(fleet, machine, task)
    )


@kernel
def take_slot(fleet: Fleet, now: float, ticket: int) -> None:
    core.take_slot(fleet, now, ticket)


@kernel
def start(fleet: Fleet, policy: Hooks, now: float, ticket: int, upload: float) -> None:
    """A task begins to run. `upload` is negative if it was too short to say anything of the link."""
    task, hook = fleet.tickets[ticket], policy.uploaded
    if upload < 0:
        upload, policy.uploaded = task.upload, 0
    core.uploaded(fleet, policy, now, ticket, upload)
    policy.uploaded = hook


@kernel
def stall(fleet: Fleet, policy: Hooks, now: float, ticket: int, elapsed: float) -> None:
    """An upload is overdue, and is expected to take as long again."""
    task, fleet.now = fleet.tickets[ticket], now
    task.upload_from, task.upload = now - elapsed, 2 * elapsed
    if not fleet.reserved:
        fleet.link_free[task.machine] = now + elapsed
    if policy.uploaded:
        call(policy.uploaded, (fleet, task, policy.state))


@kernel
def leave(fleet: Fleet, policy: Hooks, now: float, ticket: int, outcome: int, ran: float) -> None:
    task = fleet.tickets[ticket]
    if fleet.tasks[task.machine] == 1:
        fleet.link_free[task.machine] = now
    elif outcome != FINISHED and not fleet.reserved and task.upload_from > now:
        fleet.link_free[task.machine] -= task.upload
    core.leave(fleet, policy, now, ticket, outcome, ran)
    core.retire(fleet, ticket)


@kernel
def set_up(fleet: Fleet, policy: Hooks, now: float, machine: int, is_up: bool) -> None:
    """A machine may be chosen again or, once its tasks have left, may not."""
    if is_up:
        readmit(fleet, now, machine)
    else:
        evict(fleet, policy, now, machine)


@kernel
def drain(fleet: Fleet, machine: int, is_draining: bool) -> None:
    """A machine that is up keeps its tasks, and may not be chosen."""
    set_open(fleet, machine, not is_draining)


@kernel
def keep_awake(fleet: Fleet, now: float, machine: int, until: float) -> float:
    """An idle machine is awake until some time. Returns its awake seconds so far."""
    fleet.now = now
    count_awake(fleet, machine)
    if not fleet.tasks[machine] and fleet.machines[machine].idle_timeout < np.inf:
        fleet.sleeps_at[machine] = until
    return awake_seconds(fleet, machine, now)
