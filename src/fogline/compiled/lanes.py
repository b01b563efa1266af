"""Explicit vectors, for the few loops that decide fogline's speed.

`array[block(i)]` reads or writes several neighbouring elements at once, and arithmetic on them
is lane by lane, so a helper written for one index serves a block as well. LLVM maps the lanes
to whatever the processor has. Its own vectoriser gives up on, or wastes, loops this short.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

WIDE = 8  # lanes of 64 bits in a block
NARROW = 16  # lanes of 32 bits
LONG = 64  # lanes of 32 bits in a long block, which is several registers


def padded(values: NDArray[Any], fill: float = 0) -> NDArray[Any]:
    """A copy whose rows fill whole blocks, each of which starts on a cache line."""
    *rows, width = values.shape
    shape = (*rows, width + -width % (WIDE if values.itemsize == 8 else NARROW))
    size = math.prod(shape) * values.itemsize
    memory = np.empty(size + 64, np.uint8)
    copy = memory[-memory.ctypes.data % 64 :][:size].view(values.dtype).reshape(shape)
    copy[..., :width], copy[..., width:] = values, fill
    return copy


class _Block(types.Type):
    def __init__(self, bits: int) -> None:
        self.bits = bits
        super().__init__(f"block({bits})")


class Lanes(types.Type):
    def __init__(self, scalar: Any, count: int) -> None:
        self.scalar, self.count = scalar, count
        super().__init__(f"lanes({scalar}, {count})")


@register_model(_Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Block) -> None:
        super().__init__(manager, kind, ir.IntType(64))


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        scalar = manager.lookup(kind.scalar).get_value_type()
        super().__init__(manager, kind, ir.VectorType(scalar, kind.count))


def _compiled(typer: Callable[..., Any]) -> Callable[..., Any]:
    return cast("Callable[..., Any]", intrinsic(typer))


@_compiled
def block(typing: Any, first: Any) -> Any:
    """The index of the block that starts at `first`."""
    return _Block(64 * WIDE)(types.int64), lambda context, builder, signature, args: args[0]


@_compiled
def long_block(typing: Any, first: Any) -> Any:
    return _Block(32 * LONG)(types.int64), lambda context, builder, signature, args: args[0]


def _held_by(array: Any, where: _Block) -> Lanes:
    return Lanes(array.dtype, where.bits // array.dtype.bitwidth)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    vector = context.get_value_type(_held_by(*signature.args[:2]))
    return builder.bitcast(builder.gep(data, [args[1]], inbounds=True), vector.as_pointer())


def spread(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    """A scalar copied into every lane. Lanes stay as they are."""
    if isinstance(kind, Lanes):
        return value
    vector, index = context.get_value_type(lanes), ir.IntType(32)
    scalar = context.cast(builder, value, kind, lanes.scalar)
    one = builder.insert_element(vector(ir.Undefined), scalar, index(0))
    return builder.shuffle_vector(one, one, ir.VectorType(index, lanes.count)(None))


@intrinsic
def _load(typing: Any, array: Any, where: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return _held_by(array, where)(array, where), generate


@intrinsic
def _store(typing: Any, array: Any, where: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = spread(context, builder, args[2], value, _held_by(array, where))
        builder.store(lanes, _address(context, builder, signature, args), align=4)
        return context.get_dummy_value()

    return types.none(array, where, value), generate


@overload(operator.getitem, strict=False)
def _read(array: Any, where: Any) -> Any:
    return (lambda array, where: _load(array, where)) if isinstance(where, _Block) else None


@overload(operator.setitem, strict=False)
def _write(array: Any, where: Any, value: Any) -> Any:
    if isinstance(where, _Block):
        return lambda array, where, value: _store(array, where, value)
    return None


def _define(operation: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    """Give lanes an operation of two operands, either of which may be a scalar."""

    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        lanes = a if isinstance(a, Lanes) else b

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            both = (
                spread(context, builder, *each, lanes) for each in zip(args, (a, b), strict=True)
            )
            return emit(builder, *both)

        return (Lanes(types.boolean, lanes.count) if compares else lanes)(a, b), generate

    @overload(operation, strict=False)
    def choose(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if isinstance(a, Lanes) or isinstance(b, Lanes) else None


def _less(builder: Any, a: Any, b: Any) -> Any:
    is_whole = isinstance(a.type.element, ir.IntType)
    return builder.icmp_signed("<", a, b) if is_whole else builder.fcmp_ordered("<", a, b)


_FUSE = ("contract",)
_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_define(operator.and_, lambda builder, a, b: builder.and_(a, b))
_define(operator.or_, lambda builder, a, b: builder.or_(a, b))
_define(operator.xor, lambda builder, a, b: builder.xor(a, b))
_define(operator.le, lambda builder, a, b: builder.not_(_less(builder, b, a)), compares=True)
_define(min, lambda builder, a, b: builder.select(_less(builder, a, b), a, b))
_define(max, lambda builder, a, b: builder.select(_less(builder, b, a), a, b))


@_compiled
def bits(typing: Any, value: Any) -> Any:
    """A float's bits as an integer, or the same lane by lane."""
    whole = Lanes(types.int64, WIDE) if isinstance(value, Lanes) else types.int64

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(whole))

    return whole(value), generate


def _intrinsic(builder: Any, name: str, gives: Any, value: Any, **flags: Any) -> Any:
    shape = ir.FunctionType(gives, [value.type])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, shape, name), [value], **flags
    )


@_compiled
def least(typing: Any, lanes: Any) -> Any:
    """The least of some 64-bit integer lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _intrinsic(builder, f"llvm.vector.reduce.smin.v{WIDE}i64", ir.IntType(64), args[0])

    return types.int64(lanes), generate


@_compiled
def over_root(typing: Any, top: Any, bottom: Any) -> Any:
    """top / sqrt(bottom) for 32-bit lanes, by the processor's fast estimate if it has one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.sqrt.v{top.count}f32"
        root = _intrinsic(builder, name, args[1].type, args[1], fastmath=("fast",))
        return builder.fdiv(args[0], root, flags=("fast",))

    return top(top, bottom), generate


@_compiled
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring an element into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        address, flag = (
            builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t),
            ir.IntType(32),
        )
        shape = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        size = context.get_abi_sizeof(context.get_data_type(array.dtype))
        for offset in (*range(0, size - 8, 64), size - 1):
            line = builder.gep(address, [flag(offset)])
            builder.call(function, [line, flag(0), flag(3), flag(1)])  # to read, keep, as data
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


@_compiled
def as_bits(typing: Any, truths: Any) -> Any:
    """The lanes of a comparison as the low bits of an integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(truths.count)), ir.IntType(64))

    return types.int64(truths), generate


@_compiled
def ones(typing: Any, word: Any) -> Any:
    """How many bits of an integer are set."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(
        args[0]
    )


@_compiled
def lowest_bit(typing: Any, word: Any) -> Any:
    """The place of the lowest bit that is set in an integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.int64), generate
