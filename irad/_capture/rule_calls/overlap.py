"""Checks a call whose `out` arrays overlap its other arguments.

A rule gets separate copies, so it gives the derivative of the call on separate arrays. That is this call's too if
the overlap makes no difference, as when each entry is read before it is written. So the function runs both ways, at the
point and at one nearby: on an array of ones, a copy that tramples its source ends as one that does not.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from ..._emit import markers
from ..._emit.overlap import Layout, may_overlap_itself
from ..._tree.emitted.arrays import contiguous_copy, copy_into
from ..._tree.leaves import Typed, extract, leaves_of, map_leaves
from ...passes.interface import ReplayPolicy
from .memory import Scrambler, digest_of, private_copy, shares_memory, shares_with
from .real import RealCall
from .state import Overlap

Run = Callable[[Any, Sequence[Any]], tuple[Any, Typed]]
"""Takes a builder and the arguments; gives Numba's status and the result."""

_STEP = 2**-7


def harmful_overlaps(real: RealCall) -> dict[Overlap, Typed]:
    """Each way in which the arguments could overlap, and whether they do so to some effect."""
    callee = real.callee
    context, builder = callee.context, callee.builder
    written = callee.written_arrays()
    others = [memory for memory in callee.memories() if memory.position not in callee.rule.outputs]
    overlaps = [
        (array.name, f"`{other.name}`", overlap_of(context, builder, array.part, other.part))
        for array, other in itertools.product(written, others)
    ]
    for array in written:
        if array.part[0].layout == "A":
            overlaps.append(
                (array.name, "itself", may_overlap_itself(builder, Layout.of(context, builder, *array.part)))
            )
    if not overlaps:
        return {}
    matters = cgutils.alloca_once_value(builder, cgutils.true_bit)
    effect = "irad cannot try out what difference that makes to a function with effects"
    if real.replay is ReplayPolicy.RUNS:
        effect = "the result depends on that, while the rule is for separate arrays"
        with cgutils.if_unlikely(builder, reduce(builder.or_, (condition for _, _, condition in overlaps))):
            builder.store(builder.not_(_try_out_unseen(real)), matters)
    problem = "the function that is called here has a rule, and writes `{}`, which shares memory with {}; {}"
    return {
        Overlap(problem.format(name, other, effect)): (types.boolean, builder.and_(condition, builder.load(matters)))
        for name, other, condition in overlaps
    }


def overlap_of(context: Any, builder: Any, array: Typed, other: Typed) -> Any:
    if isinstance(other[0], types.Array) and "A" not in (array[0].layout, other[0].layout):
        return Layout.of(context, builder, *array).meets(builder, Layout.of(context, builder, *other))
    return shares_with(context, builder, array, other)


def _try_out_unseen(real: RealCall) -> Any:
    callee = real.callee
    context, args, passed = callee.context, callee.args, callee.passed

    def emit(inner: Any, values: Sequence[Any]) -> Any:
        typed = [(args[position][0], value) for position, value in zip(passed, values, strict=True)]
        outputs = [passed.index(position) for position in callee.rule.outputs]
        return _is_as_if_separate(context, inner, typed, outputs, real.run)

    return context.outline(callee.builder, types.boolean, [args[n][1] for n in passed], emit, [], ReplayPolicy.RUNS)


def _is_as_if_separate(context: Any, builder: Any, args: list[Typed], outputs: Sequence[int], run: Run) -> Any:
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
        separate = [private_copy(context, builder, arg) for arg in together]
        ends = [_outcome(context, builder, each, outputs, run) for each in (separate, together)]
        is_same = builder.and_(builder.icmp_signed("==", *ends), cgutils.is_not_null(builder, ends[0]))
        builder.store(builder.and_(builder.load(agrees), is_same), agrees)
        for array, backup in zip(written, backups, strict=True):
            copy_into(context, builder, array, backup)
        for temporary in [*separate, *mover.copies]:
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


class _Mover(Scrambler):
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
