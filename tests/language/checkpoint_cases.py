"""Loops of many kinds for tape_limit. Each takes an array `x` that it may write, a float and a number of steps."""

import math
import random

import numpy as np
from numba import float64, njit, prange
from numba.experimental import jitclass
from numba.typed import List

import irad


@njit
def swapped_buffers(x, k, steps):
    u, v = x.copy(), x.copy()
    for t in range(steps):
        for i in range(1, x.size - 1):
            v[i] = u[i] + k * (1 + u[i] ** 2) * (u[i - 1] - 2 * u[i] + u[i + 1]) + 1e-4 * math.sin(t * k)
        u, v = v, u
    return (u * u).sum()


@njit
def fresh_arrays_from_an_argument(x, k, steps):
    u = x
    for _ in range(steps):
        flux = np.sin(u) * u
        u = u + k * (flux[::-1] - flux)
    return np.sum(u**3)


@njit
def arguments_in_place_with_draws(x, k, steps):
    total = 0.0
    for t in range(steps):
        for i in range(x.size):
            x[i] += k * (math.cos(x[i] * x[i - 1]) * np.random.normal() - x[i] * random.random())
        total += x[t % x.size] ** 2
    x *= 2
    return total + x.sum() * np.random.random()


@njit
def until_done(x, k, steps):
    u, time = x.copy(), 0.0
    while True:
        dt = k / (1 + np.abs(u).max())
        for i in range(u.size):
            u[i] += dt * math.sin(u[i - 1] * time) / 8
        time += dt
        if time > steps * k / 3:
            break
    return u.sum() * time


@njit
def scalar_recurrence(x, k, steps):
    a, b = x[0], x[1]
    for t in range(40 * steps):
        a, b = a + k * b / 40, b - k * math.sin(a) / 40 + (1e-3 * a if t % 7 == 0 else 0.0)
    return a * b


