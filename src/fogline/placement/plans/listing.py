"""List scheduling: a workflow's steps are taken one by one, and each goes where it would end first.

With its weights at zero a `Lister` takes every transfer to have its route to itself, as HEFT does.
"""

import numpy as np

from fogline.compiled.functions import helper, routine, widened
from fogline.compiled.heaps import meld
from fogline.placement.fleet import NONE, Fleet
from fogline.placement.plans.calendar import book, clear, fit
from fogline.placement.plans.lister import Lister, list_from, maker_of
from fogline.placement.plans.times import (
    between,
    duration,
    may_run,
)
from fogline.workflows import ENDED, Step, Workflows, is_result


@routine
def start_afresh(lister: Lister, fleet: Fleet, workflows: Workflows) -> None:
    """The other runs that are considered keep their plans, put off by as much as they are late."""
    calendar, run = lister.calendar, workflows.runs[workflows.considered[0]]
    clear(calendar, fleet, workflows)
    for other in workflows.considered[1 : workflows.considered_count][::-1]:
        for step in workflows.steps[
            workflows.runs[other].first_step : workflows.runs[other].end_step
        ]:
            if step.booked:
                start = fit(
                    calendar, fleet, step.place, max(step.begins, fleet.now), step.booked, True
                )
                book(calendar, fleet, step.place, start, start + step.booked)
    for trial in workflows.trials[run.first_step : run.end_step]:
        trial.ready, trial.pull, trial.home = fleet.now, 0.0, NONE
    for file in workflows.files[run.first_file : run.end_file]:
        file.places, copy = 0, file.first_copy
        while copy != NONE:
            each, copy = workflows.copies[copy], workflows.copies[copy].sibling
            file.places |= widened(each.is_there or each.ticket != NONE) << (each.place & 63)
    lister.way_free[:] = fleet.now
    for number in range(run.first_step, run.end_step):
        if workflows.steps[number].state == ENDED or workflows.steps[number].ticket != NONE:
            _note_end(workflows, number)


@routine
def place_all(lister: Lister, fleet: Fleet, workflows: Workflows) -> None:
    start_afresh(lister, fleet, workflows)
    for order in range(lister.count):
        number = lister.listed[order]
        settle(
            lister, fleet, workflows, number, best_place(lister, fleet, workflows, number)[0], order
        )


@routine
def best_place(
    lister: Lister, fleet: Fleet, workflows: Workflows, number: int
) -> tuple[int, float]:
    """With when it would end there. A result counts until it is back at the source."""
    step, trial = workflows.steps[number], workflows.trials[number]
    best, least = widened(trial.place), np.inf
    for machine in range(workflows.source * trial.is_free):
        if may_run(fleet, workflows, step, machine):
            seconds = duration(fleet, workflows, step, machine)
            ready, traffic = _ready_at(lister, workflows, number, machine, False)
            cost = fit(lister.calendar, fleet, machine, ready, seconds, lister.inserts) + seconds
            cost += _onward(lister, workflows, step, machine)
            if lister.counts_contention:
                cost += (
                    lister.traffic * traffic + lister.thrift * seconds + lister.handicaps[machine]
                )
            if cost < least:
                best, least = machine, cost
    return best, least if trial.is_free else -np.inf


@routine
def settle(
    lister: Lister, fleet: Fleet, workflows: Workflows, number: int, place: int, order: int
) -> None:
    step, trial = workflows.steps[number], workflows.trials[number]
    trial.start = _ready_at(lister, workflows, number, place, True)[0]
    trial.place, trial.order, trial.after, trial.lane = place, order, NONE, NONE
    if place == workflows.source:
        trial.end = trial.start + step.declared / workflows.runs[step.run].source_speed
    else:
        seconds = duration(fleet, workflows, step, place)
        trial.start = fit(lister.calendar, fleet, place, trial.start, seconds, lister.inserts)
        trial.end, trial.lane = trial.start + seconds, lister.calendar.lane
        book(lister.calendar, fleet, place, trial.start, trial.end)
    trial.key = trial.start
    _note_end(workflows, number)


