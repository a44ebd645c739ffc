"""The routines that SciPy and pandas have written in C."""

import math

import numpy as np
import pytest
import scipy.fft
import scipy.fftpack
import scipy.interpolate
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.spatial
import scipy.special
from driven import check, function_of

import irad

NAMES = {
    **{name: getattr(scipy, name) for name in ("fft", "fftpack", "linalg", "ndimage", "signal", "special")},
    "np": np,
    "math": math,
    "splines": scipy.interpolate,
    "distance": scipy.spatial.distance,
    "Rotation": scipy.spatial.transform.Rotation,
}
PRELUDE = """
m, y, knots = x.reshape(2, 3), np.linspace(-1, 2, 6), x.cumsum()
a = np.outer(x[:3], x[3:] ** 2) + np.diag(x[::2] + [2, 3, 5])
image = np.sin(3 * np.outer(x, x[::-1] ** 2 + y))
s, wave = a + a.T, image.ravel()
"""
MODES = ["nearest", "wrap", "reflect", "mirror", "constant", "grid-wrap", "grid-constant"]

EXPRESSIONS = [
    *(f"ndimage.correlate(image, image[:4, :3], mode='{mode}', cval=x[0], origin=(1, -1))" for mode in MODES),
    *(
        f"ndimage.map_coordinates(image, [9 * x - 4, 6 * x[::-1] - 1], order={order}, mode='{mode}', cval=x[0])"
        for mode in MODES
        for order in (1, 3)
    ),
    *"""
    ndimage.gaussian_filter(image, x[1]) + ndimage.uniform_filter(image, (2, 3)) + ndimage.laplace(image)
    ndimage.median_filter(image, 3) + ndimage.maximum_filter(image, (2, 3)) + signal.medfilt(x)
    ndimage.minimum_filter(image, footprint=np.eye(2)) + ndimage.convolve1d(image * 1j, x[:4], 0)
    ndimage.zoom(image, 1.5)[:6, :6] + ndimage.shift(image, x[0], order=2) + ndimage.rotate(image, 20, reshape=False)
    signal.convolve2d(image, m, "same", "symm") + signal.correlate2d(image, image[:2, :4], "same", "wrap")
    signal.convolve2d(m, image, "valid") + signal.correlate2d(m, image, "valid") + signal.correlate2d(m, m).sum()
    signal.convolve(image, m, "same", "direct") + signal.correlate(m, image, method="direct")[:6, :6]
    signal.filtfilt(*signal.butter(2, x[0]), wave) + signal.sosfiltfilt(signal.butter(3, x[1], output="sos"), wave)
    np.vstack(signal.lfilter(x[:3], [2, x[2]], image, 0, zi=image[:2]))
    signal.resample_poly(wave, 2, 3)[:18] + signal.decimate(wave, 2)
    fft.dctn(m, norm="ortho") + fft.idstn(m, 3, axes=1) + fftpack.fft(m) + fftpack.ifft2(m)
    splines.interp1d(y, x, "cubic")(x) + splines.make_interp_spline(knots, x, bc_type="natural")(y, 1)
    splines.splev(3 * x, splines.splrep(knots, x, k=2), 1, ext=1) + splines.UnivariateSpline(knots, x, s=0, ext=3)(y)
    splines.RectBivariateSpline(knots, y, image).ev(x, x)
    splines.RectBivariateSpline(y, y, image)(y * x[0], y * 0.9, dx=1)
    splines.RegularGridInterpolator((y, knots - 1), image)(m.T)
    splines.interpn((y, y, y), image[..., None] * x, m)
    splines.CubicSpline(knots, x).integrate(0, x[3]) + splines.CubicSpline(y, x).antiderivative()(x)
    splines.BarycentricInterpolator(y, x, rng=0)(x)
    linalg.solve(a, s, assume_a="sym") + linalg.solve(a, s, transposed=True)
    linalg.lu_solve(linalg.lu_factor(a[::-1]), s, 1)
    linalg.solveh_banded(m + [[0], [3]], x[:3]) + linalg.solveh_banded(m + [[3], [0]], x[:3], lower=True)
    linalg.solve_toeplitz((x[:3] + [3, 0, 0], x[3:]), y[:3])
    linalg.solve_sylvester(a, s * 1j, a) + linalg.solve_continuous_lyapunov(a, a * a) + linalg.sqrtm(a)
    linalg.solve_discrete_are(a / 9, m.T, s, m @ m.T) + linalg.solve_continuous_are(a, m.T, s, m @ m.T)
    distance.cdist(m, a, "cosine") + distance.pdist(a, "minkowski", p=3) + distance.cdist(m, m).sum()
    distance.squareform(distance.pdist(a)) + distance.squareform(s - np.diag(np.diag(s)))
    (Rotation.from_quat(x[:4]) * Rotation.from_rotvec(x[3:]).inv()).as_euler("zyx")
    special.eval_legendre([[0], [3]], x) + special.eval_chebyt(3, x) + special.eval_chebyu(2, x) + special.lambertw(x)
    special.eval_hermite(3, x) + special.eval_hermitenorm(4, x) + special.eval_genlaguerre(3, x[0], x)
    special.eval_laguerre(3, x)
    Rotation.from_euler("xyz", x[:3]).apply(x[3:])
    """.strip().splitlines(),
]
COMPILED = """
    linalg.eigh(s, m.T @ m + np.eye(3), subset_by_index=[1, 2])[1] * linalg.eigvalsh(a, lower=False)[:2]
    linalg.svd(m, full_matrices=False)[2] + linalg.qr(m.T, mode="economic")[0].T + linalg.pinv(m).T
    signal.detrend(wave) + signal.savgol_filter(wave, 5, 2)
    linalg.eig(a)[1] * linalg.eigvals(a)
""".strip().splitlines()
TABLES = """
    pd.Series(x, index=list("abcdef")).to_numpy() ** 2 + pd.Series(x).iloc[2] + pd.Series({"a": x[0], "b": 1})["a"]
    (np.exp(pd.Series(x)) * 2 + np.add(y, pd.Series(x ** 2, [5, 4, 3, 2, 1, 0]))).cumsum() + pd.Series(x).std()
    pd.Series(x).reindex([3, 1, 9]).fillna(0).sum() + pd.Series(x).shift(1).dropna().apply(math.sin)
    pd.DataFrame({"name": list("abcdef"), "u": x, "n": range(6)}).sort_values("u").values[:, 1].astype(float)
    pd.concat([pd.DataFrame(m), pd.DataFrame([{0: x[0], 1: 1.0, 2: x[1]}])]).T.iloc[1:, [0, 2]].mean()
    [row.u * row.v for row in pd.DataFrame({"u": x, "v": y}).itertuples()]
""".strip().splitlines()


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=str.strip)
def test_scipy_expression(expression):
    check(function_of(expression, PRELUDE, NAMES))


