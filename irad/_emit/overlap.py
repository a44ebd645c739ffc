"""Emits the checks of whether arrays share memory."""

import ctypes
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from .markers import I64


@dataclass(frozen=True)
class Layout:
    """Where an array's elements lie, as 64-bit values."""

    address: Any
    itemsize: Any
    shape: list[Any]
    strides: list[Any]
    contiguous: bool

    @classmethod
    def of(cls, context: Any, builder: Any, type: Any, value: Any) -> "Layout":
        array = context.make_array(type)(context, builder, value)
        shape, strides = (cgutils.unpack_tuple(builder, part, type.ndim) for part in (array.shape, array.strides))
        return cls(builder.ptrtoint(array.data, I64), array.itemsize, shape, strides, type.layout != "A")

    @classmethod
    def of_constant(cls, array: Any) -> "Layout":
        shape, strides = list(map(I64, array.shape)), list(map(I64, array.strides))
        return cls(I64(array.ctypes.data), I64(array.itemsize), shape, strides, array.flags.forc)

    def spans(self, builder: Any) -> list[Any]:
        pairs = zip(self.shape, self.strides, strict=True)
        return [builder.mul(builder.sub(length, I64(1)), stride) for length, stride in pairs]

    def is_empty(self, builder: Any) -> Any:
        empty = cgutils.false_bit
        for length in self.shape:
            empty = builder.or_(empty, builder.icmp_signed("==", length, I64(0)))
        return empty

    def extent(self, builder: Any) -> tuple[Any, Any]:
        low, high = self.address, builder.add(self.address, self.itemsize)
        for span in self.spans(builder):
            negative = builder.icmp_signed("<", span, I64(0))
            low = builder.add(low, builder.select(negative, span, I64(0)))
            high = builder.add(high, builder.select(negative, I64(0), span))
        return low, high

    def repetition(self, builder: Any) -> tuple[Any, Any]:
        """The longest stride, and the bytes that the other axes cover at each step of it."""
        period, longest_span = I64(0), I64(0)
        for signed_stride, span in zip(self.strides, self.spans(builder), strict=True):
            stride = _magnitude(builder, signed_stride)
            is_longer = builder.and_(builder.icmp_signed(">", stride, period), cgutils.is_not_null(builder, span))
            period = builder.select(is_longer, stride, period)
            longest_span = builder.select(is_longer, _magnitude(builder, span), longest_span)
        low, high = self.extent(builder)
        return period, builder.sub(builder.sub(high, low), longest_span)

    def meets(self, builder: Any, other: "Layout") -> Any:
        """Whether the two ranges of addresses overlap."""
        (low, high), (other_low, other_high) = self.extent(builder), other.extent(builder)
        meet = builder.and_(builder.icmp_unsigned("<", low, other_high), builder.icmp_unsigned("<", other_low, high))
        return builder.and_(meet, builder.not_(builder.or_(self.is_empty(builder), other.is_empty(builder))))

    def describe(self, builder: Any) -> Any:
        numbers = [self.address, self.itemsize, I64(len(self.shape)), *self.shape, *self.strides]
        return builder.bitcast(
            cgutils.alloca_once_value(builder, cgutils.pack_array(builder, numbers)), I64.as_pointer()
        )


def _magnitude(builder: Any, value: Any) -> Any:
    return builder.select(builder.icmp_signed("<", value, I64(0)), builder.neg(value), value)


def share_memory(context: Any, builder: Any, left: Layout, right: Layout) -> Any:
    meet = left.meets(builder, right)
    if left.contiguous and right.contiguous:
        return meet
    answer = cgutils.alloca_once_value(builder, meet)
    with cgutils.if_unlikely(builder, meet):  # they may only interleave, as the columns of a matrix do
        described = [left.describe(builder), right.describe(builder)]
        if getattr(context, "is_capturing", False):
            shared = context.outline(builder, types.int64, described, partial(_ask, context), writes=[])
        else:
            shared = _ask(context, builder, described)
        builder.store(builder.icmp_signed("!=", shared, I64(0)), answer)
    return builder.load(answer)


def _ask(context: Any, builder: Any, described: Any) -> Any:
    address = context.add_dynamic_addr(builder, ctypes.cast(_ask_numpy, ctypes.c_void_p).value, "overlap")
    return builder.call(builder.bitcast(address, ir.FunctionType(I64, [I64.as_pointer()] * 2).as_pointer()), described)


def may_overlap_itself(builder: Any, layout: Layout) -> Any:
    """False if every axis steps over all that the axes with shorter strides cover."""
    strides = [_magnitude(builder, stride) for stride in layout.strides]
    spans = [_magnitude(builder, span) for span in layout.spans(builder)]
    overlaps = cgutils.false_bit
    for axis, stride in enumerate(strides):
        covered = layout.itemsize
        for other in set(range(len(strides))) - {axis}:
            is_finer = builder.icmp_signed("<=", strides[other], stride)
            covered = builder.add(covered, builder.select(is_finer, spans[other], I64(0)))
        repeats = builder.icmp_signed(">", layout.shape[axis], I64(1))
        overlaps = builder.or_(overlaps, builder.and_(repeats, builder.icmp_signed("<", stride, covered)))
    return builder.and_(overlaps, builder.not_(layout.is_empty(builder)))


class _Described:
    def __init__(self, numbers: Any) -> None:
        address, itemsize, rank = numbers[:3]
        self.__array_interface__ = {
            "data": (address, True),
            "typestr": f"|V{itemsize}",
            "shape": tuple(numbers[3 : 3 + rank]),
            "strides": tuple(numbers[3 + rank : 3 + 2 * rank]),
            "version": 3,
        }


def _shares_memory(left: Any, right: Any) -> bool:
    return bool(np.shares_memory(np.asarray(_Described(left)), np.asarray(_Described(right))))


_ask_numpy = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.POINTER(ctypes.c_int64)] * 2)(_shares_memory)
