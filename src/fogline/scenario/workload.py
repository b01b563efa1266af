"""The tasks of a scenario, generated or from a trace, handed out a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fogline.scenario.arrivals import Arrivals
from fogline.scenario.distributions import Distribution, Mixture, stream
from fogline.scenario.kinds import Kinds
from fogline.scenario.placement import Tasks
from fogline.scenario.sources import Columns, Sources
from fogline.scenario.windows import Excerpt

BATCH = 16_384  # small enough to stay in the processor's cache


class Batch(NamedTuple):
    arrival: NDArray[np.float64]
    kind: NDArray[np.int64]
    size: NDArray[np.float64]
    runtime: NDArray[np.float64]
    # Each of these is empty if no task has one.
    estimate: NDArray[np.float64] = np.zeros(0)  # NaN for a task that has none
    deadline: NDArray[np.float64] = np.zeros(0)  # seconds after arrival, or infinity
    result_size: NDArray[np.float64] = np.zeros(0)
    device: NDArray[np.int64] = np.zeros(0, np.int64)  # its row in the city, or -1 for none
    urgent: NDArray[np.bool_] = np.zeros(0, bool)  # whether that was in an emergency


@dataclass(frozen=True)
class Workload:
    """Whatever a trace does not give is drawn, anew for each seed."""

    tasks: Tasks
    kinds: Kinds
    count: int
    trace: dict[str, NDArray[Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    origin: float = 0.0  # the trace's own time of its first arrival
    devices: list[str] = field(default_factory=list)  # that the trace names
    sources: Sources | None = None
    excerpt: Excerpt | None = None  # which of its file's tasks the trace has
    readings: list[str] = field(default_factory=list)  # what its file was read as

    @property
    def span(self) -> float:
        """The time of the last arrival; for generated tasks, the expected one."""
        if self.tasks.rate is None:
            return float(self.trace["arrival"][-1])
        return self.count / self.tasks.rate / self.tasks.speedup

    def batches(
        self, seed: int, purpose: str = "judging", count: int | None = None
    ) -> Iterator[Batch]:
        """Each `purpose` gets tasks of its own, so no learner trains on those that judge it."""
        count = self.count if count is None else count
        sizes = Mixture([size or Distribution() for size in self.kinds.sizes])
        runtimes = Mixture([runtime or Distribution() for runtime in self.kinds.runtimes])
        rngs = {part: stream(seed, f"{purpose} {part}") for part in ("size", "runtime", "result")}
        results = Mixture([size or Distribution() for size in self.kinds.result_sizes])
        deadlines = np.array([deadline or np.inf for deadline in self.kinds.deadlines])
        parts = self._arrivals(seed, purpose, count)
        for given in self.sources.join(parts, count, seed, purpose) if self.sources else parts:
            if "size" not in given:
                given["size"] = sizes.draw(rngs["size"], given["kind"])
            if "runtime" not in given:
                given["runtime"] = runtimes.draw(rngs["runtime"], given["kind"], given["size"])
            if self.kinds.have_results and "result_size" not in given:
                given["result_size"] = results.draw(rngs["result"], given["kind"])
            if self.kinds.have_deadlines:
                own = given.get("deadline", np.nan)
                given["deadline"] = np.where(np.isnan(own), deadlines[given["kind"]], own)
            if self.sources:
                soon = np.minimum(given["deadline"], self.sources.alarms.section.deadline)
                given["deadline"] = np.where(given["urgent"], soon, given["deadline"])
            yield Batch(**given)

    def whole(self, seed: int) -> Batch:
        return Batch(*map(np.concatenate, zip(*self.batches(seed), strict=True)))

    def _arrivals(self, seed: int, purpose: str, count: int) -> Iterator[Columns]:
        arrivals = None if self.trace else Arrivals(self.tasks, seed, purpose)
        shares = np.array([kind.share for kind in self.tasks.kinds] or [1.0])
        rng = stream(seed, f"{purpose} kind")
        for first in range(0, count, BATCH):
            last = min(first + BATCH, count)
            given = {name: column[first:last] for name, column in self.trace.items()}
            if arrivals:
                given["arrival"] = arrivals.take(last - first)
                given["kind"] = _draw_kinds(rng, shares, last - first)
            yield given

    def part(self, first: int, last: int) -> Self:
        """Some of a trace's tasks."""
        trace = {name: column[first:last] for name, column in self.trace.items()}
        return replace(self, trace=trace, count=len(trace["arrival"]))


def _draw_kinds(
    rng: np.random.Generator, shares: NDArray[np.float64], count: int
) -> NDArray[np.int64]:
    if (shares == shares[0]).all():
        return rng.integers(len(shares), size=count, dtype=np.uint16).astype(np.int64)
    return rng.choice(len(shares), count, p=shares / shares.sum())
