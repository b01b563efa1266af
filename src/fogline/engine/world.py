"""The state of the simulated world, which no policy can reach."""

from typing import Any

import numpy as np

from fogline.compiled.functions import Hook
from fogline.compiled.structs import (
    Flags,
    FloatGrid,
    Floats,
    Ints,
    Row,
    Rows,
    Small,
    Struct,
    Tiny,
    grown,
    rows,
)
from fogline.engine.graphs import make_room_for_runs, new_graphs
from fogline.engine.journeys import make_room_for, new_journeys
from fogline.engine.tally import Tally
from fogline.models import links, network, outages, sharing, timers, uplinks
from fogline.models.base import Claim, Claims, Model, models_of
from fogline.models.links import Links, new_links
from fogline.models.memory import new_memories
from fogline.models.slots import Slots, new_slots
from fogline.placement.core import Hooks
from fogline.placement.fleet import NONE, Fleet, make_room
from fogline.placement.sides import OwnProcessor
from fogline.scenario.kinds import Kinds
from fogline.scenario.outages import OutageEvent
from fogline.scenario.truth import Truth
from fogline.scenario.workload import Batch

# The optional models. At one instant runs end first, then these fire in order, then tasks are born.
SHARING, TIMERS, MACHINE_LINKS, OUTAGES, DEVICE_LINKS, UPLINKS, DEADLINES = range(7)
# A network takes the rank of the machines' links, which it includes.
MEMORY, JOURNEYS, GRAPHS = (
    -1,
    -2,
    -3,
)  # among the states of the models in use. They never fire, so have no rank
# What holds a ticket. A fetch carries an asset, and outlives any one task. The last three are a task that
# is a workflow, one of its steps, and the transfer of one of its files.
TASK, FETCH, WORKFLOW, STEP, FILE = range(5)
ASK = -1  # in place of the address of a policy's function: the loop returns, and its driver answers


class Progress(Row):
    """What is true of the task that holds the same ticket in the core."""

    runtime: float  # at speed 1
    boot: float  # these are seconds, on its latest machine
    upload: float
    load: float
    run: float
    stretch: float  # its run time ÷ that of an ordinary task with the machine to itself
    upload_from: float  # and these are times
    holds_from: float  # when its slot began to count as held
    start: float
    stage: Small
    processor: Small  # its machine's number or, past those, its device's
    event: Small  # its slot's
    device: Small  # its source's row in the city, or NONE
    part: Small  # by its role: a run, a step or a copy
    role: Tiny
    is_cold: bool  # it began a load
    has_deadline: bool  # whose timer runs


class Host(Row):
    """What is true of a machine, beyond its link and its slots."""

    boot: float
    up_at: float
    latency: float
    is_down: bool


class Device(Row):
    number: int  # in the scenario's order
    has_link: bool  # of its own
    has_uplink: bool  # a share of its fragment's


class World(Struct):
    """All that a plain star needs: tasks that come from nowhere, to steady machines that never fail."""

    fleet: Fleet
    policy: Hooks
    tally: Tally
    claims: Claims
    links: Links
    slots: Slots
    hosts: Rows[Host]
    progress: Rows[Progress]
    born: int = 0  # tasks so far

    # The batch of tasks that is being played, which follows `before` others.
    before: int = 0
    arrival: Floats
    kind: Ints
    size: Floats
    runtime: Floats


class Options(Struct):
    """All the rest. The loop is compiled a second time without it, for a plain star."""

    models: Rows[Model]
    has_models: bool
    plans_uploads: bool  # nothing can change an upload, so its end is known at once
    deadlines: Claims  # a task has its deadline beside its claim on any other model
    outages: Rows[OutageEvent]
    devices: Rows[Device]
    own_processors: Rows[OwnProcessor]

    rooms: int = 0  # the address of the hook for machines that have them
    memories: int = 0  # and of its model
    network: int = 0  # the same two for a network
    journeys: int = 0
    workflows: int = 0  # and for workflows
    graphs: int = 0
    max_passed_over: float
    runs_here: int = 0  # (fleet, task, state) → whether its device keeps it; 0 for never, or ASK
    runs_here_state: int = 0
    listener: int = 0  # (fleet, task, delay, the policy's state), at each task's end
    asked: int = NONE  # the ticket of the task that the driver has to decide
    answer: int = NONE
    fetches: int = 0  # the tickets that they hold, which the core does not count as open
    retries: int = 0  # unplaced tasks that are yet to be tried again at this instant
    has_ready: bool = False  # whether steps of workflows are to be placed at this instant
    events: int = -1  # after so many more the loop returns; never if negative

    # More of the batch. Each is empty if no task has one.
    estimate: Floats
    deadline: Floats
    result_size: Floats
    device: Ints
    urgent: Flags
    asset: Ints
    slots: Ints
    memory: Floats
    load: Floats
    steps: FloatGrid


