"""pandas, as a container. Its columns are arrays, and most of its arithmetic is NumPy's."""

from typing import Any

import numpy as np

from ..arrays.equivalents import formula_writing
from ..arrays.ufuncs import BINARY_OPERATORS
from ..calls import follow
from ..opaque import OPEN_MODULES
from ..registry import handles
from ..run import Run, is_float
from ..tape.places import Array

_OPEN = "arrays index indexing internals lib missing properties"
OPEN_MODULES.update(f"pandas._libs.{name}" for name in _OPEN.split())
_OPERATORS = {ufunc: name for name, ufunc in BINARY_OPERATORS.items()}


def _taking(axis: int) -> Any:
    def take(values: Array, indices: Array, fill_value: Any = np.nan, allow_fill: bool = True) -> Any:
        taken = np.moveaxis(values.take(indices, axis), axis, -1)
        return np.moveaxis(np.where(indices == -1, fill_value, taken) if allow_fill else taken, -1, axis)

    return take


for _name, _axis in {"1d": 0, "2d_axis0": 0, "2d_axis1": 1}.items():
    _routines = " ".join(f"take_{_name}_{kind}_{kind}" for kind in ("float32", "float64", "complex128"))
    formula_writing(2, f"pandas._libs.algos:{_routines}")(_taking(_axis))


@handles("pandas._libs.lib:maybe_convert_objects")
def _converted(run: Run, function: Any, objects: Array, **options: Any) -> Any:
    result = run.quietly(function, objects, **options)
    return follow(objects.astype)(result.dtype) if is_float(result) else result


@handles("pandas._libs.lib:map_infer")
def _mapped(run: Run, function: Any, values: Any, f: Any, convert: bool = True, **options: Any) -> Any:
    """`Series.apply` and `Series.map`."""
    objects = function(follow(values.astype)(object), follow(f), convert=False, **options)
    return follow(function.__globals__["maybe_convert_objects"])(objects) if convert else objects


@handles("pandas._libs.ops_dispatch:maybe_dispatch_ufunc_to_dunder_op")
def _as_operator(run: Run, function: Any, table: Any, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
    """C would call the operator's method, unfollowed."""
    if method != "__call__" or options or ufunc not in _OPERATORS:
        return function(table, ufunc, method, *operands, **options)
    left, right = operands
    name, other = (f"__{_OPERATORS[ufunc]}__", right) if left is table else (f"__r{_OPERATORS[ufunc]}__", left)
    return follow(getattr(table, name))(other) if hasattr(table, name) else NotImplemented
