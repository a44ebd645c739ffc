"""Keeps threads that return early in step with those that go on.

In a plain kernel such a thread exits, and barriers and warp operations stop waiting for it. In an adjoint it lives on
to run its reverse sweep, which must start only when the others have come back to the point where it left. This pass
also ends the forward sweep with the operation `gpu.turn`.
"""

from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.ops import Cell, Op, Region
from ..ir.rewrite import Rewriter
from ..ir.types import I32, I64
from ..ir.values import FALSE, TRUE, Value, const, i64, undef, zero
from ..scalar.promote import promote
from .emit import (
    ALL_LANES,
    BALLOT,
    MATCH,
    RELAXED,
    ROLL,
    SYNCWARP,
    TALLY,
    atomic,
    ballot,
    calls,
    expand,
    position,
    register,
    when,
)
from .interface import BARRIER, COUNT, MOST_IN_BLOCK, SHUFFLE, WARP
from .shared import SharedMemory
from .variance import varying_in_block


def is_barrier(op: Op) -> bool:
    return op.callee in (BARRIER, COUNT)


def orders_memory(op: Op) -> bool:
    return is_barrier(op) or op.callee == SYNCWARP


def is_warp_operation(op: Op) -> bool:
    """Each takes the mask of its lanes first."""
    return calls(op, SHUFFLE, BALLOT, MATCH, SYNCWARP)


def is_collective(op: Op) -> bool:
    return is_barrier(op) or is_warp_operation(op)


def divergent_operations(body: Region) -> list[Op]:
    """Those that only some threads of a block may reach."""
    varying, tree = varying_in_block(body), Tree(body)
    return [op for op in body.walk() if tree.region[op] in varying]


class Delays:
    """Barriers in different branches pair up, so what comes first in the text may come second in time."""

    def __init__(self, body: Region) -> None:
        self.tree, self.barriers = Tree(body), list(filter(orders_memory, divergent_operations(body)))

    def may_follow(self, delayed: Op, other: Op) -> bool:
        """Whether a thread may wait on its way to `delayed` at a barrier that one on its way to `other` skips."""
        tree = self.tree
        end = tree.end[[delayed, *tree.loops_around(tree.region[delayed])][-1]]
        regions = (tree.region[barrier] for barrier in self.barriers if tree.start[barrier] < end)
        return any(tree.common(region, tree.region[other]) is not region for region in regions)


def keep_in_step(body: Region) -> None:
    divergent = divergent_operations(body)
    if any(map(is_warp_operation, divergent)):
        _call_the_roll(body)
    if any(map(is_barrier, divergent)):
        _attend_barriers(body)
    else:
        Builder(body.ops).op("gpu.turn")


def _call_the_roll(body: Region) -> None:
    """A full mask comes to mean the lanes still in the forward sweep, which answer a roll before every meeting.

    A lane that is done answers no, once. The reverse sweep gets the masks as it gets any value, so there each operation
    waits for just the lanes that took part in it.
    """
    meetings = list(filter(is_collective, body.walk()))
    present = Cell(ALL_LANES)
    with Rewriter(body) as rewriter:
        start, end = rewriter.at_start(body), Builder(body.ops)
        start.set(present, ballot(start, ALL_LANES, TRUE))
        end.call(ROLL, [end.get(present), FALSE], I32)
        for op in meetings:
            builder = rewriter.before(op)
            mask, *others = [ALL_LANES] if is_barrier(op) else op.arguments
            whole_warp = TRUE if is_barrier(op) else builder.compare("eq", mask, ALL_LANES)
            with when(builder, whole_warp):
                builder.set(present, builder.call(ROLL, [builder.get(present), TRUE], I32).result)
            if not is_barrier(op):
                op.args = [op.target, builder.select(whole_warp, builder.get(present), mask), *others]
    promote(body)


def lower_rolls(body: Region, shared: SharedMemory) -> None:
    """CUDA lets lanes meet from different places only in `syncwarp`. So those that leave say so in shared memory."""
    if not any(op.callee == ROLL for op in body.walk()):
        return
    departures = shared.scratch(MOST_IN_BLOCK // WARP * I32.size)

    def emit(op: Op, builder: Builder) -> Value:
        lanes, stays = op.arguments
        thread, _ = position(builder, "tid", "ntid")
        departed = builder.offset(departures, builder.value("udiv", [thread, i64(WARP)]), I32.size)
        if stays is FALSE:
            atomic(builder, "or", departed, builder.value("shl", [const(I32, 1), register(builder, "laneid")]))
        builder.call(SYNCWARP, [lanes])
        if stays is FALSE:
            return lanes
        gone = builder.load(I32, departed, modifiers="atomic", ordering=RELAXED, alignment=I32.size)
        remaining = builder.value("and", [lanes, builder.value("xor", [gone, ALL_LANES])])
        builder.call(SYNCWARP, [remaining])  # so that none leaves before all have read
        return remaining

    expand(body, lambda op: op.callee == ROLL, emit)


def _attend_barriers(body: Region) -> None:
    """Every barrier counts the threads still in the forward sweep.

    A thread that is done keeps arriving until that count is zero. It then waits at as many barriers of the reverse
    sweep as it has attended in this way.
    """
    has_votes = any(op.callee == COUNT for op in body.walk())  # which take a barrier of their own

    def count_threads(op: Op, builder: Builder) -> Value | None:
        if has_votes:
            builder.call(TALLY, [TRUE], I32)
        count = builder.call(COUNT, op.arguments or [TRUE], I32).result
        return count if op.results else None

    expand(body, is_barrier, count_threads)
    builder = Builder(body.ops)
    attending = builder.loop(undef(I64), "while")
    with builder.inside(attending.body):
        attending.body.yields = [builder.compare("ne", builder.call(TALLY, [FALSE], I32).result, 0)]
        if has_votes:
            builder.call(TALLY, [FALSE], I32)
    builder.op("gpu.turn")
    missed = builder.sub(attending.result, 1)
    with when(builder, builder.compare("ne", missed, 0)), builder.inside(builder.loop(missed).body):
        builder.op("gpu.wait")


def _merge_idle_barriers(body: Region) -> None:
    """A loop of nothing but barriers, as a gather leaves of a tiled one, orders no more than one of them."""
    with Rewriter(body) as rewriter:
        for loop in (op for op in body.walk() if op.opcode == "for" and not op.rest and op.body.ops):
            if all(op.callee == BARRIER for op in loop.body.ops):
                rewriter.before(loop).call(BARRIER, [])
                rewriter.replace(loop, loop.count)


def lower_barriers(body: Region, aligned: bool) -> None:
    """An aligned barrier is faster, but all threads must reach the same one."""
    if aligned:
        _merge_idle_barriers(body)
    suffix = ".aligned.all" if aligned else ".all"

    def emit(op: Op, builder: Builder) -> Value | None:
        if op.results:
            return builder.call("llvm.nvvm.barrier.cta.red.popc" + suffix, [zero(I32), *op.arguments], I32).result
        builder.call("llvm.nvvm.barrier.cta.sync" + suffix, [zero(I32)])
        return None

    expand(body, lambda op: is_barrier(op) or op.callee == TALLY or op.opcode == "gpu.wait", emit)
