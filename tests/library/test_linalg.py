"""Linear algebra: every rule against finite differences, then the points where the mathematics needs care."""

import numpy as np
import pytest
from numba import njit

import irad

from .table import check, check_function, check_refused, gradient, groups, jitted


def matrices(dtype):
    rng = np.random.default_rng(1)

    def draw(*shape):
        values = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
        return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)

    spread = np.diag([4, 8, 12]).astype(dtype)
    inputs = {"a": draw(3, 3) + spread, "tall": draw(4, 3), "wide": draw(3, 4), "v": draw(3), "w": draw(4)}
    return inputs | {"f": np.asfortranarray(draw(3, 4))}


RULES = {
    "products": ["a @ wide", "a @ v", "w @ tall", "v @ v", "np.vdot(v, a[0])", "la.norm(v)"],
    "layouts": ["a @ f", "f.T @ a", "f @ f.T", "f @ w", "v @ f", "a[::2] @ wide[:, ::-1]", "a[:, 0] @ v", "a.dot(v)"],
    "out": ["np.dot(a, f, wide * 2)", "np.dot(a, v, v * v)", "np.dot(v, f, w.copy())"],
    "solve": ["la.solve(a, v)", "la.solve(a, wide)", "la.inv(a)"],
    "determinants": ["la.det(a)", "la.slogdet(a)", "la.solve(a.T, f[:, ::2])"],
    "cholesky": ["la.cholesky(a)"],
    "qr": ["la.qr(tall)", "la.qr(wide)", "la.qr(a)"],
    "eigh": ["la.eigvalsh(a)", "la.eigh(a)"],
    "eig": ["la.eigvals(a)", "la.eig(a)"],
    "svd": ["la.svd(tall)[1]", "la.svd(tall, False)", "la.svd(wide, full_matrices=False)", "la.svd(wide)[2][:3]"],
    "pinv": ["la.pinv(tall)", "la.pinv(wide)", "la.pinv(a, 1e-6)"],
    "lstsq": ["la.lstsq(tall, w)", "la.lstsq(wide, v)", "la.lstsq(tall, tall * tall, 1e-6)"],
    "vector norms": [f"la.norm(v, {order})" for order in ("0", "1", "2", "3", "-1.5", "np.inf", "-np.inf")],
    "matrix norms": [f"la.norm(tall, {order})" for order in ("None", "1", "-1", "2", "-2", "np.inf", "-np.inf")],
    "composites": ["la.cond(a)", "la.cond(a, 1)", "la.matrix_rank(a) * a[0, 0]", "la.norm(f)", "la.norm(a[:, 1])"],
    "powers": [f"la.matrix_power(a / a[2, 2], {n})" for n in (0, 1, 2, 3, 5, -2)],
}


@groups(RULES, quick=("products", "solve", "cholesky", "eigh"))
def test_real(expressions):
    check(expressions, matrices(np.float64))


@groups(RULES)
def test_complex(expressions):
    check(expressions, matrices(np.complex128))


@groups({name: RULES[name] for name in RULES if "norms" not in name and name not in ("layouts", "out", "powers")})
def test_single_precision(expressions):
    check(expressions, matrices(np.float32))


@groups({name: RULES[name] for name in ("products", "determinants", "svd")})
def test_single_precision_complex(expressions):
    check(expressions, matrices(np.complex64))


@pytest.mark.long
@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.5.0", reason="Numba's eig stays among the reals")
def test_complex_eigenvalues_of_a_real_matrix():
    check(RULES["eig"], {"a": np.array([[1.0, -2.0, 0.3], [0.7, 0.5, 0.1], [0.2, -0.4, 3.0]])})


def test_an_unused_nan_adds_nothing_to_a_product():
    a, b = np.array([[1.0, 2.0], [np.nan, np.inf]]), np.array([[3.0, np.inf], [4.0, np.nan]])
    da, db = gradient("(a @ b)[0, 0]", a=a, b=b)
    np.testing.assert_array_equal(da, [[3, 4], [0, 0]])
    np.testing.assert_array_equal(db, [[1, 0], [2, 0]])


@pytest.mark.long
def test_empty_operands():
    expression = "(a @ b).sum() + (a @ v).sum() + v @ v + la.norm(v) + la.solve(e, v).sum() + la.det(e)"
    inputs = {"a": np.ones((2, 0)), "b": np.ones((0, 3)), "v": np.ones(0), "e": np.ones((0, 0))}
    assert [part.shape for part in gradient(expression, **inputs)] == [value.shape for value in inputs.values()]


def test_norms_at_zero_and_near_overflow():
    slope = irad.grad(lambda v: np.linalg.norm(v))
    np.testing.assert_array_equal(slope(np.zeros(2)), [0, 0])
    for scale in (1e-200, 1e200):
        np.testing.assert_allclose(slope(scale * np.array([3.0, -4.0])), [0.6, -0.8])


