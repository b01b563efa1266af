"""The rates of devices' uplinks, which a lending run sets and a placement run then follows."""

from typing import Any

import numpy as np

from fogline.lending.policies.base import HEURISTICS
from fogline.lending.simulation import Simulation
from fogline.scenario.merging import Events
from fogline.scenario.workload import Workload

_AFTERWARDS = 3600.0  # seconds after the last task is born, for which capacities go on changing


def horizon(workload: Workload, seed: int) -> float:
    """Until when a lending run must follow its capacities."""
    assert workload.sources is not None
    return workload.end_of(seed) + _AFTERWARDS if any(workload.sources.city.capacity) else 0.0


def unlent_rates(workload: Workload, seed: int) -> Any:
    """The log of rates where nothing is lent, or None if no device has a share of an uplink."""
    if not (workload.sources and workload.sources.figure("has_uplink").any()):
        return None
    events, rng = Events.none().prolonged(horizon(workload, seed)), np.random.default_rng(0)
    return Simulation(workload.sources.city, events, HEURISTICS["none"], None, rng, True).run().log
