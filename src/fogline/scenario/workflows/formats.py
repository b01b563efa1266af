"""Reading workflows in WfCommons' WfFormat and in Pegasus's DAX."""

import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fogline.errors import InputError, quote
from fogline.files import read_text
from fogline.scenario.fields import LARGEST
from fogline.scenario.network.graphs import plain_xml
from fogline.scenario.workflows.outline import ListedStep
from fogline.tables.formats import ending_of

MAX_BYTES = 500_000_000


def read_workflow(path: Path) -> list[ListedStep]:
    is_json = ending_of(path) == ".json"
    content = read_text(path, MAX_BYTES) if is_json else plain_xml(path, MAX_BYTES)
    try:
        if is_json:
            return _wfformat(json.loads(content)["workflow"])
        return _dax(ElementTree.fromstring(content))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ElementTree.ParseError, ValueError, RecursionError) as error:
        problem = f"not valid {'JSON' if is_json else 'XML'}: {error}"
    except KeyError as error:
        problem = f"an entry lacks {quote(error.args[0])}"
    except (LookupError, TypeError, AttributeError):
        problem = "its entries are not as that format has them"
    raise InputError(f"{path}: {problem}. A workflow is WfFormat (.json) or Pegasus DAX (.xml).")


def _number(value: Any, step: str, what: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = float("nan")
    if not 0 <= number <= LARGEST:
        problem = "missing" if value is None else "negative" if number < 0 else "not a number"
        raise InputError(
            f"in the step {quote(step)}, {what} is {problem}"
            + f": {quote(value)}" * (value is not None)
            + "."
        )
    return number


def _add_file(step: ListedStep, name: str, link: str, size: Any) -> None:
    size, link = _number(size, step.id, f"the size of {quote(name)}"), link.strip().lower()
    if link in ("input", "inout"):
        step.inputs[name] = size
    if link in ("output", "inout"):
        step.outputs[name] = size


def _set_needs(step: ListedStep, cores: Any, memory: Any, unit: float) -> None:
    step.slots = max(round(_number(cores or 1, step.id, "the count of cores")), 1)
    step.memory = unit * _number(memory or 0, step.id, "the memory")


def _wfformat(workflow: dict[str, Any]) -> list[ListedStep]:
    """From version 1.5 on it keeps files and measurements apart from the tasks, and in 1.4 inside them."""
    described = workflow.get("specification", workflow)
    sizes = {each["id"]: each.get("sizeInBytes") for each in described.get("files", ())}
    measured = {each["id"]: each for each in workflow.get("execution", {}).get("tasks", ())}
    steps: dict[str, list[ListedStep]] = {}
    children: list[tuple[str, str]] = []
    for task in described["tasks"]:
        key = task["name" if described is workflow else "id"]
        facts, name = measured.get(key, task), task.get("category") or task.get("name") or key
        program = str((facts.get("command") or {}).get("program") or " ")
        step = ListedStep(
            str(key),
            re.sub(r"_(ID)?\d+$", "", str(name)) if re.search(r"[\s/]", program) else program,
            _number(facts.get("runtimeInSeconds"), key, "runtimeInSeconds"),
            list(map(str, task.get("parents", ()))),
        )
        _set_needs(step, facts.get("coreCount", facts.get("cores")), facts.get("memoryInBytes"), 1)
        for link in ("input", "output"):
            for file in task.get(f"{link}Files", ()):
                _add_file(step, str(file), link, sizes.get(file))
        for file in task.get("files", ()):
            _add_file(step, str(file["name"]), file["link"], file.get("sizeInBytes"))
        steps.setdefault(step.id, []).append(step)
        children += [(step.id, str(child)) for child in task.get("children", ())]
    return _joined(steps, children)


def _dax(root: ElementTree.Element) -> list[ListedStep]:
    """Version 2 has run times as attributes, and version 3 as profiles."""
    steps: dict[str, list[ListedStep]] = {}
    for job in root.iterfind("{*}job"):
        facts = {each.get("key", "").lower(): each.text for each in job.iterfind("{*}profile")}
        facts, key = facts | job.attrib, job.attrib["id"]
        runtime = _number(facts.get("runtime"), key, "the runtime")
        step = ListedStep(key, job.get("name") or key, runtime)
        _set_needs(step, facts.get("cores"), facts.get("memory"), 1e6)
        for use in job.iterfind("{*}uses"):
            name, size = (
                use.get("file") or use.attrib["name"],
                use.findtext("{*}metadata[@key='size']"),
            )
            _add_file(step, name, use.get("link", ""), use.get("size", size))
        steps.setdefault(key, []).append(step)
    pairs = [
        (parent.attrib["ref"], child.attrib["ref"])
        for child in root.iterfind("{*}child")
        for parent in child.iterfind("{*}parent")
    ]
    return _joined(steps, pairs)


def _joined(steps: dict[str, list[ListedStep]], pairs: list[tuple[str, str]]) -> list[ListedStep]:
    """`pairs` are the ids of parents and their children."""
    if not steps:
        raise InputError("has no steps.")
    for key in (key for key, alike in steps.items() if len(alike) > 1):
        raise InputError(f"two steps have the id {quote(key)}.")
    for parent, child in pairs:
        if child not in steps:
            raise InputError(
                f"the step {quote(parent)} has the child {quote(child)}, which is no step."
            )
        steps[child][0].parents.append(parent)
    return [alike[0] for alike in steps.values()]
