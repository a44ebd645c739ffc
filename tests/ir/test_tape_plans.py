"""What derivatives tape, in bytes, beside the gradients that they give."""

import math

import numpy as np
import pytest
from numba import njit

import irad
from irad._runtime.memory import last_tape_bytes, release_tapes


def taped(f, *args):
    irad.check_grad(f, *args, wrt=0)
    last_tape_bytes()
    irad.grad(f)(*args)
    return last_tape_bytes()


def product(x):
    p = 1.0
    for value in x:
        p *= 1 + value / x.size
    return p


def linear_recurrence(x):
    state = 0.0
    for value in x:
        state = 0.9 * state + value
    return state * state


def until_done(x):
    state, i = 0.5, 0
    while state < 10 and i < x.size:
        state = math.sin(state) + x[i]
        i += 1
    return state


def in_place(x):
    y = x.copy()
    for i in range(1, y.size):
        y[i] = y[i] * math.cos(y[i - 1])
    return y.sum()


def branchy(x):
    state = 0.0
    for value in x:
        state = 0.5 * state - value if state > 1 else 0.75 * state + value
    return state


@pytest.mark.parametrize(
    "function, bytes_per_iteration",
    [
        (linear_recurrence, 0),
        (branchy, 1),  # which way it went
        (product, 8),  # p, as x can be read again
        (until_done, 16),  # a slope, and the link to the record before
        (in_place, 24),
    ],
)
def test_a_loop_tapes_no_more_than_it_needs(function, bytes_per_iteration):
    assert taped(njit(function), np.linspace(0.1, 0.9, 200)) <= 200 * bytes_per_iteration


def test_all_pairs_need_memory_in_proportion_to_the_points():
    @njit
    def energy(x):
        total = 0.0
        for i in range(x.size):
            row = 0.0
            for j in range(x.size):
                r = (x[i] - x[j]) ** 2
                if r < 0.3:
                    row += math.exp(-r) * math.erf(r)
            total += row * row
        return total

    assert taped(energy, np.linspace(0, 1, 300) ** 2) <= 300 * 24


def test_a_sum_over_scratch_arrays_tapes_only_the_eight_iterations_that_run_together():
    @njit
    def fit(x, samples):
        work, total = np.empty(x.size), 0.0
        for i in range(samples):
            for j in range(x.size):
                work[j] = math.sin(x[j] * i)
            norm = 1.0
            for j in range(x.size):
                norm += work[j] * work[j]
            total += math.log(norm)
        return total

    assert taped(fit, np.linspace(0, 0.01, 40), 500) <= 8 * 40 * 32


def test_paths_that_draw_their_own_numbers_tape_one_path():
    @njit
    def price(x, paths):
        np.random.seed(1)
        total = 0.0
        for _ in range(paths):
            level = 1.0
            for volatility in x:
                level *= math.exp(volatility * np.random.standard_normal())
            total += max(level - 1.0, 0.0)
        return math.exp(-0.01 * x.size) * total / paths

    assert 0 < taped(price, np.linspace(0.1, 0.2, 20), 300) <= 20 * 32


def test_a_loss_with_a_penalty_tapes_nothing_for_its_samples():
    @njit
    def loss(w, data):
        misfit = penalty = 0.0
        for i in range(len(data)):
            score = 0.0
            for j in range(w.size):
                score += w[j] * data[i, j]
            misfit += math.log(1 + math.exp(-score))
        for j in range(w.size):
            penalty += w[j] ** 2
        return misfit / len(data) + 0.1 * penalty

    assert taped(loss, np.linspace(-1, 1, 6), np.random.default_rng(0).normal(size=(200, 6))) < 200


def test_an_exact_exponential_is_saved_beside_a_recurrence():
    @njit
    def largest_path(x):
        best = 0.0
        for i in range(x.size):
            level = 1.0
            for j in range(x.size):
                level *= math.exp(x[i] * x[j])
            if level > 1.01 * best:
                best = level
        return best

    assert 16 * 30**2 <= taped(largest_path, np.linspace(0, 0.3, 30)) <= 17 * 30**2


