"""One run: a policy, a world and its tasks, played in short slices and then measured."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fogline.compiled.slices import Progress, Slicer
from fogline.compiled.structs import Struct
from fogline.engine.checker.stages import check
from fogline.engine.graphs import make_room_in_log
from fogline.engine.journeys import carrier_of
from fogline.engine.loop import FAILED, GENERAL, LATEST, NEVER, PAUSED, play_general, play_plain
from fogline.engine.meters import Meters, Outcome, measure, read_meters
from fogline.engine.rehearsal import playing
from fogline.engine.rehearsal.stage import set_up_stage
from fogline.engine.stages import in_rooms, in_workflows, on_network
from fogline.engine.tally import new_tally
from fogline.engine.world import GRAPHS, JOURNEYS, Options, feed, new_options, new_world
from fogline.errors import InputError
from fogline.placement.fleet import new_fleet
from fogline.placement.policies.base import Policy
from fogline.scenario.truth import Truth
from fogline.scenario.workload import Batch

MAX_BACKLOG = 20_000_000  # tasks that are under way at once


@dataclass(frozen=True)
class Plan:
    """What a run is to play and keep."""

    tasks: int  # at most
    span: float = 1.0  # about how long they take to arrive
    warm_up: float = 0.0  # what is born or used before then does not count
    keep_log: bool = False
    rates: Any = None  # a lending run's log, if tasks cross their fragments' uplinks
    is_general: bool = False  # even where the plain loop would do
    is_checked: bool = False  # after every event, which is slow


class Simulation:
    def __init__(
        self,
        truth: Truth,
        policy: Policy,
        state: Struct | None,
        rng: np.random.Generator,
        plan: Plan,
    ) -> None:
        self.truth, self._policy, self._state, self._plan = truth, policy, state, plan
        self.fleet, site = new_fleet(truth.site, rng), truth.site
        sizes = len(site.kinds.names), len(truth.senders.speed) if truth.senders else 0
        tally = new_tally(plan.tasks, plan.span, *sizes, truth.has_urgent, plan.keep_log)
        self.world = new_world(truth, self.fleet, policy.bind(state), tally)
        self.options: Options | None = None
        self.models: dict[int, Any] = {}
        if plan.is_general or plan.is_checked or not truth.is_plain:
            self.options, self.models = new_options(truth, self.world, plan.rates)
            self.options.rooms = in_rooms.HOOK.address if site.rooms else 0
            self.options.network = on_network.HOOK.address if site.network else 0
        if self.options and (graphs := self.models.get(GRAPHS)):
            self.options.workflows, graphs.logs_all = in_workflows.HOOK.address, plan.keep_log
            graphs.plans = policy.plans.address if policy.plans else 0
            if policy.rehearses:
                set_up_stage(site, self.fleet, graphs, playing.HOOK)
        self._slicer, self._warm = Slicer(), None if plan.warm_up else Meters()
        tally.first = plan.tasks if plan.warm_up else 0

    def run(self, batches: Iterable[Batch], progress: Progress = lambda _: None) -> Outcome:
        for batch in batches:
            self.play(batch, progress)
        self.advance(self.world.born, LATEST)
        return self.measure()

    def play(self, batch: Batch, progress: Progress) -> None:
        """Play up to the birth of the last of some tasks."""
        self.feed(batch)
        first, warm_up = self.world.born, self._plan.warm_up
        last = first + len(batch.arrival)
        if self._warm is None and batch.arrival[-1] >= warm_up:
            cold = first + int(np.searchsorted(batch.arrival, warm_up))
            self._slicer.run(first, cold, self._play_slice, progress)
            self.advance(cold, warm_up)
            self._warm = read_meters(self.world, self.models, warm_up)
            first = self.world.tally.first = cold
        self._slicer.run(first, last, self._play_slice, progress)

    def feed(self, batch: Batch) -> None:
        assert self.world.born + len(batch.arrival) <= self._plan.tasks
        if self.fleet.open > MAX_BACKLOG:
            raise InputError(
                f"Under {self._policy.name}, more than the limit of {MAX_BACKLOG:,} tasks wait at"
                " once. Add machines, lower the rate, or run fewer tasks."
            )
        feed(self.world, self.options, self.models, self.truth.site.kinds, batch)

    def advance(self, last: int, until: float) -> int:
        """Run the loop, and give the reason why it returned."""
        if (status := self._step(last, until)) == FAILED:
            raise InputError(
                f"{self._policy.name} sent a task to a machine that does not exist or may not take it."
            )
        return status

    def measure(self) -> Outcome:
        if JOURNEYS in self.models and getattr(
            carrier_of(self.models[JOURNEYS]), "is_past_limit", False
        ):
            raise InputError(
                "So many transfers are under way on such long routes that they are past the limit."
            )
        if self.fleet.open:
            raise InputError("A fragment's capacity ends at zero, so some uploads would never end.")
        if self._warm is None:
            raise InputError("tasks.warm_up: no task is born after it. Shorten it, or run longer.")
        return measure(self.truth, self.world, self.models, self._warm)

    def _step(self, last: int, until: float) -> int:
        if (options := self.options) is None:
            return play_plain(self.world, last, until)
        while True:
            if GRAPHS in self.models:
                make_room_in_log(self.models[GRAPHS])
            options.events = 1 if self._plan.is_checked else -1
            status = play_general(GENERAL.address, self.world, options, last, until)
            if status != PAUSED or options.events:
                return status
            if self._plan.is_checked:
                check(self.world, options, self.models)

    def _play_slice(self, first: int, last: int) -> int:
        self.advance(last, NEVER)
        return last
