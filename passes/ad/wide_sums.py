"""Has a reverse loop sum float32 cotangents in a float64 buffer, where `cpu/long_sums` has asked for that.

                                     if is_wanted and is_allowed:
                                         wide = zeros(dx.size)
    for i in range(n):       =>          for i in range(n): wide[k[i]] += a
        dx[k[i]] += a                    dx += wide
                                     else: the loop as it was

The adjoint of a call adds to the shadow itself. So every few calls, what has gathered there moves to the buffer:

    for i in range(n):       =>      for i in range(n):
        f.reverse(dx)                    f.reverse(dx)
                                         if i % 16 == 15: wide += dx; dx[:] = 0

The adjoint of a store reads and clears an entry of the shadow, so the buffer's part of that entry moves back first.
All this only reorders additions, as nothing else in the loop reads or clears that shadow.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from ..ir.builder import Builder
from ..ir.memory import Access, Space
from ..ir.ops import Op, Region, Var, definition
from ..ir.rewrite import Rewriter, clone, erase_all
from ..ir.types import F32, F64, I64, PTR, vector
from ..ir.values import FALSE, Value, i64, zero
from ..program import Program
from ..scalar.simplify import simplify

_FEWEST_CALLS = 16  # between two spills
_ENTRIES_PER_CALL = 256  # a spill of so many takes about as long as a call


def widen_sums(program: Program) -> None:
    for function in program.functions:
        if any(op.opcode in ("widen", "spill", "settle") for op in function.body.walk()):
            _widen(function.body)
            simplify(function.body)
        for op in [op for op in function.body.walk() if op.opcode == "ledger"]:
            _call_ledger(op)


def _call_ledger(op: Op) -> None:
    op.access = Access(op.memories, Space.SHADOW) if op.memories else None
    op.become("tape.call", op.args, routine=f"irad_ledger_{op.routine}", is_fallible=True)
    op.add_result(PTR)


def _widen(body: Region) -> None:
    for region in reversed(body.regions()):
        marks = {op.long_sum: op for op in region.ops if op.opcode == "widen"}
        if not marks:
            continue
        for op in region.detach():
            if op.opcode != "widen":
                found = dict.fromkeys(marks[each.long_sum] for each in _additions(op) if each.long_sum in marks)
                region.ops += _with_buffers(op, list(found)) if found else [op]
                for each in _additions(op):
                    if each.opcode == "accumulate" and each.long_sum in marks:
                        each.long_sum = each.long_sum and each.long_sum.outer
    erase_all(body, lambda op: op.opcode in ("spill", "settle"))
    for op in body.walk():
        if op.opcode == "accumulate":
            op.long_sum = None


def _additions(outer: Op) -> list[Op]:
    return [op for region in outer.regions for op in region.walk() if op.long_sum]


def _with_buffers(loop: Op, marks: list[Op]) -> list[Op]:
    _, _, wanted, allowed = zip(*(mark.args for mark in marks), strict=True)
    if all(each is FALSE for each in wanted):
        return [loop]
    builder = Builder([], loop.location)
    twin = clone(loop, {})
    is_wanted = reduce(lambda *pair: builder.value("or", pair), wanted)
    condition = reduce(lambda *pair: builder.value("and", pair), allowed, is_wanted)
    # Counts are also computed for inner loops that never run, from values that may be undefined then.
    choice = builder.branch(builder.value("freeze", [condition]))
    choice.take_results(loop.results)
    loop.take_results([Var(result.type) for result in choice.results])
    choice.regions = (Region([], [], [*twin.results]), Region([], [loop], [*loop.results]))
    with builder.inside(choice.body):
        has_checkpoints = any(op.opcode == "tape.call" for op in choice.regions[1].walk())
        position = None if has_checkpoints else builder.value("tape.mark", [], PTR)  # they rewind the tape themselves
        buffers = [_Buffer(mark, builder) for mark in marks]
        for buffer in buffers:
            buffer.redirect(twin)
        for op in (inner for region in twin.regions for inner in region.ops):
            if op.opcode == "tape.rewind":  # of a replayed iteration, whose mark has to lie beyond the buffers
                op.args = [builder.value("tape.mark", [], PTR)]
        builder.ops.append(twin)
        for buffer in buffers:
            buffer.flush(builder)
        if position:
            builder.op("tape.rewind", [position])
    return builder.ops


class _Buffer:
    """It has twice the bytes of its shadow, and shares that one's `Access`. Ahead of it lies a count of calls."""

    def __init__(self, mark: Op, builder: Builder) -> None:
        assert mark.long_sum is not None
        self.long_sum = mark.long_sum
        self.access = mark.long_sum.access
        self.shadow = mark.base
        self.size = mark.size
        self.calls = builder.value("shadow.scratch", [builder.add(builder.mul(self.size, 2), I64.size)], PTR)
        self.start = builder.offset(self.calls, I64.size)

    def redirect(self, loop: Op) -> None:
        for region in loop.regions:
            with Rewriter(region) as rewriter:
                for op in region.walk():
                    if op.opcode == "accumulate" and op.long_sum is self.long_sum:
                        builder = rewriter.before(op)
                        op.value = _widened(builder, op.value)
                        op.address = self._address(builder, op.address)
                        op.alignment = F64.size
                    elif op.opcode == "spill" and op.long_sum is self.long_sum:
                        self._spill(rewriter.before(op))
                        rewriter.erase(op)
                    elif op.opcode == "settle" and op.long_sum is self.long_sum:
                        self._settle(rewriter.before(op), op.base, op.value.type.size)
                        rewriter.erase(op)

    def _address(self, builder: Builder, pointer: Value) -> Value:
        if step := definition(pointer, "offset"):
            return builder.offset(self._address(builder, step.base), step.index, 2 * step.stride)
        here, start = (builder.value("ptrtoint", [each], I64) for each in (pointer, self.shadow))
        return builder.offset(self.start, builder.sub(here, start), 2)

    def _settle(self, builder: Builder, address: Value, size: int) -> None:
        """dx[k] += wide[k]; wide[k] = 0,  for the entries under a store, which may also be to another array."""
        here, start = (builder.value("ptrtoint", [each], I64) for each in (address, self.shadow))
        first, count = (builder.value("lshr", [each, i64(2)]) for each in (builder.sub(here, start), self.size))
        for step in range(-(-size // F32.size)):
            index = builder.add(first, step)
            with builder.inside(builder.branch(builder.compare("ult", index, count)).body):
                entry, wide = self._entry(builder, index)
                with self._unless_zero(builder, wide) as part:
                    builder.accumulate(part, entry, alignment=1, access=self.access)
                    builder.store(zero(F64), wide, alignment=F64.size, access=self.access)

    def _spill(self, builder: Builder) -> None:
        """wide += dx; dx[:] = 0,  if enough calls have passed to pay for that."""
        calls = builder.add(builder.load(I64, self.calls, access=self.access), 1)
        is_paid_for = builder.compare("sge", builder.mul(calls, _ENTRIES_PER_CALL * F32.size), self.size)
        is_due = builder.value("and", [builder.compare("sge", calls, _FEWEST_CALLS), is_paid_for])
        builder.store(builder.select(is_due, i64(0), calls), self.calls, access=self.access)
        with builder.inside(builder.branch(is_due).body), self._each_entry(builder) as (entry, wide):
            part = builder.load(F32, entry, alignment=1, access=self.access)
            builder.store(zero(F32), entry, alignment=1, access=self.access)
            builder.accumulate(builder.resize(part, F64), wide, alignment=F64.size, access=self.access)

    def flush(self, builder: Builder) -> None:
        """dx += wide."""
        with self._each_entry(builder) as (entry, wide), self._unless_zero(builder, wide) as part:
            builder.accumulate(part, entry, alignment=1, access=self.access, long_sum=self.long_sum.outer)

    @contextmanager
    def _unless_zero(self, builder: Builder, wide: Value) -> Iterator[Value]:
        """A sum as a float32. Where there is none, the shadow may have a view's gap, or a field of another type."""
        total = builder.load(F64, wide, alignment=F64.size, access=self.access)
        with builder.inside(builder.branch(builder.compare("une", total, 0)).body):
            yield builder.resize(total, F32)

    def _entry(self, builder: Builder, index: Value) -> tuple[Value, Value]:
        return builder.offset(self.shadow, index, F32.size), builder.offset(self.start, index, F64.size)

    @contextmanager
    def _each_entry(self, builder: Builder) -> Iterator[tuple[Value, Value]]:
        """A loop over the addresses of the shadow's entries, and of the buffer's."""
        count = builder.value("lshr", [self.size, i64(2)])
        with builder.inside(builder.branch(builder.compare("sgt", count, 0)).body):
            loop = builder.loop(count)
        with builder.inside(loop.body):
            yield self._entry(builder, loop.loop_index)


def _widened(builder: Builder, amount: Value) -> Value:
    if narrowing := definition(amount, "fptrunc"):
        return narrowing.value
    return builder.resize(amount, vector(F64, amount.type.count) if amount.type.kind == "vector" else F64)
