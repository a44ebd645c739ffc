"""Real and complex functions of numbers, at ordinary points and where Numba takes short cuts."""

import cmath

import mpmath
import numpy as np
import pytest

import irad
from irad._runtime.memory import last_tape_bytes

from .table import check, check_function, each, gradient, groups, jitted

REAL = {
    "operators": [
        *each("+ - * / // % **", "y {} x"),
        *("-x", "+x", "abs(-x)", "divmod(y, x)", "pow(y, x)", "x ** 3", "x ** -2", "round(y, 1)", "float(x)"),
        *("min(x, y)", "max((x, y, 1.0))", "sum((x, y))", "np.float64(x)", "x.real", "x.conjugate()", "y % -x"),
    ],
    "math": [
        *each("acos asin asinh atan atanh cos cosh degrees erf erfc exp exp2 expm1 fabs gamma", "math.{}(x)"),
        *each("acosh lgamma log log10 log1p log2 radians sin sinh sqrt tan tanh", "math.{}(y)"),
        *each("ceil floor trunc", "x * math.{}(y)"),
        *each("atan2 copysign hypot nextafter pow", "math.{}(x, y)"),
        *("math.frexp(y)[0]", "math.ldexp(x, 3)"),
    ],
    "ufuncs": [
        *each("negative positive absolute fabs sign rint conjugate exp exp2 expm1 log log2 log10 log1p", "np.{}(x)"),
        *each("sqrt square reciprocal sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh", "np.{}(x)"),
        *each("arctanh deg2rad radians rad2deg degrees floor ceil trunc spacing sinc angle real imag", "np.{}(x)"),
        *each("add subtract multiply divide floor_divide remainder fmod power float_power", "np.{}(y, x)"),
        *each("logaddexp logaddexp2 arctan2 hypot maximum minimum fmax fmin copysign nextafter", "np.{}(y, x)"),
        *("np.cbrt(y)", "np.arccosh(y)", "np.ldexp(x, 2)", "np.round(y, 1)", "np.nan_to_num(x)"),
    ],
}


@groups(REAL, quick=("operators",))
def test_real(expressions):
    check(expressions, {"x": 0.37, "y": 1.72})


@groups({"ufuncs": REAL["ufuncs"]})
def test_single_precision(expressions):
    check(expressions, {"x": np.float32(0.37), "y": np.float32(1.72)})


def test_ties_and_zeros_of_smooth_functions():
    expressions = ["np.logaddexp(x, y)", "np.logaddexp2(x, y)", "np.sinc(x - y)", "np.logaddexp(v, x)", "np.sinc(v)"]
    check(expressions, {"x": 0.5, "y": 0.5, "v": np.array([0.5, 0.0, 0.04])})


@pytest.mark.parametrize("x", [-1.37, np.float32(1.37)])
def test_constant_integer_exponents(x):
    check([f"x ** {n}" for n in (0, 1, 2, 3, 7, 12, -1, -5)], {"x": x})


def test_integer_powers_tape_nothing_and_raise_as_numba_does():
    def squares(v):
        total = 0.0
        for entry in v:
            total += entry**2
        return total**-1

    irad.grad(squares)(np.ones(1000))
    assert last_tape_bytes() < 1000
    with pytest.raises(ZeroDivisionError, match="division by zero"):
        irad.grad(squares)(np.zeros(2))


def test_cube_root():
    slope = irad.grad(lambda x: np.cbrt(x))
    assert [slope(8.0), slope(-8.0)] == pytest.approx([1 / 12, 1 / 12])


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.long)])
def test_cube_roots_match_a_plain_call(dtype):
    v = np.random.default_rng(0).normal(0, 50, 90).astype(dtype)
    check_function(jitted(["np.cbrt(v)"], ["v"]), v)


def test_sinc_keeps_its_digits_near_zero():
    slope = irad.grad(lambda x: np.sinc(x))
    with mpmath.workdps(60):
        for x in (1e-12, -1e-7, 0.049, 0.051):
            assert slope(x) == pytest.approx(float(mpmath.diff(mpmath.sincpi, x)), rel=1e-12, abs=0)


@pytest.mark.parametrize("remainder", ["x % y", "divmod(x, y)[1]", "np.remainder(x, y)", "np.fmod(x, y)"])
def test_remainders_at_a_multiple(remainder):
    assert gradient(remainder, x=6.0, y=2.0) == (1, -3)


def test_rounding_is_flat_everywhere():
    assert gradient("np.round(x, 10) + round(x, 10) + divmod(0 * x, 2.0)[0]", x=1e305) == (0,)


