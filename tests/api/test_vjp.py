"""`vjp` and its pullbacks."""

import numpy as np
import pytest
from numba import njit
from support import close, leaks, product, refused, square_into

from irad import grad_jit, vjp

long = pytest.mark.long


def test_pullback_survives_changed_inputs_and_repeats():
    x = np.array([2.0, 3.0, 5.0])
    value, pullback = vjp(product)(x)
    x[:] = -1
    other = vjp(product)(x)[1]
    first = pullback(1.0)
    assert value == 30.0
    close(other(1.0), [1, 1, 1])
    close(pullback(2.0), [30, 20, 12])
    close(first, [15, 10, 6])


@njit
def gathered_exponentials(x, weights, index):
    return np.exp(x[index] * weights)


def test_pullback_survives_changed_constants_and_results():
    x, weights, index = np.array([0.5, 1.0]), np.array([2.0, 3.0]), np.array([1, 0])
    result, pullback = vjp(gathered_exponentials)(x, weights, index)
    result[:], weights[:], index[:] = 0, 0, 0
    for _ in range(2):
        close(pullback(np.array([1.0, 10.0])), [30 * np.exp(1.5), 2 * np.exp(2)])


def test_pullback_frees_what_it_holds():
    def run():
        vjp(gathered_exponentials)(np.ones(2), np.ones(2), np.arange(2))[1](np.ones(2))

    assert leaks(run) == 0


LARGE = np.full(200_000, 3.0)


@long
def test_pullback_survives_a_changed_global_array():
    pullback = vjp(lambda x, k: x * LARGE[k])(2.0, 5)[1]
    LARGE[5] = 0.0
    assert pullback(1.0) == 3.0


def test_out_counts_as_the_result():
    out = np.zeros(2)
    result, pullback = vjp(square_into, "x", out="out")(out, np.array([2.0, 3.0]))
    close(result, [4, 9])
    close(out, [4, 9])
    for _ in range(2):
        close(pullback(np.array([1.0, 10.0])), [4, 60])


def test_returned_value_comes_ahead_of_the_outputs():
    @grad_jit(wrt=("u", "k"), out=("u", "v"))
    def step(u, v, k):
        u[0] *= k * u[1]
        v[0] += u[0]
        return k * k

    (value, u, v), pullback = step.vjp(np.array([2.0, 3.0]), np.ones(3)[::2], 5.0)
    assert (value, u[0], v[0]) == (25.0, 30.0, 31.0)
    for _ in range(2):
        du, dk = pullback((1.0, np.array([1.0, 100.0]), np.array([10.0, 7.0])))
        close(du, [165, 210])
        assert dk == 76.0
    assert pullback((1.0, 0, 0))[1] == 10.0
    with refused("not a tuple of 3"):
        pullback(1.0)


@long
def test_in_place_function_without_out_is_refused():
    with refused("returns no floats", "out="):
        vjp(square_into, "x")(np.zeros(2), np.ones(2))


@long
def test_scratch_space_starts_clean_for_each_pullback():
    def f(x, scratch):
        scratch[0] += x * x
        return scratch[0] * x

    pullback = vjp(f)(2.0, np.ones(1))[1]
    assert [pullback(1.0) for _ in range(3)] == [13.0] * 3


@long
def test_broadcast_input_and_one_array_twice():
    close(vjp(product)(np.broadcast_to(2.0, 3))[1](1.0), [4, 4, 4])
    x = np.array([3.0])
    close(vjp(lambda a, b: a[0] * b[0] ** 2, (0, 1))(x, x)[1](1.0), [[9], [18]])


@long
def test_complex_single_precision_and_fortran_order():
    z = np.asfortranarray(np.array([[1 + 2j, 3], [4j, 5]], np.complex64))
    cotangent = np.array([[1, 1j], [2, 0]])
    gradient = vjp(lambda z: z * z)(z)[1](cotangent)
    assert gradient.dtype == np.complex64
    close(gradient, 2 * z.conj() * cotangent)


@pytest.mark.parametrize("cotangent", [np.ones(3), np.ones(1), np.ones((2, 1)), 1.0, None])
def test_unfit_cotangent_leaves_the_pullback_usable(cotangent):
    pullback = vjp(square_into, "x", out="out")(np.zeros(2), np.array([2.0, 3.0]))[1]
    with refused("cotangent"):
        pullback(cotangent)
    close(pullback([1.0, 1.0]), [4, 6])
