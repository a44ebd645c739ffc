"""The library's rules in forward mode, and where an outer derivative traces them."""

import numpy as np
import pytest
from numba import types

import irad
from irad._rules.library.special.partials import HOLOMORPHIC, PARTIALS

from . import test_arrays
from .table import check_forward, check_second_order, groups, jitted, second_derivatives
from .test_linalg import RANK_ONE, REPEATED, RULES, matrices
from .test_special import batches, by_ctypes, by_wrapper, calls

WITH_RULES = {name: RULES[name] for name in ("products", "cholesky", "eigh", "eig")} | {
    "out": ["np.dot(a, f, wide * 2)", "np.dot(v, f, w.copy())"],
    "solve": ["la.solve(a, wide)", "la.inv(a)"],
    "determinants": ["la.det(a)", "la.slogdet(a)"],
    "qr": ["la.qr(tall)", "la.qr(wide)"],
    "svd": ["la.svd(tall, False)", "la.svd(wide, False)", "la.svd(wide)[2][:3]", "la.norm(tall, 2)"],
    "least squares": ["la.pinv(tall)", "la.pinv(wide)", "la.lstsq(tall, w)", "la.lstsq(wide, v)"],
    "roots": ["np.roots(v * v)"],
}


def test_forward():
    check_forward(["a @ a", "la.solve(a, v)", "la.cholesky(a)"], matrices(np.float64))


@groups(WITH_RULES)
def test_reverse_rules_under_forward_mode(expressions):
    check_second_order(expressions, matrices(np.complex128 if "roots" in expressions[0] else np.float64))


@groups(WITH_RULES)
def test_forward_rules_under_reverse_mode(expressions):
    check_second_order(expressions, matrices(np.complex128), "reverse over forward")


@pytest.mark.long
def test_reverse_rules_under_reverse_mode():
    expressions = ["la.solve(a, wide)", "la.cholesky(a)", "la.eigh(a)", "la.svd(wide)[2][:3]"]
    check_second_order(expressions, matrices(np.float64), "reverse over reverse")


@pytest.mark.long
def test_single_precision_tangents():
    expressions = [expression for name in ("determinants", "qr", "eigh") for expression in WITH_RULES[name]]
    function = jitted([*expressions, "la.svd(a)", "la.solve(a, wide)", "la.lstsq(tall, tall)"], ["a", "tall", "wide"])
    point = [matrices(np.float32)[name] for name in ("a", "tall", "wide")]
    directions = [np.cos(matrix) for matrix in point]
    tangents = irad.autodiff(irad.Forward, function, *map(irad.Duplicated, point, directions))
    moved = ([m + np.float32(h) * d for m, d in zip(point, directions, strict=True)] for h in (3e-3, -3e-3))
    ahead, behind = (irad.ravel(function(*each))[0] for each in moved)
    np.testing.assert_allclose(irad.ravel(tangents)[0], (ahead - behind) / 6e-3, rtol=1e-2, atol=1e-2)


@groups({name: group for name, group in test_arrays.FEATURES.items() if name != "precision"})
def test_arrays_in_forward_mode(expressions):
    check_forward(expressions, test_arrays.INPUTS, namespace=test_arrays.CONSTANTS)


@pytest.mark.parametrize("names", batches(n for n in PARTIALS if n not in ("wofz", "hankel1", "hankel2")))
def test_special_functions(names):
    check_second_order(calls(names), dict.fromkeys("abcd", 0.0), namespace={n: by_ctypes(n) for n in names})


@pytest.mark.parametrize("names", batches(HOLOMORPHIC))
def test_complex_special_functions(names):
    namespace = {name: by_wrapper(name, types.complex128) for name in names}
    check_second_order(calls(names), dict.fromkeys("abcd", 0.2j), namespace=namespace)


