"""Rules whose numbers are right, in the places where the way that they are called could spoil them."""

import ctypes
import os
import subprocess
import sys
import textwrap

import numba
import numpy as np
import pytest
from numba import njit, objmode, types
from numba.experimental import jitclass
from support import close, leaks, refused

import irad
from irad import defjvp, defvjp, grad, hessian, hvp, jacobian, jvp

long = pytest.mark.long


# Overlapping views


@njit
def shift_into(out, source):
    for i in range(out.size):
        out[i] = source[0][i]


defvjp(shift_into, out="out")(lambda out, source, result, cotangent: (None, (cotangent,)))
defjvp(shift_into)(lambda out, source, result, dout, dsource: dsource[0])


@njit
def shifted(x, to, start):
    u = x.copy()
    shift_into(u[to : to + 3], (u[start : start + 3],))
    return u[0] + 2 * u[1] + 4 * u[2] + 8 * u[3]


@pytest.mark.parametrize("mode", ["reverse", pytest.param("forward", marks=long)])
def test_overlap_is_refused_only_where_it_matters(mode):
    slopes = jacobian(shifted, mode=mode)
    close(slopes(np.ones(4), 0, 1), [0, 1, 2, 12])
    close(slopes(np.zeros(4), 1, 1), [1, 2, 4, 8])
    for x in (np.arange(4.0), np.ones(4), np.zeros(4)):  # on the last two, the overlap does not show in the result
        with refused(r"writes `out`, which shares memory with `source\[0\]`", r"shift_into\(u", "Pass a copy"):
            slopes(x, 1, 0)
    assert leaks(lambda: slopes(np.ones(4), 0, 1)) == 0


@long
def test_overlap_in_a_constant_is_no_reason_to_refuse():
    assert grad(lambda k, c: k * shifted(c, 1, 0))(2.0, np.arange(1.0, 5.0)) == 15.0


@long
def test_overlap_in_a_function_with_effects():
    @njit
    def twice(out, x):
        with objmode():
            out[:] = 2 * x

    defvjp(twice, out="out")(lambda out, x, result, cotangent: (None, 2 * cotangent))

    def f(x, start):
        twice(x[:2], x[start : start + 2])
        return x.sum()

    close(grad(f)(np.ones(4), 2), [0, 0, 3, 3])
    with refused("shares memory with `x`", "with effects"):
        grad(f)(np.ones(4), 1)


# Zero times infinity


def square_root():
    root = njit(lambda x: np.sqrt(x))
    defvjp(root)(lambda x, result, cotangent: cotangent * 0.5 / result)
    defjvp(root)(lambda x, result, dx: dx * 0.5 / result)
    return root


def test_unused_infinite_slope():
    root, x = square_root(), np.array([0.0, 4.0, 9.0])
    slopes = grad(lambda x, n: root(x)[n] + root(x)[2])
    close(slopes(x, 1), [0, 1 / 4, 1 / 6])
    close(slopes(x, 0), [np.inf, 0, 1 / 6])
    assert np.isnan(slopes(-x, 1)[1:]).all()
    assert leaks(lambda: slopes(x, 1)) == 0


@long
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_unused_infinite_slope_in_lanes(mode):
    close(jacobian(square_root(), mode=mode)(np.array([0.0, 4.0])), [[np.inf, 0], [0, 0.25]])


def test_zero_tangent_of_a_constant():
    power = njit(lambda a, b: a**b)
    defjvp(power)(lambda a, b, result, da, db: b * a ** (b - 1) * da + result * np.log(a) * db)
    assert jvp(lambda a: power(a, 2.0))(-3.0, 1.0) == (9.0, -6.0)


@long
def test_a_rule_that_clips_keeps_its_other_entries():
    root = njit(lambda x: np.sqrt(x))
    defvjp(root)(lambda x, result, cotangent: np.minimum(cotangent, 1.0) * 0.5 / result)
    close(grad(lambda x: 5 * root(x)[1])(np.array([0.0, 4.0])), [0, 0.25])


@long
def test_zero_times_infinity_in_foreign_code_is_refused():
    root = njit(lambda x: np.sqrt(x))

    @defvjp(root)
    def _(x, result, cotangent):
        with objmode(slopes="float64[:]"):
            slopes = cotangent * np.where(result == 0, np.inf, 0.5 / np.maximum(result, 1e-9))
        return slopes

    second = grad(lambda x: root(x)[1])
    close(second(np.array([1.0, 4.0])), [0, 0.25])
    with refused("returns NaN", "zero times an infinite slope"), np.errstate(invalid="ignore"):
        second(np.array([0.0, 4.0]))


