"""A derivative sees globals as its function froze them, also when that came from Numba's disk cache."""

import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest
from numba import njit, prange
from support import close, refused

from irad import grad

long = pytest.mark.long


def test_scalars_and_tuples():
    gain, powers = 2.0, (1, 2)
    inner = njit(lambda x: gain * x ** powers[1])
    inner(1.0)
    gain, powers = 3.0, (1, 5)
    outer = njit(lambda x: gain * inner(x))
    assert (outer(1.0), grad(outer)(1.0)) == (6.0, 12.0)


def test_array_changed_in_place():
    table = np.array([2.0, 3.0, 5.0])
    f = njit(lambda x, i: table[i] * x)
    f(1.0, 1)
    table[1] = 7.0
    assert f(1.0, 1) == grad(f)(1.0, 1) == 3.0


def test_array_that_was_folded_into_the_code_is_refused():
    table = np.array([2.0, 3.0])
    f = njit(lambda x: table[1] * x)
    f(1.0)
    table[1] = 7.0
    with refused("`table`", "has changed since Numba compiled", "recompile"):
        grad(f)(1.0)
    f.recompile()
    assert grad(f)(1.0) == 7.0


@long
def test_arrays_that_swapped_contents():
    a, b = np.array([2.0, 3.0]), np.array([5.0, 7.0])
    f = njit(lambda x, i: a[i] * x + b[i])
    f(1.0, 1)
    a[:], b[:] = b.copy(), a.copy()
    with refused("has changed"):
        grad(f)(1.0, 1)


def test_attribute_of_a_module():
    settings = ModuleType("settings")
    settings.gain = 2.0
    unchanged, changed = njit(lambda x: settings.gain * x), njit(lambda x: settings.gain * x)
    assert changed(1.0) == grad(unchanged)(1.0) == 2.0
    settings.gain = 3.0
    with refused("`settings.gain`", "has changed"):
        grad(changed)(1.0)


@long
@pytest.mark.parametrize("old, new", [(2.0, -2.0), (1.0, -1.0), (1, -1), (True, False)])
def test_attribute_that_leaves_no_number_in_the_code(old, new):
    settings = ModuleType("settings")
    settings.gain = old
    f = njit(lambda x: x + settings.gain * (x * x))
    f(1.0)
    settings.gain = new
    with refused("`settings.gain`"):
        grad(f)(1.0)


@long
def test_callee_that_was_replaced():
    inner = njit(lambda x: 2 * x)
    plain, parallel = njit(lambda x: inner(x)), njit(lambda x: inner(x), parallel=True)
    plain(1.0), parallel(1.0)
    inner = njit(lambda x: 3 * x)
    assert grad(plain)(1.0) == grad(parallel)(1.0) == 2.0


@long
def test_callee_that_was_recompiled():
    gain = 2.0
    inner = njit(lambda x: gain * x)
    outer = njit(lambda x: inner(x) * x)
    outer(1.0)
    gain = 3.0
    inner.recompile()
    assert outer(1.0) == 2.0
    with refused("has changed", "recompile"):
        grad(outer)(1.0)


@long
def test_parallel_function_and_generator():
    gain, table, label = 2.0, np.array([3.0, 5.0]), "on"

    @njit(parallel=True)
    def parallel(x):
        s = 0.0
        for i in prange(x.size):
            s += gain * table[i] * x[i] * (label == "on")
        return s

    @njit
    def generate(x):
        yield gain * x

    first = njit(lambda x: next(generate(x)))
    parallel(np.ones(2)), first(1.0)
    gain, table, label = 7.0, np.array([11.0, 13.0]), "off"
    close(grad(parallel)(np.ones(2)), [6, 10])
    assert grad(first)(1.0) == 2.0


