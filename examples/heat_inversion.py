"""Recover a plate's hidden conductivity from a few snapshots of its temperature.

`misfit` is an ordinary Numba simulation, with in-place updates and swapped buffers. irad differentiates it with respect
to every cell's conductivity at once, and gradient descent does the rest.
"""

import time
import timeit
from typing import TypeAlias

import numpy as np
from matplotlib.figure import Figure
from numba import njit
from numpy.typing import NDArray
from tqdm import trange

from irad import grad_jit

Array: TypeAlias = NDArray[np.float64]

DT = 0.1  # on a grid of unit cells, stable for conductivities below 2.5
LOWEST, HIGHEST = 0.2, 2.2
SNAPSHOTS = 5
NOISE = 0.002
SMOOTHING = 1e-4


@njit
def step(new: Array, u: Array, k: Array) -> None:
    """One explicit step of du/dt = div(k grad u). The edge keeps its temperature."""
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            here, k_here = u[i, j], k[i, j]
            inflow = (
                (k_here + k[i - 1, j]) * (u[i - 1, j] - here)
                + (k_here + k[i + 1, j]) * (u[i + 1, j] - here)
                + (k_here + k[i, j - 1]) * (u[i, j - 1] - here)
                + (k_here + k[i, j + 1]) * (u[i, j + 1] - here)
            )
            new[i, j] = here + 0.5 * DT * inflow


@grad_jit(wrt="k")
def misfit(k: Array, starts: Array, observed: Array, steps: int) -> float:
    """How far simulated temperatures are from the observed ones, plus a penalty on a rough field."""
    rows, columns = k.shape
    total = 0.0
    for experiment in range(len(starts)):
        u, new = starts[experiment].copy(), starts[experiment].copy()
        for snapshot in range(observed.shape[1]):
            for _ in range(steps):
                step(new, u, k)
                u, new = new, u
            for i in range(rows):
                for j in range(columns):
                    total += (u[i, j] - observed[experiment, snapshot, i, j]) ** 2
    for i in range(1, rows):
        for j in range(1, columns):
            total += SMOOTHING * ((k[i, j] - k[i - 1, j]) ** 2 + (k[i, j] - k[i, j - 1]) ** 2)
    return total


def true_conductivity(size: int) -> Array:
    """A conducting ring and an insulating bar in a plain plate."""
    y, x = np.meshgrid(np.linspace(0, 1, size), np.linspace(0, 1, size), indexing="ij")
    ring = np.exp(-(((np.hypot(x - 0.36, y - 0.42) - 0.2) / 0.07) ** 2))
    bar = np.exp(-(((x - 0.79) / 0.07) ** 4) - ((y - 0.55) / 0.3) ** 8)
    k: Array = 1 + ring - 0.7 * bar
    return k


def observe(k: Array, steps: int) -> tuple[Array, Array]:
    """Let three striped heat patterns decay, and return them with their noisy snapshots."""
    y, x = np.indices(k.shape)
    starts = np.array([np.sin(0.5 * (x * np.cos(angle) + y * np.sin(angle))) for angle in (0.3, 1.35, 2.4)])
    observed = np.empty((len(starts), SNAPSHOTS, *k.shape))
    for start, snapshots in zip(starts, observed, strict=True):
        u, new = start.copy(), start.copy()
        for snapshot in snapshots:
            for _ in range(steps):
                step(new, u, k)
                u, new = new, u
            snapshot[:] = u
    return starts, observed + np.random.default_rng(0).normal(scale=NOISE, size=observed.shape)


def plot(truth: Array, recovered: Array, losses: list[float], path: str) -> None:
    figure = Figure(figsize=(10.5, 3.2), layout="constrained")
    *fields, curve = figure.subplots(1, 3)
    titles = "True conductivity", f"Recovered: {truth.size:,} unknowns"
    for axes, field, title in zip(fields, (truth, recovered), titles, strict=True):
        image = axes.imshow(field, cmap="magma", vmin=LOWEST, vmax=HIGHEST)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=fields)
    curve.semilogy(losses)
    curve.set(title="Misfit of the temperatures", xlabel="gradient steps")
    figure.savefig(path, dpi=90)
    print(f"Saved {path}")


def main(size: int = 96, steps: int = 16, iterations: int = 300) -> tuple[list[float], list[float]]:
    """Return the loss and the field's relative error at each iteration. `steps` lie between two snapshots."""
    truth = true_conductivity(size)
    data = (*observe(truth, steps), steps)
    k = np.ones_like(truth)

    start = time.perf_counter()
    misfit.value_and_grad(k, *data)
    print(f"{k.size} unknown conductivities; the gradient compiled in {time.perf_counter() - start:.1f} s")

    losses, errors = [], []
    mean, mean_square = np.zeros_like(k), np.zeros_like(k)
    for t in (progress := trange(1, iterations + 1)):
        loss, gradient = misfit.value_and_grad(k, *data)
        losses.append(float(loss))
        errors.append(float(np.linalg.norm(k - truth) / np.linalg.norm(truth)))
        progress.set_postfix_str(f"misfit {loss:.4f}, field error {errors[-1]:.1%}", refresh=False)
        # Adam, clipped to where the simulation is stable.
        mean += 0.1 * (gradient - mean)
        mean_square += 0.01 * (gradient**2 - mean_square)
        direction = mean / (1 - 0.9**t) / (np.sqrt(mean_square / (1 - 0.99**t)) + 1e-8)
        k = np.clip(k - 0.02 * direction, LOWEST, HIGHEST)

    plot(truth, k, losses, "heat_inversion.png")

    plain = min(timeit.repeat(lambda: misfit(k, *data), number=1, repeat=10))
    both = min(timeit.repeat(lambda: misfit.value_and_grad(k, *data), number=1, repeat=10))
    print(f"A simulation takes {1e3 * plain:.2f} ms, and {1e3 * both:.2f} ms with its gradient: {both / plain:.1f}x.")
    print(f"Finite differences would take {k.size + 1} simulations.")
    return losses, errors


if __name__ == "__main__":
    main()
