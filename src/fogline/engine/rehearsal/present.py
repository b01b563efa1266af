"""What a rehearsal takes over from the real network: its rates, and how far transfers have got."""

from fogline.compiled.functions import from_address, helper, widened
from fogline.compiled.queues import NONE
from fogline.compiled.structs import numba_type
from fogline.engine.rehearsal.stage import Stage
from fogline.models.flows.streams import Flows
from fogline.models.links import Links
from fogline.models.network import CARRIED, CARRIER
from fogline.placement.plans.times import hold_up
from fogline.routes import trace
from fogline.workflows import Copy, copy_at

_flows_at, _links_at = (from_address(numba_type(each)) for each in (Flows, Links))
_FADING = 0.05


@helper
def take_up_rates(stage: Stage) -> None:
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
def lacking(stage: Stage, file: int, place: int) -> float:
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
