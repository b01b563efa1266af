"""From a file, a built-in's name or a dictionary, with overrides, to a checked scenario."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fogline.errors import InputError, printable, quote, suggest
from fogline.files import read_text
from fogline.scenario.fields import KeyProblem
from fogline.scenario.network.graphs import as_lists
from fogline.scenario.schema import Scenario
from fogline.tables.formats import is_delimited

Source = str | os.PathLike[str] | Mapping[str, Any] | None

DEFAULT = "city"
BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.toml"))}
MAX_BYTES = 20_000_000
_MOST_PROBLEMS = 10
_SECTIONS = (
    *("placement", "tasks", "lending", "emergencies", "outages", "learning"),
    *("network", "movement", "serve", "mqtt"),
)


def load_scenario(
    source: Source = None,
    overrides: Mapping[str, Any] | None = None,
    live: bool = False,
    machines: Sequence[Mapping[str, Any]] = (),
) -> Scenario:
    """Read and check a scenario. `overrides` maps dotted keys to the values that they take.

    `machines` are entries to add to its own.
    """
    if isinstance(source, Mapping):
        name, folder, document = (
            "fleet" if machines and not source else "scenario",
            Path(),
            plain_values(source),
        )
    elif not isinstance(source, str | os.PathLike | None):
        raise InputError(
            f"{quote(source)} is not a scenario: a file, a built-in's name or a dictionary."
        )
    else:
        name = DEFAULT if source is None else os.fspath(source)
        path = BUILT_IN[name] if source is None else _find(name)
        folder, document = Path() if path in BUILT_IN.values() else path.parent, _parse(path)
    if machines and isinstance(document.setdefault("machines", []), list):
        document["machines"] += plain_values(machines)
    if not isinstance(overrides, Mapping | None):
        raise InputError('`set` is a dictionary, like {"placement.beta": 0.8}.')
    for key, value in _flattened(overrides or {}):
        _override(document, key, plain_values(value))
    try:
        scenario = Scenario.model_validate(document, context={"folder": folder, "live": live})
    except ValidationError as error:
        problems = [f"{name}: {explain(problem)}" for problem in error.errors()[:_MOST_PROBLEMS]]
        raise InputError("\n".join(problems)) from None
    scenario._name, scenario._document, scenario._folder = name, plain_values(document), folder
    return scenario


def plain_values(value: Any) -> Any:
    """A copy that holds only what JSON can: NumPy's numbers become Python's, and paths text."""
    if hasattr(value, "is_directed"):  # a NetworkX graph
        value = as_lists(value)
    if isinstance(value, Mapping):
        return {key: plain_values(each) for key, each in value.items() if each is not None}
    if isinstance(value, list | tuple):
        return list(map(plain_values, value))
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, str | int | float | list | None) else str(value)


def parse_values(text: str) -> tuple[str, list[Any]]:
    """Split "KEY=A,B,C". Values that hold commas themselves must be TOML."""
    key, _, values = text.partition("=")
    key, whole = parse_override(f"{key}=[{values}]" if values else text)
    if isinstance(whole, list):
        return key, whole
    return key, [parse_override(f"{key}={value}")[1] for value in values.split(",")]


def parse_override(text: str) -> tuple[str, Any]:
    """Split "KEY=VALUE". The value is TOML if it can be, and else text, so "5 s" needs no quotes."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{quote(text)}: write KEY=VALUE, like placement.beta=0.8.")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return key.strip(), value.strip()


def _flattened(overrides: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A table that is given for a whole section changes only the keys that it names."""
    for key, value in overrides.items():
        if isinstance(value, Mapping) and str(key).split(".")[-1] in _SECTIONS:
            yield from _flattened({f"{key}.{inner}": item for inner, item in value.items()})
        else:
            yield str(key), value


def _find(name: str) -> Path:
    if name in BUILT_IN and not Path(name).is_file():
        return BUILT_IN[name]
    if not Path(name).exists():
        nearby = [] if Path(name).parent.name else [path.name for path in Path().glob("*.toml")]
        hint = "" if Path(name).parent.name else f" {suggest(name, [*BUILT_IN, *nearby])}"
        raise InputError(f"{name}: there is no such file or built-in scenario.{hint}")
    return Path(name)


def _parse(path: Path) -> dict[str, Any]:
    if path.is_dir():
        inside = sorted(str(each) for each in path.glob("*.toml"))
        raise InputError(
            f"{path}: is a folder. " + (suggest("", inside) if inside else "Name a scenario.")
        )
    if not is_delimited(path) or re.search(r"(?i)\.[ct]sv(\.gz)?$", path.name):
        hint = "Run `fogline init`, and name this as the `file` of its [tasks] or [emergencies]."
        raise InputError(f"{path}: is a trace, and a scenario is needed. {hint}")
    text = read_text(path, MAX_BYTES)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path}: nested too deeply.") from None
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        shown = (
            f" The line is {quote(text.splitlines()[int(line[1]) - 1].strip())}." if line else ""
        )
        raise InputError(f"{path}: not valid TOML: {error}.{shown}") from None


def _override(document: dict[str, Any], key: str, value: Any) -> None:
    """An entry of a list is named by its number from 0 or by its name; "*" is every entry."""
    *path, last = re.sub(r"\[([^]]*)\]", r".\1", key).split(".")
    holders: list[Any] = [document]
    for step in path:
        holders = [
            holder.setdefault(place, {}) if isinstance(holder, dict) else holder[place]
            for holder in holders
            for place in _places(holder, step, key)
        ]
    for holder in holders:
        for place in _places(holder, last, key):
            holder[place] = value
            if value is None and isinstance(holder, dict):
                del holder[place]


def _places(holder: Any, step: str, key: str) -> list[Any]:
    if isinstance(holder, dict):
        return [step]
    if not isinstance(holder, list):
        raise InputError(f"cannot set {quote(key)}: {quote(holder)} has no key {quote(step)}.")
    names = [_name_of(entry) if isinstance(entry, dict) else "" for entry in holder]
    places = [n for n, name in enumerate(names) if step in ("*", str(n))]
    if places := places or [n for n, name in enumerate(names) if name == step]:
        return places
    choices = [name or str(number) for number, name in enumerate(names)]
    hint = suggest(step, [*choices, "*"])
    raise InputError(f"cannot set {quote(key)}: the list has no entry {quote(step)}. {hint}")


def _name_of(entry: dict[str, Any]) -> str:
    """A link that has none goes by its ends."""
    ends = entry.get("between")
    return str(entry.get("name", "-".join(map(str, ends)) if isinstance(ends, list) else ""))


def explain(problem: ErrorDetails) -> str:
    steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"]]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, KeyProblem):
        steps.append(f".{cause.key}")
    if cause is not None:
        message = str(cause)
    elif problem["type"] in ("too_short", "string_too_short"):
        message = "must not be empty."
    elif problem["type"] == "missing":
        message = "is missing."
    elif problem["type"] == "extra_forbidden":
        message = "unknown key."
    elif problem["type"] in ("model_type", "dict_type"):
        message = f"{quote(problem['input'])} should be a table of keys."
    elif problem["type"] == "list_type":
        message = f"should be a list, like [[{problem['loc'][-1]}]] or [...]."
    else:
        rule = (
            re.sub(r"^\w+ ", "", problem["msg"]) if " should " in problem["msg"] else problem["msg"]
        )
        message = f"{quote(problem['input'])} {rule}."
    return f"{printable(''.join(steps).lstrip('.'))}: {message}"
