"""Numba's list of supported NumPy functions and array methods, and of Python's that take collections."""

import numpy as np
import pytest

import irad

from .table import check, check_function, check_refused, each, gradient, groups, jitted

_rng = np.random.default_rng(2)
INPUTS = {
    "x": 0.37,
    "y": 1.72,
    "v": np.array([0.9, 0.2, 1.6, 0.55, 1.25]),
    "w": np.array([1.4, 0.75, 0.3, 1.9, 1.05]),
    "m": _rng.uniform(0.2, 1.8, (3, 4)),
    "s": _rng.uniform(0.2, 1.8, (3, 3)),
    "t": _rng.uniform(0.2, 1.8, (2, 2, 2)),
    "z": np.array([0.3 + 0.8j, -1.1 + 0.4j, 0.6 - 0.5j]),
}
CONSTANTS = {"GAPS": np.array([0, np.nan, 0, 0, np.nan]), "INDEX": np.array([3, 0, 3, 1, 1]), "GRID": np.arange(5.0)}


FEATURES = {
    "reductions": [*each("sum prod mean var std min max amin amax ptp cumsum cumprod", "np.{}(m)"), "np.sum(m, 1)"],
    "reduction methods": [*each("sum prod mean var std min max cumsum cumprod", "m.{}()"), "t.sum(axis=1)"],
    "nan reductions": each(
        "nansum nanprod nanmean nanvar nanstd nanmin nanmax nancumsum nancumprod nanmedian", "np.{}(v + GAPS)"
    ),
    "order statistics": [
        *("np.median(m)", "np.percentile(v, 100 * x)", "np.quantile(m, (0.0, 0.3, 1.0))"),
        *("np.nanpercentile(v + GAPS, 30)", "np.nanquantile(v + GAPS, x)"),
    ],
    "sorting": ["np.sort(v)", "np.sort(m)", "np.partition(v, 2)", "np.unique(v)", "v[np.argsort(w)]", "sorted(v)"],
    "sets": [*each("union1d setdiff1d setxor1d", "np.{}(v, w)"), "np.intersect1d(v, v[1:])"],
    "statistics": ["np.average(v, weights=w)", "np.cov(m)", "np.cov(v, w)", "np.corrcoef(m)", "np.corrcoef(v, w)"],
    "binning": ["np.bincount(INDEX, v)", "np.histogram(v, 3)[1]", "np.histogram(v, 3, (x, y))[1]"],
    "differences": ["np.diff(m)", "np.diff(v, 2)", "np.ediff1d(v, x)", "np.trapezoid(v, w)", "np.trapezoid(m, dx=x)"],
    "signals": ["np.convolve(v, w)", "np.correlate(v, w[:3], 'same')", "np.unwrap(5 * v)", "np.kaiser(5, y)"],
    "windows": [*each("bartlett blackman hamming hanning", "np.{}(5) * v"), "np.unwrap(v, period=x + 0.2)"],
    "interpolation": ["np.interp(3 * v - 1, GRID + x, w)", "np.interp(y, GRID, w)", "np.interp(v, GRID[:3], z)"],
    "products": ["np.outer(v, w)", "np.kron(s, v)", "np.cross(s[0], s)", "np.trace(m, 1)", "np.vander(v, 3)"],
    "creation": [
        *("np.array([x, y])", "np.array(((x, y), (y, 1.0)))", "np.full(2, x)", "np.full_like(v, x)", "np.asarray(x)"),
        *("np.zeros(2) + x", "np.ones(2) * x", "np.zeros_like(v) + x", "np.ones_like(v) * x", "np.eye(2) * x"),
        *("np.identity(2) * x", "np.tri(2) * x", "np.empty(0) * x", "np.empty_like(v[:0]) * x"),
    ],
    "ranges": [*each("linspace logspace geomspace", "np.{}(x, y, 4)"), "np.arange(x, y, x)", "np.linspace(x, y, 1)"],
    "copies": [
        *each("copy asarray ascontiguousarray asfortranarray asarray_chkfinite ravel transpose", "np.{}(m.T)"),
        *("m.copy()", "m.flatten()", "m.ravel()", "m.astype(np.complex128)", "v[:1].item()", "m.flat[5]"),
    ],
    "shapes": [
        *each("atleast_1d atleast_2d atleast_3d flip", "np.{}(v)"),
        *("np.reshape(m, (2, 6))", "m.reshape(-1)", "np.expand_dims(v, 0)", "np.swapaxes(t, 0, 2)"),
        *("np.moveaxis(t, 0, 2)", "t.transpose(1, 0, 2)", "np.resize(v, 7)", "v.view(np.float64)"),
    ],
    "strides": [
        *("np.broadcast_to(v, (2, 5)) * 1", "np.broadcast_arrays(s, v[:3])[1] * 1", "np.frombuffer(v) * 1"),
        *("np.lib.stride_tricks.sliding_window_view(v, 2) * 1", "np.lib.stride_tricks.as_strided(v, (2,), (16,)) * 1"),
    ],
    "rearranging": [*each("fliplr flipud rot90 tril triu diag diagflat", "np.{}(m)"), "np.diag(v, 1)", "np.roll(m, 2)"],
    "joining": each("concatenate stack hstack vstack dstack column_stack", "np.{}((v, w))")
    + ["np.row_stack((v, w))"] * hasattr(np, "row_stack"),  # gone in NumPy 2.5
    "splitting": [
        *("np.split(m, 3)[1]", "np.array_split(v, 2)[1]", "np.hsplit(m, 2)[1]", "np.vsplit(m, 3)[2]"),
        "np.dsplit(t, 2)[0]",
    ],
    "editing": [
        *("np.append(v, x)", "np.insert(v, 1, x)", "np.delete(v, 2)", "np.repeat(v, 2)", "v.repeat(INDEX)"),
        "np.trim_zeros(v * GRID)",
    ],
    "indexing": [
        *("v[INDEX]", "v[v > 1]", "m[::-1, 1:3]", "m[:, INDEX]", "v[None]", "np.take(v, INDEX)", "v.take(2)"),
        *("np.take_along_axis(v, INDEX, 0)", "np.extract(v > 1, w)"),
    ],
    "choosing": [
        *("np.where(v > 1, v, w)", "np.where(v > 1, x, w)", "np.select([v > 1, w > 1], [v, w], x)"),
        *("np.clip(v, x, 1.5)", "np.clip(v, w, None)", "v.clip(x, y)", "np.nan_to_num(v + GAPS, nan=x)"),
    ],
    "elementwise": ["np.round(v, 2) * w", "np.around(v) * w", "np.sinc(v)", "np.divmod(v, x, v * 0, w * 0)", "v % x"],
    "complex": [
        *each("real imag angle conj sum prod mean var std cumsum", "np.{}(z)"),
        *("z.real", "z.imag", "z.conj()", "z.conjugate()", "np.convolve(z, z)", "z.view(np.float64)"),
        *("np.linspace(z[0], z[1], 3)", "np.geomspace(z[0], z[2], 3)", "np.complex128(x)"),
    ],
    "positions": [
        *each("argmax argmin nanargmax nanargmin count_nonzero", "v[np.{}(w[:4])]"),
        *("v[np.searchsorted(GRID, x)]", "v[np.digitize(w, GRID)]", "v[np.flatnonzero(w > 1)]", "v[np.nonzero(w)]"),
        *("v * np.isclose(v, w)", "v * np.isin(v, w)", "x * np.allclose(v, w)", "v[np.argpartition(w, 2)]"),
    ],
    "iteration": [
        *("sum([e.item() ** 2 for e in np.nditer(m)])", "sum([e * i[0] for i, e in np.ndenumerate(m)])"),
        *("sum([a * b for a, b in zip(v, w)])", "sum([i * e for i, e in enumerate(v)])", "max(v)", "min(list(v))"),
        *("list(map(lambda e: e * e, v))[1]", "list(filter(lambda e: e > 1, v))[1]", "next(iter(v))"),
        "reduce(lambda a, b: a * b, v, 1.0)",
    ],
    "heaps": ["heapq.nlargest(2, list(v))[1]", "heapq.nsmallest(2, list(v))[1]"],
    "polynomials": [
        *each("polyadd polysub polymul polydiv", "poly.{}(v, w[:3])"),
        *("poly.polyval(v, w)", "poly.polyint(v)", "polyutils.trimseq(v)", "polyutils.as_series((v, w))[1]"),
        "poly.Polynomial(v).coef",
    ],
    "precision": ["np.float32(x)", "np.complex64(z[0]) * np.ones(1, np.float32)", "v.astype(np.float32)"],
    "roots": ["np.roots(z)", "np.roots(np.array([x, 3.0, y]))"],
}

