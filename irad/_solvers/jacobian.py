"""What compiled code can do with an equation's Jacobian. Intrinsics cost no compilation of their own."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from numba.core import types
from numba.extending import intrinsic

from .._api.transforms import grad, jvp
from .._capture.rule_calls.parts import CompiledPart
from .._emit import markers
from .._rules.library.routes import jit_inner
from .._tree.arrays import allocate_like, clear_array, fields_of
from .._tree.leaves import Typed, member_of
from .equation import Equation, JacobianType
from .faults import Fault
from .vectors import ARRAY, data_of, dot, to_vector


def typed(sig: Any, values: Sequence[Any]) -> list[Typed]:
    return list(zip(sig.args, values, strict=True))


def refuse_if(context: Any, builder: Any, condition: Any, equation: Equation, fault: Fault) -> None:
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


def product(context: Any, builder: Any, point: Sequence[Typed], vector: Typed) -> Typed:
    """A new reference to J v, or to J^T v. `point` is the Jacobian, the arguments, the answer and its unknowns.

    Either takes only its own mode of the residual, so a residual with rules for one mode serves that mode.
    """
    operands = [*point, vector]
    jacobian = point[0][0]
    derivative = _pull() if jacobian.is_transposed else _push()
    returned = CompiledPart.of(derivative, [type for type, _ in operands], "a product").call(context, builder, operands)
    if jacobian.is_transposed:
        return returned
    context.nrt.decref(builder, *member_of(builder, returned, (0,)))
    return member_of(builder, returned, (1,))


@cache
def _push() -> Any:
    return jvp(_residual, "unknowns")


@cache
def _pull() -> Any:
    return grad(_weighted_residual, "unknowns")


@jit_inner
def _residual(jacobian: Any, args: Any, answer: Any, unknowns: Any) -> Any:
    return _evaluate(jacobian, args, answer, unknowns, None)


@jit_inner
def _weighted_residual(jacobian: Any, args: Any, answer: Any, unknowns: Any, weights: Any) -> Any:
    return _evaluate(jacobian, args, answer, unknowns, weights)


@intrinsic
def _evaluate(typing_context: Any, jacobian: JacobianType, args: Any, answer: Any, unknowns: Any, weights: Any) -> Any:
    """The residual as a vector, or its dot product with weights."""
    equation = jacobian.equation

    def emit(context: Any, builder: Any, sig: Any, values: Sequence[Any]) -> Any:
        _, args, answer, unknowns, weights = typed(sig, values)
        tree = equation.evaluate(context, builder, args, answer, data_of(context, builder, unknowns))
        if weights[0] == types.none:
            _, value = to_vector(context, builder, [tree], equation.vector_type)
        else:
            value = dot(context, builder, tree, data_of(context, builder, weights))
        context.nrt.decref(builder, *tree)
        return value

    type = equation.vector_type if weights == types.none else types.float64
    return type(jacobian, args, answer, unknowns, weights), emit
