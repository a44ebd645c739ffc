"""Slopes whose naive formulas overflow, underflow or cancel, against closed forms in mpmath."""

import cmath
import math
from functools import cache

import mpmath
import numpy as np
import pytest
from mpmath import exp, mpc, mpf, sech, tanh
from numba import njit

import irad

long = pytest.mark.long
DOUBLE, SINGLE = np.float64, np.float32

# An expression in x and the integer n = 12, its slope, and points in double and in single precision.
SLOPES = {
    "np.log(one / (one + np.exp(-x)))": (lambda x: 1 / (1 + exp(x)), (-400, -700), (-60,)),
    "np.log((one + one) / (one + np.exp(-x)))": (lambda x: 1 / (1 + exp(x)), (-400, -700), (-60,)),
    "x**-12": (lambda x: -12 * x**-13, (1e20, 1e-20), (1e2, 1e-2)),
    "x**-n": (lambda x: -12 * x**-13, (1e20, 1e-20), (1e2, 1e-2)),
    "x**n": (lambda x: 12 * x**11, (0, -1e20, 1e-20), (0, 1e2)),
    "np.tanh(x)": (lambda x: sech(x) ** 2, (1e-200, 0.55, -15, 300), (1e-20, 9, -40)),
    "np.log(np.hypot(x, one))": (lambda x: x / (x * x + 1), (1e200, 1e-200), (1e30,)),
    "np.hypot(x, x)": (lambda x: mpmath.sqrt(2), (5e-324, 3e-310, 1.5e308), (1e-45, 3e38)),
}
# The same for slopes that only one mode can reach, as a derivative on the other's way is out of range.
REVERSE = {
    "np.log(one / x)": (lambda x: -1 / x, (1e200, 1e-200), (1e25, 1e-25)),
    "np.log(np.sqrt(x) / x)": (lambda x: -0.5 / x, (1e300, 1e-300), (1e35, 1e-35)),
    "np.log(x**-12)": (lambda x: -12 / x, (1e25, 1e-25), ()),
    "x * np.log(x)": (lambda x: mpmath.log(x) + 1, (1e-315,), (1e-42,)),
    "np.log(x ** (-2.5 * one))": (lambda x: -2.5 / x, (1e100, 1e-100), ()),
    "np.log(x**-2.5)": (lambda x: -2.5 / x, (1e100, 1e-100), ()),
    "math.log(math.gamma(x))": (mpmath.digamma, (1e-200,), ()),
    "math.hypot(x, 1e150) ** 2": (lambda x: 2 * x, (1e-200,), ()),
    "1e-300 * math.ldexp(x, 100 * n)": (lambda x: mpf(1e-300) * 2**1200, (1e-200,), ()),
}
FORWARD = {
    "np.arctan(np.exp(x))": (lambda x: sech(x) / 2, (400,), (60,)),
    "one / (one + np.exp(-x))": (lambda x: sech(x / 2) ** 2 / 4, (-400,), (-60,)),
}
CURVATURES = {
    "x * np.log(x)": (lambda x: 1 / x, (1e-200, 1e200), (1e-30, 1e30)),
    "x * np.sqrt(x)": (lambda x: 0.75 / mpmath.sqrt(x), (1e-250, 1e250), (1e-30,)),
    "np.log1p(np.exp(x)) + x * x": (lambda x: 2, (400, -400), (60,)),
    "np.log(np.cosh(x)) + x * x": (lambda x: 2, (400, -400), (60,)),
    "np.tanh(x)": (lambda x: -2 * tanh(x) * sech(x) ** 2, (1e-20, 25), (1e-10, 12)),
    "np.arcsin(x)": (lambda x: x / (1 - x * x) ** 1.5, (1e-20, 0.5), (1e-10,)),
    "np.arctanh(x)": (lambda x: 2 * x / (1 - x * x) ** 2, (1e-20, 0.5), (1e-10,)),
    "np.arctan(x)": (lambda x: -2 * x / (1 + x * x) ** 2, (1e-20, 1e100), (1e10,)),
    "np.hypot(x, one)": (lambda x: (1 + x * x) ** -1.5, (0, 1e9, 1e100), (1e5,)),
    "x**-12": (lambda x: 156 * x**-14, (1e20, 1e-20), (1e2, 1e-2)),
}
TABLES = {"reverse": SLOPES | REVERSE, "forward": SLOPES | FORWARD, "second": CURVATURES}


