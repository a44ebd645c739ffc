"""One rule for every foreign function that is linear in an array. Its tape holds nothing but shapes and options.

The tangent is the function itself. The cotangent comes from a `transpose(cotangent, x, options, hints)`, which may only
look at the shape of `x`. That calls functions of the same kind, so every order has a rule.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic, overload

from ...._capture.rule_calls.parts import call_own
from ...._compat.values import value_of
from ...._tree.emitted.arrays import allocate_like, clear_array, contiguous_copy, fields_of, shape_of
from ...._tree.leaves import Typed, pack, with_default
from ..routes import constant_in, defjvp, defvjp, jit, keeps_only_shapes


@jit
def _linear(function: Any, transpose: Any, x: Any, options: Any, hints: Any) -> Any:
    return function(x, *options)


@defjvp(_linear, wrt="x")
@jit
def _(function: Any, transpose: Any, x: Any, options: Any, hints: Any, result: Any, tangent: Any) -> Any:
    return _linear(function, transpose, tangent, options, hints)


@defvjp(_linear, wrt="x")
@jit
def _(function: Any, transpose: Any, x: Any, options: Any, hints: Any, result: Any, cotangent: Any) -> Any:
    return transpose(cotangent, x, options, hints)


constant_in(_linear, "options", "hints")
keeps_only_shapes(_linear, "x")


def named_arguments(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> dict[str, Typed]:
    """The arguments by the names of their parameters, in order, and with the defaults."""
    given = (with_default(context, builder, arg) for arg in zip(sig.args, args, strict=True))
    return dict(zip(sig.pysig.parameters, given, strict=True))


def call_linear(
    context: Any,
    builder: Any,
    function: Any,
    transpose: Any,
    x: Typed,
    options: Sequence[Typed],
    hints: Sequence[Typed] = (),
) -> Typed:
    """A new reference to `function(x, *options)`. The hints are only for `transpose`."""
    codes = [
        (context.typing_context.resolve_value_type(each), context.get_dummy_value()) for each in (function, transpose)
    ]
    return call_own(
        context, builder, _linear, [*codes, x, pack(context, builder, options), pack(context, builder, hints)]
    )


def as_type(context: Any, builder: Any, array: Typed, type: Any) -> Any:
    """Takes over the reference. The array is contiguous, though perhaps in another order than `type`."""
    if type.layout in ("A", array[0].layout):
        return context.cast(builder, array[1], array[0], type)
    _, copy = contiguous_copy(context, builder, array, type)
    context.nrt.decref(builder, *array)
    return copy


@intrinsic
def conjugate_like(typing_context: Any, array: Any, model: Any) -> Any:
    """The conjugate, cut or padded with zeros to the shape of `model`, in C order. It is real if `model` is."""
    type = types.Array(model.dtype, model.ndim, "C")

    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        source = array, args[0]
        target = allocate_like(context, builder, (model, args[1]), type)
        clear_array(context, builder, target)
        extents = zip(shape_of(context, builder, source), shape_of(context, builder, target), strict=True)
        common = [builder.select(builder.icmp_signed("<", own, other), own, other) for own, other in extents]
        views = [(each[0], fields_of(context, builder, each)) for each in (source, target)]
        with cgutils.loop_nest(builder, common, cgutils.intp_t) as index:
            start, end = (cgutils.get_item_pointer(context, builder, *view, index) for view in views)
            value = context.unpack_value(builder, array.dtype, start)
            value_type = array.dtype
            if isinstance(value_type, types.Complex):
                number = context.make_complex(builder, value_type, value)
                number.imag = builder.fneg(number.imag)
                value = value_of(number)
                if not isinstance(type.dtype, types.Complex):
                    value, value_type = number.real, value_type.underlying_float
            context.pack_value(builder, type.dtype, context.cast(builder, value, value_type, type.dtype), end)
        return target[1]

    return type(array, model), emit


def integers(given: Any) -> Any:
    """An option that is None, an integer or a sequence of them, as a new array."""
    return np.array([] if given is None else given, np.intp, ndmin=1)


@overload(integers, strict=False)
def _integers(given: Any) -> Any:
    if given == types.none:
        return lambda given: np.empty(0, np.intp)
    is_number = isinstance(given, types.Integer | types.Boolean)

    def of_number(given: Any) -> Any:
        array = np.empty(1, np.intp)
        array[0] = given
        return array

    def of_sequence(given: Any) -> Any:
        array = np.empty(len(given), np.intp)
        for index in range(array.size):
            array[index] = given[index]
        return array

    return of_number if is_number else of_sequence