# Each function, with its derivative in a form that takes the same side of every branch cut.
HOLOMORPHIC = {
    "cmath.sqrt np.sqrt": lambda z: 0.5 / cmath.sqrt(z),
    "cmath.exp np.exp np.expm1": cmath.exp,
    "np.exp2": lambda z: 2**z * np.log(2),
    "cmath.log np.log": lambda z: 1 / z,
    "cmath.log10 np.log10": lambda z: 1 / z / np.log(10),
    "np.log2": lambda z: 1 / z / np.log(2),
    "np.log1p": lambda z: 1 / (1 + z),
    "np.square": lambda z: 2 * z,
    "np.reciprocal": lambda z: -1 / z**2,
    "np.sinc": lambda z: z and (cmath.cos(np.pi * z) - np.sinc(z)) / z,
    "cmath.sin np.sin": cmath.cos,
    "cmath.cos np.cos": lambda z: -cmath.sin(z),
    "cmath.tan np.tan": lambda z: 1 / cmath.cos(z) ** 2,
    "cmath.sinh np.sinh": cmath.cosh,
    "cmath.cosh np.cosh": cmath.sinh,
    "cmath.tanh np.tanh": lambda z: 1 / cmath.cosh(z) ** 2,
    "cmath.asin np.arcsin": lambda z: 1 / cmath.cos(cmath.asin(z)),
    "cmath.acos np.arccos": lambda z: -1 / cmath.sin(cmath.acos(z)),
    "cmath.atan np.arctan": lambda z: 1 / (1 + z * z),
    "cmath.asinh np.arcsinh": lambda z: 1 / cmath.cosh(cmath.asinh(z)),
    "cmath.acosh np.arccosh": lambda z: 1 / cmath.sinh(cmath.acosh(z)),
    "cmath.atanh np.arctanh": lambda z: 1 / (1 - z * z),
}
AXES = [point for t in (0.5, -0.5, 2.0, -2.0) for point in (complex(t, 0.0), complex(0.0, t))]
POINTS = [0j, *AXES, 0.3 + 0.8j, -1.4 - 0.6j, complex(0.7, np.pi / 2), complex(np.pi / 2, -0.7)]


@pytest.mark.parametrize(
    "names", [pytest.param(n, marks=() if "sqrt" in n or ".tanh" in n else pytest.mark.long) for n in HOLOMORPHIC]
)
def test_complex_functions_on_the_axes(names):
    function = jitted(each(names, "{}(z)"), ["z"])
    seed = (0.6 + 0.8j,) * len(names.split())
    for z in POINTS:
        try:
            expected = sum(seed) * np.conj(HOLOMORPHIC[names](z))
        except ZeroDivisionError:
            continue
        (slope,), value = irad.autodiff(irad.ReverseWithPrimal, function, irad.Active(z), seed=seed)
        assert slope == pytest.approx(expected, rel=1e-13, abs=1e-15), z
        assert value == function(z)


def test_square_root_below_its_cut_and_at_zero():
    slope = irad.grad(lambda z: cmath.sqrt(z).real)
    assert slope(complex(-4.0, -0.0)) == -0.25j
    assert not cmath.isfinite(slope(0j))


def test_complex_powers():
    function = jitted(["z ** w", "np.power(z, w)", "z ** 2"], ["z", "w"])
    for z in (0.4 + 0.9j, 1.5 + 0j, -2j):
        for w in (0j, 1 + 0j, 2 + 0j, -3 + 0j, 0.5 - 0.7j):
            check_function(function, z, w)
    slope = irad.grad(lambda z, w: (z**w).real, wrt=(0, 1))
    assert [slope(0j, complex(w)) for w in (0, 1, 2, 3.5)] == [(0, 0), (1, 0), (0, 0), (0, 0)]
    assert not cmath.isfinite(slope(0j, 0.5 + 0j)[0])


COMPLEX = {
    "operators": [*each("+ - * /", "z {} w"), "w / z", "-z", "abs(z)", "z.conjugate()", "complex(z.imag, w.real)"],
    "polar": ["cmath.phase(z)", "cmath.polar(z)", "cmath.rect(z.real, w.imag)", "cmath.log(z, w)", "pow(z, w)"],
    "ufuncs": [
        *each("negative positive absolute sign rint conjugate angle real imag round", "np.{}(z)"),
        *each("add subtract multiply divide float_power maximum minimum fmax fmin", "np.{}(z, w)"),
    ],
    "arrays": ["v ** z", "2.0 ** v", "np.sqrt(v, v * 0)", "np.power(v, w, v * 0)", "np.tanh(v)", "np.arccosh(v + 2)"],
}


@groups(COMPLEX)
@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
def test_complex(expressions, dtype):
    check(expressions, {"z": dtype(0.3 + 0.8j), "w": dtype(1.2), "v": np.array([0.4j, 1.3, -0.7 + 0.5j], dtype)})
