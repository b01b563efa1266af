"""Giving a workload its workflows. To the placement core, their steps are tasks of further kinds."""

from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from fogline.errors import InputError, quote, suggest
from fogline.scenario.distributions import Distribution
from fogline.scenario.kinds import Kinds, StepKind, Workflow
from fogline.scenario.placement import Machines
from fogline.scenario.schema import Scenario
from fogline.scenario.tasks import Kind
from fogline.scenario.workflows.formats import read_workflow
from fogline.scenario.workflows.graph import Graph, build_graph
from fogline.scenario.workflows.outline import amend, list_inline
from fogline.scenario.workflows.plans import read_plan
from fogline.scenario.workflows.schema import SOURCE
from fogline.scenario.workload import Workload
from fogline.tables.table import label_key
from fogline.units import span, written

_USUAL_STEPS, _FEWEST = (
    60_000,
    10,
)  # in a run whose count of tasks is not given, and its least tasks


def graph_of(scenario: Scenario, kind: Kind) -> Graph:
    assert scenario.tasks is not None
    where = f"{scenario.name}: tasks.kinds[{scenario.tasks.kinds.index(kind)}].steps"
    steps = read_workflow(kind.workflow) if kind.workflow else []
    for step in () if kind.resources else steps:
        step.slots = step.memory = None
    try:
        if kind.workflow:
            amend(steps, kind.steps)
            where = str(kind.workflow)
        noise = scenario.tasks.noise if kind.noise is None else kind.noise
        return build_graph(steps or list_inline(kind.steps), noise)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def with_workflows(scenario: Scenario, workload: Workload) -> Workload:
    tasks, kinds = workload.tasks, workload.kinds
    entries = {label_key(kind.name): kind for kind in tasks.kinds if kind.is_workflow}
    readings, steps_each = [], np.ones(len(kinds.names))
    for number, name in enumerate(kinds.names):
        if entry := entries.get(label_key(name)):
            kinds = _with_workflow(scenario, kinds, number, entry)
            workflow = kinds.workflows[number]
            steps_each[number] = len(workflow.graph.steps) - 2
            readings += (
                [f"{entry.workflow.name}: read {_in_words(workflow)}."] if entry.workflow else []
            )
    if not kinds.workflows:
        return workload
    shares = (
        np.bincount(workload.trace["kind"], minlength=len(steps_each))
        if workload.trace
        else [k.share for k in tasks.kinds]
    )
    mean, count = float(np.average(steps_each, weights=shares)), workload.count
    if not (workload.trace or "count" in tasks.model_fields_set):
        count = min(count, max(round(_USUAL_STEPS / mean), _FEWEST))
    return replace(
        workload, kinds=kinds, count=count, steps_each=mean, readings=workload.readings + readings
    )


def _with_workflow(scenario: Scenario, kinds: Kinds, number: int, entry: Kind) -> Kinds:
    graph, machines = graph_of(scenario, entry), scenario.machines
    where = f"{scenario.name}: tasks.kinds: in {quote(entry.name)},"
    named = {label_key(kind) for m in machines for kind in (*(m.kinds or ()), *m.speed_for)}
    found: dict[StepKind, int] = {}
    pins = {each.pin: each.id for each in graph.steps if each.pin}
    pinned = {pin: _pinned(scenario, pin, f"{where} the step {quote(pins[pin])}") for pin in pins}
    step_kinds = np.full(len(graph.steps), number)
    for at, step in enumerate(graph.steps[1:-1], 1):
        is_named = bool(named) and label_key(step.id) in named
        kind = StepKind(
            (*[step.id] * is_named, step.name, entry.name),
            pinned[step.pin] if step.pin else None,
            step.asset or entry.asset,
            step.memory or entry.memory,
            step.slots or entry.slots,
        )
        step_kinds[at] = found.setdefault(kind, len(kinds.names) + len(found))
    sizes, runtimes = graph.sizes.mean[None].copy(), graph.runtimes.mean[None].copy()
    own = (each.mean if each else 0.0 for each in (kinds.sizes[number], kinds.result_sizes[number]))
    graph.sizes_of(sizes, *own)
    graph.with_sizes(runtimes, sizes)
    names = [name for each in machines for name in each.names]
    try:
        plan = read_plan(entry.plan, graph, names) if entry.plan else None
    except InputError as error:
        raise InputError(f"{where} {error}") from None
    workflow, blank = Workflow(graph, step_kinds, runtimes[0], sizes[0], plan), [None] * len(found)
    whole = Distribution(fixed=float(runtimes.sum()))
    return replace(
        kinds,
        names=kinds.names + [kind.names[0] for kind in found],
        sizes=kinds.sizes + blank,
        runtimes=[
            *kinds.runtimes[:number],
            whole,
            *kinds.runtimes[number + 1 :],
            *[Distribution()] * len(found),
        ],
        result_sizes=kinds.result_sizes + blank,
        deadlines=kinds.deadlines + blank,
        columns=kinds.columns | {"result_size"},
        workflows=kinds.workflows | {number: workflow},
        of_steps=kinds.of_steps + list(found),
    )


def is_pinned_to(pin: str, name: str, entry: Machines) -> bool:
    """Whether it fits a machine's own name or its entry's, or its location or its stated tier."""
    names = filter(None, (name, entry.name, entry.at, entry.tier))
    return any(fnmatchcase(label_key(each), label_key(pin)) for each in names)


def _pinned(scenario: Scenario, pin: str, where: str) -> tuple[int, ...]:
    if label_key(pin) == SOURCE:
        return ()
    every = [(name, entry) for entry in scenario.machines for name in entry.names]
    if found := [n for n, each in enumerate(every) if is_pinned_to(pin, *each)]:
        return tuple(found)
    hint = suggest(pin, [SOURCE, *(name for name, _ in every)])
    raise InputError(f"{where} is pinned to {quote(pin)}, which is no machine. {hint}")


def _in_words(workflow: Workflow) -> str:
    size = written(workflow.sizes.sum(), ("B", "kB", "MB", "GB"))
    return (
        f"{len(workflow.runtimes) - 2:,} steps that run for {span(workflow.runtimes.sum())},"
        f" and {len(workflow.sizes):,} files of {size}"
    )
