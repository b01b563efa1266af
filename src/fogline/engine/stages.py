"""A task's life. Only this module moves a task from one stage to another.

So a deadline or a failure is handled once, in `_withdraw`, at whatever stage it finds the task.
Numba drops each branch on `options is None` when it compiles, so a plain star pays for none of them.
"""

import numpy as np

from fogline.compiled.functions import call, helper, pick, routine
from fogline.engine.counting import count
from fogline.engine.handing import (
    ARRIVED,
    AT_DOOR,
    AWAITING,
    BEING_PLACED,
    BORN,
    BORN_WITH,
    CLEAR,
    COMING_HOME,
    ENDED,
    FAIL,
    FORESEE_CHOICE,
    FORESEE_ROOM,
    GRANT,
    IN_TRANSFER,
    IS_EARLY,
    LEFT,
    LET_IN,
    LOADING,
    ON_OWN_LINK,
    ON_SHARED,
    ON_UPLINK,
    PLACED,
    QUEUED,
    REPLYING,
    RUNNING,
    STRANDED,
    UPLOADING,
    foresee_sides,
    hand_over,
    model_of,
    tell,
    tell_rooms,
    wait,
)
from fogline.engine.tally import sample_awake
from fogline.engine.world import (
    ASK,
    DEADLINES,
    OUTAGES,
    SHARING,
    Options,
    World,
)
from fogline.models import links, slots
from fogline.models.base import CANCEL, FIRE, START
from fogline.placement import core, sides
from fogline.placement.failures import add_unplaced, evict, readmit, remove_unplaced
from fogline.placement.fleet import DROPPED, FINISHED, NONE, REJECTED
from fogline.placement.forecast import is_awake, look_past_waiters, run_start
from fogline.placement.foresight import stretch_on
from fogline.scenario.drift import STEADY
from fogline.scenario.outages import FAILS, IS_NOTICED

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
        progress.load, progress.stretch, progress.is_cold = 0.0, 1.0, False
        tell_rooms(world, options, BORN_WITH, ticket)
        if fleet.drops and task.deadline < np.inf:
            options.deadlines.rows[ticket].not_before = task.deadline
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
        return MISANSWERED if stays else _go_on(world, options, ticket, fleet.now)
    sides.note_kept(fleet, own, task)
    progress = world.progress[ticket]
    progress.processor, progress.boot, progress.upload = len(world.hosts) + device, 0.0, 0.0
    _queue(world, options, ticket, fleet.now)
    return NONE


@routine
def _go_on(world: World, options: Options, ticket: int, now: float) -> int:
    """Cross the next of the links between a task's device and the fleet, if any is left."""
    progress = world.progress[ticket]
    device = options.devices[progress.device]
    if progress.stage < ON_OWN_LINK and device.has_link:
        progress.stage = ON_OWN_LINK
    elif progress.stage < ON_UPLINK and device.has_uplink:
        progress.stage = ON_UPLINK
    else:
        progress.stage = BEING_PLACED
        core.offer(world.fleet, world.fleet.tickets[ticket], now)
        return ticket
    hand_over(world, options, progress.stage, START, now, ticket)
    return NONE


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
            _reject(world, options, ticket)
            return
        tell_rooms(world, options, PLACED, ticket)
    if options is not None and (host.is_down or not options.plans_uploads):
        progress.stage = STRANDED if host.is_down else IN_TRANSFER
        if not host.is_down:
            hand_over(world, options, IN_TRANSFER, START, fleet.now, ticket)
        if fleet.room.wish_count:
            tell_rooms(world, options, GRANT, NONE)
        return
    progress.upload_from, progress.upload = links.plan(
        world.links.links[machine], host.up_at, 8 * fleet.tickets[ticket].size, not fleet.reserved
    )
    _queue(world, options, ticket, fleet.now)


@routine
def _reject(world: World, options: Options, ticket: int) -> None:
    core.leave(world.fleet, world.policy, world.fleet.now, ticket, REJECTED, 0.0)
    _end_later(world, options, ticket, REJECTED)


@routine
def _come_to_door(world: World, options: Options, ticket: int) -> None:
    progress = world.progress[ticket]
    if progress.stage == IN_TRANSFER and tell_rooms(world, options, IS_EARLY, ticket):
        progress.stage = AWAITING
        wait(world, options, ticket, world.fleet.now + progress.load)
    else:
        progress.stage = AT_DOOR
        tell_rooms(world, options, ARRIVED, ticket)
        _let_in(world, options, progress.processor)


