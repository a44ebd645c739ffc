"""Masks that drop entries at an exact value, against the function that they stand for."""

import subprocess
import sys

import masking
import numpy as np
import pytest
from numba import njit, prange
from support import close, leaks, refused

import irad

W, X = np.array([0.0, 2.0, 0.0, 1.0]), np.array([1.0, 2.0, 3.0, 4.0])


def long(*values):
    return [pytest.param(value, marks=pytest.mark.long) for value in values]


@pytest.mark.parametrize(
    "f",
    [
        masking.by_nonzero,
        masking.by_a_list,
        masking.by_a_typed_list,
        masking.by_an_index_array,
        *long(masking.by_two_masks, masking.by_flatnonzero, masking.by_where, masking.by_an_assignment),
    ],
)
def test_a_dropped_weight_has_its_slope(f):
    gradient = irad.grad(f)
    close(gradient(W, X), X)
    close(gradient(np.zeros(4), X), X)
    assert not leaks(lambda: gradient(W, X))


def test_a_dropped_entry_does_not_take_the_slope_of_the_next_one():
    def f(p, x, is_on):
        return scattered(p * is_on, x)

    scattered = njit(masking.by_an_assignment)
    p, x, is_on = np.array([-1.0, 2, -1, 3]), np.array([1.0, 0, 2, 5]), np.array([0.0, 1, 0, 1])
    close(irad.grad(f, (0, 1))(p, x, is_on), (x * is_on, p * is_on))


def test_a_mask_keeps_its_value_and_still_hides_bad_data():
    both = irad.value_and_grad(masking.by_a_mask)
    value, slopes = both(W, X)
    assert (value, list(slopes)) == (8, list(X))
    value, slopes = both(W, np.where(W == 0, np.nan, X))
    assert (value, list(slopes)) == (8, [0, 2, 0, 4])


def test_a_mean_keeps_its_path_though_it_is_continuous_where_its_first_entry_is_zero():
    def scaled_mean(w):
        kept = [entry for entry in w if entry != 0]
        return w[0] * sum(kept) / len(kept)

    close(irad.grad(scaled_mean)(np.array([2.0, 0.0, 4.0])), [4, 0, 1])


def test_a_mask_is_found_in_a_function_that_is_defined_only_for_large_sums():
    total = njit(masking.by_an_index_array)
    close(irad.grad(lambda w: np.log(total(w, 100 * X) - 700))(W), X)


def test_a_mask_is_found_in_a_function_that_cannot_be_tried_as_a_whole():
    doubled, total, guarded = njit(lambda w: 2 * w), njit(masking.by_nonzero), njit(masking.logarithms)
    irad.defvjp(doubled)(lambda w, result, cotangent: 2 * cotangent)
    gradient = irad.grad(lambda w, v: total(doubled(w), X) + guarded(v, X), wrt=(0, 1))
    close(gradient(W, W), (2 * X, [0, 0.5, 0, 1]))


@pytest.mark.long
def test_a_mask_and_its_refusal_come_back_from_the_disk_cache(tmp_path):
    (tmp_path / "program.py").write_text(
        """
import numpy as np
import irad
from irad.passes.pipeline import stages

def f(w):
    places = np.nonzero(w)[0]
    return w[places].sum() + (1.0 if w[0] == 1 else np.log(w[0] ** 2) / (w[0] - 1) / 2)

gradient, settle = irad.grad(f, cache=True), stages.settle_decisions
stages.settle_decisions = lambda *args: (print("compiled"), settle(*args))
print(gradient(np.array([2.0, 0.0]))[1])
try:
    gradient(np.array([1.0, 0.0]))
except irad.IradError as error:
    print("w[0] == 1" in str(error))
"""
    )
    command = [sys.executable, str(tmp_path / "program.py")]
    first, second = (subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(2))
    assert (first.split(), second.split()) == (["compiled", "1.0", "True"], ["1.0", "True"])


@pytest.mark.long
def test_a_mask_in_forward_mode_and_in_a_second_derivative():
    total = njit(masking.by_nonzero)
    close(irad.jvp(total)(W, np.ones(4), X)[1], X.sum())
    close(irad.hessian(lambda w: total(w, X) ** 2)(W), 2 * np.outer(X, X))


@pytest.mark.long
def test_a_matrix_that_is_made_sparse():
    a = np.array([[1.0, 0.0], [0.0, 2.0]])
    close(irad.grad(masking.sparse_product)(a, X[:2]), 2 * np.outer(a @ X[:2], X[:2]))


@pytest.mark.long
def test_a_mask_in_a_parallel_loop():
    row_total = njit(masking.by_nonzero)

    @njit(parallel=True)
    def total(rows, x):
        result = 0.0
        for i in prange(len(rows)):
            result += row_total(rows[i], x)
        return result

    close(irad.grad(total)(np.array([W, X, 0 * X]), X), [X, X, X])


def test_a_mask_whose_result_is_an_array_is_refused_only_where_the_zero_moves():
    def scaled(t, w):
        weights, out = t * w, np.zeros(w.size)
        for i in np.nonzero(weights)[0]:
            out[i] = 2 * weights[i]
        return out

    forward = irad.jvp(scaled)
    close(forward(3.0, 1.0, W)[1], 2 * W)
    with refused("np.nonzero", "follow_path=True"):
        forward(0.0, 1.0, W)


@pytest.mark.parametrize(
    ("f", "slopes"),
    [
        (masking.mean, [0, 0.5, 0, 0.5]),
        (masking.logarithms, [0, 0.5, 0, 1]),
        *(
            pytest.param(*each, marks=pytest.mark.long)
            for each in (
                (masking.entropy, [0, -1 - np.log(2), 0, -1]),
                (masking.roots, [0, 0.5**1.5, 0, 0.5]),
                (masking.positives, [0, 1, 0, 1]),
                (masking.sinc, [0, np.cos(2) / 2 - np.sin(2) / 4, 0, np.cos(1) - np.sin(1)]),
            )
        ),
    ],
)
def test_guards_jumps_and_thresholds_keep_their_path(f, slopes):
    close(irad.grad(f)(W, X), slopes)


@pytest.mark.long
def test_a_masked_limit_with_the_wrong_slope_is_refused():
    gradient = irad.grad(masking.exprel)
    close(gradient(X, X), (np.exp(X) * X - np.expm1(X)) / X**2)
    with refused("w == 0", "series"):
        gradient(W, X)
