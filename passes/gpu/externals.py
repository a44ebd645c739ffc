"""The adjoints of barriers, shuffles and atomics. They leave two operations for `warp` and `atomics` to expand:

gpu.unshuffle  args [mask, cotangent, operand]: the sum over the lanes that read this one in the shuffle `original`
gpu.claim      args [value, pointer, shadow]: the shadow, which is cleared, if `value` is the extremum that stayed
"""

from collections.abc import Iterable
from dataclasses import replace

from ..interface import Effect, External, ReverseSweep
from ..ir.ops import Op
from . import tangents
from .emit import ACTIVE_MASK, BALLOT, FENCE, MATCH, ROLL, SYNCWARP, TALLY
from .interface import ATOMIC, BARRIER, COUNT, PRINT, SHUFFLE

TRAP = "llvm.trap"
RESHAPE = "numba_attempt_nocopy_reshape"


def externals_for(symbols: Iterable[str], with_rules: bool) -> dict[str, External]:
    found = {
        name: external
        for name in {*symbols, BALLOT, BARRIER, COUNT, PRINT, ROLL, TALLY, TRAP}
        if (external := _external(name))
    }
    return found if with_rules else {name: External(e.effect, e.writes, e.reads) for name, e in found.items()}


def _external(name: str) -> External | None:
    if name in (BARRIER, COUNT):
        return External(Effect.INERT, adjoint=_barrier)
    if name == SYNCWARP:
        return External(Effect.INERT, adjoint=_warp_barrier)
    if name.startswith(SHUFFLE):
        return External(Effect.DIFFERENTIABLE, adjoint=_shuffle, tangent=tangents.shuffle)
    if name.startswith(ATOMIC):
        adjoint = _add if name.startswith(ATOMIC + "add") else _extremum
        update = External(Effect.DIFFERENTIABLE, writes=(0,), reads=(0,), adjoint=adjoint, tangent=tangents.update)
        return replace(update, is_sum=adjoint is _add)
    if name == RESHAPE:
        return External(Effect.INERT, writes=(5,))
    if name.startswith("__nv_frexp"):
        return External(Effect.INERT, writes=(1,))
    if name.startswith("__nv_remquo"):
        return External(Effect.INERT, writes=(2,))
    if name.startswith((BALLOT, MATCH, ACTIVE_MASK, ROLL, TALLY, FENCE, PRINT, TRAP, "llvm.nvvm.nanosleep")):
        return External(Effect.INERT)
    return None


def _barrier(op: Op, sweep: ReverseSweep) -> None:
    sweep.builder.call(BARRIER, [])


def _warp_barrier(op: Op, sweep: ReverseSweep) -> None:
    sweep.builder.call(SYNCWARP, op.arguments)


def _shuffle(op: Op, sweep: ReverseSweep) -> None:
    _, mask, value, operand = op.args
    cotangent = sweep.cotangent(op.result)
    sweep.add_cotangent(
        value, sweep.builder.value("gpu.unshuffle", [mask, cotangent, operand], value.type, original=op)
    )


def _add(op: Op, sweep: ReverseSweep) -> None:
    _, pointer, value = op.args
    if found := sweep.shadow(pointer):
        sweep.add_cotangent(value, sweep.builder.load(value.type, found[0], alignment=value.type.size, access=found[1]))


def _extremum(op: Op, sweep: ReverseSweep) -> None:
    _, pointer, value, offered = op.args  # `atomics.pin_extrema` adds the last
    if found := sweep.shadow(pointer):
        sweep.add_cotangent(value, sweep.builder.value("gpu.claim", [offered, pointer, found[0]], access=found[1]))
