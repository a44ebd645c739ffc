"""A derivative that fails inside a `@vectorize` or `@guvectorize` function stops the call."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import guvectorize, njit, prange, vectorize
from support import close, refused

import irad

long = pytest.mark.long
X = np.array([1.0, 2.0, 4.0])
GOOD = np.arange(60) % 3
BAD = [np.where(np.arange(60) == place, 7, GOOD) for place in (0, 59)]


@njit
def entry(scale, index):
    if index < 0:
        raise ValueError("a negative index")
    return scale**2 * X[index]


slope = irad.grad(entry)


def element(scale, index):
    return slope(scale, index)


def core(scale, index, found):
    found[0] = slope(scale, index)


def check(function):
    close(function(1.5, GOOD), 3 * X[GOOD])
    for indices in BAD:
        with refused("outside|bounds", r"X\[index\]"):
            function(1.5, indices)
    with pytest.raises(ValueError, match="a negative index"):
        function(1.5, GOOD - 1)
    close(function(2.0, GOOD), 4 * X[GOOD])


def whole(ufunc):
    return lambda scale, indices: ufunc(scale, indices)


def in_an_expression(ufunc):
    return lambda scale, indices: (ufunc(scale, indices + 0) + 1) * np.ones(indices.size) - 1


def into_an_array(ufunc):
    def function(scale, indices):
        found = np.zeros(indices.size)
        ufunc(scale, indices, found)
        return found

    return function


def one_by_one(ufunc):
    def function(scale, indices):
        found = np.zeros(indices.size)
        for n in prange(indices.size):
            found[n] = ufunc(scale, indices[n])
        return found

    return function


def row_by_row(ufunc):
    def function(scale, indices):
        rows, found = indices.reshape(6, 10), np.zeros((6, 10))
        for n in prange(6):
            found[n] = ufunc(scale, rows[n])
        return found.ravel()

    return function


@pytest.mark.parametrize(
    ("caller", "parallel"),
    [
        (whole, False),
        (in_an_expression, True),
        pytest.param(whole, True, marks=long),
        pytest.param(in_an_expression, False, marks=long),
        *(
            pytest.param(caller, parallel, marks=long)
            for caller in (into_an_array, one_by_one, row_by_row)
            for parallel in (False, True)
        ),
    ],
)
def test_from_compiled_code(caller, parallel):
    check(njit(caller(vectorize(element)), parallel=parallel))


def test_a_gufunc_from_compiled_code():
    check(njit(into_an_array(guvectorize("f8, i8, f8[:]", "(),()->()")(core))))


@long
@pytest.mark.filterwarnings("ignore:ufunc.reduce feature")
def test_in_a_reduction_and_under_try():
    add = vectorize("f8(f8, f8)", identity=0)(lambda total, index: total + slope(1.5, int(index)))
    total = njit(lambda indices: add.reduce(indices))

    @njit
    def caught(indices):
        try:
            return add(0.0, indices).sum()
        except Exception:
            return -1.0

    assert total(GOOD * 1.0) == caught(GOOD * 1.0) == 3 * X[GOOD].sum()
    assert caught(BAD[0] * 1.0) == -1
    with refused("outside|bounds"):
        total(BAD[1] * 1.0)


def test_with_the_parallel_target():
    check(vectorize("f8(f8, i8)", target="parallel")(element))
    check(guvectorize("f8, i8, f8[:]", "(),()->()", target="parallel")(core))


@long
def test_a_parallel_gufunc_with_core_dimensions_and_a_message_from_python():
    checked = irad.grad(njit(lambda x: np.sqrt(x).sum()), check_nan=True)

    @guvectorize("f8[:], f8[:]", "(n)->(n)", target="parallel")
    def slopes(x, found):
        found[:] = checked(x.copy())

    x = np.arange(1.0, 25).reshape(8, 3)
    close(slopes(x), 0.5 / np.sqrt(x))
    x[-1, -1] = 0
    with np.errstate(all="ignore"), refused(r"np\.sqrt"):  # NumPy 2.5 would warn over the pending exception
        slopes(x)


@long
def test_each_caller_gets_its_own_error():
    ufunc = vectorize(element)
    function = njit(whole(ufunc), nogil=True)

    def fails(indices):
        try:
            function(1.5, indices)
        except irad.IradError:
            return True
        return False

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(fails, [GOOD, BAD[0]] * 50)) == [False, True] * 50


@pytest.mark.parametrize("parallel", [False, pytest.param(True, marks=long)])
def test_under_another_derivative(parallel):
    ufunc = vectorize(element)
    curvature = irad.grad(njit(lambda scale, indices: ufunc(scale, indices).sum(), parallel=parallel))
    close(curvature(1.5, GOOD), 2 * X[GOOD].sum())
    with pytest.raises(ValueError, match="a negative index"):
        curvature(1.5, GOOD - 1)


def test_a_derivative_passes_on_the_exception_of_any_kernel():
    @vectorize
    def root(x):
        if x < 0:
            raise ValueError("no root")
        return np.sqrt(x)

    total = njit(lambda x: root(x).sum())
    close(irad.grad(total)(X), 0.5 / np.sqrt(X))
    for derivative in (lambda x: irad.grad(total)(x), lambda x: irad.jvp(root)(x, x)):
        with pytest.raises(ValueError, match="no root"):
            derivative(-X)
    assert njit(lambda x: root(x).size)(-X) == 3  # Numba's own callers go on as before


def test_other_parallel_ufuncs_are_numbas():
    close(vectorize("f8(f8)", target="parallel")(lambda x: 2 * x)(X), 2 * X)
