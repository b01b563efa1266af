"""The fleet's models, and what the placement core is told of them. It reads no clock and does no I/O."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from fogline.live.placing.members import MODEL_WAYS, Member, Way
from fogline.live.servers.apis import model_key
from fogline.live.servers.capacity import effective_sizes
from fogline.live.servers.paces import Pace, Runs, fit_speeds
from fogline.live.servers.server import Server, size_in
from fogline.live.servers.survey import MAX_MODELS, Inventory, name_in

_USUAL_SIZE = 4e9  # of a model whose machine does not say
_LOAD_RATE = 1e9  # bytes a second, until a load has been timed


@dataclass
class Model:
    name: str
    number: int  # as an asset
    size: float = 0.0
    load: float = 0.0  # the mean seconds, of about the last five
    loads: int = 0
    loading: dict[str, Any] = field(default_factory=dict)  # as its latest request had it

    def kind(self, is_embedding: bool) -> str:
        return f"{self.name} embeddings" if is_embedding else self.name

    def note_load(self, seconds: float) -> None:
        self.loads += 1
        self.load += (seconds - self.load) / min(self.loads, 5)


@dataclass(frozen=True)
class Shape:
    """What the core's tables are made from, so that a change of it makes them anew."""

    takers: list[list[bool]]  # for each model, and for each of `MODEL_WAYS`: which machines
    sizes: list[float]
    memory: list[float]
    slots: list[int]


