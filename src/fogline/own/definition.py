"""What users write, and how it is found in their files."""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, overload

from fogline.errors import InputError, quote, suggest
from fogline.files import read_text

Function = Callable[..., Any]


@dataclass(frozen=True)
class OwnPolicy:
    decision: str
    name: str
    choose: Function
    state: Function | None = None
    finished: Function | None = None
    runs_here: Function | None = None
    goes_next: Function | None = None
    compiled: bool = True  # whether to try
    trained_on: tuple[tuple[str, int, int], ...] = ()  # as for a `Trained`

    def __call__(self, *arguments: Any) -> Any:
        return self.choose(*arguments)

    def named(self, name: str) -> Self:
        return replace(self, name=name)


@overload
def placement_policy(choose: Function, /) -> OwnPolicy: ...
@overload
def placement_policy(
    *,
    state: Function | None = None,
    finished: Function | None = None,
    runs_here: Function | None = None,
    goes_next: Function | None = None,
    compiled: bool = True,
) -> Callable[[Function], OwnPolicy]: ...
def placement_policy(choose: Function | None = None, /, **options: Any) -> Any:
    """Make a policy of `choose(fleet, task)`, which gives a machine, or a score for each machine.

    Args:
        state: `state(fleet)` gives each run's state, which the other functions then take last.
        finished: `finished(fleet, task)` hears of each task that leaves a machine.
        runs_here: `runs_here(fleet, task)` says whether a device with a `speed` keeps its task.
        goes_next: `goes_next(fleet, task)` scores a task that waits at a machine. The lowest starts.
        compiled: False runs it as plain Python, for a debugger.
    """
    return _decorate("placement", choose, options)


@overload
def lending_policy(choose: Function, /) -> OwnPolicy: ...
@overload
def lending_policy(
    *, state: Function | None = None, compiled: bool = True
) -> Callable[[Function], OwnPolicy]: ...
def lending_policy(choose: Function | None = None, /, **options: Any) -> Any:
    """Make a policy of `choose(ledger, device)`, which gives a lender, or -1 for none.

    It is asked when an emergency starts. The options are those of `placement_policy`.
    """
    return _decorate("lending", choose, options)


def _decorate(decision: str, choose: Function | None, options: dict[str, Any]) -> Any:
    def make(function: Function) -> OwnPolicy:
        return OwnPolicy(decision, getattr(function, "__name__", "own"), function, **options)

    return make if choose is None else make(choose)


def is_reference(text: str) -> bool:
    return text.rpartition(":")[0].endswith(".py")


def load(reference: str) -> Any:
    """What "my_file.py:name" names. The file is run from its source, so no edit is missed."""
    file, _, name = reference.rpartition(":")
    if not is_reference(reference):
        raise InputError(f"{quote(reference)} does not name a function, as my_file.py:name does.")
    path = Path(file).absolute()
    source, found = (
        read_text(Path(file), 10_000_000),
        {"__name__": "__policy__", "__file__": str(path)},
    )
    sys.path.insert(0, str(path.parent))
    imported, caches, sys.dont_write_bytecode = set(sys.modules), sys.dont_write_bytecode, True
    try:
        exec(compile(source, str(path), "exec"), found)
    except Exception as error:
        raise InputError(f"{file} does not run: {describe(error, str(path))}") from error
    finally:
        sys.path.remove(str(path.parent))
        sys.dont_write_bytecode = caches
        # The modules beside it are forgotten, to be read anew next time and sent whole to a cluster.
        for module in sys.modules.keys() - imported:
            top = module.partition(".")[0]
            if top != "fogline" and any(
                (path.parent / each).is_file() for each in (f"{top}.py", f"{top}/__init__.py")
            ):
                del sys.modules[module]
    if name not in found:
        own = [key for key, value in found.items() if isinstance(value, OwnPolicy)]
        raise InputError(f"{file}: defines no {quote(name)}. {suggest(name, own or found)}")
    return found[name]


def describe(error: BaseException, file: str | None) -> str:
    """An exception, and the last line of the user's file that it passed through."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
    ]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
