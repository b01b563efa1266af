"""When each machine's slots are taken, in a plan that is being made. A step may go into a gap."""

import numpy as np

from fogline.compiled.functions import helper
from fogline.compiled.structs import Ints, Row, Rows, Small, Struct, rows
from fogline.placement.fleet import NONE, Fleet
from fogline.placement.forecast import slot_end, upload_from
from fogline.workflows import Workflows


class Lane(Row):
    """A slot."""

    free_at: float
    gap: Small  # its latest
    step: Small  # scratch space


class Gap(Row):
    start: float
    end: float
    earlier: Small


class _Machine(Row):
    opens_at: float
    lanes: Small  # how many are in use


class Calendar(Struct):
    lanes: Rows[Lane]
    gaps: Rows[Gap]
    machines: Rows[_Machine]
    gap_count: int = 0
    shortest: float = 0.0  # of the steps to come. No shorter gap is kept
    lane: int = 0  # where the latest fit was found
    gap: int = 0


def new_calendar(slots: Ints, steps: int) -> Calendar:
    return Calendar(
        lanes=rows(Lane, int(slots.sum())),
        gaps=rows(Gap, steps),
        machines=rows(_Machine, len(slots)),
    )


@helper
def clear(calendar: Calendar, fleet: Fleet, workflows: Workflows) -> None:
    """To the tasks that hold slots now, and each machine's backlog."""
    calendar.gap_count = 0
    for machine in range(len(fleet.slots)):
        own, first = calendar.machines[machine], fleet.machines[machine].first_slot
        backlog = workflows.venues[machine].backlog
        own.opens_at, own.lanes = upload_from(fleet, machine, False) + backlog, 0
        for slot in range(first, first + fleet.slots[machine] * (fleet.tasks[machine] > 0)):
            if fleet.holder[slot] != NONE:
                lane, own.lanes = calendar.lanes[first + own.lanes], own.lanes + 1
                lane.free_at, lane.gap, lane.step = slot_end(fleet, slot) + backlog, NONE, NONE


@helper
def fit(
    calendar: Calendar, fleet: Fleet, machine: int, ready: float, seconds: float, inserts: bool
) -> float:
    """The earliest start on a machine."""
    own, first, start = calendar.machines[machine], fleet.machines[machine].first_slot, np.inf
    for number in range(first, first + own.lanes):
        lane = calendar.lanes[number]
        if max(lane.free_at, ready) < start:
            start, calendar.lane, calendar.gap = max(lane.free_at, ready), number, NONE
        at = lane.gap if inserts else NONE
        while at != NONE and calendar.gaps[at].end >= ready + seconds:
            gap = calendar.gaps[at]
            if max(gap.start, ready) < start and gap.start + seconds <= gap.end:
                start, calendar.lane, calendar.gap = max(gap.start, ready), number, at
            at = gap.earlier
        if start == ready:
            return start
    if own.lanes < fleet.slots[machine] and max(own.opens_at, ready) < start:
        start, calendar.lane, calendar.gap = max(own.opens_at, ready), first + own.lanes, NONE
    return start


@helper
def book(calendar: Calendar, fleet: Fleet, machine: int, start: float, end: float) -> None:
    """Where the latest fit was found."""
    own, lane = calendar.machines[machine], calendar.lanes[calendar.lane]
    if calendar.lane == fleet.machines[machine].first_slot + own.lanes:
        own.lanes, lane.free_at, lane.gap, lane.step = own.lanes + 1, own.opens_at, NONE, NONE
    if calendar.gap == NONE:
        lane.gap, lane.free_at = _with_gap(calendar, lane.gap, lane.free_at, start), end
        return
    gap = calendar.gaps[calendar.gap]
    gap.earlier, gap.start = _with_gap(calendar, gap.earlier, gap.start, start), end
    if gap.end - end <= calendar.shortest * 0.999 and gap.earlier != NONE:
        earlier = calendar.gaps[gap.earlier]
        gap.start, gap.end, gap.earlier = earlier.start, earlier.end, earlier.earlier


@helper
def _with_gap(calendar: Calendar, earlier: int, start: float, end: float) -> int:
    """Gives the latest of a list of gaps, after one more if that could hold any step."""
    if end - start <= calendar.shortest * 0.999:
        return earlier
    gap, calendar.gap_count = calendar.gaps[calendar.gap_count], calendar.gap_count + 1
    gap.start, gap.end, gap.earlier = start, end, earlier
    return calendar.gap_count - 1
