"""State that Python and compiled code share, with named fields on both sides.

Numba's own containers do not fit a hot loop that is cached on disk: a jitclass is never cached,
and a tuple of arrays has each array's references counted at every call. A `Struct` is one
pointer in compiled code, and the arrays read from it are borrowed, so nothing is counted.
Python owns all the memory and may swap an array for a larger one between calls.
"""

import operator
from collections.abc import Iterator, Sequence
from functools import cache
from typing import (
    Annotated,
    Any,
    ClassVar,
    NoReturn,
    Protocol,
    Self,
    TypeVar,
    cast,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)
from weakref import WeakValueDictionary

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)
from numpy.typing import NDArray

Small = Annotated[int, np.int32]
Tiny = Annotated[int, np.int16]
Floats = Annotated[NDArray[np.float64], types.float64[::1]]
Ints = Annotated[NDArray[np.int64], types.int64[::1]]
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]
Singles = Annotated[NDArray[np.float32], types.float32[::1]]
FloatGrid = Annotated[NDArray[np.float64], types.float64[:, ::1]]
IntGrid = Annotated[NDArray[np.int64], types.int64[:, ::1]]
FlagGrid = Annotated[NDArray[np.bool_], types.boolean[:, ::1]]
SingleGrid = Annotated[NDArray[np.float32], types.float32[:, ::1]]
ByteGrid = Annotated[NDArray[np.uint8], types.uint8[:, ::1]]
ShortGrid = Annotated[NDArray[np.uint16], types.uint16[:, ::1]]

_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}
_from_dtype = cache(from_dtype)
_WORD = ir.IntType(64)


class Row:
    """The fields of one row of a table. Subclass it with fields of float, int, Small, Tiny or bool."""

    dtype: ClassVar[np.dtype[Any]]

    def __init_subclass__(cls) -> None:
        named = cls.__annotations__.items()
        fields = np.dtype(
            [(name, (get_args(kind) or (kind,))[-1]) for name, kind in named], align=True
        )
        cls.dtype = np.dtype((np.record, fields), align=True)


_R = TypeVar("_R", bound=Row, covariant=True)


class Rows(Protocol[_R]):
    """A NumPy record array: a number gives a row and, in Python, a name gives a column."""

    @overload
    def __getitem__(self, key: str) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> _R: ...
    @overload
    def __getitem__(self, key: slice) -> Self: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[_R]: ...


def rows(row: type[_R], count: int, /, **columns: Any) -> Rows[_R]:
    """A table of `count` rows, zero but for the given columns."""
    table = np.zeros(count, row.dtype)
    for name, values in columns.items():
        table[name] = values
    return cast("Rows[_R]", table)


_A = TypeVar("_A")


def grown(table: _A, count: int) -> _A:
    """A copy of an array or table with room for `count` rows."""
    old = np.asarray(table)
    new = np.zeros((count, *old.shape[1:]), old.dtype)
    new[: len(old)] = old
    return cast("_A", new)


class _StructType(types.Type):
    def __init__(self, owner: type["Struct"]) -> None:
        self.owner = owner
        super().__init__(f"{owner.__module__}.{owner.__qualname__}")


class _FieldArray(types.Array):
    """An array in a struct. No index counts from its end: checking for one costs a fifth."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        super().__init__(dtype, ndim, "C", name=f"field({dtype}, {ndim})")


def numba_type(annotation: Any) -> Any:
    """The Numba type of a field or argument with this annotation."""
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if get_origin(annotation) is Rows:
        return numba_type(get_args(annotation)[0])[::1]
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if annotation is type(None):
        return types.void
    return from_dtype(annotation.dtype) if issubclass(annotation, Row) else annotation._numba_type_


class _Field:
    """A scalar or a struct's address takes one word; an array, its address and then its shape."""

    def __init__(self, name: str, kind: Any, offset: int) -> None:
        self.name, self.kind, self.offset, self.words = name, kind, offset, 1
        self.scalar = next((plain for plain, held in _SCALARS.items() if held == kind), None)
        if isinstance(kind, types.Array):
            self.kind, self.words = _FieldArray(kind.dtype, kind.ndim), 1 + kind.ndim

    def __get__(self, struct: "Struct", owner: type) -> Any:
        if self.scalar is float:
            return struct._words.view(np.float64).item(self.offset)
        if self.scalar:
            return self.scalar(struct._words.item(self.offset))
        return struct._owned[self.name]

    def __set__(self, struct: "Struct", value: Any) -> None:
        if self.scalar is float:
            struct._words.view(np.float64)[self.offset] = value
        elif self.scalar:
            struct._words[self.offset] = value
        elif self.words > 1:
            found = (_from_dtype(value.dtype), value.ndim, value.flags.c_contiguous)
            if found != (self.kind.dtype, self.kind.ndim, True):
                raise TypeError(f"{self.name} must be {self.kind}, not {found}")
            struct._words[self.offset :][: self.words] = (value.ctypes.data, *value.shape)
            struct._owned[self.name] = value
        else:
            if value._numba_type_ != self.kind:
                raise TypeError(f"{self.name} must be {self.kind}, not {value._numba_type_}")
            struct._words[self.offset] = value.address
            struct._owned[self.name] = value


