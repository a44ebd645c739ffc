"""Custom rules. Many are wrong on purpose, by a factor of ten, which shows that they were used."""

import math
from collections import namedtuple

import numpy as np
import pytest
from numba import njit
from numba.typed import List
from support import close, leaks, refused

import irad
from irad import Active, Duplicated, Reverse, autodiff, defvjp, grad

long = pytest.mark.long


def test_rule_applies_at_any_depth_and_after_a_first_derivative():
    square = njit(lambda x: x * x)
    middle = njit(lambda x: square(x) + x)
    derivative = grad(lambda x: 2 * middle(x))
    assert derivative(3.0) == 14.0
    defvjp(square)(lambda x, result, cotangent: 20 * x * cotangent)
    assert derivative(3.0) == 122.0
    assert grad(square)(3.0) == 60.0


@long
def test_rule_replaces_an_earlier_one():
    square = njit(lambda x: x * x)
    defvjp(square)(lambda x, result, cotangent: cotangent)
    assert autodiff(Reverse, square, Active(3.0)) == (1.0,)
    defvjp(square)(lambda x, result, cotangent: 2 * cotangent)
    assert (autodiff(Reverse, square, Active(3.0)), irad.vjp(square)(3.0)[1](1.0)) == ((2.0,), 2.0)


@njit
def multiply(a, b):
    c = np.empty(a.size)
    for i in range(a.size):
        c[i] = a[i] * b[i]
    return c


@defvjp(multiply)
def _(a, b, c, dc):
    return 10 * dc * c / a, dc * a


@njit
def overwrites_all_that_the_rule_sees(x, b):
    s = 0.0
    for _ in range(2):
        c = multiply(x[::-1], b)
        s += c[0]
        b[:], c[:] = b + 1, 0.0
    x[:] = 0.0
    return s


def test_rule_sees_arguments_as_on_entry():
    def run():
        return grad(overwrites_all_that_the_rule_sees, (0, 1))(np.array([2.0, 3.0]), np.array([5.0, 7.0]))

    close(run(), [[0, 110], [6, 0]])
    assert leaks(run) == 0


@long
def test_rule_in_a_pullback_and_with_one_array_twice():
    x = np.array([2.0, 3.0])
    pullback = irad.vjp(lambda x: multiply(x, x))(x)[1]
    x[:] = 0
    for _ in range(2):
        close(pullback(np.ones(2)), [22, 33])


def test_in_place_rule():
    @njit
    def scale(y, k):
        for i in range(y.size):
            y[i] *= k

    @defvjp(scale, out="y")
    def _(y, k, result, cotangent):
        return cotangent * k, 10 * (cotangent[0] * y[0] + cotangent[1] * result[1] / k)

    dy = np.array([1.0, 1.0, 1.0])
    gradients = autodiff(Reverse, lambda y, k: scale(y[::2], k), Duplicated(np.array([2.0, 0, 3.0]), dy), Active(5.0))
    assert gradients == (None, 50.0)
    close(dy, [5, 1, 5])


@long
def test_in_place_rule_that_also_returns():
    @njit
    def fill(out, x):
        out[:] = x
        return x * x, 3

    defvjp(fill, out="out")(lambda out, x, result, cotangent: (None, 10 * cotangent[0][0] + cotangent[1].sum()))

    def f(x):
        out = np.full(2, x * x)
        value, count = fill(out, x)
        return value * count + out[0]

    assert grad(f)(2.0) == 31.0


@long
def test_in_place_rule_clears_what_constant_input_overwrites():
    @njit
    def fill(out, x):
        out[:] = x

    defvjp(fill, out="out")(lambda out, x, result, cotangent: (None, cotangent.sum()))
    dout = np.ones(2)
    autodiff(Reverse, fill, Duplicated(np.ones(2), dout), 2.0)
    close(dout, [0, 0])


