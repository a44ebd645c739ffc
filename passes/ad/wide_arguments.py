"""Moves cotangents between the caller's float32 shadow of an argument and the float64 one that stands in for it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..analysis.views import axes_of
from ..ir.builder import Builder
from ..ir.memory import Access, Space
from ..ir.ops import Op
from ..ir.types import F32, F64, Type
from ..ir.values import Value, i64, zero
from .algebra import Numbers


def take_seeds(mark: Op, builder: Builder, algebra: Numbers) -> None:
    """wide += dx; dx[:] = 0."""
    with _each_entry(mark, builder, algebra.request.lanes) as (narrow, wide):
        _move(mark, builder, narrow, algebra.type(F32), wide, algebra.type(F64))


def hand_back(mark: Op, builder: Builder, algebra: Numbers) -> None:
    """dx += wide; wide[:] = 0."""
    with _each_entry(mark, builder, algebra.request.lanes) as (narrow, wide):
        _move(mark, builder, wide, algebra.type(F64), narrow, algebra.type(F32))


def _move(mark: Op, builder: Builder, source: Value, type: Type, target: Value, new_type: Type) -> None:
    access = Access(mark.memories, Space.SHADOW)
    amount = builder.load(type, source, alignment=1, access=access)
    builder.store(zero(type), source, alignment=1, access=access)
    builder.accumulate(builder.resize(amount, new_type), target, alignment=1, access=access)


@contextmanager
def _each_entry(mark: Op, builder: Builder, lanes: int) -> Iterator[tuple[Value, Value]]:
    """A nest of loops over the addresses of each float in both shadows."""
    floats = builder.value("lshr", [mark.size, i64(2)])
    place: Value = i64(0)
    with ExitStack() as nest:
        for length, stride in (*zip(*axes_of(mark), strict=True), (floats, i64(F32.size))):
            nest.enter_context(builder.inside(builder.branch(builder.compare("sgt", length, 0)).body))
            loop = builder.loop(length)
            nest.enter_context(builder.inside(loop.body))
            place = builder.add(place, builder.mul(loop.loop_index, stride))
        yield builder.offset(mark.shadow, place, lanes), builder.offset(mark.base, place, 2 * lanes)