@long
def test_unused_infinite_slope_from_the_disk_cache(tmp_path):
    source = """
        import sys, irad, numpy as np
        from numba import njit

        @njit(cache=True)
        def root(x):
            return np.sqrt(x)

        irad.defvjp(root)(lambda x, result, cotangent: cotangent * 0.5 / result)

        @njit(cache=True)
        def second(x):
            return root(x)[1]

        slopes = irad.grad(second)
        print(*slopes(np.array([float(sys.argv[1]), 4.0])), sum(slopes.stats.cache_hits.values()))
    """
    (tmp_path / "main.py").write_text(textwrap.dedent(source))
    options = {"cwd": tmp_path, "text": True, "env": {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}}
    printed = [subprocess.check_output([sys.executable, "-B", "main.py", x], **options) for x in "10"]
    assert printed == ["0.0 0.25 0\n", "0.0 0.25 1\n"]


# Second derivatives


def cubes_with_short_cuts():
    cubes = njit(lambda x: x**3)

    def rule(x, result, seed):
        slopes = np.zeros(x.size)
        for i in range(x.size):
            if seed[i] != 0:
                slopes[i] = 3 * x[i] ** 2 * seed[i]
        return slopes

    defvjp(cubes)(rule)
    defjvp(cubes)(rule)
    return cubes


def test_short_cut_at_one_zero_of_a_cotangent():
    cubes = cubes_with_short_cuts()
    product = hvp(lambda x: ((cubes(x) - 8) ** 2).sum())(np.array([2.0, 1.0]), np.ones(2))
    close(product, [288, -66])  # 30 x**4 - 96 x


@long
def test_short_cut_at_a_zero_tangent():
    cubes = cubes_with_short_cuts()
    along = jvp(cubes)
    assert grad(lambda t: along(np.full(1, 2.0), np.full(1, t))[1][0])(0.0) == 12.0


def test_short_cut_in_a_third_derivative():
    cube = njit(lambda x: x**3)
    defvjp(cube)(lambda x, result, cotangent: None if cotangent == 0 else 3 * x * x * cotangent)
    close(grad(grad(grad(lambda x: (cube(x) - 8) ** 2)))(2.0), 864)  # 120 x**3 - 96
    irad.release_tapes()  # it would free a tape twice, if the rerun had closed one again


@long
def test_short_cut_in_a_third_derivative_with_a_tape():
    cube = njit(lambda x: x**3)
    defvjp(cube)(lambda x, result, cotangent: None if cotangent == 0 else 3 * x * x * cotangent)

    @njit
    def squared(x, times):
        for _ in range(times):
            x = x * x
        return x

    third = grad(grad(grad(lambda x, times: (cube(squared(x, times)) - 1) ** 2)))
    close(third(1.0, 2), 24 * 23 * 22 - 2 * 12 * 11 * 10)


@long
def test_short_cut_in_a_rule_that_calls_its_own_function():
    triple = njit(lambda x: 3 * x)
    defvjp(triple)(lambda x, result, cotangent: triple(cotangent) if cotangent else 0.0)
    second = grad(grad(lambda x: triple(x) ** 2))
    close([second(0.0), second(1.0)], [18, 18])
    defjvp(triple)(lambda x, result, dx: triple(dx) if dx else 0.0)
    close(hessian(lambda x: triple(x) ** 2)(0.0), 18)


@long
def test_unused_infinite_slope_in_a_hessian():
    root = square_root()
    close(hessian(lambda x: root(x)[1])(np.array([0.0, 4.0])), [[0, 0], [0, -1 / 32]])


# What changes before the rule runs


@pytest.mark.parametrize("kind", [np.random.PCG64, np.random.MT19937])
def test_generator_is_as_on_entry(kind):
    rng, twin = np.random.Generator(kind(1)), np.random.Generator(kind(1))
    first, second, third = twin.normal(size=3)
    close([grad(twice_noisy)(2.0, rng), rng.normal()], [first * second, third])


@njit
def noisy(x, rng):
    return x * rng.normal()


defvjp(noisy)(lambda x, rng, result, cotangent: (cotangent * rng.normal(), None))
defjvp(noisy)(lambda x, rng, result, dx, _: dx * rng.normal())


def twice_noisy(x, rng):
    return noisy(noisy(x, rng), rng)


