"""Starting the halves that a scenario has, and joining them."""

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from typing import Any

from fastapi import HTTPException

from fogline.compiled.functions import on_compiling
from fogline.errors import InputError, quote, suggest
from fogline.files import noting_inputs
from fogline.live.lending.running import Connections, connected
from fogline.live.lending.runtime import Lending
from fogline.live.placing.members import Way
from fogline.live.placing.runtime import Placing
from fogline.live.service.admission import Admission
from fogline.live.service.functions import load_functions
from fogline.live.state import State, replaced_in
from fogline.scenario.loading import Source, load_scenario
from fogline.scenario.schema import Scenario
from fogline.study.entrants import Entrant, Named, entrants
from fogline.study.jobs import say_compiling
from fogline.tables.table import label_key

_NEED_RESTART = ("machines", "placement", "tasks", "serve", "mqtt")


@dataclass(frozen=True)
class Options:
    scenario: Source = None
    policies: Sequence[Named] = ()
    changes: Mapping[str, Any] = field(default_factory=dict)
    state: str | os.PathLike[str] | None = None
    fragment: str | None = None
    token: str | None = None
    dry_run: bool = False


@dataclass
class Parts:
    options: Options
    scenario: Scenario
    state: State
    policies: dict[str, Entrant]
    functions: dict[str, Callable[[bytes], Any]] = field(default_factory=dict)
    admission: Admission | None = None
    lending: Lending | None = None
    connections: Connections = field(default_factory=Connections)
    name: str = ""  # for the dashboard, in place of the scenario's
    note: str = ""

    def reload(self) -> None:
        """Read the scenario again. If it is bad, nothing changes."""
        scenario = load_scenario(self.options.scenario, self.options.changes, live=True)
        for key in _NEED_RESTART:
            if scenario.document.get(key) != self.scenario.document.get(key):
                raise InputError(f"{scenario.name}: {key}: a change here needs a restart.")
        if _lends(scenario) != bool(self.lending):
            raise InputError(
                f"{scenario.name}: devices: adding or removing them all needs a restart."
            )
        if self.lending:
            self.lending.reload(scenario)
        self.scenario = scenario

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


@asynccontextmanager
async def running(options: Options, port: int, connections: int) -> AsyncIterator[Parts]:
    """`connections` is how many clients the process has files for."""
    with noting_inputs(replaced_in(None if options.dry_run else options.state)):
        scenario = load_scenario(options.scenario, options.changes, live=True)
    functions = load_functions(scenario)
    uses_dask = bool(functions or scenario.serve.scheduler)
    halves = ["placement"] * bool(scenario.machines or uses_dask) + ["lending"] * _lends(scenario)
    if not halves:
        raise InputError(f"{scenario.name}: has nothing to serve. Add [[machines]] or [[devices]].")
    if options.fragment and not _lends(scenario):
        raise InputError(f"{scenario.name}: has no fragments.")
    policies = {}
    for half, named in entrants(options.policies, halves).items():
        if len(named) > 1:
            raise InputError(f"Name one {half} policy, or a pair like lowest-first+hybrid.")
        (policies[half],) = named or entrants(["adaptive"], [half])[half]
    async with AsyncExitStack() as stack:
        state = stack.enter_context(closing(State(None if options.dry_run else options.state)))
        starting = stack.enter_context(ExitStack())
        starting.enter_context(on_compiling(say_compiling))
        starting.enter_context(state.restoring())
        parts = Parts(options, scenario, state, policies, functions)
        if "lending" in policies:
            parts.lending = Lending(
                scenario, options.fragment, policies["lending"], state, options.dry_run
            )
            parts.connections = await stack.enter_async_context(
                connected(parts.lending, port, options.token, options.dry_run)
            )
        if "placement" in policies:
            placing = Placing(scenario, policies["placement"], state, options.dry_run)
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
