"""The machines of a scenario as one seed draws them, and as they are declared to policies."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fogline.errors import InputError, listed, quote
from fogline.scenario.distributions import Distribution, Mixture, stream
from fogline.scenario.fields import SMALLEST
from fogline.scenario.kinds import Kinds
from fogline.scenario.network.plan import NetworkPlan
from fogline.scenario.schema import Scenario
from fogline.scenario.steps import Steps
from fogline.tables.table import label_key

_MOST_POOLS = 30_000


@dataclass(frozen=True)
class Rooms:
    """What is declared where a machine is more than slots that serve a queue."""

    memory: NDArray[np.float64]  # for each machine; infinite where it has no limit
    max_waiting: NDArray[np.float64]  # likewise
    is_shared: NDArray[np.bool_]
    stretches: NDArray[np.float64]  # rows, with what each machine multiplies a run time by
    stretch_of: NDArray[np.int64]  # each kind's row
    max_passed_over: float
    sizes: NDArray[np.float64]  # of each asset
    loads: NDArray[np.float64]  # its mean load time, or NaN
    # The machines' distinct figures. A task's pool is its kind's, plus how many of these it is past.
    slot_steps: NDArray[np.float64]
    memory_steps: NDArray[np.float64]


@dataclass(frozen=True)
class Site:
    """Everything that is declared before the first task: a column for each machine's figures.

    It is all that a policy is made from, so it holds nothing of the future. `Truth` has that.
    """

    names: list[str]
    slots: NDArray[np.int64]
    speed: NDArray[np.float64]
    bandwidth: NDArray[np.float64]
    boot: NDArray[np.float64]
    idle_timeout: NDArray[np.float64]  # infinite for a machine that is always on
    latency: NDArray[np.float64]
    drops: bool  # whether a late task is dropped
    reserved: bool  # the link model
    kinds: Kinds
    pool_of: NDArray[np.int64]  # for each kind; a pool is a set of machines that may take it
    pools: NDArray[np.bool_]  # pool × machine
    price: NDArray[np.float64] | None = None  # of a second awake, if any machine has one
    rooms: Rooms | None = None
    network: NetworkPlan | None = None

    @property
    def replies(self) -> bool:
        """Whether an answer takes time to come back."""
        return bool(self.latency.any() or self.network) or self.kinds.have_results


def draw_figures(scenario: Scenario, seed: int) -> tuple[NDArray[Any], ...]:
    """Each machine's entry in the scenario, its speed and its bandwidth."""
    groups = scenario.machines
    group = np.repeat(np.arange(len(groups)), [each.how_many for each in groups])
    speed = Mixture([as_declared(each.speed) for each in groups]).draw(
        stream(seed, "speeds"), group
    )
    bandwidth = Mixture([as_declared(each.bandwidth) for each in groups]).draw(
        stream(seed, "links"), group
    )
    # Machines of one entry are numbered from the fastest link down, so that a number means much
    # the same on every seed, and an agent can learn it.
    bandwidth = bandwidth[np.lexsort((-bandwidth, group))]
    return group, np.maximum(speed, SMALLEST), np.maximum(bandwidth, SMALLEST)


