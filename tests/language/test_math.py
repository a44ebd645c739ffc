"""The derivative of every function in `math` against mpmath, and what is promised at kinks and singular points."""

import math

import mpmath
import numpy as np
import pytest
from numba import njit
from support import close

from irad import Active, Reverse, autodiff, grad, vjp

EVERYWHERE = (-7.3, -0.6, 1e-3, 0.4, 2.5, 11.2)
POSITIVE = (1e-6, 0.4, 1.0, 2.5, 1e4)
UNIT = (-0.999, -0.6, 0.0, 1e-3, 0.4)
DOMAINS = {
    "sin cos tan atan sinh cosh tanh asinh exp expm1 erf erfc gamma fabs degrees radians": EVERYWHERE,
    "sqrt log log10 log1p": POSITIVE,
    "asin acos atanh": UNIT,
}
UNARY = {
    **{name: (getattr(mpmath, name), points) for names, points in DOMAINS.items() for name in names.split()},
    "acosh": (mpmath.acosh, (1.001, 2.5, 1e4)),
    "exp2": (lambda x: 2**x, EVERYWHERE),
    "log2": (lambda x: mpmath.log(x, 2), POSITIVE),
    "lgamma": (lambda x: mpmath.log(abs(mpmath.gamma(x))), (*EVERYWHERE, 1e4)),
}
BINARY = {
    "atan2": mpmath.atan2,
    "hypot": mpmath.hypot,
    "copysign": lambda x, y: abs(x) * mpmath.sign(y),
    "nextafter": lambda x, y: x,
    "pow": lambda x, y: x**y,
}
PRECISIONS = {np.float64: 2e-13, np.float32: 3e-5}


def side_by_side(names, parameters):
    """One function for all, with inputs of its own for each, since compiling is what takes the time."""
    calls = (f"math.{name}({', '.join(f'{p}[{n}]' for p in parameters)})" for n, name in enumerate(names))
    return njit(eval(f"lambda {', '.join(parameters)}: {' + '.join(calls)}"))


all_unary, all_binary = side_by_side(UNARY, "x"), side_by_side(BINARY, "xy")


def exact_slope(function, point, orders):
    with mpmath.workdps(90):
        return float(mpmath.diff(function, [mpmath.mpf(float(number)) for number in point], orders))


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("name", UNARY)
def test_unary(name, dtype):
    (exact, points), index = UNARY[name], list(UNARY).index(name)
    x = np.array([points[-1] for _, points in UNARY.values()], dtype)
    for x[index] in points:
        want = float(dtype(exact_slope(exact, [x[index]], (1,))))
        assert grad(all_unary)(x)[index] == pytest.approx(want, rel=PRECISIONS[dtype], abs=float(np.finfo(dtype).tiny))


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("name", BINARY)
def test_binary(name, dtype):
    index = list(BINARY).index(name)
    for point in [(0.4, 1.7), (2.5, -0.3), *[(-1.2, 0.8), (-3.0, -2.0)] * (name != "pow")]:
        x, y = (np.full(len(BINARY), number, dtype) for number in point)
        for got, orders in zip(grad(all_binary, (0, 1))(x, y), ((1, 0), (0, 1)), strict=True):
            want = exact_slope(BINARY[name], (x[0], y[0]), orders)
            assert got[index] == pytest.approx(want, rel=PRECISIONS[dtype])


def test_parts_of_a_number():
    def f(x):
        whole = math.floor(x[0]) + math.ceil(x[0]) + math.trunc(x[0]) + round(x[0]) + int(x[0]) + round(x[0], 1)
        mantissa, exponent = math.frexp(x[1])
        quotient, remainder = divmod(x[7], x[8])
        return whole + mantissa + exponent + math.ldexp(x[2], 3) + x[3] % x[4] + x[5] // x[6] + quotient + remainder

    close(grad(f)(np.array([2.7, 12.0, 1.5, -7.0, 2.0, 7.0, 2.0, 7.0, 2.0])), [0, 1 / 16, 8, 1, 4, 0, 0, 1, -3])


