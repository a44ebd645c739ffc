"""What every generated program imports. `stand_ins` has the oracle's version of each name."""

import cmath as cmath
import functools
import math
from collections import namedtuple

import numba
import numpy as np
from numba import float64
from numba import prange as prange
from numba.experimental import jitclass
from numba.typed import List as List

from irad import defjvp, defvjp, stop_gradient
from irad import grad_jit as grad_jit

njit = functools.partial(numba.njit, no_cfunc_wrapper=True)  # which nothing here calls, and takes time to compile
Pair = namedtuple("Pair", "first second")


class Stop(Exception):
    pass


class PlainBox:
    def __init__(self, value, items):
        self.value, self.items = value, items

    def stir(self, place):
        self.value, self.items[place] = self.items[place] * self.value, self.value


Box = jitclass([("value", float64), ("items", float64[:])])(PlainBox)


def records(u, v):
    return np.array([(p, 7, q) for p, q in zip(u, v, strict=True)], [("u", "f8"), ("n", "i8"), ("v", "f8")])


@njit
def restart_draws():
    np.random.seed(0)


@njit
def next_draw():
    return np.random.random()


# The bodies stop the derivative, so a rule that is passed over shows as a zero.


@njit
def ruled_scalar(t, u):
    return stop_gradient(math.sin(t) * u)


defvjp(ruled_scalar)(lambda t, u, result, cotangent: (cotangent * math.cos(t) * u, cotangent * math.sin(t)))
defjvp(ruled_scalar)(lambda t, u, result, dt, du: math.cos(t) * u * dt + math.sin(t) * du)


@njit
def ruled_vector(p, t):
    return stop_gradient(1.0 * t * p * p)


defvjp(ruled_vector)(lambda p, t, result, cotangent: (2.0 * t * p * cotangent, (cotangent * p * p).sum()))
defjvp(ruled_vector)(lambda p, t, result, dp, dt: 2.0 * t * p * dp + dt * p * p)


@njit
def ruled_scale(p, t):
    for i in range(p.size):
        p[i] = stop_gradient(p[i] * t)


@njit
def ruled_add(p, q, t):
    for i in range(p.size):
        p[i] = stop_gradient(p[i] + t * q[i])


defvjp(ruled_add, out="p")(lambda p, q, t, result, cotangent: (cotangent, t * cotangent, (cotangent * q).sum()))
defjvp(ruled_add, out="p")(lambda p, q, t, result, dp, dq, dt: dp + t * dq + dt * q)
defvjp(ruled_scale, out="p")(lambda p, t, result, cotangent: (cotangent * t, (cotangent * p).sum()))
defjvp(ruled_scale, out="p")(lambda p, t, result, dp, dt: dp * t + p * dt)
