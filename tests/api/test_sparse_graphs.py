"""Sparse Jacobians that are read off the graph of one sweep, against central differences and known matrices."""

import math

import numpy as np
import pytest
from numba import njit

import irad
from irad._api.jacobians import compression, graphs


@pytest.fixture
def routes(monkeypatch):
    """Which of the slower ways to the entries have been taken."""
    taken = []

    def watch(owner, name, label):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: taken.append(label) or original(*args))

    watch(graphs._Graph, "by_paths", "paths")
    watch(compression.Compression, "evaluate", "colours")
    return taken


def differences(f, x, *rest):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.transpose([np.ravel(f(x + step, *rest) - f(x - step, *rest)) / 2e-6 for step in steps])


def check(sparse, f, x, *rest):
    found = sparse(x, *rest)
    found.check_format(full_check=True)
    assert found.has_canonical_format
    np.testing.assert_allclose(found.toarray(), differences(f, x, *rest), atol=1e-7)
    return found


def test_the_edges_of_a_stencil_are_its_matrix_however_many_there_are(routes):
    @njit
    def rate(u, floor):
        result = np.zeros_like(u)
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                if u[i, j] > floor:
                    result[i, j] = u[i + 1, j] * u[i, j - 1] - math.exp(u[i, j]) + u[i - 1, j] / u[i, j + 1]
        return result

    sparse, u = irad.jacobian(rate, sparse=True), np.random.default_rng(0).uniform(1, 2, (7, 9))
    found = [check(sparse, rate, u, floor) for floor in (1.7, 0.0, 3.0, 1.3)]
    assert [each.nnz for each in found] == [5 * (u[1:-1, 1:-1] > floor).sum() for floor in (1.7, 0.0, 3.0, 1.3)]
    np.testing.assert_allclose(found[0].toarray(), differences(rate, u, 1.7), atol=1e-7)  # it shares no memory
    assert routes == []


def test_fluxes_copies_and_repeated_indices_are_summed_along_their_paths(routes):
    @njit
    def balance(u, partners):
        flux, result = np.ones(u.size), u.copy()
        for i in range(1, u.size):
            flux[i] = u[i] * u[partners[i]] - u[i - 1]
        for i in range(u.size - 2, 0, -1):
            result[i] += flux[i + 1] * flux[i - 1] + max(u[-1], u[0])
        return result

    sparse, random = irad.jacobian(balance, sparse=True), np.random.default_rng(0)
    for size in (1, 3, 12, 12):
        check(sparse, balance, random.normal(size=size), random.integers(size, size=size))
    assert set(routes) == {"paths"}


def test_a_sum_of_more_terms_than_a_node_has_edges_and_single_precision():
    names = {}
    exec("def f(x, a): return a * (" + " + ".join(f"{n + 1} * x[{n}]" for n in range(40)) + "), a", names)
    by_x, by_a = irad.jacobian(njit(names["f"]), (0, 1), sparse=True)(np.ones(40, np.float32), 2.0)
    assert by_x.toarray().tolist() == [list(range(2, 82, 2)), [0] * 40]
    assert by_a.toarray().tolist() == [[820], [1]]


@pytest.mark.parametrize(
    ("lengths", "wanted"),
    [([1], ["paths"]), pytest.param([1, 40, 1], ["paths", "colours", "colours"], marks=pytest.mark.long)],
)
def test_effects_happen_once_on_either_route(routes, lengths, wanted):
    @njit
    def smooth(u, steps):
        for _ in range(steps):
            for i in range(1, u.size):
                u[i] = 0.5 * (u[i] + u[i - 1])

    sparse, start = irad.jacobian(smooth, out="u", sparse=True), np.arange(4.0)
    step = np.array([[8, 0, 0, 0], [4, 4, 0, 0], [2, 2, 4, 0], [1, 1, 2, 4]]) / 8
    for steps in lengths:
        u, want = start.copy(), np.linalg.matrix_power(step, steps)
        np.testing.assert_allclose(sparse(u, steps).toarray(), want)
        np.testing.assert_allclose(u, want @ start)
    assert routes == wanted


def test_slopes_that_cancel_ahead_of_an_infinite_one_give_zero():
    @njit
    def gaps(x):
        first, second = 2 * x, 2 * x[::-1]
        return np.sqrt(first - second)

    assert irad.jacobian(gaps, sparse=True)(np.ones(1)).toarray().tolist() == [[0]]
