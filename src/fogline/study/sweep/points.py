"""One point of a sweep, packed with the files that it reads, and how one of its runs is made."""

import hashlib
import json
import logging
import tempfile
import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fogline.compiled.slices import Progress
from fogline.files import read_bytes
from fogline.scenario.inputs import read_inputs
from fogline.scenario.loading import load_scenario
from fogline.scenario.schema import Scenario
from fogline.study.base import Study
from fogline.study.comparison import STUDIES
from fogline.study.entrants import Entrant
from fogline.tables.table import MAX_BYTES

Files = dict[str, bytes]
_FILES, _OF_NAMES = ("file", "workflow"), ("plan", "after", "stay", "speed_for", "exclude")
_loading = threading.Lock()


@dataclass(frozen=True)
class Unit:
    """One run. Its key changes with anything that could change its figures."""

    document: str  # the scenario as JSON, in which each file is named by its content
    decision: str
    entrant: Entrant
    seed: int
    key: str
    is_proved: bool  # False if it runs plain Python, which might read anything; it is never reused


class Packer:
    def __init__(self) -> None:
        self.files: Files = {}
        self._name = cache(self._pack)

    def document(self, scenario: Scenario) -> str:
        packed = _with_files(
            scenario.shareable, lambda file: self._name(scenario.folder / Path(file).expanduser())
        )
        return json.dumps(packed)

    def _pack(self, path: Path) -> str:
        content = read_bytes(path, MAX_BYTES)
        name = path.name[:-3] if path.suffix.lower() == ".gz" else path.name
        packed = f"{hashlib.sha256(content).hexdigest()[:32]}/{name}"
        self.files[packed] = content
        return packed


def new_unit(document: str, files: Files, decision: str, entrant: Entrant, seed: int) -> Unit:
    has_own = any(each.own for each in (entrant, *entrant.pair))
    proofs = _study_of(document, files, decision).proofs(entrant, seed) if has_own else []
    key = _digest(
        document, decision, _identity(entrant), proofs, seed, code_version(), _libraries()
    )
    is_proved = None not in proofs
    return Unit(
        document, decision, entrant, seed, key if is_proved else uuid.uuid4().hex, is_proved
    )


def _identity(entrant: Entrant) -> Any:
    halves = [_identity(each) for each in entrant.pair]
    return (
        entrant.policy,
        entrant.learns,
        entrant.side,
        entrant.trained and entrant.trained.digest,
        halves,
    )


@cache
def code_version() -> str:
    """Of fogline itself, so that results from before an upgrade or an edit are not mixed in."""
    root = Path(__file__).parents[2]
    sources = sorted([*root.rglob("*.py"), *root.rglob("*.json")])
    return _digest(*(path.read_text("utf-8") for path in sources))


@cache
def _libraries() -> list[str]:
    """The versions of those that read files, draw numbers or compute with them."""
    return [version(name) for name in ("fastexcel", "numba", "numpy", "polars", "scipy")]


def _digest(*facts: Any) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def run_unit(unit: Unit, files: Files, progress: Progress = lambda _: None) -> dict[str, float]:
    study = _study_of(unit.document, files, unit.decision)
    (job,) = study.jobs([unit.entrant], [unit.seed], False)
    run = job.run(progress)
    demand = getattr(run, "demand", None)
    return run.outcome.figures | ({"floor": demand.floor, "load": demand.load} if demand else {})


_held: Files = {}


def _study_of(document: str, files: Files, decision: str) -> Study:
    with _loading:
        _held.clear()
        _held.update(files)
        return _study(document, decision)


@lru_cache(4)
def _study(document: str, decision: str) -> Study:
    """The files are needed only while they are read. A sweep gave their notes when it began."""
    with tempfile.TemporaryDirectory() as folder:

        def unpack(name: str) -> str:
            path = Path(folder, name)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(_held[name])
            return str(path)

        inputs = read_inputs(load_scenario(_with_files(json.loads(document), unpack)))
        return STUDIES[decision](inputs, logging.DEBUG)


def _with_files(value: Any, rename: Callable[[str], str]) -> Any:
    """With its keys sorted, but for the tables whose keys are users' own names, and whose order may count."""
    if not isinstance(value, Mapping):
        return [_with_files(each, rename) for each in value] if isinstance(value, list) else value
    return {
        key: rename(each)
        if key in _FILES
        else each
        if key in _OF_NAMES
        else _with_files(each, rename)
        for key, each in sorted(value.items(), key=lambda item: str(item[0]))
    }
