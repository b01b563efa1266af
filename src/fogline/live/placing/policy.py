"""A placement policy that outlives its fleets: it is bound anew whenever the machines change."""

from typing import Any

import numpy as np

from fogline.compiled.structs import Floats, Struct
from fogline.errors import InputError
from fogline.learning.policy_file import Trained
from fogline.own.binding import Binding
from fogline.placement.core import Hooks
from fogline.placement.fleet import Fleet
from fogline.placement.policies.adaptive.assets import inherit
from fogline.placement.policies.adaptive.policy import POLICY as ADAPTIVE
from fogline.placement.policies.adaptive.policy import Adaptive, new_adaptive, tuned_weights
from fogline.placement.policies.base import HEURISTICS
from fogline.placement.policies.learners import LEARNERS, Learner
from fogline.scenario.placement import Placement
from fogline.scenario.site import Site
from fogline.study.entrants import Entrant

_SUMS = ("work", "error", "lag_variance", "common_lag", "count")


class LivePolicy:
    def __init__(self, entrant: Entrant, settings: Placement, earlier: Trained | None) -> None:
        """`earlier` is what a learner that learns as it goes had learned when it last stopped."""
        self.entrant, self.settings, self._earlier = entrant, settings, earlier
        self.binding = Binding(entrant.label)
        self.learner: Learner | None = None
        self._state: Struct | None = None
        self._rng = np.random.default_rng()

    @property
    def is_fixed_width(self) -> bool:
        return self.entrant.policy in LEARNERS

    @property
    def follows_links(self) -> bool:
        """Whether it keeps its own beliefs about them."""
        return isinstance(self._state, Adaptive)

    @property
    def seeks_speed(self) -> bool:
        """Whether it is a built-in that goes by the forecast, and so would never try a machine by itself."""
        return self.entrant.policy in ("adaptive", "earliest-finish") and not self.entrant.own

    def check_may_change(self) -> None:
        """Before a machine joins or leaves."""
        if self.is_fixed_width:
            raise InputError(f"{self.entrant.label} fits only the fleet that it began with.")

    def bind(self, site: Site, fleet: Fleet, seconds: float, are_free: list[bool]) -> Hooks:
        """The new fleet's clock starts so many `seconds` after the last one's."""
        entrant, state = self.entrant, None
        if entrant.own:
            self.binding = Binding(entrant.label)
            policy, state = self.binding.policy(entrant.own, fleet)
        elif self.is_fixed_width:
            policy, state = LEARNERS[entrant.policy], self._bind_learner(site)
        elif entrant.trained:
            if entrant.policy != ADAPTIVE.name:
                raise entrant.trained.damaged("policy")
            policy = ADAPTIVE
            state = new_adaptive(site, self.settings, tuned_weights(entrant.trained))
        else:
            policy = HEURISTICS[entrant.policy]
            state = policy.new_state and policy.new_state(site, self.settings, self._rng)
        if isinstance(state, Adaptive):
            for costs in (state.scorer.costs, state.keeper.homes.costs):
                costs[: len(are_free)][are_free] = 0.0
            if isinstance(self._state, Adaptive):
                inherit(state.keeper, self._state.keeper, seconds, site.pool_of)
        self._state, self._names = state, site.names
        return policy.bind(state)

    def believe_speeds(self, speeds: Floats) -> None:
        """They are measured against the work that was done, which beats its own estimates."""
        if isinstance(state := self._state, Adaptive):
            hosts = state.estimates.hosts
            has_moved = hosts["declared_speed"] != speeds
            for name, values in (("declared_speed", speeds), ("speed", speeds), ("lag", 0.0)):
                hosts[name][:] = np.where(has_moved, values, hosts[name])
            state.keeper.fastest, state.keeper.homes.search_at = speeds.max(), 0

    def _bind_learner(self, site: Site) -> Struct:
        entrant, explores = self.entrant, self.settings.learning.explore_tasks
        known = self.learner.trained() if self.learner else entrant.trained
        if known is None and self._earlier:
            try:
                Learner.restored(known := self._earlier, site)
            except InputError as error:
                raise InputError(f"{error} Or move that file away, to start afresh.") from None
        if known:
            self.learner = Learner.restored(known, site)
        else:
            self.learner = Learner(entrant.policy, site, self.settings, self._rng)
        if entrant.learns:
            return self.learner.learning(max(explores - self.learner.observation.seen, 0))
        return self.learner.frozen()[0]

    def kind_tables(self, fleet: Fleet) -> dict[str, Any]:
        """The tables, with a row for each kind, in which run times are learned."""
        own = {"adaptive": self._state.estimates.kinds} if isinstance(self._state, Adaptive) else {}
        return {name: np.asarray(table) for name, table in ({"core": fleet.kinds} | own).items()}

    def beliefs(self) -> dict[str, Any]:
        """What it has learned that belongs to no kind."""
        if not isinstance(state := self._state, Adaptive):
            return {}
        sums = {name: getattr(state.estimates, name) for name in _SUMS}
        speeds = np.asarray(state.estimates.hosts)[["declared_speed", "speed", "lag"]].tolist()
        sums["speeds"] = dict(zip(self._names, speeds, strict=True))
        return sums | ({"price": state.scorer.price} if state.target else {})

    def restore(self, sums: dict[str, Any], fleet: Fleet) -> None:
        if isinstance(state := self._state, Adaptive) and sums:
            for name in _SUMS:
                setattr(state.estimates, name, sums[name])
            for number, name in enumerate(self._names):
                host, (declared, speed, lag) = (
                    state.estimates.hosts[number],
                    sums["speeds"].get(name, (0, 0, 0)),
                )
                if declared == host.declared_speed:
                    host.speed, host.lag = speed, lag
                    fleet.speed[number], fleet.slowness[number] = speed, 1 / speed
            if state.target:
                state.scorer.price = sums.get("price", state.scorer.price)
