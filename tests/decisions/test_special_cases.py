"""Branches at exact values, and kinks that cancel, against the smooth function that they stand for."""

import math

import numpy as np
import pytest
from numba import njit
from support import close, leaks, refused

import irad

WEIGHTS, ROWS = np.array([0.0, 2.0, 0.0]), np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])


def skips_terms(w, rows):
    total = 0.0
    for i in range(w.size):
        if w[i] == 0:
            continue
        total += w[i] * (rows[i, 0] + rows[i, 1])
    return total


def skips_updates(w, rows):
    out = np.zeros(rows.shape[1])
    for i in range(w.size):
        if w[i] != 0:
            for j in range(out.size):
                out[j] += w[i] * rows[i, j]
    return out.sum()


def skips_rows(w, rows):
    out = np.zeros(rows.shape[1])
    for i in range(w.size):
        if abs(w[i]) > 0:
            out += w[i] * rows[i]
    return out.sum()


def leaves_zeros(w, rows):
    out = np.zeros(w.size)
    for i in range(w.size):
        if w[i]:
            out[i] = w[i] * np.dot(rows[i], np.ones(2))
    return out.sum()


@pytest.mark.parametrize("f", [skips_terms, skips_updates, skips_rows, leaves_zeros])
def test_a_skipped_zero_weight_has_its_slope(f):
    close(irad.grad(f)(WEIGHTS, ROWS), ROWS.sum(axis=1))


def test_a_short_cut_in_forward_mode_and_in_a_second_derivative():
    def square(w):
        total = 0.0
        for i in range(w.size):
            if w[i] != 0:
                total += w[i] * (w[i] + i)
        return total

    close(irad.jvp(square)(WEIGHTS, np.ones(3))[1], 7.0)
    close(irad.hessian(square)(WEIGHTS), 2 * np.eye(3))


def test_a_zero_weight_still_masks_bad_data_and_the_end_of_a_table():
    def interpolate(x, table):
        knot = int(x)
        share = x - knot
        return table[knot] if share == 0 else table[knot] + share * (table[knot + 1] - table[knot])

    gradient = irad.grad(interpolate)
    assert [gradient(x, np.array([1.0, 4.0, 9.0])) for x in (1.0, 2.0)] == [5, 0]
    value, slopes = irad.value_and_grad(skips_terms)(WEIGHTS, np.where(ROWS == 1, np.nan, ROWS))
    assert (value, list(slopes)) == (14, [0, 7, 11])


@pytest.mark.parametrize("special", ["y", "y.copy()"])
def test_a_short_cut_that_returns_an_array(special):
    @njit
    def same(a, x, y):
        return y if a == 0 else y + a * x

    @njit
    def copy(a, x, y):
        return y.copy() if a == 0 else y + a * x

    step = same if special == "y" else copy
    both = irad.value_and_grad(lambda a, x, y: (step(a, x, y + 1) ** 2).sum(), wrt=(0, 2))
    value, (along_a, along_y) = both(0.0, ROWS[0], ROWS[1])
    assert (value, along_a, list(along_y)) == (41, 28, [8, 10])
    assert not leaks(lambda: both(0.0, ROWS[0], ROWS[1]))


def test_a_general_side_reads_an_array_that_the_short_cut_lets_go_of():
    def scaled(t, x):
        doubled = 2 * x
        if t == 0:
            return np.ones(x.size).max()  # it may get the same memory
        return 1 + t * doubled.sum()

    assert irad.jvp(scaled)(0.0, 1.0, ROWS[0]) == (1, 6)


def test_a_short_cut_keeps_its_slope_beside_a_kink_at_the_same_point():
    total = njit(skips_terms)
    close(irad.grad(lambda w: total(w, ROWS) + (w[0] if w[0] > 0 else 0.0))(WEIGHTS), ROWS.sum(axis=1))


def test_short_cuts_of_powers():
    def power(p, x):
        if p == 0:
            return 1.0
        if p == 1:
            return x
        return x * x if p == 2 else x**p

    close([irad.grad(power)(p, 3.0) for p in (0.0, 1.0, 2.0)], math.log(3) * np.array([1, 3, 9]))


def box_cox(p, y):
    return (np.log(y) if p == 0 else (y**p - 1) / p).sum()


