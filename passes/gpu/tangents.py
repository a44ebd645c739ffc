"""The tangents of shuffles and atomics. Barriers need none, since a tangent moves right after its value."""

from ..interface import TangentSweep
from ..ir.builder import Builder
from ..ir.ops import Cell, Op
from ..ir.types import F32, I64, integer
from ..ir.values import FALSE, TRUE, Value, const, undef
from .emit import FENCE, RELAXED, atomic, when
from .interface import ATOMIC

SERIAL = "serial"
"""The name of an atomic that has to take turns with those of other kinds. Its tangent and shadow become operands."""
# Signalling NaNs, which no arithmetic produces.
_LOCKED_SINGLE, _LOCKED_DOUBLE = 0x7FA1_7AD5, 0x7FF4_17AD_5EED_0B51


def shuffle(op: Op, sweep: TangentSweep) -> None:
    callee, mask, value, operand = op.args
    sweep.builder.ops.append(twin := op.copy([callee, mask, sweep.tangent(value), operand]))
    sweep.set_tangent(op.result, twin.result)


def kind_of(op: Op) -> str:
    return (op.callee or "").removeprefix(ATOMIC).partition(".")[0]


def update(op: Op, sweep: TangentSweep) -> None:
    """In a maximum or minimum, a thread whose value takes the lead offers its tangent."""
    builder, (_, pointer, value) = sweep.builder, op.args
    if not (found := sweep.shadow(pointer)):
        return
    shadow, tangent = found[0], sweep.tangent(value)
    if op.is_serial:
        op.args += [tangent, shadow]
    elif kind_of(op) == "add":
        builder.ops.append(op.copy([op.target, shadow, tangent]))
    else:
        with when(builder, _takes_lead(builder, kind_of(op), value, op.result)):
            builder.op("gpu.offer", [value, tangent, pointer, shadow])


def _takes_lead(builder: Builder, kind: str, value: Value, old: Value) -> Value:
    """At a tie, what came first stays."""
    relation = ("u" if kind.startswith("nan") else "o") + ("gt" if kind.endswith("max") else "lt")
    return builder.value("and", [builder.compare(relation, value, old), builder.compare("ord", value, value)])


def _lock_of(value: Value) -> Value:
    return const(integer(value.type.bits), _LOCKED_SINGLE if value.type is F32 else _LOCKED_DOUBLE)


def lower_serial(op: Op, builder: Builder) -> Value:
    """The shadow is a lock around the atomic, so that tangents are updated in the order of their values."""
    _, pointer, value, tangent, shadow = op.args
    locked, old = _lock_of(value), Cell(undef(value.type))
    builder.set(old, undef(value.type))
    with builder.inside(builder.loop(undef(I64), "while").body) as body:
        held = atomic(builder, "xchg", shadow, locked)
        builder.call(FENCE + "gl", [])
        with when(builder, builder.compare("ne", held, locked)):
            builder.set(old, builder.call(op.callee or "", [pointer, value], value.type).result)
            earlier = builder.value("bitcast", [held], value.type)
            if kind_of(op) == "add":
                later = builder.value("fadd", [earlier, tangent])
            else:
                later = builder.select(_takes_lead(builder, kind_of(op), value, builder.get(old)), tangent, earlier)
            builder.call(FENCE + "gl", [])
            atomic(builder, "xchg", shadow, builder.value("bitcast", [later], locked.type))
        body.yields = [builder.compare("eq", held, locked)]
    return builder.get(old)


def lower_offer(builder: Builder, value: Value, tangent: Value, pointer: Value, shadow: Value) -> None:
    """The shadow is its own lock, and a thread that holds it leaves its tangent only if its value still leads.

    The final winner leads from before it takes the lock, so no later holder replaces its tangent. A thread that has
    been overtaken stops waiting.
    """
    locked, goes_on = _lock_of(value), Cell(FALSE)
    bits = locked.type

    def leads() -> Value:
        best = builder.load(value.type, pointer, modifiers="atomic", ordering=RELAXED, alignment=value.type.size)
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
