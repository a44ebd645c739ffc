"""Overrides that only tell the passes what a division, a `print` or a view with another dtype does."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from .._compat.values import value_of
from ..passes.interface import ReplayPolicy
from . import markers
from .overrides import Lowering, overrides, returns_float


@overrides(operator.truediv, operator.itruediv, when=returns_float)
def _divide(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Marks Numba's own checks for a zero divisor, which unlike the user's comparisons may see rounded-off values."""
    block, start = builder.block, len(builder.block.instructions)
    quotient = original(context, builder, sig, args)
    for instruction in block.instructions[start:]:
        if isinstance(instruction, ir.FCMPInstr):
            instruction.only_guards = True
    return quotient


@overrides(print)
def _print(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    def emit(inner: Any, values: Sequence[Any]) -> Any:
        return original(context, inner, sig, values)

    context.active_code_library.prints = True
    return context.outline(builder, types.none, args, emit, [], ReplayPolicy.SKIPPED)


def _changes_dtype(sig: Any) -> bool:
    def scalar(type: Any) -> Any:
        return getattr(dtype := getattr(type, "dtype", None), "underlying_float", dtype)

    return isinstance(sig.return_type, types.Array) and scalar(sig.args[0]) != scalar(sig.return_type)


@overrides("array.view", np.frombuffer, when=_changes_dtype)
def _reinterpret(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    view = context.make_array(sig.return_type)(context, builder, original(context, builder, sig, args))
    view.data = markers.pointer_marker(builder, "pun", view.data)
    return value_of(view)
