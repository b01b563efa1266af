"""The simulated world: what really happens to tasks, told to the core only once it has happened.

One resumable loop serves every policy. Each task in a slot has its end in the agenda.
"""

import numpy as np

from fogline.compiled.agenda import (
    Agenda,
    cancel,
    new_agenda,
    next_event,
    next_time,
    reserve,
    schedule,
)
from fogline.compiled.functions import helper, kernel, pick
from fogline.compiled.structs import Floats, Ints, Row, Rows, Struct, grown, rows
from fogline.placement.core import Hooks, admit, assign, decide, finish
from fogline.placement.fleet import NONE, Fleet, make_room
from fogline.placement.forecast import is_awake, run_start
from fogline.placement.tally import Tally, note_end, note_start, sample_awake
from fogline.scenario.site import Site


class _Task(Row):
    """The truth about the task that holds the same ticket in the core."""

    number: int
    upload_from: float
    upload: float
    run: float


class _Machine(Row):
    speed: float
    bandwidth: float
    boot: float
    up_at: float
    link_free: float


class World(Struct):
    fleet: Fleet
    policy: Hooks
    tally: Tally
    agenda: Agenda
    machines: Rows[_Machine]
    tasks: Rows[_Task]

    # The batch of arrivals that is being played.
    arrival: Floats
    kind: Ints
    size: Floats
    runtime: Floats


def new_world(site: Site, fleet: Fleet, policy: Hooks, tally: Tally) -> World:
    figures = {"speed": site.speed, "bandwidth": site.bandwidth, "boot": site.boot}
    return World(
        fleet=fleet,
        policy=policy,
        tally=tally,
        agenda=new_agenda(len(fleet.holder)),
        machines=rows(_Machine, len(site.names), **figures),
        tasks=rows(_Task, 0),
        arrival=np.zeros(0),
        kind=np.zeros(0, np.int64),
        size=np.zeros(0),
        runtime=np.zeros(0),
    )


def feed(world: World, arrival: Floats, kind: Ints, size: Floats, runtime: Floats) -> None:
    """Hand the world its next batch of arrivals."""
    world.arrival, world.kind, world.size, world.runtime = arrival, kind, size, runtime
    make_room(world.fleet, len(arrival))
    if len(world.tasks) < len(world.fleet.tickets):
        world.tasks = grown(world.tasks, len(world.fleet.tickets))


@kernel
def play(world: World, first: int, last: int, drain: bool) -> int:
    """Play the batch's arrivals from `first` to before `last`; to `drain` is then to end all tasks.

    Returns how far it got, which is short of `last` only if the policy chose wrongly.
    """
    for index in range(first, last + drain):
        now = world.arrival[index] if index < last else np.finfo(np.float64).max
        while next_time(world.agenda) <= now:  # at one instant, ends come before arrivals
            _end_next(world)
        if index == last:
            now = world.fleet.now
        if now >= world.tally.next_sample:
            sample_awake(world.tally, world.fleet, now)
        if index < last and not _arrive(world, index):
            return index
    return last


@helper
def _arrive(world: World, index: int) -> bool:
    fleet, now = world.fleet, world.arrival[index]
    ticket = admit(fleet, now, world.kind[index], world.size[index])
    task = fleet.tickets[ticket]
    choice = decide(fleet, world.policy, task)
    if choice == NONE:
        return False
    machine, truth = world.machines[choice], world.tasks[ticket]
    machine.up_at = max(machine.up_at, now + pick(is_awake(fleet, choice), 0.0, machine.boot))
    truth.number = fleet.placed
    truth.upload = 8 * world.size[index] / machine.bandwidth
    truth.run = world.runtime[index] / machine.speed
    truth.upload_from = max(machine.up_at, machine.link_free)
    if not fleet.reserved:
        machine.link_free = truth.upload_from + truth.upload
    world.tally.boot += machine.up_at - now
    assign(fleet, world.policy, ticket, choice)
    if task.slot != NONE:
        schedule(world.agenda, reserve(world.agenda, ticket), _start(world, ticket))
    return True


@helper
def _end_next(world: World) -> None:
    fleet, agenda = world.fleet, world.agenda
    now, event = next_time(agenda), next_event(agenda)
    ticket = agenda.subject[event]
    truth = world.tasks[ticket]
    note_end(world.tally, truth.number, fleet.tickets[ticket], now, truth.upload, truth.run)
    heir = finish(fleet, world.policy, now, ticket, truth.run)
    if heir == NONE:
        cancel(agenda, event)
    else:
        agenda.subject[event] = heir
        schedule(agenda, event, _start(world, heir))


@helper
def _start(world: World, ticket: int) -> float:
    """A task has just got its slot. Returns when it will end."""
    fleet, truth = world.fleet, world.tasks[ticket]
    start = run_start(fleet.reserved, truth.upload_from, truth.upload, fleet.now)
    note_start(world.tally, truth.number, start)
    return start + truth.run
