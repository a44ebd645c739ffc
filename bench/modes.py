"""Time forward mode, Hessian products, batches and a sparse Jacobian: python -m bench.modes [WORKLOAD ...]"""

import sys
from functools import partial
from statistics import geometric_mean

import numpy as np
from numba import njit

import irad

from .catalogue import WITH_PEERS
from .measure import best_times
from .one_core import use_one_core
from .workload import Array, Workload

DIRECTIONS = 8


def ratios(workload: Workload) -> dict[str, float]:
    rng, f = np.random.default_rng(0), workload.function
    x, *rest = workload.arguments(rng)
    tangents = tuple(rng.normal(size=(DIRECTIONS, x.size)))
    calls = {
        "function": partial(f, x, *rest),
        "grad": partial(irad.grad(f), x, *rest),
        "jvp": partial(irad.jvp(f), x, tangents[0], *rest),
        "hvp": partial(irad.hvp(f), x, tangents[0], *rest),
        "batch": partial(irad.autodiff, irad.Forward, f, irad.BatchDuplicated(x, tangents), *rest),
        "single": partial(irad.autodiff, irad.Forward, f, irad.Duplicated(x, tangents[0]), *rest),
    }
    found = {name: call() for name, call in calls.items()}
    slopes = np.array(tangents) @ found["grad"]
    np.testing.assert_allclose([found["jvp"][1], *found["batch"]], [slopes[0], *slopes], rtol=1e-7)
    other = irad.hvp(f)(x, tangents[1], *rest)
    np.testing.assert_allclose(found["hvp"] @ tangents[1], other @ tangents[0], rtol=1e-7)
    seconds = best_times(dict(calls))
    return {
        "jvp / function": seconds["jvp"] / seconds["function"],
        "hvp / gradient": seconds["hvp"] / seconds["grad"],
        "batch / separate": seconds["batch"] / (DIRECTIONS * seconds["single"]),
    }


@njit
def reaction_diffusion(u: Array) -> Array:
    rate = np.zeros_like(u)
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            rate[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j] - u[i, j] ** 3
    return rate


def sparse_ratio() -> float:
    u, jacobian = np.random.default_rng(0).random((1000, 1000)), irad.jacobian(reaction_diffusion, sparse=True)
    np.testing.assert_allclose(jacobian(u) @ u.ravel(), irad.jvp(reaction_diffusion)(u, u)[1].ravel(), atol=1e-12)
    seconds = best_times({"function": partial(reaction_diffusion, u), "jacobian": partial(jacobian, u)})
    return seconds["jacobian"] / seconds["function"]


def main() -> None:
    use_one_core()
    names, rows = sys.argv[1:] or [*WITH_PEERS, "sparse"], []
    for name in filter(WITH_PEERS.__contains__, names):
        rows.append(ratios(WITH_PEERS[name]))
        print(f"{name:15}" + "".join(f"   {label} {ratio:5.2f}" for label, ratio in rows[-1].items()), flush=True)
    if rows:
        print(
            "geometric mean "
            + "".join(f"   {label} {geometric_mean(r[label] for r in rows):5.2f}" for label in rows[0])
        )
    if "sparse" in names:
        print(f"sparse Jacobian of a 5-point stencil with a million unknowns / function {sparse_ratio():.1f}")


if __name__ == "__main__":
    main()