STATEMENTS = {
    "v.sort(); s.fill(x); np.fill_diagonal(m, v[:3])": ["v", "s", "m"],
    "v[INDEX] = w; w[w > 1] = x; m[1:] = m[:-1]; m.flat[2] = y; m *= x; v **= y; w %= x": ["v", "w", "m"],
    "h = list(v); heapq.heapify(h); heapq.heappush(h, x); p = heapq.heappop(h)": [
        *("p", "heapq.heappushpop(h, y)", "heapq.heapreplace(h, x)", "h[0]")
    ],
}


@groups(FEATURES, quick=("reductions", "shapes", "indexing", "choosing"))
def test_features(expressions):
    check(expressions, INPUTS, namespace=CONSTANTS)


@pytest.mark.long
@pytest.mark.parametrize("statements", STATEMENTS)
def test_statements(statements):
    check(STATEMENTS[statements], INPUTS, before=statements, namespace=CONSTANTS)


def test_interpolation_on_its_knots():
    function = jitted(["np.interp(x, xp, fp)"], ["x", "xp", "fp"])
    knots, heights = np.array([0.0, 1.0, 3.0]), np.array([1.0, 3.0, 4.0])
    dx, dxp, dfp = irad.autodiff(
        irad.Reverse, function, *map(irad.Active, (knots.copy(), knots, heights)), seed=(np.ones(3),)
    )
    np.testing.assert_array_equal([dx, -dxp, dfp], [[1, 1.25, 0.25], [1, 1.25, 0.25], [1, 1, 1]])


