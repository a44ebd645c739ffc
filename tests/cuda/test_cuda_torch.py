import math

import pytest
from numba import cuda
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float64

import irad

torch = pytest.importorskip("torch")
forward_ad = torch.autograd.forward_ad


@cuda.jit
def update(y, x, scratch, a, n):
    i = cuda.grid(1)
    if i < n:
        scratch[i] += math.sin(x[i])
        y[i] = y[i] * scratch[i] + a * x[n - 1 - i] ** 2


def test_a_kernel_as_a_pytorch_operation(device):
    place = "cuda" if torch.cuda.is_available() else "cpu"
    base = torch.rand(5, 3, dtype=torch.float64, device=place, requires_grad=True)
    a, scratch = torch.tensor(1.5, dtype=torch.float64, requires_grad=True), torch.ones_like(base[:, 0])
    y, x = base[:, 0], base[:, 1]
    got, want = irad.to_torch(update[1, 8], out="y")(y, x, scratch, a, n=5), y * (1 + x.sin()) + a * x.flip(0) ** 2
    torch.testing.assert_close(got, want)
    gradients = [torch.autograd.grad(each.square().sum(), (base, a), retain_graph=True) for each in (got, want)]
    torch.testing.assert_close(*gradients, rtol=1e-13, atol=1e-13)
    assert (scratch == 1).all()
    with pytest.raises(irad.IradError, match="out="):
        irad.to_torch(update[1, 8])


def test_forward_mode_works_and_second_derivatives_are_refused(device):
    x = torch.rand(5, dtype=torch.float64, device="cuda" if torch.cuda.is_available() else "cpu", requires_grad=True)

    def total(x):
        return irad.to_torch(update[1, 8], out="y")(torch.zeros_like(x), x, torch.ones_like(x), 1.5, 5).sum()

    (gradient,) = torch.autograd.grad(total(x), x, create_graph=True)
    torch.testing.assert_close(gradient, 3 * x)
    with pytest.raises(irad.IradError, match="second derivative"):
        (gradient.square().sum() + x.sum()).backward()
    with pytest.raises(irad.IradError, match="second derivative"):
        torch.autograd.functional.hessian(total, x)
    with forward_ad.dual_level():
        torch.testing.assert_close(forward_ad.unpack_dual(total(forward_ad.make_dual(x, 2 * x))).tangent, 6 * x @ x)


def test_dropout_with_random_states_and_many_sizes_of_block(device):
    @cuda.jit
    def dropout(y, x, states):
        i = cuda.grid(1)
        if i < x.size:
            y[i] = x[i] if xoroshiro128p_uniform_float64(states, i) < 0.5 else 0.0

    states = create_xoroshiro128p_states(32, seed=1)
    x = torch.ones(32, dtype=torch.float64, device="cuda" if torch.cuda.is_available() else "cpu", requires_grad=True)
    masks = [
        irad.to_torch(dropout[32 // block, block], out="y")(torch.zeros_like(x), x, states) for block in (4, 8, 32)
    ]
    assert not masks[0].equal(masks[1])
    advanced = states.copy_to_host()
    for mask in masks * 2:
        assert torch.autograd.grad(mask.sum(), x, retain_graph=True)[0].equal(mask)
    assert (states.copy_to_host() == advanced).all()
    assert len(dropout._irad_device_code) == 2  # the kernel and one adjoint
