"""A hash of a function and all that it reads, which changes whenever its behaviour might."""

import hashlib
import pickle
import secrets
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from fogline.own.definition import OwnPolicy

_INSTALLED = (
    *(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
)


def is_users(function: Any) -> bool:
    return isinstance(function, FunctionType) and not function.__code__.co_filename.startswith(
        _INSTALLED
    )


def names_in(code: CodeType) -> list[str]:
    inner = (names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return sorted(set(code.co_names).union(*inner))


def fingerprint(*things: Any) -> str:
    digest = hashlib.sha256()
    for part in _parts(things, set()):
        digest.update(b"%d:%b" % (len(part), part))
    return digest.hexdigest()


def _parts(thing: Any, seen: set[int]) -> Iterator[bytes]:
    thing = getattr(thing, "py_func", thing) if callable(thing) else thing
    if isinstance(thing, FunctionType | ModuleType):
        if id(thing) in seen:
            return
        seen.add(id(thing))
    if isinstance(thing, OwnPolicy):
        yield from _parts(tuple(vars(thing).values()), seen)
    elif isinstance(thing, tuple | list):
        yield b"(%d" % len(thing)
        for each in thing:
            yield from _parts(each, seen)
    elif isinstance(thing, CodeType):
        yield from _parts((thing.co_code, thing.co_names, thing.co_consts), seen)
    elif isinstance(thing, FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        names = names_in(thing.__code__) if is_users(thing) else []
        used = [thing.__globals__.get(name) for name in names]
        own = (each for each in used if isinstance(each, ModuleType) and _is_users_module(each))
        used += [vars(module).get(name) for module in list(own) for name in names]
        yield from _parts(
            (
                thing.__code__,
                thing.__defaults__,
                [*(thing.__kwdefaults__ or {}).items()],
                cells,
                used,
            ),
            seen,
        )
    elif isinstance(thing, ModuleType):
        yield thing.__name__.encode()
    elif isinstance(thing, frozenset | set):
        yield from sorted(repr(each).encode() for each in thing)
    elif isinstance(thing, str | bytes | int | float | None):
        yield repr(thing).encode()
    else:
        methods = [each for each in vars(type(thing)).values() if is_users(each)]
        yield from _parts(methods, seen)
        try:
            yield pickle.dumps(thing, 5)
        except Exception:  # what cannot be compared counts as changed
            yield secrets.token_bytes()


def _is_users_module(module: ModuleType) -> bool:
    return not (getattr(module, "__file__", None) or _INSTALLED[0]).startswith(_INSTALLED)
