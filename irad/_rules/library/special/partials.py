"""The partial derivatives of SciPy's special functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..routes import is_traced, jit, proxy, weigh
from .bessel import ive_slope, kve_slope
from .cython_special import function
from .densities import times_exp
from .distribution_partials import DISTRIBUTIONS
from .gamma_ratios import digamma_step, trigamma

elliprd, erf, erfcx, expit, expn = map(function, ("elliprd", "erf", "erfcx", "expit", "expn"))
gamma, psi, rgamma, wofz, hankel1, hankel2 = map(function, ("gamma", "psi", "rgamma", "wofz", "hankel1", "hankel2"))
hyp0f1, hyp1f1, hyp2f1, hyperu = map(function, ("hyp0f1", "hyp1f1", "hyp2f1", "hyperu"))
j1, y1, i0e, i1, k0, k1 = map(function, ("j1", "y1", "i0e", "i1", "k0", "k1"))
jv, yv, iv, kv = map(function, ("jv", "yv", "iv", "kv"))

ROOT_PI = math.sqrt(math.pi)
ROOT_2 = math.sqrt(2)
ROOT_2PI = math.sqrt(2 * math.pi)


@jit
def _share(x: Any, y: Any) -> Any:
    """x / y, which is zero for x = 0 whatever y is."""
    quotient = np.divide(x, y)
    return quotient if x != 0 else proxy(type(quotient)(0), quotient)


@jit
def _log_quotient(x: float, y: float) -> Any:
    return np.log(x / y) if 1e-300 < x / y < 1e300 else np.log(x) - np.log(y)


@jit
def _reciprocal_gamma_slope(r: Any, x: Any) -> Any:
    """By reflection on the left, where psi has poles at the function's zeros."""
    if x.real > 0.5:
        return -r * psi(x)
    return gamma(1 - x) * np.cos(math.pi * x) - r * psi(1 - x)


@jit
def _is_pole(x: float) -> bool:
    return bool(x <= 0 and x == np.rint(x))


@jit
def _sin_pi(x: float) -> Any:
    nearest = np.rint(x)
    return np.sin(math.pi * (x - nearest)) * (-1.0 if nearest % 2 else 1.0)


@jit
def _psi_step(x: float, step: float) -> Any:
    """psi(x + step) - psi(x), which cancels where the step is small."""
    if x > 0 and x + step > 0:
        return digamma_step(x, step)
    if not (x <= 0 and x + step <= 0):
        return psi(x + step) - psi(x)
    return digamma_step(1 - x, -step) + math.pi * _share(_sin_pi(step), _sin_pi(x) * _sin_pi(x + step))


@jit
def _ratio_slope(r: float, x: float, step: float, other: float, factor: float) -> Any:
    """That of r = gamma(x + step) / gamma(x) * gamma(factor) / gamma(other) along x, also at its zeros."""
    if _is_pole(x) and not _is_pole(x + step):
        rest = gamma(x + step) * gamma(factor) * rgamma(other)
        return rest * _reciprocal_gamma_slope(rgamma(x), x) + r * psi(x + step)
    return r * _psi_step(x, step)


@jit
def _beta_slope(r: float, a: float, b: float) -> Any:
    return _ratio_slope(r, a + b, -b, 1.0, b) if _is_pole(a + b) else -r * _psi_step(a, b)


@jit
def _binomial_slope(r: float, n: float, k: float) -> Any:
    """Along k, which moves both divisors."""
    for pole, other, sign in ((k + 1, n - k + 1, 1.0), (n - k + 1, k + 1, -1.0)):
        if _is_pole(pole):
            return sign * (gamma(n + 1) * rgamma(other) * _reciprocal_gamma_slope(rgamma(pole), pole) + r * psi(other))
    return r * _psi_step(k + 1, n - 2 * k)


@jit
def _faddeeva_slopes(z: complex) -> tuple[complex, complex]:
    """w' and w''. Far from 0 their closed forms cancel, so the asymptotic series is differentiated instead."""
    if not abs(z) > 8:
        w = wofz(z)
        first = 2j / ROOT_PI - 2 * z * w
        return first, -2 * (w + z * first)
    first = 0j
    second = 0j
    term = 1j / ROOT_PI / z
    for k in range(1, 50, 2):
        first = first - k * term / z
        second = second + k * (k + 1) * term / z / z
        term = term * k / 2 / z / z
    if z.imag < 1e-8 and abs(z.real) - abs(z.imag) < 30:
        gaussian = np.exp(-z * z) * (2 if z.imag < 0 else 1)
        first = first - 2 * z * gaussian
        second = second + (4 * z * z - 2) * gaussian
    return first, second


@jit
def _gaussian(x: Any) -> Any:
    """x exp(-x**2), which vanishes at infinity."""
    return x * np.exp(-x * x) if abs(x.real) - abs(x.imag) < 30 else type(x)(0)


