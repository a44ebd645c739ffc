"""Solvers that call a function with a rule, through which no probe can follow, against their equations."""

import numpy as np
import pytest
from support import close, refused

import irad

MATRIX = np.array([[4.0, 1.0, 0.0], [1.0, 3.0, 0.5], [0.0, 0.5, 2.0]])
ANSWER = np.array([0.4, -0.7, 0.3])
RIGHT_SIDE = MATRIX @ ANSWER + ANSWER**3
JACOBIAN = MATRIX + np.diag(3 * ANSWER**2)
GRADIENT = np.linalg.solve(JACOBIAN, np.ones(3))


def chord(b, jacobian, start):
    """Newton's method with a Jacobian that stays as it is given."""
    x = start.copy()
    residual = MATRIX @ x + x**3 - b
    while np.linalg.norm(residual) > 1e-10:
        x -= np.linalg.solve(jacobian, residual)
        residual = MATRIX @ x + x**3 - b
    return x.sum()


def drops_last_step(b, start):
    x = start.copy()
    for _ in range(50):
        new = x - np.linalg.solve(MATRIX + np.diag(3 * x**2), MATRIX @ x + x**3 - b)
        if np.linalg.norm(new - x) < 1e-10:
            break
        x = new
    return x.sum()


def keeps_last_step(b, start):
    x = start.copy()
    for _ in range(50):
        x, old = x - np.linalg.solve(MATRIX + np.diag(3 * x**2), MATRIX @ x + x**3 - b), x
        if np.linalg.norm(x - old) < 1e-10:
            break
    return x.sum()


def rule_in_residual(b, start):
    x, product = start.copy(), np.empty(3)
    for _ in range(50):
        residual = np.dot(MATRIX, x, product) + x**3 - b
        if np.linalg.norm(residual) < 1e-10:
            break
        x -= np.linalg.solve(MATRIX + np.diag(3 * x**2), residual)
    return x.sum()


def test_an_approximate_jacobian_is_refused_after_a_warm_start():
    gradient, rough = irad.grad(chord), MATRIX + 3 * np.eye(3)
    close(gradient(RIGHT_SIDE, rough, np.zeros(3)), GRADIENT, 1e-8)
    for offset in (1e-10, 1e-9, 1e-7, 1e-4):
        close(gradient(RIGHT_SIDE, JACOBIAN, ANSWER + offset), GRADIENT, 1e-6)
    for offset in (1e-9, 1e-7):
        with refused("has not converged", r"norm\(residual\) > 1e-10"):
            gradient(RIGHT_SIDE, rough, ANSWER + offset)


@pytest.mark.parametrize(("newton", "line"), [(drops_last_step, "new - x"), (rule_in_residual, r"norm\(residual\)")])
def test_newtons_method_is_refused_if_it_takes_no_step(newton, line):
    gradient = irad.grad(newton)
    for start in (np.zeros(3), ANSWER + 1e-4, ANSWER + 1e-9):
        close(gradient(RIGHT_SIDE, start), GRADIENT, 1e-6)
    with refused("has not converged", line):
        gradient(RIGHT_SIDE, ANSWER)


def test_one_newton_step_from_the_answer_is_enough():
    close(irad.grad(keeps_last_step)(RIGHT_SIDE, ANSWER), GRADIENT, 1e-9)


def test_a_start_that_has_its_derivative_needs_no_step():
    def refined(b):
        x = np.linalg.solve(MATRIX, b).copy()
        for _ in range(5):
            new = x - np.linalg.solve(MATRIX, MATRIX @ x - b)
            if np.linalg.norm(new - x) < 1e-10:
                break
            x = new
        return x.sum()

    close(irad.grad(refined)(RIGHT_SIDE), np.linalg.solve(MATRIX, np.ones(3)), 1e-9)
