"""The paper's learners as whole objects: built for a site, frozen, saved and restored."""

from dataclasses import fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from fogline.compiled.functions import Hook
from fogline.compiled.structs import FlagGrid, Ints, Struct, rows
from fogline.errors import InputError
from fogline.learning.deep_q import Options, new_deep_q
from fogline.learning.perceptron import matrices
from fogline.learning.policy_file import Trained
from fogline.learning.q_table import UNSEEN, new_q_table, restore
from fogline.placement.policies.base import Policy
from fogline.placement.policies.dqn import Dqn
from fogline.placement.policies.dqn import choose as choose_dqn
from fogline.placement.policies.dqn import placed as placed_dqn
from fogline.placement.policies.paper import Observation, by_link, new_observation
from fogline.placement.policies.tabular import Flat, Group, Tables, choose_flat, placed_flat
from fogline.placement.policies.tlrl import Tlrl, cluster_edges
from fogline.placement.policies.tlrl import choose as choose_tlrl
from fogline.placement.policies.tlrl import placed as placed_tlrl
from fogline.scenario.placement import Placement
from fogline.scenario.site import Site

MAX_MACHINES = 2_000  # the cost of a step grows with the fleet
_STEP_SIZES = {"dqn": 0.001, "tlrl": 0.004}

LEARNERS = {
    "q-table": Policy("q-table", Hook(choose_flat), placed=Hook(placed_flat)),
    "dqn": Policy("dqn", Hook(choose_dqn), placed=Hook(placed_dqn)),
    "tlrl": Policy("tlrl", Hook(choose_tlrl), placed=Hook(placed_tlrl)),
}


class Learner:
    """What one learner knows of one site: a network, tables, or both."""

    def __init__(
        self,
        name: str,
        site: Site,
        settings: Placement,
        rng: np.random.Generator,
        edges: Ints | None = None,
    ) -> None:
        count, options = len(site.names), settings.learning
        if count > MAX_MACHINES:
            raise InputError(f"{name} takes at most {MAX_MACHINES:,} machines, not {count:,}.")
        self.policy, self._site, self._settings = LEARNERS[name], site, settings
        order = by_link(site)
        if name != "tlrl":
            edges = np.arange(count + 1) if name == "dqn" else np.array([0, count])
        elif edges is None:
            edges = cluster_edges(site.bandwidth[order], options.clusters)
        self._edges = edges
        self._parts: dict[str, Any] = {}
        actions = len(edges) - 1
        if name != "q-table":
            hidden = options.dqn_layers if name == "dqn" else options.tlrl_layers
            chosen = options.model_dump(include={field.name for field in fields(Options)})
            chosen["step_size"] = options.step_size or _STEP_SIZES[name]
            deep = Options(**chosen)
            masks: FlagGrid = np.logical_or.reduceat(site.pools[:, order], edges[:-1], axis=1)
            self._parts["deep"] = new_deep_q([2 * actions, *hidden, actions], masks, deep, rng)
        if name != "dqn":
            self._parts["tables"] = self._new_tables(order)
        self.observation = new_observation(site, settings, 2 * actions)

    def learning(self, explore_tasks: int) -> Struct:
        """The state of a run that learns, and explores for its first `explore_tasks`."""
        self.observation.learns, self.observation.explores_until = True, explore_tasks
        return self._state(observation=self.observation, **self._parts)

    def frozen(self) -> tuple[Struct, Observation]:
        """The state of a greedy run that changes nothing that was learned, and what it sees."""
        observation = self.observation.replace(learns=False, explores_until=0, rewards=0.0, q=0.0)
        return self._state(observation=observation, **self._parts), observation

    def trained(self) -> Trained:
        seen = np.array([self.observation.service, self.observation.seen], np.float64)
        arrays: dict[str, NDArray[Any]] = {"edges": self._edges.astype(np.int64), "seen": seen}
        if deep := self._parts.get("deep"):
            arrays |= {f"layer_{n}": each.copy() for n, each in enumerate(matrices(deep.net))}
        if tables := self._parts.get("tables"):
            table = tables.table
            arrays["keys"] = table.keys[: table.size].copy()
            arrays["values"] = table.values[: table.size].copy()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError(f"{self.policy.name} diverged. Lower placement.learning.step_size.")
        settings = self._settings.model_dump(include={"beta", "learning"})
        return Trained("placement", self.policy.name, settings, arrays)

    @classmethod
    def restored(cls, trained: Trained, site: Site) -> Self:
        try:
            settings = Placement.model_validate(trained.settings)
        except ValidationError:
            raise trained.damaged("settings") from None
        edges = trained.array("edges", (None,), np.int64)
        if trained.policy not in LEARNERS or len(edges) < 2 or edges[0] or min(np.diff(edges)) < 1:
            raise trained.damaged("policy")
        if edges[-1] != len(site.names):
            raise InputError(
                f"{trained.source}: was trained for {edges[-1]:,} machines, and this scenario has"
                f" {len(site.names):,}. A {trained.policy} policy fits one size of fleet: train again."
            )
        self = cls(trained.policy, site, settings, np.random.default_rng(0), edges)
        service, seen = trained.array("seen", (2,), np.float64).clip(0, 1e15).tolist()
        self.observation.service, self.observation.seen = service, int(seen)
        if deep := self._parts.get("deep"):
            for number, layer in enumerate(matrices(deep.net)):
                layer[:] = trained.array(f"layer_{number}", layer.shape, np.float32)
        if tables := self._parts.get("tables"):
            keys = trained.array("keys", (None,), np.int64)
            shape = (len(keys), tables.table.values.shape[1])
            restore(tables.table, keys, trained.array("values", shape, np.float32))
        return self

    @property
    def _state(self) -> Any:
        return {"q-table": Flat, "dqn": Dqn, "tlrl": Tlrl}[self.policy.name]

    def _new_tables(self, order: Ints) -> Tables:
        options, is_flat = self._settings.learning, self.policy.name == "q-table"
        firsts = self._edges[:-1]
        links = np.split(self._site.bandwidth[order], firsts[1:])
        return Tables(
            table=new_q_table(options.max_states, max(map(len, links))),
            groups=rows(
                Group,
                len(firsts),
                first=firsts,
                last=self._edges[1:],
                centre=firsts + [abs(each - each.mean()).argmin() for each in links],
                slots=np.add.reduceat(self._site.slots[order], firsts),
                row=UNSEEN,
            ),
            is_flat=is_flat,
            starts_at_reward=(options.table_start or ("zero" if is_flat else "reward")) == "reward",
            wait_bucket=options.wait_bucket,
            alpha=options.alpha,
            gamma=options.gamma,
        )
