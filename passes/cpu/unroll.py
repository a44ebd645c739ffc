"""Full unrolling of short innermost loops of constant length, such as those over three coordinates.

    for k in range(3):          =>          s += d[0] * d[0]; s += d[1] * d[1]; s += d[2] * d[2]
        s += d[k] * d[k]

Their values then need no frame on the tape. The same operations run in the same order.
"""

from ..ir.builder import Builder
from ..ir.ops import Op, Region
from ..ir.rewrite import Rewriter, clone
from ..ir.values import Value, i64, integer_of
from ..loops.bodies import is_innermost

_MOST_ITERATIONS, _MOST_OPERATIONS = 8, 250


def unroll_short_loops(body: Region) -> None:
    while loops := {op: count for op in body.walk() if (count := _short_count(op))}:  # a level of each nest at a time
        with Rewriter(body) as rewriter:
            for loop, count in loops.items():
                rewriter.replace(loop, loop.count, *_unroll(loop, count, rewriter.before(loop)))


def _short_count(op: Op) -> int | None:
    count = integer_of(op.count) if op.opcode == "for" else None
    if count is None or not 0 < count <= _MOST_ITERATIONS or not is_innermost(op):
        return None
    return count if count * len(op.body.walk()) <= _MOST_OPERATIONS else None


def _unroll(loop: Op, count: int, builder: Builder) -> list[Value]:
    """Returns the final values of its variables."""
    values = [variable.initial for variable in loop.carried()]
    for index in range(count):
        copies: dict[Value, Value] = dict(zip(loop.body.params, [i64(index), *values], strict=True))
        builder.ops += [clone(op, copies) for op in loop.body.ops]
        values = [copies.get(variable.following, variable.following) for variable in loop.carried()]
    return values
