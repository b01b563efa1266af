"""A whole scenario: a placement half, a lending half, or both."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from fogline.errors import quote, suggest
from fogline.scenario.fields import KeyProblem, Section, check_distinct, is_served
from fogline.scenario.lending import (
    MAX_DEVICES,
    MAX_FRAGMENTS,
    Devices,
    Emergencies,
    Fragment,
    Lending,
)
from fogline.scenario.network.schema import MAX_LINKS, Link, Movement, Network
from fogline.scenario.network.siting import cells_of, check_movers, sited_devices, sited_machines
from fogline.scenario.network.topology import Topology, build_topology
from fogline.scenario.network.walks import check_walks
from fogline.scenario.placement import (
    MAX_MACHINES,
    MAX_RESTRICTED_KINDS,
    MAX_SLOTS,
    Assets,
    Machines,
    Outages,
    Placement,
)
from fogline.scenario.serving import Serve, name_of, without_secrets
from fogline.scenario.signals import Mqtt
from fogline.scenario.tasks import MAX_TASKS, Tasks
from fogline.scenario.workflows.schema import SOURCE
from fogline.tables.table import label_key

VERSION = 1


class Scenario(Section):
    version: int = VERSION
    machines: list[Machines] = Field(default=[])
    assets: list[Assets] = Field(default=[], max_length=100_000)
    placement: Placement = Field(default_factory=Placement)
    tasks: Tasks | None = None
    outages: Outages | None = None
    fragments: list[Fragment] = Field(default=[], max_length=MAX_FRAGMENTS)
    devices: list[Devices] = Field(default=[])
    lending: Lending = Field(default_factory=Lending)
    emergencies: Emergencies | None = None
    network: Network | None = None
    links: list[Link] = Field(default=[], max_length=MAX_LINKS)
    movement: Movement | None = None
    mqtt: Mqtt | None = None
    serve: Serve = Field(default_factory=Serve)

    _name: str = PrivateAttr("scenario")
    _document: dict[str, Any] = PrivateAttr(default_factory=dict)
    _folder: Path = PrivateAttr(Path())
    _topology: Topology | None = PrivateAttr(None)
    _is_star: bool = PrivateAttr(False)
    _cells: Any = PrivateAttr(None)

    @property
    def document(self) -> dict[str, Any]:
        """As it was written, with its overrides."""
        return self._document

    @property
    def shareable(self) -> dict[str, Any]:
        """The document as results carry it. It simulates alike."""
        return without_secrets(self._document)

    @property
    def folder(self) -> Path:
        """What the document's paths are relative to."""
        return self._folder

    @property
    def name(self) -> str:
        """The file or built-in that it came from, for messages and titles."""
        return self._name

    @property
    def topology(self) -> Topology | None:
        """Its locations and links, if it has a network or workflows."""
        return self._topology

    @property
    def has_network(self) -> bool:
        """Of its own, and not just the one location that workflows need."""
        return self._topology is not None and not self._is_star

    @property
    def cells(self) -> NDArray[np.int64]:
        """The locations to which moving devices attach."""
        return self._cells

    @property
    def lends(self) -> bool:
        """Whether it has a lending half to simulate."""
        return bool(self.emergencies) and any(each.has_uplink for each in self.devices)

    @property
    def task_rate(self) -> float:
        """Generated tasks a second: those of `tasks.rate`, and those that devices send of their own."""
        own = sum(each.sends.rate * each.how_many for each in self.devices)
        return (self.tasks.rate or 0.0 if self.tasks else 0.0) + own

    @property
    def all_fragments(self) -> list[Fragment]:
        """A scenario that names no fragment has one."""
        return self.fragments or [Fragment(name="fragment")]

    @model_validator(mode="before")
    @classmethod
    def _known_version(cls, given: Any) -> Any:
        if str(given.get("version", VERSION)) != str(VERSION):
            raise KeyProblem("version", f"this fogline reads version {VERSION}. Upgrade fogline.")
        return given

    @model_validator(mode="before")
    @classmethod
    def _name_machines(cls, given: Any) -> Any:
        """Where several entries have no name, those with a `url` go by that."""
        entries = given["machines"] if isinstance(given.get("machines"), list) else []
        unnamed = [each for each in entries if isinstance(each, dict) and "name" not in each]
        for each in unnamed if len(unnamed) > 1 else ():
            if isinstance(each.get("url"), str) and "{name}" not in each["url"]:
                each["name"] = name_of(each["url"])
        return given

    @model_validator(mode="after")
    def _has_whole_halves(self, info: ValidationInfo) -> Self:
        if (
            self.network
            or self.links
            or self.movement
            or any(e.at for e in (*self.machines, *self.devices))
        ):
            self._take_places(is_served(info))
        elif self.tasks and any(k.is_workflow for k in self.tasks.kinds) and not is_served(info):
            self._make_star(self.tasks)
        for number in (
            n for n, each in enumerate(self.assets) if each.size and not self.has_network
        ):
            raise KeyProblem(f"assets[{number}].size", "needs a network to cross. Add [[links]].")
        lends = self.fragments or self.devices or self.emergencies
        if self.machines or self.tasks or self.outages or self.assets or not lends:
            self._check_placement(is_served(info))
        if lends:
            self._check_lending(is_served(info))
        return self

    def _make_star(self, tasks: Tasks) -> None:
        """Workflows need a network. With none, all machines and devices are at one location."""
        self._is_star, devices = True, self.devices
        only_lend = all(each.has_uplink and not any(each.sends) for each in devices)
        if only_lend and not (devices and tasks.file):
            devices = [*devices, Devices.model_validate({"name": SOURCE, "sends": 1})]
        for key, entries in (("machines", self.machines), ("devices", devices)):
            vars(self)[key] = [each.model_copy(update={"at": SOURCE}) for each in entries]
        self._take_places(False)

    def _take_places(self, is_live: bool) -> None:
        """Read the network, and put each machine and device in it."""
        movement, lone = (
            self.movement,
            [each.at for each in (*self.machines, *self.devices) if each.at],
        )
        topology = self._topology = build_topology(self.network or Network(), self.links, lone)
        if not topology.names:
            raise KeyProblem("network", "has no locations. Add [[links]], or give a `file`.")
        if self.placement.link == "reserved":
            raise KeyProblem(
                "placement.link", "cannot be reserved in a network, or for workflows. Remove it."
            )
        vars(self)["machines"] = sited_machines(topology, self.machines)
        if self.tasks and not is_live:
            vars(self)["devices"] = sited_devices(topology, self.devices, movement)
        used = [
            topology.find("at", each.at)[0] for each in (*self.machines, *self.devices) if each.at
        ]
        for number, each in enumerate(self.assets):
            used += topology.find(f"assets[{number}].from", each.origin)[:1] if each.origin else []
        if movement and not is_live:
            check_movers(movement, self.devices)
        self._cells = cells_of(topology, movement, self.devices)
        if movement:
            check_walks(movement, topology, self._cells)
        topology.check_joined([*used, *self._cells.tolist()] or [0])

    def _check_placement(self, is_live: bool) -> None:
        count = sum(group.how_many for group in self.machines)
        if not count and not is_live:
            raise KeyProblem("machines", "there are none. Add a [[machines]] table.")
        if self.tasks is None and not is_live:
            raise KeyProblem("tasks", "is missing. Add a [tasks] table with a `file` or a `rate`.")
        check_distinct("assets", ([each.name] if each.name else [] for each in self.assets))
        sped = {label_key(kind) for each in self.machines for kind in each.speed_for}
        _check_limit("machines", len(sped), "kinds in `speed_for`", MAX_RESTRICTED_KINDS)
        if self.tasks and not is_live:
            self._check_source(self.tasks)
        kinds = {kind for group in self.machines for kind in group.kinds or ()}
        _check_limit("machines", count, "machines", MAX_MACHINES)
        _check_limit(
            "machines", sum(m.how_many * m.slots for m in self.machines), "slots", MAX_SLOTS
        )
        _check_limit("machines", len(kinds), "named kinds", MAX_RESTRICTED_KINDS)
        check_distinct("machines", (group.names for group in self.machines))

    def _check_source(self, tasks: Tasks) -> None:
        for number, each in enumerate(self.devices):
            if each.sends.rate and tasks.file:
                raise KeyProblem(
                    f"devices[{number}].sends", "is a rate, but tasks come from `file`."
                )
            if each.sends.weight and self.task_rate and not tasks.rate:
                problem = 'is a share of tasks.rate, which is missing. Give a rate, like "2/min".'
                raise KeyProblem(f"devices[{number}].sends", problem)
        if not (tasks.file or self.task_rate):
            raise KeyProblem(
                "tasks", 'give a trace as `file`, or a `rate` such as "1/s" to generate tasks.'
            )
        if tasks.bursts and tasks.bursts.every * self.task_rate < 0.05:
            raise KeyProblem(
                "tasks.bursts.every", "is far shorter than the time between two tasks."
            )
        if tasks.duration:
            count = round(tasks.duration * tasks.speedup * self.task_rate)
            _check_limit("tasks.duration", count, "tasks", MAX_TASKS)

    def _check_lending(self, is_live: bool) -> None:
        if not self.devices:
            raise KeyProblem("devices", "there are none. Add a [[devices]] table.")
        for n, each in enumerate(self.devices if self.tasks is None and not self.machines else ()):
            if not each.has_uplink:
                raise KeyProblem(f"devices[{n}].rate", "is missing.")
        if self.emergencies is None and self.tasks is None and not is_live:
            hint = "Add an [emergencies] table with a `file` or a `rate`."
            raise KeyProblem("emergencies", f"is missing. {hint}")
        _check_limit("devices", sum(each.how_many for each in self.devices), "devices", MAX_DEVICES)
        check_distinct("fragments", ([each.name] for each in self.fragments))
        check_distinct("devices", (each.names for each in self.devices))
        known = {label_key(each.name): each.name for each in self.all_fragments}
        named = [
            (f"devices[{n}].fragment", each.fragment)
            for n, each in enumerate(self.devices)
            if each.has_uplink or each.fragment
        ]
        for n, fragment in enumerate(self.fragments):
            named += [(f"fragments[{n}].neighbours", name) for name in fragment.neighbours]
        for key, name in named:
            if name is None and len(known) > 1:
                raise KeyProblem(key, "is missing, and there is more than one fragment.")
            if name is not None and label_key(name) not in known:
                raise KeyProblem(
                    key, f"{quote(name)} is not a fragment. {suggest(name, known.values())}"
                )
        for n, devices in enumerate(self.devices):
            logs = (self.emergencies or self.tasks, self.movement)
            if devices.match and not any(each and each.file for each in logs):
                raise KeyProblem(
                    f"devices[{n}].match", "needs a log that names devices, but there is no `file`."
                )
        alarms, tasks = self.emergencies, self.tasks
        if alarms and alarms.file and tasks and tasks.file:
            for key in ("speedup", "window"):
                if getattr(alarms, key) not in (None, getattr(tasks, key)):
                    problem = f"two logs share one. Set tasks.{key} alone."
                    raise KeyProblem(f"emergencies.{key}", problem)


def _check_limit(key: str, found: int, what: str, most: int) -> None:
    if found > most:
        raise KeyProblem(key, f"{found:,} {what} are past the limit of {most:,}.")
