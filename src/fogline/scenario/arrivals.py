"""Generated arrival times: Poisson or periodic, on a clock that bursts and daily cycles bend."""

import numpy as np
from numpy.typing import NDArray

from fogline.compiled.functions import kernel
from fogline.scenario.distributions import stream
from fogline.scenario.tasks import Bursts, Daily, Tasks

Times = NDArray[np.float64]


class Arrivals:
    """The arrival times of one seed, a batch at a time. The long-run rate is always `rate`."""

    def __init__(self, tasks: Tasks, rates: Times, seed: int, purpose: str) -> None:
        """`rates` has that of each stream of tasks."""
        self._tasks, self._rates = tasks, rates
        self._rng = stream(seed, f"{purpose} arrivals")
        self._bursts = tasks.bursts and _Bursts(tasks.bursts, stream(seed, f"{purpose} bursts"))
        self._last: float | None = None
        # Periodic streams start at random in their periods, or all would send at one instant.
        self._phases = stream(seed, f"{purpose} phases").random(len(rates)) * (len(rates) > 1)
        self._sent = np.zeros(len(rates), np.int64)

    def take(self, count: int) -> tuple[Times, NDArray[np.int64] | None]:
        """Some times and, if they are periodic, the stream of each."""
        is_periodic = self._tasks.arrivals == "periodic"
        times, streams = self._periodic(count) if is_periodic else (self._poisson(count), None)
        if self._bursts:
            times = self._bursts.bend(times)
        if self._tasks.daily:
            times = _bend_daily(self._tasks.daily, times)
        return times if self._tasks.speedup == 1 else times / self._tasks.speedup, streams

    def _poisson(self, count: int) -> Times:
        times = self._rng.standard_exponential(count)
        if self._last is None:
            times[0] = 0.0
        _accumulate(times, 1 / self._rates.sum(), self._last or 0.0)
        self._last = float(times[-1])
        return times

    def _periodic(self, count: int) -> tuple[Times, NDArray[np.int64]]:
        """By the horizon each stream is at most one task short of its rate, so there are enough."""
        horizon = (self._sent.sum() + count + len(self._rates)) / self._rates.sum()
        more = (np.ceil(horizon * self._rates - self._phases).astype(np.int64) - self._sent).clip(0)
        streams = np.repeat(np.arange(len(more)), more)
        turns = np.arange(len(streams)) + (self._sent - np.cumsum(more) + more)[streams]
        times = (turns + self._phases[streams]) / self._rates[streams]
        first = times.argsort(kind="stable")[:count]
        self._sent += np.bincount(streams[first], minlength=len(more))
        return times[first], streams[first]


@kernel
def _accumulate(gaps: Times, scale: float, time: float) -> None:
    """Turn gaps into times, at three times the speed of `np.cumsum`."""
    for index in range(len(gaps)):
        time += gaps[index] * scale
        gaps[index] = time


class _Bursts:
    """Calm spells and bursts take turns, each of exponential length."""

    def __init__(self, bursts: Bursts, rng: np.random.Generator) -> None:
        self._rng = rng
        self._lengths = np.array([bursts.every - bursts.lasts, bursts.lasts])
        pace = np.array([1.0, bursts.factor])
        self._pace = pace * bursts.every / (pace @ self._lengths)
        self._steady, self._real = np.zeros(1), np.zeros(1)  # both clocks, at each change

    def bend(self, times: Times) -> Times:
        steady, real = [self._steady], [self._real]
        while steady[-1][-1] < times[-1]:
            spells = self._rng.standard_exponential((1024, 2)) * self._lengths
            steady.append(steady[-1][-1] + np.cumsum(spells * self._pace))
            real.append(real[-1][-1] + np.cumsum(spells))
        all_steady, all_real = np.concatenate(steady), np.concatenate(real)
        needed = max(int(np.searchsorted(all_steady, times[-1])) - 1, 0)
        self._steady, self._real = all_steady[needed:], all_real[needed:]
        return np.interp(times, all_steady, all_real)


def _bend_daily(daily: Daily, times: Times) -> Times:
    depth = (daily.swing - 1) / (daily.swing + 1)
    real = np.linspace(0, 1, 1441)
    steady = real - depth * np.sin(2 * np.pi * real) / (2 * np.pi)  # the integral of the rate
    phase, days = np.modf(times / daily.period)
    bent: Times = (days + np.interp(phase, steady, real)) * daily.period
    return bent
