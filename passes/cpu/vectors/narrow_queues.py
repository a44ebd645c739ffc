"""Narrow vectors for loops that hand a value to their next iteration, on processors that split wider ones in two.

    for i in range(n):                              for i in range(0, n, 2):
        dx[i - 1] += a + q; q = b       =>              dx[i - 1 : i + 1] += a + (q[1], b[0]); q = b

Such a queue shifts each vector by a lane. Across the halves of 32 bytes that takes those processors longer than all the
arithmetic that the width saves, so the loop takes two narrow vectors at a time. LLVM takes a given width as leave to
reorder sums, so only loops whose sums are free to be reordered get one.
"""

from functools import cache

import llvmlite.binding as llvm

from ...analysis.addresses import sources
from ...analysis.reductions import Reductions
from ...ir.ops import Region
from ...ir.types import F32, F64
from ...loops.inner_loops import InnerLoop, for_each_inner_loop
from .straight import ACCESSES, is_contiguous, is_straight
from .vector_calls import calls_vector_math

_LANES = {F64: 2, F32: 4}


@cache
def splits_vectors() -> bool:
    return bool(llvm.get_host_cpu_name().startswith(("znver1", "bdver", "btver")))


def narrow_queues(body: Region) -> None:
    for_each_inner_loop(body, _narrow)


def _narrow(loop: InnerLoop) -> None:
    reductions = Reductions(loop.op)
    queue = [each for each in loop.op.carried() if not reductions.is_reassociable(each.param)]
    if not queue or not is_straight(loop) or calls_vector_math(loop):
        return
    is_recurrence = any(each.param in sources(each.following, within=loop.varying) for each in queue)
    if not is_recurrence and all(is_contiguous(loop, op) for op in loop.inside if op.opcode in ACCESSES):
        loop.op.vector_lanes = _LANES.get(queue[0].param.type, 0)
