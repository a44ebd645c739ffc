"""Tells LLVM of innermost loops with no dependence through memory, which it then vectorises without tests of overlap.

    for i in range(1, m - 1):                       for i in range(1, m - 1):
        if the rows do not overlap:
            for j in vectors:               =>          for j in vectors:
                du[i - 1, j] += dv[i, j]                    du[i - 1, j] += dv[i, j]
                du[i + 1, j] += dv[i, j]                    du[i + 1, j] += dv[i, j]

LLVM tests every pair of rows ahead of each row, which on a grid can take as long as a short row does.

Any two accesses, of which one writes, have to lie in different arrays, cover disjoint ranges, or meet only within an
iteration. Where the distance of a stencil's rows is only known at run time, the loop is versioned on a test of it,
which is the same for a whole nest. All accesses go from entry to entry, since LLVM would take the hint as leave to
reorder strided ones within an iteration.
"""

from itertools import combinations

from ...ir.operations import WRITES
from ...ir.ops import Op, Region
from ...loops.bodies import version_loop
from ...loops.disjoint import check_disjoint
from ...loops.inner_loops import InnerLoop, for_each_inner_loop
from ...loops.noalias import may_alias
from .straight import ACCESSES, is_contiguous, is_straight

_MOST_ACCESSES, _MOST_TESTS = 128, 16


def mark_independent_loops(body: Region) -> None:
    for_each_inner_loop(body, _mark)


def _mark(loop: InnerLoop) -> None:
    accesses = [op for op in loop.inside if op.opcode in ACCESSES]
    if len(accesses) > _MOST_ACCESSES or not is_straight(loop) or not all(is_contiguous(loop, op) for op in accesses):
        return
    pairs = [(left, right) for left, right in combinations(accesses, 2) if WRITES & {left.opcode, right.opcode}]
    doubts = [pair for pair in pairs if _may_meet_across_iterations(loop, *pair)]
    if pairs and not doubts:
        loop.op.is_independent = True
    elif _are_rows_of_stencil(doubts) and (are_disjoint := check_disjoint(loop, doubts, _MOST_TESTS)) is not None:
        version_loop(loop.op, are_disjoint).is_independent = True


def _are_rows_of_stencil(pairs: list[tuple[Op, Op]]) -> bool:
    """LLVM would keep the loop scalar too where these overlap."""
    return len(pairs) > 1 and all(left.opcode == right.opcode == "accumulate" for left, right in pairs)


def _may_meet_across_iterations(loop: InnerLoop, left: Op, right: Op) -> bool:
    if not may_alias(left, right):
        return False
    one, other = loop.pattern(left), loop.pattern(right)
    return one is None or other is None or not (one == other or one.is_disjoint_from(other))
