"""`autodiff`: annotations, shadows and seeds."""

import numpy as np
import pytest
from numba import njit
from support import close, product, square_into

from irad import Active, Const, Duplicated, Reverse, ReverseWithPrimal, autodiff, grad, make_zero

long = pytest.mark.long


def test_shadows_hold_the_cotangent_of_final_then_initial_contents():
    x, dx = np.array([1.0, 2.0]), np.array([100.0, 200.0])
    out, dout = np.zeros(2), np.array([1.0, 10.0])
    assert autodiff(Reverse, square_into, Duplicated(out, dout), Duplicated(x, dx)) == (None, None)
    close(out, [1, 4])
    close(dout, [0, 0])
    close(dx, [102, 240])


def test_output_that_depends_on_nothing_active_is_still_cleared():
    dout = np.array([1.0, 10.0, 7.0])
    autodiff(Reverse, square_into, Duplicated(np.zeros(3), dout), np.ones(2))
    close(dout, [0, 0, 7])


def test_constant_scratch_space_loses_nothing():
    @njit
    def through(x, scratch):
        square_into(scratch, x)
        return product(scratch)

    x, scratch = np.array([2.0, 3.0]), np.zeros(4)[::2]
    close(autodiff(Reverse, Const(through), Active(x), Const(scratch))[0], [36, 24])
    close(scratch, [4, 9])


def test_strided_arrays_and_shadows():
    out, dout = np.zeros(4), np.array([10.0, 7.0, 1.0, 7.0])
    x, dx = np.array([2.0, 3.0]), np.zeros(4)
    autodiff(Reverse, square_into, Duplicated(out[::2], dout[-2::-2]), Duplicated(x, dx[1::2]))
    close(out, [4, 0, 9, 0])
    close(dout, [0, 7, 0, 7])
    close(dx, [0, 4, 0, 60])


@long
def test_shadow_in_another_order():
    m, dm = np.arange(6.0).reshape(2, 3), np.zeros((2, 3), order="F")
    autodiff(Reverse, lambda m: m[0, 1] * m[1, 2], Duplicated(m, dm))
    close(dm, [[0, 5, 0], [0, 0, 1]])


@njit
def several(x, k):
    return x[0] * k, (x * k, 3), x


def test_seed_has_the_structure_of_the_result():
    x, seed = np.array([2.0, 3.0]), (2, ([1.0, 10.0], None), np.array([100.0, 200.0]))
    (dx, dk), result = autodiff(ReverseWithPrimal, several, Active(x), Active(5.0), seed=seed)
    close(dx, [115, 250])
    assert dk == 36.0 and result[0] == 10.0 and result[1][1] == 3
    close(seed[2], [100, 200])


@long
def test_zero_seed_ignores_a_part():
    x = np.array([2.0, 3.0])
    close(autodiff(Reverse, several, Active(x), 5.0, seed=(1.0, 0, 0))[0], [5, 0])
    close(autodiff(Reverse, several, Active(x), 5.0, seed=0)[0], [0, 0])


def test_seed_scales_a_scalar():
    x = np.array([2.0, 3.0])
    close(autodiff(Reverse, product, Active(x), seed=2)[0], [6, 4])
    close(autodiff(Reverse, product, Active(x), seed=0)[0], [0, 0])


@long
def test_one_array_returned_twice_takes_both_seeds():
    def f(x):
        y = x * x
        return y, y[::-1]

    close(autodiff(Reverse, f, Active(np.array([2.0, 3.0])), seed=([1.0, 0.0], [10.0, 100.0]))[0], [404, 60])


@long
def test_returned_argument_takes_seed_and_shadow():
    def f(x):
        x[0] *= x[1]
        return x

    dx = np.array([1.0, 0.0])
    autodiff(Reverse, f, Duplicated(np.array([2.0, 3.0]), dx), seed=np.array([10.0, 100.0]))
    close(dx, [33, 122])


@long
def test_complex_and_single_precision_seeds():
    assert autodiff(Reverse, lambda x: x * (2 + 3j), Active(1.0), seed=1 + 10j) == (32.0,)
    x = np.array([2.0], np.float32)
    (gradient,) = autodiff(Reverse, lambda x: x * x, Active(x), seed=np.array([3.0]))
    assert gradient.dtype == np.float32 and gradient[0] == 12.0


def test_duplicated_tuple_with_integers():
    pair = (np.array([2.0, 3.0]), 4, np.arange(2))
    shadow = make_zero(pair)
    assert shadow[1:] == (None, None)
    autodiff(Reverse, lambda p: product(p[0]) * p[1] * p[2][1], Duplicated(pair, shadow))
    close(shadow[0], [12, 8])


@njit
def scaled(k, *arrays):
    return k * arrays[0][0] * arrays[1][0] ** 2


@long
def test_star_arguments():
    a, b, da, db = np.array([2.0]), np.array([3.0]), np.zeros(1), np.zeros(1)
    dk, nothing, gradient = autodiff(Reverse, scaled, Active(5.0), a, Active(b))
    assert (dk, nothing, gradient[0]) == (18.0, None, 60.0)
    assert autodiff(Reverse, scaled, 5.0, Duplicated(a, da), Duplicated(b, db)) == (None, None, None)
    assert (da[0], db[0]) == (45.0, 60.0)


@long
def test_star_arguments_that_are_empty_or_defaults_that_are_omitted():
    assert autodiff(Reverse, lambda x, k=3.0: k * x * x, Active(2.0)) == (12.0,)
    assert autodiff(Reverse, lambda x, *rest: x * x, Active(2.0)) == (4.0,)


@long
def test_explicit_signature_converts_arguments():
    f = njit("float64(float64, float64[:])")(lambda k, x: k * k * x[0])
    assert autodiff(Reverse, f, Active(np.float32(3.0)), np.ones(1)) == (6.0, None)


def test_recompiled_function_gets_a_new_derivative(monkeypatch):
    f = njit(lambda x: GAIN * x)
    assert autodiff(Reverse, f, Active(1.0)) == (2.0,) and grad(f)(1.0) == 2.0
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    f.recompile()
    assert autodiff(Reverse, f, Active(1.0)) == (3.0,) and grad(f)(1.0) == 3.0


GAIN = 2.0
