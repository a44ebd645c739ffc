"""Operations made from plain functions see their variables and callees change."""

import numpy as np
import pytest
from numba import njit
from support import close, refused

import irad

long = pytest.mark.long


def test_torch_follows_variables_and_keeps_those_of_each_call():
    torch = pytest.importorskip("torch")
    k, data, index = 2.0, np.ones(2), 0
    operation = irad.to_torch(lambda x: k * (data[index] * x * x, 1)[0])
    x = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    first = operation(x)
    k, data[1], index = 3.0, 5.0, 1
    second = operation(x)
    data[:] = 0
    assert [torch.autograd.grad(y, x)[0].item() for y in (first, second)] == [4.0, 30.0]


@long
def test_torch_follows_the_variables_of_a_rule():
    torch = pytest.importorskip("torch")
    gain, rounded = 1.0, njit(lambda x: np.rint(x))
    irad.defvjp(rounded)(lambda x, result, cotangent: gain * cotangent)
    operation, x = irad.to_torch(rounded), torch.tensor(1.0, requires_grad=True)
    for gain in (1.0, -2.0):
        assert torch.autograd.grad(operation(x), x)[0] == gain


@long
def test_a_compiled_graph_reads_variables_and_refuses_other_callees():
    torch = pytest.importorskip("torch")
    k, tree, square = 2.0, {"w": np.ones(2)}, njit(lambda x: x * x)
    operation = irad.to_torch(lambda y, x: y.fill(k * tree["w"][0] * square(x)), out=0)
    compiled = torch.compile(lambda x: operation(torch.zeros(1), x).sum(), backend="aot_eager", fullgraph=True)
    x = torch.tensor(1.0, requires_grad=True)
    for k, tree["w"][0] in ((2.0, 1.0), (3.0, 5.0)):
        assert torch.autograd.grad(compiled(x), x)[0] == 2 * k * tree["w"][0]
    square = njit(lambda x: x)
    with refused("since torch.compile traced it"):
        compiled(x)


@pytest.mark.parametrize("is_double", [False, pytest.param(True, marks=long)])
def test_jax_follows_variables_at_their_own_precision(is_double):
    jax = pytest.importorskip("jax")
    k = 1 + 1e-10
    operation = irad.to_jax(lambda x: (k - 1) * 1e10 * x, result_shapes=lambda x: x.shape)
    with jax.enable_x64(is_double):
        first = jax.vjp(operation, np.ones(2))[1]
        k = 1 + 3e-10
        second = jax.vjp(operation, np.ones(2))[1]
        close([pullback(jax.numpy.ones(2))[0][0] for pullback in (first, second)], [1, 3], rtol=1e-5)
