"""Densities, by their logarithms where a slope multiplies them by something large. None of these needs SciPy."""

import math

from ..routes import jit
from .gamma_ratios import deviance, stirling_remainder

_LOG_2PI = math.log(2 * math.pi)


@jit
def times_exp(factor: float, exponent: float) -> float:
    """factor exp(exponent), also where the exponential alone is out of range."""
    half = math.exp(exponent / 2)
    return factor * half * half


@jit
def log_gamma_density(a: float, x: float) -> float:
    """For 0 < x < inf. With a large shape the plain formula is a difference of large terms."""
    if a < 12:
        return (a - 1) * math.log(x) - x - math.lgamma(a)
    return float((math.log(a) - _LOG_2PI) / 2 - math.log(x) - deviance(a, x, x - a) - stirling_remainder(a))


@jit
def gamma_density(a: float, x: float) -> float:
    if x == 0:  # where the logarithm would lose the slope
        return float(x ** (a - 1) * math.exp(-x - math.lgamma(a)))
    return 0.0 if x == math.inf else math.exp(log_gamma_density(a, x))


@jit
def log_beta_density(a: float, b: float, x: float, y: float) -> float:
    """For 0 < x < 1 and y = 1 - x, of which the smaller has all its digits."""
    total, excess = a + b, b * x - a * y
    spread = (math.log(a) + math.log(b) - math.log(total) - _LOG_2PI) / 2 - math.log(x) - math.log(y)
    remainder = stirling_remainder(total) - stirling_remainder(a) - stirling_remainder(b)
    return float(spread + remainder - deviance(a, total * x, excess) - deviance(b, total * y, -excess))


@jit
def beta_density(a: float, b: float, x: float, y: float) -> float:
    if x == 0 or y == 0:
        return float(x ** (a - 1) * y ** (b - 1) * math.exp(math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)))
    return math.exp(log_beta_density(a, b, x, y))


@jit
def log_student_density(df: float, t: float) -> float:
    if df == math.inf:
        return -(t * t + _LOG_2PI) / 2
    half = df / 2
    peak = half * math.log1p(1 / df) - 0.5 + stirling_remainder(half + 0.5) - stirling_remainder(half)
    spread = math.log1p(t * t / df) if t * t / df < 1e300 else 2 * math.log(abs(t)) - math.log(df)
    return float(peak - _LOG_2PI / 2 - (half + 0.5) * spread)


@jit
def noncentral_density(x: float, df: float, nc: float) -> float:
    """That of chi-square: a Poisson mixture of central ones, summed outwards from its largest term."""
    shape, product = df / 2, x * nc / 4
    if not (0 <= product < 1e24 and shape > 0):  # SciPy's own sum gives up before this one would take too long
        return 0.0 if abs(math.sqrt(x) - math.sqrt(nc + df)) > 50 else math.nan
    peak = float(math.floor(2 * product / (shape + math.sqrt(shape * shape + 4 * product))))
    total, term, j = 1.0, 1.0, peak
    while term > 1e-18 * total or j < peak + 4:  # terms that vanish with x or nc still have derivatives
        term *= product / ((j + 1) * (j + shape))
        total, j = total + term, j + 1
    term, j = 1.0, peak
    while term > 1e-18 * total and j > 0:
        term *= j * (j - 1 + shape) / product
        total, j = total + term, j - 1
    weight = gamma_density(peak + 1, nc / 2) if peak else math.exp(-nc / 2)
    return float(total * weight * gamma_density(shape + peak, x / 2) / 2)
