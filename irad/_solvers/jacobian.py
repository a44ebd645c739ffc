"""What compiled code can do with an equation's Jacobian. Intrinsics cost no compilation of their own."""

from collections.abc import Sequence
from typing import Any

from numba.core import types
from numba.extending import intrinsic

from .._emit import markers
from .._tree.emitted.arrays import allocate_like, clear_array, fields_of
from .._tree.leaves import Typed
from .equation import JacobianType, RootEquation
from .faults import Fault
from .vectors import ARRAY


def typed(sig: Any, values: Sequence[Any]) -> list[Typed]:
    return list(zip(sig.args, values, strict=True))


def refuse_if(context: Any, builder: Any, condition: Any, equation: RootEquation, fault: Fault) -> None:
    markers.raise_if(context, builder, condition, equation.refusal_for(fault))


def zero_vector(context: Any, builder: Any, model: Typed) -> Typed:
    if model[0] != ARRAY:
        return model[0], context.get_constant(model[0], 0.0)
    zeros = allocate_like(context, builder, model)
    clear_array(context, builder, zeros)
    return zeros


@intrinsic
def zeros_like(typing_context: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, sig, values: zero_vector(context, builder, *typed(sig, values))[1]


@intrinsic
def transposed(typing_context: Any, jacobian: JacobianType) -> Any:
    other = jacobian.equation.jacobian if jacobian.is_transposed else jacobian.equation.transposed
    return other(jacobian), lambda context, *_: context.get_dummy_value()


@intrinsic
def require_square(typing_context: Any, jacobian: JacobianType, unknowns: Any, residual: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, values: Sequence[Any]) -> Any:
        if unknowns == ARRAY:
            needed, given = (fields_of(context, builder, vector).nitems for vector in typed(sig, values)[1:])
            refuse_if(context, builder, builder.icmp_signed("<", given, needed), jacobian.equation, Fault.TOO_FEW)
            refuse_if(context, builder, builder.icmp_signed(">", given, needed), jacobian.equation, Fault.TOO_MANY)
        return context.get_dummy_value()

    return types.none(jacobian, unknowns, residual), emit
