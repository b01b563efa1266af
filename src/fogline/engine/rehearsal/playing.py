"""Playing the trials of some workflows to their ends."""

import numpy as np

from fogline.compiled.agenda import (
    cancel,
    next_event,
    next_time,
    reserve,
    schedule,
)
from fogline.compiled.functions import Hook, call, helper, routine, widened
from fogline.compiled.heaps import meld, without
from fogline.compiled.queues import NONE
from fogline.engine.rehearsal.present import lacking, take_up_rates
from fogline.engine.rehearsal.stage import Stage
from fogline.models.base import CANCEL, FIRE, HOLD, RELEASE, START
from fogline.placement.forecast import is_awake, slot_end
from fogline.placement.plans.times import duration
from fogline.workflows import ENDED, SET_STAGE, Run

_THERE = -2  # in place of a transfer


def _handle(stage: Stage, what: int) -> int:
    """PLAY fills in the trials' times, which are infinite for steps that are cut off."""
    if what == SET_STAGE:
        take_up_rates(stage)
        return 0
    workflows, model, now = stage.graphs.workflows, stage.models[0], stage.fleet.now
    _set_places(stage, now)
    _tell(stage, HOLD, now, NONE)
    for number in workflows.considered[: workflows.considered_count]:
        _begin(stage, workflows.runs[number], now)
    _tell(stage, RELEASE, now, NONE)
    while True:
        _fill_slots(stage, now)
        now = min(next_time(stage.agenda), model.next_time)
        if now == np.inf:
            break
        if next_time(stage.agenda) == now:
            subject = stage.agenda.subject[next_event(stage.agenda)]
            cancel(stage.agenda, next_event(stage.agenda))
            _end(stage, subject, now)
        else:
            transfer = _tell(stage, FIRE, now, NONE)
            at = NONE if transfer == NONE else stage.first_waiter[transfer]
            while at != NONE:
                read, at = workflows.reads[at], workflows.reads[at].waits_behind
                _clear(stage, widened(read.step), widened(workflows.files[read.file].maker), now)
    for transfer in range(stage.transfers):
        if stage.network.transfers[transfer].phase:
            _tell(stage, CANCEL, stage.fleet.now, transfer)
    workflows.crowding = 0.0
    for number in range(len(stage.harms)):
        way = stage.network.routes.ways[number]
        workflows.crowding += way.carried * stage.harms[number]
        way.carried = 0.0
    return 0


@helper
def _tell(stage: Stage, what: int, now: float, transfer: int) -> int:
    model = stage.models[0]
    return call(model.hook, (model, model.state, widened(what), now, widened(transfer)))


@helper
def _set_places(stage: Stage, now: float) -> None:
    fleet, workflows, stage.transfers = stage.fleet, stage.graphs.workflows, 0
    stage.places[workflows.source].up_at = now
    for machine in range(workflows.source):
        place, venue, first = (
            stage.places[machine],
            workflows.venues[machine],
            fleet.machines[machine].first_slot,
        )
        place.up_at = max(fleet.link_free[machine], now) if is_awake(fleet, machine) else np.inf
        place.free, place.root, place.latest = fleet.slots[machine], NONE, NONE
        venue.first_use, venue.last_use, venue.busy = np.inf, -np.inf, 0.0
        for slot in range(first, first + fleet.slots[machine] * (fleet.tasks[machine] > 0)):
            if fleet.holder[slot] != NONE:
                place.free -= 1
                _at(stage, -1 - machine, slot_end(fleet, slot) + venue.backlog)
        if venue.backlog > 0 and place.free:
            place.free, place.resting = 0, place.free
            _at(stage, -1 - machine - workflows.source, now + venue.backlog)


@helper
def _at(stage: Stage, subject: int, time: float) -> None:
    schedule(stage.agenda, reserve(stage.agenda, subject), time)


@helper
def _begin(stage: Stage, run: Run, now: float) -> None:
    """A step that has been placed is taken to end as its trial says."""
    workflows = stage.graphs.workflows
    for number in range(run.first_step, run.end_step):
        step, trial = workflows.steps[number], workflows.trials[number]
        trial.follower, trial.cause, trial.waits = NONE, NONE, NONE
        if step.ticket == NONE and step.state != ENDED:
            trial.waits, trial.end = 1 + step.waits + step.end_read - step.first_read, np.inf
    for number in range(run.first_step, run.end_step):
        step, trial = workflows.steps[number], workflows.trials[number]
        if trial.waits > 0 and trial.after != NONE and not workflows.steps[trial.after].has_ended:
            trial.waits, workflows.trials[trial.after].follower = trial.waits + 1, number
    for number in range(run.first_step, run.end_step):
        if workflows.steps[number].state == ENDED:
            _send_files(stage, number, now)
        elif workflows.steps[number].ticket != NONE:
            _at(stage, number, workflows.trials[number].end)
        else:
            _clear(stage, number, widened(NONE), now)


