"""The fragments and devices of a scenario, in the order in which lending looks at them."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray

from fogline.compiled.structs import Row
from fogline.scenario.lending import Devices
from fogline.scenario.schema import Scenario
from fogline.scenario.steps import Steps
from fogline.tables.table import label_key

SURPLUS = -1  # the priority of a fragment's unassigned capacity, which is lent before any device's


class RateChange(Row):
    """From this time on, a device has this rate in bit/s."""

    time: float
    device: int
    rate: int


@dataclass(frozen=True)
class City:
    """Each fragment's devices are adjacent: its surplus, its lenders by priority, then the rest.

    The surplus stands for capacity beyond the devices' own rates. It lends as a device does.
    """

    fragments: list[str]
    neighbours: list[list[int]]
    threshold: NDArray[np.float64]
    capacity: list[Steps | None]  # less what a shaped link reserves

    names: list[str]
    group: NDArray[np.int64]  # its entry among the scenario's devices, or -1 for a surplus
    fragment: NDArray[np.int64]
    priority: NDArray[np.int64]
    rate: NDArray[np.int64]
    floor: NDArray[np.int64]
    extra: NDArray[np.int64]
    lends: NDArray[np.bool_]
    borrows: NDArray[np.bool_]

    def in_scenario_order(self) -> NDArray[np.int64]:
        """Each device's place among the scenario's, from 0. A surplus has a negative one."""
        return self.group.argsort(kind="stable").argsort() - len(self.fragments)

    def numbers(self) -> dict[str, int]:
        """Each device's number, by the key of its name."""
        return {label_key(self.names[n]): int(n) for n in np.flatnonzero(self.group >= 0)}


def build_city(scenario: Scenario, logged: Sequence[str] = ()) -> City:
    """`logged` holds the names in the log. One that no entry names goes to the first that matches."""
    groups, fragments = scenario.devices, scenario.all_fragments
    number = {label_key(each.name): n for n, each in enumerate(fragments)}
    members = [each.names for each in groups]
    named = {label_key(name) for names in members for name in names}
    patterns = [(n, label_key(each.match)) for n, each in enumerate(groups) if each.match]
    for name in sorted(logged, key=label_key):
        if (key := label_key(name)) not in named:
            for at in [n for n, pattern in patterns if fnmatchcase(key, pattern)][:1]:
                members[at].append(name)

    group = np.repeat(np.arange(len(groups)), list(map(len, members)))
    figures = np.array([_figures(each, number) for each in groups], np.int64)[group]
    surpluses = np.array([(n, SURPLUS, 0, 0, 0, True, False) for n in range(len(fragments))])
    table = np.vstack([surpluses, figures])
    order = np.lexsort((table[:, 1], 1 - table[:, 5], table[:, 0]))
    fragment, priority, rate, floor, extra, lends, borrows = table[order].T.copy()
    names = [f"(surplus of {each.name})" for each in fragments]
    names += [name for each in members for name in each]

    neighbours: list[set[int]] = [set() for _ in fragments]
    for one, each in enumerate(fragments if scenario.lending.cooperate else ()):
        for other in (number[label_key(name)] for name in each.neighbours):
            neighbours[one].add(other)
            neighbours[other].add(one)
    return City(
        fragments=[each.name for each in fragments],
        neighbours=[sorted(others - {one}) for one, others in enumerate(neighbours)],
        threshold=np.array([each.threshold for each in fragments], np.float64),
        capacity=[
            each.capacity and each.capacity.less(sum(each.reserves(int(total))))
            for each, total in zip(fragments, np.bincount(fragment, rate), strict=True)
        ],
        names=[names[at] for at in order],
        group=np.concatenate([np.full(len(fragments), -1), group])[order],
        fragment=fragment,
        priority=priority,
        rate=rate,
        floor=floor,
        extra=extra,
        lends=lends.astype(bool),
        borrows=borrows.astype(bool),
    )


def _figures(devices: Devices, fragments: dict[str, int]) -> tuple[int, ...]:
    return (
        fragments[label_key(devices.fragment)] if devices.fragment else 0,
        devices.priority,
        devices.rate,
        round(devices.rate / 10) if devices.floor is None else devices.floor,
        devices.rate if devices.extra is None else devices.extra,
        devices.role != "borrower",
        devices.role != "lender",
    )
