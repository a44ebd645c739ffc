"""Checks that a derivative, which runs its function again, has met the same run as the call that it belongs to.

That call leaves witnesses. If the function draws random numbers or calls foreign code, those are its results. If it
reads global arrays in place, one is a checksum of these, which it returns after its results.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numba import njit
from numba.core import types
from numba.np.numpy_support import as_dtype

from .._capture.purity import again_of
from .._compat.compiled import compiled_into
from .._core.derivative import CompiledDerivative
from .._core.global_arrays import arrays_of_derivatives
from .._core.problem import Problem
from .._functions.named_arrays import arrays_named_by, arrays_read_by, distinct
from .._functions.rule import rule_of
from ..passes.interface import ReplayPolicy

OTHER_RESULTS = (
    "draws random numbers or calls foreign code, and gave other results when this derivative ran it again",
    "Draw or fetch those values outside and pass them in, or start it with np.random.seed(an argument).",
)
OTHER_GLOBALS = (
    "reads a global array that has changed between the call and this derivative, which runs it again",
    "Pass the array as an argument.",
)
CHECKSUM, CHECKSUM_SHAPE = types.Array(types.int32, 1, "C"), (2,)
_STEP = np.uint64(0x3C6EF372FE94F82A)  # even, so that every weight is odd and no single change cancels


@dataclass(frozen=True)
class RepeatHazards:
    """What could make a second run differ from the first."""

    has_effects: bool = False
    draws_unseeded: bool = False
    is_reordered: bool = False
    """Whether fast-math or threads let its derivative round the results otherwise."""
    arrays: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, problem: Problem, derivative: CompiledDerivative) -> "RepeatHazards":
        functions = compiled_into([problem.overload.library])
        is_reordered = any(each.is_parallel or each.options.get("fastmath") for each in functions)
        code = derivative.library.get_llvm_str()
        draws = any(f"@numba_get_{kind}_random_state(" in code for kind in ("np", "py"))
        has_effects = draws or again_of(problem.overload) is not ReplayPolicy.RUNS
        return cls(has_effects, draws and "rnd_init(" not in code, is_reordered, cls.arrays_of(problem, derivative))

    @staticmethod
    def arrays_of(problem: Problem, derivative: CompiledDerivative) -> list[Any]:
        """The global arrays that a run reads in place."""
        functions = compiled_into([problem.overload.library])
        arrays = [*derivative.program.arrays_by_address, *arrays_read_by(functions), *arrays_of_derivatives(functions)]
        for rule in filter(None, (rule_of(each.dispatcher) for each in functions)):
            for part in rule.parts:
                arrays += arrays_named_by(part.py_func)
        return distinct(arrays)

    def comparison(self, output: Any, everything: list[Any]) -> Any:
        """A function that tells whether two values of one of the array types in `everything` agree."""
        if not isinstance(output.dtype, types.Float | types.Complex):
            return _are_equal
        dtypes = [as_dtype(each.dtype) for each in everything if isinstance(each.dtype, types.Float | types.Complex)]
        if self.is_reordered:
            epsilon = max(float(np.finfo(dtype).eps) for dtype in dtypes)
            relative, floor = epsilon**0.5, 64 * epsilon
        else:  # foreign code may have threads of its own
            relative, floor = 64 * float(np.finfo(as_dtype(output.dtype)).eps), 0.0
        return _within(relative, floor)


@cache
def _within(relative: float, floor: float) -> Any:
    return njit(lambda left, right: _are_close(left, right, relative, floor))


@njit
def add_to_checksum(words: Any, start: Any) -> Any:
    total, weight = start * (_STEP + np.uint64(1)), np.uint64(1)
    for word in words.flat:
        bits = np.uint64(word)
        total += (bits ^ (bits >> np.uint64(32))) * weight  # or two changes of sign would cancel
        weight += _STEP
    return total


@njit
def halves_of(checksum: Any) -> Any:
    """JAX may lack 64 bits."""
    return np.array([np.int32(checksum), np.int32(checksum >> np.uint64(32))])


@njit
def _are_equal(left: Any, right: Any) -> Any:
    return left.shape == right.shape and (left.ravel() == right.ravel()).all()


@njit
def _are_close(left: Any, right: Any, relative: float, floor: float) -> bool:
    """`floor` is relative to the largest finite entry."""
    if left.shape != right.shape:
        return False
    new, old, largest = left.reshape(left.size), right.reshape(right.size), 0.0
    for value in old:
        if np.isfinite(value):
            largest = max(largest, abs(value))
    for n in range(old.size):
        is_same = new[n] == old[n] or (np.isnan(new[n]) and np.isnan(old[n]))
        is_near = np.isfinite(old[n]) and abs(new[n] - old[n]) <= relative * abs(old[n]) + floor * largest
        if not (is_same or is_near):
            return False
    return True
