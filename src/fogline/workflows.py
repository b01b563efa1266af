"""The steps and files of the workflows that are under way.

The simulated world changes them, and policies may read them, since they hold nothing of the future.
A task that is a workflow has a `Run`, with rows of its own in each table. These are used again by a later
task of its kind. A place is a machine or, past those, the task's source.
"""

from typing import Any

import numpy as np

from fogline.compiled.functions import from_address, helper
from fogline.compiled.queues import EMPTY, NONE, Queue
from fogline.compiled.structs import Floats, Ints, Row, Rows, Small, Struct, Tiny, numba_type, rows
from fogline.scenario.kinds import Workflow
from fogline.scenario.site import Site

WAITING = 0  # for its parents or, if it is planned, for its files
HELD = 1  # it waits for a slot on the machine that it is planned for
READY, PLACED, ENDED = range(2, 5)


class Step(Row):
    declared: float  # its run time at speed 1
    booked: float  # the seconds that it counts for in its machine's `planned`
    begins: float  # as planned
    ends: float  # as planned, and true once it has
    rank: float  # of the steps that are held for a machine, the lowest starts; and then by `order`
    order: Small
    run: Small
    kind: Small
    parents: Small  # how many
    first_child: Small  # each of these pairs is a range of rows
    end_child: Small
    first_read: Small
    end_read: Small
    first_file: Small
    end_file: Small
    waits: Small  # parents that have yet to end
    missing: Small  # files that have yet to reach its place
    place: Small  # where its files go, or NONE
    holder: Small  # the place that has the files that it made, or NONE
    after: Small  # a step that must end before it starts, by its plan
    ticket: Small
    state: Tiny
    is_pinned: bool  # to the source
    has_ended: bool  # once. It may have to run again
    is_skipped: bool


class File(Row):
    size: float  # as declared, and true once it is made
    declared: float
    places: int  # scratch space for a planner
    maker: Small
    first_read: Small
    first_copy: Small


class Read(Row):
    """A step's need of a file."""

    step: Small
    file: Small
    sibling: Small  # the file's next
    copy: Small  # that serves it, or NONE
    next: Small  # among those that the copy serves
    previous: Small
    waits_behind: Small  # scratch space for a rehearsal


class Copy(Row):
    """A file at a place, or on its way, or yet to set out. Its queue has the reads that it serves."""

    file: Small
    place: Small
    sibling: Small  # the file's next, or the run's next spare one
    ticket: Small  # of its transfer, or NONE
    origin: Small  # the place that that set out from
    head: Small
    tail: Small
    last_urgent: Small
    is_there: bool


class Run(Row):
    source_speed: float
    lateness: float  # of the step that ended last, against its plan
    kind: Small
    first_step: Small  # which stands for the source, as its last does
    end_step: Small
    first_file: Small
    end_file: Small
    first_read: Small  # its copies begin at twice this
    end_read: Small
    ticket: Small  # its task's
    location: Small  # where its source was last seen
    ended: Small  # how many of its steps have, but for the first
    planned_at: Small  # how many had when it was last planned
    spare_copy: Small
    copies: Small  # how many rows have ever been in use
    unread: Small  # copies that were kept though no step reads them there any more
    next: Small  # among those that are under way, or the spare ones of its kind
    previous: Small
    outcome: Tiny  # NONE until its task ends


class Trial(Row):
    """A step in a plan that is being made, or tried."""

    key: float  # its rank. With the next four fields it is an item of a heap
    order: Small
    child: Small
    next: Small
    previous: Small
    start: float
    end: float
    luck: float  # what a rehearsal multiplies its run time by
    ready: float  # when its parents have ended
    pull: float  # the bits of its largest input so far, and where that is
    home: Small
    place: Small
    lane: Small
    after: Small
    follower: Small
    waits: Small
    cause: Small  # the step that it waited for last
    is_free: bool  # it has yet to be placed


class Need(Row):
    """Of a kind's steps."""

    memory: float
    asset: Small
    slots: Small
    size: Small  # if it is a workflow's own kind, how many steps and reads that has
    is_bound: bool  # to machines, by a pin


class Venue(Row):
    """A machine, for planners."""

    planned: float  # the seconds of the steps that are planned for it and yet to be placed
    backlog: float  # how long each of its slots is taken by work that a plan does not look into
    first_use: float  # these three are of the latest rehearsal
    last_use: float
    busy: float


class Workflows(Struct):
    source: int  # as a place
    needs: Rows[Need]
    steps: Rows[Step]
    children: Ints
    files: Rows[File]
    reads: Rows[Read]
    copies: Rows[Copy]
    runs: Rows[Run]
    under_way: Rows[Queue]  # one, with the oldest run first
    spare: Ints  # for each kind, its first spare run
    spares: Ints  # and how many

    trials: Rows[Trial]  # one for each step
    venues: Rows[Venue]
    considered: Ints  # the runs that a plan looks into, of which the first is being planned
    considered_count: int = 0
    rehearse: int = 0  # (stage, what): the address of a hook that plays their trials
    stage: int = 0
    crowding: float = 0.0  # from a rehearsal: the seconds that other transfers would lose

    inputs: (
        Floats  # scratch space for the forecast: for each place, the bits that it has of a step's
    )
    arrived: Floats


