"""The functions that a scenario names for its kinds and their steps. A request never carries code."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fogline.errors import InputError, quote
from fogline.own.definition import describe, is_reference, load
from fogline.scenario.schema import Scenario
from fogline.scenario.tasks import Kind
from fogline.scenario.workflows.reading import graph_of
from fogline.tables.table import label_key


@dataclass(frozen=True)
class LiveStep:
    name: str
    function: Callable[..., Any]  # of its parents' results or, if it has none, of the body
    parents: list[str]
    is_at_source: bool = False


@dataclass(frozen=True)
class Runnable:
    kind: Kind
    steps: list[LiveStep]  # each after its parents. A kind that is no workflow has one


def load_functions(scenario: Scenario) -> dict[str, Runnable]:
    """By the key of the kind's name."""
    found = {}
    for number, kind in enumerate(scenario.tasks.kinds if scenario.tasks else ()):
        where = f"{scenario.name}: tasks.kinds[{number}]"
        if kind.function:
            steps = [LiveStep(kind.name, _load(scenario, kind.function, where), [])]
        elif any(step.function for step in kind.steps):
            graph, places = (
                graph_of(scenario, kind),
                {step.name: n for n, step in enumerate(kind.steps)},
            )
            steps = [
                LiveStep(
                    step.id,
                    _load(
                        scenario,
                        kind.steps[places[step.id]].function,
                        f"{where}.steps[{places[step.id]}]",
                    ),
                    step.parents,
                    is_at_source,
                )
                for step, is_at_source in zip(
                    graph.steps[1:-1], graph.are_at_source[1:].tolist(), strict=False
                )
            ]
        else:
            continue
        found[label_key(kind.name)] = Runnable(kind, steps)
    return found


def _load(scenario: Scenario, name: str | None, where: str) -> Callable[..., Any]:
    where = f"{where}.function"
    if name is None:
        raise InputError(f"{where}: is missing, and the kind's other steps have one.")
    try:
        function = (
            load(str(scenario.folder / name)) if is_reference(name) else pkgutil.resolve_name(name)
        )
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except Exception as error:
        hint = 'Write "my_file.py:name" or "my_module:name".'
        raise InputError(f"{where}: {describe(error, None)}. {hint}") from None
    if not callable(function):
        raise InputError(f"{where}: {quote(name)} is not a function.")
    return function
