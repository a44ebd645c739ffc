"""SciPy's special functions, reached in the three ways that Numba code reaches them."""

import ctypes
import subprocess
import sys

import llvmlite.binding as llvm
import mpmath
import pytest
from numba import njit, types

import irad
from irad._rules.library.special.cython_special import exports
from irad._rules.library.special.partials import HOLOMORPHIC, PARTIALS

from .table import check, jitted

# Arguments inside each function's domain, where (0.4, 1.3, 2.2, 0.6) will not do.
POINTS = {
    **dict.fromkeys(("gammaincinv", "gammainccinv", "chdtri", "stdtrit"), (2.5, 0.3)),
    **dict.fromkeys(("betainc", "betaincc", "betaincinv", "betainccinv"), (2.5, 0.7, 0.3)),
    **dict.fromkeys(("yn", "kn", "expn"), (2.0, 1.3)),
    **dict.fromkeys(("pdtr", "pdtrc"), (2.5, 1.3)),
    "ndtri_exp": (-0.7,),
    "binom": (4.3, 1.6),
}


def export(name, type=types.float64):
    return next(
        e
        for e in exports().values()
        if e.name == name and {e.result, *e.parameters} <= {type, types.float64} and e.result == type
    )


def by_ctypes(name):
    found = export(name)
    return ctypes.CFUNCTYPE(*[ctypes.c_double] * (1 + len(found.parameters)))(found.address)


def by_symbol(name):
    found = export(name)
    llvm.add_symbol(f"test_{name}", found.address)
    return types.ExternalFunction(f"test_{name}", found.result(*found.parameters))


def by_wrapper(name, type=types.float64):
    found = export(name, type)

    class Wrapper(types.WrapperAddressProtocol):
        def __wrapper_address__(self):
            return found.address

        def signature(self):
            return found.result(*found.parameters)

    return Wrapper()


def calls(names):
    """Arguments without a known partial are literals."""
    expressions = []
    for name in names:
        point = zip(POINTS.get(name, (0.4, 1.3, 2.2, 0.6)), PARTIALS[name], "abcd", strict=False)
        expressions.append(f"{name}({', '.join(f'{x} + {v}' if known else str(x) for x, known, v in point)})")
    return expressions


def check_table(names, reach, shift=0.0):
    check(calls(names), dict.fromkeys("abcd", shift), namespace={name: reach(name) for name in names})


def batches(names):
    names = list(names)
    return [pytest.param(names[n : n + 10], id=names[n], marks=pytest.mark.long) for n in range(0, len(names), 10)]


@pytest.mark.parametrize(
    "names",
    [["erf", "gammainc", "jv", "beta"], *batches(n for n in PARTIALS if n not in ("wofz", "hankel1", "hankel2"))],
)
def test_real(names):
    check_table(names, by_ctypes)


@pytest.mark.parametrize("names", batches(HOLOMORPHIC))
def test_complex(names):
    check_table(names, lambda name: by_wrapper(name, types.complex128), shift=0.2j)


@pytest.mark.parametrize("reach", [by_symbol, by_wrapper])
def test_without_ctypes(reach):
    check_table(["ndtri", "voigt_profile"], reach)


def _voigt(x, sigma, width):
    z = (x + 1j * width) / sigma / mpmath.sqrt(2)
    return (mpmath.exp(-z * z) * mpmath.erfc(-1j * z)).real / sigma / mpmath.sqrt(2 * mpmath.pi)


def _gamma_tail(a, x):
    """The incomplete gamma function up to a constant, by the smaller tail."""
    return mpmath.gammainc(a, 0, x, regularized=True) if x < a else -mpmath.gammainc(a, x, regularized=True)


def _beta(a, b, x):
    return mpmath.betainc(a, b, 0, x, regularized=True)


def _student(df, t):
    return -mpmath.sign(t) * _beta(df / 2, 0.5, df / (df + t * t)) / 2


