"""The saddle point of |x|^2 - |y|^2, by a descent in x that differentiates a whole ascent in y."""

from typing import Any

from numba import njit

from .descent import MODES, minimiser
from .task import sharing


@njit
def loss(y: complex, x: complex) -> float:
    """The function, negated for the player who maximises it."""
    return y.real**2 + y.imag**2 - x.real**2 - x.imag**2


def _solver(outer: str, inner: str) -> Any:
    reply, final_reply = minimiser(loss, inner), minimiser(loss, outer)
    play = minimiser(njit(lambda x, start: -loss(reply(start, x), x)), outer)

    @njit
    def solve(start: complex) -> tuple[float, ...]:
        x = play(start, start)
        y = final_reply(start, x)
        return x.real, x.imag, y.real, y.imag

    return solve


FUNCTIONS = sharing(lambda given: (complex(*given["start"]),), **{m: _solver(m[0], m[1]) for m in MODES})
