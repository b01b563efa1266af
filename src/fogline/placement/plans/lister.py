"""Which workflows a plan looks into, and the order in which it takes their steps."""

import numpy as np

from fogline.compiled.chance import uniform
from fogline.compiled.functions import helper, routine, widened
from fogline.compiled.heaps import meld, without
from fogline.compiled.structs import Floats, Ints, Struct
from fogline.placement.fleet import NONE, Fleet
from fogline.placement.forecast import slot_end
from fogline.placement.places import places_at
from fogline.placement.plans.calendar import Calendar, new_calendar
from fogline.placement.plans.times import (
    Distances,
    duration,
    may_run,
    measure,
    most_considered,
    new_distances,
)
from fogline.scenario.site import Site
from fogline.workflows import ENDED, HELD, Run, Step, Workflows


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
                maker_of(workflows, at),
                bits + 8 * workflows.files[workflows.reads[at].file].size,
            )
            if at + 1 == step.end_read or maker_of(workflows, at + 1) != maker:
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
    list_from(lister, workflows, root)
    return longest


@helper
def maker_of(workflows: Workflows, read: int) -> int:
    return workflows.files[workflows.reads[read].file].maker


@helper
def list_from(lister: Lister, workflows: Workflows, root: int) -> None:
    lister.count = 0
    while root != NONE:
        lister.listed[lister.count], lister.count = root, lister.count + 1
        root = without(workflows.trials, root, root)