def test_a_stencil_saves_one_value_per_update():
    @njit
    def diffuse(x, steps):
        u, v = x.copy(), x.copy()
        for _ in range(steps):
            for i in range(1, x.size - 1):
                v[i] = u[i] + 0.1 * u[i - 1] * u[i + 1] * (u[i - 1] - 2 * u[i] + u[i + 1])
            u, v = v, u
        return (u * u).sum()

    assert taped(diffuse, np.linspace(0, 1, 200) ** 2, 50) <= 1.1 * 8 * 200 * 50


def test_released_tapes_come_back():
    gradient = irad.grad(lambda x: np.prod(x))
    first = gradient(np.array([2.0, 3.0, 5.0]))
    release_tapes()
    assert list(gradient(np.array([2.0, 3.0, 5.0]))) == list(first) == [15, 10, 6]


def test_an_unused_infinity_gets_strong_zeros_and_stays_right():
    @njit
    def spread(x):
        total = 0.0
        for i in range(x.size):
            for j in range(x.size):
                total += math.sqrt((x[i] - x[j]) ** 2)
        return total

    gradient = irad.grad(spread)
    for _ in range(2):
        assert list(gradient(np.array([0.0, 1.0, 3.0]))) == [-4, 0, 4]


def test_a_postponed_zero_check_still_raises():
    @njit
    def reciprocals(x):
        total = 0.0
        for i in range(x.size):
            total += 1.0 / x[i]
        return total

    assert list(irad.grad(reciprocals)(np.array([1.0, 2.0]))) == [-1, -0.25]
    with pytest.raises(ZeroDivisionError):
        irad.grad(reciprocals)(np.arange(-20.0, 20.0))


def test_a_large_callee_is_differentiated_once():
    body = "".join(f"    s = math.sin(s * x[{n % 3}] + {n / 50}) / (2 + s * s)\n" for n in range(120))
    names = {"math": math}
    exec(f"def step(x, s):\n{body}    return s\n", names)
    names["step"] = njit(names["step"])
    exec("def f(x):\n    s = 0.3\n" + "    s += step(x, s)\n" * 12 + "    return s\n", names)
    f, x = njit(names["f"]), np.array([0.9, 1.3, -0.7])
    irad.check_grad(f, x)
    gradient = irad.grad(f)
    gradient(x)
    assert gradient.inspect_llvm(gradient.signatures[0]).count("@llvm.sin.f64(") < 3 * 120


def test_a_selection_by_a_mask_tapes_no_positions():
    x = np.sin(np.arange(10_000.0))
    selected = njit(lambda x: np.sum(np.cumsum(x[x > 0.9]) ** 2))
    assert taped(selected, x) < 8 * x.size // 2
    totals = np.cumsum(x[x > 0.9])
    expected = np.zeros_like(x)
    expected[x > 0.9] = 2 * np.cumsum(totals[::-1])[::-1]
    np.testing.assert_allclose(irad.grad(selected)(x), expected)


def kept_by_rows(x):
    grid, kept, count = x.reshape(-1, 4), np.zeros(2 * x.size + 1), 1
    for i in range(len(grid)):
        for j in range(4):
            if grid[i, j] > 0:
                kept[count] = grid[i, j] * kept[count - 1] + 1
                kept[count + 1] = math.sin(count * grid[i, j])
                count += 2
    return np.sum(kept * np.arange(kept.size))


def merged(x):
    left, right, total = 0, x.size - 1, 1.0
    while left < right:
        if x[left] < x[right]:
            total = total * 0.9 + x[left] * left
            left += 1
        else:
            total = math.cos(total) + x[right] * x[left]
            right -= 1
    return total


def neighbours(x):
    total = 0.0
    for i in range(x.size):
        near, count = np.zeros(x.size), 0
        for j in range(x.size):
            if x[j] > x[i] + 0.3:
                for k in range(count + 1):
                    near[k] += x[j] * x[i] / (k + 1)
                count += 1
        total += np.sum(near**2)
    return total


@pytest.mark.long
@pytest.mark.parametrize("function", [kept_by_rows, merged, neighbours])
def test_loops_with_conditional_counters(function):
    x, compiled = np.sin(np.arange(1, 25.0)), njit(function)
    expected = [(function(x + step) - function(x - step)) / 2e-6 for step in 1e-6 * np.eye(x.size)]
    np.testing.assert_allclose(irad.grad(compiled, follow_path=True)(x), expected, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(irad.vjp(compiled, follow_path=True)(x)[1](1.0), expected, rtol=1e-6, atol=1e-6)
