"""The CPU's tools on `kernel[grid, block]`, rules for kernels, and device arrays in trees."""

import math

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal

import irad
from irad import Active, Duplicated, Forward, IradError, Reverse

pytestmark = pytest.mark.usefixtures("device")
X, SEED = np.array([0.3, 1.2, 2.7]), np.array([1.0, -2.0, 0.5])


@cuda.jit
def wave(y, x, a, unused):
    i = cuda.grid(1)
    y[i] = a * math.sin(x[i])


@pytest.mark.parametrize("put", [np.array, cuda.to_device])
def test_transforms_of_a_kernel(put):
    def args():
        return put(np.zeros(3)), put(X), 2.0, 1.0

    kernel = wave[1, 3]
    result, pullback = irad.vjp(kernel, wrt=("x", "a"), out="y")(*args())
    dx, da = pullback(put(SEED))
    assert type(result) is type(dx) is type(put(X))
    assert_allclose(np.asarray(dx), 2 * np.cos(X) * SEED)
    assert_allclose(da, np.sin(X) @ SEED)
    y, x, a, unused = args()
    _, tangent = irad.jvp(kernel, wrt=("x", "a"), out="y")(y, x, a, (put(SEED), 0.5), unused)
    assert_allclose(np.asarray(tangent), 2 * np.cos(X) * SEED + 0.5 * np.sin(X))
    for mode in ("reverse", "forward"):
        assert_allclose(irad.jacobian(kernel, wrt="x", out="y", mode=mode)(*args()), np.diag(2 * np.cos(X)))
    irad.check_grad(kernel, *args(), wrt=("x", "a"), out="y")


def test_explain_marks_a_kernels_lines():
    y = cuda.to_device(X)
    with pytest.warns(match="does not depend on `unused`"):
        explanation = irad.explain(wave[1, 3], y, X, 2.0, 1.0, wrt=("x", "unused"))
    assert [line.text.strip() for line in explanation.lines if line.active] == ["y[i] = a * math.sin(x[i])"]
    assert_array_equal(y.copy_to_host(), X)


def test_a_kernel_without_its_configuration_or_outputs():
    with pytest.raises(IradError, match=r"kernel\[grid, block\]"):
        irad.vjp(wave)
    with pytest.raises(IradError, match="out="):
        irad.vjp(wave[1, 3], wrt="x")(np.zeros(3), X, 2.0, 1.0)


@cuda.jit
def rounded(y, x, a):
    i = cuda.grid(1)
    y[i] = a * math.floor(x[i] + 0.5)


@irad.defvjp(rounded, out="y")
def _(y, x, a, result, cotangent):
    return None, a * np.asarray(cotangent), np.asarray(result) @ np.asarray(cotangent) / a


@irad.defjvp(rounded, out="y")
def _(y, x, a, result, dy, dx, da):
    return a * np.asarray(dx) + da * np.asarray(result) / a


def test_a_kernels_rule_applies_in_every_interface():
    def program(x, a):
        y = cuda.device_array(3)
        rounded[1, 3](y, cuda.to_device(x), a)
        return y.copy_to_host() @ SEED

    dx, da = irad.grad(irad.driver(program), wrt=(0, 1))(X, 2.0)
    assert_allclose([*dx, da], [*2 * SEED, np.round(X) @ SEED])
    assert_allclose(irad.jvp(irad.driver(program), wrt=(0, 1))(X, 2.0, (X, 1.0))[1], (2 * X + np.round(X)) @ SEED)

    y, dy, dx = np.zeros(3), SEED.copy(), np.ones(3)
    *_, da = irad.autodiff(Reverse, rounded[1, 3], Duplicated(y, dy), Duplicated(X, dx), Active(2.0))
    assert_allclose([y, dy, dx], [2 * np.round(X), np.zeros(3), 1 + 2 * SEED])
    assert_allclose(da, np.round(X) @ SEED)
    irad.autodiff(Forward, rounded[1, 3], Duplicated(y, dy), Duplicated(X, SEED), 2.0)
    assert_allclose(dy, 2 * SEED)

    tape, y, x = irad.cuda.Tape(), cuda.device_array(3), cuda.to_device(X)
    tape.launch(rounded[1, 3], y, x, 2.0)
    assert_allclose(tape.gradient(of=y, wrt=x, seed=SEED).copy_to_host(), 2 * SEED)

    with pytest.raises(AssertionError, match="`x` is off"):
        irad.check_grad(rounded[1, 3], np.zeros(3), X, 2.0, wrt="x", out="y")


def test_what_a_rule_does_not_cover_is_refused_if_it_is_used():
    @cuda.jit
    def both(y, spare, x):
        y[0] = spare[0] = x[0]

    irad.defvjp(both, out="y", wrt="x")(lambda y, spare, x, result, cotangent: 5 * cotangent)

    def program(x, chosen):
        arrays = np.zeros((2, 1))
        both[1, 1](arrays[0], arrays[1], x)
        return arrays[chosen, 0]

    assert irad.grad(irad.driver(program))(X[:1], 0) == 5
    with pytest.raises(IradError, match="`spare`, but its rule"):
        irad.grad(irad.driver(program))(X[:1], 1)
    with pytest.raises(IradError, match="its rule"):
        irad.jvp(irad.driver(program))(X[:1], X[:1], 0)


def test_the_helpers_keep_device_arrays_on_the_device():
    table = np.arange(6, dtype=np.float32).reshape(2, 3)
    tree = {"w": cuda.to_device(np.asfortranarray(table)), "b": [cuda.to_device(X)], "n": cuda.to_device([1, 2])}
    vector, unravel = irad.ravel(tree)
    assert_array_equal(vector, [*table.ravel(), *X])
    assert_array_equal(unravel(2 * vector)["w"].copy_to_host(), 2 * table, strict=True)
    assert_array_equal(irad.make_zero(tree)["w"].copy_to_host(), 0 * table, strict=True)
    assert_array_equal(np.concatenate([leaf.copy_to_host() for leaf in irad.leaves(tree)]), vector)
    assert irad.tree_map(lambda leaf: leaf.size, tree) == {"w": 6, "b": [3], "n": tree["n"]}
    copy = irad.stop_gradient(tree)
    tree["b"][0][0] = 9.0
    assert_array_equal(copy["b"][0].copy_to_host(), X)


def test_the_helpers_in_a_driver():
    def program(tree):
        frozen = irad.stop_gradient(tree)["a"].copy_to_host()
        return (irad.ravel(tree)[0] ** 2).sum() + irad.leaves(tree)[1][2] + frozen.sum() + irad.make_zero(tree)["a"][0]

    gradient = irad.grad(irad.driver(program))({"a": cuda.to_device(X), "b": cuda.to_device(np.eye(2))})
    assert_allclose(gradient["a"].copy_to_host(), 2 * X)
    assert_allclose(gradient["b"].copy_to_host(), [[2, 0], [1, 2]])
