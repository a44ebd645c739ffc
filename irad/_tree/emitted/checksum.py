"""Emits a checksum, to find out whether a call has written to an argument."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from ..._emit.markers import I64
from ...passes.interface import ReplayPolicy
from ..leaves import Path, Typed, has_floats
from .arrays import element_pointers
from .walk import Walk

_STEP = 0x3C6EF372FE94F82A  # even, so that every weight is odd and no single change cancels


class Checksum(Walk):
    """Covers every float, the lengths of what holds them, and arrays of anything else."""

    def __init__(self, context: Any, builder: Any) -> None:
        super().__init__(context, builder)
        self.total, self._weight = (cgutils.alloca_once_value(builder, I64(start)) for start in (0, 1))

    def scalar(self, value: Any) -> Any:
        builder = self.builder
        bits = builder.zext(
            builder.bitcast(value, ir.IntType(64 if isinstance(value.type, ir.DoubleType) else 32)), I64
        )
        self.length(builder.xor(bits, builder.lshr(bits, I64(32))))  # or two changes of sign would cancel
        return value

    def length(self, value: Any) -> None:
        builder, weight = self.builder, self.builder.load(self._weight)
        builder.store(builder.add(builder.load(self.total), builder.mul(value, weight)), self.total)
        builder.store(builder.add(weight, I64(_STEP)), self._weight)

    def enter(self, type: Any, value: Any, path: Path) -> Any:
        context, builder = self.context, self.builder
        if isinstance(type, types.Array) and not has_floats(type):
            size = context.get_abi_sizeof(context.get_data_type(type.dtype))
            width = next(width for width in (4, 2, 1) if size % width == 0)
            for (pointer,) in element_pointers(context, builder, (type, value)):
                words = builder.bitcast(pointer, ir.IntType(8 * width).as_pointer())
                for index in range(size // width):
                    self.length(builder.zext(builder.load(builder.gep(words, [I64(index)]), align=1), I64))
        return value


def checksum(context: Any, builder: Any, part: Typed) -> Any:
    """In captured code, where it must carry no derivative."""

    def emit(inner: Any, values: Sequence[Any]) -> Any:
        walk = Checksum(context, inner)
        walk.visit(part[0], values[0])
        return inner.load(walk.total)

    return context.outline(builder, types.int64, [part[1]], emit, [], ReplayPolicy.RUNS)
