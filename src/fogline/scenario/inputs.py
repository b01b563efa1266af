"""A scenario with its logs read, on one clock."""

from dataclasses import dataclass, replace

import numpy as np

from fogline.errors import InputError, quote, suggest
from fogline.scenario.city import build_city
from fogline.scenario.emergencies import Alarms, load_alarms
from fogline.scenario.needs import with_needs
from fogline.scenario.network.tracks import TrackLog, read_tracks
from fogline.scenario.network.whereabouts import find_whereabouts, logged_names
from fogline.scenario.schema import Scenario
from fogline.scenario.sources import NO_DEVICE, Sources
from fogline.scenario.traces import load_workload
from fogline.scenario.workflows.reading import with_workflows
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
        has_devices = bool(scenario.document.get("devices") or scenario.has_network)
        workload = load_workload(scenario.tasks, has_devices, bool(scenario.assets))
        workload = with_needs(scenario, with_workflows(scenario, workload))
    if workload and (duration := workload.tasks.duration):
        count = max(round(duration * workload.tasks.speedup * scenario.task_rate), 1)
        workload = replace(workload, count=count)
    tracks, named = None, list(filter(None, workload.devices if workload else ()))
    if scenario.movement and scenario.movement.file and scenario.topology:
        tracks = read_tracks(scenario.movement, scenario.topology, scenario.cells)
        named = list(
            {label_key(name): name for name in (*named, *logged_names(scenario, tracks))}.values()
        )
    alarms = load_alarms(scenario, named) if scenario.emergencies else None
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
    workload = workload and _with_sources(scenario, workload, alarms, named)
    if workload and scenario.topology:
        workload = _with_whereabouts(scenario, workload, tracks)
    return Inputs(scenario, workload, alarms)


def _with_whereabouts(scenario: Scenario, workload: Workload, log: TrackLog | None) -> Workload:
    assert scenario.topology is not None
    sources, device = workload.sources, workload.trace.get("device")
    has_no_source = sources is None or (
        not sources.figure("sends.weight").any()
        and (
            bool(workload.tasks.rate)
            or bool(workload.trace and (device is None or device.min() < 0))
        )
    )
    if has_no_source and device is not None and device.max() >= 0:
        raise InputError(
            f"{workload.tasks.file}: task {int(device.argmin()):,} (from 0, in the order of arrival) has"
            " no device. In a network each is born on one. Fill it in, or give some devices `sends`."
        )
    if sources is None or has_no_source:
        raise InputError(
            f"{scenario.name}: in a network each task is born on a device. Give some devices `sends`."
        )
    are_senders = sources.are_sending
    if device is not None:
        are_senders = np.isin(np.arange(len(are_senders)), device) | (
            are_senders & (device.min() < 0)
        )
    zero = log.origin + log.tracks.time.min() if log else 0.0
    starts_late = log and zero > np.ptp(log.tracks.time) and not all(e.at for e in scenario.devices)
    if workload.trace or not starts_late:
        zero = workload.zero_of(zero)
    found = find_whereabouts(scenario, sources.city, are_senders, log, zero, workload.tasks.speedup)
    sources, notes = replace(sources, whereabouts=found), scenario.topology.notes
    if sources.may_be_absent and "count" in workload.tasks.model_fields_set:
        notes = [
            *notes,
            "Devices that have yet to appear, or have left, make none of `tasks.count`.",
        ]
    return replace(
        workload,
        sources=sources,
        notes=workload.notes + notes + (log.notes if log else []),
        readings=workload.readings + scenario.topology.readings + ([log.reading] if log else []),
    )


def _with_sources(
    scenario: Scenario, workload: Workload, alarms: Alarms | None, named: list[str]
) -> Workload:
    """Tasks are born on devices if the trace names the scenario's, or if some have `sends`."""
    trace, notes, sources = dict(workload.trace), workload.notes, None
    if scenario.devices:
        city = alarms.city if alarms else build_city(scenario, named)
        sources = Sources(scenario, city, alarms)
    if sources and workload.devices:
        numbers = sources.city.numbers()
        rows = np.array([numbers.get(label_key(name), NO_DEVICE) for name in workload.devices])
        unknown = [
            name for name, row in zip(workload.devices, rows, strict=True) if name and row < 0
        ]
        if unknown and (
            rows.max() >= 0
            or scenario.topology
            or not (scenario.lends or sources.are_sending.any())
        ):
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
