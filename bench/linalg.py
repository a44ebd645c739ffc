"""Workloads whose time goes into BLAS and LAPACK."""

import numpy as np
from numba import njit
from numpy.random import Generator

from .workload import Arguments, Array, Sizes


@njit
def chain(factors: Array) -> float:
    """Every factor is differentiated, so each product costs two more in the reverse sweep."""
    product = factors[0]
    for k in range(1, len(factors)):
        product = product @ factors[k]
    return float(np.sum(product * product))


def square_matrices(rng: Generator) -> Arguments:
    return (rng.normal(size=(9, 512, 512)) / np.sqrt(512),)


@njit
def kalman(x: Array, c: Array, n: Sizes) -> float:
    """Small matrices in a long loop: the likelihood of a linear state-space model, by a Kalman filter."""
    steps, size = n
    model = x.reshape(4, size, size)
    transition, sensor, drift, noise = model[0], model[1], model[2], model[3]
    mean, covariance, total = np.zeros(size), np.eye(size), 0.0
    readings = c.reshape(steps, size)
    for step in range(steps):
        mean = transition @ mean
        covariance = transition @ covariance @ transition.T + drift @ drift.T
        surprise = readings[step] - sensor @ mean
        spread = sensor @ covariance @ sensor.T + noise @ noise.T
        gain = covariance @ sensor.T @ np.linalg.inv(spread)
        total += surprise @ np.linalg.solve(spread, surprise) + np.log(np.linalg.det(spread))
        mean = mean + gain @ surprise
        covariance = covariance - gain @ spread @ gain.T
    return float(total)


def state_space_model(rng: Generator) -> Arguments:
    n = steps, size = 2000, 4
    return (0.8 * np.eye(size) + rng.normal(0, 0.05, (4, size, size))).ravel(), rng.normal(size=steps * size), n
