"""Linear algebra near its singular points: each mode is right to many digits, or refuses."""

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose
from scipy.linalg import expm_frechet

import irad

ROTATION = la.qr(np.array([[2.0, -1, 3], [1, 4, 1], [-3, 1, 2]]))[0]
WEIGHTS = np.array([[2.0, -1, 1], [3, 1, 0], [1, 4, -2]])
DIRECTION = np.array([[1.0, 2, 0], [2, -3, 1], [0, 1, 2]])
TALL = np.array([[2.0, 1], [1, -3], [4, 2], [1, 5]])


def slopes(function):
    """The slope along the first argument, in reverse and in forward mode."""
    along = irad.jvp(function)
    return irad.grad(function), lambda t, *rest: along(t, 1.0, *rest)[1]


def curvatures(function):
    reverse = irad.grad(function)
    along = irad.jvp(function)
    return [slopes(reverse)[1], irad.grad(lambda t, a, direction: along(t, 1.0, a, direction)[1])]


def difference(function, *rest, step=1e-6):
    return (function(step, *rest) - function(-step, *rest)) / (2 * step)


def extra_vectors(t, a, direction, weights, skip):
    """A quadratic form in the left vectors after the first `skip`, and a linear one."""
    u = la.svd(a + t * direction)[0]
    total = 0.0
    for j in range(skip, len(u)):
        total += abs(u[0, j] + 2 * u[1, j]) ** 2 * weights[j]
    return total + u[1, 0] ** 2


@pytest.mark.long
def test_extra_vectors_of_a_full_svd():
    reverse, forward = slopes(extra_vectors)
    direction = np.cos(TALL)
    one = TALL[:3].copy(), direction[:3].copy(), np.ones(3), 2
    leading, span = (TALL, direction, np.ones(4), 4), (TALL, direction, np.ones(4), 2)
    for slope, args in [(reverse, one), (forward, one), (reverse, leading), (forward, leading), (reverse, span)]:
        assert_allclose(slope(0.0, *args), difference(extra_vectors, *args), rtol=1e-7)
    for slope in (reverse, forward):
        with pytest.raises(irad.IradError, match=r"arbitrary[\s\S]*la.svd\(a \+ t"):
            slope(0.0, TALL, direction, np.arange(4.0), 2)


@pytest.mark.long
def test_extra_vectors_in_batches_in_place_and_to_second_order():
    def write(a, out, row):
        out[:] = la.svd(a)[2][row] ** 2

    def entry(a, row):
        return la.svd(a)[2][row, 1] ** 3

    wide, out = TALL.T.copy(), np.zeros(4)
    for options in ({"mode": "forward"}, {"mode": "reverse"}, {"sparse": True}):
        jacobian = irad.jacobian(write, out="out", **options)
        found = jacobian(wide[:, :3].copy(), out[:3], 2)
        found = found.toarray() if "sparse" in options else found.reshape(3, 6)
        normal = irad.jacobian(lambda a: np.cross(a[0], a[1]) ** 2 / (np.cross(a[0], a[1]) ** 2).sum())
        assert_allclose(found, normal(wide[:, :3].copy()).reshape(3, 6), atol=1e-13)
        with pytest.raises(irad.IradError, match="arbitrary"):
            jacobian(wide, out, 3)
    with pytest.raises(irad.IradError, match="arbitrary"):
        irad.autodiff(irad.Forward, write, irad.Duplicated(wide, np.cos(wide)), irad.Duplicated(out, out.copy()), 3)
    gradient, product = irad.grad(entry), irad.hvp(entry)
    for a, row in [(wide[:, :3].copy(), 2), (wide, 0)]:
        expected = difference(lambda t, a=a, row=row: gradient(a + t * np.cos(a), row))
        assert_allclose(product(a, np.cos(a), row), expected, atol=1e-8)
    with pytest.raises(irad.IradError, match="arbitrary"):
        product(wide, np.cos(wide), 2)


def by_eigh(t, a, direction):
    w, v = la.eigh(a + t * direction)
    return ((v * np.exp(w)) @ v.T * WEIGHTS).sum()


def by_svd(t, a, direction):
    u, s, vh = la.svd(a + t * direction)
    return ((u * np.exp(s)) @ vh * WEIGHTS).sum()


def by_eig(t, a, direction):
    w, v = la.eig(a + t * direction)
    return ((v * np.exp(w)) @ la.inv(v) * WEIGHTS).sum().real


def right_or_refused(derivative, args, expected, must_compute):
    try:
        found = derivative(*args)
    except irad.IradError as refusal:
        assert not must_compute and ("repeated" in str(refusal) or "defective" in str(refusal))
    else:
        assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("function", [by_eigh, *(pytest.param(f, marks=pytest.mark.long) for f in (by_svd, by_eig))])
def test_a_matrix_function_as_two_values_meet(function):
    for slope in slopes(function):
        for gap in np.geomspace(1e-14, 1e-2, 49):
            for low in (1.0, 1e-3):
                a = ROTATION @ np.diag([low, low + gap, 2]) @ ROTATION.T
                expected = (expm_frechet(a, DIRECTION)[1] * WEIGHTS).sum()
                right_or_refused(slope, (0.0, a, DIRECTION), expected, gap > 9e-9)


