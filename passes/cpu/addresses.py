"""Rewrites the addresses in inner loops as a fixed start plus a multiple of the index, which LLVM reads best.

Where the vectoriser has to check at run time that two accesses stay apart, their starts are made opaque. Otherwise it
would check once for the whole of the outer loop, where the rows of a stencil always overlap.
"""

from ..ir.builder import Builder
from ..ir.ops import Op, Region
from ..ir.types import PTR
from ..loops.inner_loops import InnerLoop, for_each_inner_loop

_OPAQUE = "llvm.launder.invariant.group.p0"


def straighten_addresses(body: Region) -> None:
    for_each_inner_loop(body, _straighten)


def _straighten(loop: InnerLoop) -> None:
    top = Builder([], loop.op.location)
    accesses = [op for op in loop.inside if op.opcode in ("load", "store", "accumulate", "tape.load", "tape.store")]
    for op in accesses:
        progression = loop.progression(op.args[-1]) if op.args[-1].type is PTR else None
        if progression and progression[1] > 0:
            first, step = progression
            start = first.symbolic.build(loop.before, PTR)
            if any(_needs_check(op, other) for other in accesses):
                start = loop.before.call(_OPAQUE, [start], PTR, pure=True).result
            op.args[-1] = top.offset(top.offset(start, loop.index, step), first.constant)
    loop.op.body.ops[:0] = top.ops


def _needs_check(left: Op, right: Op) -> bool:
    if left is right or not left.access or not right.access or left.opcode == right.opcode == "load":
        return False
    return left.access.space is right.access.space and not left.access.memories.isdisjoint(right.access.memories)
