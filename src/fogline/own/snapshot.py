"""A copy of a user's function that holds all that it reads, and a hash of that copy.

Only the copy is ever compiled. Whatever the walk does not understand is left out of it, so that
Numba refuses the function, which then runs as plain Python. Compiled code can open no file and
import nothing. So two snapshots with one hash are proved to behave alike, and nothing is claimed
of plain Python.
"""

import dis
import enum
import hashlib
import sysconfig
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from fogline.own.checks import UNCHECKED, checked

_INSTALLED = tuple(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib"))
# Numba compiles calls of these from code of its own, so their names say all that there is to say.
_LIBRARIES = frozenset({"builtins", "cmath", "math", "numpy", "operator", "_operator", "heapq"})
_LIBRARIES |= {"_heapq", "random", "fogline"}
_PLAIN_DATA = (str, bytes, int, float, complex, range, type(None), np.number, np.bool_, np.dtype)


class Snapshot:
    def __init__(self, function: Any) -> None:
        self._hash = hashlib.sha256()
        self._copies: dict[Any, tuple[int, Any]] = {}
        self._open: set[Any] = set()  # the functions and modules that the walk is inside
        self.refusal: str | None = None
        self.function = self._copy(function, ())
        self.digest = self._hash.hexdigest()

    def _copy(self, value: Any, names: tuple[str, ...]) -> Any:
        """`names` are all that the function at hand could ask a module for."""
        if isinstance(value, enum.Enum | enum.EnumType):
            members: Any = value if isinstance(value, enum.EnumType) else type(value)
            self._note(value, [(name, each.value) for name, each in members.__members__.items()])
            return value
        if isinstance(value, _PLAIN_DATA):
            self._note(type(value), value)
            return value
        if type(value) is np.ndarray and not value.dtype.hasobject:
            self._note(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
            return value.copy()
        if isinstance(value, tuple):
            self._note(len(value), getattr(value, "_fields", None))
            items = [self._copy(each, names) for each in value]
            return type(value)._make(items) if hasattr(value, "_fields") else tuple(items)  # type: ignore[attr-defined]
        if isinstance(value, ModuleType):
            return self._module(value, names)
        if _is_of_library(value):
            self._refuse_unchecked([value.__name__])
            self._note(getattr(value, "__module__", None), value.__name__)
            return value
        if isinstance(value, Dispatcher):
            return self._function(value.py_func)
        if isinstance(value, FunctionType) and not value.__code__.co_filename.startswith(
            _INSTALLED
        ):
            return self._function(value)
        if isinstance(value, type) and (issubclass(value, Exception) or hasattr(value, "_fields")):
            self._note(value, vars(value).get("_fields"), vars(value).get("_field_defaults"))
            return value
        self._note("left out")
        return type(type(value).__name__, (), {})()

    def _module(self, module: ModuleType, names: tuple[str, ...]) -> ModuleType:
        self._note(module.__name__)
        if _is_library(module.__name__):
            return module
        copy = ModuleType(module.__name__)
        if (module, names) not in self._open:
            self._open.add((module, names))
            vars(copy).update(self._named(vars(module), names, names))
            self._open.remove((module, names))
        return copy

    def _function(self, function: Any) -> Any:
        if function in self._open:
            self.refusal = f"{function.__name__} calls itself, to a depth that cannot be checked"
            return None
        if function not in self._copies:
            self._open.add(function)
            copy = self._new(function)
            self._copies[function] = len(self._copies), copy
            self._open.remove(function)
        number, copy = self._copies[function]
        self._note("function", number)
        return copy

    def _new(self, function: FunctionType) -> Any:
        codes = list(_with_inner(function.__code__))
        for code in codes:
            constants = [_spelled(each) for each in code.co_consts]
            arguments = code.co_varnames, code.co_argcount, code.co_flags, code.co_freevars
            self._note(code.co_code, code.co_exceptiontable, code.co_names, constants, arguments)
        names = tuple(sorted({name for code in codes for name in code.co_names}))
        self._refuse_unchecked(names)
        steps = (step for code in codes for step in dis.get_instructions(code))
        loaded = sorted({step.argval for step in steps if step.opname == "LOAD_GLOBAL"})
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        copy = FunctionType(
            function.__code__,
            self._named(function.__globals__, loaded, names) | {"__name__": "__policy__"},
            None,
            self._copy(function.__defaults__, names),
            tuple(map(CellType, self._copy(cells, names))),
        )
        keywords = function.__kwdefaults__ or {}
        copy.__kwdefaults__ = self._named(keywords, list(keywords), names) or None
        return checked(copy)

    def _named(self, scope: Any, wanted: Any, names: tuple[str, ...]) -> dict[str, Any]:
        present = [name for name in wanted if name in scope]
        self._note(present)
        return {name: self._copy(scope[name], names) for name in present}

    def _refuse_unchecked(self, names: Any) -> None:
        for name in UNCHECKED.intersection(names):
            self.refusal = f"it uses {name}, which is not checked when compiled"

    def _note(self, *facts: Any) -> None:
        self._hash.update(repr(facts).encode())


def _is_library(name: str | None) -> bool:
    return (name or "").partition(".")[0] in _LIBRARIES


def _is_of_library(value: Any) -> bool:
    if isinstance(value, np.ufunc):
        return getattr(np, value.__name__, None) is value
    is_named = callable(value) and isinstance(getattr(value, "__name__", None), str)
    return is_named and _is_library(getattr(value, "__module__", None))


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _with_inner(each)


def _spelled(constant: Any) -> Any:
    """A constant of some code, in a form that is the same in every process."""
    if isinstance(constant, CodeType):
        return "code"
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
