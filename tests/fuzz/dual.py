"""Dual numbers with a gradient and a Hessian, following irad's documented conventions at kinks and singular points."""

import contextvars
import functools
import math
import numbers
import operator

import mpmath
import numpy as np

from .program import Unsuitable

LIMIT = 500.0  # larger values or slopes would amplify rounding towards the tolerance
IS_SINGLE = contextvars.ContextVar("IS_SINGLE", default=False)


def _binary(method):
    """Lift the other operand, or leave the operation to it if it is an array or complex."""
    return lambda x, y: method(x, lift(y)) if isinstance(y, Dual | numbers.Real) else NotImplemented


def _comparison(test):
    return _binary(lambda x, y: test(gap(x.value, y.value), 0.0))


class Dual:
    __slots__ = ("bend", "tangent", "value")

    def __init__(self, value, tangent=0.0, bend=0.0):
        if not (abs(value) < LIMIT and np.abs(tangent).max() < LIMIT):
            raise Unsuitable("a value or a slope is too large")
        self.value, self.tangent, self.bend = float(value), tangent, bend

    __add__ = __radd__ = _binary(lambda x, y: chain(x.value + y.value, (1.0, x), (1.0, y)))
    __sub__ = _binary(lambda x, y: chain(x.value - y.value, (1.0, x), (-1.0, y)))
    __mul__ = __rmul__ = _binary(
        lambda x, y: chain(x.value * y.value, (y.value, x), (x.value, y), curvature=[[0, 1], [1, 0]])
    )
    __truediv__ = _binary(lambda x, y: quotient(x, y))
    __mod__ = _binary(lambda x, y: chain(x.value % y.value, (1.0, x), (-floor(x / y), y)))
    __pow__ = _binary(lambda x, y: power(x, y))
    __rsub__ = _binary(lambda x, y: y - x)
    __rtruediv__ = _binary(lambda x, y: y / x)
    __rpow__ = _binary(lambda x, y: y**x)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)

    def __neg__(self):
        return chain(-self.value, (-1.0, self))

    def __abs__(self):
        return chain(abs(self.value), (np.sign(gap(self.value, 0.0)), self))

    def __int__(self):
        gap(self.value, round(self.value))
        return int(self.value)


def lift(x):
    return x if isinstance(x, Dual) else Dual(x)


def gap(p, q):
    """p - q, for a decision. An exact tie is welcome, but one that rounding could tip has no right answer."""
    near, is_rounded = (1e-3, float(np.float32(p)) != p) if IS_SINGLE.get() else (1e-9, False)
    if abs(p - q) < near and (p != q or is_rounded):
        raise Unsuitable("a decision hangs on rounding")
    return p - q


def chain(value, *terms, curvature=()):
    """The chain rule over (slope, operand) pairs. A zero tangent stays zero under an infinite slope."""
    tangent = sum(slope * x.tangent for slope, x in terms if math.isfinite(slope) or np.any(x.tangent))
    bend = sum(slope * x.bend for slope, x in terms if math.isfinite(slope) or np.any(x.bend))
    for (_, x), row in zip(terms, curvature, strict=False):
        for (_, y), second in zip(terms, row, strict=True):
            if second and np.any(x.tangent) and np.any(y.tangent):
                bend = bend + second * np.outer(x.tangent, y.tangent)
    return Dual(value, tangent, bend)


def quotient(x, y):
    top, bottom = x.value, y.value
    curvature = [[0, -1 / bottom**2], [-1 / bottom**2, 2 * top / bottom**3]]
    return chain(top / bottom, (1 / bottom, x), (-top / bottom**2, y), curvature=curvature)


def power(x, y):
    base, exponent = x.value, y.value
    value = math.pow(base, exponent)
    if base == 0 and 0 < exponent < 1:
        return chain(value, (math.inf, x), curvature=[[math.nan]])
    by_base = exponent * math.pow(base, exponent - 1) if exponent else 0.0
    by_exponent = value * math.log(base) if base > 0 else 0.0 if base == 0 else math.nan
    twice = exponent * (exponent - 1)
    if twice:
        twice = twice * math.pow(base, exponent - 2) if base or exponent >= 2 else math.nan
    log = math.log(base) if base > 0 else math.nan
    mixed = math.pow(base, exponent - 1) * (1 + exponent * log) if base > 0 else math.nan
    return chain(value, (by_base, x), (by_exponent, y), curvature=[[twice, mixed], [mixed, value * log**2]])


def sqrt(x):
    x = lift(x)
    root = math.sqrt(x.value)
    return chain(root, (0.5 / root if root else math.inf, x), curvature=[[-0.25 / root**3 if root else math.nan]])


def hypot(x, y):
    x, y = lift(x), lift(y)
    length = gap(float(np.hypot(x.value, y.value)), 0.0)
    if not length:
        return Dual(0.0, bend=math.nan)
    across = np.array([y.value, -x.value]) / length**1.5
    return chain(length, (x.value / length, x), (y.value / length, y), curvature=np.outer(across, across))


def floor(x):
    value = lift(x).value
    gap(value, round(value))
    return math.floor(value)


def copysign(x, y):
    return abs(x) * math.copysign(1.0, gap(lift(y).value, 0.0))


def extremum(choose, x, y):
    """`choose` is max or min. A tie is split equally."""
    if isinstance(x, Dual) or isinstance(y, Dual):
        x, y = lift(x), lift(y)
        if x == y:
            return chain(x.value, (0.5, x), (0.5, y))
    return choose(x, y)


def array_extremum(choose, array):
    items = [lift(item) for item in array]
    best = choose(items)
    if any(item == best and np.any(item.tangent != best.tangent) for item in items):
        raise Unsuitable("the shares of a tie over an array are not specified")
    return best


def smooth(name):
    """`math.<name>` on duals. mpmath differentiates numerically at high precision: no rule is written here."""
    precise = {"exp2": lambda x: 2**x, "log2": lambda x: mpmath.log(x, 2), "lgamma": mpmath.loggamma}.get(name)
    precise = precise or getattr(mpmath, name)

    @functools.lru_cache(maxsize=1024)
    def slopes(*point):
        return [float(mpmath.diff(precise, point, orders)) for orders in np.eye(len(point), dtype=int).tolist()]

    @functools.lru_cache(maxsize=1024)
    def curvature(*point):
        units = np.eye(len(point), dtype=int)
        return [[float(mpmath.diff(precise, point, (first + second).tolist())) for second in units] for first in units]

    def function(*operands):
        operands = [lift(x) for x in operands]
        point = [x.value for x in operands]
        try:
            value = getattr(math, name)(*point)
        except ValueError:
            raise Unsuitable("an argument leaves its function's domain") from None
        if not any(np.any(x.tangent) or np.any(x.bend) for x in operands):
            return Dual(value)
        return chain(value, *zip(slopes(*point), operands, strict=True), curvature=curvature(*point))

    return function
