"""The forecast's columns for a step of a workflow, whose input is files that lie on other machines."""

from fogline.compiled.functions import helper, routine, widened
from fogline.placement.fleet import NONE, Fleet, Task
from fogline.placement.places import Places
from fogline.placement.transit import onto_machine, sweep_from
from fogline.workflows import Step, Workflows


@routine
def foresee(fleet: Fleet, places: Places, workflows: Workflows, task: Task) -> None:
    """After `transit.foresee`. Files from different places cross side by side, but share the last link."""
    step, location = workflows.steps[task.step], places.source
    bits, seconds = _locate(workflows, step), fleet.scores
    seconds[:] = 0.0
    for holder in range(workflows.source + 1):
        if workflows.inputs[holder] >= 0:
            sweep_from(
                places, location if holder == workflows.source else places.routes.locations + holder
            )
            for machine in range(len(fleet.slots)):
                if machine != holder:
                    reach = onto_machine(places, machine)
                    lacking = workflows.inputs[holder] * _lacking(workflows, machine, bits)
                    alone = reach.latency + reach.wait * (lacking > 0) + lacking * reach.per_bit
                    seconds[machine] = max(seconds[machine], alone)
                    places.harm[machine] += lacking * reach.harm
    task.size = bits / 8
    for machine in range(len(fleet.slots)):
        way = places.routes.ways[places.routes.first_own + machine]
        lacking = (bits - max(workflows.inputs[machine], 0.0)) * _lacking(workflows, machine, bits)
        rate = max(way.rate - way.used, way.rate / (way.transfers + 1), 1.0)
        fleet.lead[machine] = places.fetch[machine] + max(seconds[machine], lacking / rate)
        fleet.seconds_per_byte[machine], fleet.bandwidth[machine] = 0.0, 1e300
        fleet.latency[machine] *= task.result_size > 0 or step.first_file == step.end_file


@helper
def _locate(workflows: Workflows, step: Step) -> float:
    """Sum its input by where that was made (-1 for nowhere), and by where it has been copied to.

    A copy that is on its way counts for half. Gives the bits of all.
    """
    workflows.inputs[:], workflows.arrived[:], total = -1.0, 0.0, 0.0
    for read in workflows.reads[step.first_read : step.end_read]:
        file = workflows.files[read.file]
        holder, copy, bits = (
            widened(workflows.steps[file.maker].holder),
            file.first_copy,
            8 * file.size,
        )
        if not workflows.steps[file.maker].is_skipped:
            holder = workflows.source if holder == NONE else holder
            workflows.inputs[holder], total = (
                max(workflows.inputs[holder], 0.0) + bits,
                total + bits,
            )
        while copy != NONE:
            each, copy = workflows.copies[copy], workflows.copies[copy].sibling
            if each.place != holder:
                workflows.arrived[each.place] += bits * (each.is_there + (each.ticket != NONE) / 2)
    return total


@helper
def _lacking(workflows: Workflows, machine: int, bits: float) -> float:
    """Of the input that was made elsewhere, the share that a machine has no copy of."""
    foreign = bits - max(workflows.inputs[machine], 0.0)
    return max(1 - workflows.arrived[machine] / foreign, 0.0) if foreign > 0 else 0.0
