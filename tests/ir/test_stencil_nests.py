"""Generated simulations, with the speed passes on and off, have the plain call's value and the gradient of duals."""

import math

import numpy as np
import pytest
from fuzz.program import Unsuitable
from numba import njit
from stencil_nests import GridWriter
from test_speed_passes import define, expected_gradient

import irad

SIZES = ((2, 0), (6, 2), (20, 3), (49, 6), (44, 1), (57, 18))


def check(seed):
    source, random = GridWriter(seed).source(), np.random.default_rng(seed)
    f = njit(define(source, math=math, np=np))
    has_value = seed % 2
    derivative, checked = (irad.value_and_grad if has_value else irad.grad)(f, (0, 1)), 0
    for n, k in SIZES:
        x, c = random.uniform(-1, 1, (2, n))
        try:
            want = expected_gradient(source, x, 0.7, c, k)
        except Unsuitable:
            continue
        got = derivative(x, 0.7, c, k)
        if has_value:
            value, got = got
            assert value == f(x, 0.7, c, k), source
        np.testing.assert_allclose(np.append(*got), want, rtol=0, atol=1e-9 * max(1, abs(want).max()), err_msg=source)
        checked += 1
    assert checked, source


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n >= 6)) for n in range(200)])
def test_a_simulation_with_every_pass(seed):
    check(seed)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n >= 1)) for n in range(20)])
def test_a_simulation_with_no_pass(seed, monkeypatch):
    monkeypatch.setenv("IRAD_DISABLE", "all")
    check(seed)
