"""Loops on arrays that meet their tolerance too soon, and go on for the derivative alone. Against their equations."""

import deciding
import numpy as np
import pytest
from numba import njit, prange
from support import close, leaks, refused

import irad

MATRIX = np.array([[4.0, 1.0, 0.0], [1.0, 3.0, 0.5], [0.0, 0.5, 2.0]])
RIGHT_SIDE = np.array([1.0, -2.0, 0.5])
ANSWER = np.linalg.solve(MATRIX, RIGHT_SIDE)
GRADIENT = np.linalg.solve(MATRIX, np.ones(3))


@pytest.mark.parametrize(
    "solver",
    [
        pytest.param(deciding.conjugate_gradients, marks=pytest.mark.long),
        pytest.param(deciding.jacobi, marks=pytest.mark.long),
        deciding.richardson,
        pytest.param(deciding.richardson_by_entries, marks=pytest.mark.long),
        pytest.param(deciding.richardson_until_close, marks=pytest.mark.long),
    ],
)
def test_a_linear_solver_is_right_from_any_start_and_keeps_its_values(solver):
    plain = njit(solver)
    pullback_of = irad.vjp(plain)
    for start in (np.zeros(3), ANSWER + 1e-13, ANSWER + 1e-11, ANSWER + 1e-8):
        ours, theirs = start.copy(), start.copy()
        answer, pullback = pullback_of(RIGHT_SIDE, MATRIX, ours)
        np.testing.assert_array_equal([answer, ours], [plain(RIGHT_SIDE, MATRIX, theirs), theirs])
        close(pullback(np.ones(3)), GRADIENT, 1e-6)
    assert not leaks(lambda: pullback_of(RIGHT_SIDE, MATRIX, ANSWER + 1e-13))


@njit
def sweeps(source, u, new, history, verbose):
    """Jacobi's, for 2 u[i] = source[i] + u[i - 1] / 2 on a ring."""
    count, change = 0, 1.0
    while change > 1e-12 and count < history.size:
        change = 0.0
        for i in range(u.size):
            new[i] = (source[i] + u[i - 1] / 2) / 2
            change = max(change, abs(new[i] - u[i]))
        u, new = new, u
        history[count] = change
        count += 1
        if verbose:
            print(count)
    total = 0.0
    for value in u:
        total += value
    return total + count


def warm_arguments(limit=100, verbose=False):
    return np.full(3, 3.0), np.full(3, 2 + 1e-13), np.zeros(3), np.full(limit, -1.0), verbose


def test_arrays_and_counts_are_left_as_the_function_leaves_them():
    ours, theirs = warm_arguments(), warm_arguments()
    value, gradient = irad.value_and_grad(sweeps)(*ours)
    close(gradient, np.full(3, 2 / 3), 1e-10)
    assert value == sweeps(*theirs)
    np.testing.assert_equal(ours, theirs)


def test_the_further_iterations_print_nothing(capfd):
    close(irad.value_and_grad(sweeps)(*warm_arguments(verbose=True))[1], np.full(3, 2 / 3), 1e-10)
    assert capfd.readouterr().out == "1\n"


def test_a_loop_that_runs_out_of_iterations_is_refused():
    with refused("has not converged", "change > 1e-12", "defroot", "follow_path=True"):
        irad.value_and_grad(sweeps)(*warm_arguments(limit=5))


@pytest.mark.long
def test_a_history_in_a_list_keeps_its_length():
    def halve(b, x):
        changes = [1.0]
        while changes[-1] > 1e-12:
            step = (b - 2 * x) / 4
            x = x + step
            changes.append(np.abs(step).max())
        return x.sum() + len(changes)

    both = irad.value_and_grad(halve)
    for offset in (1.0, 1e-11, 0.0):
        value, gradient = both(RIGHT_SIDE, RIGHT_SIDE / 2 + offset)
        assert value == halve(RIGHT_SIDE, RIGHT_SIDE / 2 + offset)
        close(gradient, np.full(3, 0.5), 1e-9)
    assert not leaks(lambda: both(RIGHT_SIDE, RIGHT_SIDE / 2))


@pytest.mark.long
def test_conjugate_gradients_within_newtons_method():
    @njit
    def newton_step(x, residual):
        step, direction, size = np.zeros(3), residual.copy(), np.sum(residual * residual)
        small = 1e-20 * size
        while size > small:
            image = MATRIX @ direction + 3 * x * x * direction
            length = size / (direction @ image)
            step += length * direction
            residual -= length * image
            size, before = np.sum(residual * residual), size
            direction = residual + size / before * direction
        return step

    @njit
    def total(b, start):
        x = start.copy()
        for _ in range(30):
            residual = b - MATRIX @ x - x**3
            if np.linalg.norm(residual) < 1e-10:
                break
            x += newton_step(x, residual)
        return x.sum()

    b, expected = RIGHT_SIDE + ANSWER**3, np.linalg.solve(MATRIX + np.diag(3 * ANSWER**2), np.ones(3))
    for start in (np.zeros(3), ANSWER + 1e-7, ANSWER + 1e-12):
        value, gradient = irad.value_and_grad(total)(b, start)
        assert value == total(b, start)
        close(gradient, expected, 1e-6)


