"""Code that irad cannot see into: refused on the derivative's path, harmless off it, and right with a rule."""

import ctypes

import numba
import numpy as np
import pytest
from numba import njit, objmode
from support import LIBM, close, refused

import irad
from irad import defvjp, grad

long = pytest.mark.long
c_cube_root = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("cbrt", ctypes.CDLL(LIBM)))


def through_ctypes():
    return njit(lambda x: c_cube_root(x))


def through_cffi():
    ffi = pytest.importorskip("cffi").FFI()
    ffi.cdef("double cbrt(double);")
    cube_root = ffi.dlopen(LIBM).cbrt
    return njit(lambda x: cube_root(x))


def through_object_mode():
    @njit
    def cube_root(x):
        with objmode(y="float64"):
            y = np.cbrt(x)
        return y

    return cube_root


def through_cfunc():
    cube_root = numba.cfunc("float64(float64)")(lambda x: np.cbrt(x))
    return njit(lambda x: cube_root(x))


@pytest.mark.parametrize("wrap", [through_ctypes, through_cffi, through_object_mode, through_cfunc])
def test_foreign_function(wrap):
    cube_root = wrap()
    f = njit(lambda x, c: x * cube_root(c))
    close(grad(f)(2.0, 27.0), 3.0)
    with refused(r"test_foreign\.py:\d+", r"called from .*test_foreign\.py", r"x \* cube_root\(c\)", "defvjp"):
        grad(f, "c")(2.0, 27.0)
    defvjp(cube_root)(lambda x, root, cotangent: cotangent / (3 * root**2))
    close(grad(f, "c")(2.0, 27.0), 2 / 27)


def test_result_that_is_unused_or_stopped_is_no_reason_to_refuse():
    def f(x, log):
        log[0] = c_cube_root(x)
        return x * c_cube_root(irad.stop_gradient(x)) if c_cube_root(x) > 1 else 0.0

    close(grad(f)(8.0, log := np.zeros(1)), 2.0)
    close(log, [2])


memmove = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ctypes.cast(ctypes.memmove, ctypes.c_void_p).value
)


@njit
def copy_by_pointer(x, out):
    memmove(out.ctypes, x.ctypes, 8 * x.size)


@njit
def copy_by_address(x, out):
    memmove(out.ctypes.data, x.ctypes.data, 8 * x.size)


@njit
def copy_in_object_mode(x, out):
    with objmode():
        out[:] = x


@pytest.mark.parametrize(
    "copy", [copy_by_pointer, pytest.param(copy_by_address, marks=long), pytest.param(copy_in_object_mode, marks=long)]
)
def test_foreign_code_that_moves_memory(copy):
    @njit
    def f(x, k):
        out = np.ones(1)
        k *= out[0]
        copy(x, out)
        return out[0] ** 2 * k

    assert grad(f, "k")(np.array([3.0]), 2.0) == 9.0
    with refused("test_foreign.py"):
        grad(f)(np.array([3.0]), 2.0)
    defvjp(copy, out="out")(lambda x, out, result, cotangent: (cotangent, None))
    close(grad(f)(np.array([3.0]), 2.0), [12])


@long
def test_object_mode_that_returns_an_array_or_raises():
    def f(x, c):
        with objmode(table="float64[:]"):
            table = np.array([1 / c, 3.0])
        return x * x * table[0] * table[1]

    assert grad(f)(2.0, 4.0) == 3.0
    with pytest.raises(ZeroDivisionError):
        grad(f)(2.0, 0.0)


@long
def test_callee_in_object_mode():
    slow = numba.jit("float64(float64)", forceobj=True)(lambda c: float(str(c)))

    def f(x, c):
        with objmode(y="float64"):
            y = slow(c)
        return x * y

    assert grad(f)(2.0, 3.0) == 3.0


def test_bit_tricks_are_refused():
    def negated(x):
        y = x.copy()
        y.view(np.uint64)[0] ^= np.uint64(1) << np.uint64(63)
        return y[0]

    def halved(x):
        return np.int64(np.float64(x).view(np.int64) - 2**52).view(np.float64)

    for function, x in ((negated, np.ones(1)), (halved, 1.0)):
        with refused("test_foreign.py"):
            grad(function)(x)


@long
def test_function_pointer_as_an_argument():
    signature = numba.float64(numba.float64)
    apply = njit(numba.float64(numba.float64, numba.float64, signature.as_type()))(lambda x, c, f: x * f(c))
    square = njit(signature)(lambda c: c * c)
    assert grad(apply)(2.0, 3.0, square) == 9.0
    with refused("f.c."):
        grad(apply, "c")(2.0, 3.0, square)