@routine
def _clear(stage: Stage, number: int, cause: int, now: float) -> None:
    """One of the things that a step waits for has come."""
    workflows, trial = stage.graphs.workflows, stage.graphs.workflows.trials[number]
    trial.waits -= 1
    if trial.waits:
        return
    trial.cause, trial.ready, trial.child = cause, now, NONE
    if trial.place == workflows.source:
        step = workflows.steps[number]
        trial.start, trial.end = now, now + step.declared / workflows.runs[step.run].source_speed
        _at(stage, number, trial.end)
    else:
        place = stage.places[trial.place]
        place.root = meld(workflows.trials, widened(place.root), number)
        _touch(stage, trial.place)


@helper
def _touch(stage: Stage, machine: int) -> None:
    place = stage.places[machine]
    if not place.is_touched:
        place.is_touched, place.next_touched, stage.touched = True, stage.touched, machine


@helper
def _fill_slots(stage: Stage, now: float) -> None:
    workflows = stage.graphs.workflows
    while stage.touched != NONE:
        machine, place = stage.touched, stage.places[stage.touched]
        stage.touched, place.is_touched = place.next_touched, False
        while place.root != NONE:
            number = widened(place.root)
            trial, step = workflows.trials[number], workflows.steps[number]
            if workflows.needs[step.kind].slots > place.free:
                break
            place.free -= workflows.needs[step.kind].slots
            place.root, trial.start = (
                without(workflows.trials, number, number),
                _use(stage, machine, now),
            )
            trial.end = trial.start + trial.luck * duration(stage.fleet, workflows, step, machine)
            trial.cause = place.latest if trial.ready < now else trial.cause
            venue = workflows.venues[machine]
            venue.busy, venue.last_use = (
                venue.busy + trial.end - trial.start,
                max(venue.last_use, trial.end),
            )
            _at(stage, number, trial.end)


@helper
def _use(stage: Stage, number: int, now: float) -> float:
    """Wake a place if need be, and give when it is up."""
    place = stage.places[number]
    if number != stage.graphs.workflows.source:
        venue = stage.graphs.workflows.venues[number]
        venue.first_use, venue.last_use = min(venue.first_use, now), max(venue.last_use, now)
        place.up_at = min(place.up_at, now + stage.fleet.boot[number])
    return max(place.up_at, now)


@helper
def _end(stage: Stage, subject: int, now: float) -> None:
    workflows = stage.graphs.workflows
    if subject < 0:
        is_resting, machine = divmod(-1 - subject, workflows.source)
        stage.places[machine].free += stage.places[machine].resting if is_resting else 1
        _touch(stage, machine)
        return
    step, trial = workflows.steps[subject], workflows.trials[subject]
    if step.ticket == NONE and trial.place != workflows.source:
        place = stage.places[trial.place]
        place.free, place.latest = place.free + workflows.needs[step.kind].slots, subject
        _touch(stage, trial.place)
    if not step.has_ended:
        for child in workflows.children[step.first_child : step.end_child]:
            _clear(stage, child, subject, now)
        if trial.follower != NONE:
            _clear(stage, widened(trial.follower), subject, now)
    _tell(stage, HOLD, now, NONE)
    _send_files(stage, subject, now)
    _tell(stage, RELEASE, now, NONE)


@routine
def _send_files(stage: Stage, maker: int, now: float) -> None:
    workflows = stage.graphs.workflows
    step, origin = workflows.steps[maker], workflows.trials[maker].place
    run, machines = workflows.runs[step.run], stage.network.routes.locations
    for file in workflows.files[step.first_file : step.end_file]:
        stage.mark += 1
        stage.places[origin].mark, stage.places[origin].transfer, at = (
            stage.mark,
            _THERE,
            file.first_read,
        )
        while at != NONE:
            read, reader = workflows.reads[at], workflows.trials[workflows.reads[at].step]
            place = stage.places[reader.place]
            if reader.waits > 0 and place.mark != stage.mark:
                bits = (
                    -1.0
                    if step.is_skipped
                    else lacking(stage, widened(read.file), widened(reader.place))
                )
                place.mark, place.transfer = stage.mark, _THERE
                if bits >= 0:
                    transfer = place.transfer = stage.transfers
                    stage.transfers, stage.first_waiter[transfer] = transfer + 1, NONE
                    claim = stage.network.claims.rows[transfer]
                    claim.origin = run.location if origin == workflows.source else machines + origin
                    claim.resource = (
                        run.location
                        if reader.place == workflows.source
                        else machines + reader.place
                    )
                    claim.amount = bits
                    claim.not_before = max(_use(stage, origin, now), _use(stage, reader.place, now))
                    _tell(stage, START, now, transfer)
            if reader.waits > 0 and place.transfer == _THERE:
                _clear(stage, widened(read.step), maker, now)
            elif reader.waits > 0:
                read.waits_behind, stage.first_waiter[place.transfer] = (
                    stage.first_waiter[place.transfer],
                    at,
                )
            at = read.sibling


HOOK = Hook(_handle)
