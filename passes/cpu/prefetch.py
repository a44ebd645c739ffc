"""Software prefetching of the tape, where the processor would not foresee what comes next.

    for i in range(m):                      for i in range(m):
                                                prefetch row i of the frame below this one
        for j in range(n):          =>          for j in range(n):
            ... = frame[i, j]                       ... = frame[i, j]

Frames are consumed from the last to the first, and each from its start. The frames of a nest that runs upwards as a
whole count as one. A row that is written fetches the room for a later one. A callee's adjoint jumps between records
and frames on its way down the tape, so each of its loads fetches what lies some way below.

A prefetch changes no memory and cannot fault, whatever its address. It would keep a loop scalar, so it stays out of
the innermost ones that make no call.
"""

from functools import partial
from itertools import takewhile

from ..analysis.polynomials import Polynomials
from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.ops import Op, Region
from ..ir.rewrite import Rewriter
from ..ir.types import I32
from ..ir.values import Value, const, i64
from ..loops.bodies import is_innermost
from ..loops.inner_loops import InnerLoop, for_each_inner_loop
from ..program import Program

PREFETCH = "llvm.prefetch.p0"
_TO_READ_DATA_INTO_THE_SECOND_CACHE = [const(I32, detail) for detail in (0, 2, 1)]
_LINE, _DISTANCE = 64, 8192
_LEAD = 8  # lines of a row that is longer than the distance, after which the processor follows
_CACHED = 1 << 18  # bytes that stay in that cache while as many others are read


def prefetch_tape(program: Program) -> None:
    for function in program.functions:
        tree = Tree(function.body)
        if function is not program.root:
            _prefetch_records(tree)
        for_each_inner_loop(function.body, partial(_prefetch_rows, tree))


def _prefetch_records(tree: Tree) -> None:
    polynomials = Polynomials()
    lines: dict[object, Op] = {}
    for op in tree.root.walk():
        if op.opcode == "tape.load" and not any(map(_may_vectorize, tree.loops_around(tree.region[op])[:1])):
            address = polynomials(op.address)
            lines.setdefault((address.symbolic, address.constant // _LINE), op)
    with Rewriter(tree.root) as rewriter:
        for load in lines.values():
            builder = rewriter.before(load)
            _fetch(builder, builder.offset(load.address, -_DISTANCE))


def _may_vectorize(loop: Op) -> bool:
    return is_innermost(loop) and all(op.opcode != "invoke" for op in loop.body.walk())


def _prefetch_rows(tree: Tree, loop: InnerLoop) -> None:
    builder = loop.before
    around = tree.loops_around(tree.region[loop.op])
    if row := _row(loop, "tape.load"):
        start, size = row
        stretch = size
        for outer in takewhile(lambda op: op.is_turned, around):
            stretch = builder.mul(stretch, outer.count)
        back = builder.select(builder.compare("ult", stretch, _DISTANCE), i64(-_DISTANCE), builder.mul(stretch, -1))
        is_in_long_nest = builder.value(
            "and", [builder.compare("ugt", stretch, _CACHED), builder.compare("ne", stretch, size)]
        )
        _fetch_row(builder, builder.offset(start, builder.select(is_in_long_nest, i64(_DISTANCE), back)), size)
    elif around and not any(_rewinds(outer.body) for outer in around) and (row := _row(loop, "tape.store")):
        start, size = row
        _fetch_row(builder, builder.offset(start, _DISTANCE), size)


def _rewinds(body: Region) -> bool:
    """Such a loop takes the same room in each iteration."""
    return any(op.opcode == "tape.rewind" for op in body.ops)


def _row(loop: InnerLoop, opcode: str) -> tuple[Value, Value] | None:
    """The start and the size of what the loop's accesses of one kind pass through, upwards."""
    walks = [(op.access or op, loop.recurrence(op.address)) for op in loop.inside if op.opcode == opcode]
    columns = [(column, walk) for column, walk in walks if walk and (walk.step.number or 0) > 0]
    if not columns:
        return None
    start = min((walk.start for _, walk in columns), key=lambda start: len(start.terms))
    steps = {(walk.start.symbolic, walk.step.constant) for walk in dict(columns).values()}  # a record counts once
    return start.build(loop.before), loop.before.mul(loop.count, sum(step for _, step in steps))


def _fetch_row(builder: Builder, start: Value, size: Value) -> None:
    is_short = builder.compare("ule", size, _DISTANCE)
    lines = builder.select(is_short, builder.value("udiv", [size, i64(_LINE)]), i64(_LEAD))
    loop = builder.loop(builder.add(lines, 1))
    loop.is_cold = True
    with builder.inside(loop.body):
        _fetch(builder, builder.offset(start, loop.loop_index, _LINE))


def _fetch(builder: Builder, address: Value) -> None:
    builder.call(PREFETCH, [address, *_TO_READ_DATA_INTO_THE_SECOND_CACHE])
