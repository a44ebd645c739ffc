"""`max`, `min` and their NumPy forms, which split a tie where Numba's comparisons would follow one side."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.typing import signature
from numba.cpython.builtins import do_minmax

from ..._emit import markers
from ..._emit.overrides import Lowering, by_python, overrides, overrides_ufuncs, returns_float


def _extremum(choose: Any, original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """`max(0.0, x)` and `x if x > 0 else 0.0` lower alike, yet only the first splits a tie."""
    type, argument_types = sig.return_type, sig.args
    while len(args) == 1 and isinstance(argument_types[0], types.BaseTuple):
        argument_types, args = argument_types[0], cgutils.unpack_tuple(builder, args[0])
    if not isinstance(argument_types[0], types.Number | types.Boolean):
        return context.compile_internal(builder, _over_iterable(choose), signature(type, argument_types[0]), args)

    def pair(left: Any, right: Any) -> Any:
        chosen = do_minmax(context, builder, (type, type), (left, right), operator.gt if choose is max else operator.lt)
        return markers.math(builder, "extremum", chosen, left, right)

    return reduce(pair, [context.cast(builder, arg, t, type) for arg, t in zip(args, argument_types, strict=True)])


def _over_iterable(choose: Any) -> Callable[[Any], Any]:
    def fold(values: Any) -> Any:
        rest = iter(values)
        best = next(rest)
        for value in rest:
            best = choose(best, value)
        return best

    return fold


overrides(max, when=returns_float)(partial(_extremum, max))
overrides(min, when=returns_float)(partial(_extremum, min))


@overrides_ufuncs(np.maximum, np.minimum, np.fmax, np.fmin)
def _ufunc_extremum(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    return markers.math(builder, "extremum", original(context, builder, sig, args), *args)


def _over_array(choose: Any, name: str) -> Any:
    message = f"zero-size array to reduction operation {name} which has no identity"

    def fold(array: Any) -> Any:
        if array.size == 0:
            raise ValueError(message)
        best = array.flat[0]
        for position, view in enumerate(np.nditer(array)):
            value = view.item()  # type: ignore[attr-defined]
            if np.isnan(value):
                return value
            best = choose(best, value) if position else value
        return best

    return by_python(fold)


def _reduces_float_array(sig: Any) -> bool:
    return returns_float(sig) and len(sig.args) == 1 and isinstance(sig.args[0], types.Array)


overrides(np.max, np.amax, (types.Array, "max"), when=_reduces_float_array)(_over_array(max, "maximum"))
overrides(np.min, np.amin, (types.Array, "min"), when=_reduces_float_array)(_over_array(min, "minimum"))
