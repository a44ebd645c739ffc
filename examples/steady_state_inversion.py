"""Recover the conductivity of a radiating plate from thermometers, once its temperature has settled.

The temperature solves a nonlinear PDE, by Newton's method with conjugate gradients inside. Each solve starts from the
last one's answer, and so takes few steps, which say little about the answer's slope. One `defroot` differentiates the
answer itself: no step is taped, and the gradient is right from any start.
"""

import time
from typing import TypeAlias

import numpy as np
from matplotlib.figure import Figure
from numba import njit
from numpy.typing import NDArray
from scipy.optimize import minimize
from tqdm import tqdm

import irad

Array: TypeAlias = NDArray[np.float64]

RADIATION = 7.5
SPACING = 3  # cells from one thermometer to the next
NOISE = 0.001
SMOOTHING = 2e-4


@njit
def imbalance(u: Array, k: Array, heating: Array) -> Array:
    """-div(k grad u) + RADIATION ((1 + u)^4 - 1) - heating, on the unit square, whose surroundings are at u = 0."""
    n = len(u)
    out = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            outflow = 0.0
            for row, column in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
                if 0 <= row < n and 0 <= column < n:
                    outflow += 0.5 * (k[i, j] + k[row, column]) * (u[i, j] - u[row, column])
                else:
                    outflow += 2 * k[i, j] * u[i, j]
            out[i, j] = n * n * outflow + RADIATION * ((1 + u[i, j]) ** 4 - 1) - heating[i, j]
    return out


imbalance_and_change = irad.jvp(imbalance)


@njit
def settle(u: Array, k: Array, heating: Array) -> int:
    """Improves `u` in place until it is steady, and returns the number of Krylov iterations that took."""
    iterations = 0
    residual = imbalance(u, k, heating)
    while (residual**2).sum() > 1e-20 * (heating**2).sum():
        start = u.copy()
        direction = residual.copy()
        square = (residual**2).sum()
        enough = 1e-6 * square
        while square > enough:
            _, image = imbalance_and_change(start, direction, k, heating)
            step = square / (direction * image).sum()
            u -= step * direction
            residual -= step * image
            previous, square = square, (residual**2).sum()
            direction = residual + square / previous * direction
            iterations += 1
        residual = imbalance(u, k, heating)
    return iterations


@irad.defroot(settle, out="u", symmetric=True)
def _(guess: Array, k: Array, heating: Array, result: tuple[int, Array]) -> Array:
    _, steady = result
    residual: Array = imbalance(steady, k, heating)
    return residual


@irad.grad_jit(has_aux=True)
def misfit(log_k: Array, states: Array, heatings: Array, readings: Array) -> tuple[float, int]:
    """How far the thermometers are from their readings, plus a penalty on a rough field. It leaves `states` steady."""
    k = np.exp(log_k)
    total = 0.0
    iterations = 0
    for experiment in range(len(states)):
        u = states[experiment]
        iterations += settle(u, k, heatings[experiment])
        for i in range(readings.shape[1]):
            for j in range(readings.shape[2]):
                total += (u[SPACING * i + 1, SPACING * j + 1] - readings[experiment, i, j]) ** 2
    for i in range(len(k)):
        for j in range(1, len(k)):
            total += SMOOTHING * ((log_k[i, j] - log_k[i, j - 1]) ** 2 + (log_k[j, i] - log_k[j - 1, i]) ** 2)
    return total, iterations


def blob(size: int, x: float, y: float, width: float) -> Array:
    rows, columns = (np.indices((size, size)) + 0.5) / size
    shape: Array = np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / width**2)
    return shape


def observe(k: Array) -> tuple[Array, Array]:
    """Heat the plate in each of its quarters in turn, and return those heatings with the noisy readings."""
    heatings = np.array([150 * blob(len(k), x, y, 0.15) for x in (0.2, 0.8) for y in (0.2, 0.8)])
    states = np.zeros_like(heatings)
    for u, heating in zip(states, heatings, strict=True):
        settle(u, k, heating)
    readings = states[:, 1::SPACING, 1::SPACING]
    return heatings, readings + np.random.default_rng(0).normal(scale=NOISE, size=readings.shape)


def plot(truth: Array, recovered: Array, state: Array, losses: list[float], path: str) -> None:
    figure = Figure(figsize=(13, 3.1), layout="constrained")
    warmth, *fields, curve = figure.subplots(1, 4)
    figure.colorbar(warmth.imshow(state, cmap="inferno"), ax=warmth)
    places = np.arange(1, len(state), SPACING)
    warmth.plot(*np.meshgrid(places, places), "w.", markersize=1.5)
    warmth.set(title="Temperature and thermometers", xticks=[], yticks=[])
    titles = "True conductivity", f"Recovered: {truth.size:,} unknowns"
    for axes, field, title in zip(fields, (truth, recovered), titles, strict=True):
        image = axes.imshow(field, cmap="viridis", vmin=truth.min(), vmax=truth.max())
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=fields)
    curve.semilogy(losses)
    curve.set(title="Misfit of the readings", xlabel="gradients")
    figure.savefig(path, dpi=90)
    print(f"Saved {path}")


def main(size: int = 48, gradients: int = 30) -> tuple[list[float], list[float]]:
    """Return the loss and the field's relative error at each gradient."""
    truth = np.exp(0.9 * blob(size, 0.38, 0.35, 0.17) - 0.9 * blob(size, 0.65, 0.68, 0.15))
    heatings, readings = observe(truth)
    states = np.zeros_like(heatings)

    start = time.perf_counter()
    (_, cold_iterations), _ = misfit.value_and_grad(np.zeros_like(truth), states, heatings, readings)
    print(f"{truth.size} unknown conductivities; the gradient compiled in {time.perf_counter() - start:.1f} s")

    losses, errors, iterations = [], [], []
    progress = tqdm(total=gradients)

    def objective(flat: Array) -> tuple[float, Array]:
        log_k = flat.reshape(truth.shape)
        (loss, count), gradient = misfit.value_and_grad(log_k, states, heatings, readings)
        losses.append(float(loss))
        errors.append(float(np.linalg.norm(np.exp(log_k) - truth) / np.linalg.norm(truth)))
        iterations.append(count)
        progress.set_postfix_str(f"misfit {loss:.5f}, field error {errors[-1]:.1%}", refresh=False)
        progress.update()
        return loss, gradient.ravel()

    with progress:
        limits = {"maxfun": gradients - 1, "ftol": 0, "gtol": 0}
        fit = minimize(objective, np.zeros(truth.size), jac=True, method="L-BFGS-B", options=limits)

    plot(truth, np.exp(fit.x).reshape(truth.shape), states[0], losses, "steady_state_inversion.png")
    print(f"The solver took {cold_iterations} Krylov iterations from a cold start, and {iterations[-1]} at the end.")
    return losses, errors


if __name__ == "__main__":
    main()
