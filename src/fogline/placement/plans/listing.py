"""List scheduling: a workflow's steps are taken one by one, and each goes where it would end first.

With its weights at zero a `Lister` takes every transfer to have its route to itself, as HEFT does.
"""

import numpy as np

from fogline.compiled.chance import uniform
from fogline.compiled.functions import helper, routine, widened
from fogline.compiled.heaps import meld, without
from fogline.compiled.structs import Floats, Ints, Struct
from fogline.placement.fleet import NONE, Fleet
from fogline.placement.forecast import slot_end
from fogline.placement.places import places_at
from fogline.placement.plans.calendar import Calendar, book, clear, fit, new_calendar
from fogline.placement.plans.times import (
    Distances,
    between,
    duration,
    may_run,
    measure,
    most_considered,
    new_distances,
)
from fogline.scenario.site import Site
from fogline.workflows import ENDED, HELD, Run, Step, Workflows, is_result


class Lister(Struct):
    distances: Distances
    calendar: Calendar
    room: int  # for the steps and reads that are considered
    listed: Ints  # steps, in the order in which they are taken
    count: int = 0
    inserts: bool = True  # whether a step may go into a gap

    counts_contention: bool = (
        False  # transfers then take turns on each way, and these weights apply
    )
    traffic: float = 0.0  # of the seconds that a step's input takes on links
    export: float = 0.0  # of those that its output would take
    gathering: float = 0.0  # of those that it would take to where its readers' other inputs are
    thrift: float = 0.0  # of its run time
    backfill: float = 0.0  # 1 if a way's idle time is as good as banked, and 0 if it is lost
    handicaps: Floats  # seconds, for each machine
    way_free: Floats  # when each way is
    way_tried: Floats  # the same, while a machine is being tried; or else negative


def new_lister(site: Site) -> Lister:
    distances, room = new_distances(site), most_considered(site)
    return Lister(
        distances=distances,
        calendar=new_calendar(site.slots, room),
        room=room,
        listed=np.zeros(room, np.int64),
        handicaps=np.zeros(len(site.names)),
        way_free=np.zeros(len(distances.rates)),
        way_tried=np.full(len(distances.rates), -1.0),
    )


@routine
def consider(lister: Lister, fleet: Fleet, workflows: Workflows, number: int, most: int) -> bool:
    """A run, and the newest others up to so many in all. The rest count as their machines' backlogs.

    Gives whether each of its steps that is yet to be placed has some machine.
    """
    for machine in range(workflows.source):
        venue, row = workflows.venues[machine], fleet.machines[machine]
        venue.backlog = venue.planned + row.queued_work * (row.head != NONE)
    workflows.considered_count, room, at, other = (
        0,
        lister.room,
        number,
        widened(workflows.under_way[0].tail),
    )
    while at != NONE and workflows.considered_count < most:
        run = workflows.runs[at]
        room -= workflows.needs[run.kind].size
        if room < 0:
            break
        workflows.considered[workflows.considered_count] = at
        workflows.considered_count += 1
        _as_it_stands(fleet, workflows, run, at == number)
        at = widened(workflows.runs[other].previous) if other == number else other
        other = NONE if at == NONE else widened(workflows.runs[at].previous)
    for machine in range(workflows.source):
        venue = workflows.venues[machine]
        venue.backlog = venue.backlog / fleet.slots[machine] * (venue.backlog > 1e-9)
    run = workflows.runs[number]
    measure(lister.distances, places_at(fleet.places), widened(run.location))
    for at in range(run.first_step, run.end_step):
        if workflows.trials[at].is_free and np.isnan(
            _mean_duration(fleet, workflows, workflows.steps[at])[0]
        ):
            return False
    return True


