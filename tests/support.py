"""Oracles and assertions that the tests share. None of them uses irad's own trees or checks."""

import copy
import ctypes.util
import gc
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import njit
from numba.core.runtime import _nrt_python, rtsys
from numba.typed import List

import irad
from irad import Active, Const, Duplicated, ReverseWithPrimal, autodiff

LIBM = "ucrtbase" if sys.platform == "win32" else ctypes.util.find_library("m")


@njit
def product(x):
    p = 1.0
    for v in x:
        p *= v
    return p


@njit
def square_into(out, x):
    for i in range(x.size):
        out[i] = x[i] ** 2


def vector(size=9, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 1.8, size)


def close(got, want, rtol=1e-12):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=rtol, atol=1e-14, equal_nan=False)


def refused(*patterns):
    """The message has to match all the patterns, in order."""
    return pytest.raises(irad.IradError, match="(?s)" + ".*".join(patterns))


def leaks(action):
    """How many allocations outlive a second run. The first one compiles, which allocates constants."""
    action()
    gc.collect()
    _nrt_python.memsys_enable_stats()
    try:
        before = rtsys.get_allocation_stats()
        action()
        gc.collect()
        after = rtsys.get_allocation_stats()
    finally:
        _nrt_python.memsys_disable_stats()
    return (after.alloc - after.free) - (before.alloc - before.free)


def resident(key):
    """Bytes from a line of Linux's status of this process."""
    return 1024 * int(Path("/proc/self/status").read_text().split(key)[1].split()[0])


def _is_sequence(value):
    return isinstance(value, tuple | list | List)


def _is_float(value):
    return isinstance(value, float | complex | np.number | np.ndarray) and np.asarray(value).dtype.kind in "fc"


def _rebuilt(model, items):
    return type(model)(*items) if hasattr(model, "_fields") else type(model)(items)


def _copy(value):
    return _rebuilt(value, list(map(_copy, value))) if _is_sequence(value) else copy.deepcopy(value)


def _noise(value, random):
    if _is_sequence(value):
        return _rebuilt(value, [_noise(item, random) for item in value])
    if not _is_float(value):
        return None
    noise = random.uniform(0.5, 1.5, np.shape(value)) * random.choice((-1, 1), np.shape(value))
    noise = noise + 1j * random.standard_normal(np.shape(value)) if np.iscomplexobj(value) else noise
    return np.asarray(noise, value.dtype) if isinstance(value, np.ndarray) else type(value)(noise)


def _dot(weights, value):
    if _is_sequence(weights):
        return sum(_dot(*pair) for pair in zip(weights, value, strict=True))
    return 0.0 if weights is None else np.vdot(np.asarray(weights, complex), np.asarray(value, complex)).real


def _moved(value, direction, step):
    if _is_sequence(value):
        return _rebuilt(value, [_moved(*pair, step) for pair in zip(value, direction, strict=True)])
    return _copy(value) if direction is None else value + step * direction


def matches_differences(function, *args, wrt=(0,), out=(), step=1e-4, rtol=1e-7):
    """Checks a random projection of the result and of the arrays in `out` along a random direction of each input."""
    function, random = function if hasattr(function, "py_func") else njit(function), np.random.default_rng(7)

    def outputs(arguments):
        return function(*arguments), *(arguments[n] for n in out)

    plain = outputs(_copy(args))
    weights = _noise(plain, random)
    shadows, given = dict(zip(out, _copy(weights[1:]), strict=True)), _copy(args)
    annotated = [
        Duplicated(arg, shadows[n]) if n in out else Active(arg) if n in wrt else Const(arg)
        for n, arg in enumerate(given)
    ]
    gradients, result = autodiff(ReverseWithPrimal, function, *annotated, seed=weights[0])
    assert _dot(weights, (result, *(given[n] for n in out))) == pytest.approx(_dot(weights, plain), rel=rtol / 1e3)
    for position in wrt:
        direction = _noise(args[position], random)
        far, near, back, far_back = (
            _dot(weights, outputs([_moved(a, direction, h) if n == position else _copy(a) for n, a in enumerate(args)]))
            for h in (2 * step, step, -step, -2 * step)
        )
        slope = (8 * (near - back) - (far - far_back)) / (12 * step)
        assert abs(slope) > 1e-8, f"the outputs do not depend on argument {position}"
        assert _dot(direction, shadows.get(position, gradients[position])) == pytest.approx(slope, rel=rtol)
