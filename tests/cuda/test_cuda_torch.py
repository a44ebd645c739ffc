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
