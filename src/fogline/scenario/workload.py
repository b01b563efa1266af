"""The tasks of a scenario, generated or from a trace, handed out a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fogline.errors import InputError
from fogline.scenario.arrivals import Arrivals
from fogline.scenario.distributions import Distribution, Mixture, stream
from fogline.scenario.kinds import Kinds
from fogline.scenario.sources import Columns, Sources
from fogline.scenario.tasks import Tasks
from fogline.scenario.windows import Excerpt
from fogline.scenario.workflows.drawing import draw_steps

_DECADES = 1e9  # seconds; clocks further apart than this cannot be the same one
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
    asset: NDArray[np.int64] = np.zeros(0, np.int64)  # or -1 for none
    slots: NDArray[np.int64] = np.zeros(0, np.int64)
    memory: NDArray[np.float64] = np.zeros(0)
    load: NDArray[np.float64] = np.zeros(0)  # if it has to load its asset; NaN for the asset's own
    # For a workflow, a row of its steps' run times (NaN for one that is skipped) and its files' sizes.
    steps: NDArray[np.float64] = np.zeros((0, 0))

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(0), np.zeros(0, np.int64), np.zeros(0), np.zeros(0))


@dataclass(frozen=True)
class Workload:
    """Whatever a trace does not give is drawn, anew for each seed."""

    tasks: Tasks
    kinds: Kinds
    count: int  # of its tasks; where they last for a duration, about so many
    trace: dict[str, NDArray[Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    origin: float = 0.0  # the trace's own time of its first arrival
    devices: list[str] = field(default_factory=list)  # that the trace names
    sources: Sources | None = None
    excerpt: Excerpt | None = None  # which of its file's tasks the trace has
    readings: list[str] = field(default_factory=list)  # what its file was read as
    assets: list[str] = field(default_factory=list)  # that the trace names, before `with_needs`
    steps_each: float = 1.0  # of a task, in the mean

    @property
    def span(self) -> float:
        """The time of the last arrival; for generated tasks, the expected one."""
        if self.trace:
            return float(self.trace["arrival"][-1])
        return self.tasks.duration or self.count / self._rates.sum() / self.tasks.speedup

    def zero_of(self, first: float, is_foreign: bool = False) -> float:
        """The time in another log at which the run begins, given that log's first.

        It shares the trace's clock if it can. Otherwise dates count from the first, and seconds from 0.
        """
        if self.trace and abs(first - self.origin) < _DECADES and not is_foreign:
            return self.origin
        return first if first > _DECADES / 10 else 0.0

    def end_of(self, seed: int) -> float:
        """A time after which a seed has no task born."""
        if self.trace or self.tasks.duration:
            return self.span
        return max(
            float(each["arrival"][-1]) for each in self._arrivals(seed, "judging", self.count)
        )

    def count_of(self, seed: int) -> int:
        """Where a duration says when they stop, this takes a pass over the tasks."""
        if not (self.tasks.duration or (self.sources and self.sources.may_be_absent)):
            return self.count
        if count := sum(len(each["arrival"]) for each in self._births(seed, "judging", None)):
            return count
        raise InputError(f"tasks: seed {seed} has none in so short a time. Lengthen `duration`.")

    def batches(
        self, seed: int, purpose: str = "judging", count: int | None = None
    ) -> Iterator[Batch]:
        """Each `purpose` gets tasks of its own, so no learner trains on those that judge it."""
        sizes = Mixture([size or Distribution() for size in self.kinds.sizes])
        runtimes = Mixture([runtime or Distribution() for runtime in self.kinds.runtimes])
        rngs = {
            part: stream(seed, f"{purpose} {part}")
            for part in ("size", "runtime", "result", "steps")
        }
        results = Mixture([size or Distribution() for size in self.kinds.result_sizes])
        deadlines = np.array([deadline or np.inf for deadline in self.kinds.deadlines])
        for given in self._births(seed, purpose, count):
            if "size" not in given:
                given["size"] = sizes.draw(rngs["size"], given["kind"])
            if "runtime" not in given:
                given["runtime"] = runtimes.draw(rngs["runtime"], given["kind"], given["size"])
            if self.kinds.have_results and "result_size" not in given:
                given["result_size"] = results.draw(rngs["result"], given["kind"])
            if self.kinds.have_deadlines:
                own = given.get("deadline", np.nan)
                given["deadline"] = np.where(np.isnan(own), deadlines[given["kind"]], own)
            if self.sources and self.sources.alarms:
                soon = np.minimum(given["deadline"], self.sources.alarms.section.deadline)
                given["deadline"] = np.where(given["urgent"], soon, given["deadline"])
            for role, values in self.kinds.needs.of_kinds.items() if self.kinds.needs else ():
                given[role] = given[role] if role in given else values[given["kind"]]
            yield from (
                self._with_steps(given, rngs["steps"]) if self.kinds.workflows else [Batch(**given)]
            )

    def _with_steps(self, given: Columns, rng: np.random.Generator) -> Iterator[Batch]:
        """In batches that have about as many steps as others have tasks."""
        workflows = self.kinds.workflows
        count = max(BATCH // max(each.graph.size for each in workflows.values()), 1)
        for first in range(0, len(given["kind"]), count):
            part = {name: column[first : first + count] for name, column in given.items()}
            draw_steps(workflows, part, rng)
            yield Batch(**part)

    def tasks_for(self, steps: int) -> int:
        """How many tasks have about so many steps."""
        return max(round(steps / self.steps_each), min(steps, 1))

    def whole(self, seed: int) -> Batch:
        return Batch(*map(np.concatenate, zip(*self.batches(seed), strict=True)))

    @property
    def _rates(self) -> NDArray[np.float64]:
        return self.sources.streams()[0] if self.sources else np.array([self.tasks.rate])

    def _births(self, seed: int, purpose: str, count: int | None) -> Iterator[Columns]:
        """So many tasks or, for None, as many as the scenario says."""
        until = self.tasks.duration if count is None else None
        count = (1 << 62 if until else self.count) if count is None else count
        parts = self._arrivals(seed, purpose, count)
        for given in self.sources.join(parts, count, seed, purpose) if self.sources else parts:
            if until and given["arrival"][-1] >= until:
                if kept := int(np.searchsorted(given["arrival"], until)):
                    yield {name: column[:kept] for name, column in given.items()}
                return
            yield given

    def _arrivals(self, seed: int, purpose: str, count: int) -> Iterator[Columns]:
        arrivals = None if self.trace else Arrivals(self.tasks, self._rates, seed, purpose)
        shares = np.array([kind.share for kind in self.tasks.kinds] or [1.0])
        rng = stream(seed, f"{purpose} kind")
        for first in range(0, count, BATCH):
            last = min(first + BATCH, count)
            given = {name: column[first:last] for name, column in self.trace.items()}
            if arrivals:
                given["arrival"], streams = arrivals.take(last - first)
                given |= {"stream": streams} if self.sources and streams is not None else {}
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