@pytest.mark.long
def test_special_points_keep_their_curvature():
    expressions = ["xlogy(x, y)", "spence(y)", "la.norm(np.array([x, y]), 2.0)", "(complex(x, y - 1) ** 2).real"]
    namespace = {name: by_ctypes(name) for name in ("xlogy", "spence", "gammainc")}
    check_second_order(expressions, {"x": 0.0, "y": 1.0}, namespace=namespace)
    gammainc = namespace["gammainc"]
    assert irad.grad(irad.grad(lambda x: gammainc(2.0, x)))(0.0) == 1
    voigt = by_ctypes("voigt_profile")  # by the heat equation, this is the curvature of 1 / (pi (1 + x**2))
    assert irad.hvp(lambda sigma: voigt(1.0, sigma, 1.0))(0.0, 1.0) == pytest.approx(0.5 / np.pi)


@pytest.mark.long
def test_the_hessian_of_a_singular_determinant():
    hessian_along = irad.hvp(lambda a: np.linalg.det(a))
    direction = np.random.default_rng(0).normal(size=(3, 3))

    def cofactors(a):
        return np.cross(a[[1, 2, 0]], a[[2, 0, 1]])

    for a in (np.arange(9.0).reshape(3, 3), np.arange(1, 10).reshape(3, 3) / 10, np.ones((3, 3)), np.zeros((3, 3))):
        exact = (cofactors(a + direction) - cofactors(a - direction)) / 2  # as they are quadratic
        np.testing.assert_allclose(hessian_along(a, direction), exact, atol=1e-12)


def tangent(expression, a):
    direction = np.random.default_rng(0).normal(size=a.shape).astype(a.dtype)
    return irad.autodiff(irad.Forward, jitted([expression], ["a"]), irad.Duplicated(a, direction))[0], direction


@pytest.mark.long
def test_tied_values_have_tangents_while_their_vectors_go_unused():
    slope, direction = tangent("la.eigh(a)[0].sum()", REPEATED)
    assert slope == pytest.approx(np.trace(direction))
    slope, direction = tangent("(la.svd(a)[1] ** 2).sum()", RANK_ONE)
    assert slope == pytest.approx(2 * (RANK_ONE * direction).sum())


def test_a_count_is_refused_only_by_the_derivative_that_its_rate_depends_on():
    def jumps(size, rate):
        np.random.seed(1)
        return size**2 * np.random.poisson(rate)

    value, slope = irad.jvp(jumps)(2.0, 1.0, 30.0)
    assert value == slope == 2 * irad.hvp(jumps)(2.0, 1.0, 30.0) > 0
    with pytest.raises(irad.IradError, match="biased"):
        irad.grad(irad.grad(jumps), "rate")(2.0, 30.0)


NO_TANGENT = {
    "la.eigh(a)[1][0, 0]": ("repeated", REPEATED),
    "la.svd(a)[0][0, 1]": ("zero singular value", RANK_ONE),
    "la.eigh(a)[1][1, 0].real": ("phase", np.diag([1, 2 + 0j])),
    "la.qr(a)[0][0, 1]": ("linearly dependent", RANK_ONE),
    "la.pinv(a)[0, 0]": ("deficient rank", RANK_ONE),
    "la.slogdet(a)[1]": ("singular", np.ones((2, 2))),
    "poly.polymul(a, a)[0]": ("dropped a leading coefficient", np.array([1.0, 0.0])),
    "1.0 * np.random.poisson(a[0])": ("biased", np.ones(1)),
    "np.random.wald(a[0], 1.0)": ("biased", np.ones(1)),
    "la.svd(a)[0][0, 2]": ("arbitrary", np.array([[1, 2j], [3, 5], [4, 1]])),
}


@pytest.mark.long
@pytest.mark.parametrize("expression", NO_TANGENT)
def test_no_tangent_is_refused(expression):
    message, a = NO_TANGENT[expression]
    with pytest.raises(irad.IradError, match=message):
        tangent(expression, a)


NO_CURVATURE = {
    "la.eigvalsh(a)": ("repeated", np.zeros((2, 2))),
    "la.norm(a, -2)": ("zero singular value", RANK_ONE),
}


@pytest.mark.long
@pytest.mark.parametrize("expression", NO_CURVATURE)
def test_no_second_derivative_is_refused_even_under_a_zero_cotangent(expression):
    message, a = NO_CURVATURE[expression]
    point, centre, _, products = second_derivatives([expression], {"a": a})
    with pytest.raises(irad.IradError, match=message):
        products["reverse over reverse"](point, (a + 1,), 0.0, centre)
