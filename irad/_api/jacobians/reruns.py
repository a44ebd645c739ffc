"""Checks that the sweeps of one Jacobian have met the same function, though foreign code has run in each."""

from typing import Any

import numpy as np

from ..._core.problem import Problem
from ..._tree.values import float_leaves


def floats_of(outcome: Any) -> list[Any]:
    return [np.array(leaf) for leaf in float_leaves(outcome)]


def require_same_outcome(problem: Problem, first: list[Any], later: list[Any]) -> None:
    if len(first) != len(later) or not all(map(_agree, first, later)):
        raise problem.refusal(
            "this function calls foreign code, and gave another result when the Jacobian ran it for more columns",
            'Fetch those values outside and pass them in. Or use mode="reverse" without sparse=True, which runs once.',
        )


def _agree(first: Any, later: Any) -> bool:
    """Each kind of sweep may round in its own way."""
    epsilon, largest = np.finfo(first.dtype).eps, np.abs(first[np.isfinite(first)]).max(initial=0)
    return first.shape == later.shape and np.allclose(later, first, epsilon**0.5, 64 * epsilon * largest, True)
