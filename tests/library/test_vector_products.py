"""Products with a vector, whose values come from BLAS or, under `fastmath`, from loops."""

import numpy as np
import pytest
from numba import njit

import irad

pytestmark = pytest.mark.filterwarnings("ignore::numba.NumbaPerformanceWarning")
both_ways = pytest.mark.parametrize("fastmath", [True, pytest.param(False, marks=pytest.mark.long)])


def draw(dtype, *shape):
    rng = np.random.default_rng(shape)
    values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return values if dtype is complex else values.real.copy()


def sliced_products(a, x):
    rows, columns = a[1:, :3], a.T[::-1, 1:4]
    y = rows @ x[:3] + x[::2] @ a[:3, 1:]
    z = y @ columns[1:] + columns[:3] @ x[2:]
    return (z @ a[:3, 0] + np.vdot(y, a[1:, 2])).real


@both_ways
@pytest.mark.parametrize("dtype", [float, pytest.param(complex, marks=pytest.mark.long)])
def test_slices_of_every_layout(fastmath, dtype):
    a, x = draw(dtype, 5, 5), draw(dtype, 5)
    value, (da, dx) = irad.value_and_grad(njit(fastmath=fastmath)(sliced_products), (0, 1))(a, x)
    along_a, along_x, h = np.sin(a), np.cos(x), 1e-6
    ahead, behind = (sliced_products(a + step * along_a, x + step * along_x) for step in (h, -h))
    assert value == pytest.approx(sliced_products(a, x), rel=1e-12)
    assert (np.vdot(da, along_a) + np.vdot(dx, along_x)).real == pytest.approx((ahead - behind) / (2 * h), rel=1e-7)


@pytest.mark.long
@both_ways
def test_second_derivatives(fastmath):
    form = njit(fastmath=fastmath)(lambda x, a: x @ (a[:, 1:] @ x))
    a = draw(float, 3, 4)
    np.testing.assert_allclose(irad.hessian(form)(draw(float, 3), a), a[:, 1:] + a[:, 1:].T)


@pytest.mark.long
@both_ways
@pytest.mark.parametrize(
    "product",
    [lambda a, x: a[0] @ x, lambda a, x: (a[:, 1:] @ x).sum(), lambda a, x: (x @ a[:, 1:]).sum()],
    ids=["vectors", "matrix first", "vector first"],
)
def test_unequal_lengths_raise_what_numba_raises(fastmath, product):
    function, a, x = njit(fastmath=fastmath)(product), np.ones((3, 3)), np.ones(4)
    with pytest.raises(ValueError, match="incompatible") as plain:
        function(a, x)
    with pytest.raises(ValueError, match="incompatible") as derived:
        irad.grad(function, (0, 1))(a, x)
    assert derived.value.args == plain.value.args


@pytest.mark.long
@both_ways
def test_that_error_can_be_caught(fastmath):
    @njit(fastmath=fastmath)
    def guarded(x, a):
        try:
            return (a[:, 1:] @ x).sum()
        except Exception:
            return 2 * x.sum()

    assert list(irad.grad(guarded)(np.ones(2), np.ones((3, 3)))) == [3, 3]
    assert list(irad.grad(guarded)(np.ones(3), np.ones((3, 3)))) == [2, 2, 2]


@pytest.mark.long
@both_ways
def test_empty_sums_are_zero(fastmath):
    function = njit(fastmath=fastmath)(lambda x, a: (a[:, :0] @ x[:0] + x[:0] @ a[:0, :3] + x).sum() + x[:0] @ a[:0, 0])
    value, gradient = irad.value_and_grad(function)(np.ones(3), np.ones((3, 4)))
    assert (value, list(gradient)) == (3, [1, 1, 1])


def test_an_infinite_slope_in_a_triangle_meets_a_zero_cotangent():
    """The NaN lies in one entry of the matrix's gradient alone, where only the sum of the terms can show it."""

    @njit
    def first_rows(a, x):
        y = np.zeros(len(x))
        for i in range(len(x)):
            y[i] = a[i, :i] @ x[:i]
        return y[:3].sum()

    gradient = irad.grad(first_rows)(np.ones((4, 4)), np.array([2.0, 3.0, np.inf, 5.0]))
    assert gradient.tolist() == [[0, 0, 0, 0], [2, 0, 0, 0], [2, 3, 0, 0], [0, 0, 0, 0]]
