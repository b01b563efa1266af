"""Devices as the sources of tasks: who sends each, which are urgent, and what emergencies add."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fogline.errors import InputError
from fogline.scenario.city import City
from fogline.scenario.distributions import stream
from fogline.scenario.emergencies import Alarms
from fogline.scenario.merging import OVER
from fogline.scenario.network.tracks import ABSENT
from fogline.scenario.network.whereabouts import Whereabouts
from fogline.scenario.schema import Scenario

NO_DEVICE = -1
MAX_ADDED = 50_000_000
Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Sources:
    scenario: Scenario
    city: City
    alarms: Alarms | None
    whereabouts: Whereabouts | None = None  # in a network

    def figure(self, key: str) -> NDArray[np.float64]:
        """One of the devices' keys, for each row of the city. A surplus has 0."""
        values = [attrgetter(key)(each) or 0.0 for each in self.scenario.devices]
        return np.array([*values, 0.0], np.float64)[self.city.group]

    @property
    def are_sending(self) -> NDArray[np.bool_]:
        return self.figure("sends.weight") + self.figure("sends.rate") > 0

    def streams(self) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """The rate of each stream of generated tasks, and its device. That of `tasks.rate` has none."""
        assert self.scenario.tasks is not None
        rates = np.append(self.figure("sends.rate"), self.scenario.tasks.rate or 0.0)
        return rates[rates > 0], np.append(np.arange(len(rates) - 1), NO_DEVICE)[rates > 0]

    def join(
        self, parts: Iterator[Columns], count: int, seed: int, purpose: str
    ) -> Iterator[Columns]:
        """The first `count` of these tasks and of those that emergencies add, with their sources."""
        parts = self._with_devices(parts, stream(seed, f"{purpose} sources"))
        parts = self._with_emergencies(parts, count, seed, purpose) if self.alarms else parts
        return self._of_the_present(parts) if self.may_be_absent else parts

    @cached_property
    def may_be_absent(self) -> bool:
        """Whether some tasks are not generated, since their devices have yet to appear or have left."""
        if not (self.whereabouts and self.scenario.tasks) or self.scenario.tasks.file:
            return False
        tracks, are_walking = self.whereabouts.logged.tracks, len(self.whereabouts.walkers)
        return not are_walking and bool(self.are_sending[tracks.device[tracks.at == ABSENT]].any())

    def _of_the_present(self, parts: Iterator[Columns]) -> Iterator[Columns]:
        assert self.whereabouts is not None
        for given in parts:
            is_present = self.whereabouts.logged.at(given["device"], given["arrival"]) != ABSENT
            if is_present.any():
                yield {name: column[is_present] for name, column in given.items()}

    def _with_devices(
        self, parts: Iterator[Columns], rng: np.random.Generator
    ) -> Iterator[Columns]:
        (rates, devices), weights = self.streams(), self.figure("sends.weight")
        for given in parts:
            count, streams = len(given["arrival"]), given.pop("stream", None)
            if "device" not in given:
                if streams is None and len(rates) > 1:
                    streams = rng.choice(len(rates), count, p=rates / rates.sum())
                only = devices[0] if len(devices) else NO_DEVICE
                given["device"] = np.full(count, only) if streams is None else devices[streams]
                if weights.any():
                    is_shared = given["device"] == NO_DEVICE
                    shares = weights / weights.sum()
                    given["device"][is_shared] = rng.choice(len(shares), is_shared.sum(), p=shares)
            yield given

    def _with_emergencies(
        self, parts: Iterator[Columns], count: int, seed: int, purpose: str
    ) -> Iterator[Columns]:
        device, start, end = self._emergencies(seed, purpose)
        starts, taken = device + 1j * start, 0  # complex numbers sort as pairs
        added = self._added(device, start, end, stream(seed, f"{purpose} clips"))
        for given in parts:
            if len(added["arrival"]):
                upto = int(np.searchsorted(added["arrival"], given["arrival"][-1], "right"))
                both = {key: np.append(given[key], added[key][taken:upto]) for key in added}
                order, taken = both["arrival"].argsort(kind="stable")[:count], upto
                given = {key: column[order] for key, column in both.items()}
            at = np.searchsorted(starts, given["device"] + 1j * given["arrival"], "right") - 1
            given["urgent"] = (np.append(device, -2)[at] == given["device"]) & (
                given["arrival"] < np.append(end, 0)[at]
            )
            yield given
            if (count := count - len(given["arrival"])) <= 0:
                return

    def _emergencies(self, seed: int, purpose: str) -> tuple[NDArray[Any], ...]:
        """Device, start and end, by device and then by time."""
        assert self.alarms is not None
        events = np.asarray(self.alarms.events(seed, purpose).rows)
        events = events[events["subject"].argsort(kind="stable")]
        ends = events["extra"] == OVER
        starts = np.roll(ends, 1)
        return (
            events["subject"][starts].astype(np.int64),
            events["time"][starts],
            events["time"][ends],
        )

    def _added(
        self,
        device: NDArray[np.int64],
        start: NDArray[Any],
        end: NDArray[Any],
        rng: np.random.Generator,
    ) -> Columns:
        """For each kind that has a rate in an emergency: one at the alarm, and then Poisson."""
        tasks, is_sender = self.scenario.tasks, self.are_sending[device]
        assert tasks is not None
        device, start, span = device[is_sender], start[is_sender], (end - start)[is_sender]
        if sum(kind.in_emergency or 0 for kind in tasks.kinds) * span.sum() > MAX_ADDED:
            raise InputError(f"Emergencies would add more than the limit of {MAX_ADDED:,} tasks.")
        parts: list[tuple[NDArray[Any], ...]] = [(start[:0], device[:0], device[:0])]
        for number, kind in enumerate(tasks.kinds):
            if kind.in_emergency is not None:
                of = np.repeat(np.arange(len(device)), rng.poisson(kind.in_emergency * span))
                times = np.append(start, start[of] + rng.random(len(of)) * span[of])
                parts.append((times, np.append(device, device[of]), np.full(len(times), number)))
        arrival, device, kind_of = map(np.concatenate, zip(*parts, strict=True))
        order = arrival.argsort(kind="stable")
        return {"arrival": arrival[order], "device": device[order], "kind": kind_of[order]}
