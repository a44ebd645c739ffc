"""Places a charge so that a particle, pushed down the gradient of the potential, lands at the origin."""

from typing import Any

from numba import njit

from .descent import MODES, gradient, minimiser
from .task import sharing

_STEP = 0.1


@njit
def potential(position: complex, control: float) -> float:
    return 1 / abs(position - complex(10, 10 - control)) + 1 / abs(position - 10)


def _aim(outer: str, inner: str) -> Any:
    uphill = gradient(potential, inner)

    @njit
    def miss(control: float, launch: tuple[complex, complex]) -> float:
        """The square of where Euler's steps cross the horizontal axis."""
        position, velocity = launch
        while (position + _STEP * velocity).imag > 0:
            position, velocity = position + _STEP * velocity, velocity - _STEP * uphill(position, control)
        return (position.real - position.imag / velocity.imag * velocity.real) ** 2

    return minimiser(miss, outer, planar=False)


FUNCTIONS = sharing(lambda given: (float(given["w"]), (8j, 0.75 + 0j)), **{m: _aim(m[0], m[1]) for m in MODES})
