"""A derivative sees globals as its function froze them, also when that came from Numba's disk cache."""

import gc
import itertools
import math
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest
from numba import njit, prange, stencil, types
from numba.extending import intrinsic, lower_builtin, type_callable
from support import close, refused

from irad import defvjp, grad, value_and_grad
from irad._compat.listing import Listing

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


def test_a_change_is_found_however_functions_are_numbered(monkeypatch):
    """PyTensor replaces Numba's counter."""
    monkeypatch.setattr("numba.core.bytecode.FunctionIdentity._unique_ids", itertools.count(1 << 60, -1))
    test_array_changed_in_place()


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


def module(**attributes):
    made = ModuleType("settings")
    vars(made).update(attributes)
    return made


def test_attribute_that_only_trades_operands():
    settings = module(first=0, second=1)
    f = njit(lambda x: x[settings.first] ** 2 + 3 * x[settings.second])
    flipped = njit(lambda x, y: x - y if settings.first else y - x)
    f(np.ones(2)), flipped(1.0, 2.0)
    settings.first, settings.second = 1, 0
    with refused("`settings.first` or `settings.second` has changed", "f = njit"):
        grad(f)(np.ones(2))
    with refused("`settings.first` has changed"):
        grad(flipped)(1.0, 2.0)
    del settings.first
    with refused("`settings.first` has changed"):
        grad(flipped)(1.0, 2.0)