@helper
def _as_it_stands(fleet: Fleet, workflows: Workflows, run: Run, is_planned: bool) -> None:
    """A step with no place, or whose files are lost, is taken to be at the source."""
    for number in range(run.first_step, run.end_step):
        step, trial = workflows.steps[number], workflows.trials[number]
        trial.is_free = is_planned and step.state <= HELD and step.place != workflows.source
        trial.place = workflows.source if step.place == NONE else step.place
        trial.key, trial.order, trial.after = step.rank, step.order, step.after
        trial.start, trial.end = step.begins, step.ends
        if step.booked:
            workflows.venues[step.place].backlog -= step.booked
        if step.state == ENDED:
            trial.end = fleet.now
        elif step.ticket != NONE:
            task, trial.end = (
                fleet.tickets[step.ticket],
                fleet.now + step.declared / run.source_speed,
            )
            if task.machine != NONE and task.slot != NONE:
                trial.end = slot_end(fleet, task.slot)
            elif task.machine != NONE:
                trial.end = max(fleet.slot_free[task.machine], fleet.now + task.run)


@helper
def _mean_duration(fleet: Fleet, workflows: Workflows, step: Step) -> tuple[float, float]:
    """Over the machines that may run it, and the least. The mean is NaN if none may."""
    total, count, least = 0.0, 0.0, np.inf
    for machine in range(workflows.source):
        if may_run(fleet, workflows, step, machine):
            seconds = duration(fleet, workflows, step, machine)
            total, count, least = total + seconds, count + 1, min(least, seconds)
    return total / count, least


@routine
def rank_upward(
    lister: Lister, fleet: Fleet, workflows: Workflows, weight: float, jitter: float
) -> float:
    """List the steps by the longest path from each to the end, in mean times. Gives the longest of all.

    `weight` is that of transfers. Each run time is taken to be up to `jitter` times longer.
    """
    run, distances, trials = (
        workflows.runs[workflows.considered[0]],
        lister.distances,
        workflows.trials,
    )
    lister.calendar.shortest, root, longest = np.inf, widened(NONE), 0.0
    for trial in trials[run.first_step : run.end_step]:
        trial.pull = 0.0
    for number in range(run.end_step - 1, run.first_step - 1, -1):
        step, trial = workflows.steps[number], trials[number]
        if step.state == ENDED or step.ticket != NONE:
            continue
        for child in workflows.children[step.first_child : step.end_child]:
            trial.pull = max(trial.pull, trials[child].pull)
        mean, least = (
            _mean_duration(fleet, workflows, step)
            if trial.is_free
            else (step.declared / run.source_speed, np.inf)
        )
        trial.pull += mean * (1 + jitter * uniform(fleet.chance)) if jitter else mean
        lister.calendar.shortest, longest, bits = (
            min(lister.calendar.shortest, least),
            max(longest, trial.pull),
            0.0,
        )
        for at in range(step.first_read, step.end_read):
            maker, bits = (
                _maker(workflows, at),
                bits + 8 * workflows.files[workflows.reads[at].file].size,
            )
            if at + 1 == step.end_read or _maker(workflows, at + 1) != maker:
                crossing = distances.latency + bits * distances.per_bit
                if not (trial.is_free and trials[maker].is_free):
                    crossing = distances.source_latency + bits * distances.source_per_bit
                trials[maker].pull, bits = (
                    max(trials[maker].pull, trial.pull + weight * crossing),
                    0.0,
                )
        trial.key, trial.order, trial.child = (
            -float(np.float32(trial.pull)),
            number,
            NONE,
        )  # so that equal sums tie
        root = meld(trials, root, number)
    _list(lister, workflows, root)
    return longest


@helper
def _maker(workflows: Workflows, read: int) -> int:
    return workflows.files[workflows.reads[read].file].maker


@helper
def _list(lister: Lister, workflows: Workflows, root: int) -> None:
    lister.count = 0
    while root != NONE:
        lister.listed[lister.count], lister.count = root, lister.count + 1
        root = without(workflows.trials, root, root)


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
        if bits >= 0 and (at + 1 == step.end_read or _maker(workflows, at + 1) != file.maker):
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
        pair = between(lister.distances, workflows.trials[_maker(workflows, at)].place, place)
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
    _list(lister, workflows, root)
    for number in lister.listed[: lister.count]:
        trial = workflows.trials[number]
        if trial.lane != NONE:
            trial.after, lanes[trial.lane].step = lanes[trial.lane].step, number
