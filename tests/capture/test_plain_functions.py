"""The derivative of a plain Python function is that of the function as it would run now."""

import copy
import gc
import math
import pickle
import weakref
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType

import numba
import numpy as np
import pytest
from numba import njit, objmode, prange
from numba.core import event
from numba.extending import register_jitable
from support import close, refused

import irad
from irad import Active, BatchDuplicated, Duplicated, Forward, Reverse, autodiff, grad

long = pytest.mark.long
X = np.array([1.0, 2.0])
GAIN = 2.0


@contextmanager
def without_compiling():
    with event.install_recorder("numba:compile") as recorder:
        yield
    assert not recorder.buffer


@pytest.fixture
def set_gain(monkeypatch):
    return lambda value: monkeypatch.setitem(globals(), "GAIN", value)


def test_cells_globals_attributes_and_defaults_change_without_compiling(set_gain):
    settings = ModuleType("settings")
    settings.inner = ModuleType("inner")
    settings.inner.shift, rows, k = 1.0, np.arange(6.0).reshape(3, 2), 0

    def f(x, scale=1.0):
        return scale * sum([GAIN * rows[k, i] * x[i] for i in range(2)]) + settings.inner.shift * x[0]

    slope = grad(f)
    close(slope(X), [1, 2])
    with without_compiling():
        k = 2
        close(slope(X), [9, 10])
        rows[2] = 1
        close(slope(X), [3, 2])
        rows = np.full((5, 2), 2.0)
        set_gain(3.0)
        close(slope(X), [7, 6])
        settings.inner.shift, f.__defaults__ = 0.0, (10.0,)
        close(slope(X), [60, 60])
    assert slope.signatures == list(slope.inspect_llvm()) and len(slope.signatures[0]) == 2
    assert slope.inspect_asm(slope.signatures[0])


def test_a_closure_per_sample_compiles_once():
    def loss_of(sample, label, power):
        return lambda w, weight=label: weight * (w[0] * sample["x"][0] + sample["bias"] - label) ** power

    def check(x, label, power):
        found = irad.value_and_grad(loss_of({"x": np.array([x]), "bias": 0.5}, label, power))(X)
        error = x + 0.5 - label
        close([found[0], *found[1]], [label * error**power, label * power * error ** (power - 1) * x, 0])

    check(3.0, 1.0, 2)
    with without_compiling():
        check(-1.0, 2.0, 3)
        check(4.0, -1.0, 2)


def test_callees_change():
    activation = njit(lambda x: x * x)

    def f(x):
        return activation(x)

    slope = grad(f)
    assert slope(3.0) == 6.0
    activation = math.sin
    close(slope(3.0), math.cos(3))
    k = 2.0
    activation = njit(lambda x: k * x)
    assert slope(3.0) == 2.0
    k = 5.0
    assert slope(3.0) == f(1.0) == 2.0
    activation.recompile()
    assert slope(3.0) == f(1.0) == 5.0
    f.__code__ = (lambda x: 2 * activation(x)).__code__
    assert slope(3.0) == 10.0


@long
def test_an_inlined_callee_keeps_what_it_has_frozen():
    k = 2.0
    scale = njit(lambda x: k * x, inline="always")
    scale(1.0)
    k = 3.0
    assert irad.value_and_grad(lambda x: scale(x))(1.0) == (2.0, 2.0)


def test_an_assignment_that_numba_would_drop_is_refused():
    k = 2.0

    def f(x):
        nonlocal k
        k += 1
        return k * x

    with refused("nonlocal `k`", r"k \+= 1"):
        grad(f)(1.0)


@long
def test_variables_of_jitable_callees_and_of_called_derivatives():
    a, b = 2.0, 3.0
    inner = register_jitable(lambda x: a * x)
    outer = register_jitable(lambda x: inner(x) * x)
    force = grad(lambda x: b * x**2)
    slope = grad(lambda x: outer(x) + force(x))
    assert slope(1.0) == 10.0
    a = 4.0
    assert slope(1.0) == 14.0
    b = 1.0
    assert slope(1.0) == 10.0


def test_what_numba_needs_as_a_constant_stays_one_and_the_rest_an_argument():
    index, row, field, squares, dtype = 0, 0, "mass", True, np.float64
    bodies = np.array([(2.0, 5.0), (3.0, 7.0)], [("mass", float), ("charge", float)])

    def f(parts):
        weight = np.full(1, bodies[field][row], dtype)[0]
        return weight * np.sum(parts[index] ** 2 if squares else parts[index])

    slope, parts = grad(f), (X, np.ones((1, 1)))
    close(slope(parts)[0], 4 * X)
    with without_compiling():
        row = 1
        close(slope(parts)[0], 6 * X)
    index, field, squares = 1, "charge", False
    close(slope(parts)[1], [[7]])