def draw_site(scenario: Scenario, kinds: Kinds, seed: int, has_rooms: bool = False) -> Site:
    """`has_rooms` asks for them though the scenario needs none."""
    groups, (group, speed, bandwidth) = scenario.machines, draw_figures(scenario, seed)
    timeouts = [np.inf if each.always_on else scenario.placement.idle_timeout for each in groups]
    pool_of, pools = _pools(scenario, kinds)
    pools, slots = pools[:, group], np.array([each.slots for each in groups], np.int64)[group]
    if kinds.of_steps:
        pool_of, pools = _with_pins(scenario, kinds, pool_of, pools, slots, group)
    price, rooms = np.array([each.price for each in groups])[group], None
    are_special = (
        m.speed_for or m.discipline == "shared" or m.max_waiting is not None for m in groups
    )
    if has_rooms or kinds.needs or any(are_special):
        rooms = _rooms(scenario, kinds, group, speed)
        if (count := len(pools) * len(rooms.slot_steps) * len(rooms.memory_steps)) > min(
            _MOST_POOLS, 2e7 / len(slots)
        ):
            raise InputError(
                f"{scenario.name}: machines: their `kinds`, `slots` and `memory` differ in too many"
                f" ways ({count:,}). Round them to fewer sizes."
            )
        fits = (slots >= rooms.slot_steps[:, None, None]) & (
            rooms.memory >= rooms.memory_steps[:, None]
        )
        pool_of, pools = (
            pool_of * (count // len(pools)),
            (pools[:, None, None] & fits).reshape(count, -1),
        )
    return Site(
        names=[name for each in groups for name in each.names],
        slots=slots,
        speed=speed,
        bandwidth=bandwidth,
        boot=np.array([each.boot for each in groups])[group],
        idle_timeout=np.array(timeouts)[group],
        reserved=scenario.placement.link == "reserved",
        latency=np.array([each.latency for each in groups])[group],
        drops=scenario.placement.on_deadline == "drop",
        kinds=kinds,
        pool_of=pool_of,
        pools=np.ascontiguousarray(pools),
        price=price if price.any() else None,
        rooms=rooms,
    )


def _rooms(
    scenario: Scenario, kinds: Kinds, group: NDArray[np.int64], speed: NDArray[Any]
) -> Rooms:
    machines, needs = scenario.machines, kinds.needs
    speeds = [{label_key(kind): each for kind, each in m.speed_for.items()} for m in machines]
    stretch_of, rows = _by_names(kinds, set().union(*speeds))
    given = np.array(
        [
            [next((each[key] for key in keys if key in each), np.nan) for each in speeds]
            for keys in rows
        ]
    )
    memory = np.array([each.memory or np.inf for each in machines])[group]
    slots = np.array([each.slots for each in machines], float)[group]
    waiting = [np.inf if each.max_waiting is None else each.max_waiting for each in machines]
    return Rooms(
        memory=memory,
        max_waiting=np.array(waiting, float)[group],
        is_shared=np.array([each.discipline == "shared" for each in machines])[group],
        stretches=np.ascontiguousarray(np.nan_to_num(speed / given[:, group], nan=1.0)),
        stretch_of=stretch_of,
        max_passed_over=scenario.placement.max_passed_over,
        sizes=needs.sizes if needs else np.zeros(0),
        loads=np.array([each.mean if each else np.nan for each in needs.loads] if needs else []),
        slot_steps=np.unique(slots) if needs and "slots" in needs.of_kinds else np.ones(1),
        memory_steps=np.unique(memory) if needs else np.zeros(1),
    )


def as_declared(figure: Steps | Distribution) -> Distribution:
    return Distribution(fixed=figure.mean) if isinstance(figure, Steps) else figure


def idle_machine_notes(scenario: Scenario, kinds: Kinds) -> list[str]:
    """Point out kinds that machines wait for in vain: most often, a misspelling."""
    named = {
        label_key(kind): kind
        for each in scenario.machines
        for kind in (*(each.kinds or ()), *each.speed_for)
    }
    absent = [named[key] for key in sorted(named.keys() - set().union(*kinds.keys))]
    return [f"Machines name the kinds {listed(absent)}, which no task has."] if absent else []


def _by_names(kinds: Kinds, named: set[str]) -> tuple[NDArray[np.int64], list[tuple[str, ...]]]:
    """Group the kinds by those of their keys that are among some. The first group has none."""
    groups: dict[tuple[str, ...], int] = {(): 0}
    own = (tuple(key for key in keys if key in named) for keys in kinds.keys)
    return np.array([groups.setdefault(keys, len(groups)) for keys in own]), list(groups)


def _with_pins(
    scenario: Scenario,
    kinds: Kinds,
    pool_of: NDArray[np.int64],
    pools: NDArray[np.bool_],
    slots: NDArray[np.int64],
    group: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    memory, needs = np.array([m.memory or np.inf for m in scenario.machines])[group], kinds.needs
    pinned: dict[tuple[int, tuple[int, ...]], int] = {}
    rows = list(pools)
    for kind, step in enumerate(kinds.of_steps, len(kinds.names) - len(kinds.of_steps)):
        if step.pinned:
            if (key := (pool_of[kind], step.pinned)) not in pinned:
                pinned[key] = len(rows)
                rows.append(pools[pool_of[kind]] & np.isin(np.arange(len(slots)), step.pinned))
            pool_of[kind], least = pinned[key], needs.least(kind) if needs else (1, 0.0)
            if not (rows[pinned[key]] & (slots >= least[0]) & (memory >= least[1])).any():
                raise InputError(
                    f"{scenario.name}: the step {quote(step.names[0])} is pinned to machines that do"
                    " not take its kind, or lack the slots or the memory."
                )
    if len(rows) > min(_MOST_POOLS, 2e7 / len(slots)):
        raise InputError(f"{scenario.name}: steps are pinned in too many ways ({len(rows):,}).")
    return pool_of, np.array(rows)


def _pools(scenario: Scenario, kinds: Kinds) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The pool of each kind, and the groups of machines in each pool."""
    takes = [each.kinds and set(map(label_key, each.kinds)) for each in scenario.machines]
    named = set().union(*filter(None, takes))
    if not named:
        return np.zeros(len(kinds.names), np.int64), np.ones((1, len(takes)), bool)
    row, distinct = _by_names(kinds, named)
    rows = np.array(
        [[not only or not only.isdisjoint(keys) for only in takes] for keys in distinct]
    )
    rows = np.vstack([rows, np.ones(len(takes), bool)])
    row[kinds.unplaced] = len(distinct)
    rows &= np.array([each.how_many > 0 for each in scenario.machines])
    if unplaced := [kinds.names[kind] for kind in np.flatnonzero(rows.sum(axis=1)[row] == 0)]:
        raise InputError(
            f"{scenario.name}: machines: none takes tasks of the kind {listed(unplaced)}."
            " Add it to a machine's `kinds`, or `exclude` those tasks."
        )
    used, kind_row = np.unique(row, return_inverse=True)
    pools, pool = np.unique(rows[used], axis=0, return_inverse=True)
    return pool[kind_row].astype(np.int64), pools