def new_world(truth: Truth, fleet: Fleet, policy: Hooks, tally: Tally) -> World:
    site, claims = truth.site, Claims(rows=rows(Claim, 0))
    speeds = truth.senders.speed if truth.senders else np.zeros(0)
    steps = [None] * len(site.names) if site.network else truth.link_steps
    return World(
        fleet=fleet,
        policy=policy,
        tally=tally,
        claims=claims,
        links=new_links(claims, site.bandwidth, steps, truth.plans_uploads),
        slots=new_slots(
            claims,
            np.append(site.slots, speeds > 0),
            np.append(site.speed, speeds),
            truth.speed_steps + [None] * len(speeds),
        ),
        hosts=rows(Host, len(site.names), boot=site.boot, latency=site.latency),
        progress=rows(Progress, 0),
        **_no_tasks(Batch._fields[:4]),
    )


def new_options(truth: Truth, world: World, rates: Any) -> tuple[Options, dict[int, Any]]:
    """Also gives the state of each model in use. `rates` is a lending run's log, if uplinks count."""
    site, senders, claims = truth.site, truth.senders, world.claims
    deadlines = Claims(rows=rows(Claim, 0))
    used: dict[int, tuple[Hook, Any, float]] = {}  # each with its state and its first time
    has_links = bool(senders and senders.bandwidth.any())
    journeys = new_journeys(truth, world.fleet, claims) if site.network else None
    if journeys:
        used[MACHINE_LINKS] = (
            network.HOOK,
            journeys.network,
            journeys.network.parts[network.OUTAGES].next_time,
        )
    elif not truth.plans_uploads:
        used[MACHINE_LINKS] = links.HOOK, world.links, np.inf
    if has_links or site.rooms or journeys or (site.reserved and not truth.plans_uploads):
        used[TIMERS] = timers.HOOK, timers.new_timers(claims), np.inf
    if site.rooms and site.rooms.is_shared.any():
        used[SHARING] = (
            sharing.HOOK,
            sharing.new_sharing(claims, site.slots, site.speed, truth.speed_steps),
            np.inf,
        )
    if site.drops:
        used[DEADLINES] = timers.HOOK, timers.new_timers(deadlines), np.inf
    if truth.outages is not None and len(truth.outages):
        used[OUTAGES] = outages.HOOK, outages.Outages(events=truth.outages), truth.outages[0].time
    if senders and has_links:  # each device's link up, and then each one's down
        both = new_links(claims, np.tile(senders.bandwidth, 2), senders.link_steps * 2, False)
        used[DEVICE_LINKS] = links.HOOK, both, np.inf
    if senders and rates is not None:
        shared = uplinks.new_uplinks(claims, senders.city, senders.streams, rates)
        used[UPLINKS] = uplinks.HOOK, shared, rates["time"].min(initial=np.inf)
    count = len(senders.speed) if senders else 0
    devices = rows(Device, count)
    if senders:
        devices["number"][:], devices["has_link"][:] = senders.number, senders.bandwidth > 0
        devices["has_uplink"][:] = senders.has_uplink & (rates is not None)
    options = Options(
        models=models_of(used, DEADLINES + 1),
        has_models=bool(used),
        plans_uploads=truth.plans_uploads,
        deadlines=deadlines,
        max_passed_over=site.rooms.max_passed_over if site.rooms else 0.0,
        outages=rows(OutageEvent, 0) if truth.outages is None else truth.outages,
        devices=devices,
        own_processors=rows(
            OwnProcessor, count, speed=senders.speed if senders else 0, last_kind=NONE
        ),
        **_no_tasks(Batch._fields[4:]),
    )
    states = {rank: state for rank, (_, state, _) in used.items()}
    if site.rooms:
        states[MEMORY] = new_memories(
            world.fleet.room.holdings, site.slots, site.rooms.is_shared, truth.loads
        )
        options.memories = states[MEMORY].address
    if journeys:
        states[JOURNEYS], options.journeys = journeys, journeys.address
    if journeys and site.kinds.workflows:
        states[GRAPHS] = new_graphs(world.fleet, journeys)
        options.graphs = states[GRAPHS].address
    return options, states


def feed(
    world: World, options: Options | None, states: dict[int, Any], kinds: Kinds, batch: Batch
) -> None:
    """Hand the world its next batch of tasks, and make room for them. Compiled code cannot."""
    world.arrival, world.kind, world.size, world.runtime = batch[:4]
    world.before = world.born
    tickets = len(batch.arrival)
    if GRAPHS in states:
        tickets += make_room_for_runs(states[GRAPHS], kinds, batch.kind)
    if options and JOURNEYS in states and len(states[JOURNEYS].places.fetches):
        tickets = 2 * tickets + world.fleet.open + options.fetches
    make_room(world.fleet, tickets)
    if len(world.progress) < (room := len(world.fleet.tickets)):
        world.progress = grown(world.progress, room)
        world.claims.rows = grown(world.claims.rows, room)
        for state in (states[rank] for rank in (TIMERS, DEADLINES) if rank in states):
            timers.make_room(state, room)
        if MEMORY in states:
            states[MEMORY].needs = grown(states[MEMORY].needs, room)
        if JOURNEYS in states:
            make_room_for(states[JOURNEYS], room)
        if SHARING in states:
            states[SHARING].shares = grown(states[SHARING].shares, room)
    if options:
        for name, column in zip(Batch._fields[4:], batch[4:], strict=True):
            setattr(options, name, column)


def _no_tasks(columns: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(Batch.empty(), name) for name in columns}