@routine
def _let_in(world: World, options: Options, machine: int) -> None:
    """Start the tasks for which a machine now has room."""
    fleet = world.fleet
    ticket = tell_rooms(world, options, LET_IN, machine)
    while ticket != NONE:
        progress = world.progress[ticket]
        ready = world.claims.rows[ticket].not_before
        if fleet.reserved:
            progress.upload = links.crossing(
                world.links, machine, ready, 8 * fleet.tickets[ticket].size
            )
            ready += progress.upload
        if ready > fleet.now:
            progress.stage = LOADING
            wait(world, options, ticket, ready)
        else:
            _run_in_room(world, options, ticket)
        ticket = tell_rooms(world, options, LET_IN, machine)
    if fleet.room.wish_count:
        tell_rooms(world, options, GRANT, NONE)


@routine
def _run_in_room(world: World, options: Options, ticket: int) -> None:
    fleet, task, progress = world.fleet, world.fleet.tickets[ticket], world.progress[ticket]
    if world.links.links[task.machine].profile != STEADY:
        core.uploaded(fleet, world.policy, fleet.now, ticket, progress.upload)
    progress.stretch = stretch_on(fleet, task.machine, task)
    if fleet.room.hosts[task.machine].is_shared:
        claim, progress.stage, progress.start = world.claims.rows[ticket], ON_SHARED, fleet.now
        claim.resource, claim.amount, claim.slots = (
            task.machine,
            progress.runtime * progress.stretch,
            task.slots,
        )
        tell(options, SHARING, START, fleet.now, ticket)
    else:
        progress.event = slots.acquire(world.slots, task.machine, ticket, False)
        _run(world, options, ticket, fleet.now)


@helper
def _end_sharing(world: World, ticket: int, now: float) -> None:
    """It takes a slot for no time, and so ends as any run does."""
    progress = world.progress[ticket]
    progress.stage, progress.run = RUNNING, now - progress.start
    alone = progress.runtime / world.slots.processors[progress.processor].speed
    progress.stretch = progress.run / alone if alone and progress.run else 1.0
    progress.event = slots.acquire(world.slots, progress.processor, ticket, False)
    slots.run_until(world.slots, progress.event, now)


@helper
def _queue(world: World, options: Options | None, ticket: int, now: float) -> None:
    progress, is_urgent = world.progress[ticket], False
    if options is not None:
        progress.stage, is_urgent = QUEUED, world.fleet.tickets[ticket].is_urgent
    event = slots.acquire(world.slots, progress.processor, ticket, is_urgent)
    if event != NONE:
        _seat(world, options, ticket, event, now)


@helper
def _seat(world: World, options: Options | None, ticket: int, event: int, now: float) -> None:
    """A task has just got a slot."""
    progress, is_reserved = world.progress[ticket], world.fleet.reserved
    progress.event = event
    if options is not None and (
        progress.processor >= len(world.hosts) or not options.plans_uploads
    ):
        _seat_unplanned(world, options, ticket, now)
        return
    start = run_start(is_reserved, progress.upload_from, progress.upload, now)
    progress.holds_from = max(progress.upload_from, now) if is_reserved else start
    _run(world, options, ticket, start)


@routine
def _seat_unplanned(world: World, options: Options, ticket: int, now: float) -> None:
    """With a slot, under `reserved`, a task begins its upload. It comes here again when that ends."""
    fleet, task, progress = world.fleet, world.fleet.tickets[ticket], world.progress[ticket]
    machine, is_new = progress.processor, progress.stage == QUEUED
    progress.holds_from = now if is_new else progress.holds_from
    if machine >= len(world.hosts):
        sides.note_started(options.own_processors[progress.device], task, now)
    else:
        core.take_slot(fleet, now, ticket)
        if is_new and fleet.reserved:
            progress.stage = UPLOADING
            progress.upload = links.crossing(world.links, machine, now, 8 * task.size)
            slots.run_until(world.slots, progress.event, np.inf)
            wait(world, options, ticket, now + progress.upload)
            return
        if world.links.links[machine].profile != STEADY:  # or else its end is no news to the core
            core.uploaded(fleet, world.policy, now, ticket, progress.upload)
    _run(world, options, ticket, now)