@long
def test_rule_with_tuples_defaults_and_complex_numbers():
    Pair = namedtuple("Pair", "k w")

    @njit
    def f(pair, z, power=2):
        return pair.k * pair.w, z**power

    @defvjp(f)
    def _(pair, z, power, result, cotangent):
        dw, dz = cotangent
        return (10 * (dw * pair.w).sum(), dw * pair.k), dz * np.conj(power * result[1] / z), None

    dpair, dz = autodiff(Reverse, f, Active(Pair(2.0, np.array([3.0]))), Active(1 + 2j), seed=([1.0], 1))
    close([dpair.k, dpair.w[0], dz], [30, 2, 2 - 4j])


def test_forward_function_saves_for_the_rule():
    def forward(x):
        saved = np.full(2, math.cos(x))
        return math.sin(x), (saved, 10)

    sine = njit(lambda x: math.sin(x))
    defvjp(sine, forward=forward)(lambda x, result, cotangent, saved: cotangent * saved[0][1] * saved[1])
    derivative = grad(lambda x: sine(sine(x)))
    close(derivative(0.5), 100 * math.cos(0.5) * math.cos(math.sin(0.5)))
    assert leaks(lambda: derivative(0.5)) == 0


def test_rule_per_argument():
    times = njit(lambda a, b: a * b)
    defvjp(times, wrt="a")(lambda a, b, result, cotangent: 10 * b * cotangent)
    assert grad(times)(2.0, 3.0) == 30.0
    with refused("passes through `b`", "wrt='b'"):
        grad(times, (0, 1))(2.0, 3.0)
    defvjp(times, wrt="b")(lambda a, b, result, cotangent: 100 * a * cotangent)
    assert grad(times, (0, 1))(2.0, 3.0) == (30.0, 200.0)


def test_rule_of_an_inlined_function():
    square = njit(lambda x: x * x, inline="always")
    caller = njit(lambda x: square(x) + x, inline="always")
    outer = njit(lambda x: caller(x))
    assert grad(outer)(3.0) == 7.0
    defvjp(square)(lambda x, result, cotangent: 20 * x * cotangent)
    assert grad(outer)(3.0) == 61.0


@long
def test_rule_of_a_jitable_function():
    from numba.extending import register_jitable

    @register_jitable
    def square(x):
        return x * x

    defvjp(square)(lambda x, result, cotangent: 20 * x * cotangent)
    assert grad(lambda x: square(x) + x)(3.0) == 61.0


@long
def test_rule_may_call_its_function_and_another_derivative():
    exp, slope = njit(lambda x: math.exp(x)), grad(lambda x: 5 * x * x)
    defvjp(exp)(lambda x, result, cotangent: exp(x) * slope(1.0) * cotangent)
    close(grad(exp)(1.0), 10 * math.e)


@long
def test_rule_of_a_recursive_function_with_a_signature():
    @njit("float64(float64, int64)")
    def power(x, n):
        return x * power(x, n - 1) if n else 1.0

    defvjp(power)(lambda x, n, result, cotangent: (10 * n * result / x * cotangent, None))
    assert grad(lambda x: power(x, 3))(np.float32(2.0)) == 120.0


def test_unused_result_adds_nothing():
    root = njit(lambda x: math.sqrt(x))
    defvjp(root)(lambda x, result, cotangent: 0.5 * cotangent / result)

    def f(x):
        y = root(x)
        return y if x > 0 else 2 * x

    assert [grad(f)(x) for x in (4.0, 0.0, -1.0)] == [0.25, 2.0, 2.0]


def test_a_rule_for_bisection():
    @njit
    def cube_root(a):
        low, high = 0.0, 10.0
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (middle, high) if middle**3 < a else (low, middle)
        return low

    defvjp(cube_root)(lambda a, root, cotangent: cotangent / (3 * root**2))
    close(grad(cube_root)(8.0), 1 / 12)


def test_rule_of_the_wrong_arity():
    with refused(r"the rule for multiply takes \(a, b, dc\)", r"\(a, b, result, cotangent\)"):
        defvjp(multiply)(lambda a, b, dc: (dc, dc))
    with refused(r"\(a, b, result, cotangent, saved\)"):
        defvjp(multiply, forward=lambda a, b: (a, b))(lambda a, b, c, dc: (dc, dc))
    with refused("out='c' names no parameter"):
        defvjp(multiply, out="c")


