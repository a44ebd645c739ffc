"""Has a reverse loop sum float32 cotangents in a float64 buffer, where `speed/long_sums.py` has asked for that.

                                     if is_wanted and is_allowed:
                                         wide = zeros(dx.size)
    for i in range(n):       =>          for i in range(n): wide[k[i]] += a
        dx[k[i]] += a                    dx += wide
                                     else: the loop as it was

This only reorders additions, as the loop neither reads nor clears that shadow.
"""

from functools import reduce

from ..ir.builder import Builder
from ..ir.ops import Op, Region, definition
from ..ir.rewrite import clone
from ..ir.types import F32, F64, I64, PTR, vector
from ..ir.values import FALSE, Value, i64
from ..program import Program
from ..scalar.simplify import simplify
from .reverse import WIDEN


def widen_sums(program: Program) -> None:
    for function in program.functions:
        if any(op.opcode == WIDEN for op in function.body.walk()):
            _widen(function.body)
            simplify(function.body)


def _widen(body: Region) -> None:
    for region in reversed(body.regions()):
        marks = {op.payload: op for op in region.ops if op.opcode == WIDEN}
        ops, region.ops = region.ops, []
        for op in ops:
            if op.opcode != WIDEN:
                additions = _additions(op) if marks else []
                found = dict.fromkeys(marks[each.payload] for each in additions if each.payload in marks)
                region.ops += _with_buffers(op, list(found)) if found else [op]
    for op in body.walk():
        if op.opcode == "accumulate":
            op.payload = None


def _additions(outer: Op) -> list[Op]:
    return [op for region in outer.regions for op in region.walk() if op.opcode == "accumulate"]


def _with_buffers(loop: Op, marks: list[Op]) -> list[Op]:
    if all(mark.args[2] is FALSE for mark in marks):
        return [loop]
    builder, twin = Builder([], loop.location), clone(loop, {})
    _, _, wanted, allowed = zip(*(mark.args for mark in marks), strict=True)
    is_wanted = reduce(lambda *pair: builder.value("or", pair), wanted)
    condition = reduce(lambda *pair: builder.value("and", pair), allowed, is_wanted)
    # Counts are also computed for inner loops that never run, from values that may be undefined then.
    choice = builder.branch(builder.value("freeze", [condition]))
    choice.results, loop.results = loop.results, []
    for result in choice.results:
        result.op = choice
        loop.add_result(result.type)
    choice.regions = (Region([], [], [*twin.results]), Region([], [loop], [*loop.results]))
    with builder.inside(choice.body):
        has_checkpoints = any(op.opcode == "tape.call" for op in choice.regions[1].walk())
        position = None if has_checkpoints else builder.value("tape.mark", [], PTR)  # they rewind the tape themselves
        buffers = [_Buffer(mark, builder) for mark in marks]
        for buffer in buffers:
            buffer.redirect(twin)
        for op in (inner for region in twin.regions for inner in region.ops):
            if op.opcode == "tape.rewind":  # of a replayed round, whose mark has to lie beyond the buffers
                op.args = [builder.value("tape.mark", [], PTR)]
        builder.ops.append(twin)
        for buffer in buffers:
            buffer.flush(builder)
        if position:
            builder.op("tape.rewind", [position])
    return builder.ops


class _Buffer:
    """It has twice the bytes of its shadow, and shares that one's `Access`."""

    def __init__(self, mark: Op, builder: Builder) -> None:
        self.shadow, self.size, _, _ = mark.args
        self.token, self.access = mark.payload, mark.payload.access
        self.start = builder.value("shadow.scratch", [builder.mul(self.size, 2)], PTR)

    def redirect(self, loop: Op) -> None:
        for region in [inner for outer in loop.regions for inner in outer.regions()]:
            ops, region.ops = region.ops, []
            for op in ops:
                if op.opcode == "accumulate" and op.payload is self.token:
                    builder, (amount, address) = Builder(region.ops, op.location), op.args
                    op.args, op.scale = [_widened(builder, amount), self._address(builder, address)], 8
                region.ops.append(op)

    def _address(self, builder: Builder, pointer: Value) -> Value:
        if step := definition(pointer, "offset"):
            return builder.offset(self._address(builder, step.args[0]), step.args[1], 2 * step.stride)
        here, start = (builder.value("ptrtoint", [each], I64) for each in (pointer, self.shadow))
        return builder.offset(self.start, builder.sub(here, start), 2)

    def flush(self, builder: Builder) -> None:
        count = builder.value("lshr", [self.size, i64(2)])
        with builder.inside(builder.branch(builder.compare("sgt", count, 0)).body):
            body = builder.loop(count).body
        with builder.inside(body):
            (index,) = body.params
            total = builder.load(F64, builder.offset(self.start, index, 8), alignment=8, access=self.access)
            amount, entry = builder.resize(total, F32), builder.offset(self.shadow, index, 4)
            with builder.inside(builder.branch(builder.compare("une", total, 0)).body):  # a view's gaps are not its own
                builder.op("accumulate", [amount, entry], alignment=1, access=self.access)


def _widened(builder: Builder, amount: Value) -> Value:
    if narrowing := definition(amount, "fptrunc"):
        return narrowing.args[0]
    return builder.resize(amount, vector(F64, amount.type.count) if amount.type.kind == "vector" else F64)
