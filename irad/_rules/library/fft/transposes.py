"""The transposes of the Fourier, cosine and sine transforms, one axis at a time.

The Fourier matrix is symmetric, so a transform's transpose has the same direction and the same `norm`. The adjoint is
that between two conjugations. A half spectrum stands for the whole, in which its inner entries come twice.
"""

from functools import cache
from typing import Any

import numpy as np

from ..routes import jit
from .linear import conjugate_like, integers


@jit
def _steps(x: Any, lengths: Any, axes: Any, is_one_dimensional: bool) -> tuple[Any, Any]:
    """The length and the axis of each one-dimensional transform. Both come as arrays, which are empty by default."""
    count = axes.size or lengths.size or (1 if is_one_dimensional else x.ndim)
    steps = np.empty(count, np.intp), np.empty(count, np.intp)
    for step in range(count):
        axis = axes[step] % x.ndim if axes.size else x.ndim - count + step
        steps[0][step] = lengths[step] if lengths.size and lengths[step] >= 0 else x.shape[axis]
        steps[1][step] = axis
    return steps


@jit
def _scale(array: Any, axis: int, start: int, stop: int, factor: float) -> None:
    """Multiplies the entries from `start` to `stop` along an axis of a C-contiguous array."""
    length = array.shape[axis]
    inner = 1
    for later in range(axis + 1, array.ndim):
        inner *= array.shape[later]
    flat = array.reshape(array.size)
    for block in range(array.size // max(length * inner, 1)):
        for place in range((block * length + start) * inner, (block * length + min(stop, length)) * inner):
            flat[place] *= factor


@cache
def of_complex_transform(along: Any, is_one_dimensional: bool) -> Any:
    @jit
    def transpose(cotangent: Any, x: Any, options: Any, hints: Any) -> Any:
        given_lengths = options[0]
        given_axes = options[1]
        norm = options[2]
        lengths, axes = _steps(x, integers(given_lengths), integers(given_axes), is_one_dimensional)
        spectrum = conjugate_like(cotangent, cotangent)
        for step in range(axes.size):
            spectrum = along(spectrum, lengths[step], axes[step], norm)
        return conjugate_like(spectrum, x)

    return transpose


@cache
def of_real_input(along: Any, to_real: Any, is_one_dimensional: bool) -> Any:
    @jit
    def transpose(cotangent: Any, x: Any, options: Any, hints: Any) -> Any:
        given_lengths = options[0]
        given_axes = options[1]
        norm = options[2]
        lengths, axes = _steps(x, integers(given_lengths), integers(given_axes), is_one_dimensional)
        spectrum = conjugate_like(cotangent, cotangent)
        for step in range(axes.size - 1):
            spectrum = along(spectrum, lengths[step], axes[step], norm)
        _scale(spectrum, axes[-1], 1, (lengths[-1] + 1) // 2, 0.5)
        return conjugate_like(to_real(spectrum, lengths[-1], axes[-1], norm), x)

    return transpose


@cache
def of_real_output(along: Any, from_real: Any, is_one_dimensional: bool) -> Any:
    @jit
    def transpose(cotangent: Any, x: Any, options: Any, hints: Any) -> Any:
        given_lengths = options[0]
        given_axes = options[1]
        norm = options[2]
        lengths, axes = _steps(x, integers(given_lengths), integers(given_axes), is_one_dimensional)
        length = cotangent.shape[axes[-1]]
        spectrum = from_real(conjugate_like(cotangent, cotangent), length, axes[-1], norm)
        _scale(spectrum, axes[-1], 1, (length + 1) // 2, 2.0)
        for step in range(axes.size - 2, -1, -1):
            spectrum = along(spectrum, lengths[step], axes[step], norm)
        return conjugate_like(spectrum, x)

    return transpose


@cache
def of_trigonometric_transform(along: Any, is_sine: bool, is_inverse: bool, is_one_dimensional: bool) -> Any:
    """Types 2 and 3 are each other's transposes, and 1 and 4 their own, but for the weights of the ends.

    An orthogonalised transform has evened those out. An inverse is the transposed type with another factor.
    """

    @jit
    def transpose(cotangent: Any, x: Any, options: Any, hints: Any) -> Any:
        type = options[0]
        given_lengths = options[1]
        given_axes = options[2]
        norm = options[3]
        (is_orthogonal,) = hints
        lengths, axes = _steps(x, integers(given_lengths), integers(given_axes), is_one_dimensional)
        partner = 5 - type if type == 2 or type == 3 else type
        computed = partner if is_inverse else type
        values = conjugate_like(cotangent, cotangent)
        for step in range(axes.size):
            axis, length = axes[step], lengths[step]
            end = length - 1 if is_sine else 0
            has_two_ends = computed == 1 and not is_sine and not is_orthogonal
            if has_two_ends:
                _scale(values, axis, 1, length - 1, 0.5)
            if computed == 2 and not is_orthogonal:
                _scale(values, axis, end, end + 1, 2.0)
            values = along(values, partner, length, axis, norm, orthogonalize=is_orthogonal)
            if has_two_ends:
                _scale(values, axis, 1, length - 1, 2.0)
            if computed == 3 and not is_orthogonal:
                _scale(values, axis, end, end + 1, 0.5)
        return conjugate_like(values, x)

    return transpose


@cache
def by_calling(function: Any) -> Any:
    """Where the transpose is a function with the same options."""
    return jit(lambda cotangent, x, options, hints: function(cotangent, *options))
