"""Real functions whose short cuts at special points give the right value and lose the slope."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.typing import signature

from ..._compat.versions import CALLS_CBRT
from ..._emit import markers
from ..._emit.overrides import Lowering, overrides, overrides_ufuncs, returns_float
from .routes import Override, amended, constant, jit, proxy, stopped


@overrides_ufuncs(np.logaddexp)
@amended
def _log_add_exp(value: Any, x: Any, y: Any) -> Any:
    """At a tie Numba returns x + log 2."""
    return proxy(value, (x + y) / 2 + _tie_curvature(x, y)) if x == y else value


@overrides_ufuncs(np.logaddexp2)
@amended
def _log_add_exp2(value: Any, x: Any, y: Any) -> Any:
    return (
        proxy(value, (x + y) / 2 + _tie_curvature(x * math.log(2), y * math.log(2)) / math.log(2)) if x == y else value
    )


@jit
def _tie_curvature(x: Any, y: Any) -> Any:
    return math.log(math.cosh((x - y) / 2)) if math.isfinite(x) else 0.0


@overrides(np.sinc, when=lambda sig: isinstance(sig.args[0], types.Float | types.Complex))
@amended
def _sinc(value: Any, x: Any) -> Any:
    """Near 0 the slope of sin(x) / x cancels, and that of its series does not."""
    if not abs(x) < 0.05:
        return value
    square, series = (math.pi * x) * (math.pi * x), 1.0
    for n in range(12, 0, -2):
        series = 1 - square * series * (1 / (n * (n + 1)))
    return proxy(value, series)


@jit
def _remainder(value: Any, x: Any, y: Any) -> Any:
    """At a multiple Numba returns a constant zero. The slope is that of the piece to which the point belongs."""
    return proxy(value, x - np.rint(x / y) * y) if value == 0 else value


overrides(operator.mod, operator.imod, when=returns_float)(amended(getattr(_remainder, "py_func", _remainder)))


@overrides(divmod, when=lambda sig: isinstance(sig.return_type[0], types.Float))
@amended
def _quotient_and_remainder(value: Any, x: Any, y: Any) -> Any:
    return constant(value[0]), _remainder(value[1], x, y)


@overrides(np.round, np.around, when=lambda sig: isinstance(sig.return_type, types.Float | types.Complex))
def _round(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Numba returns the argument itself where scaling it would overflow."""
    return stopped(context, builder, original(context, builder, sig, args))


def _amended_in_place(amend: Callable[..., None]) -> Override:
    """For a function of several points or of one: `amend(values, *args)` always gets a flat array."""
    fix = jit(amend)

    @amended
    def several(values: Any, args: Any) -> Any:
        fix(values.reshape(-1), *args)
        return values

    @amended
    def one(value: Any, args: Any) -> Any:
        values = np.full(1, value)
        fix(values, *args)
        return values[0]

    def override(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        together = types.Tuple(sig.args)
        return (several if isinstance(sig.return_type, types.Array) else one)(
            lambda *_: original(context, builder, sig, args),
            context,
            builder,
            sig.return_type(together),
            [context.make_tuple(builder, together, args)],
        )

    return override


@overrides(np.interp)
@_amended_in_place
def _interpolate(values: Any, x: Any, xp: Any, fp: Any) -> None:
    """On a knot Numba returns its height. The slope there is the mean of the two sides, as at a tie of `max`."""
    points, knots, heights = np.asarray(x).ravel(), np.asarray(xp).ravel(), np.asarray(fp).ravel()
    for i in range(points.size):
        j = np.searchsorted(knots, points[i], side="right") - 1
        if j >= 0 and knots[j] == points[i]:
            surrogate = values[i]
            for k in range(max(j - 1, 0), min(j + 2, knots.size)):
                if knots[k] != knots[j]:
                    share = (1.0 * points[i] - knots[j]) / (1.0 * knots[k] - knots[j]) / 2
                    surrogate += (1.0 * heights[k] - heights[j]) * share
            values[i] = proxy(values[i], surrogate)


def _quantiles(whole: float) -> Override:
    @_amended_in_place
    def amend(values: Any, a: Any, q: Any) -> None:
        """At either end Numba returns the extreme, which loses the slope along q."""
        for i, level in enumerate(np.asarray(q).ravel()):
            if level == 0 or level == whole:
                sign, count, extreme, runner_up = 1.0 if level == 0 else -1.0, 0, math.inf, math.inf
                for entry in np.asarray(a).ravel():
                    count += entry == entry
                    if sign * entry < runner_up:
                        extreme, runner_up = min(extreme, sign * entry), max(extreme, sign * entry)
                if count > 1:
                    steps = (count - 1) * (level - constant(level)) / whole
                    values[i] = proxy(values[i], values[i] + steps * (runner_up - extreme))

    return amend


overrides(np.percentile, np.nanpercentile)(_quantiles(100.0))
overrides(np.quantile, np.nanquantile)(_quantiles(1.0))


@overrides_ufuncs(np.sign, np.spacing, np.floor_divide)
@overrides(round, operator.floordiv, operator.ifloordiv, when=returns_float)
def _piecewise_constant(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Numba returns the argument itself at some points, such as `np.sign(0.0)`."""
    return markers.math(builder, "stop", original(context, builder, sig, args))


@overrides_ufuncs(np.cbrt)
def _cube_root(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Numba writes `pow`, with the fast-math flags that make LLVM call libm's `cbrt` instead, in double precision."""
    if not CALLS_CBRT:
        return original(context, builder, sig, args)
    root = markers.math(builder, "cbrt", context.cast(builder, args[0], sig.args[0], types.float64))
    return context.cast(builder, root, types.float64, sig.return_type)


@overrides(math.frexp)
def _frexp(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    result = original(context, builder, sig, args)
    mantissa, exponent = cgutils.unpack_tuple(builder, result, 2)
    scaled = context.get_function(math.ldexp, signature(sig.args[0], sig.args[0], types.intc))
    surrogate = scaled(builder, (args[0], builder.neg(exponent)))
    return builder.insert_value(result, markers.math(builder, "proxy", mantissa, surrogate), 0)
