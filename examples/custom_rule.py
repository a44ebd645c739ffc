"""A custom rule for a matrix product that is written as loops.

irad can differentiate the loops. With the rule, the reverse sweep is two calls of BLAS instead, which needs SciPy.
"""

from typing import TypeAlias

import numpy as np
from numba import njit
from numpy.typing import NDArray

import irad

Array: TypeAlias = NDArray[np.float64]


@njit
def matmul(a: Array, b: Array) -> Array:
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


@irad.defvjp(matmul)
def matmul_rule(a: Array, b: Array, result: Array, cotangent: Array) -> tuple[Array, Array]:
    return cotangent @ b.T, a.T @ cotangent


@irad.grad_jit
def trace_of_cube(a: Array) -> float:
    cube = matmul(matmul(a, a), a)
    total = 0.0
    for i in range(len(a)):
        total += cube[i, i]
    return total


def main() -> tuple[Array, Array]:
    a = np.random.default_rng(0).standard_normal((4, 4))
    irad.check_grad(trace_of_cube, a)  # a rule is taken on trust, so check it
    gradient = trace_of_cube.grad(a)
    print(f"The gradient of trace(A^3) differs from 3 (A^2)^T by {np.abs(gradient - 3 * (a @ a).T).max():.1e}.")
    return a, gradient


if __name__ == "__main__":
    main()