@cache
def chosen_by_number(table):
    """One function for a table, since compiling is what takes the time."""
    lines = [f"    if case == {number}: return {text}" for number, text in enumerate(TABLES[table])]
    scope = {"np": np, "math": math}
    exec("\n".join(["def f(x, one, n, case):", *lines, "    return x"]), scope)
    return njit(scope["f"])


MODES = {
    "grad": ("reverse", lambda f, x, *rest: irad.grad(f)(x, *rest)),
    "vjp": ("reverse", lambda f, x, *rest: irad.vjp(f)(x, *rest)[1](1.0)),
    "jvp": ("forward", lambda f, x, *rest: irad.jvp(f)(x, type(x)(1), *rest)[1]),
    "hvp": ("second", lambda f, x, *rest: irad.hvp(f)(x, type(x)(1), *rest)),
    "grad of grad": ("second", lambda f, x, *rest: irad.grad(irad.grad(f))(x, *rest)),
}


@pytest.mark.parametrize("dtype", [DOUBLE, pytest.param(SINGLE, marks=long)])
@pytest.mark.parametrize("mode", MODES)
def test_real(mode, dtype):
    table, derivative = MODES[mode]
    f, got, want = chosen_by_number(table), {}, {}
    for case, (text, (exact, doubles, singles)) in enumerate(TABLES[table].items()):
        for x in map(dtype, doubles if dtype is DOUBLE else singles):
            got[text, x] = derivative(f, x, dtype(1), 12, case)
            with mpmath.workdps(40):
                want[text, x] = float(exact(mpf(float(x))))
    assert got == pytest.approx(want, rel=1e-13 if dtype is DOUBLE else 1e-5, abs=0)


def test_a_gradient_without_guards_does_not_underflow():
    """Only an overflow has it run again, so either order of the quotient's factors has to be chosen at once."""
    gradient = irad.grad(lambda y, x, weight: weight * (x / y))
    assert gradient(1e200, 1.0, 1e200) == pytest.approx(-1e-200, rel=1e-14, abs=0)
    assert gradient(1e150, 1e300, 1e-200) == pytest.approx(-1e-200, rel=1e-14, abs=0)
    assert gradient(1e-100, 1e-250, 1e-200) == pytest.approx(-1e-250, rel=1e-14, abs=0)
    assert gradient(1e100, 1e250, 1e200) == pytest.approx(-1e250, rel=1e-14, abs=0)


@long
def test_an_overflow_on_threads_is_seen():
    entropy = njit(lambda p: -(p * np.log(p)).sum(), parallel=True)
    p = np.full(100_000, 0.5)
    p[-7] = 1e-315
    np.testing.assert_allclose(irad.grad(entropy)(p), -np.log(p) - 1)


def test_tanh_in_a_vectorised_loop():
    """There it shares an exponential with its slope, and has to stay within 4 ulp."""

    def total(x, w):
        result = 0.0
        for i in range(x.size):
            result += w[i] * math.tanh(x[i])
        return result

    x = np.concatenate([np.linspace(-3, 3, 1001), np.geomspace(1e-300, 350, 300), [-800.0, math.inf]])
    slopes, values = irad.grad(total, (0, 1))(x, np.ones_like(x))
    with mpmath.workdps(40):
        np.testing.assert_array_max_ulp(values, np.array([float(tanh(each)) for each in x]), 4)
        np.testing.assert_allclose(slopes, [float(sech(each) ** 2) for each in x], rtol=2e-15)


def complex_functions(z, case):
    if case == 0:
        return z**2
    if case == 1:
        return z**1.5
    if case == 2:
        return cmath.atanh(z)
    return cmath.atan(z) if case == 3 else np.divide(z.real + 0j, z)


@long
@pytest.mark.parametrize(
    "case, z, exact",
    [
        (0, 3e-200 + 4e-200j, lambda z: 2j * z),
        (1, 3e-250 + 4e-250j, lambda z: 1.5j * mpmath.sqrt(z)),
        (2, 3e60 + 4e60j, lambda z: 1j / (1 - z * z)),
        (2, 1 + 1e-30j, lambda z: 1j / (1 - z * z)),
        (3, 3e60 + 4e60j, lambda z: 1j / (1 + z * z)),
        (4, 3e200 + 4e200j, lambda z: -1j * z.real / z**2),
    ],
)
def test_complex_along_the_imaginary_axis(case, z, exact):
    with mpmath.workdps(100):
        want = complex(exact(mpc(z)))
    assert irad.jvp(complex_functions)(z, 1j, case)[1] == pytest.approx(want, rel=1e-12, abs=0)
    assert irad.vjp(complex_functions)(z, case)[1](1 + 0j).imag == pytest.approx(want.real, abs=1e-12 * abs(want))
