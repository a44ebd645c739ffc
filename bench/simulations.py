"""Workloads of other kinds than the peers have versions of, with their inputs."""

from math import exp, log, sqrt

import numpy as np
from numba import njit
from numpy.random import Generator

from .workload import Arguments, Array

Sizes = tuple[int, ...]


@njit
def alignment(x: Array, c: Array, n: Sizes) -> float:
    """Dynamic programming: the soft dynamic-time-warping distance between two series."""
    cost = np.full((x.size + 1, c.size + 1), 1e9)
    cost[0, 0] = 0.0
    for i in range(x.size):
        for j in range(c.size):
            diagonal, up, left = cost[i, j], cost[i, j + 1], cost[i + 1, j]
            least = min(diagonal, up, left)
            soft = least - log(exp(least - diagonal) + exp(least - up) + exp(least - left))
            cost[i + 1, j + 1] = (x[i] - c[j]) ** 2 + soft
    return float(cost[x.size, c.size])


def two_series(rng: Generator) -> Arguments:
    return rng.normal(size=400), rng.normal(size=400), (0,)


@njit
def jacobi(x: Array, c: Array, n: Sizes) -> float:
    """Sparse iteration: Jacobi sweeps, with a row's off-diagonal values in `x` and their columns in `c`."""
    rows, width, sweeps = n
    columns = c.astype(np.int64)
    old, new = np.zeros(rows), np.zeros(rows)
    for _ in range(sweeps):
        for row in range(rows):
            total = 1.0
            for k in range(row * width, (row + 1) * width):
                total -= x[k] * old[columns[k]]
            new[row] = total / width
        old, new = new, old
    return float((old * old).sum())


def sparse_matrix(rng: Generator) -> Arguments:
    n = rows, width, _ = 5000, 9, 60
    return rng.uniform(-0.5, 0.5, rows * width), rng.integers(rows, size=rows * width).astype(float), n


@njit
def option(x: Array, c: Array, n: Sizes) -> float:
    """Monte Carlo: an Asian call under a volatility that depends on time."""
    paths, steps = n
    np.random.seed(0)
    total, dt = 0.0, 1 / steps
    for _ in range(paths):
        price, mean = x[0], 0.0
        for t in range(steps):
            volatility = x[2 + t]
            price *= exp((x[1] - 0.5 * volatility**2) * dt + volatility * sqrt(dt) * np.random.standard_normal())
            mean += price * dt
        total += max(mean - 1.0, 0.0)
    return total / paths


def market(rng: Generator) -> Arguments:
    return np.r_[1.0, 0.03, rng.uniform(0.1, 0.3, 50)], np.zeros(1), (4000, 50)


@njit
def paths(x: Array, c: Array, n: Sizes) -> float:
    """Monte Carlo on numbers drawn beforehand, in `c`: a European call under Heston's volatility."""
    count, steps = n
    shocks, total, dt = c.reshape(count, steps, 2), 0.0, 1 / steps
    rate, speed, level, spread = x[2], x[3], x[4], x[5]
    for path in range(count):
        price, variance = x[0], x[1]
        for t in range(steps):
            width = sqrt(max(variance, 1e-8) * dt)
            price *= exp((rate - 0.5 * variance) * dt + width * shocks[path, t, 0])
            variance += speed * (level - variance) * dt + spread * width * shocks[path, t, 1]
        total += max(price - 1.0, 0.0)
    return exp(-rate) * total / count


def drawn_market(rng: Generator) -> Arguments:
    n = count, steps = 4000, 100
    return np.array([1.0, 0.04, 0.03, 2.0, 0.04, 0.2]), rng.normal(size=count * steps * 2), n


@njit
def wave(x: Array, c: Array, n: Sizes) -> float:
    """A wave equation in three buffers: the energy at a receiver, by the speeds in `x`, from the pulse in `c`."""
    size, steps = n
    speed, total = x.reshape(size, size), 0.0
    past, now = c.reshape(size, size).copy(), c.reshape(size, size).copy()
    future = np.zeros((size, size))
    for _ in range(steps):
        for i in range(1, size - 1):
            for j in range(1, size - 1):
                laplacian = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * now[i, j]
                future[i, j] = 2 * now[i, j] - past[i, j] + 0.1 * speed[i, j] ** 2 * laplacian
        past, now, future = now, future, past
        total += now[size // 2, size // 3] ** 2
    return total


def medium(rng: Generator) -> Arguments:
    n = size, _ = 128, 300
    return 1 + rng.random(size * size), rng.random(size * size), n


@njit
def cutoff(x: Array, c: Array, n: Sizes) -> float:
    """Pair potentials: shifted Lennard-Jones energy within a cutoff."""
    points, energy = x.reshape(-1, 3), 0.0
    for i in range(len(points)):
        for j in range(i):
            r2 = 0.0
            for axis in range(3):
                r2 += (points[i, axis] - points[j, axis]) ** 2
            if r2 < 6.25:
                inverse6 = 1 / (r2 * r2 * r2)
                energy += 4 * inverse6 * (inverse6 - 1) + 0.016316891136
    return energy


def lattice(rng: Generator) -> Arguments:
    sites = 1.1 * np.indices((12, 12, 12)).reshape(3, -1).T
    return (sites + rng.uniform(-0.05, 0.05, sites.shape)).ravel(), np.zeros(1), (0,)


@njit
def cholesky(x: Array, c: Array, n: Sizes) -> float:
    """Small dense matrices: the log-determinants of a batch, by factorising each in scratch space."""
    count, size = n
    batch, factor, total = x.reshape(count, size, size), np.zeros((size, size)), 0.0
    for matrix in batch:
        for i in range(size):
            for j in range(i + 1):
                rest = matrix[i, j]
                for k in range(j):
                    rest -= factor[i, k] * factor[j, k]
                factor[i, j] = sqrt(rest) if i == j else rest / factor[j, j]
            total += 2 * log(factor[i, i])
    return total


def small_matrices(rng: Generator) -> Arguments:
    n = count, size = 10_000, 6
    return (rng.uniform(-0.5, 0.5, (count, size, size)) + size * np.eye(size)).ravel(), np.zeros(1), n


@njit
def burgers(x: Array, c: Array, n: Sizes) -> float:
    """A PDE in array expressions, with temporaries at every step."""
    u = x.copy()
    for _ in range(n[0]):
        flux = 0.5 * u * u
        u[1:-1] = u[1:-1] - 0.1 * (flux[2:] - flux[:-2]) + 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return float(np.sum(u * u))


def wave_profile(rng: Generator) -> Arguments:
    return np.sin(np.linspace(0, 6, 2000)) + 0.01 * rng.normal(size=2000), np.zeros(1), (400,)
