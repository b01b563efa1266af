"""What must be true of the world between any two events. `Plan(is_checked=True)` checks it after each.

It reads the models' tables in plain Python, and shares no code with what it checks.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fogline.engine import handing
from fogline.engine.journeys import carrier_of
from fogline.engine.world import (
    DEADLINES,
    DEVICE_LINKS,
    JOURNEYS,
    MACHINE_LINKS,
    MEMORY,
    SHARING,
    TIMERS,
    UPLINKS,
    Options,
    World,
)
from fogline.models.network import CARRIED, CUT_OFF
from fogline.placement.fleet import NONE


def check(world: World, options: Options, models: dict[int, Any]) -> None:
    if broken := [rule for rule, holds in _rules(world, options, models) if not holds]:
        raise AssertionError(f"At {world.fleet.now} s it is not true that {'; '.join(broken)}.")


def _rules(world: World, options: Options, models: dict[int, Any]) -> Iterator[tuple[str, Any]]:
    fleet, machines = world.fleet, len(world.hosts)
    tasks, progress = np.asarray(fleet.tickets), np.asarray(world.progress)
    claims, processors = np.asarray(world.claims.rows), np.asarray(world.slots.processors)
    stage, where = progress["stage"], progress["processor"]

    def at(*some: int) -> list[int]:
        return np.flatnonzero(np.isin(stage, some)).tolist()

    def held_by(rank: int) -> list[int]:
        if (state := models.get(rank)) is None:
            return []
        if rank in (TIMERS, DEADLINES):
            return sorted(_heap(state.timers, state.root))
        if rank == MACHINE_LINKS and JOURNEYS in models:
            return np.flatnonzero(state.transfers["phase"]).tolist()
        if rank == SHARING:
            return sorted(t for root in state.processors["root"] for t in _heap(state.shares, root))
        queues = np.asarray(state.senders if rank == UPLINKS else state.links)
        carried = [] if rank == UPLINKS else [each for each in queues["carrying"] if each != NONE]
        return sorted([*_queued(claims, queues), *carried])

    def on_each(tickets: list[int]) -> Any:
        return np.bincount(where[tickets], minlength=len(processors))

    alive = np.flatnonzero((stage != handing.ENDED) & (stage != handing.FETCHING))
    seated = at(handing.UPLOADING, handing.RUNNING)
    placed = at(*{*range(handing.IN_TRANSFER, handing.STRANDED + 1)} - {handing.FETCHING})
    counted = sum(
        int(np.asarray(world.tally.kinds)[how].sum())
        for how in ("finished", "dropped", "rejected", "lost")
    )
    uncounted = (tasks["number"][alive] >= world.tally.first).sum()
    yield "each ticket in use has a stage", len(alive) == fleet.open
    yield "each task is counted once", counted + uncounted == max(world.born - world.tally.first, 0)
    yield "no model is late", (np.asarray(options.models)["next_time"] >= fleet.now).all()

    unplaced = sorted(_queued(tasks, fleet.unplaced))
    yield "the unplaced wait in the core", unplaced == at(handing.BEING_PLACED)
    yield "the queued wait for slots", sorted(_queued(claims, processors)) == at(handing.QUEUED)
    yield "those that run hold slots", _subjects(world.slots.agenda) == seated
    for rank, its_stages in {
        TIMERS: (
            *(handing.UPLOADING, handing.LOADING, handing.AWAITING, handing.REPLYING),
            *(handing.OUT_OF_RANGE, handing.UNDELIVERABLE),
        ),
        SHARING: (handing.ON_SHARED,),
        MACHINE_LINKS: (handing.IN_TRANSFER, handing.FETCHING, handing.ON_WAY_BACK),
        DEVICE_LINKS: (handing.ON_OWN_LINK, handing.COMING_HOME),
        UPLINKS: (handing.ON_UPLINK,),
    }.items():
        yield f"model {rank} has the tasks at its stages", held_by(rank) == at(*its_stages)
    doomed = alive[fleet.drops & (tasks["deadline"][alive] < np.inf)]
    yield "each deadline that drops has a timer", held_by(DEADLINES) == doomed.tolist()
    yield "none outlives a deadline that drops", (tasks["deadline"][doomed] >= fleet.now).all()

    own = np.asarray(options.own_processors)
    slots = np.append(fleet.slots, own["speed"] > 0)
    yield "each slot is free or held", (processors["free"] + on_each(seated) == slots).all()
    yield "none waits by a free slot", not (on_each(at(handing.QUEUED)) * processors["free"]).any()
    for processor in processors:
        urgent = tasks["is_urgent"][_queued(claims, [processor])].tolist()
        yield "the urgent wait in front", urgent == sorted(urgent, reverse=True)
    is_down = np.asarray(world.hosts)["is_down"]
    stranded, on_machines = on_each(at(handing.STRANDED))[:machines], on_each(placed)[:machines]
    yield "just a failed machine strands its tasks", (stranded == on_machines * is_down).all()

    believed = [*_queued(tasks, fleet.machines), *fleet.holder[fleet.holder != NONE]]
    yield "the core knows each task", sorted(believed) == [t for t in placed if where[t] < machines]
    yield "it knows where", (tasks["machine"][believed] == where[believed]).all()
    yield "it counts them", (np.append(fleet.tasks, own["tasks"]) == on_each(placed)).all()
    yield "none sleeps with a task", (fleet.sleeps_at[on_machines > 0] == np.inf).all()
    if JOURNEYS in models:
        yield from _rules_of_network(
            models[JOURNEYS], at(handing.FETCHING), at(handing.AWAITING_FETCH)
        )
    if MEMORY in models:
        yield from _rules_of_rooms(
            world, models[MEMORY], [t for t in placed if where[t] < machines]
        )


def _rules_of_rooms(world: World, memories: Any, placed: list[int]) -> Iterator[tuple[str, Any]]:
    fleet, holdings, machines = world.fleet, memories.holdings, len(world.hosts)
    tasks, stage = np.asarray(fleet.tickets), np.asarray(world.progress)["stage"]
    copies, sizes = np.asarray(holdings.copies).reshape(-1, machines), np.append(holdings.sizes, 0)
    for machine, (door, memory) in enumerate(zip(memories.doors, holdings.memories, strict=True)):
        here = np.array([t for t in placed if tasks["machine"][t] == machine], np.int64)
        known = _queued(
            np.asarray(fleet.room.stays),
            [fleet.room.started[machine], fleet.room.unstarted[machine]],
        )
        claimed = tasks["memory"][here].sum() + sizes[np.unique(tasks["asset"][here])].sum()
        yield "the forecast knows each task", sorted(known) == here.tolist()
        yield "it sums their slots", fleet.claimed[machine] == tasks["slots"][here].sum()
        yield "and their memory", fleet.room.hosts[machine].claimed_memory == claimed
        if world.hosts[machine].is_down:
            continue
        inside = tasks[
            here[np.isin(stage[here], (handing.LOADING, handing.RUNNING, handing.ON_SHARED))]
        ]
        users = np.bincount(inside["asset"] + 1, minlength=len(sizes))[1:]
        held, waiting = copies["is_held"][:, machine], _queued(memories.needs, [door])
        idle = sorted(copy // machines for copy in _queued(holdings.copies, [memory]))
        yield (
            "those at the door wait",
            sorted(waiting) == here[stage[here] == handing.AT_DOOR].tolist(),
        )
        yield "slots are counted", door["taken"] == inside["slots"].sum()
        yield "they suffice", door["is_shared"] or door["taken"] <= door["slots"]
        yield "memory is counted", memory["used"] == inside["memory"].sum() + sizes[:-1] @ held
        yield "it suffices", memory["used"] <= memory["capacity"]
        yield (
            "an asset in use is held",
            (users == copies["users"][:, machine]).all() and held[users > 0].all(),
        )
        yield "the others are idle", idle == np.flatnonzero(held & (users == 0)).tolist()
        yield "none waits at an idle machine", len(inside) or not waiting


def _rules_of_network(
    journeys: Any, fetching: list[int], awaiting: list[int]
) -> Iterator[tuple[str, Any]]:
    network, carrier, fetches = (
        journeys.network,
        carrier_of(journeys),
        np.asarray(journeys.places.fetches),
    )
    ways, phases = np.asarray(network.routes.ways), network.transfers["phase"]
    carried, is_fetching = np.flatnonzero(phases == CARRIED), fetches["carrier"] != NONE
    yield "each fetch has its carrier", sorted(fetches["carrier"][is_fetching]) == fetching
    yield (
        "the others wait behind one",
        sorted(_queued(journeys.trips, fetches[is_fetching])) == awaiting,
    )
    yield "a failed link carries nothing", not ways["transfers"][ways["is_down"]].any()
    yield (
        "none is cut off while all links are up",
        ways["is_down"].any() or not (phases == CUT_OFF).any(),
    )
    if not network.is_fair:
        on_each = np.bincount(network.transfers["way"][carried], minlength=len(ways))
        yield "each link counts its queue", (on_each == ways["transfers"]).all()
        return
    streams, hops = (
        np.asarray(carrier.streams)[carrier.flows["stream"][carried]],
        np.asarray(carrier.hops),
    )
    crosses = np.zeros((len(carried), len(ways)), bool)
    for row, hop in enumerate(streams["hop"]):
        while hop != NONE:
            crosses[row, hops["way"][hop]], hop = True, hops["onward"][hop]
    rates = streams["rate"][:, None] * crosses
    used, slack = rates.sum(axis=0), 1e-7 * ways["rate"] + 1e-6
    yield "each link counts its flows", (crosses.sum(axis=0) == ways["transfers"]).all()
    yield "none carries more than its rate", (used <= ways["rate"] + slack).all()
    is_bottleneck = (
        crosses & (used >= ways["rate"] - slack) & (rates >= rates.max(axis=0, initial=0) - slack)
    )
    yield (
        "each flow has the most of some full link, so rates are max-min fair",
        is_bottleneck.any(axis=1).all(),
    )


def _heap(shares: Any, root: int) -> Iterator[int]:
    if root != NONE:
        yield int(root)
        for child in _queued(shares, [{"head": shares["child"][root]}]):
            yield from (
                _heap(shares, child) if shares["ends_at"][child] >= shares["ends_at"][root] else ()
            )


def _queued(items: Any, queues: Any) -> list[int]:
    found: list[int] = []
    for queue in queues:
        item = queue["head"]
        while item != NONE and len(found) <= len(items):  # a loop then shows as a repeat
            found.append(int(item))
            item = items["next"][item]
    return found


def _subjects(agenda: Any) -> list[int]:
    pending = np.setdiff1d(np.arange(agenda.leaves), agenda.unused[agenda.pending :])
    return sorted(agenda.subject[pending].tolist())