@jit
def _voigt_slopes(x: float, sigma: float, width: float) -> tuple[float, float, float]:
    """The profile solves the heat equation, so its slope along sigma is sigma times its curvature."""
    if sigma <= 1e-4 * math.hypot(x, width):  # a Lorentzian, slightly blurred
        inverse = np.reciprocal(complex(x, width))
        blur = np.square(sigma * inverse)
        first = -1j / math.pi * inverse * (1 + blur * (3 + 15 * blur)) * inverse
        second = 2j / math.pi * (sigma * inverse) * inverse * (1 + blur * (6 + 45 * blur)) * inverse
        return first.real, second.real, -first.imag
    first, second = _faddeeva_slopes(complex(x, width) / (sigma * ROOT_2))
    scale = 1 / (2 * sigma * ROOT_PI)
    return scale * first.real / sigma, scale * second.real / ROOT_2 / sigma, -scale * first.imag / sigma


@jit
def _log_ndtr_slope(r: Any, x: Any) -> Any:
    if x.real > abs(x.imag):  # erfcx would overflow
        return np.exp(-x * x / 2 - r) / ROOT_2PI
    return 2 / ROOT_2PI * np.reciprocal(erfcx(-x / ROOT_2))


@jit
def _exprel_slope(r: float, x: float) -> Any:
    if abs(x) < 1:
        return hyp1f1(2.0, 3.0, x) / 2
    return r - (r - 1) / x if x > 0 else (np.exp(x) - r) / x


@jit
def _exp_over(x: Any) -> Any:
    """exp(x) / x, also where exp(x) overflows."""
    half = np.exp(x / 2)
    return np.divide(half, x) * half


Partial = Callable[..., Any] | None

# One partial derivative per argument, from the result `r` and the arguments. None stands for one that is not known.
# These hold for complex arguments too, where SciPy takes them.
HOLOMORPHIC: dict[str, tuple[Partial, ...]] = {
    "erf": (lambda r, x: 2 / ROOT_PI * np.exp(-x * x),),
    "erfc": (lambda r, x: -2 / ROOT_PI * np.exp(-x * x),),
    "erfi": (lambda r, x: 2 / ROOT_PI * np.exp(x * x),),
    "erfcx": (lambda r, x: 1j * _faddeeva_slopes(1j * x)[0],),
    "wofz": (lambda r, z: _faddeeva_slopes(z)[0],),
    "dawsn": (lambda r, x: ROOT_PI / 2j * (_faddeeva_slopes(x + 0j)[0] + 2 * _gaussian(x)),),
    "ndtr": (lambda r, x: np.exp(-x * x / 2) / ROOT_2PI,),
    "log_ndtr": (lambda r, x: _log_ndtr_slope(r, x),),
    "gamma": (lambda r, x: r * psi(x),),
    "rgamma": (lambda r, x: _reciprocal_gamma_slope(r, x),),
    "loggamma": (lambda r, x: psi(x),),
    "psi": (lambda r, x: trigamma(x),),
    "expm1": (lambda r, x: np.exp(x),),
    "log1p": (lambda r, x: np.reciprocal(1 + x),),
    "xlogy": (lambda r, x, y: np.log(y), lambda r, x, y: _share(x, y)),
    "xlog1py": (lambda r, x, y: np.log1p(y), lambda r, x, y: _share(x, 1 + y)),
    "exp1": (lambda r, x: _exp_over(-x),),
    "expi": (lambda r, x: _exp_over(x),),
    "spence": (lambda r, x: np.log(x) / (1 - x) if abs(1 - x) > 0.1 else -hyp2f1(1.0, 1.0, 2.0, 1 - x),),
    "wrightomega": (lambda r, x: np.divide(r, 1 + r) if abs(r) < 2 else 1 / (1 + 1 / r),),
    "jv": (None, lambda r, v, x: (jv(v - 1, x) - jv(v + 1, x)) / 2),
    "yv": (None, lambda r, v, x: (yv(v - 1, x) - yv(v + 1, x)) / 2),
    "iv": (None, lambda r, v, x: (iv(v - 1, x) + iv(v + 1, x)) / 2),
    "kv": (None, lambda r, v, x: -(kv(v - 1, x) + kv(v + 1, x)) / 2),
    "kve": (None, lambda r, v, x: kve_slope(r, v, x)),
    "hankel1": (None, lambda r, v, z: (hankel1(v - 1, z) - hankel1(v + 1, z)) / 2),
    "hankel2": (None, lambda r, v, z: (hankel2(v - 1, z) - hankel2(v + 1, z)) / 2),
    "hyp0f1": (None, lambda r, b, x: hyp0f1(b + 1, x) / b),
    "hyp1f1": (None, None, lambda r, a, b, x: weigh(a / b, hyp1f1(a + 1, b + 1, x))),
    "hyp2f1": (None, None, None, lambda r, a, b, c, x: weigh(a * b / c, hyp2f1(a + 1, b + 1, c + 1, x))),
}

