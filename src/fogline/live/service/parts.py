"""Starting the halves that a scenario has, and joining them."""

import logging
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from typing import Any

from fastapi import HTTPException

from fogline.compiled.functions import on_compiling
from fogline.errors import InputError, quote, suggest
from fogline.files import noting_inputs
from fogline.live.lending.running import Connections, connected
from fogline.live.lending.runtime import Lending
from fogline.live.placing.members import Member, Way
from fogline.live.placing.runtime import Placing
from fogline.live.service.admission import Admission
from fogline.live.service.functions import Runnable, load_functions
from fogline.live.state import State, replaced_in
from fogline.scenario.loading import Source, load_scenario
from fogline.scenario.schema import Scenario
from fogline.study.entrants import Entrant, Named, entrants
from fogline.study.jobs import say_compiling
from fogline.tables.table import label_key

NO_NETWORK = "has a network, which only the simulator uses. Live, each machine's link is measured"
_NEED_RESTART = ("placement", "tasks", "serve", "mqtt")


@dataclass(frozen=True)
class Options:
    scenario: Source = None
    policies: Sequence[Named] = ()
    changes: Mapping[str, Any] = field(default_factory=dict)
    state: str | os.PathLike[str] | None = None
    fragment: str | None = None
    token: str | None = None
    dry_run: bool = False
    machines: Sequence[Mapping[str, Any]] = ()  # entries to add to the scenario's
    client_token: str | None = None
    keys: dict[str, str] = field(
        default_factory=dict, repr=False
    )  # variables that hold machines' keys

    def load(self, added: Sequence[Mapping[str, Any]] = ()) -> Scenario:
        """`added` are the machines that calls have added. A declared one of the same name comes first."""
        source = {} if self.scenario is None and self.machines else self.scenario
        scenario = load_scenario(source, self.changes, True, self.machines)
        names = {label_key(name) for entry in scenario.machines for name in entry.names}
        if added := [entry for entry in added if label_key(entry["name"]) not in names]:
            scenario = load_scenario(source, self.changes, True, [*self.machines, *added])
        return scenario


@dataclass
class Parts:
    options: Options
    scenario: Scenario
    state: State
    policies: dict[str, Entrant]
    functions: dict[str, Runnable] = field(default_factory=dict)
    admission: Admission | None = None
    lending: Lending | None = None
    connections: Connections = field(default_factory=Connections)
    name: str = ""  # for the dashboard, in place of the scenario's
    note: str = ""

    def reload(self) -> None:
        """Read the scenario again. If it is bad, nothing changes."""
        scenario = self.options.load(list(self.state.all("added").values()))
        for key in _NEED_RESTART:
            if scenario.document.get(key) != self.scenario.document.get(key):
                raise InputError(f"{scenario.name}: {key}: a change here needs a restart.")
        if _lends(scenario) != bool(self.lending):
            raise InputError(
                f"{scenario.name}: devices: adding or removing them all needs a restart."
            )
        if scenario.machines and not self.admission:
            raise InputError(f"{scenario.name}: machines: adding the first needs a restart.")
        placing = self.admission and self.admission.placing
        wanted = placing.membership.planned(scenario, placing.uses_dask) if placing else {}
        if self.lending:
            self.lending.reload(scenario)
        if placing:
            placing.membership.change(wanted)
        self.scenario = scenario

    def add_machine(self, entry: dict[str, Any]) -> None:
        assert self.admission is not None
        placing, added = self.admission.placing, load_scenario({"machines": [entry]}, live=True)
        placing.membership.add(added)
        self.state.put("added", label_key(entry["name"]), entry)

    def remove_machine(self, member: Member) -> None:
        assert self.admission is not None
        self.admission.placing.membership.remove(member)
        self.state.put("added", label_key(member.name), None)

    def deadline_of(self, device: str) -> float | None:
        """A task from a device in an emergency is urgent."""
        assert self.lending is not None
        if (key := label_key(device)) not in self.lending.roster.numbers:
            raise HTTPException(
                404,
                f"{quote(device)} is not a device here. {suggest(device, self.lending.roster.numbers)}",
            )
        roster = self.lending.roster
        return roster.rules.deadline if key in roster.open else None


def _lends(scenario: Scenario) -> bool:
    return any(entry.has_uplink for entry in scenario.devices)


def prepare(options: Options, scenario: Scenario) -> tuple[dict[str, Any], dict[str, Entrant]]:
    """The scenario's functions, and a policy for each half that it has."""
    functions = load_functions(scenario)
    places = bool(scenario.machines or functions or scenario.serve.scheduler)
    halves = ["placement"] * places + ["lending"] * _lends(scenario)
    if not halves:
        raise InputError(f"{scenario.name}: has nothing to serve. Add [[machines]] or [[devices]].")
    if options.fragment and not _lends(scenario):
        raise InputError(f"{scenario.name}: has no fragments.")
    policies = {}
    for half, named in entrants(options.policies, halves).items():
        if len(named) > 1:
            raise InputError(f"Name one {half} policy, or a pair like lowest-first+hybrid.")
        (policies[half],) = named or entrants(["adaptive"], [half])[half]
    return functions, policies


@asynccontextmanager
async def running(options: Options, port: int, connections: int) -> AsyncIterator[Parts]:
    """`connections` is how many clients the process has files for."""
    with noting_inputs(replaced_in(None if options.dry_run else options.state)):
        scenario = options.load()
    functions, policies = prepare(options, scenario)
    if scenario.topology:
        logging.getLogger("fogline").info(f"{scenario.name} {NO_NETWORK}.")
    uses_dask = bool(functions or scenario.serve.scheduler)
    async with AsyncExitStack() as stack:
        state = stack.enter_context(closing(State(None if options.dry_run else options.state)))
        starting = stack.enter_context(ExitStack())
        starting.enter_context(on_compiling(say_compiling))
        starting.enter_context(state.restoring())
        if added := list(state.all("added").values()):
            scenario = options.load(added)
        parts = Parts(options, scenario, state, policies, functions)
        if "lending" in policies:
            parts.lending = Lending(
                scenario, options.fragment, policies["lending"], state, options.dry_run
            )
            parts.connections = await stack.enter_async_context(
                connected(parts.lending, port, options.token, options.dry_run)
            )
        if "placement" in policies:
            placing = Placing(scenario, policies["placement"], state, options.dry_run, options.keys)
            await stack.enter_async_context(placing.running(uses_dask))
            parts.admission = Admission(
                placing, parts.deadline_of if parts.lending else None, connections
            )
            placing.dispatcher.background.start(parts.admission.expire())
            if parts.lending and (kind := scenario.serve.wake_for) is not None:
                way = Way.FORWARD if placing.placer.could_take(Way.FORWARD, kind) else Way.ADVICE
                way = Way.DASK if label_key(kind) in functions else way
                parts.lending.on_alarm.append(lambda: placing.dispatcher.power.expect(way, kind))
        starting.close()
        yield parts
