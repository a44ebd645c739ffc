"""The ufuncs of `scipy.special`, with the slopes that compiled code has for them."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from ..._rules.library.special.partials import HOLOMORPHIC, PARTIALS
from ..arrays.elementwise import elementwise, is_complex_value, kept, with_transpose
from ..arrays.equivalents import formula_for, varies
from ..arrays.slopes import scaled
from ..arrays.ufuncs import RULE_FINDERS, UfuncRule, by_formula
from ..run import Run

# These need no compilation.
_IN_THE_TABLE = {"gamma": "tgamma", "gammaln": "lgamma", **{name: name for name in ("erf", "erfc", "expm1", "log1p")}}


def _orthogonal(factors: Callable[..., tuple[Any, Any]]) -> Callable[..., Any]:
    """From P(n + 1) = a P(n) - b P(n - 1), where `factors` gives a and b."""

    def polynomial(degree: Any, *operands: Any) -> Any:
        if varies(degree) or np.any(degree % 1) or np.any(degree < 0):
            return None
        previous, current = 0.0, 1.0
        chosen = np.ones(np.broadcast_shapes(*map(np.shape, (degree, *operands))))
        for n in range(int(np.max(degree, initial=0))):
            a, b = factors(n, *operands)
            previous, current = current, a * current - b * previous
            chosen = np.where(degree == n + 1, current, chosen)
        return chosen

    return polynomial


_FORMULAS = {
    "eval_legendre": _orthogonal(lambda n, x: ((2 * n + 1) / (n + 1) * x, n / (n + 1))),
    "eval_chebyt": _orthogonal(lambda n, x: (2 * x if n else x, 1)),
    "eval_chebyu": _orthogonal(lambda n, x: (2 * x, 1)),
    "eval_hermite": _orthogonal(lambda n, x: (2 * x, 2 * n)),
    "eval_hermitenorm": _orthogonal(lambda n, x: (x, n)),
    "eval_laguerre": _orthogonal(lambda n, x: ((2 * n + 1 - x) / (n + 1), n / (n + 1))),
    "eval_genlaguerre": _orthogonal(lambda n, a, x: ((2 * n + 1 + a - x) / (n + 1), (n + a) / (n + 1))),
}


@formula_for("scipy.special:lambertw", takes_result=True)
def _lambert(w: Any, z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    """One step of Newton's method from the root."""
    return w - (w - z * np.exp(-w)) / (1 + w)


def _find_rule(run: Run, ufunc: Any, operands: Sequence[Any]) -> UfuncRule | None:
    name, is_complex = ufunc.__name__, any(map(is_complex_value, operands))
    if getattr(sys.modules.get("scipy.special"), name, None) is not ufunc:
        return None
    if name in _FORMULAS:
        return by_formula(name, _FORMULAS[name])
    if name in _IN_THE_TABLE and not is_complex:
        return functools.partial(elementwise, _IN_THE_TABLE[name])
    partials = (HOLOMORPHIC if is_complex else PARTIALS).get(name)
    if partials is None or any(run.memory.place(x) and not each for x, each in zip(operands, partials, strict=True)):
        return None
    return functools.partial(_record, name)


RULE_FINDERS.append(_find_rule)


def _record(name: str, run: Run, result: Any, *operands: Any) -> Any:
    values = [kept(run, value, is_complex_value(value)) for value in (result, *operands)]
    is_complex = is_complex_value(result)

    def times_slope(position: int, derivative: Any) -> Any:
        slope = _vectorized(name, position)(*(np.asarray(each, np.result_type(each, np.float64)) for each in values))
        return scaled(derivative, [slope if is_complex else slope.real])

    maps = (with_transpose(functools.partial(times_slope, n), is_complex) for n in range(len(operands)))
    return run.link(result, [(operand, push, pull) for operand, (push, pull) in zip(operands, maps, strict=True)])


@functools.cache
def _vectorized(name: str, position: int) -> Any:
    return numba.vectorize(PARTIALS[name][position])