@helper
def _run(world: World, options: Options | None, ticket: int, start: float) -> None:
    progress = world.progress[ticket]
    processor = world.slots.processors[progress.processor]
    progress.start, progress.run = start, progress.runtime / processor.speed
    if options is not None:
        progress.stage, progress.run = RUNNING, progress.run * progress.stretch
        if processor.profile != STEADY:
            work = progress.runtime * progress.stretch
            progress.run = slots.run_time(world.slots, progress.processor, start, work)
    slots.run_until(world.slots, progress.event, start + progress.run)


@helper
def end_run(world: World, options: Options | None, now: float) -> None:
    """The next run ends, and its answer sets out."""
    ticket, fleet = slots.next_to_end(world.slots), world.fleet
    task, progress = fleet.tickets[ticket], world.progress[ticket]
    machine, outcome, is_home = progress.processor, FINISHED, True
    if options is not None:
        task.reply, is_home = 0.0, machine >= len(world.hosts)
        if fleet.replies and not is_home:
            task.reply = world.hosts[machine].latency
            task.reply += links.crossing(world.links, machine, now, 8 * task.result_size)
        # An answer that cannot be in time is not sent.
        outcome = DROPPED if fleet.drops and now + task.reply > task.deadline else FINISHED
        is_home |= progress.device == NONE or not options.devices[progress.device].has_link
    _give_slot_back(world, options, ticket, now, outcome)
    if options is not None and not is_home and outcome == FINISHED:
        progress.stage = REPLYING
        wait(world, options, ticket, now + task.reply)
    else:
        _end(world, options, ticket, now, outcome)


@helper
def _give_slot_back(
    world: World, options: Options | None, ticket: int, now: float, outcome: int
) -> None:
    progress = world.progress[ticket]
    held = max(now - progress.holds_from, 0.0)
    heir = slots.release(world.slots, progress.processor, progress.event, held)
    _leave_processor(world, options, ticket, now, outcome)
    if heir != NONE:
        _seat(world, options, heir, progress.event, now)


@helper
def _leave_processor(
    world: World, options: Options | None, ticket: int, now: float, outcome: int
) -> None:
    progress = world.progress[ticket]
    if options is not None and progress.processor >= len(world.hosts):
        own, task = options.own_processors[progress.device], world.fleet.tickets[ticket]
        work = progress.runtime if outcome == FINISHED else np.nan
        task.run = progress.run if outcome == FINISHED else task.run
        sides.note_left(own, task, now, work, progress.stage == RUNNING)
        return
    ran = progress.run
    if options is not None and options.rooms:
        world.fleet.now, ran = now, ran / progress.stretch
        tell_rooms(world, options, LEFT, ticket)
    core.leave(world.fleet, world.policy, now, ticket, outcome, ran)
    if options is not None and options.rooms:
        _let_in(world, options, progress.processor)


@routine
def fire(world: World, options: Options, rank: int, now: float) -> int:
    """A model's time has come. Gives the ticket of a task that is to be placed now, or NONE."""
    ticket = tell(options, rank, FIRE, now, NONE)
    if ticket == NONE:
        return NONE
    world.fleet.now = now
    if rank == OUTAGES:
        _befall(world, options, options.outages[ticket].machine, options.outages[ticket].what)
        return NONE
    progress = world.progress[ticket]
    if rank == DEADLINES:
        _drop(world, options, ticket)
    elif progress.stage < BEING_PLACED:
        return _go_on(world, options, ticket, now)
    elif progress.stage == IN_TRANSFER:
        progress.upload = world.claims.rows[ticket].seconds
        if options.rooms:
            _come_to_door(world, options, ticket)
        else:
            _queue(world, options, ticket, now)
    elif progress.stage == AWAITING:
        _come_to_door(world, options, ticket)
    elif progress.stage == LOADING:
        _run_in_room(world, options, ticket)
    elif progress.stage == ON_SHARED:
        _end_sharing(world, ticket, now)
    elif progress.stage == UPLOADING:
        _seat_unplanned(world, options, ticket, now)
    elif progress.stage == REPLYING:
        progress.stage = COMING_HOME
        hand_over(world, options, COMING_HOME, START, now, ticket)
    else:
        world.fleet.tickets[ticket].reply = 0.0  # it is in the past
        _end_later(world, options, ticket, FINISHED)
    return NONE


