"""The tangents of shuffles and atomics. Barriers need none, since a tangent moves right after its value."""

from ..interface import Sweep
from ..ir.builder import Builder
from ..ir.ops import Cell, Op
from ..ir.types import F32, I64, integer
from ..ir.values import FALSE, TRUE, Value, const, undef
from .emit import FENCE, RELAXED, atomic, when
from .interface import ATOMIC

# Signalling NaNs, which no arithmetic produces.
_LOCKED_SINGLE, _LOCKED_DOUBLE = 0x7FA1_7AD5, 0x7FF4_17AD_5EED_0B51


def shuffle(op: Op, sweep: Sweep) -> None:
    callee, mask, value, operand = op.args
    sweep.builder.ops.append(twin := op.copy([callee, mask, sweep.take(value), operand]))
    sweep.give(op.result, twin.result)


def add(op: Op, sweep: Sweep) -> None:
    _, pointer, value = op.args
    if found := sweep.shadow(pointer):
        atomic(sweep.builder, "fadd", found[0], sweep.take(value))


def extremum(op: Op, sweep: Sweep) -> None:
    """A thread whose value takes the lead offers its tangent. At a tie, what came first stays."""
    builder, (_, pointer, value) = sweep.builder, op.args
    if found := sweep.shadow(pointer):
        kind = (op.callee or "").removeprefix(ATOMIC).partition(".")[0]
        relation = ("u" if kind.startswith("nan") else "o") + ("gt" if kind.endswith("max") else "lt")
        with when(builder, builder.compare(relation, value, op.result)):
            builder.op("gpu.offer", [value, sweep.take(value), pointer, found[0]])


def lower_offer(builder: Builder, value: Value, tangent: Value, pointer: Value, shadow: Value) -> None:
    """The shadow is its own lock, and a thread that holds it leaves its tangent only if its value still leads.

    The final winner leads from before it takes the lock, so no later holder replaces its tangent. A thread that has
    been overtaken stops waiting.
    """
    bits = integer(value.type.bits)
    locked, goes_on = const(bits, _LOCKED_SINGLE if value.type is F32 else _LOCKED_DOUBLE), Cell(FALSE)

    def leads() -> Value:
        best = builder.load(value.type, pointer, name="atomic", payload=RELAXED, scale=value.type.size)
        return builder.compare("oeq", best, value)

    with builder.inside(builder.loop(undef(I64), "while").body) as body:
        builder.set(goes_on, FALSE)
        builder.call(FENCE + "gl", [])
        with when(builder, leads()):
            held = atomic(builder, "xchg", shadow, locked)
            builder.set(goes_on, TRUE)
            with when(builder, builder.compare("ne", held, locked)):
                builder.call(FENCE + "gl", [])
                atomic(
                    builder, "xchg", shadow, builder.select(leads(), builder.value("bitcast", [tangent], bits), held)
                )
                builder.set(goes_on, FALSE)
        body.yields = [builder.get(goes_on)]
