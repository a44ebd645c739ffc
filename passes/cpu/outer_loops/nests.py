"""What the passes share that reorder the iterations of a nest of two loops."""

from dataclasses import replace

from ...analysis.addresses import AccessPattern
from ...analysis.polynomials import Polynomial, Polynomials
from ...ir.builder import Builder
from ...ir.memory import Access
from ...ir.operations import PURE
from ...ir.ops import Op
from ...ir.rewrite import clone
from ...ir.types import I64
from ...ir.values import Value, i64
from ...loops.bodies import defined_in
from ..vectors.straight import ACCESSES


class Nest:
    """Two loops, what the outer does around the inner, and how each access moves."""

    def __init__(self, outer: Op, inner: Op, polynomials: Polynomials) -> None:
        self.outer = outer
        self.inner = inner
        position = outer.body.ops.index(inner)
        self.ahead, self.behind = outer.body.ops[:position], outer.body.ops[position + 1 :]
        self.varying = defined_in(outer)
        self.patterns = {
            op: AccessPattern.of(op, nest, polynomials, lambda value: value not in self.varying)
            for nest in ([outer], [outer, inner])
            for op in nest[-1].body.ops
            if op.opcode in ACCESSES
        }


def only_inner_loop(outer: Op) -> Op | None:
    """Of two counted loops that hold only arithmetic and plain accesses."""
    if outer.opcode != "for" or outer.is_cold:
        return None
    others = [op for op in outer.body.walk() if not (op.opcode in PURE or (op.opcode in ACCESSES and op.is_plain))]
    return others[0] if len(others) == 1 and others[0].opcode == "for" and not others[0].is_cold else None


def may_conflict(left: Op, right: Op) -> bool:
    """Whether two accesses may alias, in any iterations, and do not commute."""
    if left.opcode == right.opcode == "accumulate" or all(op.opcode.endswith("load") for op in (left, right)):
        return False
    mine, theirs = _in_any_row(left.access), _in_any_row(right.access)
    return mine is None or theirs is None or mine.may_alias(theirs)


def range_of(builder: Builder, pattern: AccessPattern) -> tuple[Value, Value]:
    """The addresses between which an access stays, as integers."""
    start: Value = builder.value("ptrtoint", [(Polynomial.of(pattern.base) + pattern.start).build(builder)], I64)
    stop = builder.add(start, pattern.width)
    for axis in pattern.axes:
        assert axis.count is not None
        span = (axis.stride * (axis.count - 1)).build(builder)
        descends = builder.compare("slt", span, 0)
        start = builder.add(start, builder.select(descends, span, i64(0)))
        stop = builder.add(stop, builder.select(descends, i64(0), span))
    return start, stop


def _in_any_row(access: Access | None) -> Access | None:
    """Without what is known only within one run of the inner loop."""
    return access and replace(access, base=None, noalias=frozenset())


def append_copies(builder: Builder, ops: list[Op], copies: dict[Value, Value]) -> None:
    for op in ops:
        builder.ops.append(copy := clone(op, copies))
        copy.access = _in_any_row(op.access)
