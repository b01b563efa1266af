"""Trying out a plan for workflows, on declared figures, in a network of its own that works as the real one.

A policy asks for it. It begins from the present, takes links' rates and other tasks' transfers to stay as
they are, and sees nothing of the future.
"""

import numpy as np

from fogline.compiled.agenda import (
    Agenda,
    cancel,
    new_agenda,
    next_event,
    next_time,
    reserve,
    schedule,
)
from fogline.compiled.functions import Hook, call, from_address, helper, routine, widened
from fogline.compiled.heaps import meld, without
from fogline.compiled.queues import NONE
from fogline.compiled.structs import Floats, Ints, Row, Rows, Small, Struct, numba_type, rows
from fogline.engine.graphs import Graphs
from fogline.engine.journeys import make_room_in, new_network
from fogline.models import network as network_model
from fogline.models.base import CANCEL, FIRE, HOLD, RELEASE, START, Claim, Claims, Model, models_of
from fogline.models.flows.streams import Flows
from fogline.models.links import Links
from fogline.models.network import CARRIED, CARRIER, Network
from fogline.placement.fleet import Fleet
from fogline.placement.forecast import is_awake, slot_end
from fogline.placement.plans.times import duration, hold_up, most_considered
from fogline.routes import new_routes, trace
from fogline.scenario.site import Site
from fogline.workflows import ENDED, SET_STAGE, Copy, Run, copy_at

_flows_at, _links_at = (from_address(numba_type(each)) for each in (Flows, Links))
_FADING = 0.05
_THERE = -2  # in place of a transfer


class _Place(Row):
    up_at: float  # infinity until it is woken
    mark: int  # `transfer` is that of the file with this mark
    transfer: Small
    free: Small  # slots
    resting: Small  # those that are free once its backlog is done
    root: Small  # of the heap of the steps that wait for one
    latest: Small  # the step that last left one
    next_touched: Small
    is_touched: bool


class Stage(Struct):
    fleet: Fleet
    graphs: Graphs
    network: Network
    models: Rows[Model]  # one, that network's
    agenda: Agenda  # about a step that ends; or, from -1 down, a machine's busy slot and then its resting ones
    places: Rows[_Place]
    first_waiter: Ints  # for each transfer, a read
    uses: Floats  # for each way: its use, in the fading mean
    harms: Floats  # and the seconds that each bit on it would cost later tasks
    transfers: int = 0
    mark: int = 0
    touched: int = NONE


def set_up_stage(site: Site, fleet: Fleet, graphs: Graphs) -> None:
    assert site.network is not None
    routes, size = new_routes(site.network, site.bandwidth, site.latency), most_considered(site)
    network = new_network(
        site.network, routes, Claims(rows=rows(Claim, size)), [None] * len(routes.ways), None
    )
    make_room_in(network, size)
    stage = Stage(
        fleet=fleet,
        graphs=graphs,
        network=network,
        models=models_of({0: (network_model.HOOK, network, np.inf)}, 1),
        agenda=new_agenda(size + int(site.slots.sum()) + len(site.names)),
        places=rows(_Place, len(site.names) + 1),
        first_waiter=np.zeros(size, np.int64),
        uses=np.zeros(len(routes.ways)),
        harms=np.zeros(len(routes.ways)),
    )
    graphs.workflows.rehearse, graphs.workflows.stage = HOOK.address, stage.address
    graphs.keep(stage)


def _handle(stage: Stage, what: int) -> int:
    """PLAY fills in the trials' times, which are infinite for steps that are cut off."""
    if what == SET_STAGE:
        _take_up_rates(stage)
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
def _take_up_rates(stage: Stage) -> None:
    """Each way has the share that the transfers of tasks which are not rehearsed would leave."""
    workflows, real, routes = (
        stage.graphs.workflows,
        stage.graphs.journeys.network,
        stage.network.routes,
    )
    for number in workflows.considered[: workflows.considered_count]:
        run = workflows.runs[number]
        for copy in workflows.copies[2 * run.first_read : 2 * run.first_read + run.copies]:
            if copy.ticket != NONE and real.transfers[copy.ticket].phase == CARRIED:
                own = real.transfers[copy.ticket]
                length = trace(real.routes, widened(own.origin), widened(own.target)) * real.is_fair
                for each in real.routes.path[: max(length, 0)]:
                    routes.ways[each].transfers += 1
                routes.ways[own.way].transfers += not real.is_fair
    for number in range(len(routes.ways)):
        way, known = routes.ways[number], real.routes.ways[number]
        others, way.transfers = max(known.transfers - way.transfers, 0), 0
        spare = known.rate - known.used * others / max(known.transfers, 1) if real.is_fair else 0.0
        way.rate, way.is_down = max(spare, known.rate / (others + 1), 1e3), known.is_down
        if not workflows.runs[
            workflows.considered[0]
        ].ended:  # births see a way as it is on the whole
            use = known.used / max(known.rate, 1e3) if real.is_fair else min(known.transfers, 1)
            stage.uses[number] += _FADING * (use - stage.uses[number])
        stage.harms[number] = hold_up(stage.uses[number]) / max(known.rate, 1e3)
        if not real.is_fair:
            _links_at(stage.network.parts[CARRIER].state).links[number].rate = way.rate
    routes.epoch = real.routes.epoch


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
                    else _lacking(stage, widened(read.file), widened(reader.place))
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


@helper
def _lacking(stage: Stage, file: int, place: int) -> float:
    """The bits of a file that have yet to reach a place; negative if it is there."""
    workflows, bits = stage.graphs.workflows, 8 * stage.graphs.workflows.files[file].size
    copy = (
        copy_at(workflows, file, place)
        if workflows.steps[workflows.files[file].maker].has_ended
        else NONE
    )
    if copy == NONE:
        return bits
    return -1.0 if workflows.copies[copy].is_there else _unsent(stage, workflows.copies[copy], bits)


@helper
def _unsent(stage: Stage, copy: Copy, bits: float) -> float:
    real = stage.graphs.journeys.network
    if copy.ticket == NONE or real.transfers[copy.ticket].phase != CARRIED or not real.is_fair:
        return bits
    flows = _flows_at(real.parts[CARRIER].state)
    flow = flows.flows[copy.ticket]
    stream = flows.streams[flow.stream]
    return max(flow.key - stream.done - stream.rate * (stage.fleet.now - stream.since), 0.0)


HOOK = Hook(_handle)
