"""Frees the arithmetic that nobody can see: it may fuse, sum in any order, and use vector math."""

from collections.abc import Hashable

from ..analysis.reductions import Reductions
from ..ir.ops import FLOAT_ARITHMETIC, LOOPS, Region
from ..transform.instructions import RELAXED, SUM_FLAGS


def relax_arithmetic(body: Region, exact: set[Hashable]) -> None:
    ops = body.walk()
    for op in ops:
        if (op.opcode in FLOAT_ARITHMETIC or op.opcode == "math") and not op.flags and op.result not in exact:
            op.flags = RELAXED
    for loop in (op for op in ops if op.opcode in LOOPS):
        reductions = Reductions(loop)
        for param in loop.body.params:
            for addition in (param.type.is_float and param not in exact and reductions.additions(param)) or ():
                addition.flags = SUM_FLAGS
