"""The names that a program uses, for dual numbers and object arrays of them. All are written from their definitions."""

import functools
import itertools
from functools import partial
from types import SimpleNamespace

import numpy as np

from . import dual, prelude
from .complex_dual import CMATH, Complex
from .dual import lift
from .program import Unsuitable

SMOOTH = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "gamma", "lgamma"),
)
MATH = SimpleNamespace(
    **{name: dual.smooth(name) for name in SMOOTH},
    sqrt=dual.sqrt,
    hypot=dual.hypot,
    floor=dual.floor,
    copysign=dual.copysign,
    fabs=abs,
    pow=pow,
)
MAX, MIN = partial(dual.extremum, max), partial(dual.extremum, min)


def _where_positive(function):
    """Elsewhere the value is None, which `np.where` has to drop."""
    return np.frompyfunc(lambda x: function(x) if lift(x) > 0.0 else None, 1, 1)


def _argsort(items):
    order = sorted(range(len(items)), key=lambda i: lift(items[i]))
    if any(lift(items[i]) == items[j] for i, j in itertools.pairwise(order)):
        raise Unsuitable("the order of ties is not specified")
    return order


def _median(items):
    ordered = items[_argsort(items)]
    return 0.5 * (ordered[len(items) // 2] + ordered[(len(items) - 1) // 2])


def _determinant(a):
    minors = ((-1) ** j * a[0, j] * _determinant(np.delete(a[1:], j, 1)) for j in range(len(a)))
    return sum(minors) if len(a) else 1.0


def _inverse(a):
    def cofactor(i, j):
        return (-1) ** (i + j) * _determinant(np.delete(np.delete(a, i, 0), j, 1))

    return np.array([[cofactor(j, i) for j in range(len(a))] for i in range(len(a))]) / _determinant(a)


def _cholesky(a):
    lower = np.full(a.shape, 0.0, dtype=object)
    for i, j in zip(*np.tril_indices(len(a)), strict=True):
        rest = a[i, j] - sum(lower[i, :j] * lower[j, :j])
        lower[i, j] = dual.sqrt(rest) if i == j else rest / lower[j, j]
    return lower


def _eigenvalues(a):
    """Of a symmetric 2 by 2 matrix, from its lower triangle."""
    middle, spread = 0.5 * (a[0, 0] + a[1, 1]), dual.hypot(0.5 * (a[0, 0] - a[1, 1]), a[1, 0])
    if spread.value < 0.05:
        raise Unsuitable("two eigenvalues are close")
    return np.array([middle - spread, middle + spread])


def _norm(items):
    return functools.reduce(dual.hypot, items)


def _scale(p, t):
    p *= t


def _add(p, q, t):
    for i in range(p.size):
        p[i] = p[i] + t * q[i]


NUMPY = SimpleNamespace(
    **{
        name: getattr(np, name)
        for name in (
            *("append", "concatenate", "convolve", "cumprod", "cumsum", "diff", "dot", "flip", "multiply"),
            *("outer", "prod", "repeat", "roll", "stack", "trace", "where"),
        )
    },
    **{name: np.frompyfunc(getattr(MATH, name), 1, 1) for name in ("sin", "cos", "tanh", "exp")},
    sqrt=_where_positive(MATH.sqrt),
    log=_where_positive(MATH.log),
    zeros=lambda shape, dtype=None: np.full(shape, 0.0, dtype=object),
    empty=partial(np.empty, dtype=object),
    full=partial(np.full, dtype=object),
    array=partial(np.array, dtype=object),
    eye=lambda n: np.eye(n).astype(object),
    linspace=lambda first, last, n: np.array([first + (last - first) * (i / (n - 1)) for i in range(n)], object),
    int64=int,
    float32=lift,
    sum=sum,
    abs=abs,
    mean=lambda items: sum(items) / len(items),
    var=lambda items: NUMPY.mean((items - NUMPY.mean(items)) ** 2),
    median=_median,
    argsort=_argsort,
    sort=lambda items: items[_argsort(items)],
    clip=lambda items, low, high: NUMPY.minimum(NUMPY.maximum(items, low), high),
    max=partial(dual.array_extremum, max),
    min=partial(dual.array_extremum, min),
    maximum=np.frompyfunc(MAX, 2, 1),
    minimum=np.frompyfunc(MIN, 2, 1),
    linalg=SimpleNamespace(
        det=_determinant,
        inv=_inverse,
        solve=lambda a, b: _inverse(a) @ b,
        cholesky=_cholesky,
        eigvalsh=_eigenvalues,
        norm=_norm,
    ),
)


def namespace():
    """Fresh, since it holds the state of the draws. Numba's generator gives the same numbers as NumPy's old one."""
    state = np.random.RandomState(0)
    draws = SimpleNamespace(random=state.random, normal=lambda mean, spread: mean + spread * state.normal())
    return {
        "math": MATH,
        "cmath": CMATH,
        "np": SimpleNamespace(**vars(NUMPY), random=draws),
        "max": MAX,
        "min": MIN,
        "complex": Complex,
        "njit": lambda function=None, **options: function or (lambda function: function),
        "prange": range,
        "List": list,
        "Pair": prelude.Pair,
        "Box": prelude.PlainBox,
        "Stop": prelude.Stop,
        "Exception": prelude.Stop,  # or a program would catch `Unsuitable`
        "ruled_scalar": lambda t, u: MATH.sin(t) * u,
        "ruled_vector": lambda p, t: p * p * t,
        "ruled_scale": _scale,
        "ruled_add": _add,
    }
