"""Integrate a stiff reaction-diffusion system with SciPy, which gets its sparse Jacobian from irad.

irad finds the pattern by itself. Without it, the solver would difference and factorise a dense matrix.
"""

import time
from typing import Any, TypeAlias

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.integrate import solve_ivp

import irad

Array: TypeAlias = NDArray[np.float64]

FEED, CONVERSION, DIFFUSION = 1.0, 3.4, 0.02


@njit
def brusselator(t: float, state: Array, n: int) -> Array:
    """Two species that react and diffuse on a periodic square."""
    fields, rates = state.reshape(2, n, n), np.empty((2, n, n))
    for i in range(n):
        for j in range(n):
            u, v = fields[0, i, j], fields[1, i, j]
            rates[0, i, j] = FEED + u * u * v - (CONVERSION + 1) * u
            rates[1, i, j] = CONVERSION * u - u * u * v
            for k in range(2):
                around = (
                    fields[k, i - 1, j] + fields[k, (i + 1) % n, j] + fields[k, i, j - 1] + fields[k, i, (j + 1) % n]
                )
                rates[k, i, j] += DIFFUSION * n * n * (around - 4 * fields[k, i, j])
    return rates.ravel()


def initial_state(n: int) -> Array:
    x, y = np.meshgrid(*[2 * np.pi * np.arange(n) / n] * 2)
    return np.concatenate([1 + 0.5 * np.sin(x) * np.sin(y), 3 + np.cos(x)], axis=None)


def main(n: int = 64, duration: float = 5.0) -> Any:
    state, jacobian = initial_state(n), irad.jacobian(brusselator, "state", sparse=True)
    print(f"{state.size} unknowns; the Jacobian has {jacobian(0.0, state, n).nnz} entries of {state.size**2}")
    start = time.perf_counter()
    solution = solve_ivp(
        brusselator, (0.0, duration), state, method="BDF", jac=jacobian, args=(n,), rtol=1e-6, atol=1e-8
    )
    seconds = time.perf_counter() - start
    print(f"{solution.t.size - 1} steps, {solution.nfev} evaluations and {solution.njev} Jacobians in {seconds:.1f} s")
    return solution


if __name__ == "__main__":
    main()
