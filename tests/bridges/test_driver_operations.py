"""The adapters on a driver, whose derivatives are worked out by hand."""

import numpy as np
import pytest
from support import close, refused, vector

import irad

X = vector(3)


@irad.driver
def waves(x, settings):
    return settings["gain"] * np.sin(x)


def shape_of_x(x, settings):
    return x.shape


def test_torch():
    torch = pytest.importorskip("torch")
    x, gain = torch.tensor(X, requires_grad=True), torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    total = irad.to_torch(waves)(x, {"gain": gain, "name": "sine"}).sum()
    by_x, by_gain = torch.autograd.grad(total, (x, gain), retain_graph=True)
    close(by_x.numpy(), 2 * np.cos(X))
    close(by_gain.item(), np.sin(X).sum())
    with refused("first derivatives only"):
        torch.autograd.grad(total, x, create_graph=True)
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x.detach(), torch.ones_like(x))
        tangent = torch.autograd.forward_ad.unpack_dual(irad.to_torch(waves)(dual, {"gain": 2.0})).tangent
    close(tangent.numpy(), 2 * np.cos(X))


def test_jax():
    jax = pytest.importorskip("jax")
    operation = irad.to_jax(waves, result_shapes=shape_of_x)
    with jax.enable_x64():
        close(jax.jit(jax.grad(lambda x: operation(x, {"gain": 2.0}).sum()))(X), 2 * np.cos(X))
        close(jax.jvp(lambda gain: operation(X, {"gain": gain}), (2.0,), (1.0,))[1], np.sin(X))
        with refused("runs as Python", "result_shapes="):
            irad.to_jax(waves)(X, {"gain": 2.0})


def test_pytensor():
    pytensor = pytest.importorskip("pytensor")
    x = pytensor.tensor.dvector("x")
    total = irad.to_pytensor(waves, result_shapes=shape_of_x)(x, {"gain": 2.0}).sum()
    close(pytensor.function([x], pytensor.grad(total, x), mode="FAST_COMPILE")(X), 2 * np.cos(X))


def test_linear_operator():
    pytest.importorskip("scipy")
    by_x, by_settings = irad.linear_operator(waves, ("x", "settings"))(X, {"gain": 2.0})
    close(by_x @ np.eye(3), np.diag(2 * np.cos(X)))
    close(by_settings.T @ np.ones(3), [np.sin(X).sum()])
