"""Where each of a scenario's devices is over time, however that was given."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fogline.errors import InputError, quote, suggest
from fogline.scenario.city import City
from fogline.scenario.distributions import stream
from fogline.scenario.network.siting import moves
from fogline.scenario.network.tracks import ABSENT, TrackLog, Tracks
from fogline.scenario.network.walks import Walkers
from fogline.scenario.schema import Scenario
from fogline.tables.table import label_key


@dataclass(frozen=True)
class Itineraries:
    """Tidy tracks, which have a row at time 0 for each row of the city. They begin again after `period`."""

    tracks: Tracks
    period: float = np.inf

    @cached_property
    def _keys(self) -> NDArray[np.complex128]:
        return self.tracks.device + 1j * self.tracks.time  # complex numbers sort as pairs

    def at(self, device: NDArray[np.int64], time: NDArray[np.float64]) -> NDArray[np.int64]:
        if len(self.tracks.time) == self.tracks.device[-1] + 1:
            return self.tracks.at[device]
        time = time % self.period if self.period < np.inf else time
        return self.tracks.at[np.searchsorted(self._keys, device + 1j * time, "right") - 1]


@dataclass(frozen=True)
class Whereabouts:
    scenario: Scenario
    homes: NDArray[np.int64]  # for each row of the city: its `at`, or ABSENT
    are_senders: NDArray[np.bool_]
    walkers: NDArray[np.int64]  # the rows whose movement is generated
    logged: Itineraries  # with those that stay
    _drawn: dict[tuple[int, str, float], Itineraries] = field(default_factory=dict)

    @cached_property
    def hops(self) -> NDArray[np.int64]:
        """For each location, the fewest from any cell, or any other place that a sender is at."""
        topology, tracks = self.scenario.topology, self.logged.tracks
        assert topology is not None
        cells = self.scenario.cells.tolist() or topology.draft.groups.get("cells", [])
        visited = tracks.at[(tracks.at >= 0) & self.are_senders[tracks.device]]
        return topology.hops_from({*np.unique(visited).tolist(), *cells})

    def draw(self, seed: int, purpose: str, span: float) -> Itineraries:
        """`span` is about how long tasks take to arrive."""
        scenario, key = self.scenario, (seed, purpose, span)
        if not (len(self.walkers) and scenario.movement and scenario.topology):
            return self.logged
        if (found := self._drawn.get(key)) is None:
            places = np.full(len(scenario.topology.names) + 2, -1)
            places[scenario.cells] = np.arange(len(scenario.cells))
            starts, rng = places[self.homes[self.walkers]], stream(seed, f"{purpose} movement")
            drawn, period = Walkers(
                scenario.movement, scenario.topology, scenario.cells, starts, rng
            ).draw(1.2 * span + 60)
            found = Itineraries(
                _after(self.homes, replace(drawn, device=self.walkers[drawn.device])), period
            )
            self._drawn.clear()
            self._drawn[key] = found
        return found


def logged_names(scenario: Scenario, log: TrackLog) -> list[str]:
    """Where a file names no device, its rows are those of the scenario's that move, in order."""
    if any(log.names):
        return log.names
    own = [
        name
        for entry in scenario.devices
        for name in entry.names
        if moves(scenario.movement, entry, name)
    ]
    assert scenario.movement is not None
    if own and not len(own) <= len(log.names):
        raise InputError(
            f"{scenario.movement.file}: has no column of devices, and places {len(log.names):,}, but"
            f" {len(own):,} move. Name those that it is for in `movement.devices`."
        )
    return own or [f"device-{number + 1}" for number in range(len(log.names))]


def find_whereabouts(
    scenario: Scenario,
    city: City,
    are_senders: NDArray[np.bool_],
    log: TrackLog | None,
    zero: float,
    speedup: float,
) -> Whereabouts:
    """`zero` is the log's time at which the run begins."""
    assert scenario.topology is not None
    section, numbers, entries = scenario.movement, scenario.topology.draft.numbers, scenario.devices
    homes = np.array([*(numbers[label_key(e.at)] if e.at else ABSENT for e in entries), ABSENT])[
        city.group
    ]
    named = zip(city.group.tolist(), city.names, strict=True)
    are_moving = np.array(
        [bool(section) and n >= 0 and moves(section, entries[n], name) for n, name in named]
    )
    tracks = Tracks(np.zeros(0), homes[:0], homes[:0])
    if section and log:
        known, names = city.numbers(), logged_names(scenario, log)
        rows = np.array(
            [
                *(known.get(label_key(name), -1) for name in names),
                *[-1] * (len(log.names) - len(names)),
            ]
        )
        for name in (
            name for name, row in zip(names, rows, strict=False) if row < 0 or not are_moving[row]
        ):
            if label_key(name) in known and entries[city.group[known[label_key(name)]]].has_uplink:
                raise InputError(
                    f"{section.file}: {quote(name)} has a `rate`, so it stays in its fragment."
                )
            if section.devices == ["*"]:
                raise InputError(
                    f"{section.file}: the device {quote(name)} is not among the scenario's."
                    f" {suggest(name, known)}"
                )
        device, time = rows[log.tracks.device], (log.tracks.time + (log.origin - zero)) / speedup
        is_kept = (device >= 0) & are_moving[device]
        tracks = Tracks(time[is_kept].clip(0), device[is_kept], log.tracks.at[is_kept])
        are_moving = np.isin(np.arange(len(homes)), tracks.device)
    for row in np.flatnonzero(are_senders & ~are_moving & (homes == ABSENT))[:1]:
        raise InputError(
            f"{scenario.name}: devices: {quote(city.names[row])} sends tasks, but is nowhere. Give it"
            " an `at`, or have it move."
        )
    if section and not are_moving.any():
        raise InputError(f"{scenario.name}: movement: no device moves. Check `movement.devices`.")
    walkers = np.flatnonzero(are_moving & (log is None))
    return Whereabouts(scenario, homes, are_senders, walkers, Itineraries(_after(homes, tracks)))


def _after(homes: NDArray[np.int64], tracks: Tracks) -> Tracks:
    """Each device is at home until its first row."""
    count = len(homes)
    time, device = (
        np.append(np.zeros(count), tracks.time),
        np.append(np.arange(count), tracks.device),
    )
    return Tracks(time, device, np.append(homes, tracks.at)).tidy()
