"""The cost of a clustering, and Newton's step for its centroids."""

from math import inf

import numpy as np
from numba import njit

import irad

from ..workload import Array
from .task import floats, sharing


@njit
def squared_distance(a: Array, b: Array) -> float:
    total = 0.0
    for j in range(a.size):
        total += (a[j] - b[j]) ** 2
    return total


@njit
def cost(centroids: Array, points: Array) -> float:
    total = 0.0
    for i in range(len(points)):
        nearest, least = 0, inf
        for k in range(len(centroids)):
            distance = squared_distance(centroids[k], points[i])
            if distance < least:
                nearest, least = k, distance
        total += squared_distance(centroids[nearest], points[i])
    return total


_slope_and_curvature = irad.jvp(irad.grad(cost))


def newton_step(centroids: Array, points: Array) -> Array:
    """The Hessian is diagonal, so its product with ones is all of it."""
    slope, curvature = _slope_and_curvature(centroids, np.ones_like(centroids), points)
    return np.asarray(slope / curvature)


FUNCTIONS = sharing(lambda given: (floats(given["centroids"]), floats(given["points"])), cost=cost, dir=newton_step)
