"""Putting a scenario's machines and devices at their locations."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fogline.errors import quote, suggest
from fogline.scenario.fields import KeyProblem
from fogline.scenario.lending import MAX_DEVICES, Devices
from fogline.scenario.network.schema import Movement
from fogline.scenario.network.topology import Topology
from fogline.scenario.placement import MAX_MACHINES, Machines
from fogline.tables.table import label_key

_E = TypeVar("_E", Machines, Devices)


def sited_machines(topology: Topology, entries: Sequence[Machines]) -> list[Machines]:
    """A scenario that declares none has those of its network's file."""
    if not entries:
        names, speeds = topology.names, topology.draft.speeds
        return [
            Machines.model_validate(
                {
                    "name": names[n],
                    "at": names[n],
                    "speed": speeds[n],
                    "always_on": True,
                    "bandwidth": "1 Tbit/s",
                }
            )
            for n in speeds
        ]
    for number, entry in enumerate(entries):
        if entry.at is None:
            raise KeyProblem(
                f"machines[{number}].at", "is missing. In a network each machine has a location."
            )
    return _spread(topology, "machines", entries, MAX_MACHINES)


def sited_devices(
    topology: Topology, entries: Sequence[Devices], movement: Movement | None
) -> list[Devices]:
    """A scenario that declares none has those of its movement's file, or else one at each cell."""
    if entries:
        return _spread(topology, "devices", entries, MAX_DEVICES)
    if movement and movement.file:
        return [Devices.model_validate({"match": "*", "sends": 1})]
    places = topology.draft.groups.get("cells") or range(len(topology.names))
    sender = Devices.model_validate({"sends": 1})
    return [
        sender.model_copy(update=dict.fromkeys(("name", "at"), topology.names[n])) for n in places
    ]


def cells_of(
    topology: Topology, movement: Movement | None, devices: Sequence[Devices]
) -> NDArray[np.int64]:
    """Those that are named; else the network's own; else those with coordinates, or with moving devices."""
    if movement is None:
        return np.zeros(0, np.int64)
    draft = topology.draft
    named = [
        cell for words in movement.cells or () for cell in topology.find("movement.cells", words)
    ]
    homes = [draft.numbers[label_key(e.at)] for e in devices if e.at and moves(movement, e, e.name)]
    cells = (
        named or draft.groups.get("cells") or sorted(draft.points) or homes * (len(set(homes)) > 1)
    )
    if movement.model and not cells:
        raise KeyProblem(
            "movement.cells", 'is missing. Name the locations that devices visit, like "cell-*".'
        )
    return np.array(list(dict.fromkeys(cells)), np.int64)


def moves(movement: Movement | None, entry: Devices, name: str) -> bool:
    """A device with a `rate` belongs to its fragment, and stays."""
    patterns = movement.devices if movement and not entry.has_uplink else ()
    return any(_is_named(each, entry, name) for each in patterns)


def _is_named(words: str, entry: Devices, name: str) -> bool:
    key = label_key(words)
    return fnmatchcase(label_key(name), key) or key == label_key(entry.name)


def check_movers(movement: Movement, entries: Sequence[Devices]) -> None:
    """Each name or pattern must stand for some device that can move. A file may add to the names."""
    if any(entry.match for entry in entries):
        return
    for words in movement.devices:
        fitting = [
            entry for entry in entries if any(_is_named(words, entry, name) for name in entry.names)
        ]
        if not fitting:
            hint = suggest(words, [entry.name for entry in entries])
            raise KeyProblem("movement.devices", f"{quote(words)} is no device. {hint}")
        if all(entry.has_uplink for entry in fitting):
            raise KeyProblem(
                "movement.devices",
                f"{quote(fitting[0].name)} has a `rate`, so it stays in its fragment. For a link of"
                " its own, give it a `bandwidth`.",
            )


def _spread(topology: Topology, key: str, entries: Sequence[_E], most: int) -> list[_E]:
    """An entry that is at several locations becomes one for each, named NAME-LOCATION."""
    spread: list[_E] = []
    for number, entry in enumerate(entries):
        found = topology.find(f"{key}[{number}].at", entry.at) if entry.at else []
        if not entry.at or label_key(entry.at) in topology.draft.numbers:
            spread.append(entry)
            continue
        if getattr(entry, "match", None):
            raise KeyProblem(
                f"{key}[{number}].at", "must be one location, since `match` gives the names."
            )
        if len(spread) + len(found) * max(entry.how_many, 1) > most:
            raise KeyProblem(key, f"there would be more than the limit of {most:,}.")
        names = (topology.names[location] for location in found)
        spread += [
            entry.model_copy(update={"name": f"{entry.name}-{at}", "at": at}) for at in names
        ]
    return spread
