"""Which measurements does a prediction lean on? A derivative with respect to data that a closure has captured."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numba import njit
from numpy.typing import NDArray

import irad

Array: TypeAlias = NDArray[np.float64]


def smoother(times: Array, readings: Array, width: float) -> Callable[[float], float]:
    """A function of time alone. Numba compiles the rest into it as constants."""

    @njit
    def predict(t: float) -> float:
        total = weights = 0.0
        for i in range(times.size):
            weight = math.exp(-(((t - times[i]) / width) ** 2))
            total += weight * readings[i]
            weights += weight
        return total / weights

    return predict  # type: ignore[no-any-return]


def main() -> tuple[Array, Array]:
    times = np.linspace(0.0, 4.0, 9)
    predict = smoother(times, np.sin(times), 0.6)
    slope, influence, by_width = irad.grad(predict, wrt=("t", "readings", "width"))(1.3)
    print(f"At t = 1.3 the prediction is {predict(1.3):.3f}, and changes by {slope:.3f} per unit of time.")
    print(f"It changes by {by_width:.3f} per unit of width, and with each reading by:")
    for time, share in zip(times, influence, strict=True):
        print(f"  t = {time:.1f}  {share:.3f} {'#' * round(40 * share)}")
    return times, influence


if __name__ == "__main__":
    main()
