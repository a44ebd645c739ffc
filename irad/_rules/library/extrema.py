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
from ..._emit.overrides import Lowering, overrides, overrides_ufuncs, returns_float
from ..._tree.emitted.arrays import fields_of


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


def _over_array(beats: str, name: str, original: Lowering, context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """Counted loops in Numba's order. The first NaN wins, as there, but without leaving them early."""
    type, array = sig.args[0], fields_of(context, builder, (sig.args[0], args[0]))
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, array.nitems)):
        message = f"zero-size array to reduction operation {name} which has no identity"
        context.call_conv.return_user_exc(builder, ValueError, (message,))
    *outer, length = [array.nitems] if type.is_contig or not type.ndim else cgutils.unpack_tuple(builder, array.shape)

    def entry(*index: Any) -> Any:
        if len(index) == type.ndim:
            address = cgutils.get_item_pointer(context, builder, type, array, index)
        else:
            address = builder.gep(array.data, index)
        return builder.load(address, align=None if type.aligned else 1)

    zero = cgutils.intp_t(0)
    slot = cgutils.alloca_once_value(builder, builder.load(array.data, align=1))
    with cgutils.loop_nest(builder, outer, cgutils.intp_t) as row:
        is_first_row = cgutils.is_null(builder, reduce(builder.or_, row, zero))
        with cgutils.for_range(builder, length, start=builder.zext(is_first_row, zero.type)) as loop:
            best, value = builder.load(slot), entry(*row, loop.index)
            wins = builder.and_(builder.fcmp_unordered(beats, value, best), builder.fcmp_ordered("ord", best, best))
            builder.store(markers.math(builder, "extremum", builder.select(wins, value, best), best, value), slot)
    return builder.load(slot)


def _reduces_float_array(sig: Any) -> bool:
    return returns_float(sig) and len(sig.args) == 1 and isinstance(sig.args[0], types.Array)


overrides(np.max, np.amax, (types.Array, "max"), when=_reduces_float_array)(partial(_over_array, ">", "maximum"))
overrides(np.min, np.amin, (types.Array, "min"), when=_reduces_float_array)(partial(_over_array, "<", "minimum"))
