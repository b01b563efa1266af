"""From a task's birth to its being sent to a machine."""

import numpy as np

from fogline.compiled.functions import call, helper, pick, routine
from fogline.engine.handing import (
    ADOPT,
    BEGIN,
    BEING_PLACED,
    BORN,
    BORN_WITH,
    CROSS,
    FORESEE_CHOICE,
    GATHER,
    GRANT,
    IN_TRANSFER,
    ON_OWN_LINK,
    ON_UPLINK,
    OUT_OF_RANGE,
    PLACED,
    REJECT,
    SEND,
    SET_OUT,
    STRANDED,
    foresee,
    foresee_sides,
    hand_over,
    tell,
    tell_network,
    tell_rooms,
    tell_workflows,
)
from fogline.engine.stages.running import queue
from fogline.engine.world import ASK, DEADLINES, FILE, STEP, TASK, WORKFLOW, Options, World
from fogline.models import links
from fogline.models.base import START
from fogline.placement import core, sides
from fogline.placement.failures import add_unplaced, remove_unplaced
from fogline.placement.fleet import NONE
from fogline.placement.forecast import is_awake

UNANSWERED, MISANSWERED = -2, -3  # in place of the ticket of a task that is ready to be placed


@helper
def be_born(world: World, options: Options | None) -> int:
    """The batch's next task. Gives its ticket if it is to be placed now, and else NONE."""
    fleet, index = world.fleet, world.born - world.before
    now = world.arrival[index]
    ticket = core.open_ticket(fleet, world.born, now, world.kind[index], world.size[index])
    task, progress = fleet.tickets[ticket], world.progress[ticket]
    progress.runtime = world.runtime[index]
    world.born += 1
    if options is not None:
        if len(options.estimate) and options.estimate[index] >= 0:
            task.declared = options.estimate[index]
        task.deadline = now + options.deadline[index] if len(options.deadline) else np.inf
        task.result_size = options.result_size[index] if len(options.result_size) else 0.0
        task.is_urgent = options.urgent[index] if len(options.urgent) else False
        task.offered, progress.stage, progress.processor = np.nan, BORN, NONE
        progress.device = options.device[index] if len(options.devices) else NONE
        task.device = NONE if progress.device == NONE else options.devices[progress.device].number
        progress.load, progress.stretch, progress.is_cold, task.reply = 0.0, 1.0, False, 0.0
        progress.role, task.step = TASK, NONE
        tell_workflows(world, options, ADOPT, ticket)
        tell_rooms(world, options, BORN_WITH, ticket)
        if fleet.drops and task.deadline < np.inf:
            options.deadlines.rows[ticket].not_before, progress.has_deadline = task.deadline, True
            tell(options, DEADLINES, START, now, ticket)
        if progress.device != NONE:
            fleet.now = now
            return choose_side(world, options, ticket)
        progress.stage = BEING_PLACED
    core.offer(fleet, task, now)
    return ticket


@routine
def choose_side(world: World, options: Options, ticket: int) -> int:
    """A newborn task stays on its device, or sets out. It gives what `be_born` does."""
    fleet, task, device = world.fleet, world.fleet.tickets[ticket], world.progress[ticket].device
    own, stays = options.own_processors[device], 0
    if own.speed and options.runs_here:
        stays, options.answer = options.answer, NONE
        if stays == NONE:
            foresee_sides(world, options, ticket)
            if options.runs_here == ASK:
                options.asked = ticket
                return UNANSWERED
            stays = call(options.runs_here, (fleet, task, options.runs_here_state))
    if stays <= 0:
        return MISANSWERED if stays else go_on(world, options, ticket, fleet.now)
    world.progress[ticket].processor = len(world.hosts) + device
    if world.progress[ticket].role == WORKFLOW:
        return tell_workflows(world, options, BEGIN, ticket)
    run_on_device(world, options, ticket)
    return NONE


@routine
def run_on_device(world: World, options: Options, ticket: int) -> None:
    progress = world.progress[ticket]
    sides.note_kept(
        world.fleet, options.own_processors[progress.device], world.fleet.tickets[ticket]
    )
    progress.processor, progress.boot, progress.upload = (
        len(world.hosts) + progress.device,
        0.0,
        0.0,
    )
    queue(world, options, ticket, world.fleet.now)


@routine
def go_on(world: World, options: Options, ticket: int, now: float) -> int:
    """Cross the next of the links between a task's device and the fleet, if any is left."""
    progress = world.progress[ticket]
    device = options.devices[progress.device]
    if progress.stage <= OUT_OF_RANGE and tell_network(world, options, SET_OUT, ticket):
        return NONE
    if progress.role == WORKFLOW:  # whose files cross one by one
        return tell_workflows(world, options, BEGIN, ticket)
    if progress.stage < ON_OWN_LINK and device.has_link:
        progress.stage = ON_OWN_LINK
    elif progress.stage < ON_UPLINK and device.has_uplink:
        progress.stage = ON_UPLINK
    elif progress.role == FILE:
        return tell_workflows(world, options, CROSS, ticket)
    else:
        progress.stage = BEING_PLACED
        core.offer(world.fleet, world.fleet.tickets[ticket], now)
        return ticket
    hand_over(world, options, progress.stage, START, now, ticket)
    return NONE


@helper
def take_retry(world: World, options: Options) -> int:
    """The next of the unplaced tasks, after a machine has failed or come back."""
    ticket = world.fleet.unplaced[0].head
    options.retries -= 1
    remove_unplaced(world.fleet, ticket)
    return ticket


@helper
def can_be_placed(world: World, options: Options, ticket: int) -> bool:
    """Whether any machine that takes a task is up. If none is, it waits."""
    task = world.fleet.tickets[ticket]
    if not world.fleet.pool_size[task.pool]:
        add_unplaced(world.fleet, ticket)
        return False
    foresee(world, options, ticket, world.policy.is_blind)
    return True


@helper
def send(world: World, options: Options | None, ticket: int, machine: int) -> None:
    """Send a task to the machine that was chosen for it."""
    fleet, host, progress = world.fleet, world.hosts[machine], world.progress[ticket]
    host.up_at = max(host.up_at, fleet.now + pick(is_awake(fleet, machine), 0.0, host.boot))
    progress.processor, progress.boot = machine, host.up_at - fleet.now
    link_free = fleet.link_free[machine]
    if options is not None and world.policy.is_blind:
        tell_rooms(world, options, FORESEE_CHOICE, ticket)
    core.assign(fleet, world.policy, ticket, machine)
    if options is not None and options.rooms:
        if fleet.room.hosts[machine].is_full:
            fleet.link_free[machine], fleet.room.wish_count = link_free, 0
            tell_rooms(world, options, REJECT, ticket)
            return
        tell_rooms(world, options, PLACED, ticket)
    if options is not None and (host.is_down or not options.plans_uploads):
        progress.stage = STRANDED if host.is_down else IN_TRANSFER
        if progress.role == STEP:
            tell_workflows(world, options, GATHER, ticket)
        elif not (host.is_down or tell_network(world, options, SEND, ticket)):
            hand_over(world, options, IN_TRANSFER, START, fleet.now, ticket)
        if fleet.room.wish_count:
            tell_rooms(world, options, GRANT, NONE)
        return
    progress.upload_from, progress.upload = links.plan(
        world.links.links[machine], host.up_at, 8 * fleet.tickets[ticket].size, not fleet.reserved
    )
    queue(world, options, ticket, fleet.now)
