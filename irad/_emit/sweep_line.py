"""Emits a search, in n log n time, for a written region of memory that may overlap another.

Regions are sorted by address, so only those in one run of overlapping ranges can meet. Views such as a matrix's
columns interleave without meeting. They repeat with one stride, and are told apart by their offsets within it.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from .._compat.values import allocate_array, value_of
from . import markers
from .markers import I32, I64
from .overlap import Layout

_LOW, _HIGH, _WRITTEN, _PERIOD, _WIDTH, _COLUMNS = range(6)
_TABLE = types.Array(types.int64, 2, "C")


class RegionTable:
    def __init__(self, context: Any, builder: Any, capacity: Any) -> None:
        self.context, self.builder = context, builder
        self._table = allocate_array(context, builder, _TABLE, [capacity, I64(_COLUMNS)])
        self._count = cgutils.alloca_once_value(builder, I64(0))

    def add(self, layout: Layout, is_written: bool) -> None:
        builder = self.builder
        low, high = layout.extent(builder)
        with builder.if_then(builder.and_(builder.not_(layout.is_empty(builder)), builder.icmp_signed("<", low, high))):
            count = builder.load(self._count)
            row = builder.gep(self._table.data, [builder.mul(count, I64(_COLUMNS))])
            cells = (low, high, I64(int(is_written)), *layout.repetition(builder))
            for column, cell in enumerate(cells):
                builder.store(cell, builder.gep(row, [I64(column)]))
            builder.store(builder.add(count, I64(1)), self._count)

    def finish(self) -> Any:
        """Frees the table. False if no written region overlaps another; true if one may."""
        context, builder = self.context, self.builder
        operands = [value_of(self._table), builder.load(self._count)]
        self._sort()
        context.compile_internal(builder, fold_interleaved, types.none(_TABLE, types.int64), operands)
        self._sort()
        answer = context.compile_internal(builder, has_conflict, types.boolean(_TABLE, types.int64), operands)
        context.nrt.decref(builder, _TABLE, operands[0])
        return answer

    def _sort(self) -> None:
        """With the C library, as Numba's own sort would take seconds to compile."""
        builder = self.builder
        rows, count = markers.raw(builder, self._table.data), builder.load(self._count)
        markers.call(builder, "qsort", [rows, count, I64(8 * _COLUMNS), _compare_addresses(builder.module)])


def _compare_addresses(module: Any) -> Any:
    type = ir.FunctionType(I32, [I64.as_pointer()] * 2)
    function = cgutils.get_or_insert_function(module, type, "irad_compare_addresses")
    if function.is_declaration:
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        left, right = map(builder.load, function.args)
        is_above, is_below = (builder.zext(builder.icmp_signed(order, left, right), I32) for order in "><")
        builder.ret(builder.sub(is_above, is_below))
    return function


def fold_interleaved(rows: Any, count: int) -> None:
    """Where a run of sorted rows has one period, shrinks each to the part of the first period that it repeats."""
    start = 0
    while start < count:
        base, period, reach = rows[start, _LOW], rows[start, _PERIOD], rows[start, _HIGH]
        stop, fits = start, period > 0
        while stop < count and rows[stop, _LOW] < reach:
            if rows[stop, _HIGH] > reach:
                reach = rows[stop, _HIGH]
            if fits:
                end = (rows[stop, _LOW] - base) % period + rows[stop, _WIDTH]
                fits = rows[stop, _PERIOD] == period and end <= period
            stop += 1
        while fits and start < stop:
            rows[start, _LOW] = base + (rows[start, _LOW] - base) % period
            rows[start, _HIGH] = rows[start, _LOW] + rows[start, _WIDTH]
            start += 1
        start = stop


def has_conflict(rows: Any, count: int) -> bool:
    """Whether, among sorted rows, a written one overlaps another."""
    reach = written_reach = rows[0, _LOW]
    for row in range(count):
        low, high, is_written = rows[row, _LOW], rows[row, _HIGH], rows[row, _WRITTEN] != 0
        if low < written_reach or (is_written and low < reach):
            return True
        if high > reach:
            reach = high
        if is_written:
            written_reach = high
    return False