def test_attribute_of_a_library():
    patched, unchanged = njit(lambda x: math.tau * x), njit(lambda x: math.tau * x)
    unchanged(1.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(math, "tau", 6.0)
        assert patched(1.0) == 6.0
    assert grad(unchanged)(1.0) == math.tau
    with refused("`math.tau` has changed"):
        grad(patched)(1.0)


def test_constant_that_only_numba_reads(monkeypatch):
    f = njit(lambda x: math.radians(x))
    f(1.0)
    monkeypatch.setattr(math, "pi", 3.0)
    with refused("`math.pi` has changed"):
        grad(f)(1.0)


@long
def test_a_derivative_compiled_anew_is_no_change_to_its_caller():
    rounded = njit(lambda x: np.rint(x))
    slope = grad(rounded)
    caller = njit(lambda x: np.pi * slope(x))
    assert caller(1.2) == 0
    defvjp(rounded)(lambda x, result, cotangent: x * x * cotangent)
    close(value_and_grad(caller)(2.0), [4 * np.pi, 4 * np.pi])


def test_callee_that_is_gone():
    settings = module(law=njit(lambda x: 2 * x))
    f = njit(lambda x: settings.law(x))
    f(1.0)
    settings.law = njit(lambda x: 3 * x)
    gc.collect()
    with refused("`settings.law` has changed", "recompile"):
        grad(f)(1.0)
    f.recompile()
    assert grad(f)(1.0) == 3.0


def test_array_that_took_the_contents_of_another():
    folded, stored = np.array([2.0, 3.0]), np.array([5.0, 7.0])
    inner = njit(lambda i: stored[i])
    f = njit(lambda x, i: folded[0] * x + inner(i))
    f(1.0, 1)
    folded[:] = stored
    with refused("`folded` has changed"):
        grad(f)(1.0, 1)


@long
def test_variables_of_stencils_and_intrinsics():
    weights, gain = np.array([2.0, 3.0]), 2.0
    smooth = stencil(lambda a: weights[0] * a[0] + weights[1] * a[1])

    @intrinsic
    def scaled(_, x):
        return types.float64(x), lambda context, builder, sig, args: builder.fmul(args[0], args[0].type(gain))

    sources = [lambda x: smooth(x)[0], lambda x: scaled(x[0])]
    unchanged, changed = list(map(njit, sources)), list(map(njit, sources))
    assert [f(np.ones(2)) for f in unchanged + changed] == [5, 2, 5, 2]
    close([grad(f)(np.ones(2)) for f in unchanged], [[2, 3], [2, 0]])
    weights[0], gain = 4.0, 4.0
    for f in changed:
        with refused("has changed"):
            grad(f)(np.ones(2))


@long
def test_function_rebound_under_a_parallel_loop_or_a_generator():
    def total(x):
        s = 0.0
        for i in prange(x.size):
            s += wave(x[i])
        return s

    @njit
    def generate(x):
        yield settings.wave(x[0])

    wave, settings = math.sin, module(wave=math.sin)
    functions = [njit(total, parallel=True), njit(lambda x: next(generate(x)))]
    assert [f(np.zeros(1)) for f in functions] == [0, 0]
    wave = settings.wave = math.cos
    for f in functions:
        with refused("wave` has changed"):
            grad(f)(np.zeros(1))


@long
def test_attributes_that_trade_values_in_a_parallel_loop():
    def total(x):
        s = 0.0
        for i in prange(x.size):
            s += settings.a * x[i] + settings.b
        return s

    settings = module(a=2.5, b=3.5)
    f = njit(total, parallel=True)
    f(np.ones(1))
    settings.a, settings.b = 3.5, 2.5
    with refused("`settings.a` or `settings.b` has changed"):
        grad(f)(np.ones(1))
    settings.a, settings.b = 2.5, 3.5
    assert value_and_grad(f)(np.ones(1)) == (6, 2.5)


def test_digest_ignores_names_and_idle_order_but_not_the_order_of_memory():
    def digest(*lines):
        text = "define double @f(ptr %p, ptr %q) {\nentry:\n" + "".join(f"  {line}\n" for line in lines) + "}"
        return Listing(text).digest("f")

    first, second, store = "%a = load double, ptr %p", "%b = load double, ptr %q", "store double 1.0, ptr %q"
    end = "%c = fsub double %a, %b", "ret double %c"
    original = digest(first, second, store, *end)
    assert original == digest(second, first, store, "%other = fsub double %a, %b", "ret double %other")
    assert original != digest(second, store, first, *end)
    assert original != digest(first, second, store, "%c = fsub double %b, %a", "ret double %c")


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


@pytest.mark.long
def test_disk_cache_cold_and_warm_with_changed_globals(tmp_path):
    (script := tmp_path / "cached.py").write_text(CACHED)
    assert run(script, 2, 1) == "12.0 22.0 24.0 0"
    assert run(script, 7, 3) == "12.0 22.0 24.0 1"


@long
def test_disk_cache_of_other_kinds_of_function(tmp_path):
    (script := tmp_path / "cached.py").write_text(CACHED_KINDS)
    assert [run(script, 2), run(script, 2)] == ["8.0 14.0"] * 2
    assert "IradError: `GAIN` or `scale` or `total` has changed" in run(script, 7)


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


CALLER = """
import math, sys
import irad, numba, numpy as np

mode = sys.argv[1]
wave = math.cos if mode == "rebound" else math.sin
POWER = 4 if mode == "global" else 3


@numba.njit
def power(x):
    return (x**POWER / x.sum()).sum() + (1 - x[0]) ** x.size


@numba.njit(cache=True)
def f(x):
    with numba.objmode(one="int64"):
        one = 1
    return wave(x[0]) * one + power(x)


x = np.array([0.0, 2.0])
if mode == "fast":  # the callee keeps the flags of its first caller
    numba.njit(lambda x: power(x), fastmath=True, error_model="numpy")(x)
print(f(x), *irad.jacobian(f)(x))
"""


@long
def test_disk_cache_with_callees_that_are_not_cached(tmp_path):
    (script := tmp_path / "caller.py").write_text(CALLER)
    assert run(script, "fast") == run(script, "plain") == "5.0 -3.0 4.0"
    for change in ("rebound", "global"):
        assert "has changed since Numba put this function in its disk cache" in run(script, change)


def test_a_variable_of_a_lowering():
    gain = 2.0

    def amplify(x): ...

    type_callable(amplify)(lambda context: lambda x: x)

    @lower_builtin(amplify, types.float64)
    def _(context, builder, signature, args):
        return builder.fmul(args[0], args[0].type(gain))

    unchanged, changed = njit(lambda x: amplify(x)), njit(lambda x: amplify(x))
    assert unchanged(1.0) == changed(1.0) == grad(unchanged)(1.0) == 2.0
    gain = 3.0
    with refused("has changed since"):
        grad(changed)(1.0)
