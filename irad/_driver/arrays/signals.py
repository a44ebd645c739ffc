"""SciPy's filters and splines."""

import math
from typing import Any

import numpy as np

from ..calls import follow
from ..run import Run
from ..tape.places import Array
from .equivalents import evaluate, relabelled
from .indexing import store
from .screening import numeric

_LONGEST_BY_MATRIX = 4096


def _along_axis(run: Run, x: Array, axis: int, apply: Any) -> Any:
    """For a function that is linear in `x` and acts along one axis. Its transpose is read off its matrix."""
    length = x.shape[axis]
    if length > _LONGEST_BY_MATRIX:
        return NotImplemented

    def pull(cotangent: Array) -> Any:
        return np.moveaxis(np.moveaxis(cotangent, axis, -1) @ apply(np.eye(length), 0).conj(), -1, axis)

    return run.link(apply(x, axis), [(x, lambda tangent: apply(tangent, axis), pull)])


@numeric("scipy.fft:dct idct dst idst", "scipy.fftpack:dct idct dst idst")
def _transform(run: Run, function: Any, x: Any, type: int = 2, n: Any = None, axis: int = -1, **options: Any) -> Any:
    options.pop("overwrite_x", None)
    return _along_axis(run, follow(np.asarray)(x), axis, lambda x, axis: function(x, type, n, axis, **options))


@numeric("scipy.signal:lfilter")
def _filter(run: Run, function: Any, b: Any, a: Any, x: Any, axis: int = -1, zi: None = None) -> Any:
    """From a * y = b * x follows dy = (b * dx + db * x - da * y) / a, where * convolves."""
    if zi is not None:
        return NotImplemented
    b, a, x = (follow(np.atleast_1d)(each) for each in (b, a, x))
    y = function(b, a, x, axis)
    numerator, denominator = np.array(b), np.array(a)

    def transposed(cotangent: Array, numerator: Any) -> Any:
        return np.flip(function(np.conj(numerator), denominator.conj(), np.flip(cotangent, axis), axis), axis)

    def along_coefficients(coefficients: Array, signal: Array) -> tuple[Any, Any, Any]:
        def pull(cotangent: Array) -> Array:
            back, given = (np.moveaxis(each, axis, 0) for each in (transposed(cotangent, [1]), signal))
            return np.array([np.vdot(given[: max(len(given) - lag, 0)], back[lag:]) for lag in range(count)])

        count = len(coefficients)
        return coefficients, lambda tangent: function(tangent, denominator, signal, axis), pull

    maps = [(x, lambda tangent: function(numerator, denominator, tangent, axis), lambda c: transposed(c, numerator))]
    maps += [along_coefficients(b, run.tape.keep(x))] if run.memory.place(b) else []
    maps += [along_coefficients(a, -y)] if run.memory.place(a) else []
    return run.link(y, maps)


@numeric("scipy.interpolate._ppoly:evaluate")
def _evaluate_pieces(run: Run, function: Any, c: Array, knots: Array, x: Array, order: int, *rest: Any) -> Any:
    """What `CubicSpline` and the other piecewise polynomials call. Its last argument is the output."""
    *options, out = rest
    result = np.empty_like(out)
    function(c, knots, x, order, *options, result)
    return store(run, out, ..., relabelled(run, function, result, evaluate(_pieces, c, knots, x, order)))


def _pieces(c: Array, knots: Array, x: Array, order: int) -> Any:
    piece = np.clip(np.searchsorted(knots, x, "right") - 1, 0, len(knots) - 2)
    offset, total = (x - knots[piece])[:, None], np.zeros((len(x), c.shape[2]))
    for power in range(len(c) - 1, order - 1, -1):
        total = total * offset + math.perm(power, order) * c[len(c) - 1 - power, piece]
    return total