@long
def test_numbers_that_prune_branches():
    mode, foreign = 0, numba.cfunc("float64(float64)")(lambda x: x).ctypes

    def unstable(x):
        if mode == 1:
            return np.full(2, x)
        return x * x

    def unused(x):
        if mode == 1:
            return foreign(x)
        return x * x

    assert grad(unstable)(3.0) == grad(unused)(3.0) == 6.0
    mode = 1
    with refused("real float"):
        grad(unstable)(3.0)
    with refused("foreign"):
        grad(unused)(3.0)


@long
def test_variables_in_inner_functions_and_objmode(set_gain):
    apply, batch, calls = njit(lambda function, x: function(x)), np.zeros(1), []

    def f(x):
        total = apply(lambda y: GAIN * y, x)
        for t in range(2):
            with objmode():
                batch[0] = t + 1.0
                calls.append(t)
            total += batch[0] * x
        return total

    assert grad(f)(1.0) == 5.0
    set_gain(4.0)
    assert grad(f)(1.0) == 7.0 and calls == [0, 1] * 2


@long
@pytest.mark.parametrize("power", [3, -2, 7])
def test_an_exponent_gives_the_bits_of_a_constant_one(power):
    def f(x):
        return x**power

    compiled = irad.value_and_grad(njit(f))
    for x in np.random.default_rng(0).uniform(0.1, 9, 20):
        assert irad.value_and_grad(f)(x)[0] == compiled(x)[0]
        close(irad.value_and_grad(f)(x)[1], power * x ** (power - 1))


TRANSFORMS = {
    "vjp": lambda f: irad.vjp(f)(2.0)[1](1.0) / 12,
    "limit": lambda f: irad.vjp(f, tape_limit="1MB")(2.0)[1](1.0) / 12,
    "jvp": lambda f: irad.jvp(f)(x=2.0, tangent=1.0)[1] / 12,
    "hvp": lambda f: irad.hvp(f)(2.0, 1.0) / 12,
    "jacobian": lambda f: irad.jacobian(f)(2.0) / 12,
    "hessian": lambda f: irad.hessian(f)(2.0) / 12,
    "nested": lambda f: grad(grad(f))(2.0) / 12,
    "tangent": lambda f: autodiff(Reverse, irad.jvp(f), 2.0, Active(1.0), seed=(0, 1.0))[1] / 12,
    "reverse": lambda f: autodiff(Reverse, f, Active(2.0))[0] / 12,
    "batch": lambda f: autodiff(Forward, f, BatchDuplicated(2.0, (0.0, 1.0)))[1] / 12,
}


@pytest.mark.parametrize("name", [n if n in ("vjp", "nested") else pytest.param(n, marks=long) for n in TRANSFORMS])
def test_every_transform(name):
    def cubic(k):
        return lambda x: k * x * x * x

    close(TRANSFORMS[name](cubic(2.0)), 2.0)
    with without_compiling():
        close(TRANSFORMS[name](cubic(5.0)), 5.0)


@long
def test_a_pullback_keeps_the_values_of_its_call():
    data = np.array([2.0])
    pullbacks = [irad.vjp(lambda x: data[0] * x * x, tape_limit=limit)(1.0)[1] for limit in (None, "1MB")]
    data[0] = 9.0
    assert [pullback(1.0) for pullback in pullbacks] == [4.0, 4.0]


@long
def test_check_grad_and_explain():
    k, scratch = 1.0, np.zeros(1)
    double = njit(lambda x: 2 * x)
    irad.defvjp(double)(lambda x, result, cotangent: 3 * cotangent)

    def f(x):
        scratch[0] += x
        return k * double(x) + scratch[0]

    with pytest.raises(AssertionError, match="`x` is off"):
        irad.check_grad(f, 1.0)
    k = 0.0
    irad.check_grad(f, 1.0)
    assert "with respect to k" in repr(irad.explain(f, 1.0, wrt="k")) and scratch[0] == 0


@dataclass
class Layer:
    w: np.ndarray
    b: float


def test_wrt_a_variable_that_is_being_optimised():
    layer = Layer(X.copy(), 1.0)
    slope = grad(lambda x: (layer.w[0] * x + layer.b) ** 2, ("layer", "x"))
    assert slope(2.0)[0].b == 6.0
    with without_compiling():
        layer.w[0], layer.b = 3.0, 0.0
        found, dx = slope(2.0)
    assert (list(found.w), found.b, dx) == ([24.0, 0.0], 12.0, 36.0)


@long
def test_the_shadow_and_the_tangent_of_a_variable():
    k = 2.0

    def f(x, y=1.0):
        return k * k * x * y

    for k in (2.0, 3.0):
        shadows = irad.make_zero(f), irad.make_zero(f)
        assert autodiff(Reverse, Duplicated(f, shadows[0]), Active(5.0)) == (k * k,)
        autodiff(Reverse, BatchDuplicated(f, shadows), 5.0, seed=(1.0, 3.0))
        assert (shadows[0].k, shadows[1].k) == (20 * k, 30 * k)
        assert autodiff(Forward, Duplicated(f, shadows[0]), 1.0) == 40 * k * k
        assert irad.jvp(f, "k")(5.0, 1.0, 1.0)[1] == 10 * k
        assert grad(grad(f), "k")(5.0) == 2 * k


