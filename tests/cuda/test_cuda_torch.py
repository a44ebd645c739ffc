import math

import pytest
from numba import cuda

import irad

torch = pytest.importorskip("torch")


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


def test_second_and_forward_derivatives_are_refused(device):
    x = torch.rand(5, dtype=torch.float64, device="cuda" if torch.cuda.is_available() else "cpu", requires_grad=True)

    def total(x):
        return irad.to_torch(update[1, 8], out="y")(torch.zeros_like(x), x, torch.ones_like(x), 1.5, 5).sum()

    (gradient,) = torch.autograd.grad(total(x), x, create_graph=True)
    torch.testing.assert_close(gradient, 3 * x)
    with pytest.raises(irad.IradError, match="second derivative"):
        (gradient.square().sum() + x.sum()).backward()
    with pytest.raises(irad.IradError, match="second derivative"):
        torch.autograd.functional.hessian(total, x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(irad.IradError, match="forward-mode"):
        total(torch.autograd.forward_ad.make_dual(x, torch.ones_like(x)))
