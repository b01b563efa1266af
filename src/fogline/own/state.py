"""The state of a user's policy for one run, in the form for compiled code and in that for Python."""

import hashlib
from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Annotated, Any

import numba
import numpy as np

from fogline.compiled.structs import Struct
from fogline.own.views import ViewType, view_type


class OwnState:
    def __init__(self, given: Any) -> None:
        self.view: ViewType | None = None  # how compiled code sees it, if it can
        self.address, self.digest, self._plain = 0, "", given
        if not isinstance(given, np.ndarray | Mapping):
            return
        fields = {"_array": given} if isinstance(given, np.ndarray) else given
        values = {key: _own_copy(value) for key, value in fields.items()}
        self._plain = _seen(values)
        if all(map(_fits, values.values())) and not {"address", "replace"} & values.keys():
            kinds: Any = tuple(
                (key, numba.typeof(value) if isinstance(value, np.ndarray) else type(value))
                for key, value in values.items()
            )
            struct, self.view = _classes(kinds)
            self._struct = struct(**values)
            self.address = self._struct.address
            content = [(np.shape(each), np.asarray(each).tobytes()) for each in values.values()]
            digest = hashlib.sha256(repr((kinds, [shape for shape, _ in content])).encode())
            digest.update(b"".join(raw for _, raw in content))
            self.digest = digest.hexdigest()

    def seen(self, is_plain: bool) -> Any:
        """What a function in Python is given. After compiled calls, that is what they have left."""
        if is_plain or self.view is None:
            return self._plain
        return _seen({name: getattr(self._struct, name) for name in self.view.fields})


def _seen(values: dict[str, Any]) -> Any:
    return values["_array"] if "_array" in values else SimpleNamespace(**values)


def _own_copy(value: Any) -> Any:
    """Each run gets arrays of its own, so none can write into another's."""
    if isinstance(value, np.ndarray) and value.ndim:
        return np.array(value, order="C")
    return value.item() if isinstance(value, np.generic) else value


def _fits(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0 and value.dtype.kind in "biuf" and value.dtype != np.float16
    return type(value) in (float, bool) or (type(value) is int and abs(value) < 2**63)


@cache
def _classes(kinds: tuple[tuple[str, Any], ...]) -> tuple[Any, ViewType]:
    name = f"state_{hashlib.sha256(repr(kinds).encode()).hexdigest()[:8]}"
    fields = {key: kind if isinstance(kind, type) else Annotated[Any, kind] for key, kind in kinds}
    struct = type(name, (Struct,), {"__annotations__": fields})
    return struct, view_type(name, struct, list(fields), list(fields))
