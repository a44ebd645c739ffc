"""Runs a reversed inner loop upwards if its rounds are independent. Vectors then need no turning around."""

from itertools import combinations_with_replacement

from ..analysis.polynomials import Polynomial
from ..analysis.reductions import Reductions
from ..ir.builder import Builder
from ..ir.operations import PURE
from ..ir.ops import Op, Region, Var
from ..ir.rewrite import substitute
from ..ir.types import I64
from ..ir.values import TRUE, Value
from ..loops.inner_loops import InnerLoop, for_each_inner_loop, may_meet, two_versions
from .vector_calls import calls_vector_math

_ACCESSES = ("load", "store", "accumulate")
_MOST_TESTS = 8


def ascend(body: Region) -> None:
    for_each_inner_loop(body, _turn)


def _turn(loop: InnerLoop) -> Op | None:
    op, choice = loop.op, None
    addresses = [loop.progression(inner.args[-1]) for inner in loop.inside if inner.opcode in (*_ACCESSES, "tape.load")]
    if sum((each[1] > 0) - (each[1] < 0) for each in addresses if each) >= 0 or not _carries_only_sums(loop):
        return None
    accesses = [inner for inner in loop.inside if inner.opcode in _ACCESSES]
    if conflicts := [pair for pair in combinations_with_replacement(accesses, 2) if _conflict(loop, *pair)]:
        # A second version pays only where scalar rounds are dear.
        apart = _test_apart(loop, conflicts) if calls_vector_math(loop) else None
        if apart is None:
            return None
        choice, _, fallback = two_versions(loop, apart)
        fallback.is_cold = True
    top, index = Builder([], op.location), Var(loop.index.type)
    substitute(op.body, {loop.index: top.sub(top.sub(loop.count, 1), index)})
    op.body.params[0], op.body.ops[:0] = index, top.ops
    return choice


def _carries_only_sums(loop: InnerLoop) -> bool:
    if not all(op.opcode in PURE or op.opcode in ("if", "tape.load", *_ACCESSES) for op in loop.inside):
        return False
    reductions = Reductions(loop.op)
    for param in loop.op.body.params[1:]:
        additions = reductions.additions(param)
        if additions is None or not all("reassoc" in addition.flags for addition in additions):
            return False
    return True


def _conflict(loop: InnerLoop, left: Op, right: Op) -> bool:
    """Whether the order of two accesses in different rounds may matter."""
    if left.opcode == right.opcode != "store" or not may_meet(left, right):
        return False
    place = loop.progression(left.args[-1])
    return place is None or place != loop.progression(right.args[-1]) or abs(place[1]) < _size(left, right)


def _size(*accesses: Op) -> int:
    return max((op.result if op.opcode == "load" else op.args[0]).type.size for op in accesses)


def _test_apart(loop: InnerLoop, conflicts: list[tuple[Op, Op]]) -> Value | None:
    """Whether each pair walks two stretches of one array that do not overlap, as two rows of a matrix."""
    distances: list[tuple[Polynomial, int]] = []
    for pair in conflicts:
        left, right = (loop.progression(op.args[-1]) for op in pair)
        if not left or not right or left[1] != right[1] or abs(left[1]) < _size(*pair):
            return None
        distance, step = left[0] - right[0], abs(left[1])
        if not distance.terms or distance.base:
            return None
        if (distance, step) not in distances and (distance * -1, step) not in distances:
            distances.append((distance, step))
    if len(distances) > _MOST_TESTS:
        return None
    builder = loop.before
    apart: Value = TRUE
    for distance, step in distances:
        length = builder.mul(loop.count, step)
        ahead, behind = (builder.compare("sge", (distance * sign).build(builder, I64), length) for sign in (1, -1))
        apart = builder.value("and", [apart, builder.value("or", [ahead, behind])])
    return apart
