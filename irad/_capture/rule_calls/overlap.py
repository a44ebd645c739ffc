"""Checks a call whose `out` arrays overlap its other arguments.

A rule gets separate copies, so it gives the derivative of the call on arrays that lie apart. That is this call's too if
the overlap makes no difference, as when each entry is read before it is written. So the function runs both ways, at the
point and at one nearby: on an array of ones, a copy that tramples its source ends as one that does not.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from ..._emit import markers
from ..._tree.arrays import contiguous_copy, copy_into
from ..._tree.leaves import Typed, extract, leaves_of, map_leaves
from .memory import Scatter, digest_of, private_copy, shares_memory

Run = Callable[[Any, Sequence[Any]], tuple[Any, Typed]]
"""Takes a builder and the arguments; gives Numba's status and the result."""

_STEP = 2**-7


def is_as_if_apart(context: Any, builder: Any, args: list[Typed], outputs: Sequence[int], run: Run) -> Any:
    """Leaves the arguments as they are."""
    written = [
        (leaf.type, extract(builder, args[position][1], leaf.path))
        for position in outputs
        for leaf in leaves_of(args[position][0], "")
        if leaf.is_array
    ]
    backups = [contiguous_copy(context, builder, array) for array in written]
    agrees = cgutils.alloca_once_value(builder, cgutils.true_bit)
    with cgutils.for_range(builder, markers.I64(2)) as loop:
        step = builder.fmul(builder.sitofp(loop.index, ir.DoubleType()), ir.DoubleType()(_STEP))
        mover = _Mover(context, builder, step, written)
        together = [arg if position in outputs else mover.moved(arg) for position, arg in enumerate(args)]
        for array in written:
            mover.visit(*array)
        apart = [private_copy(context, builder, arg) for arg in together]
        ends = [_outcome(context, builder, each, outputs, run) for each in (apart, together)]
        is_same = builder.and_(builder.icmp_signed("==", *ends), cgutils.is_not_null(builder, ends[0]))
        builder.store(builder.and_(builder.load(agrees), is_same), agrees)
        for array, backup in zip(written, backups, strict=True):
            copy_into(context, builder, array, backup)
        for temporary in [*apart, *mover.copies]:
            context.nrt.decref(builder, *temporary)
    for backup in backups:
        context.nrt.decref(builder, *backup)
    return builder.load(agrees)


def _outcome(context: Any, builder: Any, args: list[Typed], outputs: Sequence[int], run: Run) -> Any:
    """An odd checksum of what the call returns and writes, or zero if it raises."""
    outcome = cgutils.alloca_once_value(builder, markers.I64(0))
    status, returned = run(builder, [value for _, value in args])
    with builder.if_then(builder.not_(status.is_error)):
        digest = digest_of(context, builder, [returned, *(args[position] for position in outputs)])
        builder.store(builder.or_(digest, markers.I64(1)), outcome)
        context.nrt.decref(builder, *returned)
    return builder.load(outcome)


class _Mover(Scatter):
    """Moves each float a little towards zero, and a zero upwards, which leaves most domains alone."""

    def __init__(self, context: Any, builder: Any, step: Any, written: list[Typed]) -> None:
        super().__init__(context, builder)
        self.step, self.written = step, written
        self.copies: list[Typed] = []

    def scalar(self, value: Any) -> Any:
        builder = self.builder
        step = builder.fmul(markers.resize(builder, self.step, value.type), self.draw(value.type))
        shrunk = builder.fmul(value, builder.fsub(value.type(1), step))
        return builder.select(builder.fcmp_ordered("==", value, value.type(0)), step, shrunk)

    def moved(self, arg: Typed) -> Typed:
        """Without writing to it. An array that overlaps an output moves with that."""
        return arg[0], map_leaves(self.context, self.builder, arg, self._moved_leaf)[1]

    def _moved_leaf(self, leaf: Typed) -> Typed:
        context, builder, (type, value) = self.context, self.builder, leaf
        if not isinstance(type, types.Array):
            return (type, self.visit(type, value)) if isinstance(type, types.Number) else leaf
        self.copies.append(copy := contiguous_copy(context, builder, leaf))
        self.visit(*copy)
        overlaps = reduce(builder.or_, (shares_memory(context, builder, array, leaf) for array in self.written))
        return type, builder.select(overlaps, value, copy[1])
