"""What was compiled before a rule does not go on without it."""

import os
import subprocess
import sys
import textwrap

import numba
import numpy as np
import pytest
from numba import njit
from support import leaks, refused

import irad
from irad import defjvp, defvjp, grad

long = pytest.mark.long


def test_callers_of_callers_follow_each_new_rule():
    rounded = njit(lambda x: np.rint(x[0]))
    slope = grad(rounded)
    inner = njit(lambda x: slope(x)[0])
    caller, x = njit(lambda x: inner(x)), np.ones(1)
    assert caller(x) == 0.0
    defvjp(rounded)(lambda x, result, cotangent: np.full(1, cotangent))
    assert caller(x) == inner(x) == 1.0
    defvjp(rounded)(lambda x, result, cotangent: np.full(1, 2 * cotangent))
    assert slope(x)[0] == caller(x) == 2.0
    assert leaks(lambda: caller(x)) == 0


@long
def test_forward_callers_cfuncs_and_derivatives_of_callers():
    rounded = njit(lambda x: np.rint(x))
    push = irad.jvp(lambda x: x * rounded(x))
    caller = njit(lambda x: push(x, 1.0)[1])
    pointer = numba.cfunc("float64(float64)")(lambda x: caller(x))
    assert (pointer.ctypes(2.0), irad.jvp(caller)(2.0, 1.0)) == (2.0, (2.0, 0.0))
    defjvp(rounded)(lambda x, result, dx: dx)
    assert (irad.jvp(caller)(2.0, 1.0), pointer.ctypes(2.0)) == ((4.0, 2.0), 4.0)


@long
def test_a_caller_that_asks_for_the_cache_of_a_derivative_that_is_in_it(tmp_path):
    source = """
        import irad, numba, numpy as np
        @numba.njit(cache=True)
        def rounded(x):
            return np.rint(x)
        slope = irad.grad(rounded)
        @numba.njit(cache=True)
        def caller(x):
            return slope(x)
        assert caller(0.3) == 0.0
        gain = 1.0
        irad.defvjp(rounded)(lambda x, result, cotangent: gain * cotangent)
        assert caller(0.3) == 1.0
        gain = 2.0
        assert caller(0.3) == 2.0
        print(sum(slope.stats.cache_hits.values()))
    """
    (tmp_path / "main.py").write_text(textwrap.dedent(source))
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    for hits in ("0", "3"):
        done = subprocess.run(
            [sys.executable, "main.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.stdout.strip() == hits, done.stderr


def test_an_earlier_pullback_is_refused_unless_the_rule_is_not_its_own():
    def stairs(gain):
        function = njit(lambda x: np.rint(x))
        defvjp(function)(lambda x, result, cotangent: gain * cotangent)
        return function

    first = stairs(2.0)
    used, unused = (irad.vjp(first)(1.0)[1] for _ in range(2))
    stairs(3.0)
    defjvp(first)(lambda x, result, dx: 2 * dx)
    assert used(1.0) == 2.0
    defvjp(first)(lambda x, result, cotangent: cotangent)
    for pullback in (used, unused):
        with refused("has been given a rule since", "Call the function again"):
            pullback(1.0)


def test_a_compiled_caller_is_refused_a_changed_variable_in_wrt():
    table = np.ones(200_000)  # which the function reads in place
    slope = grad(njit(lambda: table[0] ** 2), "table")
    caller = njit(lambda: slope()[0])
    assert caller() == 2.0
    table[0] = 3.0
    with refused("`table` has changed"):
        caller()