@pytest.mark.long
def test_a_matrix_function_near_a_defective_matrix():
    for slope in slopes(by_eig):
        for gap in np.geomspace(1e-7, 1e-1, 25):
            a = ROTATION @ np.array([[1, 1, 0], [0, 1 + gap, 0], [0, 0, 2]]) @ ROTATION.T
            expected = (expm_frechet(a, DIRECTION)[1] * WEIGHTS).sum()
            right_or_refused(slope, (0.0, a, DIRECTION), expected, gap > 5e-3)


@pytest.mark.long
def test_curvature_as_two_values_meet():
    def cube(t, a, direction):
        w, v = la.eigh(a + t * direction)
        return ((v * w**3) @ v.T * WEIGHTS).sum()

    def trace_of_cube(t, a, direction):
        return (la.eigvalsh(a + t * direction) ** 3).sum()

    for function, weights, wide in [(cube, WEIGHTS, 1e-3), (trace_of_cube, np.eye(3), 1e-7)]:
        for curvature in curvatures(function):
            for gap in np.geomspace(1e-13, 1e-2, 34):
                a, d = ROTATION @ np.diag([1, 1 + gap, 2]) @ ROTATION.T, DIRECTION
                expected = 2 * ((a @ d @ d + d @ a @ d + d @ d @ a) * weights).sum()
                right_or_refused(curvature, (0.0, a, d), expected, gap > wide)


@pytest.mark.long
def test_one_vector_beside_close_values():
    def entry(t, a, direction, column):
        return la.eigh(a + t * direction)[1][:, column].sum() ** 2

    close, reverse_and_forward = np.diag([1, 1 + 2.0**-40, 2]), slopes(entry)
    args = ROTATION @ close @ ROTATION.T, DIRECTION
    for slope in reverse_and_forward:
        assert_allclose(slope(0.0, *args, 2), difference(entry, *args, 2), rtol=1e-7)
        with pytest.raises(irad.IradError, match="nearly repeated"):
            slope(0.0, *args, 0)
    assert_allclose(reverse_and_forward[0](0.0, close, DIRECTION, 0), -4 * 2.0**40)  # nothing is rounded here


@pytest.mark.long
def test_the_parts_of_a_repeated_value_of_eigvals_have_no_order():
    def value(t, direction, n):
        return la.eigvals(np.diag(np.array([1.0, 1.0, 3.0])) + t * direction)[n].real

    reverse, forward = slopes(value)
    assert forward(0.0, DIRECTION, 2) == 2 and forward(0.0, np.eye(3), 0) == 1
    for slope in (reverse, forward):
        with pytest.raises(irad.IradError, match="repeated"):
            slope(0.0, np.diag([1.0, 0, 0]), 0)


@pytest.mark.long
def test_the_sum_of_close_roots():
    p = np.poly([1.1, 1.1 + 3e-6, -2.3])
    assert_allclose(irad.grad(lambda p: np.roots(p).sum())(p), [p[1], -1, 0, 0], atol=1e-8)


def fit_by_pinv(stretch, t, y):
    return (la.pinv(np.vander(stretch * t, 12)) @ y)[9]


def fit_by_wide_pinv(stretch, t, y):
    return (y @ la.pinv(np.vander(stretch * t, 12).T))[9]


def fit_by_lstsq(stretch, t, y):
    return la.lstsq(np.vander(stretch * t, 12), y)[0][9]


@pytest.mark.long
@pytest.mark.parametrize("fit", [fit_by_pinv, fit_by_wide_pinv, fit_by_lstsq])
def test_an_ill_conditioned_fit(fit):
    """The coefficient of t**2 goes as 1 / stretch**2."""
    t = np.linspace(0, 1, 25)
    for slope in slopes(fit):
        assert_allclose(slope(1.0, t, np.cos(2 * t)), -2 * fit(1.0, t, np.cos(2 * t)), rtol=1e-9)


def low_rank_pinv(t, a, rcond):
    left, right = a[0] + t * a[1], a[2] + t * a[3]
    return (la.pinv(left @ right.T + t * a[4][0, 0] * np.eye(4), rcond)[:3, :3] * WEIGHTS).sum()


def low_rank_lstsq(t, a, rcond):
    left, right = a[0] + t * a[1], a[2] + t * a[3]
    return la.lstsq(left @ right.T + t * a[4][0, 0] * np.eye(4), np.arange(4.0) + t, rcond)[0].sum()


@pytest.mark.long
@pytest.mark.parametrize("function", [low_rank_pinv, low_rank_lstsq])
def test_constant_deficient_rank(function):
    kept = np.stack([TALL, np.cos(TALL), np.sin(TALL), TALL**2 / 9, 0 * TALL])
    raised = np.concatenate([kept[:4], TALL[None]])
    reverse, forward = slopes(function)
    expected = difference(function, kept, 1e-10)
    assert_allclose([reverse(0.0, kept, 1e-10), forward(0.0, kept, 1e-10), forward(0.0, kept, 2e-15)], expected, 1e-7)
    assert_allclose(slopes(reverse)[1](0.0, kept, 1e-10), difference(reverse, kept, 1e-10), rtol=1e-6)
    for slope, args, message in [
        (forward, (raised, 1e-10), "raises a deficient rank"),
        (reverse, (raised, 1e-15), "deficient rank"),
        (reverse, (kept, 0.99), "not negligible"),
        (irad.grad(reverse), (kept, 1e-10), "forward mode"),
    ]:
        with pytest.raises(irad.IradError, match=message):
            slope(0.0, *args)
