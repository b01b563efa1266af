"""The rules of tasks' stages, which hold in every world."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fogline.engine import handing
from fogline.engine.checker.models import rules_of_network, rules_of_rooms, rules_of_workflows
from fogline.engine.checker.walks import in_heap, queued, subjects
from fogline.engine.world import (
    DEADLINES,
    DEVICE_LINKS,
    GRAPHS,
    JOURNEYS,
    MACHINE_LINKS,
    MEMORY,
    SHARING,
    TASK,
    TIMERS,
    UPLINKS,
    WORKFLOW,
    Options,
    World,
)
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
            return sorted(in_heap(state.timers, state.root))
        if rank == MACHINE_LINKS and JOURNEYS in models:
            return np.flatnonzero(state.transfers["phase"]).tolist()
        if rank == SHARING:
            return sorted(
                t for root in state.processors["root"] for t in in_heap(state.shares, root)
            )
        queues = np.asarray(state.senders if rank == UPLINKS else state.links)
        carried = [] if rank == UPLINKS else [each for each in queues["carrying"] if each != NONE]
        return sorted([*queued(claims, queues), *carried])

    def on_each(tickets: list[int]) -> Any:
        return np.bincount(where[tickets], minlength=len(processors))

    alive = np.flatnonzero((stage != handing.ENDED) & (stage != handing.FETCHING))
    seated = at(handing.UPLOADING, handing.RUNNING)
    placed = at(*range(handing.IN_TRANSFER, handing.STRANDED + 1))
    whole = alive[np.isin(progress["role"][alive], (TASK, WORKFLOW))]
    counted = sum(
        int(np.asarray(world.tally.kinds)[how].sum())
        for how in ("finished", "dropped", "rejected", "lost")
    )
    uncounted = (tasks["number"][whole] >= world.tally.first).sum()
    yield "each ticket in use has a stage", len(alive) == fleet.open
    yield "each task is counted once", counted + uncounted == max(world.born - world.tally.first, 0)
    yield "no model is late", (np.asarray(options.models)["next_time"] >= fleet.now).all()

    unplaced = sorted(queued(tasks, fleet.unplaced))
    yield "the unplaced wait in the core", unplaced == at(handing.BEING_PLACED)
    yield "the queued wait for slots", sorted(queued(claims, processors)) == at(handing.QUEUED)
    yield "those that run hold slots", subjects(world.slots.agenda) == seated
    for rank, its_stages in {
        TIMERS: (
            *(handing.UPLOADING, handing.LOADING, handing.AWAITING, handing.REPLYING),
            *(
                handing.OUT_OF_RANGE,
                handing.UNDELIVERABLE,
                handing.AWAITING_BOOT,
                handing.WINDING_UP,
            ),
        ),
        SHARING: (handing.ON_SHARED,),
        MACHINE_LINKS: (
            handing.IN_TRANSFER,
            handing.FETCHING,
            handing.CROSSING,
            handing.ON_WAY_BACK,
        ),
        DEVICE_LINKS: (handing.ON_OWN_LINK, handing.COMING_HOME),
        UPLINKS: (handing.ON_UPLINK,),
    }.items():
        yield f"model {rank} has the tasks at its stages", held_by(rank) == at(*its_stages)
    doomed = whole[fleet.drops & (tasks["deadline"][whole] < np.inf)]
    yield "each deadline that drops has a timer", held_by(DEADLINES) == doomed.tolist()
    yield "none outlives a deadline that drops", (tasks["deadline"][doomed] >= fleet.now).all()

    own = np.asarray(options.own_processors)
    slots = np.append(fleet.slots, own["speed"] > 0)
    yield "each slot is free or held", (processors["free"] + on_each(seated) == slots).all()
    yield "none waits by a free slot", not (on_each(at(handing.QUEUED)) * processors["free"]).any()
    for processor in processors:
        urgent = tasks["is_urgent"][queued(claims, [processor])].tolist()
        yield "the urgent wait in front", urgent == sorted(urgent, reverse=True)
    is_down = np.asarray(world.hosts)["is_down"]
    stranded, on_machines = on_each(at(handing.STRANDED))[:machines], on_each(placed)[:machines]
    yield "just a failed machine strands its tasks", (stranded == on_machines * is_down).all()

    believed = [*queued(tasks, fleet.machines), *fleet.holder[fleet.holder != NONE]]
    yield "the core knows each task", sorted(believed) == [t for t in placed if where[t] < machines]
    yield "it knows where", (tasks["machine"][believed] == where[believed]).all()
    yield "it counts them", (np.append(fleet.tasks, own["tasks"]) == on_each(placed)).all()
    yield "none sleeps with a task", (fleet.sleeps_at[on_machines > 0] == np.inf).all()
    if JOURNEYS in models:
        yield from rules_of_network(
            models[JOURNEYS], at(handing.FETCHING), at(handing.AWAITING_FETCH)
        )
    if GRAPHS in models:
        yield from rules_of_workflows(world, models[GRAPHS])
    if MEMORY in models:
        yield from rules_of_rooms(world, models[MEMORY], [t for t in placed if where[t] < machines])
