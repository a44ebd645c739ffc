import math
from itertools import islice
from types import SimpleNamespace

import pytest
from numba import cuda, float64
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


def tensor(*shape):
    place = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.rand(shape, dtype=torch.float64, device=place, requires_grad=True)


def higher_derivatives(f, x, direction):
    """Reverse over reverse, forward over reverse, reverse over forward, and a third."""
    (first,) = torch.autograd.grad(f(x).square().sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.square().sum(), x, create_graph=True)
    with forward_ad.dual_level():
        result = f(dual := forward_ad.make_dual(x, direction))
        (gradient,) = torch.autograd.grad(result.square().sum(), dual, retain_graph=True)
        product, tangent = (forward_ad.unpack_dual(each).tangent for each in (gradient, result))
    yield from (first, second, product, tangent)
    yield torch.autograd.grad(tangent.square().sum(), x)
    yield torch.autograd.grad(second.sum(), x)


@pytest.mark.parametrize("count", [2, pytest.param(6, marks=pytest.mark.long)])
def test_higher_derivatives(count, device):
    def by_irad(x):
        return irad.to_torch(update[1, 8], out="y")(2 * x, x, torch.ones_like(x), x[0], 5)

    def by_torch(x):
        return 2 * x * (1 + x.sin()) + x[0] * x.flip(0) ** 2

    x, direction = tensor(5), tensor(5).detach()
    found = ([*islice(higher_derivatives(f, x, direction), count)] for f in (by_irad, by_torch))
    torch.testing.assert_close(*found, rtol=1e-11, atol=1e-11)
    if count > 2:
        slopes = (torch.func.grad(lambda x, f=f: f(x).square().sum()) for f in (by_irad, by_torch))
        torch.testing.assert_close(*(torch.func.jvp(slope, (x,), (direction,)) for slope in slopes))


def test_second_derivatives_through_shared_memory_shuffles_and_atomics(device):
    @cuda.jit
    def kernel(total, x):
        ring, t = cuda.shared.array(4, float64), cuda.threadIdx.x
        ring[t] = math.exp(x[t])
        cuda.syncthreads()
        cuda.atomic.add(total, 0, ring[(t + 1) % 4] * cuda.shfl_xor_sync(0xF, x[t], 2))

    x, operation = tensor(4), irad.to_torch(kernel[1, 4], out="total")
    got = torch.autograd.functional.hessian(lambda x: operation(x.new_zeros(1), x)[0], x)
    torch.testing.assert_close(got, torch.autograd.functional.hessian(lambda x: x.exp().roll(-1) @ x.roll(2), x))


def test_the_second_derivative_of_an_atomic_maximum_is_refused(device):
    @cuda.jit
    def kernel(top, x):
        cuda.atomic.max(top, 0, x[cuda.grid(1)] ** 2)

    x, operation = tensor(2), irad.to_torch(kernel[1, 2], out="top")
    with pytest.raises(irad.IradError, match=r"(?s)only first derivatives.*cuda\.atomic\.max"):
        torch.autograd.functional.hessian(lambda x: operation(x.new_zeros(1), x)[0], x)


def test_a_derivative_waits_for_pytorchs_current_stream(emulator, monkeypatch):
    """The interface of a tensor names no stream."""
    handle = 0x7F00_0000_2000  # non-blocking, as PyTorch's are

    class OnDevice(torch.Tensor):
        is_cuda = True
        __cuda_array_interface__ = property(lambda _: x.__cuda_array_interface__ | {"stream": None})

    @cuda.jit
    def double(x):
        x[0] *= 2

    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=handle))
    x, dx = cuda.to_device([1.0]), cuda.to_device([1.0])
    double[1, 1, cuda.external_stream(handle)](x)
    irad.autodiff(irad.Reverse, double[1, 1], irad.Duplicated(torch.zeros(1).double().as_subclass(OnDevice), dx))
    cuda.synchronize()
    assert (x[0], dx[0]) == (4, 2)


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
