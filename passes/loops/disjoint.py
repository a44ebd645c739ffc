"""Emits the test, ahead of an innermost loop, that its accesses cover disjoint ranges."""

from ..analysis.polynomials import Polynomial
from ..ir.ops import Op
from ..ir.values import TRUE, Value
from .inner_loops import InnerLoop


def check_disjoint(loop: InnerLoop, dependences: list[tuple[Op, Op]], most_tests: int) -> Value | None:
    """Whether each pair walks two stretches of one array that do not overlap, as two rows of a matrix."""
    gaps: list[tuple[Polynomial, int]] = []
    for left, right in dependences:
        one, other, stride = loop.pattern(left), loop.pattern(right), loop.stride(left)
        if one is None or other is None or stride is None or abs(stride) < max(one.width, other.width):
            return None
        distance = other.distance_to(one)
        if distance is None or not distance.terms:
            return None
        if (distance, abs(stride)) not in gaps and (-distance, abs(stride)) not in gaps:
            gaps.append((distance, abs(stride)))
    if len(gaps) > most_tests:
        return None
    builder = loop.before
    are_disjoint: Value = TRUE
    for distance, stride in gaps:
        length = builder.mul(loop.count, stride)
        ahead, behind = (builder.compare("sge", gap.build(builder), length) for gap in (distance, -distance))
        are_disjoint = builder.value("and", [are_disjoint, builder.value("or", [ahead, behind])])
    return are_disjoint
