"""What a GPU would not forgive. Those that need a driver run on the mock too, which counts registers and parameters."""

import importlib.metadata
import math
import re
import sys
import tomllib
from pathlib import Path

import numba
import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_allclose

import irad
from bench.cuda_registers import assemble
from irad import Active, Duplicated, IradError, Reverse, autodiff

needs_a_driver = pytest.mark.skipif(not cuda.is_available(), reason="needs a GPU or the mock driver")


def test_an_extra_takes_the_cuda_of_pytorch():
    """PyTorch's CUDA builds pin the libraries of one major version, and numba-cuda's extra has to ask for the same."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    wanted = {name: project["optional-dependencies"][name][0] for name in ("cuda", "cuda13")}
    assert [re.findall(r"\[(\w+)\]", each) for each in wanted.values()] == [["cu12"], ["cu13"]]
    assert {"cu12", "cu13"} <= set(importlib.metadata.metadata("numba-cuda").get_all("Provides-Extra"))


@needs_a_driver
def test_a_result_names_no_stream_that_may_be_gone():
    @cuda.jit
    def double(y, x):
        y[0] = 2 * x[0]

    y, dy, x = (cuda.to_device(np.ones(1)) for _ in range(3))
    _, dx = autodiff(Reverse, double[1, 1, cuda.stream()], Duplicated(y, dy), Active(x))
    assert dx.__cuda_array_interface__["stream"] is None
    assert dx[0] == 2


def sines(count):
    @cuda.jit(device=True)
    def nested(x):
        for _ in range(count):
            x = math.sin(x)
        return x

    return irad.grad(nested)


@needs_a_driver
@pytest.mark.parametrize("options", [{}, {"launch_bounds": 1024, "lto": False}])
def test_a_gradient_shares_the_registers_of_its_kernel(options):
    slope = sines(10)

    @cuda.jit(**options)
    def kernel(x):
        i = cuda.grid(1)
        x[i] = slope(x[i]) + slope(2 * x[i])

    kernel[1, 1024](x := np.full(1024, 0.5))
    values = np.array([0.5, 1.0]) + 1e-30j
    for _ in range(10):
        values = np.sin(values)
    assert_allclose(x, values.imag.sum() / 1e-30)


@pytest.mark.skipif("mock_driver" not in sys.modules, reason="needs a device with little memory")
def test_a_local_tape_that_the_driver_cannot_reserve_is_refused():
    slope = sines(4000)

    @cuda.jit
    def kernel(x):
        x[0] = slope(x[0])

    with pytest.raises(IradError, match=r"local memory.*32,768 threads"):
        kernel[1, 1](np.ones(1))


@cuda.jit
def first_and_last(y, blocks):
    y[0] = blocks[0][0, 0, 0] * blocks[-1][0, 0, 0]


def test_more_than_four_kilobytes_of_parameters(device):
    blocks, shadows = (tuple(np.full((1, 1, 1), value * (n + 1)) for n in range(48)) for value in (1.0, 0.0))
    autodiff(Reverse, first_and_last[1, 1], Duplicated(y := np.zeros(1), np.ones(1)), Duplicated(blocks, shadows))
    assert (shadows[0].item(), shadows[-1].item()) == (48, 1)
    ptx = irad.cuda.compile_ptx(first_and_last, (numba.typeof(y), numba.typeof(blocks)), (0, 1))
    assert assemble(ptx, (8, 0)).registers


def test_a_decision_is_fused_as_in_the_plain_kernel(device):
    @cuda.jit
    def look_up(y, x, table, scale):
        for i in range(x.size):
            y[i] = table[int(x[i] * scale - 2.0)]

    table = Duplicated(np.array([5.0, 7.0]), np.zeros(2))
    autodiff(Reverse, look_up[1, 1], y := Duplicated(np.zeros(1), np.ones(1)), np.array([0.3]), table, 10.0)
    assert (*y.value, *table.shadow) == (5, 1, 0)  # 0.3 * 10 is below 3 until it is rounded


def test_lanes_that_leave_early_vote_nowhere_else(device):
    @cuda.jit
    def kernel(y, x):
        i = cuda.grid(1)
        v = x[i]
        for step in range(3):
            if i >= 40 - 4 * step:
                return
            v *= cuda.shfl_xor_sync(0xFFFFFFFF, v, 1)
            y[i] = v

    x = Duplicated(np.ones(64), np.zeros(64))
    autodiff(Reverse, kernel[1, 64], Duplicated(np.zeros(64), np.ones(64)), x)
    assert_allclose(x.shadow, np.repeat([8, 4, 2, 0], [32, 4, 4, 24]))
