"""What a user's function is shown of a fleet, a task or a ledger: named fields that it may only read.

Each view is a Python class and a Numba type, made from one list of fields, so that a function sees
the same values whether it runs compiled or not. Compiled, a view is the very pointer that it stands
for, and costs nothing.
"""

import operator
from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    overload,
    register_model,
    unbox,
)
from numba.np.numpy_support import as_dtype

from fogline.compiled.structs import Rows, numba_type
from fogline.lending.books import Device, Ledger
from fogline.placement.fleet import Fleet, Task


class ViewType(types.Type):
    def __init__(
        self, name: str, subject: Any, fields: dict[str, Any], writable: frozenset[str]
    ) -> None:
        self.subject, self.fields, self.writable = subject, fields, writable
        super().__init__(name)


def view_type(
    name: str, owner: type, fields: list[str], writable: list[str], **inner: ViewType
) -> ViewType:
    """Of some fields of a `Struct` or `Row` class. `inner` has the views of its tables."""
    subject, shown = numba_type(owner), {}
    for field in fields:
        is_row = isinstance(subject, types.Record)
        kind = subject.typeof(field) if is_row else subject.owner._fields[field].kind
        if isinstance(kind, types.Array):
            kind = types.Array(kind.dtype, kind.ndim, "C", readonly=field not in writable)
        shown[field] = types.int64 if isinstance(kind, types.Integer) else kind
    return ViewType(name, subject, shown | inner, frozenset(writable))


class View:
    """The form that plain Python sees."""

    _numba_type_: ClassVar[ViewType]
    _subject: Any

    def __init__(self, subject: Any) -> None:
        vars(self)["_subject"] = subject

    def __getattr__(self, name: str) -> Any:
        kind = self._numba_type_
        if name not in kind.fields:
            raise AttributeError(f"a {kind} has no {name!r}, but has {', '.join(kind.fields)}")
        subject = self._subject
        value = subject[name] if isinstance(subject, np.void) else getattr(subject, name)
        if not isinstance(value, np.ndarray):
            return as_dtype(kind.fields[name]).type(value)
        if name not in kind.writable:
            value = np.asarray(value.data.toreadonly())
        vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._numba_type_.writable:
            raise AttributeError(f"{self._numba_type_}.{name} is read-only")
        getattr(self, name)[:] = value

    def __repr__(self) -> str:
        kind = self._numba_type_
        return f"{kind}({', '.join(f'{name}={getattr(self, name)}' for name in kind.fields)})"


class FleetView(View):
    _numba_type_ = view_type(
        "fleet",
        Fleet,
        [
            *("slots", "speed", "bandwidth", "boot", "latency", "tasks", "scores"),
            *("memory", "price", "hops", "tier"),
            *("now", "device", "local_delay", "uplink_delay"),
        ],
        ["scores"],
    )


class TaskView(View):
    _numba_type_ = view_type(
        "task",
        Task,
        [
            *("number", "arrival", "size", "kind", "estimate", "deadline", "result_size"),
            *("device", "is_urgent", "machine", "outcome", "run", "asset", "memory", "slots"),
        ],
        [],
    )


class _DeviceView(View):
    _numba_type_ = view_type(
        "device",
        Device,
        [
            *("need", "rate", "floor", "extra", "lent", "borrowed"),
            *("priority", "fragment", "emergencies"),
        ],
        [],
    )


class _DevicesView(View):
    _numba_type_ = ViewType("list of devices", numba_type(Rows[Device]), {}, frozenset())

    def __len__(self) -> int:
        return len(self._subject)

    def __getitem__(self, number: int) -> _DeviceView:
        return _DeviceView(self._subject[operator.index(number)])

    def __iter__(self) -> Iterator[_DeviceView]:
        return map(_DeviceView, self._subject)


class LedgerView(View):
    _numba_type_ = view_type(
        "ledger", Ledger, ["spare", "now"], [], devices=_DevicesView._numba_type_
    )

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        vars(self)["devices"] = _DevicesView(ledger.devices)


def behind(view: Any) -> Any:
    """The struct or row that a view stands for. Only fogline's own code asks for it."""
    return view._subject


@cache
def viewer(kind: ViewType) -> Any:
    """A compiled function from a struct or row to this view of it."""

    @intrinsic
    def show(typing: Any, subject: Any) -> Any:
        return kind(subject), lambda context, builder, signature, args: args[0]

    return show


@intrinsic
def _behind(typing: Any, view: Any) -> Any:
    return view.subject(view), lambda context, builder, signature, args: args[0]


@overload(behind, inline="always", strict=False)
def _compiled_behind(view: Any) -> Any:
    return (lambda view: _behind(view)) if isinstance(view, ViewType) else None


@register_model(ViewType)
def _model(manager: Any, kind: ViewType) -> Any:
    return manager.lookup(kind.subject)


@unbox(ViewType)
def _unbox(kind: ViewType, view: Any, c: Any) -> Any:
    subject = c.pyapi.object_getattr_string(view, "_subject")
    c.pyapi.decref(subject)  # the view keeps it alive
    return c.unbox(kind.subject, subject)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = ViewType

    def generic_resolve(self, kind: ViewType, name: str) -> Any:
        return kind.fields.get(name)


@lower_getattr_generic(ViewType)
def _get(context: Any, builder: Any, kind: ViewType, view: Any, name: str) -> Any:
    value = context.get_getattr(kind.subject, name)(context, builder, kind.subject, view, name)
    if isinstance(kind.subject, types.Record):
        return context.cast(builder, value, kind.subject.typeof(name), kind.fields[name])
    return value


@lower_setattr_generic(ViewType)
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, value = signature.args
    if name not in kind.writable:
        raise TypeError(f"{kind}.{name} is read-only")
    context.get_setattr(name, types.none(kind.subject, value))(builder, args)


@overload(len, strict=False)
def _length(devices: Any) -> Any:
    return (lambda devices: len(_behind(devices))) if devices == _DevicesView._numba_type_ else None


@overload(operator.getitem, strict=False)
def _device(devices: Any, number: Any) -> Any:
    if devices != _DevicesView._numba_type_ or not isinstance(number, types.Integer):
        return None
    show = viewer(_DeviceView._numba_type_)

    def get(devices: Any, number: Any) -> Any:
        if not -len(devices) <= number < len(devices):
            raise IndexError
        return show(_behind(devices)[number])

    return get
