"""What only the simulated world knows of the workflows that are under way."""

import numpy as np

from fogline.compiled.queues import EMPTY, NONE, Queue
from fogline.compiled.structs import Floats, Ints, Row, Rows, Small, Struct, grown, rows, struct_at
from fogline.engine.journeys import Journeys
from fogline.errors import InputError
from fogline.placement.fleet import Fleet
from fogline.scenario.kinds import Kinds
from fogline.workflows import Workflows, add_runs

MAX_PARTS = 12_000_000  # the steps and reads of the workflows that are under way at once


class Fact(Row):
    """Of the step in the same row."""

    runtime: float  # at speed 1; NaN if it is to be skipped
    files_at: float  # when the last of its files was on its machine
    start: float
    run: float  # these two are seconds
    load: float
    key: float  # with the next four, in its machine's heap or among the ready
    order: Small
    child: Small
    next: Small
    previous: Small
    cause: Small  # the parent that it waited for last
    follower: Small  # the step whose `after` it is
    next_touched: Small
    entry: Small  # its latest, in the log
    let_in: Small  # the slots that it counts for at its gate
    is_touched: bool


class Gate(Row):
    """Where the steps that are planned for a machine wait until it has room."""

    root: Small
    let_in: Small  # slots
    next_touched: Small
    is_touched: bool


class StepEntry(Row):
    """One run of a step, in the log."""

    task: int
    ready: float  # when the parent that it waited for last ended
    start: float
    finish: float
    kind: Small  # its task's
    step: Small  # in its graph
    place: Small
    device: Small
    is_critical: bool


class Graphs(Struct):
    workflows: Workflows
    journeys: Journeys
    facts: Rows[Fact]
    sizes: Floats  # of the files
    gates: Rows[Gate]
    ready: Rows[Queue]  # one, of the steps that are to be placed at this instant
    first_touched: int = NONE  # the steps that may be able to move on, and the gates
    last_touched: int = NONE
    touched_gate: int = NONE
    skipped: Ints  # scratch space
    plans: int = 0  # the address of the policy's hook
    parts: int = 0  # of the runs in use

    moved: float = 0.0  # bytes, for the tasks that count
    log: Rows[StepEntry]  # when it is full the loop returns, for its driver to make room
    logged: int = 0
    logs_all: bool = False  # or else only the first task that counts
    first_logged: int = NONE


def new_graphs(fleet: Fleet, journeys: Journeys) -> Graphs:
    workflows = struct_at(fleet.workflows)
    assert isinstance(workflows, Workflows)
    return Graphs(
        workflows=workflows,
        journeys=journeys,
        facts=rows(Fact, 0),
        sizes=np.zeros(0),
        gates=rows(Gate, len(fleet.slots), root=NONE),
        ready=rows(Queue, 1, **EMPTY),
        skipped=np.zeros(workflows.needs["size"].max(), np.int64),
        log=rows(StepEntry, 0),
    )


def make_room_for_runs(graphs: Graphs, declared: Kinds, kinds: Ints) -> int:
    """For a batch of tasks. Gives the most tickets that they, and those under way, may yet take."""
    workflows, counts = graphs.workflows, np.bincount(kinds, minlength=len(graphs.workflows.needs))
    if (parts := graphs.parts + int(counts @ workflows.needs["size"])) > MAX_PARTS:
        raise InputError(
            f"The workflows that are under way at once have more than the limit of {MAX_PARTS:,}"
            " steps and inputs. Add machines, lower the rate, or run fewer tasks."
        )
    for kind, workflow in declared.workflows.items():
        if (lacking := counts[kind] - workflows.spares[kind]) > 0:
            there = np.count_nonzero(workflows.runs["kind"] == kind)
            add_runs(workflows, kind, workflow, int(max(lacking, there // 2)))
            graphs.facts = grown(graphs.facts, len(workflows.steps))
            graphs.sizes = grown(graphs.sizes, len(workflows.files))
    return parts


def make_room_in_log(graphs: Graphs) -> None:
    if graphs.logged == len(graphs.log):
        graphs.log = grown(graphs.log, 2 * graphs.logged + len(graphs.skipped))