@pytest.mark.long
def test_every_norm_is_flat_at_zero():
    slope = irad.grad(lambda a, order: np.linalg.norm(a, order))
    for order in (1.0, 2.0, np.inf):
        assert not slope(np.zeros((2, 2)), order).any()
    for order in (0.5, 1.0, 2.0, 3.0, np.inf):
        assert not slope(np.zeros(2), order).any()


@pytest.mark.long
def test_the_order_of_a_norm():
    function = jitted(["la.norm(v, order)"], ["v", "order"])
    for order in (1.0, 2.0, 2.5):
        check_function(function, np.array([0.5, -2.0, 1.0]), order)


@pytest.mark.long
@pytest.mark.parametrize("unit", [1.0, 0.6 + 0.8j])
def test_determinants_of_singular_matrices(unit):
    function = jitted(["la.det(a)"], ["a"])
    for a in (np.arange(9.0).reshape(3, 3), np.diag([2.0, 0.0, -3.0]), np.array([[1.0, 2.0], [2.0, 4.0]]), [[0.0]]):
        check_function(function, unit * np.array(a))


def test_solve_raises_what_numba_raises():
    slope = irad.grad(lambda a, b: np.linalg.solve(a, b).sum())
    cases = {"singular": np.ones((2, 2)), "NaNs": np.diag([1.0, np.nan]), "Incompatible": np.eye(3)}
    for message, a in cases.items():
        with pytest.raises(np.linalg.LinAlgError, match=message):
            slope(a, np.ones(2))


REPEATED, RANK_ONE = np.diag([1.0, 1.0, 3.0]), np.outer([1.0, 2.0, 4.0], [1.0, 2.0])


@pytest.mark.long
def test_tied_values_share_their_cotangent():
    np.testing.assert_allclose(gradient("la.eigvalsh(a)[0]", a=REPEATED)[0], np.diag([0.5, 0.5, 0]), atol=1e-15)
    np.testing.assert_allclose(gradient("la.norm(a, -2)", a=REPEATED)[0], np.diag([0.5, 0.5, 0]), atol=1e-15)


@pytest.mark.long
def test_what_exists_beside_a_singularity():
    check(["la.eigh(a)[1][:, 2] ** 2", "la.eigh(a)[0][:2].sum()"], {"a": REPEATED})
    check(["la.svd(a)[0][:, 0] * la.svd(a)[2][0, 0]", "np.sum(la.svd(a)[1] ** 2)"], {"a": RANK_ONE})
    check(["la.lstsq(A, b)[0]"], {"b": np.array([1.0, 3.0, 2.0])}, namespace={"A": RANK_ONE * [1, 0]})


def test_a_repeated_eigenvalue_is_refused_for_its_vectors():
    check_refused("la.eigh(a)[1][0, 0]", "repeated", a=REPEATED)


UNDEFINED = {
    "la.eigh(a)[0][0]": ("repeated", REPEATED),
    "la.svd(a)[0][0, 1]": ("repeated", REPEATED),
    "la.svd(a)[0][0, 2]": ("full_matrices=False", np.vander(np.arange(4.0), 2)),
    "la.svd(a)[1][1]": ("zero singular value", RANK_ONE),
    "la.qr(a)[0][0, 1]": ("linearly dependent", RANK_ONE),
    "la.pinv(a)[0, 0]": ("deficient rank", RANK_ONE),
    "la.lstsq(a, np.ones(3), 1e-15)[0][0]": ("deficient rank", RANK_ONE),
    "la.slogdet(a)[1]": ("singular", np.ones((2, 2))),
    "la.eigvals(a)[0].real": ("defective", np.array([[1.0, 1.0], [0.0, 1.0]])),
    "(la.eigh(a)[1][1, 0] * (2 + 1j)).real": ("phase", np.array([[1, 0, 0], [0, -2, 1j], [0, -1j, 5]])),
}


@pytest.mark.long
@pytest.mark.parametrize("expression", UNDEFINED)
def test_no_derivative_is_refused_unless_unused(expression):
    message, a = UNDEFINED[expression]
    function = jitted([expression], ["a"])
    with pytest.raises(irad.IradError, match=message) as refusal:
        irad.autodiff(irad.Reverse, function, irad.Active(a), seed=(1.0,))
    assert expression in str(refusal.value)
    assert not irad.autodiff(irad.Reverse, function, irad.Active(a), seed=(0.0,))[0].any()


@pytest.mark.long
def test_operands_that_change_after_the_call():
    @njit(fastmath=True)
    def iterate(a, v):
        for _ in range(3):
            v[:] = np.linalg.solve(a, v) * (v @ v) + a @ v / np.linalg.norm(v)
            a[0] += v / 10
        return v

    irad.check_grad(iterate, matrices(float)["a"], matrices(float)["v"])
