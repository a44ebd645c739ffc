"""NumPy, `math` and SciPy between kernels."""

import cmath
import math
import types
import typing

import numpy as np
import pytest
import scipy.fft
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
import scipy.special
import scipy.stats
from driven import X, cases, check, function_of, weighed

import irad

NAMES = {
    "irad": irad,
    "np": np,
    "math": math,
    "cmath": cmath,
    "types": types,
    "typing": typing,
    "scipy": scipy,
    "sp": scipy.sparse,
    "sl": scipy.sparse.linalg,
}
PRELUDE = """
m, z, y = x.reshape(2, 3), x[:3] + 1j * x[3:], np.linspace(-1, 2, 6)
a = np.outer(x[:3], x[3:] ** 2) + np.diag(x[::2] + [2, 3, 5])
"""
SPARSE = "s = sp.coo_array((x + [4, 0, 4, 0, 4, 0], ([0, 0, 1, 2, 2, 0], [0, 2, 1, 0, 2, 2])), shape=(3, 3))\n"

UNARY = (
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arctan arcsinh square reciprocal "
    "negative positive abs fabs deg2rad rad2deg sinc i0 cumsum cumprod sort flip diff gradient sum prod mean var "
    "std max min ptp median nansum nanmean nanmax nanstd average trapezoid unique nan_to_num unwrap ediff1d diag "
    "vander poly"
)
BINARY = "add subtract multiply divide power float_power hypot arctan2 maximum minimum fmax logaddexp logaddexp2 fmod "
BINARY += "remainder copysign dot vdot inner outer kron cross convolve correlate polyval polymul append cov"

