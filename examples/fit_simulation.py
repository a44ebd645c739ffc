"""Fits a simulation that was written with no thought of derivatives: a class, a kernel, a sparse solve and an FFT.

A substance reacts and diffuses along a rod whose diffusivity varies, and a detector sees a blurred picture of it.
`irad.driver` gives the gradient of the misfit, from which L-BFGS recovers the diffusivity. It needs SciPy.
"""

from typing import Any, TypeAlias

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
from numba import njit
from numpy.typing import NDArray

import irad

Array: TypeAlias = NDArray[np.float64]


@njit
def react(u: Array, dt: float) -> None:
    for i in range(u.size):
        u[i] += dt * u[i] * (1 - u[i])


class Rod:
    """Reacts explicitly, and diffuses implicitly."""

    def __init__(self, diffusivity: Array, dt: float = 0.1) -> None:
        if np.any(diffusivity <= 0):
            raise ValueError("the diffusivity has to be positive")
        flux = dt * np.asarray(diffusivity, dtype=float)
        diagonal = 1 + np.append(flux, 0) + np.append(0, flux)
        matrix = scipy.sparse.diags_array([-flux, diagonal, -flux], offsets=[-1, 0, 1], format="csc")
        self.dt = dt
        self.factors = scipy.sparse.linalg.splu(matrix)
        self.u = 0.5 + 0.4 * np.cos(np.arange(diagonal.size))
        self.pictures: list[Array] = []

    def picture(self) -> Array:
        spectrum = np.fft.rfft(self.u)
        return np.fft.irfft(spectrum * np.exp(-2 * np.fft.rfftfreq(self.u.size)), self.u.size)

    def run(self, steps: int) -> Array:
        for _ in range(steps):
            react(self.u, self.dt)
            self.u = self.factors.solve(self.u)
            self.pictures.append(self.picture())
        return np.stack(self.pictures)


def main(size: int = 24, steps: int = 8) -> tuple[Array, Array]:
    truth = 1 + 0.6 * np.sin(np.linspace(0, 5, size))
    observed = Rod(truth).run(steps)

    def misfit(logarithm: Array) -> Any:
        return 1e4 * np.sum((Rod(np.exp(logarithm)).run(steps) - observed) ** 2)

    objective = irad.value_and_grad(irad.driver(misfit))
    fit = scipy.optimize.minimize(objective, np.zeros(size), jac=True, method="L-BFGS-B")
    found = np.exp(fit.x)
    print(f"After {fit.nfev} gradients, the diffusivity is off by at most {np.abs(found - truth).max():.1e}.")
    return truth, found


if __name__ == "__main__":
    main()
