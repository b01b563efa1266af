"""One run: a policy, a site and its tasks, played in short slices and then measured."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fogline.compiled.functions import kernel
from fogline.compiled.histogram import quantiles, rough_quantiles
from fogline.compiled.slices import Progress, Slicer
from fogline.compiled.structs import Floats, Struct
from fogline.errors import InputError
from fogline.placement.core import awake_seconds
from fogline.placement.demand import MAX_BACKLOG
from fogline.placement.fleet import Fleet, new_fleet
from fogline.placement.policies.base import Policy
from fogline.placement.tally import new_tally
from fogline.placement.truth import feed, new_rough, new_world
from fogline.placement.world import LATEST, NEVER, PLAY_ROUGH, play_plain, play_rough
from fogline.scenario.site import Site
from fogline.scenario.workload import Batch

DISTRIBUTION = np.concatenate([np.linspace(0, 0.98, 50), [0.99, 0.995, 0.999]])


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, float]
    delays: NDArray[np.float64]  # at the shares in DISTRIBUTION
    awake: NDArray[np.float64]  # rows of a time and the mean number of machines awake from then
    log: NDArray[Any]


class Simulation:
    def __init__(
        self,
        site: Site,
        policy: Policy,
        state: Struct | None,
        rng: np.random.Generator,
        tasks: int,
        span: float = 1.0,
        keep_log: bool = False,
    ) -> None:
        """`tasks` and `span` say how many arrivals to expect, and over about how long."""
        self.site, self._policy, self._state = site, policy, state
        self.fleet = new_fleet(site, rng)
        tally = new_tally(tasks, span, keep_log)
        self.world = new_world(site, self.fleet, policy.bind(state), tally)
        self.rough = new_rough(site) if site.is_rough else None
        self._expected, self._slicer = tasks, Slicer()

    def run(self, batches: Iterable[Batch], progress: Progress = lambda _: None) -> Outcome:
        for batch in batches:
            self.play(batch, progress)
        self._play_slice(0, 0, LATEST)
        return self.measure()

    def play(self, batch: Batch, progress: Progress) -> None:
        """Play some arrivals."""
        self._check_room(len(batch.arrival))
        feed(self.world, self.rough, batch)
        self._slicer.run(0, len(batch.arrival), self._play_slice, progress)

    def _play_slice(self, first: int, last: int, until: float = NEVER) -> int:
        if self.rough:
            reached = play_rough(PLAY_ROUGH.address, self.world, self.rough, first, last, until)
        else:
            reached = play_plain(self.world, first, last, until)
        if reached < last:
            raise self.wrong_choice()
        return last

    def wrong_choice(self) -> InputError:
        return InputError(
            f"{self._policy.name} sent task {self.fleet.admitted - 1} to a machine that does not"
            " exist or may not take it."
        )

    def _check_room(self, arrivals: int) -> None:
        assert self.fleet.admitted + arrivals <= self._expected
        if self.fleet.admitted - self.fleet.ended > MAX_BACKLOG:
            raise InputError(
                f"Under {self._policy.name}, more than the limit of {MAX_BACKLOG:,} tasks wait at"
                " once. Add machines, lower the rate, or run fewer tasks."
            )

    def measure(self) -> Outcome:
        fleet, tally, site = self.fleet, self.world.tally, self.site
        ended = fleet.ended or np.nan
        count, fleet.now = fleet.finished or np.nan, max(fleet.now, tally.last_finish)
        awake = np.empty(len(fleet.slots))
        _awake_so_far(fleet, awake)
        held = tally.run + (tally.upload if fleet.reserved else 0.0)
        held = float(self.rough.conditions["held"].sum()) if self.rough else held
        available = float((awake * fleet.slots).sum())
        median, p95, p99 = quantiles(tally.delays, [0.5, 0.95, 0.99]).tolist()
        figures = {
            "mean_delay": (fleet.delay + tally.reply) / count,
            "median_delay": median,
            "p95_delay": p95,
            "p99_delay": p99,
            "utilisation": min(held / available, 1.0) if available else 0.0,
            "machine_hours": float(awake.sum()) / 3600,
            "boot": tally.boot / count,
            "upload": tally.upload / count,
            "wait": max(fleet.delay - tally.boot - tally.upload - tally.run, 0.0) / count,
            "run": tally.run / count,
        }
        dropped = fleet.ended - fleet.finished
        if site.replies:
            figures["reply"] = tally.reply / count
        if site.kinds.have_deadlines:
            figures["missed"] = (tally.late + dropped) / ended
            figures |= {"dropped": dropped / ended} if site.drops else {}
        if site.mishaps is not None:
            figures["retries"] = float(tally.retries)
        if self.rough and site.watts.any():
            (idle, busy), used = site.watts.T, self.rough.conditions["held"] / site.slots
            figures["energy_kwh"] = float((idle * awake + (busy - idle) * used).sum()) / 3.6e6
        times = np.append(np.arange(tally.samples) * tally.step, fleet.now)
        seconds = np.append(tally.awake[: tally.samples], awake.sum())
        lasts = np.diff(times) > 1e-6 * tally.step
        timeline = np.array([times[:-1][lasts], np.diff(seconds)[lasts] / np.diff(times)[lasts]])
        delays = rough_quantiles(tally.delays, DISTRIBUTION)
        return Outcome(figures, delays, timeline.T, np.asarray(tally.log))


@kernel
def _awake_so_far(fleet: Fleet, seconds: Floats) -> None:
    for machine in range(len(seconds)):
        seconds[machine] = awake_seconds(fleet, machine, fleet.now)