@njit
def shots_of_long_runs(x, k, steps):
    total = 0.0
    for shot in range(x.size // 8):
        speed, u = x * (1 + shot / 9), np.ones(x.size)
        for _ in range(steps):
            for i in range(u.size):
                u[i] += k * math.sin(speed[i] * u[i - 1]) / 4
        speed[:] = 0
        total += u.sum() + speed[0]
    return total


@njit
def two_phases_and_a_history(x, k, steps):
    u, gain, history = x.copy(), np.cos(x), np.empty(steps)
    for t in range(steps):
        for i in range(u.size):
            u[i] += k * math.sin(gain[i] * u[i - 1]) / 4
        history[t] = u[0] * u[1]
    gain *= u / 9
    for _ in range(steps // 2):
        u = u - k * np.tanh(u * gain)
    return history.mean() + u @ u


@njit
def all_pairs(x, k, steps):
    q, v = x.copy(), np.zeros(x.size)
    for _ in range(steps):
        for i in range(q.size):
            for j in range(q.size):
                v[i] += k * (q[j] - q[i]) / (9 + (q[j] - q[i]) ** 2) / 50
        for i in range(q.size):
            q[i] += k * v[i]
    return (q * q).sum()


@njit
def softened(u):
    return np.tanh(u)


@irad.defvjp(softened)
def _(u, result, cotangent):
    return cotangent * (1 - result * result)


@njit
def rules_and_products(x, k, steps):
    weights, h = np.outer(x, np.cos(9 * x)) / x.size, x.copy()
    for _ in range(steps):
        h = (1 - k) * h + k * softened(weights @ h + x)
    return np.linalg.norm(h)


@njit
def growing_arrays(x, k, steps):
    u = x[:3].copy()
    for t in range(steps):
        u = np.append(u + k * np.sin(u[::-1]) / 9, u[0] * k) if t % 9 == 0 else u * (1 - k * u[-1] / 99)
    return (u * u).sum()


@njit
def lists_within_a_round(x, k, steps):
    u, rates = x.copy(), List([0.5, 0.25, k])
    for t in range(steps):
        slopes = [np.sin(u)]
        for stage in range(len(rates)):
            slopes.append(np.cos(u + rates[stage] * slopes[-1]))
        u = u + k * (slopes[1] - slopes[t % 4])
    return u.sum()


@jitclass([("u", float64[::1]), ("v", float64[::1]), ("time", float64)])
class Field:
    def __init__(self, u):
        self.u, self.v, self.time = u.copy(), u.copy(), 0.0

    def step(self, k):
        for i in range(self.u.size):
            self.v[i] = self.u[i] + k * math.sin(self.u[i - 1] * self.time)
        self.u, self.v = self.v, self.u
        self.time += k / 9


@njit
def an_object_that_swaps(x, k, steps):
    field = Field(x)
    for _ in range(steps):
        field.step(k)
    return field.u.sum() * field.time


@njit
def halves(u, k, low, high):
    if high - low == 1:
        u[low] += k * math.sin(u[low - 1]) / 4
        return np.full(1, u[low])
    return np.sin(halves(u, k, low, (low + high) // 2) + halves(u, k, (low + high) // 2, high))


@njit
def a_recursive_step(x, k, steps):
    u, total = x.copy(), np.zeros(1)
    for _ in range(steps):
        total = total / 2 + halves(u, k, 0, u.size)
    return total[0] + u.sum()


@njit
def legs(u, k, steps, depth):
    for _ in range(steps):
        for i in range(u.size):
            u[i] += k * math.sin(u[i - 1] * u[i]) / 9
    return u[0] * legs(u, k, steps, depth - 1) if depth else u.sum()


@njit
def loops_in_a_recursion(x, k, steps):
    return legs(x.copy(), k, steps, 2)


@njit(parallel=True)
def parallel_sweeps(x, k, steps):
    u, v, total = x.copy(), x.copy(), 0.0
    for _ in range(steps):
        energy = 0.0
        for i in prange(1, u.size - 1):
            near = np.sin(u[i - 1 : i + 2])
            v[i] = u[i] + k * (near[0] - 2 * near[1] + near[2])
            energy += v[i] ** 2
        total += math.log(energy)
        u, v = v, u
    return total


@njit(parallel=True)
def parallel_rows(x, k, steps):
    total = 0.0
    for row in prange(8 * steps):
        part = 0.0
        for i in range(x.size):
            part += math.erf(x[i] * k * row / steps) ** 3
        total += math.log(1 + part)
    return total


@njit(fastmath=True)
def branches_under_fastmath(x, k, steps):
    u, v = x.copy(), x * x
    for _ in range(steps):
        for i in range(u.size):
            u[i] += k * math.cos(v[i] * u[i - 1]) / 99
        if math.sin(99 * u.sum()) > 0:
            u, v = v, u
    return u @ v


@njit
def histories_on_the_side(x, k, steps):
    u, norms, peaks = x.copy(), [0.0], List([0.0])
    for t in range(steps):
        for i in range(u.size):
            u[i] += k * math.sin(u[i - 1] * u[i]) / 9
        norms.append(u.sum())
        if t % 400 == 0:
            peaks.append(u.max())
    return u.sum() * (len(norms) + int(norms[-1]) + len(peaks) + int(9 * peaks[-1]))


QUICK = [
    swapped_buffers,
    fresh_arrays_from_an_argument,
    arguments_in_place_with_draws,
    until_done,
    scalar_recurrence,
    shots_of_long_runs,
]
LONG = [
    histories_on_the_side,
    all_pairs,
    an_object_that_swaps,
    two_phases_and_a_history,
    rules_and_products,
    growing_arrays,
    lists_within_a_round,
    a_recursive_step,
    loops_in_a_recursion,
    parallel_sweeps,
    parallel_rows,
    branches_under_fastmath,
]
CASES = QUICK + LONG