MOST_CONSIDERED = 16
SET_STAGE, PLAY = range(
    2
)  # what a rehearsal is asked: to take up the present, or to play the trials
_TABLES = {"steps": Step, "files": File, "reads": Read, "runs": Run}
# The table that each column refers to.
_ROWS_OF = {
    "run": "runs",
    "maker": "steps",
    "step": "steps",
    "file": "files",
    "sibling": "reads",
} | {
    f"{end}_{row}": table
    for end in ("first", "end")
    for row, table in (
        ("child", "children"),
        ("read", "reads"),
        ("file", "files"),
        ("step", "steps"),
    )
}


def new_workflows(site: Site) -> Workflows:
    machines, kinds, declared = len(site.names), len(site.kinds.names), site.kinds
    needs = rows(
        Need,
        kinds,
        **{"asset": NONE, "slots": 1} | (declared.needs.of_kinds if declared.needs else {}),
    )
    needs["is_bound"][kinds - len(declared.of_steps) :] = [
        bool(k.pinned) for k in declared.of_steps
    ]
    for kind, workflow in declared.workflows.items():
        needs[kind].size = workflow.graph.size
    return Workflows(
        source=machines,
        needs=needs,
        **{name: rows(row, 0) for name, row in _TABLES.items()},  # type: ignore[arg-type]
        children=np.zeros(0, np.int64),
        copies=rows(Copy, 0),
        under_way=rows(Queue, 1, **EMPTY),
        spare=np.full(kinds, NONE),
        spares=np.zeros(kinds, np.int64),
        trials=rows(Trial, 0),
        venues=rows(Venue, machines),
        considered=np.zeros(MOST_CONSIDERED, np.int64),
        inputs=np.zeros(machines + 1),
        arrived=np.zeros(machines + 1),
    )


def add_runs(workflows: Workflows, kind: int, workflow: Workflow, count: int) -> None:
    """So many more spare ones. Compiled code cannot allocate them."""
    one, turns = _rows_of_a_run(kind, workflow), np.arange(count)[:, None]
    firsts = {name: len(getattr(workflows, name)) + turns * len(one[name]) for name in one}
    added = {"children": (one["children"] + firsts["steps"]).ravel()}
    for name in _TABLES:
        table = added[name] = np.tile(one[name].view(np.uint8), count).view(one[name].dtype)
        for column in _ROWS_OF.keys() & table.dtype.names:
            own = one[name][column]
            table[column] = np.where(own == NONE, NONE, own + firsts[_ROWS_OF[column]]).ravel()
    added["runs"]["next"] = np.append(firsts["runs"][1:], workflows.spare[kind])
    workflows.spare[kind], workflows.spares[kind] = (
        firsts["runs"][0, 0],
        workflows.spares[kind] + count,
    )
    added |= {
        "copies": rows(Copy, 2 * len(added["reads"])),
        "trials": rows(Trial, len(added["steps"])),
    }
    for name, table in added.items():
        if len(old := getattr(workflows, name)):  # as bytes, which keeps the padding of rows
            table = np.append(old.view(np.uint8), table.view(np.uint8)).view(old.dtype)
        setattr(workflows, name, table)


def _rows_of_a_run(kind: int, workflow: Workflow) -> dict[str, Any]:
    graph = workflow.graph
    steps, files, reads = len(graph.steps), len(graph.makers), len(graph.reads)
    ranges: dict[str, Ints] = {}
    for row, owners in (
        ("child", graph.edges[:, 0]),
        ("read", graph.reads[:, 0]),
        ("file", graph.makers),
    ):
        bounds = np.searchsorted(owners, np.arange(steps + 1))
        ranges |= {f"first_{row}": bounds[:-1], f"end_{row}": bounds[1:]}
    by_file, sibling = graph.reads[:, 1].argsort(kind="stable"), np.full(reads, NONE)
    is_same = np.diff(graph.reads[by_file, 1]) == 0
    sibling[by_file[:-1][is_same]] = by_file[1:][is_same]
    first_read = by_file[np.searchsorted(graph.reads[by_file, 1], np.arange(files))]
    return {
        "steps": rows(
            Step,
            steps,
            declared=workflow.runtimes,
            kind=workflow.kinds,
            parents=np.bincount(graph.edges[:, 1], minlength=steps),
            is_pinned=graph.are_at_source,
            **ranges,
        ),
        "children": graph.edges[:, 1],
        "files": rows(
            File, files, declared=workflow.sizes, maker=graph.makers, first_read=first_read
        ),
        "reads": rows(Read, reads, step=graph.reads[:, 0], file=graph.reads[:, 1], sibling=sibling),
        "runs": rows(Run, 1, kind=kind, end_step=steps, end_file=files, end_read=reads),
    }


@helper
def copy_at(workflows: Workflows, file: int, place: int) -> int:
    """Or NONE."""
    copy = workflows.files[file].first_copy
    while copy != NONE and workflows.copies[copy].place != place:
        copy = workflows.copies[copy].sibling
    return copy


@helper
def is_result(workflows: Workflows, file: File) -> bool:
    """Whether it goes back to the source, since no step reads it."""
    reader = workflows.steps[workflows.reads[file.first_read].step]
    return reader.first_child == reader.end_child


workflows_at = from_address(numba_type(Workflows))
