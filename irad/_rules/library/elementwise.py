"""`np.where` and `np.clip` as plain nests of loops, with Numba's values.

Numba runs one flat loop, which finds each index by a division or a carry. Neither it nor its reverse vectorises.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core import cgutils, types

from ..._compat.array_expressions import broadcast_onto
from ..._compat.values import allocate_array, value_of
from ..._emit.overrides import Lowering, overrides
from ..._tree.emitted.arrays import fields_of, shape_of
from ..._tree.leaves import Typed

_MISMATCH = "shape mismatch: objects cannot be broadcast to a single shape"  # Numba's words


def _entry_type(type: Any) -> Any:
    return types.unliteral(type.dtype if isinstance(type, types.Array) else type)


def _is_plain(type: Any) -> bool:
    """A number, or an array of them that needs no special loads."""
    is_aligned = not isinstance(type, types.Array) or type.aligned
    return is_aligned and isinstance(_entry_type(type), types.Number | types.Boolean)


def _makes_array(sig: Any, *kinds: type) -> bool:
    result = sig.return_type
    return isinstance(result, types.Array) and result.ndim > 0 and isinstance(result.dtype, kinds)


def _chooses_floats(sig: Any) -> bool:
    if len(sig.args) != 3 or not all(map(_is_plain, sig.args)):
        return False
    return _entry_type(sig.args[0]) == types.boolean and _makes_array(sig, types.Float, types.Complex)


@overrides(np.where, when=_chooses_floats)
def _where(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    common = context.typing_context.unify_types(*map(_entry_type, sig.args[1:]))

    def choose(condition: Typed, *arms: Typed) -> Typed:
        return common, builder.select(condition[1], *(context.cast(builder, value, own, common) for own, value in arms))

    return _map_entries(context, builder, choose, list(zip(sig.args, args, strict=True)), sig.return_type)


def _clips_floats_by_numbers(sig: Any) -> bool:
    array, *others = sig.args
    bounds, out = others[:2], others[2:]
    has_numbers = all(isinstance(bound, types.Float | types.Integer) for bound in bounds)
    has_no_out = all(isinstance(each, types.Omitted | types.NoneType) for each in out)
    return len(bounds) == 2 and has_numbers and has_no_out and _is_plain(array) and _makes_array(sig, types.Float)


def _clipped(entry: float, low: float, high: float) -> float:
    return min(max(entry, low), high)


@overrides(np.clip, when=_clips_floats_by_numbers)
def _clip(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    def clip(*operands: Typed) -> Typed:
        kinds, values = zip(*operands, strict=True)
        return kinds[0], context.compile_internal(builder, _clipped, kinds[0](*kinds), values)

    return _map_entries(context, builder, clip, list(zip(sig.args[:3], args[:3], strict=True)), sig.return_type)


def _map_entries(context: Any, builder: Any, function: Callable[..., Typed], operands: list[Typed], type: Any) -> Any:
    """A new array of this type, with what `function` emits for the entries of the broadcast operands."""
    shape = [cgutils.intp_t(1)] * type.ndim
    for operand in operands:
        if isinstance(operand[0], types.Array):
            broadcast_onto(context, builder, shape, shape_of(context, builder, operand), _MISMATCH)
    result = type, value_of(allocate_array(context, builder, type, shape))

    def address(array: Typed, index: Sequence[Any]) -> Any:
        return cgutils.get_item_pointer(context, builder, array[0], fields_of(context, builder, array), index)

    def entry(operand: Typed, index: Sequence[Any]) -> Typed:
        if not isinstance(operand[0], types.Array):
            return _entry_type(operand[0]), context.cast(builder, operand[1], operand[0], _entry_type(operand[0]))
        index = _within(builder, index, shape, shape_of(context, builder, operand))
        return operand[0].dtype, context.unpack_value(builder, operand[0].dtype, address(operand, index))

    with cgutils.loop_nest(builder, shape, cgutils.intp_t, order="F" if type.layout == "F" else "C") as index:
        own, value = function(*(entry(operand, index) for operand in operands))
        context.pack_value(builder, type.dtype, context.cast(builder, value, own, type.dtype), address(result, index))
    return result[1]


def _within(builder: Any, index: Sequence[Any], whole: Sequence[Any], shape: Sequence[Any]) -> list[Any]:
    """The index into an operand of this shape, whose axes of length one are repeated."""
    axes = [*zip(index, whole, strict=True)][len(whole) - len(shape) :]
    is_walked = (builder.icmp_signed("==", size, count) for size, (_, count) in zip(shape, axes, strict=True))
    return [builder.select(walks, at, at.type(0)) for walks, (at, _) in zip(is_walked, axes, strict=True)]
