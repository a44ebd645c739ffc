"""Address canonicalisation: in innermost loops, a fixed start plus a multiple of the index, which LLVM reads best.

    for j in range(m):                          row = &u[i * n]
        ... u[i * n + (j + 1)] ...      =>      for j in range(m):
                                                    ... (row + j)[1] ...

Where the vectoriser has to test at run time that two accesses do not overlap, their starts are made opaque. Otherwise
it would test once for the whole of the outer loop, where the rows of a stencil always overlap.

Each address keeps its value, since it is computed from the same polynomial.
"""

from ..ir.operations import READS, WRITES
from ..ir.ops import Op, Region
from ..ir.types import PTR
from ..loops.inner_loops import InnerLoop, for_each_inner_loop
from .vectors.straight import ACCESSES

_OPAQUE = "llvm.launder.invariant.group.p0"


def straighten_addresses(body: Region) -> None:
    for_each_inner_loop(body, _straighten)


def _straighten(loop: InnerLoop) -> None:
    top = loop.rewriter.at_start(loop.op.body)
    accesses = [op for op in loop.inside if op.opcode in ACCESSES]
    for op in accesses:
        address = loop.recurrence(op.address) if op.address.type is PTR else None
        if address is None or (stride := address.step.number) is None or stride <= 0:
            continue
        start = address.start.symbolic.build(loop.before)
        if any(_needs_test(op, other) for other in accesses):
            start = loop.before.call(_OPAQUE, [start], PTR, pure=True).result
        op.address = top.offset(top.offset(start, loop.index, stride), address.start.constant)


def _needs_test(left: Op, right: Op) -> bool:
    if left is right or not left.access or not right.access or {left.opcode, right.opcode} <= READS - WRITES:
        return False
    return left.access.space is right.access.space and not left.access.memories.isdisjoint(right.access.memories)
