"""Loop fusion for the search for NaNs: what a few sweeps write to a gradient is summed as it is written.

    for i in range(n):                      for i in range(n):
        dx[i] += g(i)               =>          dx[i] += g(i); total += g(i)
    (the caller reads all of dx)            if total is not finite: dx[0] = NaN         (the caller reads dx[0])

A derivative without strong zeros is only kept if it is finite, and looking would take a third as long as a light
loop does. Every term that reaches the shadow is in the sum, so the sum is not finite if one of them is not. Should
it overflow all the same, that only has the careful derivative run. An entry that overflows from finite terms goes
unnoticed, as the careful derivative would add the same terms.
"""

import math

from ..analysis.addresses import AccessPattern
from ..analysis.polynomials import Polynomials
from ..analysis.tree import Tree
from ..codegen.instructions import SUM_FLAGS
from ..ir.builder import Builder
from ..ir.memory import Access, Memory, Space
from ..ir.ops import Cell, Op
from ..ir.rewrite import Rewriter
from ..ir.values import Value, const, zero
from ..program import Program
from ..scalar.promote import promote
from .clearing import Uncleared, users_of


def mark_nans(program: Program, shadows: Uncleared) -> set[Memory]:
    """Returns those that it has marked."""
    body = program.root.body
    tree = Tree(body)
    polynomials = Polynomials()
    marked = set()
    with Rewriter(body) as rewriter:
        ending = Builder([])
        for memory, (address, count, _) in shadows.items():
            users = users_of(Access(frozenset({memory}), Space.SHADOW), body, program)
            writes = [op for op in users if op.opcode != "fill"]
            if _are_few_sweeps(writes, tree, polynomials):
                total = _sum_as_written(writes, rewriter)
                _mark_first_entry(ending, total, body.params[address], body.params[count])
                marked.add(memory)
        body.ops += ending.ops
    if marked:
        promote(body)
    return marked


def _are_few_sweeps(users: list[Op], tree: Tree, polynomials: Polynomials) -> bool:
    """Whether they only write, and no loop comes back to an entry. Otherwise one look at the end is less work."""
    if not all(op.opcode in ("store", "accumulate") and op.value.type.is_float for op in users):
        return False
    updates = [op for op in users if op.opcode == "accumulate"]
    return len({op.value.type for op in users}) == 1 and all(_moves_on(op, tree, polynomials) for op in updates)


def _moves_on(update: Op, tree: Tree, polynomials: Polynomials) -> bool:
    """Whether each loop around it seems to walk along an axis of its own. Only speed depends on this."""
    nest = tree.loops_around(tree.region[update])[::-1]
    if not nest:
        return True
    pattern = AccessPattern.of(update, nest, polynomials, lambda value: not tree.contains(nest[0], value))
    return pattern is not None and len({axis.stride.degree for axis in pattern.axes if axis.stride}) == len(nest)


def _sum_as_written(writes: list[Op], rewriter: Rewriter) -> Cell:
    total = Cell(zero(writes[0].value.type), persistent=True)
    for op in writes:
        builder = rewriter.after(op)
        builder.set(total, builder.value("fadd", [builder.get(total), op.value], flags=SUM_FLAGS))
    return total


def _mark_first_entry(builder: Builder, total: Cell, shadow: Value, count: Value) -> None:
    found = builder.get(total)
    is_nan = builder.compare("une", builder.value("fsub", [found, found]), 0)
    with builder.inside(builder.branch(builder.value("and", [is_nan, builder.compare("sgt", count, 0)])).body):
        builder.store(const(found.type, math.nan), shadow, alignment=1)
