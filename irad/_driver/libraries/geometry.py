"""`scipy.spatial`: distances and rotations."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays.equivalents import formula_for, formula_writing
from ..tape.places import Array


def _minkowski(gaps: Array, p: float = 2.0) -> Any:
    return np.sum(abs(gaps) ** p, -1) ** (1 / p)


_METRICS: dict[str, Callable[..., Any]] = {
    "euclidean": lambda gaps: np.sqrt(np.sum(gaps**2, -1)),
    "sqeuclidean": lambda gaps: np.sum(gaps**2, -1),
    "cityblock": lambda gaps: np.sum(abs(gaps), -1),
    "chebyshev": lambda gaps: np.max(abs(gaps), -1),
    "minkowski": _minkowski,
}
_ROTATIONS = (
    "from_quat from_matrix from_rotvec from_mrp from_euler as_quat as_matrix as_rotvec as_mrp as_euler inv magnitude "
    "apply compose_quat"
)


def _between(metric: Callable[..., Any], x: Array, y: Array, w: Any = None, **options: Any) -> Any:
    return metric(x[:, None] - y, **options) if w is None else None


def _among(metric: Callable[..., Any], x: Array, w: Any = None, **options: Any) -> Any:
    first, second = np.triu_indices(len(x), 1)
    return metric(x[first] - x[second], **options) if w is None else None


def _bound(formula: Callable[..., Any], first: Any) -> Any:
    return lambda *args, **options: formula(first, *args, **options)


for _name, _metric in _METRICS.items():
    formula_for(f"scipy.spatial._distance_pybind:cdist_{_name}")(_bound(_between, _metric))
    formula_for(f"scipy.spatial._distance_pybind:pdist_{_name}")(_bound(_among, _metric))


@formula_writing(2, "scipy.spatial._distance_wrap:cdist_cosine_double_wrap")
def _cosine_between(x: Array, y: Array) -> Any:
    return 1 - x @ y.T / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1))


@formula_writing(1, "scipy.spatial._distance_wrap:pdist_cosine_double_wrap")
def _cosine_among(x: Array) -> Any:
    return _condensed(_cosine_between(x, x))


@formula_writing(1, "scipy.spatial._distance_wrap:to_vector_from_squareform_wrap")
def _condensed(square: Array) -> Any:
    return square[np.triu_indices(len(square), 1)]


@formula_writing(0, "scipy.spatial._distance_wrap:to_squareform_from_vector_wrap", takes_result=True)
def _square(result: Array, condensed: Array) -> Any:
    upper = np.zeros_like(result)
    upper[np.triu_indices(len(result), 1)] = condensed
    return upper + upper.T


def _in_python(name: str, *args: Any, **options: Any) -> Any:
    """SciPy has each of these a second time, for other kinds of arrays."""
    return getattr(importlib.import_module("scipy.spatial.transform._rotation_xp"), name)(*args, **options)


for _name in _ROTATIONS.split():
    formula_for(f"scipy.spatial.transform._rotation_cy:{_name}")(_bound(_in_python, _name))
