"""One run: a policy, a city and its emergencies, played in short slices and then measured."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fogline.compiled.slices import Progress, Slicer
from fogline.compiled.structs import Struct, grown
from fogline.errors import InputError
from fogline.lending.books import new_ledger
from fogline.lending.core import FIT
from fogline.lending.policies.base import Policy
from fogline.lending.tally import new_tally, sum_up
from fogline.lending.world import new_world, play
from fogline.scenario.city import SURPLUS, City
from fogline.scenario.merging import Events
from fogline.units import span

MAX_LOG_ROWS = 50_000_000
MAX_STEPS = 100_000_000  # of looping capacities, in one run


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, float]
    by_priority: dict[str, NDArray[Any]]
    history: NDArray[Any]
    log: NDArray[Any] | None


class Simulation:
    def __init__(
        self,
        city: City,
        events: Events,
        policy: Policy,
        state: Struct | None,
        rng: np.random.Generator,
        keep_log: bool = False,
        history: int = 0,
    ) -> None:
        _check_steps(city, events)
        self._city, self._state, self._slicer = city, state, Slicer()
        self.ledger, self.count = new_ledger(city, rng, history), len(events.rows)
        varies = any(city.capacity)
        self.ledger.keeps_news = varies or policy.review is not None
        self.tally = new_tally(city, events.priorities, keep_log)
        lender = policy.bind(state, len(city.names), FIT.address if varies else 0)
        self.world = new_world(city, events.rows, self.ledger, lender, self.tally)

    def run(self, progress: Progress = lambda _: None) -> Outcome:
        self.play(self.count, progress)
        return self.measure()

    def play(self, last: int, progress: Progress) -> None:
        """Play until at least `last` events are played."""
        self._slicer.run(self.world.played, last, self._play_slice, progress)

    def step(self) -> None:
        """Play one instant."""
        self._make_room()
        play(self.world, self.count, 1)

    def _play_slice(self, first: int, last: int) -> int:
        self._make_room()
        return play(self.world, last, max(last - first, 10_000))

    def _make_room(self) -> None:
        log = self.tally.log
        if len(log) and self.tally.logged + 2 * len(self._city.names) > len(log):
            if len(log) > MAX_LOG_ROWS:
                raise InputError(
                    f"One run changes rates more than {MAX_LOG_ROWS:,} times, which is too many to"
                    " log. Run a shorter scenario, or ask for no log (no --out)."
                )
            self.tally.log = grown(log, 2 * len(log))

    def figures(self) -> dict[str, float]:
        """Up to the latest instant."""
        seconds, levels = self.ledger.now, self.tally.levels
        sum_up(self.tally, seconds)
        wanted, own = levels["wanted"].sum(), self._city.rate.sum() * seconds
        devices, fragments = (
            len(self._city.names) - len(self._city.fragments),
            len(self._city.fragments),
        )
        return {
            "unmet": float(levels["short"].sum() / wanted) if wanted else 0.0,
            "sbm": float(devices - (self.tally.scores["lost"].sum() / seconds if seconds else 0))
            / fragments,
            "rate_changes": float(self.tally.rate_changes),
            "given_up": float(levels["given"][1:].sum() / own) if own else 0.0,
        }

    def measure(self) -> Outcome:
        if self.ledger.loans_used == len(self.ledger.loans):
            raise InputError(
                f"More than the limit of {len(self.ledger.loans):,} loans stand at once."
            )
        figures, tally, city = self.figures(), self.tally, self._city
        assert tally.priorities[0] == SURPLUS
        level = np.searchsorted(tally.priorities, city.priority)
        own = np.bincount(level, city.rate * city.lends, len(tally.priorities)) * self.ledger.now
        with np.errstate(invalid="ignore"):  # NaN for a priority that never borrows, or never lends
            by_priority = {
                "priority": tally.priorities[1:],
                "unmet": tally.levels["short"][1:] / tally.levels["wanted"][1:],
                "given_up": tally.levels["given"][1:] / own[1:],
            }
        history = np.asarray(self.ledger.history)[: self.ledger.history_count].copy()
        log = np.asarray(tally.log)[: tally.logged] if len(tally.log) else None
        return Outcome(figures, by_priority, history, log)


def _check_steps(city: City, events: Events) -> None:
    seconds = events.rows["time"][-1] if len(events.rows) else 0.0
    steps = sum(len(each.times) * seconds / each.period for each in city.capacity if each)
    if steps > MAX_STEPS:
        raise InputError(
            f"fragments.capacity: over the run's {span(seconds)} it would change {steps:.3g} times,"
            f" past the limit of {MAX_STEPS:,}. Shorten the run, or check the unit of its times."
        )
