"""Solves an equation's linearisation at the answer: by the user's solver, by a division, in native code or in Python.

Where the Jacobian or the right-hand side is not finite, as after a solver has returned NaN, the solution is NaN.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from .._capture.rule_calls.parts import call_own
from .._capture.rule_calls.search import any_float, is_nonzero, is_zero
from .._tree.emitted.arrays import contiguous_copy, fields_of
from .._tree.leaves import Typed
from . import users_solver
from .dense import eliminate
from .equation import JacobianType
from .faults import Fault
from .jacobian import typed, zero_vector
from .large import solve_in_python
from .point import RootPoint
from .products import Products, slope_at
from .vectors import ARRAY, data_of, empty_vector, gather

_NATIVE = 32
"""The most unknowns that are solved for without Python."""
_DOUBLE = ir.DoubleType()


@intrinsic
def solve(typing_context: Any, jacobian: JacobianType, args: Any, answer: Any, rhs: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, values: Sequence[Any]) -> Any:
        jacobian, args, answer, rhs = typed(sig, values)
        solution = cgutils.alloca_once(builder, rhs[1].type)
        # Under an outer derivative a rule runs for a seed of zero too, which is no reason for a refusal.
        with builder.if_else(any_float(context, builder, [rhs], is_nonzero)) as (needed, trivial):
            with needed:
                builder.store(_solution(RootPoint(context, builder, jacobian, args, answer), rhs)[1], solution)
            with trivial:
                builder.store(zero_vector(context, builder, rhs)[1], solution)
        return builder.load(solution)

    return rhs(jacobian, args, answer, rhs), emit


def _solution(point: RootPoint, rhs: Typed) -> Typed:
    if point.equation.linear_solver:
        solution = users_solver.by_users_solver(point, point.equation.linear_solver, rhs)
        point.finish(solution, users_solver.FAULTS)
    elif rhs[0] == ARRAY:
        solution = _by_size(point, rhs)
        point.finish(solution, [Fault.SINGULAR, Fault.NOT_CONVERGED])
    else:
        slope = slope_at(point)
        point.fail_if(is_zero(point.builder, slope), Fault.SINGULAR)
        solution = rhs[0], point.builder.fdiv(rhs[1], slope)
        point.finish(solution, [Fault.SINGULAR])
    return solution


def _by_size(point: RootPoint, rhs: Typed) -> Typed:
    context, builder = point.context, point.builder
    solution = contiguous_copy(context, builder, rhs)
    size = fields_of(context, builder, rhs).nitems
    products = Products.at(point)
    with builder.if_else(builder.icmp_signed("<=", size, size.type(_NATIVE))) as (small, large):
        with small:
            _by_elimination(point, products, solution, size)
        with large:
            builder.store(solve_in_python(context, builder, products, solution), point.fault)
    products.release(context, builder)
    return solution


def _by_elimination(point: RootPoint, products: Products, solution: Typed, size: Any) -> None:
    context, builder = point.context, point.builder
    matrix_and_vector = builder.mul(size, builder.add(size, size.type(1)))
    work = empty_vector(context, builder, builder.mul(matrix_and_vector, size.type(2)))
    unit = zero_vector(context, builder, solution)
    is_finite = cgutils.alloca_once_value(builder, cgutils.true_bit)
    with cgutils.for_range(builder, size) as loop:
        entry = builder.gep(data_of(context, builder, unit), [loop.index])
        builder.store(_DOUBLE(1), entry)
        column = products.times(context, builder, unit)
        builder.store(_DOUBLE(0), entry)
        start = builder.gep(data_of(context, builder, work), [builder.mul(loop.index, size)])
        gather(context, builder, [column], start)
        builder.store(builder.and_(builder.load(is_finite), point.is_finite([column])), is_finite)
        context.nrt.decref(builder, *column)
    with builder.if_else(builder.not_(builder.load(is_finite))) as (undefined, finite):
        with undefined:
            # Every bit set is a NaN.
            cgutils.memset(builder, data_of(context, builder, solution), builder.mul(size, size.type(8)), 0xFF)
        with finite:
            operands = [work, solution, (types.float64, _DOUBLE(point.equation.epsilon))]
            _, is_regular = call_own(context, builder, eliminate, operands)
            point.fail_if(builder.not_(is_regular), Fault.SINGULAR)
    for temporary in (work, unit):
        context.nrt.decref(builder, *temporary)