def box_cox_by_entries(p, y):
    total = 0.0
    for entry in y:  # LLVM moves the test out of the loop
        if p == 0:
            total += math.log(entry)
        else:
            total += (entry**p - 1) / p
    return total


def utility(gamma, c):
    return math.log(c[0]) if gamma == 1 else (c[0] ** (1 - gamma) - 1) / (1 - gamma)


def logarithmic_mean(a, b):
    ratio = b[0] / a
    if ratio <= 0 or ratio == 1:
        return a
    return (b[0] - a) / math.log(ratio)


def relative_growth(x, y):
    z = x * y
    return np.where(z == 0, 1.0, np.expm1(z) / z).sum()


def rotated(angle, v):
    w = angle * v
    size = math.sqrt(w[0] ** 2 + w[1] ** 2)
    return v[0] if size == 0 else v[0] * math.cos(size) - math.sin(size) / size * w[1]


@pytest.mark.parametrize(
    ("f", "point", "line"),
    [
        (box_cox, 0.0, "p == 0"),
        (box_cox_by_entries, 0.0, "if p == 0:"),
        (utility, 1.0, "gamma == 1"),
        (logarithmic_mean, 2.0, "ratio == 1"),
        pytest.param(relative_growth, 0.0, "z == 0", marks=pytest.mark.long),
        (rotated, 0.0, "size == 0"),
    ],
)
def test_a_special_case_with_the_wrong_slope_is_refused_at_its_point(f, point, line):
    y, gradient = np.array([2.0, 3.0]), irad.grad(f)
    close(gradient(0.4, y), (f(0.4 + 1e-6, y) - f(0.4 - 1e-6, y)) / 2e-6, 1e-7)
    with refused(line, "series", "follow_path=True"):
        gradient(point, y)


def test_a_special_case_is_right_up_to_the_order_that_it_is_written_to():
    def relative(x):
        return 1 + x / 2 if x == 0 else math.expm1(x) / x

    assert irad.grad(relative)(0.0) == 0.5
    with refused("x == 0"):
        irad.hessian(relative)(0.0)


def test_the_rounding_of_the_general_formula_is_no_missing_term():
    def f(a, b):
        t = b * (1.816 - a)
        return b - b * b * t / 2 + b**3 * t * t / 3 if t == 0 else math.log(1 + t * b) / t

    close(irad.grad(f, (0, 1))(1.816, 2.0), (4.0, 1.0))


def test_guards_keep_their_path():
    def guarded(x):
        entropy = 0.0 if x[0] == 0 else x[0] * math.log(x[0])
        root = math.sqrt(x[1]) if x[1] != 0 else 0.0
        size = math.hypot(x[2], x[3])
        unit = x[2] / size if size > 0 else 0.0
        return entropy + root + unit + (0.0 if x[4] == 0 else abs(x[4]) + x[4])

    assert not irad.grad(guarded)(np.zeros(5)).any()


def softplus(x):
    return max(x[0], 0.0) + math.log1p(math.exp(-abs(x[0])))


def log_cosh(x):
    size = np.abs(x)
    return (size + np.log1p(np.exp(-2 * size))).sum()


def huber(x):
    size = abs(x[0])
    return 0.5 * 3 * size * size if size < 0.1 else 0.3 * (size - 0.05)


@pytest.mark.parametrize(
    ("f", "curvature"),
    [
        (softplus, 0.25),
        (log_cosh, 1.0),
        (huber, 3.0),
        (lambda x: np.linalg.norm(x) ** 2, 2.0),
        (lambda x: abs(complex(x[0], 2 * x[0])) ** 2, 10.0),
        (lambda x: (abs(x[0]) - 1) ** 2, 0.0),  # a true kink keeps its convention
    ],
)
def test_curvature_where_kinks_cancel(f, curvature):
    close(irad.hessian(f)(np.zeros(1)), [[curvature]])


def test_curvature_through_a_zero_norm_is_refused():
    hessian = irad.hessian(lambda x: math.cos(math.hypot(x[0], x[1])))
    close(hessian(np.array([1e-3, 0.0])), -np.eye(2), 1e-5)
    with refused("sum of squares"):
        hessian(np.zeros(2))
