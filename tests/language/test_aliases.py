"""Arguments that share memory."""

import numpy as np
import pytest
from numba import njit
from numpy.lib.stride_tricks import as_strided
from support import close, refused, square_into

import irad
from irad import Active, Duplicated, Reverse, autodiff, grad

long = pytest.mark.long


@njit
def reads(a, b):
    return a[0] * b[0] ** 2


@njit
def writes(x, alias):
    alias[0] = x[0] * x[1]
    return x[0] ** 2 + alias[0]


def test_arguments_that_are_only_read_get_separate_derivatives():
    x = np.array([3.0])
    close(grad(reads, (0, 1))(x, x), [[9], [18]])
    da, db = np.zeros(1), np.zeros(1)
    autodiff(Reverse, reads, Duplicated(x, da), Duplicated(x, db))
    close([da, db], [[9], [18]])


def test_one_shadow_for_two_inputs_sums_both():
    shadow = np.array([100.0])
    autodiff(Reverse, reads, Duplicated(np.array([2.0]), shadow), Duplicated(np.array([3.0]), shadow))
    close(shadow, [121])


def test_same_duplicated_twice_follows_the_shared_memory():
    x, dx = np.array([3.0]), np.array([1.0])
    autodiff(Reverse, square_into, Duplicated(x, dx), Duplicated(x, dx))
    close([x, dx], [[9], [6]])


@long
def test_same_strided_duplicated_twice():
    x, dx = np.array([2.0, 0.0, 3.0])[::2], np.zeros(2)
    autodiff(Reverse, writes, Duplicated(x, dx), Duplicated(x, dx))
    close([x, dx], [[6, 3], [39, 26]])


@long
def test_same_duplicated_tree_twice():
    def f(p, q):
        p["w"][0] *= q["w"][0]
        return q["w"][0] * p["k"]

    tree = {"w": np.array([3.0]), "k": 2.0}
    shadow = irad.make_zero(tree)
    autodiff(Reverse, f, Duplicated(tree, shadow), Duplicated(tree, shadow))
    assert (tree["w"][0], shadow["w"][0], shadow["k"]) == (9.0, 12.0, 9.0)


@long
def test_same_duplicated_tree_twice_that_is_only_read():
    tree, shadow = {"k": 3.0}, {"k": 100.0}
    autodiff(Reverse, lambda p, q: p["k"] * q["k"] ** 2, Duplicated(tree, shadow), Duplicated(tree, shadow))
    assert shadow == {"k": 127.0}


@long
def test_same_constant_scratch_space_twice():
    def f(x, a, b):
        a[0] = x * x
        return b[0] * x

    scratch = np.zeros(1)
    assert autodiff(Reverse, f, Active(2.0), scratch, scratch)[0] == 12.0


@pytest.mark.parametrize("view", [lambda x: x[:2], lambda x: x[1:], lambda x: x[1::-1]])
@pytest.mark.parametrize("transform", [grad, pytest.param(irad.vjp, marks=long)])
def test_written_alias_is_refused_before_anything_runs(transform, view):
    x = np.array([2.0, 3.0, 5.0])
    with refused("`alias` is written, and shares memory with `x`", "Pass a copy"):
        transform(writes)(x[:2], view(x))
    close(x, [2, 3, 5])


def test_columns_of_one_matrix_are_no_aliases():
    m = np.array([[2.0, 0.0], [3.0, 0.0]])
    close(grad(writes)(m[:, 0], m[:, 1]), [7, 2])
    close(m, [[2, 6], [3, 0]])


def test_written_array_whose_entries_share_memory_is_refused():
    with refused("entries of `alias` alias each other"):
        grad(writes)(np.array([2.0, 3.0]), as_strided(np.zeros(1), (2,), (0,)))


LARGE = np.ones(200_000)


@long
def test_written_alias_of_a_large_global_array_is_refused():
    def f(x, out):
        out[0] = x * x
        return LARGE[0] * x

    with refused("`out` is written, and shares memory with `LARGE`"):
        grad(f)(2.0, LARGE)
    assert LARGE[0] == 1.0


@long
def test_indices_that_alias_are_refused():
    def f(x, counter, index):
        s = 0.0
        for _ in range(3):
            s += x[index[0]] ** 2
            counter[0] += 1
        return s

    index = np.zeros(1, int)
    with refused("`counter` is written, and shares memory with `index`"):
        grad(f)(np.ones(3), index, index)
