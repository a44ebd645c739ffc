"""Software prefetching of the tape, ahead of the innermost loops that read it upwards.

    for i in range(n):                  prefetch the frame that lies 4,096 bytes below this one
        ... frame[i] ...        =>      for i in range(n):
                                            ... frame[i] ...

Frames are consumed from the last to the first, and each from its start: a pattern that the processor does not foresee.
A prefetch changes no memory and cannot fault, whatever its address.
"""

from ..ir.ops import Region
from ..ir.types import I32
from ..ir.values import const, i64
from ..loops.inner_loops import InnerLoop, for_each_inner_loop

PREFETCH = "llvm.prefetch.p0"
_TO_READ_DATA_INTO_ALL_CACHES = [const(I32, detail) for detail in (0, 3, 1)]
_LINE, _DISTANCE = 64, 4096


def prefetch_tape(body: Region) -> None:
    for_each_inner_loop(body, _prefetch)


def _prefetch(loop: InnerLoop) -> None:
    reads = [loop.recurrence(op.address) for op in loop.inside if op.opcode == "tape.load"]
    columns = [read for read in reads if read and (read.step.number or 0) > 0]
    if not columns:
        return
    builder = loop.before
    frame = min((column.start for column in columns), key=lambda start: len(start.terms)).build(builder)
    size = builder.mul(loop.count, sum(column.step.constant for column in columns))
    lines = builder.value("udiv", [size, i64(_LINE)])
    most = i64(_DISTANCE // _LINE)
    fetch = builder.loop(builder.add(builder.select(builder.compare("ult", lines, most), lines, most), 1))
    fetch.is_cold = True
    with builder.inside(fetch.body):
        line = builder.offset(builder.offset(frame, -_DISTANCE), fetch.loop_index, _LINE)
        builder.call(PREFETCH, [line, *_TO_READ_DATA_INTO_ALL_CACHES])
