"""Derivatives that were once silently wrong, through rules, reruns, seeds and cache keys."""

import array
import sys
import types as python_types

import numba
import numpy as np
import pytest
from numba import njit, prange, types
from numba.experimental import jitclass

import irad
from irad._functions.fingerprint import Fingerprint
from irad._rules.library.special.cython_special import function as special


def with_rule(function, rule):
    dispatcher = njit(function)
    irad.defvjp(dispatcher)(rule)
    return dispatcher


def test_rule_sees_a_set_in_a_list_as_it_was():
    scale = with_rule(lambda x, sets: x * len(sets[0]), lambda x, sets, result, seed: (seed * len(sets[0]), None))

    def f(x):
        sets = [{1, 2}]
        y = scale(x, sets)
        sets[0].add(3)
        return y * len(sets[0])

    assert irad.grad(f)(1.0) == 6.0


def test_rule_sees_a_buffer_in_an_instance_as_it_was():
    @jitclass([("data", numba.typeof(bytearray(1)))])
    class Box:
        def __init__(self, data):
            self.data = data

    scale = with_rule(lambda x, box: x * box.data[0], lambda x, box, result, seed: (seed * box.data[0], None))

    def f(x, data):
        y = scale(x, Box(data))
        data[0] = 7
        return y

    assert irad.grad(f)(1.0, bytearray([2])) == 2.0


def test_floats_in_a_set_are_out_of_a_rules_reach():
    total = with_rule(lambda k, items: k * sum(list(items)), lambda k, items, result, seed: (seed * result / k, None))
    f = njit(lambda k, x: total(k, {x, 1.0}) + x)
    assert irad.grad(f)(2.0, 3.0) == 4.0
    with pytest.raises(irad.IradError):
        irad.grad(f, "x")(2.0, 3.0)


def test_floats_behind_a_pointer_are_out_of_a_rules_reach():
    first = with_rule(lambda k, p: k * p[0], lambda k, p, result, seed: (seed * result / k, None))
    read = njit(types.float64(types.float64, types.CPointer(types.float64)))(lambda k, p: first(k, p))
    f = njit(lambda k, x: read(k, x.ctypes) + x[0])
    assert irad.grad(f)(2.0, np.full(1, 3.0)) == 3.0
    with pytest.raises(irad.IradError):
        irad.grad(f, "x")(2.0, np.full(1, 3.0))


def test_interleaved_results_of_a_rule():
    def halves(x):
        y = 2 * x
        return y[::2], y[1::2]

    halves = with_rule(halves, lambda x, result, seed: 2 * np.column_stack(seed).ravel())
    assert list(irad.grad(lambda x: halves(x)[1][0])(np.ones(4))) == [0, 2, 0, 0]


def test_undeclared_write_of_an_integer_field():
    @jitclass
    class Clock:
        step: int

        def __init__(self):
            self.step = 2

    def tick(x, clock):
        clock.step += 1
        return x

    tick = with_rule(tick, lambda x, clock, result, seed: (seed, None))

    def f(x, clock):
        for i in range(x.size):
            x[i] = tick(x[i] * clock.step, clock)
        return x.sum()

    with pytest.raises(irad.IradError, match="writes its argument `clock`"):
        irad.grad(f)(np.ones(3), Clock())


def test_results_of_a_rule_that_share_memory():
    def twice(x):
        y = 2 * x
        return y, y[:1]

    twice = with_rule(twice, lambda x, result, seed: 2 * seed[0])

    def f(x):
        whole, head = twice(x)
        head[0] = 0.0
        return whole.sum()

    with pytest.raises(irad.IradError, match="share memory"):
        irad.grad(f)(np.ones(2))


def test_rule_that_returns_memory_from_a_container():
    first = with_rule(lambda x, rows: (x, rows[0]), lambda x, rows, result, seed: (seed[0], None))

    def f(x):
        rows = [np.ones(1)]
        y, row = first(x, rows)
        row[0] = 5.0
        return y * rows[0][0]

    with pytest.raises(irad.IradError, match="returns memory of its argument `rows`"):
        irad.grad(f)(1.0)


def test_captured_variable_read_by_a_function_passed_to_a_rule():
    gain = 3.0
    model = njit(lambda x: gain * x)
    apply = with_rule(lambda g, x: g(x), lambda g, x, result, seed: (None, seed * result / x))
    with pytest.raises(irad.IradError, match="gain"):
        irad.grad(lambda x: apply(model, x) + gain, "gain")(2.0)


def test_complex_power_below_the_branch_cut():
    def f(y):
        return ((-complex(y, 0.0)) ** 0.5).imag

    assert irad.value_and_grad(f)(4.0) == pytest.approx((-2.0, -0.25))


