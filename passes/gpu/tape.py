"""Gives each thread a tape, with no allocation on the device.

A thread counts the bytes that it reserves, and the engine's tape pointers become such counts. A small tape of known
size is a local array. Any other lies in a buffer from the host, in rows of one word per thread, so that the accesses
of a warp coalesce. A thread that runs out of rows keeps overwriting its last one, reports how many it needed and skips
its reverse sweep. The host then starts again from copies.
"""

import math
from collections.abc import Collection
from functools import reduce

from ..analysis.tree import Tree
from ..errors import Refusal
from ..ir.builder import Builder
from ..ir.ops import Cell, Op, Region, definition
from ..ir.types import I8, I32, I64, PTR, array, round_up
from ..ir.values import FALSE, Value, i64, integer_of, zero
from .emit import RELAXED, TALLY, atomic, expand, position, when
from .externals import TRAP
from .interface import PRINT, TAPE_WORD, Controls, DeviceReport, LaunchOptions, TapeKind
from .variance import data_dependent

_LOCAL_IN_KERNEL, _LOCAL_IN_FUNCTION = 512, 1 << 16
_STEPS = ("tape.reserve", "tape.store", "tape.load", "gpu.turn")


def lower_tape(body: Region, controls: Controls[Value] | None, settling: Collection[Op], in_concert: bool) -> TapeKind:
    """`settling` are the atomic extrema that a first run, with `LaunchOptions.FORWARD_ONLY`, carries out for good.

    `in_concert` says that threads wait for each other in the reverse sweep, so that all skip it if one does.
    """
    expand(body, lambda op: op.opcode == "shadow.scratch", _local_shadow)
    tree, reserves = Tree(body), [op for op in body.walk() if op.opcode == "tape.reserve"]
    sizes = [_most_bytes(op, tree) for op in reserves]
    if sum(sizes) <= (_LOCAL_IN_KERNEL if controls else _LOCAL_IN_FUNCTION):
        kind, tape = TapeKind.NONE, _Tape(int(sum(sizes)))
    elif controls:
        unknown = data_dependent(body)
        is_predictable = all(op.count not in unknown and tree.region[op] not in unknown for op in reserves)
        kind, tape = TapeKind.PREDICTABLE if is_predictable else TapeKind.DATA_DEPENDENT, _BufferTape(controls)
    else:
        raise Refusal(
            "the gradient of a device function has only local memory, and this loop may need a larger tape",
            "Give the loop a constant number of iterations, or differentiate the kernel around it with irad.autodiff.",
            reserves[sizes.index(max(sizes))].location,
        )
    if controls:
        _only_if(body, [op for op in body.walk() if op.callee == PRINT], controls, LaunchOptions.QUIET, "eq")
        _only_if(body, settling, controls, LaunchOptions.FORWARD_ONLY, "ne")
        _guard_reverse_sweep(body, controls, tape, in_concert, runs_twice=bool(settling))
    body.ops[:0] = tape.prologue.ops
    expand(body, lambda op: op.opcode in _STEPS, tape.emit)
    expand(body, lambda op: op.opcode == "gpu.strayed", lambda op, builder: _report_stray(op, builder, controls))
    return kind


def _local_shadow(op: Op, builder: Builder) -> Value:
    if (size := integer_of(op.size)) is None:
        problem = "an array on the derivative's path has a size that is unknown until the kernel runs"
        raise Refusal(problem, "Use cuda.local.array, or pass scratch space as an argument.", op.location)
    memory = builder.value("alloca", [i64(1)], PTR, element=array(I8, size), alignment=16)
    builder.op("fill", [memory, zero(I8), op.size])
    return memory


def _most_bytes(reserve: Op, tree: Tree) -> float:
    counts = [integer_of(op.count) for op in (reserve, *tree.loops_around(tree.region[reserve]))]
    known = [count for count in counts if count is not None]
    if len(known) < len(counts):
        return math.inf
    return round_up(known[0] * reserve.record_bytes, TAPE_WORD) * math.prod(known[1:])


class _Tape:
    def __init__(self, size: int) -> None:
        self.prologue, self.used = Builder([]), Cell(i64(0))
        self.prologue.set(self.used, i64(0))
        self.memory: Value = self.prologue.value("alloca", [i64(1)], PTR, element=array(I8, size), alignment=TAPE_WORD)

    def address(self, builder: Builder, place: Value, writing: bool) -> Value:
        return builder.offset(self.memory, place)

    def overflows(self, builder: Builder) -> list[Value]:
        return []

    def emit(self, op: Op, builder: Builder) -> Value | None:
        if op.opcode == "tape.reserve":
            start = builder.get(self.used)
            size = builder.mul(op.count, op.record_bytes)
            size = builder.value("and", [builder.add(size, TAPE_WORD - 1), i64(-TAPE_WORD)])
            builder.set(self.used, builder.add(start, size))
            return builder.value("inttoptr", [start], PTR)
        if op.opcode == "tape.load":
            address = self.address(builder, _place(builder, op.address), writing=False)
            return builder.load(op.result.type, address, alignment=op.result.type.size, access=op.access)
        if op.opcode == "tape.store":
            address = self.address(builder, _place(builder, op.address), writing=True)
            builder.store(op.value, address, alignment=op.value.type.size, access=op.access)
        return None


