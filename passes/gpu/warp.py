"""Shuffles, their adjoints, and sums over a warp."""

from collections.abc import Collection

from ..ir.builder import Builder
from ..ir.ops import Cell, Op, Region
from ..ir.types import BOOL, I32, I64
from ..ir.values import FALSE, TRUE, Value, const, i64, zero
from .emit import ACTIVE_MASK, ALL_LANES, MATCH, atomic, ballot, calls, expand, register, shuffle, when
from .interface import SHUFFLE, WARP
from .variance import varying_in_block

_INVERSES = {"up": "down", "down": "up", "bfly": "bfly"}


def invertible_shuffles(body: Region) -> set[Op]:
    """Those in which all lanes use one distance, so that no lane is read by more than one other."""
    varying = varying_in_block(body)
    distances = {op: op.arguments[-1] for op in body.walk() if calls(op, SHUFFLE) and _mode(op) in _INVERSES}
    return {op for op, distance in distances.items() if distance not in varying}


def lower_shuffles(body: Region, invertible: Collection[Op]) -> None:
    def emit(op: Op, builder: Builder) -> Value:
        if op.opcode == "call":
            return shuffle(builder, _mode(op), *op.arguments)
        mask, cotangent, operand = op.args
        operand = builder.value("and", [operand, const(I32, WARP - 1)])
        send_back = _invert if op.original in invertible else _gather
        return send_back(builder, _mode(op.original), ballot(builder, mask, TRUE), cotangent, operand)

    expand(body, lambda op: calls(op, SHUFFLE) or op.opcode == "gpu.unshuffle", emit)


def add_across_warp(builder: Builder, value: Value, pointer: Value) -> None:
    """One atomic for a whole warp, if it is here together and agrees on the address. Both are checked as it runs."""
    here = builder.call(ACTIVE_MASK, [], I32).result
    agreeing = builder.call(MATCH + "i64", [here, builder.value("ptrtoint", [pointer], I64)], I32).result
    amount, is_sender = Cell(value), Cell(TRUE)
    with when(builder, builder.compare("eq", agreeing, ALL_LANES)):
        builder.set(amount, _butterfly_sum(builder, value))
        builder.set(is_sender, builder.compare("eq", register(builder, "laneid"), 0))
    with when(builder, builder.get(is_sender)):
        atomic(builder, "fadd", pointer, builder.get(amount))


def _butterfly_sum(builder: Builder, value: Value) -> Value:
    for step in range(WARP.bit_length() - 1):
        value = builder.value("fadd", [value, shuffle(builder, "bfly", ALL_LANES, value, const(I32, 1 << step))])
    return value


def _mode(op: Op) -> str:
    return (op.callee or "").removeprefix(SHUFFLE).partition(".")[0]


def _source(builder: Builder, mode: str, operand: Value) -> tuple[Value, Value]:
    """The lane that this one reads, and whether there is such a lane. If not, it reads itself."""
    opcode = {"up": "sub", "down": "add", "bfly": "xor"}.get(mode)
    lane = builder.value(opcode, [register(builder, "laneid"), operand]) if opcode else operand
    return lane, builder.compare("ult", lane, WARP)


def _has_lane(builder: Builder, mask: Value, lane: Value) -> Value:
    return builder.resize(builder.value("lshr", [mask, lane]), BOOL)


def _invert(builder: Builder, mode: str, present: Value, cotangent: Value, operand: Value) -> Value:
    nothing = zero(cotangent.type)
    reader, exists = _source(builder, _INVERSES[mode], operand)
    was_read = builder.select(exists, _has_lane(builder, present, reader), FALSE)
    received = builder.select(was_read, shuffle(builder, _INVERSES[mode], present, cotangent, operand), nothing)
    return builder.value("fadd", [received, builder.select(_source(builder, mode, operand)[1], nothing, cotangent)])


def _gather(builder: Builder, mode: str, present: Value, cotangent: Value, operand: Value) -> Value:
    """Asks every lane in turn whether it read this one."""
    me, total = register(builder, "laneid"), Cell(zero(cotangent.type))
    lane, exists = _source(builder, mode, operand)
    source = builder.select(exists, lane, me)
    with builder.inside(builder.loop(i64(WARP)).body) as body:
        other = builder.resize(body.params[0], I32)
        with when(builder, _has_lane(builder, present, other)):
            its_source, its_cotangent = (shuffle(builder, "idx", present, v, other) for v in (source, cotangent))
            with when(builder, builder.compare("eq", its_source, me)):
                builder.set(total, builder.value("fadd", [builder.get(total), its_cotangent]))
    return builder.get(total)
