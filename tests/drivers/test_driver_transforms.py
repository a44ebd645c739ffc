"""What each transform makes of a driver."""

import dataclasses
import inspect
import pickle

import numpy as np
import pytest
from driven import X

import irad


@dataclasses.dataclass
class Settings:
    gain: float
    weights: np.ndarray
    name: str


class Model:
    def __init__(self, settings):
        self.weights = settings.gain * settings.weights

    def output(self, t):
        return np.sin(self.weights * t)


@irad.driver
def loss(settings, t=2.0, *, offset=0.0):
    total = Model(settings).output(t).sum()
    unused = len(settings.name)
    return total + offset * unused


SETTINGS = Settings(0.5, X, "rod")
SLOPES = np.cos(X)


def test_trees_names_and_defaults():
    value, (tree, along_t, along_offset) = irad.value_and_grad(loss, wrt=(0, "t", "offset"))(SETTINGS)
    assert value == loss(SETTINGS) and tree.name is None and along_offset == 3
    np.testing.assert_allclose([tree.gain, along_t], [2 * SLOPES @ X, 0.5 * SLOPES @ X])
    np.testing.assert_allclose(tree.weights, SLOPES)
    assert list(inspect.signature(irad.jvp(loss, "t")).parameters) == ["settings", "t", "tangent", "offset"]
    assert irad.jvp(loss, "t")(SETTINGS, 2.0, 3.0)[1] == pytest.approx(1.5 * SLOPES @ X)


def test_aux_may_be_anything():
    gradient, model = irad.grad(irad.driver(lambda s: (s.gain**2, Model(s))), has_aux=True)(SETTINGS)
    assert gradient.gain == 1 and model.weights.tolist() == (X / 2).tolist()


def advance(state, rate):
    state["u"] *= rate
    state["time"] = state["time"] + rate
    state["log"] = "advanced"


def test_arguments_are_left_as_a_plain_call_leaves_them():
    u = X.copy()
    state = {"u": u, "time": 1.0}
    result, pullback = irad.vjp(irad.driver(advance), wrt=(0, 1), out="state")(state, 2.0)
    assert result is state and state["u"] is u and (state["time"], state["log"]) == (3.0, "advanced")
    np.testing.assert_array_equal(u, 2 * X)
    along_state, along_rate = pullback({"u": np.ones(6), "time": 10.0, "log": None})
    assert along_state["u"].tolist() == [2] * 6 and along_state["time"] == 10
    assert along_rate == pytest.approx(X.sum() + 10)
    with pytest.raises(irad.IradError, match="shape"):
        pullback({"u": np.ones(5), "time": 1.0, "log": None})
    irad.check_grad(irad.driver(advance), {"u": X, "time": 1.0}, 2.0, out="state")


@pytest.mark.parametrize("mode", ["auto", "forward"])
def test_jacobian(mode):
    def f(settings):
        return {"y": Model(settings).output(2.0), "count": 3}

    found = irad.jacobian(irad.driver(f), mode=mode)(SETTINGS)
    assert found["count"] is None and found["y"].name is None
    np.testing.assert_allclose(found["y"].weights, np.diag(SLOPES))
    np.testing.assert_allclose(found["y"].gain, 2 * SLOPES * X)


def test_check_grad_notices_a_wrong_rule():
    def cube(x):
        return x**3

    irad.check_grad(loss, SETTINGS, 1.0)
    irad.defvjp(cube)(lambda x, result, cotangent: 2 * x * x * cotangent)
    with pytest.raises(AssertionError, match="`x`"):
        irad.check_grad(irad.driver(lambda x: cube(x)), X)


def test_explain():
    explanation = irad.explain(loss, SETTINGS)
    active = [line.text.strip() for line in explanation.lines if line.active]
    assert "return np.sin(self.weights * t)" in active and "unused = len(settings.name)" not in active
    assert explanation.tape_bytes == 2 * X.nbytes
    with pytest.warns(UserWarning, match="does not depend on `y`"):
        irad.explain(irad.driver(lambda x, y: x * 2), 1.0, 2.0, wrt="y")


def test_derivatives_pickle():
    assert pickle.loads(pickle.dumps(irad.grad(loss, "t")))(SETTINGS) == irad.grad(loss, "t")(SETTINGS)


def test_torch_and_jax():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    f = irad.driver(lambda x: Model(Settings(0.5, x, "")).output(2.0))
    x = torch.tensor(X, requires_grad=True)
    irad.to_torch(f)(x).sum().backward()
    np.testing.assert_allclose(x.grad, SLOPES)
    operation = irad.to_jax(f, result_shapes=lambda x: x.shape)
    np.testing.assert_allclose(jax.jit(jax.grad(lambda x: operation(x).sum()))(X), SLOPES, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: irad.grad(irad.driver(lambda x: x))(X), "array of shape"),
        (lambda: irad.grad(irad.driver(lambda n: n * 1.0))(3), "holds no floats"),
        (lambda: irad.grad(loss, wrt="gain"), "names no parameter"),
        (lambda: irad.vjp(irad.driver(Model))(SETTINGS), "inside a Model"),
        (lambda: irad.hessian(loss), "Python driver"),
        (lambda: irad.jacobian(loss, sparse=True), "dense"),
        (lambda: irad.grad(loss, tape_limit=8)(SETTINGS), "has to keep"),
    ],
)
def test_misuse(call, words):
    with pytest.raises(irad.IradError, match=words):
        call()
