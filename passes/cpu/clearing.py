"""Clears the shadows that arrive uncleared, as late as possible, and not at all where a loop writes them first."""

from ..analysis.polynomials import Polynomial, Polynomials
from ..ir.builder import Builder
from ..ir.memory import Access, Memory, Space
from ..ir.operations import LOOPS
from ..ir.ops import Op, Region
from ..ir.types import I8, I64
from ..ir.values import Value, zero
from ..loops.inner_loops import InnerLoop
from ..program import Program


def clear_shadows(program: Program, shadows: dict[Memory, tuple[int, int, int]], is_lazy: bool) -> None:
    """`shadows` holds each `Argument.uncleared`."""
    body = program.root.body
    for memory, (address, count, itemsize) in shadows.items():
        top = Builder([])
        clearing = _Clearing(program, memory, body.params[address], top.mul(body.params[count], itemsize))
        if is_lazy:
            clearing.place(body)
        else:
            clearing.fill(top, zero(I64), clearing.size)
        body.ops[:0] = top.ops


class _Clearing:
    def __init__(self, program: Program, memory: Memory, pointer: Value, size: Value) -> None:
        self.program, self.pointer, self.size = program, pointer, size
        self.access = Access(frozenset({memory}), Space.SHADOW)

    def fill(self, builder: Builder, start: Value, stop: Value) -> None:
        args = [builder.offset(self.pointer, start), zero(I8), builder.sub(stop, start)]
        builder.op("fill", args, access=self.access)

    def _users(self, outer: Op) -> list[Op]:
        def is_user(op: Op) -> bool:
            if op.opcode in ("call", "invoke"):
                return op.callee not in self.program.request.runtime.bookkeeping and op.callee != "llvm.prefetch.p0"
            return op.access is not None and op.access.may_alias(self.access)

        return [op for op in (outer, *(o for region in outer.regions for o in region.walk())) if is_user(op)]

    def place(self, region: Region) -> None:
        position = next((n for n, op in enumerate(region.ops) if self._users(op)), len(region.ops))
        first, builder = region.ops[position : position + 1], Builder([])
        if first and first[0].opcode == "if":
            for arm in first[0].regions:
                self.place(arm)
        elif not (first and first[0].opcode == "for" and self._overwrite(first[0], builder)):
            self.fill(builder, zero(I64), self.size)
        region.ops[position:position] = builder.ops

    def _overwrite(self, op: Op, builder: Builder) -> bool:
        """If the loop adds once to each of a run of entries, it can store there instead."""
        loop, (user, *others) = InnerLoop(op, builder, Polynomials()), self._users(op)
        if (
            others
            or user.opcode != "accumulate"
            or user not in op.body.ops
            or any(o.opcode in LOOPS for o in loop.inside)
        ):
            return False
        place = loop.progression(user.args[1])
        if not place or place[1] != user.args[0].type.size or place[0].base is not self.pointer:
            return False
        start = (place[0] - Polynomial.of(self.pointer)).build(builder, I64)
        stop = builder.add(start, builder.mul(loop.count, place[1]))
        # A loop that overruns its array by mistake must not turn these into fills of all memory.
        start, stop = (builder.select(builder.compare("ult", end, self.size), end, self.size) for end in (start, stop))
        self.fill(builder, zero(I64), start)
        self.fill(builder, stop, self.size)
        user.opcode = "store"
        return True
