"""Keeps the parallel loops of a derivative that is differentiated again.

The inner derivative is handed on as plain IR, where a loop has neither its mark nor its line. So each parallel loop
calls a marker, which the outer derivative takes out again:

    void irad.parallel(i64 index, i1 reorders)

That is only a request, as `prange` is. The outer derivative still proves for itself that the threads cannot race.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from ..analysis.addresses import sources
from ..analysis.effects import touched
from ..analysis.reductions import Reductions
from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.ops import Op, Region
from ..ir.rewrite import Rewriter, erase_all
from ..ir.types import BOOL, I64, PTR
from ..ir.values import TRUE, Value, const, i64
from ..program import Program

PARALLEL = "irad.parallel"
_MOST_BYTES = 1 << 44  # more than any memory holds


@dataclass(frozen=True)
class InnerParallelLoops:
    reorders: Mapping[Op, bool]
    """Those of inner derivatives, and whether each may reduce in any order."""


def plant_markers(body: Region) -> None:
    with Rewriter(body) as rewriter:
        for loop in _parallel_loops(body):
            reorders = loop.parallel.reorders or _computes_only_derivatives(loop)
            rewriter.at_start(loop.body).call(PARALLEL, [loop.loop_index, const(BOOL, reorders)])
            loop.is_cold = True  # so that LLVM does not unroll it; the outer derivative reads no such hint


def take_markers(program: Program) -> InnerParallelLoops:
    found: dict[Op, bool] = {}
    if PARALLEL not in program.module.declarations:
        return InnerParallelLoops(found)
    for function in program.functions:
        tree = Tree(function.body)
        for marker in filter(_is_marker, function.body.walk()):
            index, reorders = marker.arguments
            # LLVM may have peeled an iteration off, or removed the loop, and left the marker in another.
            for loop in tree.loops_around(tree.region[marker])[:1]:
                if loop.loop_index in sources(index):
                    found[loop] = reorders is TRUE
        erase_all(function.body, _is_marker)
    error_paths = [op.error_path for op in program.walk() if op.opcode == "exit"]
    for graph in [*program.module.graphs.values(), *error_paths]:
        erase_all(graph, _is_marker)
    return InnerParallelLoops(found)


def hoist_frames(body: Region) -> None:
    """Reserves the tape of a whole parallel loop ahead of it, so that its iterations do not share the tape's cursor.

        for i in prange(n):                     frames = tape.reserve n * m
            frame = tape.reserve m      =>      for i in prange(n):
                                                    frame = frames + i * m

    Each iteration still has a frame of its own, which lives as long, unless the loop rewinds the tape.
    """
    tree = Tree(body)
    with Rewriter(body) as rewriter:
        for loop in _parallel_loops(body):
            inside = loop.body.walk()
            reserves = [op for op in inside if op.opcode == "tape.reserve"]
            if all(_is_regular(op, loop, tree) for op in reserves) and all(op.opcode != "tape.rewind" for op in inside):
                for reserve in reserves:
                    _hoist(reserve, loop, tree, rewriter)


def _is_marker(op: Op) -> bool:
    return op.callee == PARALLEL


def _parallel_loops(body: Region) -> list[Op]:
    return [op for op in body.walk() if op.opcode == "for" and op.parallel and not op.is_cold]


def _computes_only_derivatives(loop: Op) -> bool:
    """Then the order of its sums is free, as in the mirror of an array expression."""
    if any(op.opcode in ("store", "fill") and touched(op) for op in loop.body.walk()):
        return False
    reductions = Reductions(loop)
    return all(reductions.is_reassociable(each.param) for each in loop.carried() if each.param.type.holds_floats)


def _is_regular(reserve: Op, loop: Op, tree: Tree) -> bool:
    """Whether every iteration of the loop reserves the same."""
    around = list(tree.enclosing(tree.region[reserve], loop.body))
    if any(op.opcode == "while" for op in around):
        return False
    deciding = [op.condition if op.opcode == "if" else op.count for op in (reserve, *around)]
    return not any(tree.contains(loop, value) for value in deciding)


def _hoist(reserve: Op, loop: Op, tree: Tree, rewriter: Rewriter) -> None:
    before, here = rewriter.before(loop), rewriter.before(reserve)
    padded = before.add(_capped_product(before, reserve.count, i64(reserve.record_bytes)), I64.size - 1)
    size: Value = before.value("and", [padded, i64(-I64.size)])
    position: Value = i64(0)
    region = tree.region[reserve]
    for outer in tree.enclosing(region, tree.region[loop]):
        if outer.opcode == "if":
            arms = (size, i64(0)) if region is outer.body else (i64(0), size)
            size = before.select(outer.condition, *arms)
        else:
            position = here.add(position, here.mul(outer.loop_index, size))
            size = _capped_product(before, size, outer.count)
        region = tree.region[outer]
    frames = before.value("tape.reserve", [size], PTR, record_bytes=1)
    rewriter.replace(reserve, here.offset(frames, position))


def _capped_product(builder: Builder, left: Value, right: Value) -> Value:
    """Too large a product must run out of memory, and not wrap around. In a branch not taken, anything may come in."""
    left, right = (builder.value("freeze", [factor]) for factor in (left, right))
    divisor = builder.select(builder.compare("eq", right, 0), i64(1), right)
    fits = builder.compare("ule", left, builder.value("udiv", [i64(_MOST_BYTES), divisor]))
    return builder.select(fits, builder.mul(left, right), i64(_MOST_BYTES))
