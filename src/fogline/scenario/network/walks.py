"""Made-up movement: nomads, random waypoints, and vehicles on a road."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fogline.scenario.fields import KeyProblem
from fogline.scenario.network.positions import distances, nearest
from fogline.scenario.network.schema import Movement
from fogline.scenario.network.topology import Topology
from fogline.scenario.network.tracks import OUT_OF_RANGE, Tracks

MOST_ROWS = 10_000_000  # in what is drawn. A longer run plays that again
Numbers = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Walkers:
    section: Movement
    topology: Topology
    cells: Numbers
    starts: Numbers  # each one's place among the cells, or -1 for any
    rng: np.random.Generator

    def draw(self, seconds: float) -> tuple[Tracks, float]:
        """For so many seconds, or fewer if that would take too many rows. Gives how many."""
        count = len(self.starts)
        starts = np.where(
            self.starts < 0, self.rng.integers(len(self.cells), size=count), self.starts
        )
        if self.section.model == "waypoints":
            return self._waypoints(starts, seconds)
        if self.section.model == "road":
            lengths, speeds = (
                road_lengths(self.section, self.topology, self.cells),
                self._speeds(count),
            )
            if (self.starts < 0).all():
                starts = self.rng.choice(len(lengths), count, p=lengths / lengths.sum())
            stays = self._hop(
                starts, lambda at: lengths[at] / speeds, lambda at: (at + 1) % len(lengths)
            )
            return self._play(stays, seconds, self.rng.random(count))
        means = mean_stays(self.section, self.topology, self.cells)
        others = len(means) - 1 or 1
        stays = self._hop(
            starts,
            lambda at: self.rng.exponential(means[at]),
            lambda at: (at + 1 + self.rng.integers(others, size=count)) % len(means),
        )
        return self._play(stays, seconds, np.ones(count))

    def _play(
        self, stays: Iterator[tuple[Numbers, Floats]], seconds: float, first: Floats
    ) -> tuple[Tracks, float]:
        """`first` is the share of its first stay that each has left."""
        count, times, places = len(self.starts), [np.zeros(len(self.starts))], []
        for at, lasts in stays:
            places.append(at.astype(np.int32))
            times.append(times[-1] + lasts * (first if len(places) == 1 else 1.0))
            if times[-1].min() >= seconds or len(places) * max(count, 100) > MOST_ROWS:
                break
        seconds, time = min(seconds, times.pop().min()), np.column_stack(times)
        device, stay = np.nonzero(time < seconds)
        return Tracks(
            time[device, stay], device, self.cells[np.column_stack(places)[device, stay]]
        ), seconds

    @staticmethod
    def _hop(
        at: Numbers, lasts: Callable[[Numbers], Floats], following: Callable[[Numbers], Numbers]
    ) -> Iterator[tuple[Numbers, Floats]]:
        while True:
            yield at, lasts(at)
            at = following(at)

    def _speeds(self, count: int) -> Floats:
        assert self.section.speed is not None
        return self.rng.uniform(min(self.section.speed), max(self.section.speed), count)

    def _waypoints(self, starts: Numbers, seconds: float) -> tuple[Tracks, float]:
        """Each goes in a straight line to a random point among the cells, pauses, and does so again."""
        section, rng, count = self.section, self.rng, len(starts)
        points, is_in_degrees = self.topology.points[self.cells], self.topology.draft.is_in_degrees
        low, high = points.min(axis=0), points.max(axis=0)
        across = distances(low[None], high[None], is_in_degrees)[0]
        step = section.step or across / np.sqrt(len(points)) / 20 / max(section.speed or ())
        steps = int(min(seconds / step + 1, MOST_ROWS / max(count, 100)))
        goal = np.where(
            self.starts[:, None] < 0, rng.uniform(low, high, (count, 2)), points[starts]
        )
        origin, left_at, arrives_at = goal.copy(), np.zeros(count), np.full(count, -section.pause)
        positions = np.zeros((count, steps, 2))
        for number in range(steps):
            if len(due := np.flatnonzero(arrives_at + section.pause <= number * step)):
                origin[due], goal[due] = goal[due], rng.uniform(low, high, (len(due), 2))
                left_at[due] = arrives_at[due] + section.pause
                way = distances(origin[due], goal[due], is_in_degrees)
                arrives_at[due] = left_at[due] + way / self._speeds(len(due)) + 1e-9
            share = np.minimum((number * step - left_at) / (arrives_at - left_at), 1)
            positions[:, number] = origin + share[:, None] * (goal - origin)
        found = nearest(points, positions.reshape(-1, 2), is_in_degrees, section.range)
        at = np.append(self.cells, OUT_OF_RANGE)[found].reshape(count, steps)
        device, sample = np.nonzero(np.diff(at, prepend=OUT_OF_RANGE - 1))
        return Tracks(sample.astype(float) * step, device, at[device, sample]), steps * step


def mean_stays(section: Movement, topology: Topology, cells: Numbers) -> Floats:
    """For each cell. Of several entries that fit one, the last counts."""
    if not isinstance(section.stay, dict):
        return np.full(len(cells), section.stay)
    means = np.full(len(topology.names), np.nan)
    for words, mean in section.stay.items():
        means[topology.find("movement.stay", words)] = mean
    for cell in cells[np.isnan(means[cells])][:1]:
        raise KeyProblem(
            "movement.stay", f'has none for {topology.names[cell]}. Begin with "*" = "5 min".'
        )
    return means[cells]


def road_lengths(section: Movement, topology: Topology, cells: Numbers) -> Floats:
    """The metres of road in each cell. The road passes them in order, and then begins again."""
    if section.spacing:
        return np.full(len(cells), section.spacing)
    points = topology.points[cells]
    gaps = distances(points[:-1], points[1:], topology.draft.is_in_degrees)
    if not (len(gaps) and (gaps > 0).all()):
        raise KeyProblem(
            "movement.spacing", "is missing, and the cells have no coordinates that set them apart."
        )
    return (np.append(gaps[0], gaps) + np.append(gaps, gaps[-1])) / 2


def check_walks(section: Movement, topology: Topology, cells: Numbers) -> None:
    if section.model == "nomads":
        mean_stays(section, topology, cells)
    elif section.model == "road":
        road_lengths(section, topology, cells)
    elif section.model and not np.ptp(topology.points[cells], axis=0).sum() > 0:
        raise KeyProblem(
            "movement.model", "waypoints need cells that all have coordinates, and are apart."
        )
