"""`spsolve`, against the dense inverse."""

import numpy as np
import pytest
import scipy.sparse.linalg
from numba import njit
from support import close, leaks, refused, vector

import irad

# Out of order, and with one entry twice.
INDICES, INDPTR = np.array([1, 0, 1, 2, 1, 2, 0], np.int32), np.array([0, 2, 5, 7], np.int32)
ROWS = np.repeat(np.arange(3), np.diff(INDPTR))
DATA = np.array([1.0, 4, 1, 2, 2, 5, 1])


def dense(data):
    matrix = np.zeros((3, 3), data.dtype)
    np.add.at(matrix, (ROWS, INDICES), data)
    return matrix


def test_in_python():
    close(irad.spsolve(DATA, INDICES, INDPTR, [1, 2, 3]), np.linalg.solve(dense(DATA), [1, 2, 3]))
    assert irad.spsolve(DATA.astype("f4"), INDICES, INDPTR, np.eye(3, dtype="f4")).dtype == "f4"
    assert irad.spsolve([], INDICES[:0], INDPTR[:1], []).size == 0
    assert np.isnan(irad.spsolve(DATA * np.nan, INDICES, INDPTR, vector(3))).all()
    for indices, b in ((INDICES + 1, vector(3)), (INDICES, vector(4))):
        with pytest.raises(ValueError, match="square CSR matrix"):
            irad.spsolve(DATA, indices, INDPTR, b)


def test_a_gradient_factors_once(monkeypatch):
    gradient = irad.grad(lambda data, b: irad.spsolve(data, INDICES, INDPTR, b)[0], (0, 1))
    b, inverse, factorings, splu = vector(3), np.linalg.inv(dense(DATA)), [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda matrix: factorings.append(1) or splu(matrix))
    ddata, db = gradient(DATA, b)
    assert len(factorings) == 1
    close(ddata, -inverse[0, ROWS] * (inverse @ b)[INDICES])
    close(db, inverse[0])
    assert not leaks(lambda: gradient(DATA, b))
    with refused("singular"):
        gradient(0 * DATA, b)


@pytest.mark.long
def test_complex_columns_to_second_order():
    @njit
    def total(data, b):
        return irad.spsolve(data, INDICES, INDPTR, b.T).sum().real

    data, direction, b = DATA + 1j * vector(7), vector(7, 1) - 1j * vector(7, 2), vector(6).reshape(2, 3)
    inverse, change = np.linalg.inv(dense(data)), dense(direction)
    left, right = inverse.sum(axis=0), inverse @ b.sum(axis=0)
    close(irad.jvp(total)(data, direction, b)[1], -(left @ change @ right).real)
    curvature = (left @ change @ inverse)[ROWS] * right[INDICES] + left[ROWS] * (inverse @ change @ right)[INDICES]
    close(irad.hvp(total)(data, direction, b), np.conj(curvature))


@pytest.mark.long
def test_in_a_loop_under_a_tape_limit_and_as_the_function_itself():
    def stepped(data, u):
        for _ in range(400):
            u = 5.3 * irad.spsolve(data, INDICES, INDPTR, u)
        return u.sum()

    inverse = np.linalg.inv(dense(DATA))
    expected = np.linalg.matrix_power(5.3 * inverse, 400).sum(axis=0)
    close(irad.grad(stepped, 1, tape_limit="32KB")(DATA, vector(3)), expected, rtol=1e-9)
    close(irad.vjp(irad.spsolve, "b")(DATA, INDICES, INDPTR, vector(3))[1](np.ones(3)), inverse.sum(axis=0))
