"""Marks Numba's own checks for a zero divisor, which unlike the user's comparisons may see rounded-off values."""

import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from .overrides import Lowering, overrides, returns_float


@overrides(operator.truediv, operator.itruediv, when=returns_float)
def _divide(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    block, start = builder.block, len(builder.block.instructions)
    quotient = original(context, builder, sig, args)
    for instruction in block.instructions[start:]:
        if isinstance(instruction, ir.FCMPInstr):
            instruction.only_guards = True
    return quotient
