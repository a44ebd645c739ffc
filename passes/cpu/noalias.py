"""Scoped no-alias annotation: notes on each access in a loop which of the others go to another array.

    for _ in range(steps):
        for i in range(n):
            v[i] = f(u[i])        =>        the store cannot alias the load
        u, v = v, u

The later passes and LLVM then reorder and vectorise with no test at run time. `loops.noalias` has the proof. It holds
for the two bases at one time, so it is only used within the innermost loop, where both are fixed.
"""

from dataclasses import replace

from ..analysis.points_to import PointsTo
from ..ir.ops import Region
from ..loops.noalias import find_noalias


def annotate_noalias(body: Region, points_to: PointsTo) -> None:
    for op, fact in find_noalias(body, points_to).items():
        assert op.access is not None
        op.access = replace(op.access, base=fact.base, noalias=fact.others)
