"""`scipy.interpolate`: piecewise polynomials, B-splines, and regular grids."""

import importlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays.equivalents import constant, evaluate, formula_for, formula_writing, relabelled
from ..arrays.indexing import store
from ..arrays.screening import numeric
from ..registry import handles, harmless
from ..run import Run
from ..tape.places import Array
from .sparse_solves import solved

_FORTRAN, _C = "scipy.interpolate._dfitpack:", "scipy.interpolate._fitpack:"  # SciPy 1.18 has FITPACK in C
_ZEROS, _CLAMPS = 1, 3  # what FITPACK does outside the knots


@formula_writing(5, "scipy.interpolate._ppoly:evaluate")
def _pieces(c: Array, knots: Array, x: Array, order: int, extrapolates: bool) -> Any:
    """What `CubicSpline` and the other piecewise polynomials call."""
    piece = np.clip(np.searchsorted(knots, x, "right") - 1, 0, len(knots) - 2)
    offset, total = (x - knots[piece])[:, None], np.zeros((len(x), c.shape[2]))
    for power in range(len(c) - 1, order - 1, -1):
        total = total * offset + math.perm(power, order) * c[len(c) - 1 - power, piece]
    return total


@formula_writing(5, "scipy.interpolate._ppoly:integrate")
def _integral(c: Array, knots: Array, start: Any, end: Any, extrapolates: bool) -> Any:
    c = np.concatenate([c / np.arange(len(c), 0, -1)[:, None, None], np.zeros_like(c[:1])])
    at_start, at_end = _pieces(_joined(c, knots), knots, np.array([start, end]), 0, extrapolates)
    return at_end - at_start


def _joined(c: Array, knots: Array) -> Array:
    """With the constant terms that make each piece start where the one before ends."""
    rises: Any = sum(row * np.diff(knots)[:, None] ** (len(c) - 1 - n) for n, row in enumerate(c[:-1]))
    return np.concatenate([c[:-1], [np.cumsum(np.concatenate([c[-1, :1], rises[:-1]]), 0)]])


@numeric("scipy.interpolate._ppoly:fix_continuity")
def _make_continuous(run: Run, function: Any, c: Array, knots: Array, order: int) -> Any:
    if order:
        return NotImplemented
    result = np.array(c)
    function(result, knots, order)
    return store(run, c, ..., relabelled(run, function, result, evaluate(_joined, c, knots)))


handles("scipy.interpolate._dierckx:find_interval")(harmless)


def basis(knots: Array, degree: int, x: Any, interval: Any, order: int = 0) -> list[Any]:
    """The B-splines that are not zero between knots `interval` and `interval + 1`, or a derivative of theirs."""
    values: list[Any] = [np.full(np.shape(x), float(order <= degree))]
    for level in range(1, degree + 1):
        lower, values = values, [0.0]
        for n, value in enumerate(lower):
            left, right = knots[interval + n + 1 - level], knots[interval + n + 1]
            falls, rises = (-level, level) if level > degree - order else (right - x, x - left)
            share = value / (right - left)
            values[-1:] = values[-1] + share * falls, share * rises
    return values


def _terms(knots: Array, degree: int, x: Array, order: int = 0) -> list[tuple[Array, Any]]:
    """The numbers of the coefficients that count at each point, with their weights."""
    interval = np.clip(np.searchsorted(knots, x, "right") - 1, degree, len(knots) - degree - 2)
    return [(interval - degree + n, value) for n, value in enumerate(basis(knots, degree, x, interval, order))]


@formula_for("scipy.interpolate._dierckx:evaluate_spline")
def _spline(knots: Array, c: Array, degree: int, x: Array, order: int, extrapolates: bool) -> Any:
    return sum(value[:, None] * c[index] for index, value in _terms(knots, degree, x, order))


@formula_for("scipy.interpolate._dierckx:evaluate_all_bspl")
def _all_splines(knots: Array, degree: int, x: Any, interval: int, order: int = 0) -> Any:
    return np.array(basis(knots, degree, x, interval, order))


@formula_writing(3, "scipy.interpolate._dierckx:_coloc", takes_result=True)
def _collocation(result: Array, x: Array, knots: Array, degree: int, offset: int = 0) -> Any:
    """The transpose of LAPACK's band storage, which starts as zeros."""
    bands, rows = np.zeros_like(result), np.arange(len(x)) + offset
    for columns, values in _terms(knots, degree, x):
        bands[columns, 2 * degree + rows - columns] = values
    return bands


@formula_for(_FORTRAN + "splder")
def _curve_derivative(knots: Array, c: Array, degree: int, x: Array, order: int, outside: int) -> Any:
    inside = np.clip(x, knots[degree], knots[-degree - 1])
    y = _spline(knots, np.asarray(c)[:, None], degree, inside if outside == _CLAMPS else x, order, True)[:, 0]
    return np.where(constant(inside) == constant(x), y, 0) if outside == _ZEROS else y, None