EXPRESSIONS = [
    *(f"np.{name}(x)" for name in UNARY.split()),
    *(f"np.{name}(x[:3], x[3:])" for name in BINARY.split()),
    *(f"np.{name}(z)" for name in ["sqrt", "exp", "log", "sin", "tanh", "abs", "angle", "conj", "arctan", "arccos"]),
    *(f"[math.{name}(x[0]), math.{name}(float(x[2]))]" for name in ["sqrt", "asin", "atanh", "log", "erf", "lgamma"]),
    *(f"np.fft.{name}(m)" for name in ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fft2", "rfftn", "fftshift"]),
    *"""
    x ** 2 + 2 ** x - 1 / x + x % 0.4 + x // 0.3 * x
    (-m) ** 3 * m[0] / m[:, :1] + x[0]
    z ** 2.5 + z ** z + x[0] ** z + z.real * z.imag
    [complex(x[0], x[1]) * z[0].conjugate(), z[1].imag, abs(z[2]), cmath.exp(z[0]), cmath.phase(z[1])]
    [math.hypot(*x), math.log(x[0], x[1]), math.fsum(x), math.prod(x), math.dist(x[:3], x[3:]), math.gamma(x[0])]
    [divmod(x[1], x[0])[1], pow(x[0], 3), math.atan2(x[0], 2), math.degrees(x[1]), math.modf(x[3])[0]]
    [sum(x), max(x), min(x[0], x[1]), sorted(x)[2], x.item(3), x.tolist()[4], m.item((1, 1)), x[0].item()]
    np.clip(x, 0.4, x[5] + 0.1) + x.clip(max=1.0)
    np.where(x > 0.6, np.sqrt(x - 0.6), x * x)
    np.select([x < 0.4, x < 1], [x, x * x], 3.0) + np.piecewise(x, [x < 0.6], [np.sin, np.cos])
    np.divide(y, x, out=np.zeros(6), where=x > 0.6)
    x[[0, 0, 5, -2]] * x[x > 0.6][0] + m[[0, 1], [2, 2]].sum()
    np.concatenate([m.T.ravel(), m.flatten("F"), [x[0], 2.0], m.T.reshape(-1)])
    np.stack([x, y]) @ np.vstack([x, y]).T + np.block([[x[0], 1], [2, x[1]]])
    np.array([[x[0], 1], x[:2], (2, x[3] ** 2)])
    np.tile(x, 2) + np.repeat(x, 2) + np.roll(np.pad(x, 3, "reflect"), 2) + np.pad(x, 3, constant_values=x[0])
    np.take(x, [1, 1, 4]) + np.delete(x, [0, 1, 2]) + np.insert(x[:2], 1, x[5]) + np.compress([1, 0, 1, 1], x)
    np.take_along_axis(m, np.argsort(m), 1) + np.partition(m, 1) + np.choose([0, 1, 0], m)
    np.tril(a) + np.triu(a, 1).T + np.trace(a) + a.diagonal() + np.rot90(a)
    np.broadcast_to(x, (2, 6)) ** 2
    np.lib.stride_tricks.sliding_window_view(x, 3)[::-1] ** 2
    np.meshgrid(x[:2], x[2:])[0] * np.meshgrid(x[:2], x[2:], copy=False)[1]
    x.view(complex) * z.view(float)[:3]
    np.linspace(x[0], x[3], 5) + np.geomspace(x[1], 3, 5) + np.full(5, x[2]) + np.arange(x[0], 3.2, x[4])
    m.sum(0) + m.max(1, keepdims=True) + m.prod(axis=(0,)) + m.std(1, ddof=1)[0]
    m.cumsum(1) + np.sum(m, where=m > 0.6)
    np.maximum.accumulate(x) + np.logaddexp.reduce(x) + np.add.reduceat(x, [0, 2]).prod() + np.subtract.outer(x, y)[0]
    np.percentile(x, [10, 45]) + np.average(x, weights=x[::-1]) + np.corrcoef(m)[0]
    np.bincount([0, 2, 2, 1, 0, 0], x) + np.histogram(y, 3, weights=x)[0]
    np.interp([0.1, 0.8, 2.0, 9.0], np.cumsum(x), x ** 2) + np.interp(x[:4], y, y ** 2)
    np.convolve(x, x[:4], "same") + np.correlate(x[:2], x, "same") + np.convolve(x[:3], y, "valid")[0]
    np.correlate(z, z[:2], "full")
    (m @ a @ m.T) + m.dot(x[:3]) + x[:2] @ m[:, :2] + np.tensordot(m, m, 2)
    np.stack([a, a.T]) @ z + z @ np.stack([a, 1j * a])
    np.einsum("ij,kj->ik", m, m) + np.einsum("ii", a) + np.einsum("...j,j", m, z) + np.einsum("i,j,j->", x, x, y)
    np.einsum("ij,ij->j", m[:1], m) + np.einsum("ii,i->i", a, z)
    [np.linalg.norm(x), np.linalg.norm(z), np.linalg.norm(m, 1), *np.linalg.norm(m, axis=0)]
    np.linalg.solve(a, m.T) + np.linalg.inv(a)[:, :2] + np.linalg.solve(a + 1j, z)[:, None]
    np.linalg.matrix_power(a, 3) + np.linalg.multi_dot([a, a, a]) + scipy.linalg.expm(a / 5)
    scipy.linalg.solve(a, x[:3]) + scipy.linalg.solve_triangular(a, x[3:], lower=True, trans=1)
    scipy.linalg.lu_solve(scipy.linalg.lu_factor(a[::-1]), x[:3])
    scipy.linalg.solve_banded((1, 1), a + [[0], [5], [0]], x[3:])
    np.fft.fft(x, 4, norm="ortho") + np.fft.ifft(z, 8)[:4] + np.fft.rfft(x, 7) + np.fft.irfft(z, 7, norm="forward")[:4]
    np.fft.irfft(np.fft.rfft(m, axis=0) * 1j, 2, axis=0) + np.fft.irfft(z, 3)
    scipy.fft.irfft(scipy.fft.rfft(x, workers=1) ** 2) + scipy.fft.dct(x, norm="ortho") + scipy.fft.fftn(m).ravel()
    scipy.special.erf(x) + scipy.special.gammaln(x) + scipy.special.logsumexp(x) + scipy.special.softmax(x)
    scipy.stats.norm.logpdf(y, x[0], x[1]) + scipy.integrate.cumulative_trapezoid(x, x ** 2, initial=0)
    np.polynomial.Polynomial(x[:3])(x) + np.polynomial.chebyshev.chebval(y, x)
    np.random.default_rng(1).normal(x, x[0]) + np.random.RandomState(2).uniform(0, x)
    np.vectorize(lambda t, u: math.sin(t) if t > 0.6 else t * u)(m, x[:3])
    scipy.signal.lfilter(x[:2], [1 + x[2], x[3], 0.2], m) + scipy.signal.fftconvolve(x, x[:2], "same")[:3]
    scipy.interpolate.CubicSpline(np.cumsum(x), x ** 2)(x + 1) + scipy.interpolate.interp1d(y, x)(x)
    scipy.interpolate.PchipInterpolator(y, x)(x, 1)
    np.apply_along_axis(lambda row: row[0] * row[1], 1, m)
    np.vectorize(lambda t, k: t * t * k[0], excluded=["k"])(x, k=x) + np.frompyfunc(math.sin, 1, 1)(x).astype(float)
    (m.astype(object) ** 2).sum(0).astype(float) + np.array([x[0], None, x[1]], object)[::2].astype(float).prod()
    np.einsum(m, [0, 1], m, [2, 1]) + np.einsum(m, [..., 1], x[:3], [1], [...]) + np.vecdot(m.T, m.T ** 2, axis=0)
    [np.sum(x, initial=x[0]), np.prod(x, initial=2), np.divide.reduce(x), *np.subtract.accumulate(x)]
    np.sign(z) + np.arcsinh(z) + np.exp.__call__(z) + x[0].reshape(1) + x[1].squeeze()
    np.linalg.solve(np.stack([a, a.T]), x[:3])
    np.random.default_rng(1).permutation(x) + np.random.RandomState(2).choice(x, 6)
    np.random.default_rng(3).gamma(2, x)
    np.random.default_rng(1).multivariate_normal(x[:2], np.eye(2)) + np.ma.masked_invalid(x).std()
    x * (2 if np.iterable(x[0]) else 3) + typing.cast(object, types.SimpleNamespace(y=x[1])).y
    np.ma.masked_less(x, 0.5).mean() + np.asarray(np.asmatrix(a) * np.asmatrix(a))
    """.strip().splitlines(),
]
SPARSE_EXPRESSIONS = """
    s @ x[:3] + x[3:] @ s.tocsr() + s.tocsc().T @ z + s.todia() @ x[:3] + s.tobsr() @ y[:3]
    s.tocsr() @ a + a @ s.tocsc() + sp.csr_matrix(s) * a + sp.csr_array(np.eye(3)) @ a
    (s @ s.T + 2 * s - s.T / x[0]).toarray() + s.multiply(s.T).toarray() + (s + a)
    s.tocsr()[1:, ::2].toarray().ravel() + s.tocsr()[0, 2] + s.tocsr()[[0, 2]].sum() + s.diagonal().sum()
    s.sum(axis=0) + s.tocsr().sum(axis=1) + s.mean() + s.tocsr()[[0, 2], [2, 2]].sum()
    sp.kron(s, sp.eye_array(2)).toarray() + sp.block_array([[s, None], [s.T, s]]).toarray()
    sp.block_diag([s, s]).toarray()
    sp.vstack([s.tocsr(), s.tocsr()]) @ x[:3] + sp.hstack([s.tocsr(), s.tocsr()]).T @ x[:3]
    sp.csr_array(a) @ y[:3] + sp.diags_array([x[:2], x[3:]], offsets=[1, 0]) @ y[:3]
    sl.spsolve(s.tocsr(), x[:3]) + sl.spsolve(sp.csc_array(np.eye(3) + 1), x[3:]) + sl.spsolve(s.tocsc() * 1j, z)
    sl.splu(s.tocsc()).solve(a, "T") + sl.factorized(s.tocsc())(y[:3])
    sl.splu(sp.csc_array(np.eye(3) + 1)).solve(x[:3])
    irad.spsolve(x + 1, np.array([0, 2, 1, 0, 2, 2]), np.array([0, 2, 3, 6]), x[3:])
    sl.cg((s @ s.T).tocsr(), x[:3], rtol=1e-13)[0] + sl.gmres(s, x[3:], rtol=1e-13)[0]
""".strip().splitlines()
COMPILED = """
    scipy.special.expit(x) + scipy.special.jv(1.5, x) + scipy.special.xlogy(x, x[::-1])
    [np.linalg.det(a), np.linalg.slogdet(a)[1]]
    np.linalg.cholesky(a) + scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), x[:3])
    np.linalg.eigh(a)[1] * np.linalg.eigvalsh(a, "U")
    np.linalg.svd(m, full_matrices=False)[2] + np.linalg.qr(m.T)[0].T + np.linalg.norm(m, 2)
    np.linalg.lstsq(m.T, x[:3] ** 2)[0] + np.linalg.pinv(m)[0] + np.polyfit(x, y, 1)
    np.linalg.eigvals(a)
    np.linalg.eig(a)[1]
""".strip().splitlines()


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:the matrix subclass")
@pytest.mark.parametrize("expression", EXPRESSIONS, ids=str.strip)
def test_expression(expression):
    check(function_of(expression, PRELUDE, NAMES))


@pytest.mark.parametrize("expression", SPARSE_EXPRESSIONS, ids=str.strip)
def test_sparse_expression(expression):
    check(function_of(expression, PRELUDE + SPARSE, NAMES))


@pytest.mark.long
@pytest.mark.parametrize("expression", COMPILED, ids=str.strip)
def test_expression_with_compiled_rules(expression):
    check(function_of(expression, PRELUDE, NAMES))


def writes_slices_that_overlap(x):
    u = np.zeros(8)
    u[1:7] = x
    u[1:] += u[:-1] ** 2
    u[::-1] = u
    u[2] *= x[0]
    return u


def writes_one_entry_twice(x):
    u = np.ones((2, 3))
    u[[0, 1, 0], [1, 1, 1]] = x[:3]
    u[u > 0.9] = x[5]
    np.add.at(u, ([1, 1], [0, 0]), x[3:5])
    return u


def writes_constants_over_data(x):
    u = x * x
    first = u.sum()
    u[:3] = 0
    u.fill(2.0)
    u[0] = x[1]
    return u * first


def writes_by_functions(x):
    u, v = np.empty(6), np.zeros((3, 3))
    np.multiply(x, x, out=u)
    np.exp(u, u)
    np.fill_diagonal(v, x[:3])
    np.putmask(u, x > 1, x)
    np.copyto(v[0], x[3:], where=[False, True, True])
    u.put([0], x[4])
    v.flat[5] = x[0]
    u.sort()
    return np.append(u, v)


def writes_parts_and_fields(x):
    z, points = np.zeros(3, complex), np.zeros(3, [("id", int), ("at", float), ("speed", float)])
    z.real, z.imag = x[:3], x[3:]
    points["at"] = x[:3]
    points[2] = 7, x[0] * x[1], x[5]
    points[1]["speed"] = x[4] * points[0]["at"]
    return z * points["at"] + points.copy()[[1, 2, 0]]["speed"]


def writes_rows_of_records(x):
    kind = [("mass", float), ("id", int), ("at", float, 2)]
    bodies = np.array([(x[0], 1, x[1:3]), (2.0, 2, (x[3], 1))] * 2, kind).reshape(2, 2)
    bodies[0, 1] = x[4] ** 2, 3, x[:2]
    bodies[1] = [(x[5], 4, x[2]), bodies[0, 0]]
    more = np.sort(np.concatenate([bodies.ravel(), bodies[0, 1:]]), order="mass")
    return more["mass"][:, None] * more["at"]


def writes_attributes_of_records(x):
    table = np.zeros(2, [("u", float), ("v", float)]).view(np.recarray)
    table[0].u = x[0]
    table[1] = x[1]
    return table.u * table[1].v


def writes_arrays_of_objects(x):
    table, u = np.empty((6, 2), object), np.zeros(6)
    table[:, 0], table[:, 1] = x, "name"
    table[2, 0] = x[0] * x[1]
    u[:] = table[:, 0] * table[::-1, 0]
    return u


def writes_by_other_ufuncs_and_shuffles(x):
    u = np.full(3, 0.6)
    np.multiply.at(u, [0, 0, 1], x[:3])
    np.maximum.at(u, [2, 2, 0], x[3:])
    np.random.default_rng(0).shuffle(u)
    return u


def writes_a_large_constant_after_use(x):
    weights, total = np.linspace(0, 1, 600).reshape(100, 6), 0
    order = np.arange(600) % 6
    for step in range(3):
        total = total + (weights * x).sum(0) + x[order][:6] ** 2
        weights[step::2] += 1
        np.random.default_rng(step).shuffle(weights)
        order[:] = np.roll(order, 1)
    return total


def writes_lists_and_dicts_of_entries(x):
    lists, table = scipy.sparse.lil_array((3, 3)), scipy.sparse.dok_array((3, 3))
    for row in range(3):
        lists[row, row] = table[row, 2] = x[row] + 1
        lists[row, 0] += x[3 + row]
    lists[0, 1:] = x[4:] ** 2
    return scipy.sparse.linalg.spsolve(lists.tocsr(), table @ x[:3]) + lists[1:, :].toarray()[0]


def writes_its_argument(x):
    x = np.asarray(x).copy()
    x.shape = 2, 3
    x **= 2
    x /= x.sum()
    return x


@cases(globals(), "writes_")
def test_writes(f):
    check(weighed(f))


def test_zero_times_an_infinite_slope_is_zero():
    def f(x):
        unused = np.array([[np.inf, 1.0], [1.0, 2.0]]) @ x
        return np.sqrt(x)[1] + unused[1] + abs(x[0]) + np.linalg.norm(x[:1]) + x[0] ** 0

    with np.errstate(invalid="ignore"):
        assert irad.grad(irad.driver(f))(np.array([0.0, 4.0])).tolist() == [1, 2.25]


def test_ties_are_split():
    def f(x):
        return max(x[0], x[1]) + 10 * np.minimum(x[0], x[1]) + 100 * x.max()

    assert irad.grad(irad.driver(f))(np.ones(2)).tolist() == [55.5, 55.5]


def test_single_precision_and_complex_inputs():
    gradient = irad.grad(irad.driver(lambda x: (x**2).sum()))(X.astype(np.float32))
    assert gradient.dtype == np.float32
    np.testing.assert_allclose(gradient, 2 * X, rtol=1e-6)
    assert irad.grad(irad.driver(lambda z: (z * z).real))(1 + 2j) == 2 - 4j
