"""Searches and loops with a tolerance, against the equations that they solve."""

import math
import os
import subprocess
import sys

import deciding
import numpy as np
import pytest
from numba import njit, prange
from support import close, leaks, refused

import irad
from irad.passes.importer import prepare

RIGHT_SIDE = np.array([1.0, -2.0, 0.5])
SEARCHES = [deciding.bisect, deciding.short_bisect, deciding.bisect_by_signs, deciding.halving_steps, deciding.illinois]
ITERATIONS = [deciding.newton, deciding.newton_by_steps, deciding.newton_to_a_zero, deciding.relaxation]


def slope_of_cube_root(a):
    return a ** (-2 / 3) / 3


@pytest.mark.parametrize("search", [*SEARCHES, deciding.golden_section])
def test_a_search_has_the_slope_of_its_equation(search):
    both = irad.value_and_grad(search)
    for a in (2.0, 8.0):  # the second is hit exactly
        value, slope = both(a)
        assert value == njit(search)(a)
        close(slope, slope_of_cube_root(a), 1e-6)


@pytest.mark.parametrize("iteration", ITERATIONS)
def test_an_iteration_is_right_from_any_start(iteration):
    both, plain = irad.value_and_grad(iteration, wrt=(0, 1)), njit(iteration)
    for start in (1.0, 2.0, 2.0 + 1e-11, 2.0 + 1e-6):
        value, slopes = both(8.0, start)
        assert value == plain(8.0, start)
        np.testing.assert_allclose(slopes, [1 / 12, 0], atol=1e-8)


@pytest.mark.parametrize(
    ("solver", "rest"),
    [(deciding.bisect, ()), (deciding.golden_section, ()), (deciding.newton, (2.0,)), (deciding.relaxation, (2.0,))],
)
def test_forward_mode_and_second_derivatives(solver, rest):
    close(irad.jvp(solver)(8.0, 1.0, *rest)[1], 1 / 12, 1e-6)
    close(irad.hessian(solver)(8.0, *rest), -2 / 9 * 8 ** (-5 / 3), 1e-6)


def test_an_iteration_that_cannot_go_on_is_refused():
    gradient = irad.grad(deciding.secant)
    close(gradient(8.0, 1.0), 1 / 12, 1e-9)
    with refused("has not converged", r"abs\(value\) > 1e-13"):
        gradient(8.0, 2.0)


def test_an_iteration_on_an_entry_of_an_array():
    def cube_roots(a):
        x = np.full(a.size, 2.0)
        for i in range(a.size):
            step = 1.0
            while abs(step) > 1e-12:
                step = (x[i] ** 3 - a[i]) / (3 * x[i] ** 2)
                x[i] -= step
        return x.sum()

    a = np.array([8.0, 3.0])
    close(irad.grad(cube_roots)(a), slope_of_cube_root(a))


def test_a_search_whose_function_makes_arrays():
    both, payments, times = irad.value_and_grad(deciding.yield_of), np.array([5.0, 5.0, 105.0]), np.arange(1, 4)
    rate, slope = both(90.0, payments)
    close(slope, -1 / np.sum(times * payments * np.exp(-rate * times)), 1e-9)
    assert not leaks(lambda: both(90.0, payments))


def test_newtons_step_on_arrays_is_right_from_the_answer():
    def anomalies(eccentricity, means):
        angles = means.copy()
        for _ in range(20):
            step = (angles - eccentricity * np.sin(angles) - means) / (1 - eccentricity * np.cos(angles))
            angles -= step
            if np.abs(step).max() < 1e-12:
                break
        return angles.sum()

    close(irad.grad(anomalies)(0.0, RIGHT_SIDE), np.sin(RIGHT_SIDE).sum())


def test_a_decision_that_only_the_outer_derivative_depends_on():
    bisect = njit(deciding.short_bisect)
    along_b = irad.grad(lambda a, b: b * b * bisect(a), wrt=1)
    close(irad.grad(along_b)(8.0, 3.0), 6 / 12, 1e-6)


def test_a_square_less_a_constant_is_a_residual():
    def inverse_root(a):
        x = 0.5
        while abs(a * (x * x) - 1) > 1e-14:
            x *= 1.5 - 0.5 * a * x * x
        return x

    close([irad.grad(inverse_root)(a) for a in (2.0, 4.0)], [-(2**-2.5), -1 / 16])


