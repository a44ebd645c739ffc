"""Annotations, aliases, the tape of a thread, and gradients of device functions."""

import math
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
from kernel_cases import CASES
from numba import cuda, float64
from numpy.testing import assert_allclose, assert_array_equal

import irad
from irad import Active, Const, Duplicated, Reverse, autodiff
from irad.cuda import launch, to_device, to_host

pytestmark = pytest.mark.usefixtures("device")
Model = namedtuple("Model", "weights count scale")


@irad.cuda.grad_jit
def multiply(y, a, b):
    i = cuda.grid(1)
    if i < y.size:
        y[i] = a[i] * b[i]


def test_loop_product_of_two_three_five():
    gradients = autodiff(
        Reverse, CASES["loop_product"].kernel[1, 1], Duplicated(np.zeros(1), np.ones(1)), Active(np.array([2.0, 3, 5]))
    )
    assert gradients[0] is None
    assert_array_equal(gradients[1], [15, 10, 6])


def test_device_arrays_stay_on_the_device():
    y, dy, a, da, b = map(to_device, (np.zeros(3), np.ones(3), [1.0, 2, 3], np.ones(3), [4.0, 5, 6]))
    _, _, db = multiply.grad[1, 32](Duplicated(y, dy), Duplicated(a, da), Active(b))
    assert type(db) is type(b)
    for got, expected in ((y, [4, 10, 18]), (dy, [0, 0, 0]), (da, [5, 6, 7]), (db, [1, 2, 3])):
        assert_array_equal(to_host(got), expected)


def test_forall_and_the_mode_with_primal():
    x = np.arange(200.0)
    out = Duplicated(np.zeros(200), np.ones(200))
    gradients, result = autodiff(irad.ReverseWithPrimal, multiply.forall(200), out, Active(x), Const(x))
    assert result is None
    assert_array_equal(gradients[1], x)


def test_strided_arrays_with_shadows_of_another_layout():
    base, dy, da = np.arange(12.0), np.ones(8)[::2], np.zeros(4)
    y, a = np.zeros((4, 2)), base[::-3]
    multiply.grad[1, 4](Duplicated(y[:, 1], dy), Duplicated(a, da), base[:4])
    assert_array_equal(y, np.column_stack([np.zeros(4), a * base[:4]]))
    assert_array_equal(da, base[:4])
    assert not dy.any()


def test_tuples():
    @cuda.jit
    def scaled(y, model):
        y[cuda.grid(1)] = model.weights[cuda.grid(1)] * model.scale * model.count

    model = Model(np.array([1.0, 2.0]), 3, np.float32(0.5))
    _, gradient = autodiff(Reverse, scaled[1, 2], Duplicated(np.zeros(2), np.ones(2)), Active(model))
    assert_array_equal(gradient.weights, [1.5, 1.5])
    assert (gradient.count, gradient.scale, type(gradient.scale)) == (None, 9, np.float32)


def test_structured_arrays():
    @cuda.jit
    def move(bodies):
        body = bodies[cuda.grid(1)]
        body.x += body.v**2 * body.steps
        body.steps += 1

    dtype = np.dtype([("x", "f8"), ("steps", "i4"), ("v", "f4")], align=True)
    bodies, shadow = np.array([(1, 2, 3), (4, 5, 6)], dtype), np.array([(1, 0, 0), (2, 0, 0)], dtype)
    autodiff(Reverse, move[1, 2], Duplicated(bodies, shadow))
    assert bodies.tolist() == [(19, 3, 3), (184, 6, 6)]
    assert shadow.tolist() == [(1, 0, 12), (2, 0, 120)]


def test_one_array_passed_three_times():
    x = Duplicated(np.array([2.0, 3.0]), np.ones(2))
    multiply.grad[1, 2](x, x, x)
    assert_array_equal(x.value, [4, 9])
    assert_array_equal(x.shadow, [4, 6])


def test_overlapping_views_with_overlapping_shadows():
    x, dx = np.array([2.0, 3.0, 5.0]), np.zeros(3)
    multiply.grad[1, 2](Duplicated(np.zeros(2), np.ones(2)), Duplicated(x[1:], dx[1:]), Duplicated(x[:2], dx[:2]))
    assert_array_equal(dx, [3, 7, 3])


def test_a_tape_that_overflows_changes_nothing():
    """The capacity that was enough for the first call is too small for the second."""
    kernel = CASES["data_dependent_loop"].kernel
    for start in (2.9, 1e-6, 1.0):
        x, dx, value, slope = np.array([5.0, start]), np.ones(2), start, 1.0
        while value < 3:
            value, slope = 1.1 * value + 0.05 * math.sin(value), slope * (1.1 + 0.05 * math.cos(value))
        autodiff(Reverse, kernel[1, 2], Duplicated(x, dx))
        assert_allclose([*x, *dx], [5, value, 1, slope])


def test_a_predictable_tape_follows_the_arguments():
    @cuda.jit
    def power(y, x, n):
        v = 1.0
        for _ in range(n):
            v *= x
        y[0] = v

    for n in (3, 3, 90, 90, 4):
        assert_allclose(
            autodiff(Reverse, power[1, 1], Duplicated(np.zeros(1), np.ones(1)), Active(1.5), n)[1], n * 1.5 ** (n - 1)
        )


