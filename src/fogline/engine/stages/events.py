"""What follows when a model fires. A deadline or a failure is handled once, in `_withdraw`, at any stage."""

from fogline.compiled.functions import helper, routine
from fogline.engine.handing import (
    ANSWER,
    ARRIVE,
    AWAITING,
    AWAITING_BOOT,
    AWAITING_FETCH,
    BEING_PLACED,
    CLEAR,
    COMING_HOME,
    FAIL,
    FETCHING,
    IN_TRANSFER,
    LOADING,
    MACHINE_FAILS,
    MACHINE_IS_GONE,
    MOVE_ON,
    ON_WAY_BACK,
    QUEUED,
    REPLYING,
    RUNNING,
    STRANDED,
    UNDELIVERABLE,
    UPLOADING,
    WITHDRAW,
    hand_over,
    model_of,
    tell,
    tell_network,
    tell_rooms,
    tell_workflows,
)
from fogline.engine.stages.leaving import end_later, give_slot_back, leave_processor
from fogline.engine.stages.running import queue, seat_unplanned
from fogline.engine.stages.setting_out import go_on
from fogline.engine.tally import sample_awake
from fogline.engine.world import DEADLINES, OUTAGES, Options, World
from fogline.models import slots
from fogline.models.base import CANCEL, FIRE, START
from fogline.placement.failures import evict, readmit, remove_unplaced
from fogline.placement.fleet import DROPPED, FINISHED, NONE
from fogline.scenario.outages import FAILS, IS_NOTICED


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
        drop(world, options, ticket)
    elif progress.stage < BEING_PLACED:
        return go_on(world, options, ticket, now)
    elif progress.stage in (IN_TRANSFER, AWAITING_BOOT, FETCHING):
        if progress.stage == IN_TRANSFER:
            progress.upload = world.claims.rows[ticket].seconds
        arrive(world, options, ticket)
    elif LOADING <= progress.stage <= AWAITING:
        tell_rooms(world, options, MOVE_ON, ticket)
    elif progress.stage == UPLOADING:
        seat_unplanned(world, options, ticket, now)
    elif progress.stage == UNDELIVERABLE:
        tell_network(world, options, ANSWER, ticket)
    elif progress.stage == REPLYING or (
        progress.stage == ON_WAY_BACK and options.devices[progress.device].has_link
    ):
        progress.stage = COMING_HOME
        hand_over(world, options, COMING_HOME, START, now, ticket)
    else:
        world.fleet.tickets[ticket].reply = 0.0  # it is in the past
        end_later(world, options, ticket, FINISHED)
    return NONE


@helper
def arrive(world: World, options: Options, ticket: int) -> None:
    """A task's input is on its machine, which is up; or else a fetch is."""
    progress = world.progress[ticket]
    progress.stage = FETCHING if progress.stage == FETCHING else IN_TRANSFER
    if not options.rooms:
        queue(world, options, ticket, world.fleet.now)
    elif not tell_network(world, options, ARRIVE, ticket):
        tell_rooms(world, options, MOVE_ON, ticket)


@helper
def drop(world: World, options: Options, ticket: int) -> None:
    """A task's deadline has come, or a workflow has no more need of a step or a transfer."""
    fleet, progress = world.fleet, world.progress[ticket]
    progress.has_deadline = False
    _withdraw(world, options, ticket)
    if progress.stage == BEING_PLACED:
        remove_unplaced(fleet, ticket)
        fleet.ended, options.retries = fleet.ended + 1, min(options.retries, fleet.unplaced_count)
    elif progress.stage == UPLOADING or progress.stage == RUNNING:
        give_slot_back(world, options, ticket, fleet.now, DROPPED)
    elif IN_TRANSFER <= progress.stage <= STRANDED:
        leave_processor(world, options, ticket, fleet.now, DROPPED)
    end_later(world, options, ticket, DROPPED)


@routine
def _withdraw(world: World, options: Options, ticket: int) -> None:
    """Take a task out of whatever it waits in or crosses. A slot that it holds is still its."""
    progress = world.progress[ticket]
    if progress.stage == QUEUED:
        slots.stop_waiting(world.slots, progress.processor, ticket)
    elif model_of(progress.stage) != NONE:
        tell(options, model_of(progress.stage), CANCEL, world.fleet.now, ticket)
    if progress.stage == AWAITING_FETCH:
        tell_network(world, options, WITHDRAW, ticket)


@helper
def _befall(world: World, options: Options, machine: int, what: int) -> None:
    fleet, host, now = world.fleet, world.hosts[machine], world.fleet.now
    if what == FAILS:
        host.is_down = True
        tell_rooms(world, options, FAIL, machine)
        tell_workflows(world, options, MACHINE_FAILS, machine)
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
        tell_workflows(world, options, MACHINE_IS_GONE, machine)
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
