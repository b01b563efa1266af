"""The rows that kinds of task have in the core's tables, and the site that a live fleet is to the core.

A kind that a client names has a row for each way, since the machines that may take it differ. After all
of those each model has four: for text and for embeddings, through each API.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from fogline.live.placing.members import MODEL_WAYS, Member, Way
from fogline.live.placing.step_figures import key_of_step
from fogline.live.servers.catalogue import Catalogue, Shape
from fogline.scenario.kinds import Kinds
from fogline.scenario.placement import Placement
from fogline.scenario.schema import Scenario
from fogline.scenario.site import Rooms, Site
from fogline.scenario.tasks import Tasks
from fogline.scenario.workflows.reading import is_pinned_to
from fogline.tables.table import label_key

MAX_KINDS = 1_000  # besides the declared; any more share one estimate
WAYS = (Way.ADVICE, Way.DASK, Way.FORWARD)
key_of = lru_cache(4096)(label_key)
_PLACES = {way: number for ways in (WAYS, MODEL_WAYS) for number, way in enumerate(ways)}


class KindRows:
    def __init__(self, scenario: Scenario, known: Sequence[str]) -> None:
        """`known` are the keys of the kinds that were seen before."""
        self._tasks = tasks = scenario.tasks or Tasks.model_construct()
        names = {key_of(kind.name): kind.name for kind in tasks.kinds}
        taken = {key_of(kind) for entry in scenario.machines for kind in entry.kinds or ()}
        self._steps = {
            key_of(key_of_step(k.name, step.name)): (k, step)
            for k in tasks.kinds
            for step in k.steps
        }
        self._workflows = {
            key_of(kind.name) for kind in tasks.kinds if any(s.function for s in kind.steps)
        }
        self.declared = names.keys() | taken | self._steps.keys()
        self._room = len(self.declared) + MAX_KINDS
        spare = ["\0"] * (self._room + 1 - len(names))
        self.kinds = self._named = Kinds.declared(
            tasks, [x for x in (*names.values(), *spare) for _ in WAYS]
        )
        self.numbers = {key: number for number, key in enumerate(names)}
        self._models: dict[str, int] = {}  # the first row of each of their kinds
        for key in (*sorted(taken), *known):
            self.first_row(key)

    def first_row(self, key: str) -> int:
        if len(self.numbers) < self._room:
            return len(WAYS) * self.numbers.setdefault(key, len(self.numbers))
        return len(WAYS) * self.numbers.get(key, self._room)

    def row(self, way: Way, kind: str) -> int:
        first = self._models[kind] if way in MODEL_WAYS else self.first_row(key_of(kind))
        return first + _PLACES[way]

    def site(
        self, members: Sequence[Member], settings: Placement, catalogue: Catalogue, shape: Shape
    ) -> Site:
        def column(name: str) -> Any:
            return np.array([getattr(member, name) for member in members])

        takes = [member.entry.kinds and set(map(key_of, member.entry.kinds)) for member in members]
        only = sorted(self._workflows.union(self._steps, *filter(None, takes)))
        self.declared |= set(only)
        every = [
            [
                m.serves(way) and self._takes(m, own, key)
                for m, own in zip(members, takes, strict=True)
            ]
            for key in (*only, None)
            for way in WAYS
        ]
        pools, pool = np.unique(np.array(every + shape.takers), axis=0, return_inverse=True)
        named, of_models = pool[: len(every)].reshape(-1, len(WAYS)), pool[len(every) :]
        pool_of = np.tile(named[-1], (self._room + 1, 1))
        for key, of_ways in zip(only, named, strict=False):
            pool_of[self.first_row(key) // len(WAYS)] = of_ways
        of_models = of_models.reshape(-1, len(MODEL_WAYS)).repeat(2, axis=0)
        self._add_models(catalogue)
        return Site(
            names=[member.name for member in members],
            slots=np.array(shape.slots, np.int64),
            **{
                name: column(name).astype(float)
                for name in ("speed", "bandwidth", "boot", "latency")
            },
            idle_timeout=np.where(column("is_always_on"), np.inf, settings.idle_timeout),
            drops=False,
            reserved=settings.link == "reserved",
            kinds=self.kinds,
            pool_of=np.append(pool_of, of_models).astype(np.int64),
            pools=pools,
            rooms=self._rooms(members, settings, catalogue, shape) if catalogue.models else None,
        )

    def _takes(self, member: Member, named: Any, key: str | None) -> bool:
        """`named` are the keys of the kinds that it takes, if it names any. A step has its kind's too."""
        if key not in self._steps:
            return not named or key in named or key in self._workflows
        kind, step = self._steps[key]
        is_named = not named or not named.isdisjoint(map(key_of, (kind.name, step.name)))
        return is_named and (not step.pin or is_pinned_to(step.pin, member.name, member.entry))

    def _add_models(self, catalogue: Catalogue) -> None:
        names = [model.kind(each) for model in catalogue.models.values() for each in (False, True)]
        first, added = (
            len(self._named.names),
            Kinds.declared(self._tasks, [x for x in names for _ in MODEL_WAYS]),
        )
        self._models = {name: first + len(MODEL_WAYS) * n for n, name in enumerate(names)}
        columns = ("names", "sizes", "runtimes", "result_sizes", "deadlines")
        self.kinds = replace(
            self._named, **{c: getattr(self._named, c) + getattr(added, c) for c in columns}
        )

    def _rooms(
        self, members: Sequence[Member], settings: Placement, catalogue: Catalogue, shape: Shape
    ) -> Rooms:
        rows = np.arange(1, len(self._models) + 1).repeat(len(MODEL_WAYS))
        return Rooms(
            memory=np.array(shape.memory),
            max_waiting=np.full(len(members), np.inf),
            is_shared=np.zeros(len(members), bool),
            stretches=catalogue.stretches(members),
            stretch_of=np.append(np.zeros(len(self._named.names), np.int64), rows),
            max_passed_over=settings.max_passed_over,
            sizes=np.array(shape.sizes),
            loads=np.array(catalogue.loads()),
            slot_steps=np.ones(1),
            memory_steps=np.zeros(1),
        )