@long
def test_generator_in_other_modes():
    def fresh():
        return np.random.default_rng(1)

    first, second, third = fresh().normal(size=3)
    close([jvp(twice_noisy)(2.0, 1.0, rng := fresh())[1], rng.normal()], [first * second, third])
    close([hvp(lambda x, rng: noisy(x, rng) ** 2)(2.0, 1.0, rng := fresh()), rng.normal()], [2 * first**2, second])
    pullback = irad.vjp(twice_noisy)(2.0, rng := fresh())[1]
    close([pullback(1.0), pullback(1.0), rng.normal()], [first * second, first * second, third])


seed, draw = njit(lambda: np.random.seed(3)), njit(lambda: np.random.random())


@pytest.mark.parametrize("limit", [None, pytest.param("200kB", marks=long)])
def test_rule_that_draws_from_the_global_generator(limit):
    scaled = njit(lambda x: x * (1 + (np.random.random() - 0.5) / 10))
    defvjp(scaled)(lambda x, result, cotangent: cotangent * (1 + (np.random.random() - 0.5) / 10))

    @njit
    def walk(x, steps):
        for _ in range(steps):
            x = scaled(x)
        return x

    seed()
    expected = [walk(1.0, 500), draw()]
    seed()
    close([grad(walk, tape_limit=limit)(2.0, 500), draw()], expected)


@njit(types.float64(types.float64, types.CPointer(types.float64)))
def times_first(k, table):
    return k * table[0]


defvjp(times_first)(lambda k, table, result, cotangent: (cotangent * table[0], None))


def test_pointer():
    def overwrites(k, table):
        y = times_first(k, table.ctypes)
        table[0] = 7.0
        return y

    def temporary(k, table):
        copy = 2 * table
        y = times_first(k, copy.ctypes)
        first = copy[0]  # Numba frees it here
        return y + first + np.full(1, 9.0).sum()

    assert grad(temporary)(2.0, np.full(1, 3.0)) == 6.0
    with refused("reads through a pointer", r"table\[0\] = 7.0", "forward="):
        grad(overwrites)(2.0, np.full(1, 3.0))


@long
def test_pointer_in_a_pullback_or_written_by_the_function():
    with refused("could change before a pullback runs"):
        irad.vjp(lambda k, table: times_first(k, table.ctypes))(2.0, np.ones(1))

    @njit(types.float64(types.float64, types.CPointer(types.float64)))
    def counting(k, count):
        count[0] += 1
        return k * count[0]

    defvjp(counting)(lambda k, count, result, cotangent: (cotangent * (count[0] + 1), None))
    with refused("may write through the pointer `count`"):
        grad(lambda k, count: counting(k, count.ctypes))(2.0, np.ones(1))


@long
def test_iterator():
    times_next = njit(lambda k, items: k * next(items))

    def f(k, n):
        items = iter(range(2, n))
        return times_next(k, items) + times_next(k, items) + k * next(items)

    defvjp(times_next)(lambda k, items, result, cotangent: (cotangent * result / k, None))
    assert grad(f)(2.0, 9) == 9.0
    defvjp(times_next)(lambda k, items, result, cotangent: (cotangent * next(items), None))
    with refused("uses the iterator in `items`"):
        grad(f)(2.0, 9)


@long
def test_links_of_a_recursive_jitclass():
    link = numba.deferred_type()

    @jitclass([("value", numba.float64), ("next", numba.optional(link))])
    class Node:
        def __init__(self, value):
            self.value, self.next = value, None

    link.define(Node.class_type.instance_type)
    times_second = njit(lambda k, node: k * node.next.value)
    defvjp(times_second)(lambda k, node, result, cotangent: (cotangent * node.next.value, None))

    def f(k, later):
        first, second = Node(1.0), Node(3.0)
        first.next, second.next = second, first
        y = times_second(k, first)
        second.value, second.next = later, first
        return y

    assert grad(f)(2.0, 3.0) == 3.0
    with refused("what its links lead to has changed"):
        grad(f)(2.0, 5.0)


@long
def test_global_array_that_is_overwritten():
    table = np.full(200_000, 3.0)
    scaled = njit(lambda x: x * table[0])
    defvjp(scaled)(lambda x, result, cotangent: cotangent * table[0])
    store = ctypes.CFUNCTYPE(None, ctypes.c_double)(table.fill)

    def through_an_argument(x, work):
        y = scaled(x)
        work[0] = 5.0
        return y

    def through_foreign_code(x, value):
        y = scaled(x)
        store(value)
        return y

    assert grad(through_an_argument)(2.0, np.ones(1)) == grad(through_foreign_code)(2.0, 3.0) == 3.0
    with refused("`work` is written, and shares memory with a global array"):
        grad(through_an_argument)(2.0, table)
    with refused("foreign", r"store\(value\)"):
        grad(through_foreign_code)(2.0, 5.0)
