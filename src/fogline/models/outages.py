"""Machines that fail, are noticed to have failed, and come back, at times that are drawn beforehand."""

import numpy as np

from fogline.compiled.functions import Hook
from fogline.compiled.structs import Rows, Struct
from fogline.models.base import Model
from fogline.scenario.outages import OutageEvent


class Outages(Struct):
    events: Rows[OutageEvent]
    played: int = 0


def _handle(model: Model, outages: Outages, what: int, now: float, ticket: int) -> int:
    """It has no tasks, so it only fires, and gives the number of its event."""
    outages.played += 1
    is_last = outages.played == len(outages.events)
    model.next_time = np.inf if is_last else outages.events[outages.played].time
    return outages.played - 1


HOOK = Hook(_handle)
