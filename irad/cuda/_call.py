"""One launch of irad's own code: which arguments share memory, the code for that, and its parameters."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._errors import definition_of, refusal
from .._once import once
from ..passes.gpu.emit import AXES
from ..passes.gpu.interface import LARGEST_GRID, Controls, DeviceReport, Purpose
from ..passes.interface import Role
from ._compile import CompiledKernel, compiled_for
from ._numba.configuration import Configuration
from ._problem import DeviceProblem
from ._views import View


def problem_of(configuration: Configuration, args: Sequence[Any]) -> DeviceProblem:
    """That of a plain launch."""
    return DeviceProblem(
        configuration.kernel, configuration.signature_for(args), Purpose.PLAIN, (Role.CONSTANT,) * len(args)
    )


class KernelCall:
    """`arrays` and `shadows` go by the number of their leaf."""

    REPORT = View.of_bytes(0, 8 * len(DeviceReport._fields), None)
    """A model of the memory that `Controls.report` points to."""

    def __init__(
        self, problem: DeviceProblem, args: Sequence[Any], arrays: Mapping[int, View], shadows: Mapping[int, View]
    ) -> None:
        self.args, self.arrays = args, arrays
        self.problem = replace(problem, aliases=_aliases(problem, arrays, shadows))
        self.compiled: CompiledKernel = compiled_for(self.problem)
        self.written = self.among(self.compiled.code.written)

    def among(self, memories: frozenset[int]) -> list[int]:
        return [number for number in self.arrays if self.problem.memory(number) in memories]

    def fallback(self, configuration: Configuration) -> DeviceProblem | None:
        """A problem whose code assumes less, unless the launch meets the premises of this one's."""

        def value(name: int | str) -> int:
            if isinstance(name, int):
                return int(self._arguments[name].item())
            return (configuration.block if name.startswith("ntid") else configuration.grid)[AXES.index(name[-1])]

        code = self.compiled.code
        grids = code.gather_grids(configuration.grid, configuration.block)
        fits = all(all(map(operator.le, grid, LARGEST_GRID)) for grid in grids)
        if not fits or not all(premise.holds(value) for premise in code.premises):
            return replace(self.problem, may_assume=False)
        if not all(premise.holds(value) for premise in code.premises_of_sums):
            return replace(self.problem, may_gather_sums=False)
        return None

    @once
    def _arguments(self) -> list[np.generic]:
        leaves = enumerate(self.problem.leaves)
        return [
            slot for n, leaf in leaves for slot in leaf.slots(self.arrays[n] if leaf.is_array else leaf.of(self.args))
        ]

    def slots(self, shadows: Mapping[int, Any], controls: Controls[int]) -> list[np.generic]:
        """`shadows` holds views, and in forward mode the tangents of numbers."""
        slots = list(self._arguments)
        for number, leaf in enumerate(self.problem.leaves):
            if self.problem.takes_tangent(leaf):
                slots += leaf.slots(shadows[number])
            elif leaf.has_shadow:
                slots.append(np.int64(shadows[number].address if number in shadows else 0))
        return [*slots, *map(np.int64, controls)]

    def raise_reported(self, report: DeviceReport) -> None:
        if report.status:  # only a kernel compiled with `debug=True` has one
            kind, details, _ = self.compiled.capture.compiled.call_helper.get_exception(report.status)
            raise kind(*(details or ()))
        if report.stray < 0:
            error = self.compiled.code.refusals[-report.stray - 1]
            raise refusal(error.problem, error.advice, error.location)
        if report.stray:
            location = self.compiled.code.checked[report.stray - 1] or definition_of(self.problem.function.py_func)
            advice = "Guard the access, as with `if i < x.size`. The shadows of this call are incomplete."
            raise refusal("an index here is out of bounds, so its derivative has nowhere to go", advice, location)


def _aliases(
    problem: DeviceProblem, arrays: Mapping[int, View], shadows: Mapping[int, View]
) -> tuple[tuple[int, int], ...]:
    """Arrays that overlap count as one memory if they are all constant, or if their shadows overlap alike."""
    kinds = {
        number: (problem.role(problem.leaves[number]), number in shadows and shadows[number].address - view.address)
        for number, view in arrays.items()
    }
    first = {number: number for number in arrays}
    for number, view in arrays.items():
        for other in (other for other in arrays if other < number and kinds[other] == kinds[number]):
            if view.overlaps(arrays[other]):
                low, high = sorted((first[number], first[other]))
                first = {each: low if group == high else group for each, group in first.items()}
    return tuple((number, group) for number, group in first.items() if group != number)
