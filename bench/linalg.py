"""Workloads whose time goes into BLAS."""

import numpy as np
from numba import njit
from numpy.random import Generator

from .workload import Arguments, Array


@njit
def chain(factors: Array) -> float:
    """Every factor is differentiated, so each product costs two more in the reverse sweep."""
    product = factors[0]
    for k in range(1, len(factors)):
        product = product @ factors[k]
    return float(np.sum(product * product))


def square_matrices(rng: Generator) -> Arguments:
    return (rng.normal(size=(9, 512, 512)) / np.sqrt(512),)
