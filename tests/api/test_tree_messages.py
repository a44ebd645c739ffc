"""Closures over parameter trees, and what users try next: each works, or the error says what to do."""

from dataclasses import dataclass

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError
from support import close, refused

import irad
from irad import grad, grad_jit

X = np.array([1.0, 2.0])
WEIGHTS = [{"w": np.array([5.0, 7.0])}]


@dataclass
class Model:
    gain: float
    layers: list

    def __call__(self, x):
        return self.gain * self.layers[0]["w"][1] * x[0]


def test_a_closure_over_a_dataclass_sees_it_change():
    model, run = Model(2.0, [{"w": np.array([0.0, 3.0])}]), njit(Model.__call__)

    def f(x):
        return run(model, x)

    close(grad(f)(X), [6, 0])
    model.gain, model.layers[0]["w"] = 4.0, np.array([0.0, 5.0])
    close(grad(f)(X), [20, 0])
    gradient = grad(f, wrt="model")(X)
    assert type(gradient) is Model and type(gradient.layers) is list
    close(irad.ravel(gradient)[0], [5, 0, 4])


def test_a_global_list_as_wrt():
    (layer,) = grad(lambda x: WEIGHTS[0]["w"][1] ** 2 * x, wrt="WEIGHTS")(3.0)
    close(layer["w"], [0, 42])


def test_the_way_to_call_a_dataclass():
    model = Model(2.0, WEIGHTS)
    with pytest.raises(TypingError, match=r"(?s)numba\.njit\(Model\.__call__\).*irad\.driver"):
        grad(lambda x: model(x))(X)
    close(grad(Model.__call__, wrt="x")(model, X), [14, 0])


def test_attached_derivatives_in_compiled_code():
    @grad_jit(wrt="k")
    def energy(x, k):
        return x * k**3

    force = njit(lambda k: energy.grad(2.0, k))
    assert (force(3.0), grad(force)(3.0)) == (54.0, 36.0)


def test_helpers_that_need_python_say_so():
    with pytest.raises(TypingError, match="tree_map does not run in compiled code"):
        njit(lambda x: irad.tree_map(abs, (x, x)))(2.0)


def test_an_undecorated_callee_with_a_rule():
    scale = 1.0

    def inner(x):
        return scale * x * x

    @irad.defvjp(inner)
    def _(x, result, cotangent):
        return (7 * cotangent,)

    both = irad.value_and_grad(lambda x: 3 * inner(x))
    assert both(2.0) == (12.0, 21.0)
    scale = 2.0
    assert both(2.0) == (24.0, 21.0)


def test_half_precision_is_refused():
    half = X.astype(np.float16)
    for call in (
        lambda: grad(njit(lambda x: x))(half[0]),
        lambda: grad(lambda p: p["a"][0])({"a": half}),
        lambda: grad(lambda x: x * half[0])(2.0),
        lambda: irad.jvp(lambda x: x[0])(X, half),
    ):
        with refused("float16", "astype"):
            call()


def test_a_tangent_of_another_dtype_is_converted():
    product = irad.jvp(njit(lambda p: p["x"][0] * p["x"][1]))
    assert product({"x": X}, {"x": np.array([1, 3])}) == (2.0, 5.0)
