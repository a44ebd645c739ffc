"""Emits the check that nothing a function writes shares memory with anything else that it is given."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numba.core import cgutils, types

from ..._emit import markers
from ..._emit.overlap import Layout, may_overlap_itself, share_memory
from ..._emit.sweep_line import RegionTable
from ..._errors import IradError
from ..._tree.emitted.walk import Walk
from ..._tree.leaves import CONTAINERS, Leaf, Path, extract, has_floats, holds
from ..._tree.pooled.type import PooledType, SharedInPool
from ...passes.interface import Role
from ..derivative import CompiledDerivative
from ..problem import Problem

_ADVICE = "Pass a copy of one of them, or call autodiff with the same Duplicated(x, dx) for both."
_MOST_PAIRED = 16  # regions that are compared pair by pair at once, as sorting them would take longer
Visitor = Callable[[Any, Path, Layout, Any], None]


class _Regions(Walk):
    """Calls back with the path, the layout and the ordinal number of each array and container."""

    visits_elements = False

    def __init__(self, context: Any, builder: Any, callback: Visitor) -> None:
        super().__init__(context, builder)
        self.callback = callback
        self.count = cgutils.alloca_once_value(builder, markers.I64(0))

    def enter(self, type: Any, value: Any, path: Path) -> Any:
        context, builder = self.context, self.builder
        if isinstance(type, types.Array):
            layout = Layout.of(context, builder, type, value)
        else:
            is_record = isinstance(type, types.Record)
            start = value if is_record else context.make_helper(builder, type, value).meminfo
            layout = Layout(
                builder.ptrtoint(start, markers.I64), markers.I64(type.size if is_record else 1), [], [], True
            )
        ordinal = builder.load(self.count)
        builder.store(builder.add(ordinal, markers.I64(1)), self.count)
        self.callback(type, path, layout, ordinal)
        return value


class AliasCheck:
    def __init__(
        self, problem: Problem, derivative: CompiledDerivative, context: Any, builder: Any, inputs: Any
    ) -> None:
        self.problem, self.derivative, self.inputs = problem, derivative, inputs
        self.context, self.builder = context, builder
        self.leaves = [leaf for number, leaf in enumerate(problem.leaves) if problem.number(leaf) == number]

    def emit(self) -> None:
        for leaf in self.leaves:
            self._each(leaf, partial(self._check_alone, leaf))
        if not self.derivative.written:
            return
        if not any(holds(leaf.type, CONTAINERS) for leaf in self.leaves):
            self._check_pairs()
            return
        with self.builder.if_then(self._needs_pairs()):
            self._check_pairs()

    def _each(self, leaf: Leaf, callback: Visitor) -> None:
        _Regions(self.context, self.builder, callback).visit(leaf.type, extract(self.builder, self.inputs, leaf.path))

    def _is_written(self, leaf: Leaf, path: Path) -> bool:
        return (self.problem.number(leaf), path) in self.derivative.written

    def _refuse_if(self, condition: Any, leaf: Leaf, problem: str, advice: str) -> None:
        kind = SharedInPool if isinstance(leaf.type, PooledType) else IradError
        markers.raise_if(self.context, self.builder, condition, kind(*self.problem.refusal(problem, advice).args))

    def _check_alone(self, leaf: Leaf, type: Any, path: Path, layout: Layout, _: Any) -> None:
        problem = self.problem
        shares_shadow = not problem.is_direct(leaf) and problem.role(leaf) is not Role.CONSTANT and has_floats(type)
        if not layout.contiguous and (self._is_written(leaf, path) or shares_shadow):
            overlaps = may_overlap_itself(self.builder, layout)
            self._refuse_if(overlaps, leaf, f"entries of `{leaf.name}` alias each other", "Pass a copy.")

    def _needs_pairs(self) -> Any:
        """Containers may hold thousands of arrays. Sorting them by address mostly shows that no pair can overlap."""
        context, builder = self.context, self.builder
        if getattr(context, "is_capturing", False):
            answer = context.outline(builder, types.int64, [self.inputs], self._search, writes=[])
        else:
            answer = self._search(builder, [self.inputs])
        return cgutils.is_not_null(builder, answer)

    def _search(self, builder: Any, args: Sequence[Any]) -> Any:
        context, constants = self.context, self.derivative.program.arrays_by_address
        values = [extract(builder, args[0], leaf.path) for leaf in self.leaves]
        counter = _Regions(context, builder, lambda *_: None)
        for leaf, value in zip(self.leaves, values, strict=True):
            counter.visit(leaf.type, value)
        count = builder.add(builder.load(counter.count), markers.I64(len(constants)))
        answer = cgutils.alloca_once_value(builder, markers.I64(1))
        with builder.if_then(builder.icmp_signed(">", count, markers.I64(_MOST_PAIRED))):
            table = RegionTable(context, builder, count)

            def add(leaf: Leaf, _: Any, path: Path, layout: Layout, __: Any) -> None:
                table.add(layout, self._is_written(leaf, path))

            for leaf, value in zip(self.leaves, values, strict=True):
                _Regions(context, builder, partial(add, leaf)).visit(leaf.type, value)
            for array in constants:
                table.add(Layout.of_constant(array), is_written=False)
            builder.store(builder.zext(table.finish(), markers.I64), answer)
        return builder.load(answer)

    def _check_pairs(self) -> None:
        for leaf in self.leaves:
            self._each(leaf, partial(self._check_against_all, leaf))

    def _check_against_all(self, leaf: Leaf, type: Any, path: Path, layout: Layout, ordinal: Any) -> None:
        context, builder = self.context, self.builder
        if not self._is_written(leaf, path):
            return

        def compare(name: str, other: Layout) -> None:
            text = f"`{leaf.name}` is written, and shares memory with {name}; the derivative cannot follow that alias"
            self._refuse_if(share_memory(context, builder, layout, other), leaf, text, _ADVICE)

        def compare_leaf(owner: Leaf, _: Any, __: Path, other: Layout, ___: Any) -> None:
            compare(f"`{owner.name}`", other)

        def compare_parts(_: Any, __: Path, other: Layout, other_ordinal: Any) -> None:
            with builder.if_then(builder.icmp_signed("!=", ordinal, other_ordinal)):
                compare("another part of itself", other)

        for array in self.derivative.program.arrays_by_address:
            compare("a global array", Layout.of_constant(array))
        for other in self.leaves:
            if other is not leaf:
                self._each(other, partial(compare_leaf, other))
            elif not leaf.is_array:
                self._each(other, compare_parts)
