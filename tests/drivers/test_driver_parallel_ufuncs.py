"""Ufuncs with `target="parallel"`, whose function irad has to find again."""

import math

import numpy as np
import pytest
from driven import X, check, weighed
from numba import vectorize

import irad

GAIN = 2.0


def test_a_local_definition_is_found():
    @vectorize(["f8(f8, f8)"], target="parallel")
    def damped_wave(t, rate):
        return math.sin(t) * math.exp(-rate * t)

    def f(x):
        out = np.empty(6)
        damped_wave(x, x[0], out)
        return damped_wave(out, 2.0)

    check(weighed(f))


@pytest.mark.long
def test_a_definition_in_a_module_is_found(tmp_path, monkeypatch):
    (tmp_path / "running_sums.py").write_text(
        "from numba import guvectorize\n"
        "@guvectorize(['(f8[:], f8, f8[:])'], '(n),()->()', target='parallel')\n"
        "def weighted(row, power, out):\n"
        "    out[0] = (row**power).sum()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    weighted = __import__("running_sums").weighted
    check(weighed(lambda x: weighted(x.reshape(2, 3), x[0], axis=0)))


def test_a_changed_global_is_refused_even_where_the_values_agree(monkeypatch):
    @vectorize(["f8(f8)"], target="parallel")
    def amplified(x):
        return GAIN * x

    monkeypatch.setitem(globals(), "GAIN", 3.0)
    with pytest.raises(irad.IradError, match="default target"):
        irad.grad(irad.driver(lambda x: amplified(x).sum()))(0 * X)