@dataclass_transform(kw_only_default=True, eq_default=False)
class Struct:
    """Subclass it like a dataclass, with fields of scalars, arrays, `Rows` and other structs."""

    _numba_type_: ClassVar[Any]
    _fields: ClassVar[dict[str, _Field]]
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        names = cls.__annotations__
        cls._defaults = {name: vars(cls)[name] for name in names if name in vars(cls)}
        cls._fields, offset = {}, 0
        for name in names:
            field = cls._fields[name] = _Field(name, numba_type(hints[name]), offset)
            setattr(cls, name, field)
            offset += field.words
        cls._numba_type_ = _StructType(cls)

    def __init__(self, **values: Any) -> None:
        self._words = np.zeros(sum(field.words for field in self._fields.values()), np.int64)
        self._owned: dict[str, Any] = {}
        self.address: int = self._words.ctypes.data
        _LIVE[self.address] = self
        values = self._defaults | values
        if odd := values.keys() ^ self._fields.keys():
            raise TypeError(f"{type(self).__name__}: missing or unknown fields {sorted(odd)}")
        for name, value in values.items():
            setattr(self, name, value)

    def keep(self, *others: Any) -> None:
        """Keep alive what it holds only the addresses of."""
        self._kept = (*getattr(self, "_kept", ()), *others)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{type(self).__name__} holds addresses, so it cannot be copied or pickled")

    def replace(self, **changes: Any) -> Self:
        """A copy with its own scalars, which shares this one's arrays and structs."""
        return type(self)(**{name: getattr(self, name) for name in self._fields} | changes)


def move_into(arena: NDArray[np.uint8], structs: Sequence[Struct], largest: int = 8192) -> None:
    """Put some structs, and then their small arrays, side by side in zeroed memory.

    Many copies of them are then far kinder to the cache. Each part starts on a cache line and is
    followed by zeros to the next. Only they may hold each other, since their addresses change.
    """

    def moved(array: NDArray[Any]) -> NDArray[Any]:
        nonlocal arena
        room = array.nbytes + -array.nbytes % 64
        if not 0 < room <= min(largest, len(arena)):
            return array
        copy, arena = arena[: array.nbytes].view(array.dtype).reshape(array.shape), arena[room:]
        copy[...] = array
        return copy

    for struct in structs:
        struct._words = moved(struct._words)
        struct.address = struct._words.ctypes.data
        _LIVE[struct.address] = struct
    for struct in structs:
        for name, value in struct._owned.items():
            setattr(struct, name, value if isinstance(value, Struct) else moved(value))


_LIVE: WeakValueDictionary[int, Struct] = WeakValueDictionary()


def struct_at(address: int) -> Struct:
    """The struct that compiled code has passed to Python."""
    return _LIVE[address]


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _StructType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@unbox(_StructType)
def _unbox(kind: _StructType, struct: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(struct, "address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, kind: _StructType, name: str) -> Any:
        field = kind.owner._fields.get(name)
        return field and field.kind


def _word(builder: Any, struct: Any, offset: int, held: Any) -> Any:
    return builder.bitcast(builder.gep(struct, [_WORD(offset)], inbounds=True), held.as_pointer())


@lower_getattr_generic(_StructType)
def _get(context: Any, builder: Any, kind: _StructType, struct: Any, name: str) -> Any:
    field = kind.owner._fields[name]
    if field.kind == types.boolean:
        return builder.icmp_signed(
            "!=", builder.load(_word(builder, struct, field.offset, _WORD)), _WORD(0)
        )
    if not isinstance(field.kind, types.Array):
        return builder.load(
            _word(builder, struct, field.offset, context.get_value_type(field.kind))
        )
    array = context.make_array(field.kind)(context, builder)
    itemsize = _WORD(context.get_abi_sizeof(context.get_data_type(field.kind.dtype)))
    shape = [
        builder.load(_word(builder, struct, field.offset + word, _WORD))
        for word in range(1, field.words)
    ]
    context.populate_array(
        array,
        data=builder.load(_word(builder, struct, field.offset, array.data.type)),
        shape=shape,
        strides=[*(builder.mul(width, itemsize) for width in shape[1:]), itemsize],
        itemsize=itemsize,
        meminfo=None,
    )
    return array._getvalue()


@lower_setattr_generic(_StructType)
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    field = signature.args[0].owner._fields[name]
    if not field.scalar:
        raise TypeError(f"compiled code cannot replace {name}; write into it instead")
    held = types.int64 if field.kind == types.boolean else field.kind
    value = context.cast(builder, args[1], signature.args[1], held)
    builder.store(value, _word(builder, args[0], field.offset, value.type))


register_model(_FieldArray)(models.ArrayModel)


def _with_unsigned_index(operation: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, index, *value = signature.args
        unsigned = types.uintp
        if isinstance(index, types.UniTuple):
            unsigned = types.UniTuple(unsigned, index.count)
        plain = signature.return_type(array.copy(), unsigned, *value)
        args = [args[0], context.cast(builder, args[1], index, unsigned), *args[2:]]
        return context.get_function(operation, plain)(builder, args)

    return generate


for _index in (types.Integer, types.UniTuple(types.int64, 2)):
    lower_builtin(operator.getitem, _FieldArray, _index)(_with_unsigned_index(operator.getitem))
    lower_builtin(operator.setitem, _FieldArray, _index, types.Any)(
        _with_unsigned_index(operator.setitem)
    )
