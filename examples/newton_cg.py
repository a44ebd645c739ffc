"""Fit a rate that varies in time to noisy counts, by Newton-CG with Hessian products from irad.

Counts are Poisson, with a rate that a leaky integrator makes from an unknown drive. No Hessian is ever formed.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from irad import grad_jit

Array: TypeAlias = NDArray[np.float64]

LEAK, BASE_RATE, SMOOTHING = 0.2, 50.0, 2000.0


@grad_jit
def negative_log_posterior(drive: Array, counts: Array) -> float:
    level, total = 0.0, 0.0
    for t in range(drive.size):
        level += LEAK * (drive[t] - level)
        total += BASE_RATE * math.exp(level) - counts[t] * level
        if t > 0:
            total += SMOOTHING * (drive[t] - drive[t - 1]) ** 2
    return total


def observe(drive: Array) -> Array:
    levels = np.convolve(drive, LEAK * (1 - LEAK) ** np.arange(200))[: drive.size]
    return np.random.default_rng(0).poisson(BASE_RATE * np.exp(levels)).astype(float)


def main(size: int = 20_000) -> tuple[Any, float]:
    """Return SciPy's result, and the root mean square error of the drive."""
    truth = np.sin(np.arange(size) / 40) * np.cos(np.arange(size) / 310)
    fit = minimize(
        negative_log_posterior.value_and_grad,
        np.zeros(size),
        args=(observe(truth),),
        method="Newton-CG",
        jac=True,
        hessp=negative_log_posterior.hvp,
    )
    error = float(np.sqrt(np.mean((fit.x - truth) ** 2)))
    print(f"{size} unknowns: {fit.nit} Newton steps with {fit.nhev} Hessian products; the drive is off by {error:.3f}")
    return fit, error


if __name__ == "__main__":
    main()
