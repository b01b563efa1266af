"""Compiling with every access to memory checked, or not at all.

Numba's own `boundscheck` covers indices. It does not cover a mask or an operand of the wrong length,
and a few of its functions write to read-only arrays. What is not checked here is refused, and so runs
as plain Python, where NumPy checks it.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import compiler, ir, lowering
from numba.core.compiler_machinery import register_pass
from numba.core.typed_passes import NativeLowering

UNCHECKED = frozenset(
    {
        *("flat", "nditer", "ctypes", "as_strided", "ascontiguousarray", "asfortranarray"),
        *("fill_diagonal", "put", "put_along_axis", "putmask", "place", "copyto"),
    }
)
"""The names in NumPy whose compiled forms pass over bounds or write protection."""


def checked(function: Any) -> Any:
    """A function that other compiled code can call."""
    return numba.njit(
        boundscheck=True,
        error_model="numpy",
        no_cfunc_wrapper=True,
        no_cpython_wrapper=True,
        pipeline_class=_Compiler,
    )(function)


def _fits_into(target: Any, operand: Any) -> None:
    for back in range(1, operand.ndim + 1):
        if operand.shape[-back] != 1 and operand.shape[-back] != target.shape[-back]:
            raise ValueError


def _covers(array: Any, mask: Any) -> None:
    for axis in range(mask.ndim):
        if mask.shape[axis] != array.shape[axis]:
            raise IndexError


def _is_mask(kind: Any) -> bool:
    return isinstance(kind, types.Array) and kind.dtype == types.boolean


class _Lower(lowering.Lower):
    def lower_inst(self, inst: Any) -> None:
        if isinstance(inst, ir.SetItem):
            self._check_index(inst.target, inst.index)
        elif isinstance(inst, ir.SetAttr):
            field = self.fndesc.calltypes[inst].args[1]
            value = types.unliteral(self.typeof(inst.value.name))
            if self.context.typing_context.unify_types(field, value) != field:
                raise TypeError(f"{inst.attr} starts as {field}, and cannot then hold {value}")
        super().lower_inst(inst)

    def lower_expr(self, result: Any, expr: Any) -> Any:
        if expr.op == "getitem":
            self._check_index(expr.value, expr.index)
        elif expr.op == "inplace_binop":
            if all(isinstance(self.typeof(v.name), types.Array) for v in (expr.lhs, expr.rhs)):
                self._check(_fits_into, expr.lhs, expr.rhs)
        elif expr.op == "call":
            function = getattr(self.typeof(expr.func.name), "typing_key", None)
            if isinstance(function, np.ufunc) and len(expr.args) > function.nin:
                raise TypeError(f"the output of {function.__name__} cannot be checked")
        return super().lower_expr(result, expr)

    def _check_index(self, array: Any, index: Any) -> None:
        kind = self.typeof(index.name)
        if _is_mask(kind):
            self._check(_covers, array, index)
        elif isinstance(kind, types.BaseTuple) and any(map(_is_mask, kind)):
            raise TypeError("a mask among other indices cannot be checked")

    def _check(self, check: Any, *variables: Any) -> None:
        signature = types.none(*(self.typeof(each.name) for each in variables))
        values = [self.loadvar(each.name) for each in variables]
        self.context.compile_internal(self.builder, check, signature, values)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "fogline_checked_lowering"
    lowering_class = _Lower


class _Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (_Lowering if each is NativeLowering else each, words) for each, words in manager.passes
        ]
        manager.finalize()
        return [manager]
