"""A scenario with its logs read, on one clock."""

from dataclasses import dataclass, replace

from fogline.errors import InputError
from fogline.scenario.emergencies import Alarms, load_alarms
from fogline.scenario.schema import Scenario
from fogline.scenario.workload import Workload, load_workload


@dataclass(frozen=True)
class Inputs:
    scenario: Scenario
    workload: Workload | None
    alarms: Alarms | None


def read_inputs(scenario: Scenario) -> Inputs:
    """Where there are two logs, time starts with whichever begins first."""
    workload = load_workload(scenario.tasks) if scenario.tasks else None
    alarms = load_alarms(scenario) if scenario.emergencies else None
    if workload and alarms and workload.trace and alarms.logged:
        lag, speedup = alarms.origin - workload.origin, workload.tasks.speedup
        if abs(lag) > 1e9:  # over thirty years
            raise InputError(
                f"{scenario.name}: the tasks and the emergencies share one clock, but one log has"
                " dates and the other has seconds from its own start. Write both alike."
            )
        alarms = replace(alarms, offset=max(lag, 0.0))
        arrival = workload.trace["arrival"] + max(-lag, 0.0) / speedup
        workload = replace(
            workload,
            trace=workload.trace | {"arrival": arrival},
            origin=workload.origin + min(lag, 0.0),
        )
    return Inputs(scenario, workload, alarms)
