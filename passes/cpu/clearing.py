"""Sinks the clearing of the shadows that arrive uncleared to their first use, and merges it into a loop there.

    dx[:] = 0                           ...
    ...                         =>      dx[:a] = 0; dx[a + n :] = 0
    for i in range(n):                  for i in range(n):
        dx[a + i] += g(i)                   dx[a + i] = g(i)

Nothing ahead of the first access that may alias a shadow can tell whether it is clear; a call counts as such an
access, unless it only manages memory or computes a value. An update may become a store if it is the only access to
that shadow in a nest of loops, runs in every iteration, and meets each entry of a dense range once.
"""

from collections.abc import Mapping

from ..analysis.addresses import AccessPattern
from ..analysis.effects import leaves_no_trace
from ..analysis.polynomials import Polynomials
from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.memory import Access, Memory, Space
from ..ir.ops import Op, Region
from ..ir.rewrite import Rewriter
from ..ir.types import I8, I64
from ..ir.values import Value, zero
from ..program import Program
from .prefetch import PREFETCH

Uncleared = Mapping[Memory, tuple[int, int, int]]
"""Each `Argument.uncleared`."""


def clear_shadows(program: Program, shadows: Uncleared, is_lazy: bool) -> None:
    body = program.root.body
    for memory, (address, count, itemsize) in shadows.items():
        with Rewriter(body) as rewriter:
            top = rewriter.at_start(body)
            clearing = _Clearing(program, rewriter, memory, body.params[address], top.mul(body.params[count], itemsize))
            if is_lazy:
                clearing.sink_into(body)
            else:
                clearing.fill_all(top)


def users_of(shadow: Access, region: Region, program: Program) -> list[Op]:
    def is_user(op: Op) -> bool:
        if op.opcode in ("call", "invoke"):
            return not leaves_no_trace(op, program) and op.callee != PREFETCH
        return op.access is not None and op.access.may_alias(shadow)

    return list(filter(is_user, region.walk()))


class _Clearing:
    def __init__(self, program: Program, rewriter: Rewriter, memory: Memory, pointer: Value, size: Value) -> None:
        self.program = program
        self.rewriter = rewriter
        self.access = Access(frozenset({memory}), Space.SHADOW)
        self.pointer = pointer
        self.size = size

    def fill_all(self, builder: Builder) -> None:
        self._fill(builder, zero(I64), self.size)

    def sink_into(self, region: Region) -> None:
        first = next(filter(self._users, region.ops), None)
        if first is None:
            self.fill_all(Builder(region.ops))
        elif first.opcode == "if":
            for arm in first.regions:
                self.sink_into(arm)
        elif not self._merge_into(first):
            self.fill_all(self.rewriter.before(first))

    def _fill(self, builder: Builder, start: Value, stop: Value) -> None:
        args = [builder.offset(self.pointer, start), zero(I8), builder.sub(stop, start)]
        builder.op("fill", args, access=self.access)

    def _users(self, outer: Op) -> list[Op]:
        return users_of(self.access, Region([], [outer]), self.program)

    def _merge_into(self, op: Op) -> bool:
        update, *others = self._users(op)
        tree = Tree(Region([], [op]))
        nest = [*tree.enclosing(tree.region[update])][::-1]
        if others or update.opcode != "accumulate" or not nest or any(each.opcode != "for" for each in nest):
            return False
        pattern = AccessPattern.of(update, nest, Polynomials(), lambda value: not tree.contains(op, value))
        if pattern is None or pattern.base is not self.pointer:
            return False
        pattern = pattern.ascending()
        if (length := pattern.dense_size()) is None:
            return False
        before = self.rewriter.before(op)
        ends = pattern.start.build(before), (pattern.start + length).build(before)
        # A loop that overruns its array by mistake must not turn these into fills of all memory.
        start, stop = (before.select(before.compare("ult", end, self.size), end, self.size) for end in ends)
        self._fill(before, zero(I64), start)
        self._fill(before, stop, self.size)
        update.become("store", update.args, alignment=update.alignment)
        return True
