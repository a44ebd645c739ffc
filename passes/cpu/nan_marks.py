"""Loop fusion for the search for NaNs: a gradient that is written only once is summed as it is written.

    for i in range(n):                      for i in range(n):
        dx[i] = g(i)                =>          dx[i] = g(i); total += dx[i]
    (the caller reads all of dx)            if total is not finite: dx[0] = NaN         (the caller reads dx[0])

A derivative without strong zeros is only kept if it is finite, and looking would take a third as long as a light
loop does. Every value that reaches the shadow is in the sum, so the sum is not finite if one of them is not. Should
it overflow all the same, that only has the careful derivative run.
"""

import math

from ..analysis.tree import Tree
from ..codegen.instructions import SUM_FLAGS
from ..ir.builder import Builder
from ..ir.memory import Access, Space
from ..ir.ops import Cell, Op
from ..ir.rewrite import Rewriter
from ..ir.values import Value, const, zero
from ..program import Program
from ..scalar.promote import promote
from .clearing import Uncleared, users_of


def mark_nans(program: Program, shadows: Uncleared) -> bool:
    """For all of these shadows or for none, which it tells."""
    body = program.root.body
    tree = Tree(body)
    writes = {
        memory: [op for op in users_of(Access(frozenset({memory}), Space.SHADOW), body, program) if op.opcode != "fill"]
        for memory in shadows
    }
    if not writes or not all(_are_written_once(each, tree) for each in writes.values()):
        return False
    with Rewriter(body) as rewriter:
        for memory, (address, count, _) in shadows.items():
            total = _sum_as_written(writes[memory], rewriter)
            _mark_first_entry(Builder(body.ops), total, body.params[address], body.params[count])
    promote(body)
    return True


def _are_written_once(users: list[Op], tree: Tree) -> bool:
    """Whether loops only store, and so each sum is worth its place in one."""
    if not all(op.opcode in ("store", "accumulate") and op.value.type.is_float for op in users):
        return False
    in_loops = {op.opcode for op in users if tree.loops_around(tree.region[op])}
    return in_loops == {"store"} and len({op.value.type for op in users}) == 1


def _sum_as_written(writes: list[Op], rewriter: Rewriter) -> Cell:
    total = Cell(zero(writes[0].value.type), persistent=True)
    for op in writes:
        builder, written = rewriter.after(op), op.value
        if op.opcode == "accumulate":
            written = builder.load(written.type, op.address, alignment=op.alignment, access=op.access)
        builder.set(total, builder.value("fadd", [builder.get(total), written], flags=SUM_FLAGS))
    return total


def _mark_first_entry(builder: Builder, total: Cell, shadow: Value, count: Value) -> None:
    found = builder.get(total)
    is_nan = builder.compare("une", builder.value("fsub", [found, found]), 0)
    with builder.inside(builder.branch(builder.value("and", [is_nan, builder.compare("sgt", count, 0)])).body):
        builder.store(const(found.type, math.nan), shadow, alignment=1)