@pytest.mark.parametrize(
    ("name", "point", "slopes"),
    [("binom", (2.0, 3.0), (1 / 3, -1 / 3)), ("poch", (0.0, 3.0), (2, 0)), ("beta", (0.5, -0.5), (-2 * np.pi,) * 2)],
)
def test_ratio_of_gammas_at_a_zero(name, point, slopes):
    ratio = special(name)
    assert irad.grad(lambda a, b: ratio(a, b), (0, 1))(*point) == pytest.approx(slopes)


@pytest.mark.parametrize("make", [lambda: bytearray([2]), lambda: array.array("i", [2])], ids=["bytearray", "array"])
def test_rerun_keeps_a_buffer(make):
    counts = make()
    _, pullback = irad.vjp(lambda x, counts: x * counts[0], tape_limit="1MB")(1.0, counts)
    counts[0] = 5
    assert pullback(1.0) == 2.0


def test_rerun_of_a_recursive_instance():
    link = numba.deferred_type()

    @jitclass([("next", numba.optional(link))])
    class Node:
        def __init__(self):
            self.next = None

    link.define(Node.class_type.instance_type)
    with pytest.raises(irad.IradError, match="recursive jitclass"):
        irad.vjp(lambda x, node: x, tape_limit="1MB")(1.0, Node())


def test_rerun_of_draws_on_threads():
    @njit(parallel=True)
    def f(x):
        total = 0.0
        for i in prange(x.size):
            total += x[i] * np.random.random()
        return total

    with pytest.raises(irad.IradError, match="draws"):
        irad.vjp(f, tape_limit="1MB")(np.ones(8))


def test_fields_out_of_memory_order():
    points = np.array([(1.0, 2.0)], [("x", float), ("y", float)])[["y", "x"]]

    def step(p):
        p[0].x *= 3.0

    seed = np.zeros_like(points)
    seed["x"] = 1.0
    gradient = irad.vjp(step, out="p")(points)[1](seed)
    assert (gradient["x"][0], gradient["y"][0]) == (3.0, 0.0)
    tangent = irad.jvp(step, out="p")(points, seed)[1]
    assert (tangent["x"][0], tangent["y"][0]) == (3.0, 0.0)


def test_cache_key_covers_keyword_defaults():
    def digest(default):
        def f(x, *, k=default):
            return k * x

        return Fingerprint(njit(f)).digest()

    assert digest(1.0) != digest(2.0)


def test_cache_key_covers_a_module_named_like_a_standard_one(monkeypatch, tmp_path):
    wave = python_types.ModuleType("wave")
    wave.__file__, wave.SPEED = str(tmp_path / "wave.py"), 1.0
    monkeypatch.setitem(sys.modules, "wave", wave)
    f = njit(lambda x: wave.SPEED * x)
    before, wave.SPEED = Fingerprint(f).digest(), 2.0
    assert Fingerprint(f).digest() != before


def test_a_function_passed_to_an_inner_gradient_reads_the_outer_input():
    k = 3.0
    model = njit(lambda x: k * x * x)
    slope = irad.grad(lambda x, g: g(x))
    assert irad.grad(lambda x: slope(x, model) + k, "k")(2.0) == 5.0


def test_a_rule_may_overwrite_its_record():
    scaled = njit(lambda x, r: x * r.k)

    @irad.defvjp(scaled)
    def _(x, r, result, seed):
        r.k *= seed
        return r.k, None

    _, pullback = irad.vjp(lambda x, table: scaled(x, table[0]))(1.0, np.array([(3.0,)], [("k", "f8")]))
    assert [pullback(2.0), pullback(2.0)] == [6.0, 6.0]


def test_stop_gradient_of_an_instance_made_inside():
    @jitclass([("value", types.float64)])
    class Held:
        def __init__(self, value):
            self.value = value

    assert irad.grad(lambda x: irad.stop_gradient(Held(x)).value * x)(3.0) == 3.0


def test_one_array_as_two_outputs_of_a_rule():
    @njit
    def double_both(p, q):
        p[0] *= 2
        q[0] *= 2

    irad.defvjp(double_both, out=("p", "q"))(lambda p, q, result, seeds: (2 * seeds[0], 2 * seeds[1]))

    def f(x):
        double_both(x, x)
        return x[0]

    with pytest.raises(irad.IradError, match="two of its `out` arrays share memory"):
        irad.grad(f)(np.ones(1))


def test_a_pullback_keeps_what_it_read_from_a_large_global():
    weights = np.full(200_000, 3.0)

    def f(x):
        total = 0.0
        for i in range(x.size):
            total += weights[i] * x[i]
        return total

    _, pullback = irad.vjp(f)(np.ones(2))
    weights[:] = 7.0
    assert list(pullback(1.0)) == [3.0, 3.0]
