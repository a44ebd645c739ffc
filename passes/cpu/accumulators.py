"""Scalar replacement of shadow updates in innermost loops.

A stencil's adjoint adds to each address in several iterations. That loop-carried dependence stops vectorisation, so
the partial sums are carried in registers:

    for i in range(1, n):            q0 = q1 = 0
        dx[i - 1] += a               for i in range(1, n):
        dx[i]     += b        =>         dx[i - 1] += a + q0
        dx[i + 1] += c                   q0, q1 = b + q1, c
                                     dx[n - 1] += q0; dx[n] += q1

An update of a loop-invariant address likewise becomes one sum, added after the loop.

This only reorders additions, so it is sound unless another load or store in the loop may alias them. Updates under
an `if` are left alone: their address may be invalid when the branch is not taken.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from ..analysis.addresses import AccessPattern
from ..analysis.polynomials import Polynomial
from ..codegen.instructions import RELAXED, SUM_FLAGS
from ..ir.builder import Builder
from ..ir.operations import PURE
from ..ir.ops import Cell, Op, Region
from ..ir.values import Value, zero
from ..loops.inner_loops import InnerLoop, for_each_inner_loop
from ..loops.noalias import may_alias
from ..scalar.promote import promote

_LONGEST_QUEUE = 8
_Updates = dict[Op, AccessPattern]


def merge_accumulations(body: Region, may_queue: Callable[[Op], bool] = lambda loop: True) -> None:
    """A queue ties the iterations of its loop together, which `may_queue` can forbid."""

    def merge(loop: InnerLoop) -> None:
        for stride, updates in _neighbours(loop):
            if not stride:
                _sum_in_register(loop, updates)
            elif len(updates) > 1 and may_queue(loop.op):
                _queue(loop, stride, updates)

    for_each_inner_loop(body, merge)
    promote(body)


def _neighbours(loop: InnerLoop) -> list[tuple[int, _Updates]]:
    """The updates that nothing else disturbs, in groups that walk over the same entries with one stride."""
    others = [op for op in loop.inside if op.opcode not in PURE and op.opcode not in ("if", "accumulate")]
    groups: dict[tuple[int, Hashable], _Updates] = defaultdict(dict)
    for op in loop.op.body.ops:
        if op.opcode != "accumulate" or op.access is None or any(_may_meet(loop, op, other) for other in others):
            continue
        if (pattern := loop.pattern(op)) and (stride := loop.stride(op)) is not None:
            lane = pattern.start.constant % stride if stride else pattern.start.constant
            groups[stride, (pattern.base, pattern.start.symbolic, lane, op.accessed_type)][op] = pattern
    return [(stride, updates) for (stride, _), updates in groups.items()]


def _may_meet(loop: InnerLoop, update: Op, other: Op) -> bool:
    """Two rows of one array do not."""
    if not may_alias(update, other):
        return False
    mine, theirs = loop.pattern(update), loop.pattern(other) if other.opcode in ("load", "store") else None
    return mine is None or theirs is None or not mine.is_disjoint_from(theirs)


def _sum_in_register(loop: InnerLoop, updates: _Updates) -> None:
    model, pattern = next(iter(updates.items()))
    end = _take_over(loop, updates)
    total = Cell(zero(model.accessed_type))
    end.set(total, _sum(end, end.get(total), updates))
    _flush(loop.after, model, loop.after.get(total), pattern.address(Polynomial()))


def _queue(loop: InnerLoop, stride: int, updates: _Updates) -> None:
    rearmost = min(updates.values(), key=lambda pattern: pattern.start.constant * stride)
    shifts = {op: rearmost.shift_to(pattern) for op, pattern in updates.items()}
    length = max(shift[0] for shift in shifts.values() if shift)
    if length >= _LONGEST_QUEUE:
        return
    model = next(iter(updates))
    end = _take_over(loop, updates)
    nothing = zero(model.accessed_type)
    queue = [Cell(nothing) for _ in range(length)]
    sums = []
    for ahead, waiting in enumerate([*map(end.get, queue), nothing]):
        added = _sum(end, nothing, [op for op in updates if shifts[op] == (ahead,)])
        sums.append(end.value("fadd", [added, waiting], flags=RELAXED))
    complete, *partial_sums = sums
    _flush(end, model, complete, rearmost.address(Polynomial.of(loop.index)))
    for ahead, (cell, total) in enumerate(zip(queue, partial_sums, strict=True)):
        end.set(cell, total)
        _flush(loop.after, model, loop.after.get(cell), rearmost.address(loop.polynomials(loop.count) + ahead))


def _take_over(loop: InnerLoop, updates: _Updates) -> Builder:
    """Erases the updates, and gives a builder at the end of the loop's body."""
    for op in updates:
        loop.rewriter.erase(op)
    return Builder(loop.op.body.ops, next(iter(updates)).location)


def _sum(builder: Builder, total: Value, updates: Iterable[Op]) -> Value:
    for op in updates:
        total = builder.value("fadd", [total, op.value], flags=SUM_FLAGS)
    return total


def _flush(builder: Builder, model: Op, amount: Value, address: Polynomial) -> None:
    builder.accumulate(amount, address.build(builder), alignment=model.alignment, access=model.access)
