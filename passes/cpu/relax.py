"""Frees the arithmetic whose rounding cannot matter: it may fuse, sum in any order, and use vector math."""

from collections.abc import Hashable

from ..analysis.exactness import exact_values
from ..analysis.points_to import PointsTo
from ..analysis.reductions import Reductions
from ..analysis.singularities import sensitive_values
from ..codegen.instructions import RELAXED, SUM_FLAGS
from ..ir.memory import Memory
from ..ir.operations import FLOAT_ARITHMETIC, LOOPS
from ..ir.ops import Region
from ..program import Program


def strict_values(program: Program, points_to: PointsTo, observed: frozenset[Memory]) -> set[Hashable]:
    """What the caller sees, what decides a branch or an address, and what comes near a singularity."""
    sensitive = sensitive_values(program, observed)
    return exact_values(program, points_to, [*observed, *sensitive.exact]) | sensitive.signed


def relax_arithmetic(body: Region, strict: set[Hashable]) -> None:
    ops = body.walk()
    for op in ops:
        if (op.opcode in FLOAT_ARITHMETIC or op.opcode == "math") and not op.flags and op.result not in strict:
            op.flags = RELAXED
    for loop in (op for op in ops if op.opcode in LOOPS):
        reductions = Reductions(loop)
        for param in loop.body.params:
            if param.type.is_float and param not in strict:
                additions = reductions.additions(param) or []
                for addition in additions if strict.isdisjoint(each.result for each in additions) else ():
                    addition.flags = SUM_FLAGS
