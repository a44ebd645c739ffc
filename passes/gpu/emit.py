"""Spells the GPU's primitives as operations, and rewrites trees one operation at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..ir.builder import Builder
from ..ir.ops import Op, Region, Var
from ..ir.rewrite import Rewriter
from ..ir.types import F32, F64, I32, I64
from ..ir.values import Value, const, i64
from ..scalar.promote import promote
from .interface import WARP

REGISTER = "llvm.nvvm.read.ptx.sreg."
BALLOT, SYNCWARP = "llvm.nvvm.vote.ballot.sync", "llvm.nvvm.bar.warp.sync"
MATCH, ACTIVE_MASK = "llvm.nvvm.match.any.sync.", "llvm.nvvm.activemask"
FENCE = "llvm.nvvm.membar."
TALLY = "irad.gpu.tally"
"""As `irad.gpu.count`, but with no barrier to mirror it in the reverse sweep."""
ROLL = "irad.gpu.roll"
"""`i32 (i32 lanes, i1 stays)`: as a ballot, but lanes that stay and leave may call it at different places."""
ALL_LANES = const(I32, -1)
RELAXED = 'syncscope("device") monotonic'
AXES = "xyz"


def calls(op: Op, *prefixes: str) -> bool:
    return (op.callee or "").startswith(prefixes)


def expand(body: Region, matches: Callable[[Op], bool], emit: Callable[[Op, Builder], Value | None]) -> None:
    """Replaces each matching operation by what `emit` writes, which may use cells and returns the new result."""
    with Rewriter(body) as rewriter:
        for op in list(filter(matches, body.walk())):
            builder = rewriter.before(op)
            if (result := emit(op, builder)) is not None:
                rewriter.substitute(op.result, result)
            rewriter.erase(op)
    promote(body)


@contextmanager
def when(builder: Builder, condition: Value) -> Iterator[Op]:
    branch = builder.branch(condition)
    with builder.inside(branch.body):
        yield branch


def register(builder: Builder, name: str) -> Var:
    return builder.call(REGISTER + name, [], I32, pure=True).result


def position(builder: Builder, index: str, extent: str) -> tuple[Value, Value]:
    """The flat index of a thread in its block or of a block in its grid, and how many there are."""
    flat: Value = i64(0)
    count: Value = i64(1)
    for axis in AXES:
        here, size = (builder.resize(register(builder, f"{name}.{axis}"), I64, False) for name in (index, extent))
        flat, count = builder.add(flat, builder.mul(here, count)), builder.mul(count, size)
    return flat, count


def ballot(builder: Builder, mask: Value, vote: Value) -> Var:
    return builder.call(BALLOT, [mask, vote], I32).result


def atomic(builder: Builder, kind: str, pointer: Value, value: Value) -> Var:
    return builder.value(
        "atomicrmw", [pointer, value], value.type, operator=kind, ordering=RELAXED, alignment=value.type.size
    )


def shuffle(builder: Builder, mode: str, mask: Value, value: Value, operand: Value) -> Value:
    """The hardware moves 32 bits at a time."""
    if value.type is F32:
        moved = shuffle(builder, mode, mask, builder.value("bitcast", [value], I32), operand)
        return builder.value("bitcast", [moved], F32)
    if value.type is F64:
        bits = builder.value("bitcast", [value], I64)
        halves = [builder.resize(half, I32) for half in (bits, builder.value("lshr", [bits, i64(32)]))]
        low, high = (builder.resize(shuffle(builder, mode, mask, half, operand), I64, False) for half in halves)
        return builder.value("bitcast", [builder.value("or", [low, builder.value("shl", [high, i64(32)])])], F64)
    limit = const(I32, 0 if mode == "up" else WARP - 1)
    return builder.call(f"llvm.nvvm.shfl.sync.{mode}.i32", [mask, value, operand, limit], I32).result
