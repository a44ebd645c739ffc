"""Solvers that call a function with a rule or keep arrays in a list, against their equations."""

import numpy as np
import pytest
from numba import njit, objmode
from numba.typed import List
from support import close, leaks, refused

import irad

MATRIX = np.array([[4.0, 1.0, 0.0], [1.0, 3.0, 0.5], [0.0, 0.5, 2.0]])
ANSWER = np.array([0.4, -0.7, 0.3])
RIGHT_SIDE = MATRIX @ ANSWER + ANSWER**3
JACOBIAN = MATRIX + np.diag(3 * ANSWER**2)
GRADIENT = np.linalg.solve(JACOBIAN, np.ones(3))
ROUGH = MATRIX + 3 * np.eye(3)
STARTS = [np.zeros(3), ANSWER + 1e-4, ANSWER + 1e-7, ANSWER + 1e-9, ANSWER + 1e-11, ANSWER]


def chord(b, start):
    """Newton's method with a Jacobian that is only roughly right."""
    x = start.copy()
    for _ in range(200):
        step = np.linalg.solve(ROUGH, MATRIX @ x + x**3 - b)
        x -= step
        if np.linalg.norm(step) < 1e-12:
            break
    return x.sum()


def drops_last_step(b, start):
    x = start.copy()
    for _ in range(50):
        new = x - np.linalg.solve(MATRIX + np.diag(3 * x**2), MATRIX @ x + x**3 - b)
        if np.linalg.norm(new - x) < 1e-10:
            break
        x = new
    return x.sum()


def rule_in_residual(b, start):
    x, product = start.copy(), np.empty(3)
    for _ in range(50):
        residual = np.dot(MATRIX, x, product) + x**3 - b
        if np.linalg.norm(residual) < 1e-10:
            break
        x -= np.linalg.solve(MATRIX + np.diag(3 * x**2), residual)
    return x.sum()


@pytest.mark.parametrize(
    "newton", [chord, *(pytest.param(each, marks=pytest.mark.long) for each in (drops_last_step, rule_in_residual))]
)
def test_newtons_method_is_right_from_any_start(newton):
    gradient = irad.grad(newton)
    for start in STARTS:
        close(gradient(RIGHT_SIDE, start), GRADIENT, 2e-6)


@pytest.mark.long
def test_implicit_euler_from_a_steady_state():
    def final(b, y):
        for _ in range(5):
            z = y.copy()
            residual = 0.1 * (MATRIX @ z + z**3 - b)
            while np.abs(residual).max() > 1e-10:
                z -= np.linalg.solve(np.eye(3) + 0.1 * (MATRIX + np.diag(3 * z * z)), residual)
                residual = z - y + 0.1 * (MATRIX @ z + z**3 - b)
            y = z
        return y.sum()

    step = np.linalg.inv(np.eye(3) + 0.1 * JACOBIAN)
    expected = 0.1 * sum(np.linalg.matrix_power(step, k) for k in range(1, 6)).sum(axis=0)
    for gradient in (irad.grad(final), irad.grad(final, tape_limit="1MB")):
        for start in STARTS[2:]:
            close(gradient(RIGHT_SIDE, start), expected, 1e-6)


@pytest.mark.long
def test_iterative_refinement_whose_first_answer_is_exact():
    def refined(b):
        single = MATRIX.astype(np.float32)
        x = np.linalg.solve(single, b.astype(np.float32)).astype(np.float64)
        for _ in range(10):
            residual = b - MATRIX @ x
            if np.abs(residual).max() < 1e-13:
                break
            x += np.linalg.solve(single, residual.astype(np.float32))
        return x.sum()

    for b in (RIGHT_SIDE, MATRIX @ np.ones(3)):
        close(irad.grad(refined)(b), np.linalg.solve(MATRIX, np.ones(3)), 1e-6)


def relaxation(function):
    """Of function(x) = b, entry by entry."""

    def total(b, x):
        change = 1.0
        while change > 1e-12:
            change, values = 0.0, function(x)
            for i in range(x.size):
                step = 0.3 * (b[i] - values[i])
                x[i] += step
                change += abs(step)
        return x[0]

    return total


def test_a_rule_for_reverse_mode_alone_is_transposed():
    sinh = njit(lambda x: np.sinh(x))
    irad.defvjp(sinh)(lambda x, result, cotangent: np.cosh(x) * cotangent)
    x = np.linspace(0.5, 1, 100)
    close(irad.grad(relaxation(sinh))(np.sinh(x), x.copy()), np.eye(100)[0] / np.cosh(0.5), 1e-9)


@pytest.mark.long
def test_a_foreign_pullback_is_followed_for_a_small_result_and_else_refused_from_the_answer():
    @njit
    def twice(x):
        with objmode(y="float64[::1]"):
            y = 2 * x
        return y

    doubled = njit(lambda x: twice(x))
    irad.defvjp(doubled, pure=True)(lambda x, result, cotangent: twice(cotangent))
    gradient = irad.grad(relaxation(doubled))
    close(gradient(np.full(3, 2.0), np.ones(3)), [0.5, 0, 0], 1e-9)
    close(gradient(np.full(100, 2.0), np.zeros(100)), np.eye(100)[0] / 2, 1e-9)
    with refused("has not converged"):
        gradient(np.full(100, 2.0), np.ones(100))


@pytest.mark.long
@pytest.mark.parametrize("as_list", [list, List])
def test_a_krylov_method_with_its_basis_in_a_list_that_ends_early(as_list):
    def conjugate_residuals(b):
        x, residual = np.zeros(3), b.copy()
        directions, images = as_list([b.copy()]), as_list([MATRIX @ b])
        while True:
            step = (residual @ images[-1]) / (images[-1] @ images[-1])
            x += step * directions[-1]
            residual -= step * images[-1]
            if np.linalg.norm(residual) < 1e-10:
                return x.sum()
            direction, image = residual.copy(), MATRIX @ residual
            for k in range(len(images)):
                share = (image @ images[k]) / (images[k] @ images[k])
                direction -= share * directions[k]
                image -= share * images[k]
            directions.append(direction)
            images.append(image)

    gradient = irad.grad(njit(conjugate_residuals))
    eigenvector = np.linalg.eigh(MATRIX)[1][:, 0] + 1e-13
    for b in (RIGHT_SIDE, eigenvector):
        close(gradient(b), np.linalg.solve(MATRIX, np.ones(3)), 1e-9)
    assert not leaks(lambda: gradient(eigenvector))