@pytest.mark.long
@pytest.mark.parametrize("expression", COMPILED, ids=str.strip)
def test_scipy_expression_with_compiled_rules(expression):
    check(function_of(expression, PRELUDE, NAMES))


@pytest.mark.parametrize("expression", TABLES, ids=str.strip)
def test_pandas_expression(expression):
    check(function_of(expression, PRELUDE, {**NAMES, "pd": pytest.importorskip("pandas")}))


@pytest.mark.parametrize("method", ["rolling(2, 1).mean()", "ewm(2).mean()", "astype(str).astype(float)"])
def test_what_pandas_computes_in_c_is_refused(method):
    with pytest.raises(irad.IradError):
        check(function_of(f"pd.Series(x).{method}", PRELUDE, {**NAMES, "pd": pytest.importorskip("pandas")}))


def test_constants_need_no_formula():
    def f(x):
        data = np.sin(np.arange(2000.0))
        used = x[0] * data  # so that the tape holds it
        return used.sum() + x[1] * scipy.ndimage.geometric_transform(data, lambda at: (at[0] / 2,), (3,)).sum()

    check(f)


@pytest.mark.parametrize(
    "expression",
    ["splines.UnivariateSpline(y, x, s=0.01)(y)", "distance.pdist(a, w=x[:3])", "np.random.default_rng(0).gamma(x)"],
)
def test_a_parameter_that_a_formula_lacks_is_refused(expression):
    with pytest.raises(irad.IradError):
        check(function_of(expression, PRELUDE, NAMES))
