"""Software prefetching of the tape, ahead of the innermost loops that read it upwards.

    for i in range(n):                  prefetch the frame that lies 4,096 bytes below this one
        ... frame[i] ...        =>      for i in range(n):
                                            ... frame[i] ...

Frames are consumed from the last to the first, and each from its start: a pattern that the processor does not foresee.
Of a frame that is longer than that distance, only the start of the next is fetched. The frames of a nest that runs
upwards as a whole count as one.
A prefetch changes no memory and cannot fault, whatever its address.
"""

from functools import partial
from itertools import takewhile

from ..analysis.tree import Tree
from ..ir.ops import Region
from ..ir.types import I32
from ..ir.values import Value, const, i64
from ..loops.inner_loops import InnerLoop, for_each_inner_loop

PREFETCH = "llvm.prefetch.p0"
_TO_READ_DATA_INTO_ALL_CACHES = [const(I32, detail) for detail in (0, 3, 1)]
_LINE, _DISTANCE = 64, 4096
_LEAD = 8  # lines of a long frame, after which the processor follows


def prefetch_tape(body: Region) -> None:
    for_each_inner_loop(body, partial(_prefetch, Tree(body)))


def _prefetch(tree: Tree, loop: InnerLoop) -> None:
    reads = [(op.access or op, loop.recurrence(op.address)) for op in loop.inside if op.opcode == "tape.load"]
    columns = [(column, read) for column, read in reads if read and (read.step.number or 0) > 0]
    if not columns:
        return
    builder = loop.before
    frame = min((read.start for _, read in columns), key=lambda start: len(start.terms)).build(builder)
    size = builder.mul(loop.count, sum(read.step.constant for read in dict(columns).values()))
    stretch = size
    lead: Value = i64(_LEAD)
    for outer in takewhile(lambda op: op.is_turned, tree.loops_around(tree.region[loop.op])):
        stretch = builder.mul(stretch, outer.count)
        lead = builder.select(builder.compare("eq", outer.loop_index, 0), lead, i64(0))
    is_short = builder.compare("ult", stretch, _DISTANCE)
    lines = builder.select(is_short, builder.value("udiv", [size, i64(_LINE)]), lead)
    ahead = builder.offset(frame, builder.select(is_short, i64(-_DISTANCE), builder.mul(stretch, -1)))
    fetch = builder.loop(builder.add(lines, 1))
    fetch.is_cold = True
    with builder.inside(fetch.body):
        line = builder.offset(ahead, fetch.loop_index, _LINE)
        builder.call(PREFETCH, [line, *_TO_READ_DATA_INTO_ALL_CACHES])