@helper
def _drop(world: World, options: Options, ticket: int) -> None:
    """A task's deadline has come."""
    fleet, progress = world.fleet, world.progress[ticket]
    options.deadlines.rows[ticket].event = NONE
    _withdraw(world, options, ticket)
    if progress.stage == BEING_PLACED:
        remove_unplaced(fleet, ticket)
        fleet.ended += 1
    elif progress.stage == UPLOADING or progress.stage == RUNNING:
        _give_slot_back(world, options, ticket, fleet.now, DROPPED)
    elif IN_TRANSFER <= progress.stage <= STRANDED:
        _leave_processor(world, options, ticket, fleet.now, DROPPED)
    _end_later(world, options, ticket, DROPPED)


@routine
def _withdraw(world: World, options: Options, ticket: int) -> None:
    """Take a task out of whatever it waits in or crosses. A slot that it holds is still its."""
    progress = world.progress[ticket]
    if progress.stage == QUEUED:
        slots.stop_waiting(world.slots, progress.processor, ticket)
    elif model_of(progress.stage) != NONE:
        tell(options, model_of(progress.stage), CANCEL, world.fleet.now, ticket)


@helper
def _befall(world: World, options: Options, machine: int, what: int) -> None:
    fleet, host, now = world.fleet, world.hosts[machine], world.fleet.now
    if what == FAILS:
        host.is_down = True
        tell_rooms(world, options, FAIL, machine)
        for holds_slot in range(2):  # those that wait go first, so that none gets a slot
            first, ticket = fleet.machines[machine].first_slot, fleet.machines[machine].head
            while ticket != NONE:
                _strand(world, options, ticket, holds_slot)
                ticket = fleet.tickets[ticket].next
            for slot in range(first, first + fleet.slots[machine]):
                if fleet.holder[slot] != NONE:
                    _strand(world, options, fleet.holder[slot], holds_slot)
        return
    sample_awake(world.tally, fleet, now)
    if what == IS_NOTICED:
        known = fleet.unplaced[0].tail
        tell_rooms(world, options, CLEAR, machine)
        evict(fleet, world.policy, now, machine)
        ticket = fleet.unplaced[0].head if known == NONE else fleet.tickets[known].next
        while ticket != NONE:
            world.progress[ticket].stage = BEING_PLACED
            world.tally.retries += fleet.tickets[ticket].number >= world.tally.first
            ticket = fleet.tickets[ticket].next
    else:
        host.is_down, host.up_at, world.links.links[machine].free_at = False, now, 0.0
        readmit(fleet, now, machine)
    options.retries = fleet.unplaced_count


@routine
def _strand(world: World, options: Options, ticket: int, holds_slot: int) -> None:
    progress = world.progress[ticket]
    if (progress.stage == UPLOADING or progress.stage == RUNNING) == holds_slot:
        _withdraw(world, options, ticket)
        if holds_slot:
            held = max(world.fleet.now - progress.holds_from, 0.0)
            slots.release(world.slots, progress.processor, progress.event, held)
        progress.stage = STRANDED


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
    if task.is_urgent:
        look_past_waiters(world.fleet)
    if not world.policy.is_blind:
        tell_rooms(world, options, FORESEE_ROOM, ticket)
    return True


@routine
def _end_later(world: World, options: Options, ticket: int, outcome: int) -> None:
    """`_end`, for a task that does not end with its run. That is rare, so this is not inlined."""
    _end(world, options, ticket, world.fleet.now, outcome)


@helper
def _end(world: World, options: Options | None, ticket: int, now: float, outcome: int) -> None:
    fleet, tally, progress = world.fleet, world.tally, world.progress[ticket]
    task, finish = fleet.tickets[ticket], now
    if options is not None:
        finish, task.outcome = now + task.reply if outcome == FINISHED else now, outcome
        tally.last_end = max(tally.last_end, finish)
        if fleet.drops and task.deadline < np.inf and options.deadlines.rows[ticket].event != NONE:
            tell(options, DEADLINES, CANCEL, now, ticket)
        if options.listener:
            call(options.listener, (fleet, task, finish - task.arrival, world.policy.state))
    if task.number >= tally.first:
        count(world, options, ticket, finish, outcome)
    if options is not None:
        progress.stage = ENDED
    core.retire(fleet, ticket)