PARTIALS: dict[str, tuple[Partial, ...]] = {
    **HOLOMORPHIC,
    **DISTRIBUTIONS,
    "erfinv": (lambda r, x: ROOT_PI / 2 * np.exp(r * r),),
    "erfcinv": (lambda r, x: -ROOT_PI / 2 * np.exp(r * r),),
    "ndtri": (lambda r, p: ROOT_2PI * np.exp(r * r / 2),),
    "ndtri_exp": (lambda r, x: 1 / _log_ndtr_slope(x, r),),
    "owens_t": (
        lambda r, h, a: -np.exp(-h * h / 2) / ROOT_2PI * erf(a * h / ROOT_2) / 2,
        lambda r, h, a: np.exp(-(h * h + np.square(h * a)) / 2) / (2 * math.pi * (1 + a * a)),
    ),
    "voigt_profile": (
        lambda r, x, sigma, width: _voigt_slopes(x, sigma, width)[0],
        lambda r, x, sigma, width: _voigt_slopes(x, sigma, width)[1],
        lambda r, x, sigma, width: _voigt_slopes(x, sigma, width)[2],
    ),
    "gammaln": (lambda r, x: psi(x),),
    "gammasgn": (lambda r, x: 0.0,),
    "beta": (lambda r, a, b: _beta_slope(r, a, b), lambda r, a, b: _beta_slope(r, b, a)),
    "betaln": (lambda r, a, b: -_psi_step(a, b), lambda r, a, b: -_psi_step(b, a)),
    "poch": (lambda r, x, m: _ratio_slope(r, x, m, 1.0, 1.0), lambda r, x, m: r * psi(x + m)),
    "binom": (lambda r, n, k: _ratio_slope(r, n - k + 1, k, k + 1, 1.0), lambda r, n, k: _binomial_slope(r, n, k)),
    "expit": (lambda r, x: r * expit(-x),),
    "log_expit": (lambda r, x: expit(-x),),
    "logit": (lambda r, p: 1 / (p * (1 - p)),),
    "entr": (lambda r, x: -1 - np.log(x),),
    "rel_entr": (lambda r, x, y: 1 + _log_quotient(x, y), lambda r, x, y: _share(-x, y)),
    "exp2": (lambda r, x: r * math.log(2),),
    "exp10": (lambda r, x: r * math.log(10),),
    "exprel": (lambda r, x: _exprel_slope(r, x),),
    "cbrt": (lambda r, x: 1 / (3 * r * r),),
    "expn": (None, lambda r, n, x: -expn(np.trunc(n) - 1.0, x) if n >= 1 else -r * (1 + 1 / x)),
    # elliprd keeps more digits near m = 1, but has no derivative here.
    "ellipk": (lambda r, m: math.pi / 8 * hyp2f1(1.5, 1.5, 2.0, m) if is_traced() else elliprd(0.0, 1.0, 1 - m) / 6,),
    "ellipe": (lambda r, m: -math.pi / 8 * hyp2f1(0.5, 1.5, 2.0, m) if is_traced() else -elliprd(0.0, 1 - m, 1.0) / 6,),
    "hyperu": (None, None, lambda r, a, b, x: -a * hyperu(a + 1, b + 1, x)),
    # Far out, j1 and y1 round their phase.
    "j0": (lambda r, x: -j1(x) if abs(x) < 1e4 else -jv(1.0, x),),
    "y0": (lambda r, x: -y1(x) if x < 1e4 else -yv(1.0, x),),
    "i0": (lambda r, x: i1(x),),
    "k0": (lambda r, x: -k1(x),),
    "j1": (lambda r, x: (jv(0.0, x) - jv(2.0, x)) / 2,),
    "y1": (lambda r, x: yv(0.0, x) - r / x if x else -r,),
    "i1": (lambda r, x: (iv(0.0, x) + iv(2.0, x)) / 2 if abs(x) < 1 else times_exp(i0e(x), abs(x)) - r / x,),
    "k1": (lambda r, x: -k0(x) - r / x if x else -r,),
    "i0e": (lambda r, x: ive_slope(r, 0.0, x),),
    "k0e": (lambda r, x: kve_slope(r, 0.0, x),),
    "i1e": (lambda r, x: ive_slope(r, 1.0, x),),
    "k1e": (lambda r, x: kve_slope(r, 1.0, x),),
    "ive": (None, lambda r, v, x: ive_slope(r, v, x)),
    "yn": (None, lambda r, n, x: (yv(np.trunc(n) - 1.0, x) - yv(np.trunc(n) + 1.0, x)) / 2),
    "kn": (None, lambda r, n, x: -(kv(np.trunc(n) - 1.0, x) + kv(np.trunc(n) + 1.0, x)) / 2),
}
