"""`for v in x` with the stride that the type of `x` tells. With the one in its record, no loop would vectorise."""

from collections.abc import Sequence
from typing import Any

from numba.core import types

from ..._compat.values import value_of
from ..._emit.overrides import Lowering, overrides
from ..._emit.slices import strides_by_type
from ..._tree.emitted.arrays import fields_of


@overrides("getiter", when=lambda sig: isinstance(sig.args[0], types.Array) and sig.args[0].is_contig)
def _iterate(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Only the iterator sees the stride of the first axis."""
    array = fields_of(context, builder, (sig.args[0], args[0]))
    array.strides = builder.insert_value(array.strides, strides_by_type(context, builder, sig.args[0], array)[0], 0)
    return original(context, builder, sig, [value_of(array)])