def test_unused_infinities_and_ties():
    @cuda.jit
    def kinks(y, x):
        y[0] = (math.sqrt(x[0]) if x[0] > 0 else 0.0) + abs(x[1]) + max(x[2], 0.0) + min(0, x[3])
        y[1] = x[4] * x[5] if x[4] == 2.0 else 0.0

    x = np.array([0.0, 0, 0, 0, 2, 7])
    assert_array_equal(
        autodiff(Reverse, kinks[1, 1], Duplicated(np.zeros(2), np.ones(2)), Active(x))[1], [0, 0, 0.5, 0.5, 7, 2]
    )


def test_a_reshape_which_numba_cuda_links_in():
    @cuda.jit
    def corner(y, x):
        y[0] = x.reshape(2, 2)[1, 0] ** 2

    y = Duplicated(np.zeros(1), np.ones(1))
    assert_array_equal(autodiff(Reverse, corner[1, 1], y, Active(np.arange(4.0)))[1], [0, 0, 4, 0])


def test_stop_gradient():
    @cuda.jit
    def product(y, x):
        y[0] = x[0] * irad.stop_gradient(x[0] + x[1])

    y = Duplicated(np.zeros(1), np.ones(1))
    assert_array_equal(autodiff(Reverse, product[1, 1], y, Active(np.array([2.0, 3.0])))[1], [5, 0])


def test_the_shares_of_a_tied_maximum_sum_to_one():
    @cuda.jit
    def largest(top, x):
        cuda.atomic.max(top, 0, x[cuda.grid(1)])

    x = np.array([1.0, 7, np.nan, 7])
    _, dx = autodiff(Reverse, largest[2, 2], Duplicated(np.zeros(1), np.ones(1)), Active(x))
    assert (dx[0], dx[2], dx[1] + dx[3]) == (0, 0, 1)


@pytest.mark.filterwarnings("ignore:debug=True")
def test_exceptions_of_debug_kernels_arrive():
    @cuda.jit(debug=True, opt=False)
    def checked(x):
        if x[0] < 0:
            raise ValueError("negative")
        x[0] = math.sqrt(x[0])

    autodiff(Reverse, checked[1, 1], x := Duplicated(np.array([4.0]), np.ones(1)))
    assert x.shadow[0] == 0.25
    with pytest.raises(ValueError, match="negative"):
        autodiff(Reverse, checked[1, 1], Duplicated(np.array([-4.0]), np.ones(1)))


@irad.cuda.grad_jit(device=True, wrt=("r", "depth"))
def potential(r, depth, sizes, scale=1.0):
    energy = 0.0
    for size in sizes:
        energy += scale * depth * (size / r) ** 6
    return energy


def test_gradient_of_a_device_function():
    force, both = irad.grad(potential), potential.value_and_grad

    @cuda.jit
    def evaluate(out, r, sizes):
        i = cuda.grid(1)
        out[i, 0] = force(r[i], 2.0, sizes)
        out[i, 1], (out[i, 2], out[i, 3]) = both(r[i], 2.0, sizes, 1)

    r, sizes, out = np.array([1.1, 1.3]), np.array([1.0, 0.5]), to_device(np.zeros((2, 4)))
    launch(evaluate[1, 2], out, to_device(r), to_device(sizes))
    energy = 2 * (sizes**6).sum() / r**6
    assert_allclose(to_host(out), np.column_stack([-6 * energy / r, energy, -6 * energy / r, energy / 2]))


def test_device_gradient_with_a_tuple_a_loop_and_aux():
    @cuda.jit(device=True)
    def iterated(point):
        x, y = point
        for _ in range(5):
            x = math.sin(x) * y
        return x, 2 * y

    slopes = irad.grad(iterated, has_aux=True)

    @cuda.jit
    def evaluate(out):
        (out[0], out[1]), out[2] = slopes((out[0], out[1]))

    def twin(x, y):
        for _ in range(5):
            x = np.sin(x) * y
        return x

    launch(evaluate[1, 1], out := to_device([0.3, 1.2, 0]))
    assert_allclose(to_host(out), [twin(0.3 + 1e-30j, 1.2).imag * 1e30, twin(0.3, 1.2 + 1e-30j).imag * 1e30, 2.4])


def test_ptx_of_an_elementwise_adjoint_has_no_atomics_and_no_tape():
    @cuda.jit
    def strided(y, x):
        for i in range(cuda.grid(1), y.size, cuda.gridsize(1)):
            y[i] = math.tanh(x[i]) * math.exp(x[i])

    for array in (float64[::1], float64[:]):
        for kernel, count in ((multiply, 3), (strided, 2)):
            ptx = irad.cuda.compile_ptx(kernel, (array,) * count, wrt=tuple(range(count)))
            assert not any(word in ptx for word in ("atom.", "red.", ".local"))


def test_ptx_sums_a_uniform_address_across_the_warp():
    ptx = irad.cuda.compile_ptx(CASES["elementwise"].kernel, (float64[::1], float64[::1], float64), wrt=(0, 1, 2))
    assert "shfl.sync.bfly" in ptx
    assert ptx.count("atom.") == 1


def test_irad_works_without_numba_cuda():
    script = "import sys; sys.modules['numba_cuda'] = None; import irad; print(irad.grad); irad.cuda"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "function grad" in run.stdout
    assert ".[cuda]" in run.stderr
