"""Kernels whose derivatives are easy to get silently wrong."""

import math
import types

import numpy as np
import pytest
from numba import cuda, float64
from numpy.testing import assert_allclose, assert_array_equal

from irad import Active, Duplicated, Forward, IradError, Reverse, autodiff
from irad.cuda import EmulationError, to_device, to_host
from irad.cuda._numba.capture import _some_device
from irad.cuda._views import Mirror, View

pytestmark = pytest.mark.usefixtures("device")


@cuda.jit
def add_and_max(y, x, places):
    i = cuda.grid(1)
    cuda.atomic.add(y, places[i], x[i])
    cuda.atomic.max(y, places[i], 40 * x[i])


@cuda.jit
def max_and_min(y, x, places):
    i = cuda.grid(1)
    cuda.atomic.max(y, places[i], x[i])
    cuda.atomic.min(y, places[i], 1.5 * x[i])


@pytest.mark.parametrize("kernel, mode", [(add_and_max, Forward), (max_and_min, Forward), (max_and_min, Reverse)])
def test_atomics_of_two_kinds_in_one_entry(kernel, mode):
    """In any order of threads the outcome is homogeneous in `x`, so its slope along `x` is itself."""
    random = np.random.default_rng(0)
    for _ in range(5):
        x, places, y = random.uniform(1, 2, 128), random.integers(0, 3, 128), np.zeros(3)
        if mode is Forward:
            autodiff(Forward, kernel[2, 64], Duplicated(y, dy := np.zeros(3)), Duplicated(x, x.copy()), places)
            assert_allclose(dy, y, rtol=1e-13)
        else:
            _, dx, _ = autodiff(Reverse, kernel[2, 64], Duplicated(y, np.ones(3)), Active(x), places)
            assert_allclose(np.bincount(places, dx * x), y, rtol=1e-13)


@cuda.jit
def differences(y, u, shift):
    i = cuda.grid(1)
    y[i] = (u[i + shift] - u[i]) ** 2


@pytest.mark.parametrize("shift", [1, -5])
def test_a_read_out_of_bounds_is_refused_and_writes_nothing_there(shift):
    """The neighbours are arguments too, so that the emulator lets the read pass, as a GPU does."""
    values, shadows = to_device(np.arange(12.0)), to_device(np.zeros(12))

    @cuda.jit
    def kernel(y, u, before, after):
        differences(y, u, shift)

    with pytest.raises(IradError, match=r"out of bounds(.|\n)*u\[i \+ shift\]"):
        autodiff(
            Reverse,
            kernel[1, 4],
            Duplicated(np.zeros(4), np.ones(4)),
            Duplicated(values[4:8], shadows[4:8]),
            values[:4],
            values[8:],
        )
    assert not to_host(shadows)[[3, 8]].any()


def test_indices_from_data_are_checked_at_every_launch():
    @cuda.jit
    def gather(y, table, rows, rest):
        y[cuda.grid(1)] = table[rows[cuda.grid(1)]]

    memory = to_device(np.arange(4.0))

    def gradient(rows):
        y = Duplicated(np.zeros(2), np.ones(2))
        return to_host(autodiff(Reverse, gather[1, 2], y, Active(memory[:3]), np.array(rows), memory[3:])[1])

    assert_array_equal(gradient([2, -1]), [0, 0, 2])
    with pytest.raises(IradError, match="out of bounds"):
        gradient([0, 3])


def test_a_read_between_the_rows_of_a_view():
    @cuda.jit
    def kernel(y, u, column, whole):
        y[0] = u[0, column] * u[1, 0]

    whole = to_device(np.arange(1.0, 7.0).reshape(2, 3))

    def gradient(column):
        y = Duplicated(np.zeros(1), np.ones(1))
        return to_host(autodiff(Reverse, kernel[1, 1], y, Active(whole[:, :2]), column, whole)[1])

    assert_array_equal(gradient(1), [[0, 4], [2, 0]])
    with pytest.raises(IradError, match="out of bounds"):
        gradient(2)


def test_a_read_past_a_local_array():
    @cuda.jit
    def kernel(y, x, place):
        own = cuda.local.array(4, float64)
        for i in range(x.size):
            own[i] = math.sin(x[i])
        y[0] = own[place]

    y, x = Duplicated(np.zeros(1), np.ones(1)), Active(np.zeros(4))
    assert_array_equal(autodiff(Reverse, kernel[1, 1], y, x, 3)[1], [0, 0, 0, 1])
    with pytest.raises((IradError, EmulationError), match="out of bounds"):  # the emulator sees it first
        autodiff(Reverse, kernel[1, 1], y, x, 4)


@pytest.mark.parametrize("before, after", [((False, 2.0, 3.0), (True, 2.0, 3.0)), ((True, 2.0, 3.0), (True, 3.0, 2.0))])
def test_attributes_that_have_changed(before, after):
    settings = types.ModuleType("settings")
    settings.flag, settings.gain, settings.offset = before

    @cuda.jit(device=True)
    def respond(v):
        return settings.gain * v + settings.offset if settings.flag else v

    @cuda.jit
    def kernel(x):
        x[0] = respond(x[0])

    with _some_device():
        respond.compile_device((float64,))
    settings.flag, settings.gain, settings.offset = after
    with pytest.raises(IradError, match="has changed since"):
        autodiff(Reverse, kernel[1, 1], Duplicated(np.ones(1), np.ones(1)))


PACKED = np.dtype([("x", "f8"), ("id", "i4")])


def test_packed_records():
    @cuda.jit
    def square(y, points):
        i = cuda.grid(1)
        y[i] = points[i].x ** 2

    @cuda.jit
    def gather(y, points):
        i = cuda.grid(1)
        y[i] = points[points[i].id].x

    points, y = np.array([(1.0, 2), (2.0, 0), (3.0, 0)], PACKED), Duplicated(np.zeros(3), np.ones(3))
    assert_array_equal(autodiff(Reverse, square[1, 3], y, Active(points))[1]["x"], [2, 4, 6])
    with pytest.raises(IradError, match="align=True"):
        autodiff(Reverse, gather[1, 3], y, Active(points))


def test_fields_of_one_array_keep_their_alignment():
    @cuda.jit
    def multiply(y, narrow, wide):
        i = cuda.grid(1)
        y[i] = narrow[i] * wide[i]

    points = np.array([(0, 2, 3), (0, 5, 7)], np.dtype([("id", "i4"), ("narrow", "f4"), ("wide", "f8")], align=True))
    shadows, y = np.zeros_like(points), Duplicated(np.zeros(2), np.ones(2))
    autodiff(Reverse, multiply[1, 2], y, *(Duplicated(points[name], shadows[name]) for name in ("narrow", "wide")))
    assert_array_equal([shadows["narrow"], shadows["wide"]], [[3, 7], [2, 5]])
    fields = [View.of_host(points[name]) for name in ("narrow", "wide")]
    staged = Mirror(fields, lambda span: View.of_host(span.as_numpy().copy()))[fields[1]].as_numpy()
    assert staged.flags.aligned and list(staged) == [3, 7]
