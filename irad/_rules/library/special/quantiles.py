"""How a quantile of the gamma, beta or t distribution moves with its shape, at a fixed probability.

This drift is the derivative of an inverse distribution function, and of a draw. Times minus the density, it is that of
the distribution function itself. Each comes from a series or a continued fraction that is differentiated term by term.
"""

import math

from ..routes import NoDerivativeError, jit
from .gamma_ratios import digamma_step, log_minus_digamma

_NEGLIGIBLE = 1e-17
_MOST_TERMS = 10_000_000

Dual = tuple[float, float]
"""A number and its slope along the shape."""
Fraction = tuple[Dual, Dual, Dual]
"""The state of Steed's method: the value so far, its last change, and the last ratio of denominators."""


@jit
def _begin(start: Dual, top: Dual, bottom: Dual) -> Fraction:
    """start + top / bottom."""
    ratio = 1 / bottom[0]
    dratio = -bottom[1] * ratio * ratio
    change, dchange = top[0] * ratio, top[1] * ratio + top[0] * dratio
    return (start[0] + change, start[1] + dchange), (change, dchange), (ratio, dratio)


@jit
def _extend(fraction: Fraction, top: Dual, bottom: Dual) -> Fraction:
    """Adds top / bottom to the last denominator."""
    (value, dvalue), (change, dchange), (ratio, dratio) = fraction
    pull, dpull = top[0] * ratio, top[1] * ratio + top[0] * dratio
    ratio = 1 / (bottom[0] + pull)
    dratio = -(bottom[1] + dpull) * ratio * ratio
    factor, dfactor = -pull * ratio, -dpull * ratio - pull * dratio
    change, dchange = factor * change, dfactor * change + factor * dchange
    return (value + change, dvalue + dchange), (change, dchange), (ratio, dratio)


@jit
def _is_moving(fraction: Fraction) -> bool:
    """A fraction that ends at a whole shape has a slope that goes on."""
    (value, dvalue), (change, dchange), _ = fraction
    return abs(change) > _NEGLIGIBLE * abs(value) or abs(dchange) > _NEGLIGIBLE * abs(dvalue)


@jit
def _log_ratio(x: float, y: float) -> float:
    return math.log1p((x - y) / y) if 0.5 * y < x < 2 * y else math.log(x) - math.log(y)


@jit
def gamma_drift(a: float, x: float) -> float:
    if x == 0 or x == math.inf:  # the ends stay where they are
        return 0.0
    if not (a > 0 and x > 0):
        return math.nan
    if a > 200 and abs(x - a) < 0.3 * a:
        return float(x / a * _central_gamma_drift(a, (x - a) / a))
    return float(_lower_gamma_drift(a, x) if x < a + 1 else _upper_gamma_drift(a, x))


@jit
def _lower_gamma_drift(a: float, x: float) -> float:
    """P(a, x) is x**a exp(-x) / gamma(a + 1) times the sum of x**n / ((a + 1) ... (a + n))."""
    log_slope = -_log_ratio(x, a + 1) - log_minus_digamma(a + 1)  # minus that of a term
    total, term, n = log_slope, 1.0, 1
    while term > _NEGLIGIBLE:
        term, log_slope = term * x / (a + n), log_slope + 1 / (a + n)
        total, n = total + term * log_slope, n + 1
    return float(x / a * total)


@jit
def _upper_gamma_drift(a: float, x: float) -> float:
    """Q(a, x) is x**a exp(-x) / gamma(a) over Legendre's fraction."""
    gap = x - a
    fraction = _begin((gap + 1, -1.0), (a - 1, 1.0), (gap + 3, -1.0))
    n = 2
    while _is_moving(fraction):
        fraction = _extend(fraction, (n * (a - n), 1.0 * n), (gap + (2 * n + 1), -1.0))
        n = n + 1
    value, slope = fraction[0]
    return float(x / value * (_log_ratio(x, a) + log_minus_digamma(a) - slope / value))


@jit
def _central_gamma_drift(a: float, t: float) -> float:
    """The drift over x / a, at x = a (1 + t), where the other two would take sqrt(a) terms.

    It solves t h = log(1 + t) + (1 + t) h' / a + const, whose power series is stable from the top down.
    """
    total, coefficient, above = 0.0, 0.0, 0.0
    for k in range(36, 0, -1):
        logarithm = (1.0 if k % 2 else -1.0) / k
        coefficient, above = logarithm + (k * coefficient + (k + 1) * above) / a, coefficient
        total = total * t + coefficient
    return total


@jit
def beta_drift(a: float, b: float, x: float, y: float, da: float, db: float) -> float:
    """Along (da, db), with y = 1 - x. Only the smaller of the two needs all its digits."""
    if x == 0 or y == 0:
        return 0.0
    if not (a > 0 and b > 0 and x > 0 and y > 0):
        return math.nan
    if x * (b + 1) < y * (a + 1):
        return float(_lower_beta_drift(a, b, x, y, da, db))
    return float(-_lower_beta_drift(b, a, y, x, db, da))


@jit
def _lower_beta_drift(a: float, b: float, x: float, y: float, da: float, db: float) -> float:
    """I(a, b, x) has the factor x**a / (a B(a, b)), whose logarithm has the slope `leading`."""
    log_x = math.log(x) if x < y else math.log1p(-y)
    log_y = math.log1p(-x) if x < y else math.log(y)
    leading = da * (log_x + _digamma_step_from_next(a, b)) + db * digamma_step(b, a)
    if a < 1:
        value, slope = _beta_series(a, b, x, da, db)
        return float(-x / a * math.exp((1 - b) * log_y) * (leading * value + slope))
    value, slope = _beta_fraction(a, b, x, y, da, db)
    return float(-x / a * y / value * (leading + db * log_y - slope / value))


