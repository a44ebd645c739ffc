"""Solvers and special cases in kernels are right or refused, as on the CPU."""

import math

import numpy as np
import pytest
from numba import cuda, float64
from support import close, refused

import irad
from irad import Duplicated, Forward, Reverse, autodiff
from irad.cuda._compile import compiled_for
from irad.cuda._problem import DeviceProblem
from irad.passes.gpu.interface import Purpose
from irad.passes.interface import Role

pytestmark = pytest.mark.usefixtures("device")


def slopes(kernel, x, *rest, mode=Reverse, **options):
    """Of `y`, which has as many entries as `x`."""
    x = np.array(x, float)
    dx, dy = (np.zeros_like(x), np.ones_like(x)) if mode is Reverse else (np.ones_like(x), np.zeros_like(x))
    autodiff(mode, kernel[1, x.size], Duplicated(np.zeros_like(x), dy), Duplicated(x, dx), *rest, **options)
    return dx if mode is Reverse else dy


@cuda.jit(device=True)
def box_cox(p):
    return math.log(3.0) if p == 0 else (3.0**p - 1) / p


@cuda.jit
def transformed(y, x):
    i = cuda.grid(1)
    y[i] = box_cox(x[i])


@pytest.mark.parametrize("mode", [Reverse, Forward])
def test_a_special_case_with_the_wrong_slope_is_refused_where_a_thread_takes_it(mode):
    close(slopes(transformed, [1, 1], mode=mode), [3 * math.log(3) - 2] * 2)
    with refused("p == 0", "series"):
        slopes(transformed, [1, 0], mode=mode)


def test_the_path_of_a_kernel_on_request():
    assert slopes(transformed, [1, 0], follow_path=True)[1] == 0


def test_explain_marks_the_decision_of_a_kernel():
    (line,) = irad.explain(transformed[1, 2], np.zeros(2), np.array([1.0, 0.0]), wrt=1).decisions
    assert "p == 0" in line.text


def test_a_kernel_under_a_driver_is_refused_too():
    @irad.driver
    def total(x):
        y = np.zeros(2)
        transformed[1, 2](y, x)
        return y.sum()

    with refused("p == 0"):
        irad.grad(total)(np.array([1.0, 0.0]))
    assert irad.grad(total, follow_path=True)(np.array([1.0, 0.0]))[1] == 0


def test_a_loop_on_a_local_array_is_right_from_afar_and_never_wrong_from_its_answer():
    @cuda.jit
    def relaxed(y, x, start):
        i, u = cuda.grid(1), cuda.local.array(4, np.float64)
        for k in range(start.size):
            u[k] = start[k]
        for _ in range(200):
            worst = 0.0
            for k in range(start.size):
                worst = max(worst, abs(2 * u[k] - x[i]))
            if worst < 1e-12:
                break
            for k in range(start.size):
                u[k] -= 0.4 * (2 * u[k] - x[i])
        y[i] = u[0]

    close(slopes(relaxed, [1], np.zeros(3)), [0.5], 1e-9)
    try:
        close(slopes(relaxed, [1], np.full(3, 0.5)), [0.5], 1e-9)
    except irad.IradError as error:
        assert "worst < 1e-12" in str(error) and "defroot" not in str(error)


def test_skipped_updates_and_atomic_sums_have_their_slopes():
    @cuda.jit
    def skipping(y, x, data):
        i = cuda.grid(1)
        if x[i] != 0:
            y[i] += x[i] * data[i]

    @cuda.jit
    def summing(y, x, data):
        i = cuda.grid(1)
        if x[i] != 0:
            cuda.atomic.add(y, 0, x[i] * data[i])

    for kernel in (skipping, summing):
        close(slopes(kernel, [0, 2, 0], np.array([3.0, 4.0, 5.0])), [3, 4, 5])


def test_a_guard_in_a_kernel_keeps_its_path_and_has_nothing_to_report():
    @cuda.jit
    def inverse(y, x):
        i = cuda.grid(1)
        y[i] = 0.0 if x[i] == 0 else 1 / x[i]

    close(slopes(inverse, [0, 2]), [0, -0.25])
    assert not any(each.code.refusals for each in inverse._irad_device_code.values())


def test_the_derivative_of_a_device_function_prints_the_line_and_traps(emulator, capsys):
    checked, along_path = irad.grad(box_cox), irad.grad(box_cox, follow_path=True)

    @cuda.jit
    def kernel(y, p, is_checked):
        y[0] = checked(p) if is_checked else along_path(p)

    y = np.ones(1)
    irad.cuda.launch(kernel[1, 1], y, 0.0, False)
    assert y[0] == 0
    with pytest.raises(Exception, match="trap"):
        irad.cuda.launch(kernel[1, 1], y, 0.0, True)
    assert f"test_cuda_decisions.py:{box_cox.py_func.__code__.co_firstlineno + 2}" in capsys.readouterr().out


def test_the_refusals_are_part_of_the_ptx():
    vector = float64[::1]
    assert "st.relaxed" in irad.cuda.compile_ptx(transformed, (vector, vector), wrt=(0, 1))
    problem = DeviceProblem(box_cox, (float64,), Purpose.FUNCTION, (Role.INPUT,))
    assert "vprintf" in compiled_for(problem).ptx((8, 0))
