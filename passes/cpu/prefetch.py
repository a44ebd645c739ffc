"""Prefetches the tape ahead of inner loops that read it upwards.

Their frames are consumed from the last to the first, a pattern that the processor does not foresee.
"""

from ..ir.ops import Region
from ..ir.types import I32, PTR
from ..ir.values import const, i64
from ..loops.inner_loops import InnerLoop, for_each_inner_loop

_LINE, _DISTANCE = 64, 4096


def prefetch_tape(body: Region) -> None:
    for_each_inner_loop(body, _prefetch)


def _prefetch(loop: InnerLoop) -> None:
    reads = [loop.progression(op.args[0]) for op in loop.inside if op.opcode == "tape.load"]
    columns = [(first, step) for first, step in filter(None, reads) if step > 0]
    if not columns:
        return
    builder = loop.before
    frame = min((first for first, _ in columns), key=lambda first: len(first.terms)).build(builder, PTR)
    lines = builder.value("udiv", [builder.mul(loop.count, sum(step for _, step in columns)), i64(_LINE)])
    most = i64(_DISTANCE // _LINE)
    fetch = builder.loop(builder.add(builder.select(builder.compare("ult", lines, most), lines, most), 1))
    fetch.is_cold = True
    with builder.inside(fetch.body):
        line = builder.offset(builder.offset(frame, -_DISTANCE), fetch.body.params[0], _LINE)
        builder.call("llvm.prefetch.p0", [line, *(const(I32, detail) for detail in (0, 3, 1))])
