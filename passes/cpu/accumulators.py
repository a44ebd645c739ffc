"""Keeps in registers what an inner loop adds to shadows, so that each round touches each address once.

A fixed address becomes a plain sum. Neighbouring addresses, the adjoint of a stencil, become a queue of partial sums
that moves along with the loop. Either way no round reads what the one before wrote, and the loop can vectorise.
"""

from collections import defaultdict

from ..analysis.polynomials import Polynomial
from ..codegen.instructions import RELAXED, SUM_FLAGS
from ..ir.builder import Builder
from ..ir.operations import PURE
from ..ir.ops import Cell, Op, Region
from ..ir.types import PTR
from ..ir.values import Value, zero
from ..loops.inner_loops import InnerLoop, for_each_inner_loop, may_meet
from ..scalar.promote import promote

_LONGEST_QUEUE = 8


def merge_accumulations(body: Region) -> None:
    for_each_inner_loop(body, _merge)
    promote(body)


def _merge(loop: InnerLoop) -> None:
    others = [op for op in loop.inside if op.opcode not in PURE and op.opcode not in ("if", "accumulate")]
    groups: dict[object, list[tuple[Polynomial, int, Op]]] = defaultdict(list)
    for op in loop.op.body.ops:  # those in branches may have no valid address when the branch is not taken
        progression = loop.progression(op.args[1]) if op.opcode == "accumulate" and op.access else None
        if progression and not any(may_meet(op, other) for other in others):
            first, step = progression
            lane = first.constant % step if step else first.constant
            groups[first.symbolic, step, lane, op.args[0].type].append((first, step, op))
    for group in groups.values():
        step = group[0][1]
        start = min(group, key=lambda member: member[0].constant * step)[0]
        ahead = {op: (first.constant - start.constant) // (step or 1) for first, _, op in group}
        if not step:
            _sum_in_register(loop, start, list(ahead))
        elif len(group) > 1 and max(ahead.values()) < _LONGEST_QUEUE:
            _queue(loop, start, step, ahead)


def _take(loop: InnerLoop, ops: list[Op]) -> Builder:
    body = loop.op.body
    body.ops = [op for op in body.ops if op not in ops]
    return Builder(body.ops, ops[0].location)


def _sum(builder: Builder, first: Value, ops: list[Op]) -> Value:
    for op in ops:
        first = builder.value("fadd", [first, op.args[0]], flags=SUM_FLAGS)
    return first


def _flush(builder: Builder, model: Op, amount: Value, address: Value) -> None:
    builder.op("accumulate", [amount, address], alignment=model.alignment, access=model.access)


def _sum_in_register(loop: InnerLoop, address: Polynomial, ops: list[Op]) -> None:
    builder, total = _take(loop, ops), Cell(zero(ops[0].args[0].type))
    builder.set(total, _sum(builder, builder.get(total), ops))
    _flush(loop.after, ops[0], loop.after.get(total), address.build(loop.after, PTR))


def _queue(loop: InnerLoop, start: Polynomial, step: int, ahead: dict[Op, int]) -> None:
    """`ahead` says in how many rounds the loop will reach each address."""
    model, after = next(iter(ahead)), loop.after
    builder, nothing = _take(loop, list(ahead)), zero(model.args[0].type)
    queue = [Cell(nothing) for _ in range(max(ahead.values()))]
    waiting = [*map(builder.get, queue), nothing]
    sums = [
        builder.value("fadd", [_sum(builder, nothing, [op for op in ahead if ahead[op] == n]), earlier], flags=RELAXED)
        for n, earlier in enumerate(waiting)
    ]
    _flush(builder, model, sums[0], (start + Polynomial.of(loop.index) * step).build(builder, PTR))
    for rounds, (cell, total) in enumerate(zip(queue, sums[1:], strict=True)):
        builder.set(cell, total)
        address = start + (loop.polynomials(loop.count) + rounds) * step
        _flush(after, model, after.get(cell), address.build(after, PTR))
