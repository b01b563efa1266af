"""A rate that changes over time."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Steps:
    """A rate that holds from each time to the next. It starts again after `period`."""

    times: NDArray[np.float64]
    rates: NDArray[np.float64]
    period: float = np.inf
    reading: str = ""  # what its file was read as, if it has one

    @property
    def mean(self) -> float:
        """Over a loop; for steps that do not loop, the first rate above zero."""
        if np.isinf(self.period):
            return float(self.rates[(self.rates > 0).argmax()])
        return float((self.rates * np.diff(self.times, append=self.period)).sum() / self.period)

    def at(self, time: float) -> float:
        return float(self.rates[np.searchsorted(self.times, time % self.period, "right") - 1])

    def mean_between(self, start: float, end: float) -> float:
        def sent(time: float) -> float:
            loops, phase = divmod(time, self.period)
            lengths = np.diff(np.minimum(self.times, phase), append=phase)
            return float(self.rates @ lengths) + (loops * self.mean * self.period if loops else 0.0)

        return (sent(end) - sent(start)) / (end - start) if end > start else self.at(start)

    def less(self, rate: float) -> Self:
        return replace(self, rates=np.maximum(self.rates - rate, 0)) if rate else self

    def smoothed(self, step: float) -> Self:
        """The means over about `step` seconds, if it changes much more often than that."""
        if not len(self.times) > 4 * self.period / step:
            return self
        edges = np.linspace(0, self.period, max(round(self.period / step), 1) + 1)
        times = np.append(self.times, self.period)
        sent = np.interp(edges, times, np.append(0, np.cumsum(self.rates * np.diff(times))))
        return replace(self, times=edges[:-1], rates=np.diff(sent) / np.diff(edges))


def readings_of(figures: Iterable[object]) -> list[str]:
    return [each.reading for each in figures if isinstance(each, Steps) and each.reading]
