"""Gives each thread a tape, with no allocation on the device.

A thread counts the bytes that it reserves, and the engine's tape pointers become such counts. A small tape of known
size is a local array. Any other lies in a buffer from the host, in rows of one word per thread, so that the accesses
of a warp coalesce. A thread that runs out of rows keeps overwriting its last one, reports how many it needed and skips
its reverse sweep. The host then starts again from copies.
"""

import math

from ..analysis.tree import Tree
from ..errors import Refusal
from ..ir.builder import Builder
from ..ir.ops import Cell, Op, Region, definition
from ..ir.types import I8, I32, I64, PTR, array, round_up
from ..ir.values import TRUE, Value, i64, integer_of, zero
from .convergence import is_barrier, is_warp_operation
from .emit import TALLY, atomic, expand, position, when
from .interface import PRINT, TAPE_WORD, Controls, Options, TapeKind
from .variance import data_dependent

_LOCAL_IN_KERNEL, _LOCAL_IN_FUNCTION = 512, 1 << 16
_STEPS = ("tape.reserve", "tape.store", "tape.load", "gpu.turn")


def lower_tape(body: Region, controls: Controls[Value] | None, runs_twice: bool) -> TapeKind:
    """`runs_twice` says that the host wants `Options.FORWARD_ONLY` obeyed even if there is no tape."""
    expand(body, lambda op: op.opcode == "shadow.scratch", _local_shadow)
    tree, reserves = Tree(body), [op for op in body.walk() if op.opcode == "tape.reserve"]
    sizes = [_most_bytes(op, tree) for op in reserves]
    if sum(sizes) <= (_LOCAL_IN_KERNEL if controls else _LOCAL_IN_FUNCTION):
        kind, tape = TapeKind.NONE, _Tape(int(sum(sizes)))
    elif controls:
        unknown = data_dependent(body)
        is_predictable = all(op.args[0] not in unknown and tree.region[op] not in unknown for op in reserves)
        kind, tape = TapeKind.PREDICTABLE if is_predictable else TapeKind.DATA_DEPENDENT, _BufferTape(controls)
    else:
        raise Refusal(
            "the gradient of a device function has only local memory, and this loop may need a larger tape",
            "Give the loop a constant number of rounds, or differentiate the kernel around it with irad.autodiff.",
            reserves[sizes.index(max(sizes))].location,
        )
    if controls:
        _print_unless_quiet(body, controls)
    if controls and (runs_twice or kind is not TapeKind.NONE):
        _guard_reverse_sweep(body, controls, tape)
    body.ops[:0] = tape.prologue.ops
    expand(body, lambda op: op.opcode in _STEPS, tape.emit)
    return kind


def _local_shadow(op: Op, builder: Builder) -> Value:
    if (size := integer_of(op.args[0])) is None:
        problem = "an array on the derivative's path has a size that is unknown until the kernel runs"
        raise Refusal(problem, "Use cuda.local.array, or pass scratch space as an argument.", op.location)
    memory = builder.value("alloca", [i64(1)], PTR, payload=array(I8, size), scale=16)
    builder.op("fill", [memory, zero(I8), op.args[0]])
    return memory


def _most_bytes(reserve: Op, tree: Tree) -> float:
    counts = [integer_of(op.args[0]) for op in (reserve, *tree.loops_around(tree.region[reserve]))]
    known = [count for count in counts if count is not None]
    if len(known) < len(counts):
        return math.inf
    return round_up(known[0] * reserve.scale, TAPE_WORD) * math.prod(known[1:])


class _Tape:
    def __init__(self, size: int) -> None:
        self.prologue, self.used = Builder([]), Cell(i64(0))
        self.prologue.set(self.used, i64(0))
        self.memory: Value = self.prologue.value("alloca", [i64(1)], PTR, payload=array(I8, size), scale=TAPE_WORD)

    def address(self, builder: Builder, place: Value, writing: bool) -> Value:
        return builder.offset(self.memory, place)

    def fits(self, builder: Builder, in_concert: bool) -> Value:
        return TRUE

    def emit(self, op: Op, builder: Builder) -> Value | None:
        if op.opcode == "tape.reserve":
            start, size = builder.get(self.used), builder.mul(op.args[0], op.scale)
            size = builder.value("and", [builder.add(size, TAPE_WORD - 1), i64(-TAPE_WORD)])
            builder.set(self.used, builder.add(start, size))
            return builder.value("inttoptr", [start], PTR)
        if op.opcode == "tape.load":
            address = self.address(builder, _place(builder, op.args[0]), writing=False)
            return builder.load(op.result.type, address, scale=op.result.type.size, access=op.access)
        if op.opcode == "tape.store":
            address = self.address(builder, _place(builder, op.args[1]), writing=True)
            builder.store(op.args[0], address, scale=op.args[0].type.size, access=op.access)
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

    def fits(self, builder: Builder, in_concert: bool) -> Value:
        needed = _rows(builder, builder.get(self.used))
        overflows: Value = builder.compare("ugt", needed, self.controls.tape_rows)
        with when(builder, overflows):
            atomic(builder, "umax", self.controls.report, needed)
        if in_concert:  # threads that wait for each other in the reverse sweep must all skip it
            overflows = builder.compare("ne", builder.call(TALLY, [overflows], I32).result, 0)
        return builder.negate(overflows)


def _rows(builder: Builder, size: Value) -> Value:
    return builder.value("lshr", [size, i64(TAPE_WORD.bit_length() - 1)])


def _place(builder: Builder, pointer: Value) -> Value:
    if step := definition(pointer, "offset"):
        return builder.add(_place(builder, step.args[0]), builder.mul(step.args[1], step.scale))
    return builder.value(
        "and", [builder.value("ptrtoint", [pointer], I64), i64(-TAPE_WORD)]
    )  # tells LLVM it is aligned


def _without(option: Options, controls: Controls[Value], builder: Builder) -> Value:
    return builder.compare("eq", builder.value("and", [controls.options, i64(option)]), 0)


def _print_unless_quiet(body: Region, controls: Controls[Value]) -> None:
    def emit(op: Op, builder: Builder) -> Value:
        with when(builder, _without(Options.QUIET, controls, builder)):
            builder.ops.append(op.copy(op.args))
        return zero(I32)

    expand(body, lambda op: op.callee == PRINT, emit)


def _guard_reverse_sweep(body: Region, controls: Controls[Value], tape: _Tape) -> None:
    in_concert = any(is_barrier(op) or is_warp_operation(op) for op in body.walk())
    turn = next(place for place, op in enumerate(body.ops) if op.opcode == "gpu.turn")
    body.ops, reverse_sweep = body.ops[:turn], body.ops[turn + 1 :]
    builder = Builder(body.ops)
    goes_on = builder.value("and", [tape.fits(builder, in_concert), _without(Options.FORWARD_ONLY, controls, builder)])
    builder.branch(goes_on).body.ops = reverse_sweep