class _BufferTape(_Tape):
    def __init__(self, controls: Controls[Value]) -> None:
        super().__init__(0)
        builder, self.controls = self.prologue, controls
        (thread, threads), (block, blocks) = position(builder, "tid", "ntid"), position(builder, "ctaid", "nctaid")
        self.row_bytes = builder.mul(builder.mul(threads, blocks), TAPE_WORD)
        self.memory = builder.offset(controls.tape, builder.add(builder.mul(block, threads), thread), TAPE_WORD)

    def address(self, builder: Builder, place: Value, writing: bool) -> Value:
        row: Value = _rows(builder, place)
        if writing:
            last = builder.sub(self.controls.tape_rows, 1)
            row = builder.select(builder.compare("ult", row, last), row, last)
        within = builder.value("and", [place, i64(TAPE_WORD - 1)])
        return builder.offset(builder.offset(self.memory, builder.mul(row, self.row_bytes)), within)

    def overflows(self, builder: Builder) -> list[Value]:
        needed = _rows(builder, builder.get(self.used))
        overflows = builder.compare("ugt", needed, self.controls.tape_rows)
        with when(builder, overflows):
            atomic(builder, "umax", _reported(builder, self.controls, "rows"), needed)
        return [overflows]


def _rows(builder: Builder, size: Value) -> Value:
    return builder.value("lshr", [size, i64(TAPE_WORD.bit_length() - 1)])


def _place(builder: Builder, pointer: Value) -> Value:
    if step := definition(pointer, "offset"):
        return builder.add(_place(builder, step.base), builder.mul(step.index, step.stride))
    return builder.value(
        "and", [builder.value("ptrtoint", [pointer], I64), i64(-TAPE_WORD)]
    )  # tells LLVM it is aligned


def _reported(builder: Builder, controls: Controls[Value], field: str) -> Value:
    return builder.offset(controls.report, DeviceReport._fields.index(field), I64.size)


def _report_stray(op: Op, builder: Builder, controls: Controls[Value] | None) -> None:
    """A device function has nobody to tell, and a kernel would drop its exception."""
    (number,) = op.args
    with when(builder, builder.compare("ne", number, 0)):
        if controls:
            word = _reported(builder, controls, "stray")
            builder.store(builder.resize(number, I64), word, modifiers="atomic", ordering=RELAXED, alignment=I64.size)
        else:
            builder.call(TRAP, [])


def _option(builder: Builder, controls: Controls[Value], option: LaunchOptions) -> Value:
    return builder.value("and", [controls.options, i64(option)])


def _only_if(
    body: Region, ops: Collection[Op], controls: Controls[Value], option: LaunchOptions, relation: str
) -> None:
    """Runs calls whose results do not matter only if an option's bit is in this relation to zero."""

    def emit(op: Op, builder: Builder) -> Value:
        with when(builder, builder.compare(relation, _option(builder, controls, option), 0)):
            builder.ops.append(op.copy(op.args))
        return zero(op.result.type)

    expand(body, ops.__contains__, emit)


def _guard_reverse_sweep(
    body: Region, controls: Controls[Value], tape: _Tape, in_concert: bool, runs_twice: bool
) -> None:
    """A thread skips it if its tape has overflowed, or if it has strayed out of bounds."""
    turn = next((place for place, op in enumerate(body.ops) if op.opcode == "gpu.turn"), None)
    if turn is None:
        return
    builder = Builder([])
    strays = [builder.compare("ne", op.value, 0) for op in body.ops if op.opcode == "gpu.strayed"]
    reasons = [*tape.overflows(builder), *strays]
    if not reasons and not runs_twice:
        return
    skips = reduce(lambda left, right: builder.value("or", [left, right]), reasons) if reasons else FALSE
    if reasons and in_concert:
        skips = builder.compare("ne", builder.call(TALLY, [skips], I32).result, 0)
    skips = builder.value(
        "or", [skips, builder.compare("ne", _option(builder, controls, LaunchOptions.FORWARD_ONLY), 0)]
    )
    builder.branch(builder.negate(skips)).body.ops = body.ops[turn + 1 :]
    body.ops[turn:] = builder.ops