UNUSED = {
    "math.sqrt(x) if x > 0 else 2 * x": (0.0, 2.0),
    "x * math.log(x) if x > 0 else 3 * x": (-1.0, 3.0),
    "min(1.0, np.reciprocal(x)) + x": (0.0, 1.0),
    "0.0 * math.sqrt(x) + x": (0.0, 1.0),
    "(math.log(x), x)[1]": (0.0, 1.0),
    "math.sqrt(x) ** 2": (0.0, 0.0),
    "math.sqrt(x)": (0.0, math.inf),
    "math.tanh(x)": (800.0, 0.0),
    "1.0 / (1.0 + math.exp(-x))": (-800.0, 0.0),
}
KINKS = {
    "x if x > 0 else 0.0": (0.0, 0.0),
    "x if x >= 0 else 0.0": (0.0, 1.0),
    "x * x + x if x == 1.0 else 0.0": (1.0, 3.0),
    "0.0 if x != 2.0 else x * x": (2.0, 4.0),
    "abs(x)": (0.0, 0.0),
    "math.hypot(x, 0.0)": (0.0, 0.0),
    "abs(complex(x, x))": (0.0, 0.0),
    "max(0.0, x)": (0.0, 0.5),
    "min(x, 1.0)": (1.0, 0.5),
    "max(x, x) + min(x, x)": (1.0, 2.0),
    "max((x, 2.0, 1.0))": (2.0, 0.5),
    "np.maximum(x, 0.0) + np.fmin(x, 0.0)": (0.0, 1.0),
    "x**2.0 + x**3 + x**0 + x**1.0 + x**0.0": (0.0, 1.0),
    "x**2.0": (-3.0, -6.0),
    "0.0**x": (2.0, 0.0),
    "np.sign(x)": (0.0, 0.0),
}
EDGES = UNUSED | KINKS
all_edges = njit(eval("lambda p: " + " + ".join(f"(lambda x: {text})(p[{n}])" for n, text in enumerate(EDGES))))


@pytest.mark.parametrize("expression", EDGES)
def test_edge(expression):
    points = np.array([point for point, _ in EDGES.values()])
    assert grad(all_edges)(points)[list(EDGES).index(expression)] == EDGES[expression][1]


@pytest.mark.long
@pytest.mark.parametrize("fastmath", [False, True])
@pytest.mark.parametrize("expression", EDGES)
def test_edge_alone(expression, fastmath):
    """LLVM folds more when it sees one expression, and more again with fastmath."""
    point, slope = EDGES[expression]
    if fastmath and expression == "math.sqrt(x) ** 2":
        pytest.skip("fastmath lets LLVM simplify this to x")
    assert grad(njit(eval(f"lambda x: {expression}"), fastmath=fastmath))(point) == slope


def test_lanes_that_where_drops_add_nothing():
    close(grad(lambda x: np.where(x > 0, np.sqrt(x), x).sum())(np.array([-1.0, 0.0, 4.0])), [1, 1, 0.25])


def test_zero_cotangent_of_an_infinite_slope():
    roots, x = njit(lambda x: np.sqrt(x)), np.array([0.0, 4.0])
    close(autodiff(Reverse, roots, Active(x), seed=np.array([0.0, 1.0]))[0], [0, 0.25])
    close(vjp(roots)(x)[1](np.array([0.0, 1.0])), [0, 0.25])


def test_shares_of_a_tie_over_an_array_sum_to_one():
    gradient = grad(lambda x: x.max() + 10 * np.min(x))
    close(gradient(np.array([3.0, 1.0, 3.0, 1.0])), [0.5, 5, 0.5, 5])
    close(gradient(np.ones(5)).sum(), 11)


def test_complex_gradient_is_real_part_plus_i_times_imaginary_part():
    z = 3 + 4j
    close(grad(lambda z: abs(z) ** 2 + (z * z).imag)(z), 2 * z + (8 + 6j))
    gradient = grad(lambda z: (z[0] * z[1]).real)(np.array([z, 1 - 2j], np.complex64))
    assert gradient.dtype == np.complex64
    close(gradient, [1 + 2j, 3 - 4j])


TINY, HUGE = (1e-300, 1e-20), (1e20, 1e150, 1e300)
EXTREMES = {
    "sqrt log log2 log10 log1p atan asinh fabs": (*TINY, *HUGE),
    "sin cos tan": (*TINY, 1e20, 1e300),
    "exp expm1 sinh cosh": (-700.0, *TINY, 700.0),
    "tanh": (-350.0, -25.0, *TINY, 5.0, 15.0, 800.0),
    "exp2": (-1000.0, 1000.0),
    "erf erfc": (-25.0, *TINY, 25.0),
    "asin acos atanh": (-1 + 1e-16, *TINY, 1 - 1e-16),
    "acosh": (1 + 1e-15, *HUGE),
    "gamma": (-160.5, -3 + 1e-9, 1e-100, 170.0),
    "lgamma": (-1e6 + 0.5, -3 + 1e-9, *TINY, *HUGE),
}


@pytest.mark.parametrize("names", EXTREMES)
def test_extreme_arguments(names):
    for name in names.split():
        x, index = np.array([points[-1] for _, points in UNARY.values()]), list(UNARY).index(name)
        for x[index] in EXTREMES[names]:
            with mpmath.workdps(800):
                point, step = mpmath.mpf(x[index]), mpmath.mpf(10) ** -330
                want = float((UNARY[name][0](point + step) - UNARY[name][0](point - step)) / (2 * step))
            assert grad(all_unary)(x)[index] == pytest.approx(want, rel=2e-13, abs=1e-308), (name, x[index])
