"""`scipy.ndimage`. Its many functions end in a few routines, which filter or interpolate."""

from typing import Any

import numpy as np

from ..arrays.equivalents import constant, formula_writing
from ..arrays.indexing import store
from ..arrays.screening import numeric
from ..run import Run
from ..tape.places import Array
from .signals import linear_along
from .splines import basis, tensor_product
from .windows import correlated, extended, shifts

_ROUTINES = "scipy.ndimage._nd_image:"
_NEAREST, _WRAP, _REFLECT, _MIRROR, _CONSTANT, _GRID_WRAP, _GRID_CONSTANT = range(7)
_PADDING = ("edge", "wrap", "symmetric", "reflect", "constant", "wrap", "constant")
"""What `np.pad` calls each of those modes."""


def _around(image: Array, shape: Any, mode: int, fill: Any, origins: Any) -> Array:
    before = np.floor_divide(shape, 2) + origins
    return extended(image, np.transpose([before, np.subtract(shape, 1) - before]).tolist(), _PADDING[mode], fill)


def _along(line: Any, image: Array, axis: int, origin: int) -> tuple[Array, list[int]]:
    """A window of one dimension and its origin, as those of the image's rank."""
    is_axis = np.arange(image.ndim) == axis % image.ndim
    return np.reshape(line, np.where(is_axis, -1, 1)), (is_axis * origin).tolist()


@formula_writing(2, _ROUTINES + "correlate")
def _correlate(image: Array, weights: Array, mode: int, fill: Any, origins: Any) -> Any:
    return correlated(_around(image, weights.shape, mode, fill, origins), weights)


@formula_writing(3, _ROUTINES + "correlate1d")
def _correlate_along(image: Array, weights: Array, axis: int, mode: int, fill: Any, origin: int) -> Any:
    weights, origins = _along(weights, image, axis, origin)
    return _correlate(image, weights, mode, fill, origins)


@formula_writing(3, _ROUTINES + "uniform_filter1d")
def _average_along(image: Array, size: int, axis: int, mode: int, fill: Any, origin: int) -> Any:
    return _correlate_along(image, np.full(size, 1 / size), axis, mode, fill, origin)


def _selected(result: Array, image: Array, footprint: Array, mode: int, fill: Any, origins: Any) -> Any:
    """A filter by rank picks an entry of its window. Ties split equally."""
    total, count = np.zeros(result.shape), np.zeros(result.shape, int)
    for _, shifted in shifts(_around(image, footprint.shape, mode, fill, origins), footprint):
        is_picked = constant(shifted) == result
        total, count = total + np.where(is_picked, shifted, 0), count + is_picked
    return total / count


@formula_writing(3, _ROUTINES + "rank_filter", takes_result=True)
def _ranked(result: Array, image: Array, rank: int, footprint: Array, mode: int, fill: Any, origins: Any) -> Any:
    return _selected(result, image, footprint, mode, fill, origins)


@formula_writing(3, "scipy.ndimage._rank_filter_1d:rank_filter", takes_result=True)
def _ranked_line(result: Array, line: Array, rank: int, size: int, mode: int, fill: Any, origin: int) -> Any:
    return _selected(result, line, np.ones(size), mode, fill, origin)


@formula_writing(3, _ROUTINES + "min_or_max_filter", takes_result=True)
def _extreme(
    result: Array, image: Array, footprint: Array, structure: Any, mode: int, fill: Any, origins: Any, is_least: bool
) -> Any:
    return _selected(result, image, footprint, mode, fill, origins) if structure is None else None


@formula_writing(3, _ROUTINES + "min_or_max_filter1d", takes_result=True)
def _extreme_along(
    result: Array, image: Array, size: int, axis: int, mode: int, fill: Any, origin: int, is_least: bool
) -> Any:
    footprint, origins = _along(np.ones(size), image, axis, origin)
    return _selected(result, image, footprint, mode, fill, origins)


@numeric(_ROUTINES + "spline_filter1d")
def _prefilter(run: Run, function: Any, image: Array, order: int, axis: int, out: Array, mode: int) -> Any:
    def apply(values: Array, axis: int) -> Array:
        filtered = np.empty(values.shape, out.dtype)
        function(values, order, axis % values.ndim, filtered, mode)
        return filtered

    result = linear_along(run, image, axis, apply)
    return result if result is NotImplemented else store(run, out, ..., result)


@formula_writing(5, _ROUTINES + "geometric_transform", takes_result=True)
def _transformed(
    result: Array,
    image: Array,
    mapping: Any,
    points: Any,
    matrix: Any,
    offset: Any,
    order: int,
    mode: int,
    fill: Any,
    margin: int,
    *for_mapping: Any,
) -> Any:
    if mapping is not None:
        return None
    if points is None:
        points = matrix @ np.indices(result.shape).reshape(result.ndim, -1) + offset[:, None]
    return _sampled(image, [axis + margin for axis in points], order, mode, fill)


@formula_writing(3, _ROUTINES + "zoom_shift", takes_result=True)
def _zoomed(
    result: Array, image: Array, zoom: Any, shift: Any, order: int, mode: int, fill: Any, margin: int, by_cells: bool
) -> Any:
    half, points = 0.5 if by_cells else 0.0, []
    for axis, indices in enumerate(np.ix_(*map(np.arange, result.shape))):
        steps = indices + half + (0 if shift is None else shift[axis])
        points.append(steps * (1 if zoom is None else zoom[axis]) - half + margin)
    return _sampled(image, points, order, mode, fill)


def _sampled(coefficients: Array, points: list[Array], order: int, mode: int, fill: Any) -> Any:
    """The spline with a knot for each entry. `points` has the coordinates along each axis."""
    axes = list(zip(points, coefficients.shape, strict=True))
    if mode == _GRID_CONSTANT:
        coefficients = extended(coefficients, [(0, 1)] * coefficients.ndim, "constant", fill)
    total = tensor_product(coefficients[..., None], [_taps(x, length, order, mode) for x, length in axes])[..., 0]
    for x, length in axes if mode == _CONSTANT else ():
        total = np.where((constant(x) < 0) | (constant(x) > length - 1), fill, total)
    return total


def _taps(x: Array, length: int, order: int, mode: int) -> list[tuple[Array, Any]]:
    """The entries of one axis that count at each point, with their weights."""
    if mode == _WRAP:
        x = np.where((constant(x) < 0) | (constant(x) > length - 1), x % max(length - 1, 1), x)
    x = x + (order + 1) / 2
    last = np.floor(x).astype(int)
    weights = basis(np.arange(-order, order + 2.0), order, x - last, order)
    return [(_entry(last - order + n, length, mode), weight) for n, weight in enumerate(weights)]


def _entry(index: Array, length: int, mode: int) -> Any:
    if mode == _NEAREST:
        return np.clip(index, 0, length - 1)
    if mode == _GRID_WRAP:
        return index % length
    if mode == _GRID_CONSTANT:
        return np.where((index < 0) | (index >= length), length, index)
    if mode == _REFLECT:
        return np.minimum(index % (2 * length), (-1 - index) % (2 * length))
    period = max(2 * length - 2, 1)
    return np.minimum(index % period, -index % period)
