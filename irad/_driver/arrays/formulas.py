"""Functions that are written in C, and that a short formula in simpler ones describes."""

import cmath
import math
from typing import Any

import numpy as np

from .equivalents import constant, formula_for, varies
from .ufuncs import RULES, by_formula

_CLIP = (np._core if hasattr(np, "_core") else np.core).umath.clip

_UFUNCS: dict[Any, Any] = {
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / math.pi)),
    np.logaddexp: lambda x, y: np.maximum(x, y) + np.log1p(np.exp(-abs(x - y))),
    np.logaddexp2: lambda x, y: np.maximum(x, y) + np.log1p(np.exp2(-abs(x - y))) / math.log(2),
    np.ldexp: lambda x, n: x * np.ldexp(1.0, n),
    np.frexp: lambda x: (x * np.ldexp(1.0, -np.frexp(constant(x))[1]), None),
    np.modf: lambda x: (x - np.trunc(x), np.trunc(x)),
    np.divmod: lambda x, y: (x // y, x % y),
    np.heaviside: lambda x, at_zero: np.where(constant(x) == 0, at_zero, constant(x) > 0),
    _CLIP: lambda x, low, high: np.minimum(np.maximum(x, low), high),
}
_RECENT_UFUNCS = {
    "vecdot": lambda a, b: np.sum(np.conj(a) * b, -1),
    "matvec": lambda a, x: (a @ x[..., None])[..., 0],
    "vecmat": lambda x, a: (np.conj(x)[..., None, :] @ a)[..., 0, :],
}
_UFUNCS |= {getattr(np, name): formula for name, formula in _RECENT_UFUNCS.items() if hasattr(np, name)}
RULES.update({ufunc: by_formula(ufunc.__name__, formula) for ufunc, formula in _UFUNCS.items()})

formula_for(complex)(lambda real, imag=0.0: real + 1j * imag)
formula_for(math.log, cmath.log)(lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base))
formula_for(math.hypot)(lambda *sides: np.hypot.reduce(np.abs(sides)))
formula_for(math.dist)(lambda p, q: np.hypot.reduce(np.abs(np.subtract(p, q))))
formula_for(cmath.phase)(lambda z: np.angle(z))
formula_for(cmath.polar)(lambda z: (abs(z), np.angle(z)))
formula_for(cmath.rect)(lambda radius, angle: radius * np.exp(1j * angle))
formula_for(np.vdot)(lambda a, b: np.dot(np.conj(np.ravel(a)), np.ravel(b)))
formula_for(np.inner)(lambda a, b: np.tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else np.multiply(a, b))
formula_for(methods="trace")(lambda a, offset=0, axis1=0, axis2=1, dtype=None: a.diagonal(offset, axis1, axis2).sum(-1))


@formula_for(np.arange, takes_result=True)
def _arange(result: Any, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    return (0 if stop is None else start) + step * np.arange(len(result))


@formula_for(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: None = None) -> Any:
    """At a knot, the slope is the mean of the two sides."""
    x, xp, fp = np.asarray(x), np.asarray(xp), np.asarray(fp)
    if period is not None:
        order = np.argsort(xp % period)
        x, xp, fp = x % period, (xp % period)[order], fp[order]
        xp, fp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])
    sides = []
    for side in ("left", "right"):
        position = np.searchsorted(xp, x, side)
        low, high = np.maximum(position - 1, 0), np.minimum(position, len(xp) - 1)
        share = np.where(low == high, 0, (x - xp[low]) / (xp[high] - xp[low]))
        sides.append(fp[low] + share * (fp[high] - fp[low]))
    inside = (sides[0] + sides[1]) / 2
    inside = inside if left is None else np.where(constant(x) < constant(xp[0]), left, inside)
    return inside if right is None else np.where(constant(x) > constant(xp[-1]), right, inside)


def _draws(names: str) -> str:
    return "numpy.random:" + " ".join(
        f"{kind}.{name}" for kind in ("Generator", "RandomState") for name in names.split()
    )


@formula_for(_draws("normal laplace logistic gumbel"), takes_result=True)
def _located(result: Any, generator: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    """Draws move with their parameters, while the random bits stay fixed."""
    return np.add(loc, np.multiply(scale, (result - constant(loc)) / constant(scale)))


@formula_for(_draws("uniform"), takes_result=True)
def _uniform(result: Any, generator: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return _located(result, generator, low, np.subtract(high, low))


@formula_for(_draws("lognormal"), takes_result=True)
def _lognormal(result: Any, generator: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_located(np.log(result), generator, mean, sigma))


@formula_for(_draws("exponential rayleigh"), takes_result=True)
def _scaled(result: Any, generator: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _located(result, generator, 0.0, scale)


@formula_for(_draws("gamma"), takes_result=True)
def _gamma(result: Any, generator: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return None if varies(shape) else _scaled(result, generator, scale)


@formula_for(_draws("multivariate_normal"), takes_result=True)
def _correlated(result: Any, generator: Any, mean: Any, cov: Any, *options: Any, **keywords: Any) -> Any:
    return None if varies(cov) else _located(result, generator, mean)
