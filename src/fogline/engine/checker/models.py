"""The rules of machines with rooms, of networks and of workflows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fogline.engine import handing
from fogline.engine.checker.walks import in_heap, queued
from fogline.engine.journeys import carrier_of
from fogline.engine.world import (
    FILE,
    STEP,
    World,
)
from fogline.models.network import CARRIED, CUT_OFF
from fogline.placement.fleet import NONE
from fogline.workflows import HELD


def rules_of_rooms(world: World, memories: Any, placed: list[int]) -> Iterator[tuple[str, Any]]:
    fleet, holdings, machines = world.fleet, memories.holdings, len(world.hosts)
    tasks, stage = np.asarray(fleet.tickets), np.asarray(world.progress)["stage"]
    copies, sizes = np.asarray(holdings.copies).reshape(-1, machines), np.append(holdings.sizes, 0)
    for machine, (door, memory) in enumerate(zip(memories.doors, holdings.memories, strict=True)):
        here = np.array([t for t in placed if tasks["machine"][t] == machine], np.int64)
        known = queued(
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
        held, waiting = copies["is_held"][:, machine], queued(memories.needs, [door])
        idle = sorted(copy // machines for copy in queued(holdings.copies, [memory]))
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


def rules_of_network(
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
        sorted(queued(journeys.trips, fetches[is_fetching])) == awaiting,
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


def rules_of_workflows(world: World, graphs: Any) -> Iterator[tuple[str, Any]]:
    known, fleet, progress = graphs.workflows, world.fleet, np.asarray(world.progress)
    steps, reads, copies, facts = map(
        np.asarray, (known.steps, known.reads, known.copies, graphs.facts)
    )
    runs = [
        each for each in queued(known.runs, known.under_way) if known.runs[each].outcome == NONE
    ]
    is_live, is_open = np.isin(steps["run"], runs), progress["stage"] != handing.ENDED
    own = reads[is_live[reads["step"]] & (reads["copy"] != NONE)]
    served, lacking = copies[own["copy"]], own[~copies["is_there"][own["copy"]]]
    missing = np.bincount(lacking["step"], minlength=len(steps))
    yield (
        "each read has a copy at its step's place",
        (served["place"] == steps["place"][own["step"]]).all(),
    )
    yield "each step counts its missing files", (steps["missing"] == missing)[is_live].all()
    started = np.isin(progress["stage"], (handing.QUEUED, handing.RUNNING, handing.AT_DOOR))
    started = steps[progress["part"][started & (progress["role"] == STEP)]]
    yield (
        "none starts before its parents and its files",
        not (started["waits"] | started["missing"]).any(),
    )
    moving = copies[progress["part"][is_open & (progress["role"] == FILE)]]
    ends = np.append(moving["origin"], moving["place"])
    on_each = np.bincount(ends, minlength=known.source + 1)[:-1]
    yield "a file crosses to a place once", len(np.unique(moving[["file", "place"]])) == len(moving)
    yield "each machine counts its transfers", (fleet.machines["transfers"] == on_each).all()
    yield (
        "it is up and awake for them",
        ((fleet.sleeps_at == np.inf) & ~world.hosts["is_down"])[on_each > 0].all(),
    )
    for machine, gate in enumerate(graphs.gates):
        here = steps["place"] == machine
        held = np.flatnonzero(here & (steps["state"] == HELD)).tolist()
        yield "the held wait at their gates", sorted(in_heap(facts, gate["root"])) == held
        yield "it counts those that it let in", gate["let_in"] == facts["let_in"][here].sum()
        yield "none is held for nothing", gate["let_in"] or not held
        yield (
            "their work is summed",
            np.isclose(known.venues[machine].planned, steps["booked"][here].sum()),
        )