@long
def test_attribute_of_a_module_in_a_parallel_loop():
    def total(x):
        s = 0.0
        for i in prange(x.size):
            s += settings.gain * x[i]
        return s

    settings = ModuleType("settings")
    settings.gain = 2.5
    unchanged, changed = njit(total, parallel=True), njit(total, parallel=True)
    assert changed(np.ones(1)) == grad(unchanged)(np.ones(1)) == 2.5
    settings.gain = 3.5
    with refused("`settings.gain` has changed"):
        grad(changed)(np.ones(1))


def test_large_array_is_read_in_place_as_numba_does():
    table = np.full(200_000, 2.0)
    f = njit(lambda x, i: table[i] * x)
    assert grad(f)(1.0, 1) == 2.0
    table[1] = 3.0
    assert f(1.0, 1) == grad(f)(1.0, 1) == 3.0


CACHED = """
import math, sys
import numpy as np
from numba import njit, prange, vectorize
import irad

GAIN = float(sys.argv[1])
TABLE = np.array([3.0, 5.0]) * float(sys.argv[2])
SETTINGS = (np.float32(0.1), math.inf, "on")


@njit(cache=True, fastmath=True)
def inner(x, i):
    return GAIN * TABLE[i] * x * x


@irad.grad_jit(cache=True)
def outer(x, i):
    y = inner(x, i) + np.full(2, x).sum()
    return min(y, SETTINGS[1]) if SETTINGS[2] == "on" else 0.0


@njit(cache=True)
def power(x, n):
    return x * power(x, n - 1) if n else GAIN


print(outer(1.0, 1), outer.grad(1.0, 1), irad.grad(power)(2.0, 3), len(outer.stats.cache_hits))
"""

CACHED_KINDS = """
import sys
import numpy as np
from numba import guvectorize, njit, prange, vectorize
import irad

GAIN = float(sys.argv[1])


@vectorize(["float64(float64)"], cache=True)
def square(x):
    return GAIN * x * x


@guvectorize(["float64[:], float64[:]"], "(n)->(n)", cache=True)
def cube(x, out):
    for i in range(x.size):
        out[i] = GAIN * x[i] ** 3


@njit(cache=True, parallel=True)
def total(x):
    s = 0.0
    for i in prange(x.size):
        s += GAIN * x[i]
    return s


@njit(cache=True, inline="always")
def scale(x):
    return GAIN * x


@njit(cache=True)
def f(x):
    out = np.empty_like(x)
    cube(x, out)
    return square(x[0]) + out[0] + total(x) + scale(x[0])


print(f(np.ones(1)), irad.grad(f)(np.ones(1))[0])
"""


def run(script, *args):
    done = subprocess.run([sys.executable, script, *map(str, args)], capture_output=True, text=True)
    return done.stdout.strip() or done.stderr


def test_disk_cache_cold_and_warm_with_changed_globals(tmp_path):
    (script := tmp_path / "cached.py").write_text(CACHED)
    assert run(script, 2, 1) == "12.0 22.0 24.0 0"
    assert run(script, 7, 3) == "12.0 22.0 24.0 1"


@long
def test_disk_cache_of_other_kinds_of_function(tmp_path):
    (script := tmp_path / "cached.py").write_text(CACHED_KINDS)
    assert [run(script, 2), run(script, 2)] == ["8.0 14.0"] * 2
    assert "IradError: `GAIN` has changed" in run(script, 7)


@long
def test_disk_cache_older_than_a_callee_in_another_file(tmp_path):
    (script := tmp_path / "caller.py").write_text(
        "import irad, numba, callee\n"
        "@numba.njit(cache=True)\n"
        "def f(x): return callee.g(x)\n"
        "print(f(1.0), irad.grad(f)(1.0))\n"
    )
    callee = "import numba\n@numba.njit\ndef g(x): return {} * x\n"
    (tmp_path / "callee.py").write_text(callee.format(2.0))
    assert run(script) == run(script) == "2.0 2.0"
    (tmp_path / "callee.py").write_text(callee.format(30.0))
    assert "IradError" in run(script)