formula_for(_C + "splder")(lambda t, c, k, order, x, outside: _curve_derivative(t, c, k, x, order, outside))
formula_for(_FORTRAN + "splev", _C + "splev")(lambda t, c, k, x, outside: _curve_derivative(t, c, k, x, 0, outside))


def _through(x: Array, y: Array, degree: int) -> tuple[Array, Array]:
    """The knots and coefficients of FITPACK's spline through these points."""
    half = degree // 2
    inner = x[half + 1 : len(x) - half - 1] if degree % 2 else (x[half : -half - 1] + x[half + 1 : -half]) / 2
    knots = np.concatenate([np.repeat(x[:1], degree + 1), inner, np.repeat(x[-1:], degree + 1)])
    columns, values = (np.concatenate(each) for each in zip(*_terms(knots, degree, x), strict=True))
    rows = np.tile(np.arange(len(x)), degree + 1)
    matrix = importlib.import_module("scipy.sparse").coo_array((values, (rows, columns)), shape=(len(x), len(x)))
    return knots, solved(matrix, y)


@formula_for(_FORTRAN + "fpcurf0", "scipy.interpolate._fitpack2:_curfit", takes_result=True)
def _fitted_curve(result: Any, x: Array, y: Array, degree: int, s: Any = None, **options: Any) -> Any:
    """For `UnivariateSpline`. The knots of a smoothing spline come from a search."""
    if s != 0:
        return None
    knots, c = _through(x, y, degree)
    twins: list[Any] = [x, y, *[None] * (len(result) - 2)]
    twins[8:10] = knots, np.pad(c, (0, len(result[9]) - len(c)))
    return tuple(twins)


@formula_for("scipy.interpolate._fitpack_impl:splrep", takes_result=True)
def _represented(
    result: Any, x: Any, y: Any, w: Any, xb: Any, xe: Any, degree: int, task: int, s: Any, *options: Any
) -> Any:
    if s or (s is None and w is not None) or len(result) != 3:
        return None
    knots, c = _through(np.asarray(x), np.asarray(y), degree)
    return knots, np.pad(c, (0, len(knots) - len(c))), None


@formula_for(_FORTRAN + "regrid_smth", "scipy.interpolate._fitpack2:_regrid_smth")
def _fitted_surface(x: Array, y: Array, z: Array, *options: Any) -> Any:
    x_degree, y_degree, smoothing = options[4:7]
    if smoothing:
        return None
    x_knots, halfway = _through(x, z.reshape(len(x), len(y)), x_degree)
    y_knots, c = _through(y, halfway.T, y_degree)
    return None, x_knots, None, y_knots, c.T, None, None


def tensor_product(c: Array, axes: Sequence[list[tuple[Array, Any]]]) -> Any:
    """`c` has one more axis than there are `axes`."""
    total: Any = 0
    for terms in itertools.product(*axes):
        indices, weights = zip(*terms, strict=True)
        total = total + c[indices] * np.expand_dims(math.prod(weights), -1)
    return total


@formula_for(_FORTRAN + "pardeu", _C + "pardeu")
def _surface(tx: Array, ty: Array, c: Array, kx: int, ky: int, dx: int, dy: int, x: Array, y: Array) -> Any:
    """The parameters are FITPACK's: knots, coefficients, degrees, orders of derivatives, and points."""
    axes = [_terms(t, k, np.clip(at, t[k], t[-k - 1]), d) for t, k, at, d in ((tx, kx, x, dx), (ty, ky, y, dy))]
    return tensor_product(c.reshape(len(tx) - kx - 1, -1, 1), axes), None


@formula_for(_FORTRAN + "parder", _C + "parder")
def _on_grid(tx: Array, ty: Array, c: Array, kx: int, ky: int, dx: int, dy: int, x: Array, y: Array) -> Any:
    return _surface(tx, ty, c, kx, ky, dx, dy, *np.ix_(x, y))


formula_for(_FORTRAN + "bispeu", _C + "bispeu")(lambda tx, ty, c, kx, ky, x, y: _surface(tx, ty, c, kx, ky, 0, 0, x, y))
formula_for(_FORTRAN + "bispev", _C + "bispev")(lambda tx, ty, c, kx, ky, x, y: _on_grid(tx, ty, c, kx, ky, 0, 0, x, y))


@formula_for("scipy.interpolate._rgi_cython:find_indices", takes_result=True)
def _located(result: Any, grid: Sequence[Array], points: Array) -> Any:
    """The cell of each point, and how far it lies across that."""
    rows = zip(grid, result[0], points, strict=True)
    return None, np.array([(x - axis[cell]) / (axis[cell + 1] - axis[cell]) for axis, cell, x in rows])


@formula_writing(4, "scipy.interpolate._rgi_cython:evaluate_linear_2d")
def _bilinear(values: Array, cells: Array, shares: Array, grid: Any) -> Any:
    axes = [[(cell, 1 - share), (cell + 1, share)] for cell, share in zip(cells, shares, strict=True)]
    return tensor_product(values[..., None], axes)
