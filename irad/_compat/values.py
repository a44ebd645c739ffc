"""Emitted values: Numba's views of structures, and the functions of its lowering that make them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext, _wrap_impl
from numba.experimental.structref import _Utils
from numba.np.arrayobj import _empty_nd_impl

Fields: TypeAlias = cgutils._StructProxy
"""A structure on the stack, whose fields are attributes."""
StructRefs = _Utils
bound_lowering = _wrap_impl


def value_of(fields: Fields) -> ir.Value:
    return fields._getvalue()


def set_value(fields: Fields, value: ir.Value) -> None:
    fields._setvalue(value)


def allocate_array(context: BaseContext, builder: ir.IRBuilder, type: types.Array, shape: Sequence[ir.Value]) -> Fields:
    return _empty_nd_impl(context, builder, type, shape)


def item_address(items: Any, index: ir.Value) -> ir.Value:
    """In a view of a list."""
    return items._gep(index)


def status_of(context: BaseContext, builder: ir.IRBuilder, code: ir.Value, exception: ir.Value) -> Any:
    """What Numba's calling convention makes of a function's return code."""
    return context.call_conv._get_return_status(builder, code, exception)