@helper
def _note_end(workflows: Workflows, number: int) -> None:
    step, trial = workflows.steps[number], workflows.trials[number]
    for child in workflows.children[step.first_child : step.end_child]:
        workflows.trials[child].ready = max(workflows.trials[child].ready, trial.end)
    for file in workflows.files[step.first_file : step.end_file * (step.parents > 0)]:
        reader = workflows.trials[workflows.reads[file.first_read].step]
        if file.size > reader.pull:
            reader.pull, reader.home = file.size, trial.place


@helper
def _onward(lister: Lister, workflows: Workflows, step: Step, machine: int) -> float:
    """What its files add to the cost of a machine."""
    distances, seconds, latency = lister.distances, 0.0, 0.0
    home = between(distances, machine, workflows.source)
    for file in workflows.files[step.first_file : step.end_file]:
        if is_result(workflows, file):
            seconds, latency = seconds + 8 * file.size * home.per_bit, home.latency
        elif lister.counts_contention:
            number = workflows.reads[file.first_read].step
            reader = workflows.trials[number]
            seconds += lister.export * 8 * file.size * home.per_bit
            if reader.home != NONE or not reader.is_free:
                pair = between(distances, machine, reader.home if reader.is_free else reader.place)
                seconds += lister.gathering * (pair.latency + 8 * file.size * pair.per_bit)
    return seconds + latency


@helper
def _ready_at(
    lister: Lister, workflows: Workflows, number: int, place: int, is_chosen: bool
) -> tuple[float, float]:
    """When a step's files would be at a place, and the seconds that they would take on links."""
    step, ready, bits, traffic = workflows.steps[number], workflows.trials[number].ready, -1.0, 0.0
    for at in range(step.first_read, step.end_read):
        file = workflows.files[workflows.reads[at].file]
        maker = workflows.trials[file.maker]
        if maker.place == place:
            continue
        if not (lister.counts_contention and file.places >> (place & 63) & 1):
            bits, file.places = (
                max(bits, 0.0) + 8 * file.size,
                file.places | widened(is_chosen) << (place & 63),
            )
        if bits >= 0 and (at + 1 == step.end_read or maker_of(workflows, at + 1) != file.maker):
            pair = between(lister.distances, maker.place, place)
            end = maker.end + bits * pair.per_bit
            if lister.counts_contention:
                traffic, end = (
                    traffic + bits * pair.per_bit,
                    max(end, _take_turn(lister, pair.first, maker.end, bits)),
                )
                if pair.last != pair.first:
                    end = max(end, _take_turn(lister, pair.last, maker.end, bits))
                if pair.narrowest != pair.first and pair.narrowest != pair.last:
                    end = max(end, _take_turn(lister, pair.narrowest, maker.end, bits))
            ready, bits = max(ready, end + pair.latency), -1.0
    for at in range(step.first_read, step.end_read * lister.counts_contention):
        pair = between(lister.distances, workflows.trials[maker_of(workflows, at)].place, place)
        for way in (pair.first, pair.narrowest, pair.last):
            if is_chosen and lister.way_tried[way] >= 0:
                lister.way_free[way] = lister.way_tried[way]
            lister.way_tried[way] = -1.0
    return ready, traffic


@helper
def _take_turn(lister: Lister, way: int, made: float, bits: float) -> float:
    free = max(lister.way_tried[way], lister.way_free[way])
    lister.way_tried[way] = (
        free + max(made - free, 0.0) * (1 - lister.backfill) + bits / lister.distances.rates[way]
    )
    return lister.way_tried[way]


@routine
def keep_order(lister: Lister, workflows: Workflows) -> None:
    """Have each step wait for the one that is planned before it in its slot."""
    root, lanes = widened(NONE), lister.calendar.lanes
    for number in lister.listed[: lister.count]:
        workflows.trials[number].child = NONE
        root = meld(workflows.trials, root, number)
    list_from(lister, workflows, root)
    for number in lister.listed[: lister.count]:
        trial = workflows.trials[number]
        if trial.lane != NONE:
            trial.after, lanes[trial.lane].step = lanes[trial.lane].step, number