HARD = {
    "gammainc": (_gamma_tail, [(1e-9, 0.5), (2.0, 3.5), (0.3, 1e-100), (5.0, 100.0), (150.0, 140.0), (900.0, 950.0)]),
    "betainc": (_beta, [(1e-8, 3.0, 0.1), (2.0, 3.0, 0.3), (0.4, 1.0, 0.9), (250.0, 300.0, 0.46), (2.0, 1e9, 1e-9)]),
    "stdtr": (_student, [(1.0, 0.01), (2.0, -1.5), (199.0, 5.0), (300.0, 9.0), (1e9, 2.0), (0.25, -1e100)]),
    "betaln": (lambda a, b: mpmath.log(abs(mpmath.beta(a, b))), [(1e15, 0.5), (2.0, 1e-12), (-3.5, 1e-9)]),
    "poch": (mpmath.rf, [(1e15, 0.5), (2.0, 1e-12), (-2.25, 0.5)]),
    "binom": (mpmath.binomial, [(1e15, 2.0), (4.0, 1e-12)]),
    "rel_entr": (lambda x, y: x * mpmath.log(x / y), [(1e-20, 1e305)]),
    "expi": (mpmath.ei, [(712.0,)]),
    "i0e": (lambda x: mpmath.besseli(0, x) * mpmath.exp(-abs(x)), [(24.0,), (26.0,), (-1e15,)]),
    "k1e": (lambda x: mpmath.besselk(1, x) * mpmath.exp(x), [(1e4,), (1e15,)]),
    "psi": (mpmath.digamma, [(1e-3,), (-2.5,), (-30.1,), (1e5,)]),
    "rgamma": (mpmath.rgamma, [(0.0,), (-3.0,), (-2.5,), (4.0,)]),
    "log_ndtr": (lambda x: mpmath.log(mpmath.ncdf(x)), [(-1e5,), (-40.0,), (0.0,), (7.0,)]),
    "erfcx": (lambda x: mpmath.exp(x * x) * mpmath.erfc(x), [(-9.0,), (7.9,), (8.1,), (1e5,)]),
    "dawsn": (lambda x: mpmath.sqrt(mpmath.pi) / 2 * mpmath.exp(-x * x) * mpmath.erfi(x), [(0.0,), (-9.0,), (1e4,)]),
    "expit": (lambda x: 1 / (1 + mpmath.exp(-x)), [(-50.0,), (50.0,)]),
    "j1": (mpmath.j1, [(0.0,), (-3.0,)]),
    "i1e": (lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), [(-2.0,), (900.0,), (-1e15,)]),
    "exprel": (lambda x: mpmath.hyp1f1(1, 2, x), [(0.0,), (1e-9,), (-30.0,), (709.0,)]),
    "voigt_profile": (
        _voigt,
        [(0.0, 1.0, 0.5), (2.0, 1e-4, 0.5), (13.0, 1.0, 0.0), (300.0, 1.0, 0.1), (2.0, 1e-9, 1.0)],
    ),
}


def _slope(exact, point, position):
    with mpmath.workdps(120):
        given = list(map(mpmath.mpf, point))
        step = (abs(given[position]) or 1) * mpmath.mpf(10) ** -25
        return float(
            mpmath.diff(lambda x: exact(*given[:position], x, *given[position + 1 :]), given[position], h=step)
        )


QUICK = ("gammainc", "i0e")


@pytest.mark.parametrize("name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.long) for n in HARD])
def test_digits_where_the_textbook_formula_fails(name):
    exact, points = HARD[name]
    parameters = "abc"[: len(points[0])]
    function = jitted([f"special({', '.join(parameters)})"], parameters, namespace={"special": by_ctypes(name)})
    for point in points:
        slopes = irad.autodiff(irad.Reverse, function, *map(irad.Active, point), seed=(1.0,))
        expected = [_slope(exact, point, position) for position in range(len(point))]
        assert slopes == pytest.approx(expected, rel=1e-10, abs=1e-60 * (0 in point)), point


def test_an_argument_without_a_partial_is_refused_only_when_active():
    jv = by_ctypes("jv")
    function = njit(lambda a, x: jv(a, x))
    irad.check_grad(function, 2.0, 1.5, wrt="x")
    with pytest.raises(irad.IradError, match=r"scipy.special.jv in its argument 1[\s\S]*jv\(a, x\)"):
        irad.grad(function, wrt="a")(2.0, 1.5)


def test_a_function_outside_the_table_is_refused():
    struve = by_ctypes("struve")
    with pytest.raises(irad.IradError, match="foreign function"):
        irad.grad(lambda x: struve(1.0, x))(1.5)


def test_importing_irad_adds_nothing_of_scipy():
    loaded = "{name for name in sys.modules if name.startswith('scipy')}"
    code = f"import sys, numba; before = {loaded}; import irad; assert {loaded} == before"
    subprocess.run([sys.executable, "-c", code], check=True)
