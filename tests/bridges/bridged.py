"""The functions that both bridges are tested on, each beside the same mathematics in a framework's own terms."""

import math
from collections import namedtuple

import numpy as np
from numba import njit, objmode

Layer = namedtuple("Layer", "weight bias")


@njit
def accumulate(out, x, gain=2.0):
    for i in range(x.size):
        out[i] = 0.5 * out[i] + gain * x[i] * math.sin(x[i])


def accumulate_in(xp, out, x, gain=2.0):
    return 0.5 * out + gain * x * xp.sin(x)


@njit
def diffuse(u, k, steps):
    """It overwrites `u`, which no `out` names."""
    new = np.empty_like(u)
    for _ in range(steps):
        for i in range(u.size):
            new[i] = u[i] + k * math.tanh(u[i - 1] - u[i])
        u, new = new, u
    return u


def diffuse_in(xp, u, k, steps):
    for _ in range(steps):
        u = u + k * xp.tanh(xp.roll(u, 1) - u)
    return u


@njit
def two_results(x, y):
    total, products = 0.0, np.empty(x.size)
    for i in range(x.size):
        products[i] = x[i] * math.exp(y[i])
        total += products[i] ** 2
    return total, products


def two_results_in(xp, x, y):
    products = x * xp.exp(y)
    return (products**2).sum(), products


@njit
def mixed(p, mode, z):
    """A tree, a string and complex numbers go in; a namedtuple with an integer and a None comes out."""
    total = 0j
    for i in range(z.size):
        total += p["layer"].weight[i] * z[i] ** 2 + p["layer"].bias
    return Layer(total * p["gains"][1] if mode == "scaled" else total, z.size), None


def mixed_in(p, z):
    return (p["layer"].weight * z**2 + p["layer"].bias).sum() * p["gains"][1]


@njit
def noisy(x):
    return x[0] * np.random.random()


GAIN = [2.0]


@njit
def fetching(x):
    with objmode(gain="float64"):
        gain = GAIN[0]
    return gain * x**3


@njit
def checked_root(x):
    if x < 0:
        raise ValueError("negative input")
    return math.sqrt(x)
