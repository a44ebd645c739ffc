"""Logarithms and differences of gamma functions, in forms that do not cancel. None of these needs SciPy."""

import math
from typing import Any

import numpy as np

from ..routes import jit

_FAR = 12.0
"""From here on, seven terms of Stirling's series give every digit."""
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


@jit
def trigamma(x: Any) -> Any:
    """By reflection to the right half-plane, twelve steps of the recurrence, and Stirling's series."""
    z = 1 - x if x.real < 0.5 else x
    inverse = np.reciprocal(z + _FAR)
    series = 0.0
    for bernoulli in _BERNOULLI[::-1]:
        series = (series + bernoulli) * inverse * inverse
    total = inverse * (1 + inverse / 2 + series)
    for step in range(int(_FAR)):
        total += np.square(np.reciprocal(z + step))
    if not x.real < 0.5:
        return total
    if abs(x.imag) > 100:  # the sine would overflow
        return -total
    return np.square(math.pi * np.reciprocal(np.sin(math.pi * (x - np.rint(x.real))))) - total


@jit
def log_minus_digamma(x: float) -> float:
    """log(x) - psi(x), for x > 0."""
    far, total = x, 0.0
    while far < _FAR:
        far, total = far + 1, total + 1 / far
    inverse = 1 / far
    power = 1.0
    for k in range(len(_BERNOULLI)):
        power *= inverse * inverse
        total += _BERNOULLI[k] / (2 * k + 2) * power
    return total + inverse / 2 + (math.log(x) - math.log(far) if x < _FAR else 0.0)


@jit
def digamma_step(x: float, step: float) -> float:
    """psi(x + step) - psi(x), where both are positive. The step is a factor of every term."""
    end = x + step
    total = 0.0
    while min(x, end) < _FAR:
        total += step / max(x, end) / min(x, end)
        x, end = x + 1, end + 1
    here, there = 1 / x, 1 / end
    drop = step * there * here
    power, power_drop, series = 1.0, 0.0, 0.0  # there**2k, and here**2k less that
    for k in range(len(_BERNOULLI)):
        power_drop = power_drop * here * here + power * drop * (here + there)
        power *= there * there
        series += _BERNOULLI[k] / (2 * k + 2) * power_drop
    return total + (math.log1p(step * here) if step > -x / 2 else math.log(end * here)) + drop / 2 + series


@jit
def stirling_remainder(x: float) -> float:
    """lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2."""
    if x < _FAR:
        return math.lgamma(x) - (x - 0.5) * math.log(x) + x - math.log(2 * math.pi) / 2
    power = 1 / x
    total = 0.0
    for k in range(len(_BERNOULLI)):
        total += _BERNOULLI[k] / ((2 * k + 1) * (2 * k + 2)) * power
        power = power / x / x
    return total


@jit
def deviance(count: float, mean: float, excess: float) -> float:
    """count log(count / mean) + excess, where the excess is mean - count."""
    if not abs(excess) < 0.3 * count:
        ratio = mean / count
        return excess - count * (math.log(ratio) if 1e-300 < ratio < 1e300 else math.log(mean) - math.log(count))
    ratio = excess / (mean + count)
    series = 0.0
    for k in range(23, 1, -2):
        series = (series + 1 / k) * ratio * ratio
    return ratio * (excess - 2 * count * series)