@pytest.mark.long
def test_forward_mode_and_a_second_derivative():
    def total(a, x):
        done = False
        while not done:
            done = True
            for i in range(x.size):
                step = 0.05 * (x[i] ** 3 - a)
                x[i] -= step
                if abs(step) > 1e-13:
                    done = False
        return x[0]

    close(irad.jvp(total)(8.0, 1.0, np.full(2, 2.0))[1], 1 / 12, 1e-9)
    close(irad.hvp(total)(8.0, 1.0, np.full(2, 2.0)), -2 / 9 * 8 ** (-5 / 3), 1e-7)


@pytest.mark.long
def test_a_krylov_method_that_ends_early_goes_on_unless_its_residual_is_zero():
    solve = njit(deciding.conjugate_gradients)

    def total(b, matrix):
        return solve(b, matrix, np.zeros(3)).sum()

    eigenvector, diagonal = np.linalg.eigh(MATRIX)[1][:, 0].copy(), np.diag([1.0, 2.0, 4.0])
    limited, tangent = irad.grad(total, tape_limit="1MB"), irad.jvp(total)
    for b in (RIGHT_SIDE, eigenvector + 1e-14):
        close(limited(b, MATRIX), GRADIENT, 1e-9)
        close(tangent(b, np.ones(3), MATRIX)[1], GRADIENT.sum(), 1e-9)
        assert not leaks(lambda b=b: (limited(b, MATRIX), tangent(b, b, MATRIX)))
    for call in (lambda: limited(np.eye(3)[0], diagonal), lambda: tangent(np.eye(3)[0], np.ones(3), diagonal)):
        with refused("has not converged", r"math.sqrt\(size\) <"):
            call()


def test_a_sum_over_the_iterations_is_no_answer_to_go_on_with():
    def cost_of_settling(target, x):
        cost, change = 0.0, 1.0
        while change > 1e-12:
            change = 0.0
            for i in range(x.size):
                step = (target - x[i]) / 2
                x[i] += step
                change += abs(step)
            cost += x[0]
        return cost

    with refused("has not converged"):
        irad.grad(cost_of_settling)(1.0, np.ones(2))


@pytest.mark.long
def test_threads_go_on_with_their_own_arrays_and_not_with_rows_of_a_shared_one():
    @njit
    def relax(source, u):
        change = 1.0
        while change > 1e-12:
            change = 0.0
            for i in range(u.size):
                new = (source + u[i - 1]) / 3
                change, u[i] = max(change, abs(new - u[i])), new
        return u[0]

    @njit(parallel=True)
    def total(sources, rows, is_shared):
        result = 0.0
        for i in prange(sources.size):
            result += relax(sources[i], rows[i]) if is_shared else relax(sources[i], rows[i].copy())
        return result

    gradient, sources = irad.grad(total), np.arange(1.0, 201.0)
    close(gradient(sources, np.outer(sources / 2, np.ones(4)), False), np.full(200, 0.5), 1e-9)
    with refused("has not converged"):
        gradient(sources, np.outer(sources / 2, np.ones(4)), True)


def test_a_test_on_the_cost_waits_for_the_derivative_of_the_minimiser():
    def descend(target, x):
        last = np.inf
        while True:
            cost = 0.0
            for i in range(x.size):
                cost += np.cosh(x[i] - target[i])
            if abs(cost - last) < 1e-14:
                return x[0] + x[1]
            last = cost
            for i in range(x.size):
                x[i] -= 0.5 * np.sinh(x[i] - target[i])

    for offset in (1.0, 1e-6, 0.0):
        close(irad.grad(descend)(RIGHT_SIDE, RIGHT_SIDE + offset), [1, 1, 0], 1e-5)


@pytest.mark.long
def test_k_means_from_its_own_centres():
    def first_centre(points, centres):
        while True:
            sums, counts = np.zeros(centres.size), np.zeros(centres.size)
            for point in points:
                nearest = np.argmin(np.abs(centres - point))
                sums[nearest] += point
                counts[nearest] += 1
            new = sums / counts
            if np.abs(new - centres).max() < 1e-9:
                return centres[0]
            centres = new

    for centres in ([0.0, 5.0], [1.5, 8.5]):
        close(irad.grad(first_centre)(np.array([1.0, 2.0, 8.0, 9.0]), np.array(centres)), [0.5, 0.5, 0, 0])


@pytest.mark.long
@pytest.mark.parametrize(
    "is_small",
    [lambda r: np.sum(r * r) < 1e-24, lambda r: np.sum(r * (r / 3)) < 1e-24, lambda r: np.all(np.abs(r) < 1e-12)],
)
def test_other_spellings_of_a_small_residual(is_small):
    is_small = njit(is_small)

    def halve(b, x):
        for _ in range(100):
            residual = b - 2 * x
            x = x + residual / 4
            if is_small(residual):
                break
        return x.sum()

    for offset in (1.0, 1e-10, 0.0):
        close(irad.grad(halve)(RIGHT_SIDE, RIGHT_SIDE / 2 + offset), np.full(3, 0.5), 1e-9)
