"""The linear solves behind `defroot`, on matrices whose solution is chosen first."""

import numpy as np
import pytest
from numba import njit
from scipy import sparse

from irad._solvers.dense import eliminate
from irad._solvers.faults import SolveError
from irad._solvers.linear import forget_factors, solve_linear, strategy

SIZES = [40, 500, 6000]


def bands(size, below, diagonal, above):
    return sparse.diags_array([below, diagonal, above], offsets=[-1, 0, 1], shape=(size, size), dtype=float).tocsr()


def neumann(size):
    ends = np.zeros(size)
    ends[[0, -1]] = 1
    return 0.37 * (bands(size, -1, 2, -1) - sparse.diags_array(ends))


def grid(size):
    side = bands(round(size**0.5), -1, 2, -1)
    return sparse.kronsum(side, side)


def shuffled(size):
    order = np.random.default_rng(1).permutation(size)
    return bands(size, -1, 2, -0.9)[order][:, order]


def bordered(size):
    return sparse.block_array(
        [[neumann(size) + 1e-3 * bands(size, -1, 1, 0), np.ones((size, 1))], [np.ones((1, size)), None]]
    )


MATRICES = {
    "well conditioned": lambda size: bands(size, -0.25, 1, -0.25),
    "poisson": lambda size: bands(size, -1, 2, -1),
    "convection": lambda size: bands(size, -5, 0.1, 5),
    "indefinite": lambda size: bands(size, -1, 1.9, -1),
    "rotation": lambda size: sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size),
    "grid": grid,
    "shuffled": shuffled,
    "bordered": bordered,
}


def error_of(product, size, rows=1.0, columns=1.0, **options):
    forget_factors()
    wanted = np.random.default_rng(2).standard_normal(size)
    found = solve_linear(lambda v: rows * product(columns * v), rows * product(wanted), is_transposed=False, **options)
    return np.abs(columns * found - wanted).max()


def units(size, seed):
    return 10 ** np.random.default_rng(seed).uniform(-8, 8, size)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", MATRICES)
def test_sparse(name, size):
    matrix = MATRICES[name](size).tocsr()
    assert error_of(matrix.dot, matrix.shape[0]) < 1e-7


@pytest.mark.parametrize("size", SIZES)
def test_equations_and_unknowns_in_any_units(size):
    assert error_of(bands(size, -1, 2.5, -0.7).dot, size, units(size, 0), units(size, 1)) < 1e-7


@pytest.mark.parametrize("size", SIZES)
def test_a_full_matrix_whose_equations_have_units(size):
    local = bands(size, -1, 2.5, -0.7)
    assert error_of(lambda v: local @ v + v.mean(), size, units(size, 0)) < 1e-9


def test_single_precision_products():
    matrix = bands(6000, -1, 2.01, -1).astype(np.float32)
    assert error_of(lambda v: (matrix @ v.astype(np.float32)).astype(float), 6000, epsilon=2.0**-23) < 1e-3


def test_without_scipy(monkeypatch):
    monkeypatch.setattr(strategy, "find_spec", lambda name: None)
    assert error_of(grid(6400).tocsr().dot, 6400) < 1e-8


@pytest.mark.parametrize("size", SIZES)
def test_a_tangent_that_is_not_unique_is_refused(size):
    for product in (neumann(size).dot, lambda v: v - v.mean()):
        with pytest.raises(SolveError):
            error_of(product, size)


def test_a_matrix_that_returns_is_not_probed_again():
    matrix, calls = shuffled(500), []
    for _ in range(2):
        calls.clear()
        solve_linear(lambda v: calls.append(1) or matrix @ v, np.ones(500), is_transposed=True)
    assert len(calls) <= 6


def test_elimination_tells_small_from_singular():
    solves = njit(lambda work, solution: eliminate(work, solution, 2.0**-52))
    random = np.random.default_rng(0)
    for size in range(2, 33):
        matrix, wanted = random.standard_normal((size, size)), random.standard_normal(size)
        rows, columns = units(size, size), units(size, size + 1)
        solution = rows * (matrix @ wanted)
        assert solves(np.resize((rows[:, None] * matrix * columns).T, 2 * size * (size + 1)), solution)
        np.testing.assert_allclose(columns * solution, wanted, atol=1e-9)
        matrix[0] = random.standard_normal(size - 1) @ matrix[1:]
        assert not solves(np.resize(matrix.T, 2 * size * (size + 1)), solution)