@jit
def _digamma_step_from_next(a: float, b: float) -> float:
    """psi(a + b) - psi(a + 1), where b - 1 would round a small b away."""
    return float(digamma_step(a + 1, b - 1) if b > 0.5 else digamma_step(a + 1, b) - 1 / (a + b))


@jit
def _beta_series(a: float, b: float, x: float, da: float, db: float) -> Dual:
    """The sum of a / (a + n) (1 - b) ... (n - b) x**n / n!, whose slope along b keeps a small a as a factor."""
    value, slope, term, dterm = 1.0, 0.0, 1.0, 0.0
    reach, n = 1.0, 1
    while reach > _NEGLIGIBLE * x:
        reach *= max(abs(n - b), 1.0) * x / n  # the terms end at a whole b, but their derivatives go on
        term, dterm = term * (n - b) * x / n, (dterm * (n - b) - term * db) * x / n
        value += a * term / (a + n)
        slope += (a * dterm + da * term * n / (a + n)) / (a + n)
        n += 1
    return value, slope


@jit
def _beta_fraction(a: float, b: float, x: float, y: float, da: float, db: float) -> Dual:
    """The even part of the usual fraction, which does not cancel for a large a. It divides x**a y**b / (a B(a, b))."""
    lead, dlead = a * y - b * x + 1, da * y - db * x
    start = lead / (a + 1), (da * (b - 1) * x / (a + 1) - db * x) / (a + 1)
    fraction: Fraction = start, start, (1.0, 0.0)
    reach = 1.0
    for m in range(1, _MOST_TERMS):
        below, above = a + 2 * m - 1, a + 2 * m + 1
        # The first numerator has lost its factor a, as `start` has.
        own, down = (1 / below, -da / below / below) if m == 1 else ((a + m - 1) / below, da * m / below / below)
        both, dboth = (a + b + m - 1) * x, (db + da * (m - b) / below) * x
        rest, drest = m * (b - m) * x / below, m * x * db / below
        top = own * both * rest, (down * both + own * dboth) * rest + own * both * drest
        share = (a + m) / above
        dshare = da * (m + 1) / above / above
        tail = lead + m * (1 + y)
        bottom = m + rest + share * tail, drest - da * rest / below + dshare * tail + share * dlead
        ratio = fraction[2][0]
        fraction = _begin(start, top, bottom) if m == 1 else _extend(fraction, top, bottom)
        # The size of the change, but for a factor b - m near zero, which its derivatives do not have.
        reach *= abs(own * both * m * max(abs(b - m), 1.0) * x / below * ratio * fraction[2][0])
        if not (_is_moving(fraction) or reach > _NEGLIGIBLE * abs(fraction[0][0])):
            return fraction[0]
    raise NoDerivativeError(
        "both shapes of this beta distribution are too large for their derivative to be computed",
        "Use its normal approximation.",
    )


@jit
def student_drift(df: float, t: float) -> float:
    """Over t, so that it stays in range."""
    if not df > 0:
        return math.nan
    ratio = t * t / df
    if df > 200 and ratio < 0.15:
        return float(_nearly_normal_drift(df, ratio))
    if ratio < 0.1 / (1 + df):
        return float(_central_student_drift(df, ratio))
    if ratio > 1e100:  # the tail is a power
        log_ratio = 2 * math.log(abs(t)) - math.log(df)
        return float((1 + digamma_step(df / 2 + 1, -0.5) - log_ratio) / (2 * df))
    x, y = 1 / (1 + ratio), ratio / (1 + ratio)  # twice the tail is I(df / 2, 1 / 2, x)
    return float((1 / df - beta_drift(df / 2, 0.5, x, y, 0.5, 0.0) / (x * y)) / 2)


# The drift over t is a function h of u = t**2 / df. With c the slope of the density's logarithm at 0,
#     (1 + u) (h + 2 u h') - (df + 1) u h = (1 + u) (log(1 + u) / 2 - c) - (1 + 1 / df) u / 2.


@jit
def _central_student_drift(df: float, u: float) -> float:
    """The power series of h from the bottom up, which is stable where t is small."""
    constant = (1 / df - digamma_step(df / 2, 0.5)) / 2
    coefficient = ((df + 1) * constant - 0.5 / df) / 3
    total = constant + coefficient * u
    power = u
    for k in range(2, 18):
        coefficient = (_student_source(k) + (df + 2 - 2 * k) * coefficient) / (2 * k + 1)
        power *= u
        total += coefficient * power
    return float(total)


@jit
def _nearly_normal_drift(df: float, u: float) -> float:
    """The same series from the top down, where the terms of the beta function's drift would cancel."""
    total, coefficient = 0.0, 0.0
    for k in range(24, 1, -1):
        coefficient = ((2 * k + 1) * coefficient - _student_source(k)) / (df + 2 - 2 * k)
        total = total * u + coefficient
    return total * u + (3 * coefficient + 0.5 / df) / (df + 1)


@jit
def _student_source(k: int) -> float:
    return (-0.5 if k % 2 else 0.5) / (k * (k - 1))
