"""Each refusal has to show the user's line."""

import numpy as np
import pytest
from numba import cuda, float32, float64, int64
from numba.cuda import libdevice

import irad
from irad import Active, Duplicated, IradError, Reverse, autodiff
from irad.cuda._numba.capture import _some_device

pytestmark = pytest.mark.usefixtures("device")
REFUSED = {}


def refused(reason, line):
    def register(function):
        REFUSED[function.__name__] = cuda.jit(function), reason, line

    return register


airy = cuda.declare_device("airy", "float64(float64)")


@cuda.jit(device=True)
def wave(v):
    return airy(v)


@cuda.jit(device=True)
def square(v):
    return v * v


slope = irad.grad(square)


@refused("no derivative is known", "return airy(v)")
def unknown_function(y, x, n):
    y[0] = wave(x[0])


@refused("bits of a float", "double_as_longlong")
def bit_tricks(y, x, n):
    y[0] = libdevice.double_as_longlong(x[0]) >> 1


@refused("order of threads", "cuda.atomic.add(y, 0, x[0])")
def running_sum(y, x, n):
    y[1] = cuda.atomic.add(y, 0, x[0])


@refused("lock or a counter", "cuda.atomic.cas")
def lock(y, x, n):
    while cuda.atomic.cas(n, 0, 0, 1):
        pass
    y[0] *= x[0]
    cuda.threadfence()
    cuda.atomic.exch(n, 0, 0)


@refused("an array of its own", "cuda.atomic.add(y, 1, x[0])")
def maximum_beside_a_sum(y, x, n):
    cuda.atomic.max(y, 0, x[0])
    cuda.atomic.add(y, 1, x[0])


@refused("both an atomic maximum and a minimum", "cuda.atomic.min(y, n[0], x[1])")
def minimum_after_a_maximum(y, x, n):
    cuda.atomic.max(y, 0, x[0])
    cuda.syncthreads()
    cuda.atomic.min(y, n[0], x[1])


@refused("two runs that agree", "cuda.atomic.add(n, 0, 1)")
def maximum_in_a_queue(y, x, n):
    cuda.atomic.max(y, 0, x[cuda.atomic.add(n, 0, 1)])


@refused("131,072 bytes of shared memory and its derivative 262,144", "in too_much_shared_memory")
def too_much_shared_memory(y, x, n):
    tile = cuda.shared.array(0, float64)
    tile[n[0]] = x[0]
    y[0] = tile[n[1]]


@pytest.mark.parametrize("name", REFUSED)
def test_refused_kernel(name):
    kernel, reason, line = REFUSED[name]
    y, x = Duplicated(np.zeros(2), np.ones(2)), Active(np.ones(2))
    with pytest.raises(IradError, match=reason) as caught:
        autodiff(Reverse, kernel[1, 1, 0, 131072], y, x, np.zeros(2, np.int32))
    assert "test_cuda_refusals.py:" in str(caught.value)
    assert line in str(caught.value)
    assert not y.value.any()


@pytest.mark.parametrize("transform", [irad.vjp, irad.jacobian, irad.hessian])
def test_transforms_that_are_for_the_cpu(transform):
    with pytest.raises(IradError, match="is for CPU functions"):
        transform(square)


def test_padding_counts_as_shared_memory():
    """The three arrays hold 164 bytes, for which ptxas reserves 256."""

    @cuda.jit
    def kernel(y, x):
        a, b, c = cuda.shared.array(3, float32), cuda.shared.array(5, float32), cuda.shared.array(33, float32)
        t = cuda.threadIdx.x
        a[t] = b[t] = c[t] = x[t]
        cuda.syncthreads()
        y[t] = a[1 - t] * b[1 - t] * c[1 - t]

    with pytest.raises(IradError, match="uses 300,256 bytes"):
        autodiff(Reverse, kernel[1, 2, 0, 300_000], Duplicated(np.zeros(2), np.ones(2)), Active(np.ones(2)))


def test_cooperative_groups():
    @cuda.jit
    def synchronized(x):
        cuda.cg.this_grid().sync()

    with pytest.raises(IradError, match="cooperative"):
        irad.cuda.compile_ptx(synchronized, (float64[::1],))


def test_what_no_derivative_passes_through_is_no_reason_to_refuse():
    forward_only = cuda.jit(device=True)(lambda v: v + 1)
    irad.defjvp(forward_only)(lambda v, result, dv: dv)

    @cuda.jit
    def kernel(y, x, c):
        y[0] = x[0] * forward_only(c) * slope(c + 1)

    assert autodiff(Reverse, kernel[1, 1], Duplicated(np.zeros(1), np.ones(1)), Active(np.ones(1)), 0.0)[1] == 2


def test_a_maximum_and_a_minimum_in_entries_of_their_own():
    @cuda.jit
    def kernel(ends, x):
        cuda.atomic.max(ends, 0, x[cuda.grid(1)])
        cuda.syncthreads()
        cuda.atomic.min(ends, 1, x[cuda.grid(1)])

    ends = Duplicated(np.array([0.0, 9.0]), np.array([1.0, 2.0]))
    assert list(autodiff(Reverse, kernel[1, 4], ends, Active(np.array([2.0, 1.0, 4.0, 3.0])))[1]) == [0, 2, 1, 0]


@cuda.jit
def copy(y, x):
    y[cuda.grid(1)] = x[cuda.grid(1)]


def test_bad_annotations():
    y, x, spare = np.zeros(2), np.ones(2), np.zeros(2)
    for reason, args in {
        "holds no floats": (y, Active(np.ones(2, int))),
        "float16": (y, Active(np.float16(1))),
        r"float32\(2,\), not float64": (Duplicated(y, np.ones(2, np.float32)), x),
        "is a list": (Duplicated(y, [1.0, 1.0]), x),
        "overlaps the argument": (Duplicated(y, x), x),
        "shadows of `y` and `x` overlap": (Duplicated(y, spare), Duplicated(x, spare)),
        "share memory, and one of them is written": (Duplicated(y, spare), y),
        "is a number": (y, Duplicated(1.0, 1.0)),
    }.items():
        with pytest.raises(IradError, match=reason):
            autodiff(Reverse, copy[1, 2], *args)
    with pytest.raises(IradError, match="no launch configuration"):
        autodiff(Reverse, copy, y, x)
    with pytest.raises(IradError, match="takes no seed"):
        autodiff(Reverse, copy[1, 2], y, x, seed=1.0)


def test_device_gradient_that_needs_an_unbounded_tape():
    @cuda.jit(device=True)
    def power(x, n):
        for _ in range(n):
            x *= x
        return x

    gradient = irad.grad(power)

    @cuda.jit
    def kernel(x, n):
        x[0] = gradient(x[0], n)

    with pytest.raises(IradError, match="constant number of iterations"):
        irad.cuda.launch(kernel[1, 1], irad.cuda.to_device([1.0]), 3)


def test_a_frozen_array_that_has_changed():
    table = np.array([1.0, 2.0])

    @cuda.jit(device=True)
    def look_up(i):
        return table[i]

    @cuda.jit
    def kernel(x):
        x[0] *= look_up(cuda.grid(1))

    with _some_device():
        look_up.compile_device((int64,))
    table[0] = 5
    with pytest.raises(IradError, match="has changed since"):
        autodiff(Reverse, kernel[1, 1], Duplicated(np.ones(1), np.ones(1)))