class Catalogue:
    def __init__(self, kept: dict[str, Any]) -> None:
        """`kept` is what `stored` gave. A model keeps its number, whichever machines have it."""
        self.models = {key: Model(**each) for key, each in kept.get("models", {}).items()}
        self.paces = {
            kind: Pace(**each | {"runs": {name: Runs(**r) for name, r in each["runs"].items()}})
            for kind, each in kept.get("paces", {}).items()
        }
        self.servers: dict[Member, Server] = {}
        self.speeds: dict[str, dict[str, float]] = {}  # for each kind that has run, on each machine
        self._kept: dict[str, Any] = kept.get("servers", {})

    def stored(self) -> dict[str, Any]:
        servers = (each for each in self.servers.items() if each[1].is_surveyed)
        return {
            "models": {key: asdict(model) for key, model in self.models.items()},
            "paces": {kind: asdict(pace) for kind, pace in self.paces.items()},
            "servers": {m.name: server.stored() | {"url": m.url} for m, server in servers},
        }

    def follow(self, members: Sequence[Member]) -> None:
        """What is known of a machine stands for as long as it keeps its name and its `url`."""
        for member in members:
            if member.url and member not in self.servers:
                kept = self._kept.pop(member.name, None)
                self.servers[member] = Server(kept)
                if not kept or kept["url"] != member.url:
                    self.forget(member)
        self.servers = {member: self.servers[member] for member in members if member.url}

    def forget(self, member: Member) -> None:
        """Another machine has taken its name."""
        if member in self.servers:
            self.servers[member] = Server()
        for pace in self.paces.values():
            pace.runs.pop(member.name, None)

    def note_inventory(self, member: Member, inventory: Inventory) -> None:
        server = self.servers[member]
        for key, entry in inventory.models.items():
            if key not in self.models and len(self.models) < MAX_MODELS:
                self.models[key] = Model(name_in(entry).removesuffix(":latest"), len(self.models))
            if key in self.models:
                self.models[key].size = self.models[key].size or size_in(entry)
        if inventory.slots and (inventory.make != "vllm" or not server.is_surveyed):
            server.slots.proven = server.slots.given = inventory.slots
        server.inventory, server.is_surveyed = inventory, True

    def has(self, member: Member, key: str, way: Way) -> bool:
        """A machine that declares `kinds` is used only for the models among them."""
        server, only = self.servers.get(member), member.entry.kinds
        is_listed = server is not None and key in server.entries(way) and key in self.models
        return is_listed and (not only or key in map(model_key, only))

    def finds_slots(self, member: Member) -> bool:
        inventory = self.servers[member].inventory
        is_said = inventory.slots and inventory.make != "vllm"
        return not is_said and "slots" not in member.entry.model_fields_set

    def pace(self, model: Model, is_embedding: bool) -> Pace:
        kind = model.kind(is_embedding)
        return self.paces.get(kind) or self.paces.setdefault(kind, Pace(model.size or _USUAL_SIZE))

    def speed_for(self, member: Member, kind: str) -> float:
        return self.speeds.get(kind, {}).get(member.name, member.speed)

    def fit_speeds(self) -> None:
        members = [member for member, each in self.servers.items() if each.inventory.models]
        for model, load in zip(self.models.values(), self.loads(), strict=True):
            for kind in {model.kind(False), model.kind(True)} & self.paces.keys():
                self.paces[kind].load = load
        speeds, self.speeds = fit_speeds(self.paces, {m.name: m.declared_speed for m in members})
        for member in members:
            member.speed = speeds[member.name]

    def loads(self) -> list[float]:
        """Each model's seconds. One that is not yet timed goes by its size, against those that are."""
        timed = [model for model in self.models.values() if model.loads]
        seconds = sum(model.load for model in timed)
        rate = sum(m.size or _USUAL_SIZE for m in timed) / seconds if seconds else _LOAD_RATE
        swapped = {
            k for s in self.servers.values() if s.inventory.swaps for k in s.inventory.models
        }
        return [
            model.load if model.loads else (model.size or _USUAL_SIZE) / rate * (key in swapped)
            for key, model in self.models.items()
        ]

    def shape(self, members: Sequence[Member], now: float) -> Shape:
        takers = []
        for key in self.models:
            for way in MODEL_WAYS:
                having = [self.has(member, key, way) for member in members]
                willing = [
                    has and not self.servers[member].refuses(key, now)
                    for member, has in zip(members, having, strict=True)
                ]
                takers.append(willing if any(willing) else having)
        swapping = {
            member: (
                server.capacity,
                [key for key in server.inventory.models if key in self.models],
            )
            for member, server in self.servers.items()
            if server.inventory.swaps and server.inventory.models
        }
        sizes = {key: float(round(m.size or _USUAL_SIZE)) for key, m in self.models.items()}
        sizes = dict(effective_sizes(sizes, list(swapping.values())))
        memory = {m: each.memory(has, sizes, m.entry.memory) for m, (each, has) in swapping.items()}
        slots = {
            member: server.slots.given
            for member, server in self.servers.items()
            if "slots" not in member.entry.model_fields_set and server.inventory.models
        }
        return Shape(
            takers,
            list(sizes.values()),
            [memory.get(member, math.inf) for member in members],
            [slots.get(member, member.slots) for member in members],
        )

    def describe(self, member: Member) -> dict[str, Any]:
        """For a model server: each of its models, whether it is loaded, and its tokens a second."""
        if not ((server := self.servers.get(member)) and server.inventory.models):
            return {}

        def figures(key: str) -> dict[str, Any]:
            pace = self.paces.get(self.models[key].name)
            rate = 1 / pace.seconds_on(member.name) if pace and member.name in pace.runs else None
            return {"loaded": key in server.warm, "tokens_per_second": rate}

        keys = (key for key in server.inventory.models if key in self.models)
        return {"models": {self.models[key].name: figures(key) for key in keys}}

    def stretches(self, members: Sequence[Member]) -> Any:
        """As `Rooms` has them: a first row of ones, and then one for each model's two kinds."""
        table = np.ones((1 + 2 * len(self.models), len(members)))
        for model in self.models.values():
            for row, is_embedding in enumerate((False, True), 1 + 2 * model.number):
                if speeds := self.speeds.get(model.kind(is_embedding)):
                    table[row] = [m.speed / speeds.get(m.name, m.speed) for m in members]
        return table
