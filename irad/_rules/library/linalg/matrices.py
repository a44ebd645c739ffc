"""Small operations that the matrix rules share. They keep their argument's precision."""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import overload

from ..routes import jit


def adjoint(a: Any) -> Any:
    """The conjugate transpose."""
    return a.conj().T


@overload(adjoint, strict=False)
def _adjoint(a: Any) -> Any:
    return (lambda a: np.conj(a).T) if isinstance(a.dtype, types.Complex) else (lambda a: a.T)


@jit
def adjoint_if(condition: bool, a: Any) -> Any:
    return adjoint(a).copy() if condition else np.ascontiguousarray(a)


def columns(a: Any) -> Any:
    """A matrix as it is, and a vector as one column."""
    return a.reshape(len(a), -1)


@overload(columns, strict=False)
def _columns(a: Any) -> Any:
    return (lambda a: a) if a.ndim == 2 else (lambda a: np.ascontiguousarray(a).reshape(a.size, 1))


def as_column(a: Any) -> Any:
    """The same as a view, whatever the strides."""
    return a if a.ndim == 2 else a[:, None]


@overload(as_column, strict=False)
def _as_column(a: Any) -> Any:
    return (lambda a: a) if a.ndim == 2 else (lambda a: a[:, None])


@jit
def lies_by_rows(a: Any) -> bool:
    """Whether the entries of a row are closer in memory than those of a column."""
    return bool(a.strides[1] <= a.strides[0])


def like(model: Any, a: Any) -> Any:
    """The part of `a` that `model` has room for: the real part, if `model` is real."""
    return a if np.iscomplexobj(model) else a.real


@overload(like, strict=False)
def _like(model: Any, a: Any) -> Any:
    return (lambda model, a: a) if isinstance(model.dtype, types.Complex) else (lambda model, a: a.real)


@jit
def largest(a: Any) -> float:
    """The greatest magnitude, or NaN if there is one."""
    top = 0.0
    for entry in a.flat:
        if abs(entry) > top or entry != entry:
            top = abs(entry)
    return top


@jit
def epsilon(a: Any) -> float:
    return float(np.finfo(a.real.dtype).eps)


@jit
def scale_columns(a: Any, factors: Any) -> Any:
    """A diag(factors)."""
    scaled = a.copy()
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            scaled[i, j] *= factors[j]
    return scaled


@jit
def from_lower_triangle(a: Any) -> Any:
    """The Hermitian matrix that LAPACK reads from the lower triangle."""
    mirrored = np.empty(a.shape, a.dtype)
    for i in range(len(a)):
        mirrored[i, i] = a[i, i].real
        for j in range(i):
            mirrored[i, j], mirrored[j, i] = a[i, j], np.conj(a[i, j])
    return mirrored


@jit
def onto_lower_triangle(gradient: Any) -> Any:
    """Turns the gradient for a Hermitian matrix into that for the lower triangle from which LAPACK reads it."""
    folded = np.zeros(gradient.shape, gradient.dtype)
    for i in range(len(gradient)):
        folded[i, i] = gradient[i, i].real
        for j in range(i):
            folded[i, j] = gradient[i, j] + np.conj(gradient[j, i])
    return folded
