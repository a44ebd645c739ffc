"""The ufuncs of `scipy.special`, with the slopes that compiled code has for them."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from ..._rules.library.special.partials import HOLOMORPHIC, PARTIALS
from ..arrays.elementwise import elementwise, is_complex_value, kept, with_transpose
from ..arrays.slopes import scaled
from ..arrays.ufuncs import RULE_FINDERS, UfuncRule
from ..run import Run

# These need no compilation.
_IN_THE_TABLE = {"gamma": "tgamma", "gammaln": "lgamma", **{name: name for name in ("erf", "erfc", "expm1", "log1p")}}


def _find_rule(run: Run, ufunc: Any, operands: Sequence[Any]) -> UfuncRule | None:
    name, is_complex = ufunc.__name__, any(map(is_complex_value, operands))
    if getattr(sys.modules.get("scipy.special"), name, None) is not ufunc:
        return None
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