@long
def test_wrt_a_global_that_an_argument_reads_too():
    assert grad(lambda x, other: GAIN * other(x), "GAIN")(3.0, njit(lambda x: GAIN * x)) == 12.0


def test_compiled_callers_follow():
    k, table = 2.0, np.ones(1)
    slope = grad(lambda x: k * table[0] * x * x)
    inner = njit(lambda x: slope(x))
    caller = njit(lambda x: inner(x), nogil=True)
    assert caller(1.0) == 4.0
    with without_compiling():
        table[0] = 3.0
        assert caller(1.0) == 12.0
    for k in (1.0, 5.0):
        assert caller(1.0) == 6 * k


@long
def test_derivatives_of_compiled_callers_and_threads_follow(set_gain):
    slope = grad(lambda x: GAIN * x * x)
    caller = njit(lambda x: slope(x))

    @njit(parallel=True)
    def slopes(x):
        out = np.empty(x.size)
        for i in prange(x.size):
            out[i] = slope(x[i])
        return out

    for gain in (2.0, 3.0):
        set_gain(gain)
        close(slopes(np.arange(99.0)), 2 * gain * np.arange(99.0))
        assert grad(caller)(1.0) == autodiff(Reverse, caller, Active(1.0))[0] == 2 * gain


@long
def test_a_compiled_caller_is_refused_another_type():
    k = 2.0
    push = irad.jvp(lambda x: k * x)
    caller = njit(lambda x: push(x, 1.0))
    assert caller(1.0) == (2.0, 2.0)
    twice = irad.jvp(lambda x: push(x, x)[1])
    assert twice(1.0, 1.0) == (2.0, 2.0)
    k = 2j
    assert twice(1.0, 1.0) == (2j, 2j)
    with refused("another type", "recompile"):
        caller(1.0)
    with refused("another type", "recompile"):
        irad.jvp(caller)(1.0, 1.0)
    caller.recompile()
    assert caller(1.0) == push(1.0, 1.0) == (2j, 2j)


@long
def test_a_compiled_caller_follows_a_tree_and_is_refused_a_container():
    tree = {"k": 2.0, "w": [np.ones(1)]}
    slope = grad(lambda x: tree["k"] * tree["w"][0][0] * x)
    caller = njit(lambda x: slope(x))
    assert caller(1.0) == 2.0
    tree["w"][0] = np.full(1, 3.0)
    assert caller(1.0) == 6.0
    tree["w"] = numba.typed.List([np.ones(1)])
    assert slope(1.0) == 2.0
    with refused("cannot hand it `tree`"):
        caller(1.0)


def test_a_plain_rule_follows_the_variables_that_its_function_has_not_frozen():
    k, weight = 2.0, np.ones(1)
    f = njit(lambda x: k * x)
    irad.defvjp(f)(lambda x, result, cotangent: k * weight[0] * cotangent)
    assert grad(f)(1.0) == 2.0
    weight[0] = -1.0
    assert grad(f)(1.0) == -2.0
    k = 5.0
    assert grad(f)(1.0) == -f(1.0) == -2.0


@long
def test_a_plain_function_and_its_rule_change_together():
    k = 2.0

    def f(x):
        return k * np.floor(x)

    assert grad(f)(1.0) == 0.0
    irad.defvjp(f)(lambda x, result, cotangent: k * cotangent)
    for k in (2.0, 3.0):
        assert irad.value_and_grad(f)(1.0) == (k, k) and irad.vjp(f)(1.0)[1](1.0) == k


def test_a_pickle_has_the_values_of_its_time():
    k = 2.0
    slope = grad(lambda x: k * x)
    assert pickle.loads(pickle.dumps(slope)) is copy.deepcopy(slope) is slope
    pickles = []
    for k in (3.0, 4.0):  # noqa: B007
        pickles.append(pickle.dumps(slope))
    del slope
    gc.collect()
    assert pickle.loads(pickles[0])(1.0) == 3.0
    with without_compiling():
        assert pickle.loads(pickles[1])(1.0) == 4.0


def test_a_sample_is_not_kept_alive():
    def slope_for(sample):
        return grad(lambda x: sample[0] * x)(1.0)

    sample = np.ones(1)
    assert slope_for(sample) == 1.0
    reference = weakref.ref(sample)
    del sample
    gc.collect()
    assert reference() is None


def test_errors_show_no_hidden_parameters():
    k = 2.0
    with pytest.raises(TypeError, match="expected 1, got 0"):
        grad(lambda x: k * x)()
    with pytest.raises(numba.TypingError) as caught:
        grad(lambda x: k * x[0])(1.0)
    assert "<lambda>(x: float64)" in caught.value.__notes__[0]
