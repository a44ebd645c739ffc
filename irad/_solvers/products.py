"""Emits the products of an equation's Jacobian, or of its transpose, with vectors.

Either takes only its own mode of the residual, so a residual with rules for one mode serves that mode.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from numba.core import types
from numba.extending import intrinsic

from .._api.transforms import grad, jvp
from .._api.vjp import vjp
from .._capture.rule_calls.parts import call_own
from .._errors import IradError
from .._functions.overloads import resolve_overload
from .._rules.library.routes import jit
from .._tree.leaves import Typed, member_of
from .equation import JacobianType
from .jacobian import typed
from .point import RootPoint
from .vectors import data_of, to_vector


class Products:
    """`operands` are new references to all that a product needs beside its vector."""

    def __init__(self, jacobian: JacobianType, operands: list[Typed]) -> None:
        self.jacobian, self.operands = jacobian, operands

    @staticmethod
    def at(point: RootPoint) -> "Products":
        context, builder, jacobian = point.context, point.builder, point.jacobian
        if not jacobian.is_transposed:
            for operand in point.operands:
                context.nrt.incref(builder, *operand)
            return Products(jacobian, point.operands)
        # One tape serves every transposed product.
        both = call_own(context, builder, _derivative(vjp), point.operands)
        context.nrt.decref(builder, *member_of(builder, both, (0,)))
        return Products(jacobian, [member_of(builder, both, (1,))])

    def times(self, context: Any, builder: Any, vector: Typed) -> Typed:
        """A new reference."""
        if self.jacobian.is_transposed:
            return call_own(context, builder, _pull_back, [*self.operands, vector])
        both = call_own(context, builder, _derivative(jvp), [*self.operands, vector])
        context.nrt.decref(builder, *member_of(builder, both, (0,)))
        return member_of(builder, both, (1,))

    def release(self, context: Any, builder: Any) -> None:
        for operand in self.operands:
            context.nrt.decref(builder, *operand)


def has_products(point: RootPoint) -> bool:
    """Whether the residual can be differentiated in the unknowns."""
    operand_types = tuple(type for type, _ in point.operands)
    try:
        if point.jacobian.is_transposed:
            resolve_overload(_derivative(vjp), operand_types)
        else:
            resolve_overload(_derivative(jvp), (*operand_types, point.equation.vector_type))
    except IradError:
        return False
    return True


def slope_at(point: RootPoint) -> Any:
    """The Jacobian of one real equation, with no tape to keep."""
    context, builder = point.context, point.builder
    if point.jacobian.is_transposed:
        return call_own(context, builder, _derivative(grad), point.operands)[1]
    one = types.float64, context.get_constant(types.float64, 1.0)
    _, both = call_own(context, builder, _derivative(jvp), [*point.operands, one])
    return builder.extract_value(both, 1)


@cache
def _derivative(transform: Any) -> Any:
    return transform(_residual, "unknowns")


@jit
def _pull_back(pullback: Any, cotangent: Any) -> Any:
    return pullback(cotangent)


@jit
def _residual(jacobian: Any, args: Any, answer: Any, unknowns: Any) -> Any:
    return _evaluate(jacobian, args, answer, unknowns)


@intrinsic
def _evaluate(typing_context: Any, jacobian: JacobianType, args: Any, answer: Any, unknowns: Any) -> Any:
    equation = jacobian.equation

    def emit(context: Any, builder: Any, sig: Any, values: Sequence[Any]) -> Any:
        _, args, answer, unknowns = typed(sig, values)
        tree = equation.evaluate(context, builder, args, answer, data_of(context, builder, unknowns))
        _, vector = to_vector(context, builder, [tree], equation.vector_type)
        context.nrt.decref(builder, *tree)
        return vector

    return unknowns(jacobian, args, answer, unknowns), emit
