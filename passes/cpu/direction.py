"""Loop reversal: runs an innermost loop of the reverse sweep upwards, so that its vectors need no turning around.

    for i in reversed(range(n)):        =>        for i in range(n):
        dx[i] += dy[i] * w[i]                         dx[i] += dy[i] * w[i]

The order of the iterations does not matter if the loop carries only sums that may be reassociated, and no dependence
through memory: any two accesses that may alias commute, meet only within one iteration, or cover disjoint ranges.
Where the ranges are only known at run time and scalar iterations are dear, the loop is versioned on a test of them.
The accesses of the tested version keep what it showed, for the passes that follow.
"""

from collections import Counter
from dataclasses import replace
from itertools import combinations_with_replacement

from ..analysis.reductions import Reductions
from ..ir.operations import PURE
from ..ir.ops import Op, Region
from ..loops.bodies import remap_index, version_loop
from ..loops.disjoint import check_disjoint
from ..loops.inner_loops import InnerLoop, for_each_inner_loop
from ..loops.noalias import may_alias
from .vectors.vector_calls import calls_vector_math

ACCESSES = ("load", "store", "accumulate")
UNORDERED = PURE | {"if", "for", "tape.load", *ACCESSES}
"""The operations that ask for no order of the iterations, unless through memory."""
_MOST_TESTS = 8


def ascend(body: Region) -> None:
    for_each_inner_loop(body, _turn)


def _turn(loop: InnerLoop) -> None:
    if not _mostly_descends(loop) or any(op.opcode not in UNORDERED for op in loop.inside):
        return
    if not carries_only_sums(loop.op):
        return
    op = loop.op
    accesses = [inner for inner in loop.inside if inner.opcode in ACCESSES]
    if dependences := [pair for pair in combinations_with_replacement(accesses, 2) if _may_depend(loop, *pair)]:
        is_dear = calls_vector_math(loop) or _is_stencil(loop)
        if not is_dear or (are_disjoint := check_disjoint(loop, dependences, _MOST_TESTS)) is None:
            return
        op = version_loop(op, are_disjoint)
        _note_disjoint(accesses, dependences)
    remap_index(op, lambda top, index: top.sub(top.sub(loop.count, 1), index))


def _mostly_descends(loop: InnerLoop) -> bool:
    strides = [loop.stride(op) or 0 for op in loop.inside if op.opcode in (*ACCESSES, "tape.load")]
    return sum(stride < 0 for stride in strides) > sum(stride > 0 for stride in strides)


def _is_stencil(loop: InnerLoop) -> bool:
    """Whether it updates neighbouring entries, which LLVM cannot vectorise until `accumulators` has merged them."""
    patterns = [loop.pattern(op) for op in loop.inside if op.opcode == "accumulate" and loop.stride(op)]
    rows = Counter((pattern.base, pattern.start.symbolic) for pattern in patterns if pattern)
    return any(updates > 1 for updates in rows.values())


def _note_disjoint(accesses: list[Op], tested: list[tuple[Op, Op]]) -> None:
    """Each access becomes a base of its own."""
    pairs = {*tested, *((right, left) for left, right in tested)}
    noalias = {op: frozenset(o for o in accesses if (op, o) in pairs or not may_alias(op, o)) for op in accesses}
    for op, others in noalias.items():
        op.access = op.access and replace(op.access, base=op, noalias=others)


def carries_only_sums(loop: Op) -> bool:
    reductions = Reductions(loop)
    return all(reductions.is_reassociable(variable.param) for variable in loop.carried())


def _may_depend(loop: InnerLoop, left: Op, right: Op) -> bool:
    """Whether the order of two accesses in different iterations may matter."""
    commute = left.opcode == right.opcode != "store"
    if commute or not may_alias(left, right):
        return False
    one, other = loop.pattern(left), loop.pattern(right)
    if one is None or other is None:
        return True
    if one.shift_to(other) == (0,):
        return not (one.is_injective() and other.is_injective())
    return not one.is_disjoint_from(other)
