"""NumPy's functions whose results do not depend smoothly on the entries of their arguments."""

import cmath
import math
from typing import Any

import numpy as np

from ..calls import follow
from ..decisions import may_end_loop
from ..registry import handles, handles_methods, harmless
from ..run import Run, is_float
from .screening import NUMERIC_TYPES, numeric, numeric_methods

_FEWEST_DIGITS = 3
_FUNCTIONS = (
    "shape ndim size isscalar iscomplexobj isrealobj result_type can_cast min_scalar_type common_type finfo iinfo "
    "dtype empty_like zeros_like ones_like may_share_memory shares_memory lexsort broadcast_shapes bool_ intp "
    "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
)
_METHODS = (
    "argmax argmin argsort argpartition searchsorted setflags is_integer __len__ __int__ __index__ __hash__ "
    "__contains__ __floor__ __ceil__ __trunc__ __round__ __array_finalize__ __array_namespace__"
)

handles(*(getattr(np, name) for name in _FUNCTIONS.split()))(harmless)
handles(math.isnan, math.isinf, math.isfinite)(harmless)
handles(cmath.isnan, cmath.isinf, cmath.isfinite)(harmless)
handles_methods(NUMERIC_TYPES, _METHODS)(harmless)
handles_methods([np.dtype])(harmless)


@numeric(np.digitize, np.linalg.matrix_rank)
def _stepwise(run: Run, function: Any, *args: Any, **keywords: Any) -> Any:
    return function(*args, **keywords) if keywords.get("out") is None else NotImplemented


@numeric_methods("round")
def _rounded(run: Run, function: Any, value: Any, decimals: int = 0, out: Any = None) -> Any:
    if out is not None:
        return NotImplemented
    note_rounding(run, value, result := function(value, decimals), decimals)
    return result


def note_rounding(run: Run, value: Any, result: Any, digits: int) -> None:
    """A loop that ends on `round(r, 12) == 0`, or on `round(new, 12) == round(old, 12)`, has met a tolerance."""
    decisions = run.decisions
    (last, last_result), decisions.last_rounding = decisions.last_rounding, (value, result)
    is_tracked = run.memory.place(value) or run.memory.place(last)
    if digits < _FEWEST_DIGITS or not (decisions.is_watching and is_tracked and may_end_loop()):
        return
    if not np.any(result):
        decisions.order(value if np.all(np.real(value) >= 0) else follow(abs)(value), 10.0**-digits)
    elif np.array_equal(result, last_result):
        decisions.order(follow(abs)(follow(np.subtract)(value, last)), 10.0**-digits)


@numeric(np.isin)
def _is_among(run: Run, function: Any, element: Any, test_elements: Any, *args: Any, **keywords: Any) -> Any:
    if is_float(element) and run.memory.place(test_elements) is None:
        run.decisions.equality(element, np.where(function(element, test_elements), element, np.nan))
    return function(element, test_elements, *args, **keywords)


@numeric(np.count_nonzero)
@numeric_methods("nonzero __bool__")
def _compared_with_zero(run: Run, function: Any, array: Any, *args: Any, **keywords: Any) -> Any:
    if is_float(array):
        run.decisions.equality(array, 0)
    return function(array, *args, **keywords)


@numeric(math.isclose)
def _is_close(run: Run, function: Any, a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    run.decisions.order(follow(abs)(follow(np.subtract)(a, b)), max(rel_tol * max(abs(a), abs(b)), abs_tol))
    return function(a, b, rel_tol=rel_tol, abs_tol=abs_tol)


@numeric(np.isclose)
def _are_close(run: Run, function: Any, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, **options: Any) -> Any:
    with np.errstate(all="ignore"):
        run.decisions.order(follow(abs)(follow(np.subtract)(a, b)), atol + rtol * np.abs(b))
    return function(a, b, rtol, atol, **options)
