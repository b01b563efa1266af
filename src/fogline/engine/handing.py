"""The stages of a task's life, and handing it to the model that has it at each."""

from fogline.compiled.functions import call, helper, routine, widened
from fogline.engine.world import (
    DEVICE_LINKS,
    MACHINE_LINKS,
    SHARING,
    STEP,
    TIMERS,
    UPLINKS,
    Options,
    World,
)
from fogline.models.base import FORESEE, START
from fogline.placement import sides
from fogline.placement.estimates import appraise_on_device
from fogline.placement.fleet import NONE
from fogline.placement.forecast import look_past_waiters

ENDED = 0
BORN = 1  # its device has yet to keep it or send it
OUT_OF_RANGE = 2  # its device is, so it cannot set out
ON_OWN_LINK = 3
ON_UPLINK = 4
BEING_PLACED = 5  # or waiting for any machine that takes it to be up
IN_TRANSFER = 6  # on its way to its machine, or waiting for that one's link or for it to boot
AWAITING_FILES = 7  # in place of that, for a step of a workflow
AWAITING_BOOT = 8  # and then for its machine to be up
AWAITING_FETCH = 9  # its asset is crossing the network
QUEUED = 10
UPLOADING = 11  # with its slot held, under the `reserved` model
RUNNING = 12  # or holding its slot for an upload that was planned
AT_DOOR = 13  # where machines have rooms, in place of QUEUED: it waits for its slots and its memory
LOADING = 14  # then for its asset and, under `reserved`, its upload
ON_SHARED = 15  # in place of RUNNING, on a processor that is shared
AWAITING = 16  # before AT_DOOR, while its asset is loaded ahead
STRANDED = 17  # on a machine that has failed, which nobody knows yet
UNDELIVERABLE = 18  # its answer waits for its device to be in range
ON_WAY_BACK = 19  # its answer is crossing the network
REPLYING = 20  # or, with no network, its machine's link
COMING_HOME = 21  # and then its device's
FETCHING = 22  # the transfer of an asset is crossing the network
CROSSING = 23  # and so is that of a file, to a machine
IN_STEPS = 24  # a workflow is under way
WINDING_UP = (
    25  # and then ends. A step also waits so, while it runs at a source that has no processor
)

# What the network's stages are told about a task.
SET_OUT, FORESEE_ROUTES, NOTE_SOURCE, SEND, ARRIVE, WITHDRAW, ANSWER = range(7)

# What the stages of workflows are told: about a ticket, then about a machine, and then about nothing.
ADOPT, BEGIN, FORESEE_INPUTS, GATHER, CROSS, THROUGH, MACHINE_FAILS, MACHINE_IS_GONE, NEXT_READY = (
    range(9)
)

# What `rooms` is told or asked, by its subject. The first three also change stages.
MOVE_ON, REJECT = range(2)  # a task
START_WAITERS = 2  # a machine
BORN_WITH, FORESEE_ROOM, FORESEE_CHOICE, PLACED, IS_EARLY, ARRIVED, LEFT = range(3, 10)  # a task
FAIL, CLEAR, WAKE, LET_IN = range(10, 14)  # a machine
GRANT = 14  # none: it is about the policy's wishes


@helper
def tell_rooms(world: World, options: Options, what: int, subject: int) -> int:
    return call(options.rooms, (world, options, what, widened(subject))) if options.rooms else NONE


@helper
def tell_network(world: World, options: Options, what: int, ticket: int) -> int:
    return call(options.network, (world, options, what, widened(ticket))) if options.network else 0


@helper
def tell_workflows(world: World, options: Options, what: int, subject: int) -> int:
    if not options.workflows:
        return NONE
    return call(options.workflows, (world, options, what, widened(subject)))


@helper
def foresee(world: World, options: Options, ticket: int, is_blind: bool) -> None:
    """Fill the forecast's columns for a task, unless they would not be read."""
    if world.fleet.tickets[ticket].is_urgent:
        look_past_waiters(world.fleet)
    tell_network(world, options, NOTE_SOURCE if is_blind else FORESEE_ROUTES, ticket)
    if not is_blind:
        if world.progress[ticket].role == STEP:
            tell_workflows(world, options, FORESEE_INPUTS, ticket)
        tell_rooms(world, options, FORESEE_ROOM, ticket)


@helper
def wait(world: World, options: Options, ticket: int, until: float) -> None:
    world.claims.rows[ticket].not_before = until
    tell(options, TIMERS, START, until, ticket)


@routine
def hand_over(
    world: World, options: Options, stage: int, what: int, now: float, ticket: int
) -> None:
    """Fill in a task's claim on the link that it crosses at some stage, and tell that link's model."""
    task, progress, claim = (
        world.fleet.tickets[ticket],
        world.progress[ticket],
        world.claims.rows[ticket],
    )
    claim.order, claim.is_urgent, claim.not_before = task.number, task.is_urgent, now
    claim.resource, claim.amount = progress.device, 8 * task.size
    if stage == IN_TRANSFER:  # under `reserved` the link only holds it until the machine is up
        claim.resource, claim.not_before = progress.processor, world.hosts[progress.processor].up_at
        claim.amount *= not world.fleet.reserved
    elif stage == COMING_HOME:
        claim.resource, claim.amount = len(options.devices) + progress.device, 8 * task.result_size
    tell(options, model_of(stage), what, now, ticket)


@helper
def model_of(stage: int) -> int:
    if stage in (ON_OWN_LINK, COMING_HOME):
        return DEVICE_LINKS
    if stage in (
        UPLOADING,
        LOADING,
        AWAITING,
        REPLYING,
        OUT_OF_RANGE,
        UNDELIVERABLE,
        AWAITING_BOOT,
        WINDING_UP,
    ):
        return TIMERS
    if stage == ON_SHARED:
        return SHARING
    if stage in (IN_TRANSFER, FETCHING, CROSSING, ON_WAY_BACK):
        return MACHINE_LINKS
    return UPLINKS if stage == ON_UPLINK else NONE


@helper
def tell(options: Options, rank: int, what: int, now: float, ticket: int) -> int:
    model = options.models[rank]
    return call(model.hook, (model, model.state, what, now, ticket))


@helper
def foresee_sides(world: World, options: Options, ticket: int) -> None:
    fleet, task, device = world.fleet, world.fleet.tickets[ticket], world.progress[ticket].device
    sides.learn_from_device(fleet, options.own_processors[device])
    appraise_on_device(fleet, task)
    fleet.device, fleet.uplink_delay, fleet.downlink_delay = device, 0.0, 0.0
    fleet.local_delay = sides.local_delay(fleet, options.own_processors[device], task)
    claim = world.claims.rows[ticket]
    if options.devices[device].has_link:
        hand_over(world, options, COMING_HOME, FORESEE, fleet.now, ticket)
        fleet.downlink_delay = claim.seconds
        hand_over(world, options, ON_OWN_LINK, FORESEE, fleet.now, ticket)
        fleet.uplink_delay = claim.seconds
    if options.devices[device].has_uplink:
        hand_over(world, options, ON_UPLINK, FORESEE, fleet.now, ticket)
        fleet.uplink_delay += claim.seconds
    foresee(world, options, ticket, False)
