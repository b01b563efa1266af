"""Three kinds of compiled function, and a disk cache that never serves stale code.

- A `helper` is inlined where compiled code calls it, and is plain Python elsewhere.
- A `kernel` is what Python calls. It releases the GIL.
- A `Hook` is called through its address, so that one compiled loop serves every policy.
"""

import hashlib
import inspect
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import compiler, event
from numba.core.ccallback import CFunc
from numba.extending import intrinsic, overload, register_jitable

from fogline.compiled.lanes import Lanes, spread
from fogline.compiled.structs import numba_type

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")
_SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (fogline[\w.]+) import ([\w, ]*)", re.MULTILINE)

# Sums and minima may be reordered, which lets them vectorise. Infinities keep their meaning.
_REORDER = {"reassoc", "contract", "nsz", "nnan", "arcp", "afn"}


class _InlineOnly(compiler.Compiler):
    """Leaves a helper as it is lowered, to be optimised once, inside the function that it ends up in.

    Numba would optimise it and make machine code that nothing calls, and again for each helper
    that calls it, which is a third of all the time that compiling takes.
    """

    def compile_extra(self, function: Any) -> Any:
        library = self.state.library = self.state.targetctx.codegen().create_library(
            function.__name__
        )

        def mark_as_inlined() -> None:
            for each in library._final_module.functions:
                if not each.is_declaration and b"alwaysinline" in b" ".join(each.attributes):
                    each.linkage = "available_externally"

        library._optimize_final_module = mark_as_inlined
        return super().compile_extra(function)


def helper(function: _F) -> _F:
    """Make a function callable from compiled code, with exact floating point."""
    return cast("_F", register_jitable(**_INLINED)(function))


_INNER = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED = _INNER | {"forceinline": True, "pipeline_class": _InlineOnly}


def routine(function: _F) -> _F:
    """A helper that is too large, or too seldom called, to be worth inlining."""
    return cast("_F", register_jitable(**_INNER)(function))


@helper
def widened(number: int) -> int:
    """A row's small integer or a constant, as any other. Each would have a routine compiled anew."""
    return np.int64(number)  # type: ignore[return-value]


def vectorised(function: _F) -> _F:
    """A routine whose floating-point operations may be reordered."""
    return cast("_F", register_jitable(**_INNER, fastmath=_REORDER)(function))


@cache
def can_cache() -> bool:
    """Whether Numba finds a folder that it may write to: beside the source, or the user's own."""
    try:
        numba.njit(cache=True)(can_cache.__wrapped__)
    except RuntimeError:
        return False
    return True


def _cached(compiled: Any) -> Any:
    """Keep what it compiles on disk, if that can be written and has room."""
    if can_cache():
        compiled.enable_caching()
        compiled._cache._guard_against_spurious_io_errors = lambda: suppress(OSError)
    return compiled


def kernel(function: _F) -> _F:
    """Compile a function that Python calls, on its first call."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return cast("_F", _cached(numba.njit(**options)(_keyed(function))))


def compile_now(*kernels: Any) -> None:
    """For kernels whose annotations are their signatures, so that no first call has to wait."""
    for each in kernels:
        hints = get_type_hints(each.py_func, include_extras=True)
        each.compile(tuple(numba_type(hints[name]) for name in hints if name != "return"))


class Hook:
    """A function that compiled code reaches by `call`. Its annotations are its signature."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._compiled: Any = None
        self._lock = threading.Lock()

    @property
    def address(self) -> int:
        with self._lock:
            if self._compiled is None:
                *takes, gives = map(numba_type, get_type_hints(self.function).values())
                options = {"error_model": "numpy"}
                compiled = _cached(CFunc(_keyed(self.function), (tuple(takes), gives), {}, options))
                compiled.compile()
                self._compiled = compiled
        return int(self._compiled.address)


@intrinsic
def _call(typing: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [builder.extract_value(args[1], i) for i in range(len(arguments))]
        shape = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], shape.as_pointer()), values)

    return types.int64(address, arguments), generate


call = cast("Callable[[int, tuple[Any, ...]], int]", _call)
"""Call the hook at an address. A struct may be passed as its address, unknown to the caller."""


def from_address(kind: Any) -> Callable[[int], Any]:
    """A compiled function from an address to the struct of this Numba type that is there."""

    @intrinsic
    def convert(typing: Any, address: Any) -> Any:
        return kind(types.int64), lambda context, builder, _, args: builder.inttoptr(
            args[0], context.get_value_type(kind)
        )

    return convert


def pick(condition: bool, chosen: _T, other: _T) -> _T:
    """`chosen if condition else other`, compiled with no branch, for a condition left to chance."""
    return chosen if condition else other


@overload(pick)
def _compiled_pick(condition: Any, chosen: Any, other: Any) -> Any:
    def implementation(condition: Any, chosen: Any, other: Any) -> Any:
        return _select(condition, chosen, other)

    return implementation


@intrinsic
def _select(typing: Any, condition: Any, chosen: Any, other: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(condition, Lanes):
            lanes = signature.return_type
            both = zip(args[1:], (chosen, other), strict=True)
            return builder.select(
                args[0], *(spread(context, builder, *each, lanes) for each in both)
            )
        if signature.return_type == types.int64:
            # LLVM turns a select in a loop back into a branch, but cannot see through a mask
            # that has passed through an empty piece of assembly.
            word = args[1].type
            mask = builder.sext(args[0], word)
            mask = builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [mask], False)
            return builder.xor(args[2], builder.and_(builder.xor(args[1], args[2]), mask))
        value = builder.select(*args)
        value.set_metadata("unpredictable", builder.module.add_metadata([]))
        return value

    if isinstance(condition, Lanes):
        return (chosen if isinstance(chosen, Lanes) else other)(condition, chosen, other), generate
    kind = typing.unify_types(types.unliteral(chosen), types.unliteral(other))
    return kind(types.boolean, kind, kind), generate


@contextmanager
def on_compiling(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` whenever a function that the cache lacks begins to compile."""

    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            notify()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


def _keyed(function: _F) -> _F:
    """Put a hash of all the sources that a function may use into its name in the cache.

    Numba watches the function's own file alone, and would miss an edit to a helper elsewhere.
    """
    function.__qualname__ = f"{function.__name__}_{_fingerprint(inspect.getfile(function))}"
    return function


@cache
def _fingerprint(start: str) -> str:
    sources, unread = {}, [Path(start)]
    while unread:
        if (path := unread.pop()) not in sources:
            sources[path] = _source(path)
            for module, names in _IMPORT.findall(sources[path]):
                unread.append(file := _file_of(module))
                if file.name == "__init__.py":  # a package, whose names may be modules
                    inner = (_file_of(f"{module}.{name.split()[0]}") for name in names.split(","))
                    unread += filter(Path.is_file, inner)
    return hashlib.sha256("".join(sorted(sources.values())).encode()).hexdigest()[:12]


@cache
def _source(path: Path) -> str:
    return path.read_text(encoding="utf-8")


@cache
def _file_of(module: str) -> Path:
    path = _SOURCE_ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
