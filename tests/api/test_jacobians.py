"""Dense and sparse Jacobians and Hessians, against values worked out by hand."""

import numpy as np
import pytest
import scipy.sparse
from numba import njit
from support import close, product, refused, square_into

import irad
from irad import hessian, jacobian
from irad._api.jacobians.colouring import colour_columns


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_result_axes_come_before_input_axes(mode):
    @njit
    def f(m, k):
        return k * (m * m).sum(axis=1), 1

    m = np.arange(12, dtype=np.float32).reshape(4, 3).T
    (by_m, by_k), nothing = jacobian(f, ("m", "k"), mode=mode)(m, 2.0)
    assert nothing is None and by_m.dtype == np.float32
    close(by_m, np.eye(3)[:, :, None] * 4 * m)
    close(by_k, (m * m).sum(axis=1))


def test_auto_mode_learns_the_shape():
    wide = jacobian(lambda x: np.array([x.sum(), x[0] * x[-1]]))
    want = [np.ones(40), np.r_[39, np.zeros(39)]]
    close([wide(np.arange(40.0)), wide(np.arange(40.0))], [want, want])
    assert repr(wide) == "irad.jacobian(<lambda>, wrt='x')"
    assert "define" in wide.inspect_llvm(wide.signatures[0])


def test_many_sweeps_have_the_effects_of_one_call(capsys):
    @njit
    def noisy(x, calls):
        print("once")
        calls[0] += 1
        for i in range(x.size):
            x[i] *= x[i] * np.random.normal()

    seed, draw = njit(lambda: np.random.seed(1)), njit(lambda: np.random.normal())
    x, plain, calls = np.arange(1.0, 20), np.arange(1.0, 20), np.zeros(1, int)
    seed()
    noisy(plain, calls)
    following = draw()
    seed()
    close(jacobian(noisy, out="x", mode="forward")(x, calls), np.diag(2 * plain / np.arange(1, 20)))
    assert (capsys.readouterr().out, calls[0], draw()) == ("once\nonce\n", 2, following)
    assert x.tobytes() == plain.tobytes()


@pytest.mark.long
def test_trees_and_complex_numbers():
    blocks = hessian(lambda p: p["a"] * (p["b"] ** 2).sum())({"a": 2.0, "b": np.array([1.0, 3.0])})
    assert blocks["a"]["a"] == 0
    close([blocks["a"]["b"], blocks["b"]["a"], *blocks["b"]["b"]], [[2, 6], [2, 6], [4, 0], [0, 4]])
    close(jacobian(lambda z: np.abs(z) ** 2)(np.array([1 + 2j, 3j])), [[2 + 4j, 0], [0, 6j]])
    close(jacobian(lambda x: np.exp(1j * x))(np.zeros(2)), 1j * np.eye(2))
    with refused("complex128 result", "separately"):
        jacobian(lambda z: z * z)(1j)
    with refused("mode='backward'"):
        jacobian(product, mode="backward")


@pytest.mark.parametrize("mode", ["auto", "forward"])
def test_pattern_follows_branches_and_indices(mode):
    @njit
    def f(x, partners):
        y = np.empty_like(x)
        for i in range(x.size):
            y[i] = x[i] * x[partners[i]] if x[i] > 0 else x[i - 2]
        return y

    def by_hand(x, partners):
        matrix = np.zeros((30, 30))
        for i, j in enumerate(partners):
            for column, slope in [(i, x[j]), (j, x[i])] if x[i] > 0 else [(i - 2, 1.0)]:
                matrix[i, column] += slope
        return matrix

    sparse, random = jacobian(f, mode=mode, sparse=True), np.random.default_rng(0)
    x, partners = random.uniform(1, 2, 30), np.roll(np.arange(30), 1)
    for change in range(4):
        x[7], partners[3] = (0.0, -1.0, -1.0, 5.0)[change], (2, 2, 20, 20)[change]
        found = sparse(x, partners)
        close(found.toarray(), by_hand(x, partners))
        assert found.nnz <= 60
        found.indices[:] = 0


@pytest.mark.long
def test_dense_rows_and_columns_take_few_sweeps():
    @njit
    def arrow(x):
        y = x * x[0]
        y[0] = (x * x).sum()
        return y

    x, sparse = np.linspace(1, 2, 200_000), jacobian(arrow, sparse=True)
    found = sparse(x)
    assert found.nnz == 3 * x.size - 2
    close(found[[0]].toarray()[0], 2 * x)
    close(found[1:, [0]].toarray()[:, 0], x[1:])
    close(found.diagonal()[1:], np.ones(x.size - 1))


@pytest.mark.long
def test_sparse_hessian_in_place_function_and_rule():
    x = np.linspace(1, 2, 1000)
    found = hessian(lambda x: (x[:-1] ** 2 * x[1:]).sum(), sparse=True)(x)
    assert found.nnz <= 3 * x.size
    close([found.diagonal()[:-1], found.diagonal(1), found.diagonal(-1)], [2 * x[1:], 2 * x[:-1], 2 * x[:-1]])
    close(jacobian(square_into, "x", out="out", sparse=True)(np.zeros(1000), x).diagonal(), 2 * x)

    @njit
    def pair(v):
        return v[0] * v[1]

    irad.defvjp(pair)(lambda v, y, dy: dy * v[::-1])
    pairs = jacobian(lambda x: np.array([pair(x[i : i + 2]) for i in range(x.size - 1)]), sparse=True)(x)
    assert pairs.nnz == 2 * 999
    close([pairs.diagonal(), pairs.diagonal(1)], [x[1:], x[:-1]])


@pytest.mark.parametrize("density", [0.01, 0.3, 1.0])
def test_colours_are_those_of_first_fit(density):
    random = np.random.default_rng(0)
    pattern = random.random((20, 300)) < density * random.random((20, 1)) ** (density < 1)
    want = np.full(300, -1)
    for column in np.flatnonzero(pattern.any(axis=0)):
        want[column] = min(set(range(300)) - set(want[pattern[pattern[:, column]].any(axis=0)]))
    assert colour_columns(scipy.sparse.csr_array(pattern)).tolist() == want.tolist()


@pytest.mark.parametrize("mode", ["auto", pytest.param("reverse", marks=pytest.mark.long)])
def test_a_dense_pattern_with_the_effects_of_one_call(mode, capsys):
    @njit
    def spread(x):
        print("once")
        x *= x.sum()

    x, start = np.linspace(1, 2, 100), np.linspace(1, 2, 100)
    close(jacobian(spread, out="x", mode=mode, sparse=True)(x).toarray(), start.sum() * np.eye(100) + start[:, None])
    close(x, start * start.sum())
    assert capsys.readouterr().out == "once\n"


def test_a_block_without_axes_is_a_numpy_scalar():
    found = jacobian(lambda p, gain=2.0: gain * p["a"] * p["b"][0])({"a": np.float32(3), "b": [5.0, 1]})
    assert found == {"a": 10, "b": [6, None]}
    assert (found["a"].dtype, found["b"][0].dtype, found["a"].shape) == (np.float32, np.float64, ())
    assert hessian(njit(lambda x: x**3))(x=2.0).T == 12