@pytest.mark.long
def test_quantiles_at_the_ends():
    v = np.array([4.0, 1.0, np.nan, 2.0])
    for expression, q, slope in [("np.nanquantile(v, q)", 0.0, 2), ("np.nanpercentile(v, q)", 100.0, 0.04)]:
        dv, dq = gradient(expression, v=v, q=q)
        assert (list(dv), dq) == ([1, 0, 0, 0] if q else [0, 1, 0, 0], pytest.approx(slope))


@pytest.mark.long
def test_ties_share_one_unit():
    v = np.array([2.0, 1.0, 2.0, 1.0])
    for expression, total in [("np.nanmax(v)", 1), ("np.nanmin(v)", 1), ("np.median(v)", 1), ("np.ptp(v)", 0)]:
        (dv,) = gradient(expression, v=v)
        assert (dv.sum(), dv @ v) == (total, eval(expression))
    assert list(gradient("np.clip(v, 1.0, 3.0).sum()", v=v)[0]) == [1, 0.5, 1, 0.5]


@pytest.mark.long
def test_zeros_and_constant_data():
    assert not gradient("np.std(v) + np.nanstd(v)", v=np.ones(3))[0].any()
    check(
        ["np.prod(v)", "np.cumprod(v)", "np.vander(v)", "v ** 2", "np.power(v, 1.0)"], {"v": np.array([2.0, 0.0, 0.0])}
    )
    check(["np.linspace(x, y, 3)", "np.geomspace(x, y, 3)", "np.kaiser(3, x - y)"], {"x": 1.5, "y": 1.5})


@pytest.mark.long
def test_roots_with_a_zero_coefficient_or_a_multiple_root():
    check_function(jitted(["np.sort(np.roots(p))"], ["p"]), np.array([1.0, -3.0, 2.0, 0.0]))
    check_refused("np.roots(p)[0]", "multiple root", p=np.array([1.0, -2.0, 1.0]))


@pytest.mark.long
def test_a_dropped_coefficient_is_refused():
    with pytest.raises(irad.IradError, match="dropped a leading coefficient"):
        gradient("poly.polyval(2.0, poly.polymul(p, p))", p=np.array([1.0, 0.0]))


def test_the_bits_of_a_float_are_refused():
    check_refused("(v.view(np.int64) >> 1).view(np.float64)[0]", "bits of a float", v=np.ones(2))
