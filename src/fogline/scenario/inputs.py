"""A scenario with its logs read, on one clock."""

from dataclasses import dataclass, replace

import numpy as np

from fogline.errors import InputError, quote, suggest
from fogline.scenario.city import build_city
from fogline.scenario.emergencies import Alarms, load_alarms
from fogline.scenario.needs import with_needs
from fogline.scenario.schema import Scenario
from fogline.scenario.sources import NO_DEVICE, Sources
from fogline.scenario.traces import load_workload
from fogline.scenario.workload import Workload
from fogline.tables.table import label_key


@dataclass(frozen=True)
class Inputs:
    scenario: Scenario
    workload: Workload | None
    alarms: Alarms | None


def read_inputs(scenario: Scenario) -> Inputs:
    """Where there are two logs, time starts with whichever begins first."""
    workload = None
    if scenario.tasks:
        workload = load_workload(scenario.tasks, bool(scenario.devices), bool(scenario.assets))
        workload = with_needs(scenario, workload)
    if workload and (duration := workload.tasks.duration):
        count = max(round(duration * workload.tasks.speedup * scenario.task_rate), 1)
        workload = replace(workload, count=count)
    alarms = (
        load_alarms(scenario, workload.devices if workload else ())
        if scenario.emergencies
        else None
    )
    if workload and alarms and workload.trace and alarms.logged:
        lag, speedup = alarms.origin - workload.origin, workload.tasks.speedup
        if abs(lag) > 1e9:  # over thirty years
            raise InputError(
                f"{scenario.name}: the tasks and the emergencies share one clock, but one log has"
                " dates and the other has seconds from its own start. Write both alike."
            )
        if workload.tasks.window:
            alarms = alarms.between(-lag, workload.span * speedup - lag, "tasks.window")
            lag = alarms.origin - workload.origin
        alarms = replace(alarms, offset=max(lag, 0.0))
        arrival = workload.trace["arrival"] + max(-lag, 0.0) / speedup
        workload = replace(
            workload,
            trace=workload.trace | {"arrival": arrival},
            origin=workload.origin + min(lag, 0.0),
        )
    elif alarms and alarms.logged and (window := alarms.section.window):
        key, starts = "emergencies.window", alarms.logged.start
        rows = window.rows(starts, alarms.origin, alarms.section.timezone, key)
        alarms = alarms.part(rows)
    return Inputs(scenario, workload and _with_sources(scenario, workload, alarms), alarms)


def _with_sources(scenario: Scenario, workload: Workload, alarms: Alarms | None) -> Workload:
    """Tasks are born on devices if the trace names the scenario's, or if some have `sends`."""
    trace, notes, sources = dict(workload.trace), workload.notes, None
    if scenario.devices:
        city = alarms.city if alarms else build_city(scenario, list(filter(None, workload.devices)))
        sources = Sources(scenario, city, alarms)
    if sources and workload.devices:
        numbers = sources.city.numbers()
        rows = np.array([numbers.get(label_key(name), NO_DEVICE) for name in workload.devices])
        unknown = [
            name for name, row in zip(workload.devices, rows, strict=True) if name and row < 0
        ]
        if unknown and (rows.max() >= 0 or not (scenario.lends or sources.are_sending.any())):
            raise InputError(
                f"{workload.tasks.file}: the device {quote(unknown[0])} is not among the scenario's."
                f" {suggest(unknown[0], numbers)}"
            )
        trace["device"] = rows[trace["device"]]
        if rows.max() < 0:
            del trace["device"]
            notes = notes + [
                f"The trace's devices, like {quote(name)}, are not the scenario's."
                for name in unknown[:1]
            ]
    if sources and not alarms and any(k.in_emergency is not None for k in workload.tasks.kinds):
        notes = [*notes, "There are no [emergencies], so `in_emergency` adds no task."]
    if sources and ("device" in trace or sources.are_sending.any()):
        columns = workload.kinds.columns | ({"deadline"} if alarms else set())
        kinds = replace(workload.kinds, columns=columns)
        return replace(workload, trace=trace, notes=notes, kinds=kinds, sources=sources)
    if sources and not scenario.lends:
        raise InputError(
            f"{scenario.name}: devices: they neither send tasks nor lend. Give some `sends`, or a"
            " `rate` and an [emergencies] table."
        )
    if any(kind.in_emergency is not None for kind in workload.tasks.kinds):
        notes = [*notes, "No device `sends` tasks, so `in_emergency` adds none."]
    return replace(workload, trace=trace, notes=notes)