def test_a_series_on_arrays_is_right_at_zero():
    def exponentials(x):
        term, total = np.ones(x.size), np.ones(x.size)
        for k in range(1, 60):
            term = term * x / k
            total += term
            if np.abs(term).max() < 1e-17:
                break
        return total.sum()

    close(irad.grad(exponentials)(np.zeros(2)), np.ones(2))


def test_a_third_derivative():
    close(irad.grad(irad.grad(irad.grad(deciding.bisect)))(8.0), 10 / 27 * 8 ** (-8 / 3), 1e-9)


def test_a_search_that_ends_on_its_bound_keeps_the_bounds_slope():
    def clipped_root(a, top):
        low, high = 0.0, top
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (middle, high) if middle * middle < a else (low, middle)
        return low

    gradient = irad.grad(clipped_root, wrt=(0, 1))
    np.testing.assert_allclose(gradient(4.0, 1.999), [0, 1], atol=1e-12)
    np.testing.assert_allclose(gradient(4.0, 2.001), [0.25, 0], atol=1e-12)


def test_series_and_products_go_on_past_a_zero():
    def sine(x):
        total, term, k = 0.0, x, 1
        while abs(term) > 1e-17:
            total, term, k = total + term, -term * x * x / ((k + 1) * (k + 2)), k + 2
        return total

    def product(x):
        p = 1.0
        for value in x:
            p *= value
            if p == 0:
                break
        return p

    close([irad.grad(sine)(x) for x in (0.0, 0.5)], [1, math.cos(0.5)])
    close(irad.grad(product)(np.array([2.0, 0.0, 5.0, 3.0])), [0, 30, 0, 0])


@pytest.mark.parametrize(
    ("search", "args", "line"),
    [
        (deciding.simplex_search, (np.array([0.3, 0.6]),), "trial - target"),
        (deciding.median_by_bisection, (np.array([0.3, 2.6, 1.1]),), "value < middle"),
        (deciding.recursive_root, (2.0,), "cubic.middle, a. < 0"),
    ],
)
def test_other_searches_are_refused(search, args, line):
    with refused("narrows a search", line):
        irad.grad(search)(*args)


@pytest.mark.parametrize("search", [deciding.bisect_by_signs, deciding.illinois, deciding.halving_steps])
def test_a_search_around_a_function_that_is_not_inlined_is_right_or_refused(search, monkeypatch):
    kept = set()

    def too_large(defined, root):
        kept.update(name for name in defined if "5cubic" in name)
        return kept

    monkeypatch.setattr(prepare, "_not_inlined", too_large)
    search = njit(search)
    try:
        close(irad.grad(lambda a: search(a))(2.0), slope_of_cube_root(2.0), 1e-6)
    except irad.IradError as error:
        assert "narrows a search" in str(error)
    assert kept


def test_a_search_that_interpolates_a_function_with_work_space_is_refused():
    @njit
    def excess(x, a, work):
        for i in range(work.size):
            work[i] = x if i == 0 else work[i - 1] * x
        return work[-1] - a

    def root(a, work):
        low, high, x = 0.5, 4.0, 2.0
        at_low, at_high, value = excess(low, a, work), excess(high, a, work), excess(x, a, work)
        while high - low > 1e-9:
            if np.sign(value) * np.sign(at_low) < 0:
                high, at_high = x, value
            else:
                low, at_low = x, value
            x = (low + high) / 2 if high - low < 1 else (low * at_high - high * at_low) / (at_high - at_low) + 0.2
            value = excess(x, a, work)
        return x

    with refused("narrows a search"):
        irad.grad(root)(2.0, np.zeros(3))


def test_one_newton_step_on_arrays_is_refused_only_for_a_second_derivative():
    def cube_roots(a, x):
        for _ in range(50):
            worst = 0.0
            for i in range(x.size):
                worst = max(worst, abs(x[i] ** 3 - a))
            if worst < 1e-12:
                break
            for i in range(x.size):
                x[i] -= (x[i] ** 3 - a) / (3 * x[i] ** 2)
        return x[0]

    second = irad.hvp(cube_roots)
    close(irad.grad(cube_roots)(8.0, np.full(2, 2 + 1e-9)), 1 / 12, 1e-8)
    close(second(8.0, 1.0, np.ones(2)), -2 / 9 * 8 ** (-5 / 3), 1e-8)
    with refused("has not converged", "worst < 1e-12"):
        second(8.0, 1.0, np.full(2, 2 + 1e-9))


