"""Fast-math flags, for just the arithmetic whose rounding cannot matter: it may fuse, reassociate and use vector math.

    total += a * b          =>          total += a * b      (contract, and for a sum also reassoc)

Arithmetic stays strict if it flows into what the caller sees, decides a branch or an address, or could cancel ahead
of a singularity, as `analysis.singularities` argues. The rest can change the derivative only in its last bits.
"""

from collections.abc import Hashable

from ..analysis.exactness import exact_values
from ..analysis.points_to import PointsTo
from ..analysis.reductions import Reductions
from ..analysis.singularities import sensitive_values
from ..codegen.instructions import RELAXED, SUM_FLAGS
from ..ir.memory import Memory
from ..ir.operations import FLOAT_ARITHMETIC, LOOPS
from ..program import Program


def _strict_values(program: Program, points_to: PointsTo, observed: frozenset[Memory]) -> set[Hashable]:
    sensitive = sensitive_values(program, observed)
    return exact_values(program, points_to, [*observed, *sensitive.exact]) | sensitive.signed


def relax_arithmetic(program: Program, points_to: PointsTo, observed: frozenset[Memory]) -> None:
    strict = _strict_values(program, points_to, observed)
    ops = program.walk()
    for op in ops:
        if (op.opcode in FLOAT_ARITHMETIC or op.opcode == "math") and not op.flags and op.result not in strict:
            op.flags = RELAXED
    for loop in (op for op in ops if op.opcode in LOOPS):
        reductions = Reductions(loop)
        for total in (variable.param for variable in loop.carried()):
            additions = reductions.additions(total) or []
            if strict.isdisjoint([total, *(each.result for each in additions)]):
                for addition in additions:
                    addition.flags = SUM_FLAGS
