"""A workflow's steps and files as they are listed, inline or in a file, before they are put in order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from fogline.errors import InputError, quote, suggest
from fogline.scenario.distributions import Distribution
from fogline.scenario.workflows.schema import Step
from fogline.tables.table import label_key

Figure = float | Distribution
OF_TASK = -1.0  # in place of a file's size: the task's own `size`, or its `result_size`
_CHANGEABLE = ("runtime", "pin", "chance", "asset", "memory", "slots")


@dataclass(slots=True)
class ListedStep:
    id: str
    name: str  # of what it runs, which like steps share
    runtime: Figure | None
    parents: list[str] = field(default_factory=list)  # their ids
    inputs: dict[str, Figure] = field(default_factory=dict)  # the sizes of files, by their names
    outputs: dict[str, Figure] = field(default_factory=dict)
    pin: str | None = None
    chance: float = 1.0
    asset: str | None = None
    memory: float | None = None
    slots: int | None = None


def list_inline(steps: Sequence[Step]) -> list[ListedStep]:
    """A first step with no `size` reads the task's input, and a last with no `result_size` makes its result."""
    listed = {label_key(each.name): ListedStep(each.name, each.name, None) for each in steps}
    own = {label_key(each.name): each for each in steps}
    for key, step in own.items():
        _change(listed[key], step)
        if step.size or not step.after:
            name = f"input of {key}" if step.size else "input"
            listed[key].inputs[name] = step.size or OF_TASK
        if step.result_size:
            listed[key].outputs[f"result of {key}"] = step.result_size
        for words, size in step.after.items():
            if (of := label_key(words)) not in own:
                hint = suggest(words, [each.name for each in steps])
                raise InputError(
                    f"the step {quote(step.name)} comes after {quote(words)}, which is no step. {hint}"
                )
            name = f"{of}\0{key}" if size else f"result of {of}"
            listed[key].parents.append(listed[of].id)
            listed[key].inputs[name] = listed[of].outputs[name] = size or own[of].result_size or 0.0
    for key, each in listed.items():
        each.outputs = each.outputs or {f"result of {key}": OF_TASK}
    return list(listed.values())


def amend(listed: Sequence[ListedStep], steps: Sequence[Step]) -> None:
    """Give a file's steps the figures of the entries whose names fit their ids or their names."""
    for step in steps:
        for key in sorted(step.model_fields_set - {"name", *_CHANGEABLE}):
            raise InputError(
                f"the step {quote(step.name)} has its `{key}` from the file. Remove it."
            )
        pattern = label_key(step.name)
        fitting = [
            each
            for each in listed
            if any(fnmatchcase(label_key(words), pattern) for words in (each.id, each.name))
        ]
        if not fitting:
            hint = suggest(step.name, dict.fromkeys(each.name for each in listed))
            raise InputError(f"the file has no step {quote(step.name)}. {hint}")
        for each in fitting:
            _change(each, step)


def _change(listed: ListedStep, step: Step) -> None:
    for key in step.model_fields_set.intersection(_CHANGEABLE):
        setattr(listed, key, getattr(step, key))
