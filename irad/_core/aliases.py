"""Emits the check that nothing a function writes shares memory with anything else that it is given."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba.core import cgutils, types

from .._emit import markers
from .._emit.overlap import Layout, may_overlap_itself, share_memory
from .._tree.leaves import Leaf, Path, extract, has_floats
from .._tree.walk import Walk
from ..passes.interface import Role
from .derivative import CompiledDerivative
from .problem import Problem

_ADVICE = "Pass a copy of one of them, or call autodiff with the same Duplicated(x, dx) for both."


class _Regions(Walk):
    """Calls back with the path, the layout and the ordinal number of each array and container."""

    visits_elements = False

    def __init__(self, context: Any, builder: Any, callback: Callable[[Any, Path, Layout, Any], None]) -> None:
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
        builder.store(ordinal := builder.add(builder.load(self.count), markers.I64(1)), self.count)
        self.callback(type, path, layout, ordinal)
        return value


class AliasCheck:
    def __init__(self, problem: Problem, adjoint: CompiledDerivative, context: Any, builder: Any, inputs: Any) -> None:
        self.problem, self.adjoint, self.context, self.builder, self.inputs = problem, adjoint, context, builder, inputs
        self.leaves = [leaf for number, leaf in enumerate(problem.leaves) if problem.number(leaf) == number]

    def emit(self) -> None:
        for leaf in self.leaves:
            self._each(leaf, partial(self._check, leaf))

    def _each(self, leaf: Leaf, callback: Callable[[Any, Path, Layout, Any], None]) -> None:
        _Regions(self.context, self.builder, callback).visit(leaf.type, extract(self.builder, self.inputs, leaf.path))

    def _refuse_if(self, condition: Any, problem: str, advice: str) -> None:
        markers.raise_if(self.context, self.builder, condition, self.problem.refusal(problem, advice))

    def _check(self, leaf: Leaf, type: Any, path: Path, layout: Layout, ordinal: Any) -> None:
        context, builder, problem = self.context, self.builder, self.problem
        is_written = (problem.number(leaf), path) in self.adjoint.written
        shares_shadow = not problem.is_direct(leaf) and problem.role(leaf) is not Role.CONSTANT and has_floats(type)
        if not layout.contiguous and (is_written or shares_shadow):
            self._refuse_if(
                may_overlap_itself(builder, layout), f"entries of `{leaf.name}` alias each other", "Pass a copy."
            )
        if not is_written:
            return

        def compare(name: str, other: Layout) -> None:
            text = f"`{leaf.name}` is written, and shares memory with {name}; the derivative cannot follow that alias"
            self._refuse_if(share_memory(context, builder, layout, other), text, _ADVICE)

        def compare_leaf(owner: Leaf, _: Any, __: Path, other: Layout, ___: Any) -> None:
            compare(f"`{owner.name}`", other)

        def compare_parts(_: Any, __: Path, other: Layout, other_ordinal: Any) -> None:
            with builder.if_then(builder.icmp_signed("!=", ordinal, other_ordinal)):
                compare("another part of itself", other)

        for array in self.adjoint.program.arrays_by_address:
            compare("a global array", Layout.of_constant(array))
        for other in self.leaves:
            if other is not leaf:
                self._each(other, partial(compare_leaf, other))
            elif not leaf.is_array:
                self._each(other, compare_parts)