def test_step_control_is_refused_for_a_state_below_its_tolerance():
    def decay(y):
        t, step = 0.0, 1e-3
        while t < 2.0:
            step = min(step, 2.0 - t)
            first = -y
            second = -(y + step * first)
            error = np.sqrt(np.mean((0.5 * step * (second - first) / (1e-8 + 1e-6 * np.abs(y))) ** 2))
            if error <= 1:
                t, y = t + step, y + 0.5 * step * (first + second)
            step *= min(4.0, 0.9 / math.sqrt(error + 1e-300))
        return y.sum()

    gradient = irad.grad(decay)
    for size in (1.0, 1e-3):
        close(gradient(np.full(2, size)), np.full(2, math.exp(-2)), 1e-4)
    for size in (1e-8, 1e-12, 1e-100):
        with refused("below the tolerance", "error <= 1"):
            gradient(np.full(2, size))


def test_a_state_may_decay_below_the_tolerance_from_one_interval_to_the_next():
    @njit
    def advance(y):
        t, step = 0.0, 1e-3
        while t < 4.0:
            step = min(step, 4.0 - t)
            error = abs(0.5 * step * step * y)
            if error <= 1e-6:
                t, y = t + step, y * (1 - step + 0.5 * step * step)
            step *= min(4.0, 0.9 * math.sqrt(1e-6 / (error + 1e-300)))
        return y

    def total(y, count):
        result = 0.0
        for _ in range(count):
            y = advance(y)
            result += y
        return result

    close(irad.grad(total)(1.0, 5), np.exp(-4.0 * np.arange(1, 6)).sum(), 1e-3)


def test_step_control_is_refused_only_at_rest():
    gradient = irad.grad(deciding.adaptive_decay)
    close(gradient(0.0), math.exp(-2), 1e-6)
    with refused("at rest", "error <= 1e-8"):
        gradient(1.0)


@pytest.mark.long
def test_in_a_parallel_loop_and_from_compiled_code():
    newton, bisect = njit(deciding.newton), njit(deciding.bisect)

    @njit(parallel=True)
    def total(a):
        roots = np.empty_like(a)
        for i in prange(a.size):
            roots[i] = newton(a[i], 2.0) + bisect(a[i])
        return roots.sum()

    gradient, a = irad.grad(total), np.array([8.0, 3.0] * 500)
    close(njit(lambda a: gradient(a))(a), 2 * slope_of_cube_root(a), 1e-9)


def test_follow_path_gives_the_slope_of_the_steps():
    assert irad.grad(deciding.newton, follow_path=True)(8.0, 2.0) == 0
    assert irad.grad(deciding.short_bisect, follow_path=True)(8.0) == 0


def test_explain_marks_a_decision_that_would_be_refused():
    explanation = irad.explain(deciding.secant, 8.0, 2.0)
    (line,) = explanation.decisions
    assert "abs(value) > 1e-13" in line.text
    assert f"? {line.text}" in repr(explanation)
    assert "tolerance" in explanation._repr_html_()


def test_check_grad_names_the_decision():
    with pytest.raises(AssertionError, match=r"(?s)is off.*middle \* middle \* middle > a.*search.*defroot"):
        irad.check_grad(deciding.short_bisect, 3.0, follow_path=True)


@pytest.mark.long
def test_a_refusal_comes_from_the_disk_cache_too(tmp_path):
    (script := tmp_path / "warm.py").write_text(
        "import deciding, irad\n"
        "def root(a, x): return secant(a, x)\n"
        "import numba; secant = numba.njit(deciding.secant)\n"
        "irad.grad(root, cache=True)(8.0, 2.0)\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_CACHE_DIR": str(tmp_path)}
    for _ in ("compiled", "loaded"):
        errors = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True).stderr
        assert "while abs(value) > 1e-13" in errors
        assert list(tmp_path.rglob("*.irad"))
