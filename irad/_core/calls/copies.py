"""Decides which strided arguments may be differentiated through a contiguous copy."""

import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ..._compat.dispatchers import can_compile
from ..._errors import IradError
from ..._tree.emitted.strided import has_strided_rows, holds_strided, is_strided
from ..._tree.leaves import Leaf, has_floats
from ..derivative import CompiledDerivative
from ..problem import Problem


@dataclass(frozen=True)
class Copies:
    problem: Problem
    derivative: CompiledDerivative

    def is_written(self, leaf: Leaf) -> bool:
        return any(number == self.problem.number(leaf) for number, _ in self.derivative.written)

    def can_be_told(self, leaf: Leaf) -> bool:
        """Whether the function's own code may do something else with a copy than with the view."""
        program = self.derivative.program
        return program.asks_layout or (program.makes_contiguous and self.is_written(leaf))

    def keeps_strides(self, leaf: Leaf) -> bool:
        if not is_strided(leaf.type):
            return False
        if self.can_be_told(leaf) or self.derivative.calls_foreign_code:
            return True
        if self.problem.tape_limit is not None and self.is_written(leaf):
            return False  # a snapshot would take in the gaps
        return has_strided_rows(leaf.type)

    def require_originals(self, received_type: Any) -> None:
        """A caller in Python may have put a contiguous copy in the place of a view, to keep it or to unbroadcast it."""
        problem = self.problem
        for leaf in [leaf for leaf in problem.leaves if leaf.path[0] < len(problem.argument_types)]:
            if holds_strided(leaf.type) and self.can_be_told(leaf):
                is_as_declared = not has_floats(leaf.type) and not can_compile(problem.dispatcher)
                is_intact = is_as_declared or holds_strided(reduce(operator.getitem, leaf.path, received_type))
                if problem.is_replay or not is_intact:
                    raise self.refusal(leaf)

    def refusal(self, leaf: Leaf) -> IradError:
        return self.problem.refusal(
            f"`{leaf.name}` is strided or broadcast, and this derivative has to run on a copy of it, which the "
            "function can tell from the original by its flags, strides or address",
            f"Pass a contiguous array as `{leaf.name}`, such as a copy.",
        )