@pytest.mark.parametrize(
    "rule, message",
    [
        (lambda x, k, r, c: c, r"returns array.*a tuple of 2: a derivative or None for each of \(x, k\)"),
        (lambda x, k, r, c: (1.0, None), r"returns float64 for `x`.*Expected array\(float64, 1d, C\), or None"),
        (lambda x, k, r, c: (c, c), "returns array.* for `k`.*Expected float64"),
        (lambda x, k, r, c: (c, 1j), "returns complex128 for `k`"),
        (lambda x, k, r, c: (c[1:], None), "wrong shape for `x`.*axis 0"),
        (lambda x, k, r, c: c.nonsense, "does not compile.*nonsense"),
    ],
)
def test_rule_that_returns_the_wrong_thing(rule, message):
    defvjp(padded)(rule)
    with refused("the rule for padded", message):
        autodiff(Reverse, padded, Active(np.ones(2)), Active(2.0), seed=np.ones(2))


@njit
def padded(x, k):
    return np.full(x.size, k * x[0])


@long
def test_exception_of_a_rule_arrives():
    f = njit(lambda x: x.copy())

    @defvjp(f)
    def _(x, result, cotangent):
        if x[0] < 0:
            raise ValueError("negative")
        return cotangent

    derivative = grad(lambda x: f(x)[0])

    def fail():
        with pytest.raises(ValueError, match="negative"):
            derivative(-np.ones(2))

    assert leaks(fail) <= 3  # Numba leaks the arguments of a function that raises
    close(derivative(np.ones(2)), [1, 0])


def test_undeclared_write_is_refused():
    @njit
    def sneaky(x):
        x[0] = 0.0
        return x[1]

    defvjp(sneaky)(lambda x, result, cotangent: x)
    with refused("writes its argument `x`, which its rule does not declare", "out="):
        grad(sneaky)(np.ones(2))


@long
def test_function_with_a_rule_that_cannot_have_one():
    def attempt(function, *args, **options):
        function = njit(function)
        defvjp(function, **options)(lambda x, result, cotangent, saved=None: None)
        irad.vjp(lambda x: function(x))(*args)

    with refused("returns memory of its argument `x`", "Return a copy"):
        attempt(lambda x: x[1:], np.ones(2))
    with refused("cannot return list", "numbers, arrays and tuples"):
        attempt(lambda x: [x], 1.0)
    with refused("forward function of this rule returns float64", r"\(result, saved\)"):
        attempt(lambda x: x, 1.0, forward=lambda x: x)
    with refused("forward function of this rule returns", "float64"):
        attempt(lambda x: x, 1.0, forward=lambda x: ((x, x), 1))
    with refused("passes through `x`", "ListType"):
        attempt(lambda x: x[0], List([1.0]))
    with refused("cannot write `x`", "ListType"):
        attempt(lambda x: x.pop(), List([1.0]), out="x")


@long
def test_constant_container_may_be_an_argument():
    f = njit(lambda x, table: x * table[0])
    defvjp(f)(lambda x, table, result, cotangent: (10 * table[0] * cotangent, None))

    def overwrites(x, table):
        y = f(x, table)
        table[0] = 100.0
        return y

    assert grad(f)(2.0, List([3.0])) == grad(overwrites)(2.0, List([3.0])) == 30.0


@long
def test_undeclared_write_to_a_container_is_refused():
    @njit
    def log_square(x, log):
        log[0] = x * x
        return x

    defvjp(log_square)(lambda x, log, result, cotangent: (cotangent, None))
    with refused("writes its argument `log`"):
        grad(lambda x, log: log_square(x, log) * log[0])(2.0, List([0.0]))


@long
def test_rule_that_writes_its_arguments_harms_nothing():
    f = njit(lambda x: x[0] * x[0])

    @defvjp(f)
    def _(x, result, cotangent):
        x *= 2 * cotangent
        return x

    x = np.array([3.0])
    close(grad(lambda x: x[0] ** 2 + f(x) + f(x))(x), [18])
    assert x[0] == 3.0
