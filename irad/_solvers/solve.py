"""Solves an equation's linearisation at the answer: by the user's solver, by a division, in native code or in Python.

Where the Jacobian or the right-hand side is not finite, as after a solver has returned NaN, the solution is NaN.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from .._capture.rule_calls.memory import private_copy
from .._capture.rule_calls.parts import CompiledPart, call_own
from .._capture.rule_calls.search import any_float, is_nonzero, is_not_finite
from .._emit import markers
from .._tree.arrays import contiguous_copy, fields_of
from .._tree.clone import clone
from .._tree.leaves import Typed, member_of
from .dense import eliminate
from .equation import RootEquation, JacobianType, paths_not_left_out, unpack_arguments
from .faults import Fault
from .jacobian import refuse_if, typed, zero_vector
from .large import solve_in_python
from .products import Products, slope_at
from .vectors import ARRAY, Overwrite, count_floats, data_of, empty_vector, gather, to_vector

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
                builder.store(_Solve(context, builder, jacobian, args, answer).solution(rhs)[1], solution)
            with trivial:
                builder.store(zero_vector(context, builder, rhs)[1], solution)
        return builder.load(solution)

    return rhs(jacobian, args, answer, rhs), emit


class _Solve:
    def __init__(self, context: Any, builder: Any, jacobian: Typed, args: Typed, answer: Typed) -> None:
        self.context, self.builder = context, builder
        self.equation: RootEquation = jacobian[0].equation
        self.is_transposed: bool = jacobian[0].is_transposed
        self.args, self.answer = args, answer
        self.unknowns = to_vector(
            context, builder, self.equation.unknowns_in(builder, answer), self.equation.vector_type
        )
        self.point = [jacobian, args, answer, self.unknowns]
        self.fault = cgutils.alloca_once_value(builder, markers.I64(Fault.NONE))

    def solution(self, rhs: Typed) -> Typed:
        context, builder = self.context, self.builder
        if self.equation.linear_solver:
            solution = self._by_users_solver(self.equation.linear_solver, rhs)
            faults = [Fault.SINGULAR, Fault.WRONG_SOLUTION_SIZE]
        elif rhs[0] == ARRAY:
            solution = self._by_size(rhs)
            faults = [Fault.SINGULAR, Fault.NOT_CONVERGED]
        else:
            solution = self._by_division(rhs)
            faults = [Fault.SINGULAR]
        context.nrt.decref(builder, *self.unknowns)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, builder.load(self.fault))):
            context.nrt.decref(builder, *solution)
            for fault in faults:
                is_it = builder.icmp_signed("==", builder.load(self.fault), markers.I64(fault))
                refuse_if(context, builder, is_it, self.equation, fault)
        return solution

    def _fail_if(self, condition: Any, fault: Fault) -> None:
        self.builder.store(
            self.builder.select(condition, markers.I64(fault), self.builder.load(self.fault)), self.fault
        )

    def _by_division(self, rhs: Typed) -> Typed:
        builder = self.builder
        slope = slope_at(self.context, builder, self.point)
        self._fail_if(builder.fcmp_ordered("==", slope, _DOUBLE(0)), Fault.SINGULAR)
        return rhs[0], builder.fdiv(rhs[1], slope)

    def _by_size(self, rhs: Typed) -> Typed:
        context, builder = self.context, self.builder
        solution = contiguous_copy(context, builder, rhs)
        size = fields_of(context, builder, rhs).nitems
        products = Products.at(context, builder, self.point)
        with builder.if_else(builder.icmp_signed("<=", size, size.type(_NATIVE))) as (small, large):
            with small:
                self._by_elimination(products, solution, size)
            with large:
                builder.store(solve_in_python(context, builder, products, solution), self.fault)
        products.release(context, builder)
        return solution

    def _by_elimination(self, products: Products, solution: Typed, size: Any) -> None:
        context, builder = self.context, self.builder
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
            builder.store(builder.and_(builder.load(is_finite), self._is_finite([column])), is_finite)
            context.nrt.decref(builder, *column)
        with builder.if_else(builder.not_(builder.load(is_finite))) as (undefined, finite):
            with undefined:
                # Every bit set is a NaN.
                cgutils.memset(builder, data_of(context, builder, solution), builder.mul(size, size.type(8)), 0xFF)
            with finite:
                operands = [work, solution, (types.float64, _DOUBLE(self.equation.epsilon))]
                _, is_regular = call_own(context, builder, eliminate, operands)
                self._fail_if(builder.not_(is_regular), Fault.SINGULAR)
        for temporary in (work, unit):
            context.nrt.decref(builder, *temporary)

    def _by_users_solver(self, solver: CompiledPart, rhs: Typed) -> Typed:
        context, builder = self.context, self.builder
        args = unpack_arguments(builder, self.args)
        copies = [private_copy(context, builder, each) for each in (*args, self.answer)]  # it may overwrite them
        tree = self._like_residual(rhs)
        returned = solver.call(context, builder, [*copies, tree, (types.boolean, cgutils.bool_t(self.is_transposed))])
        parts = [member_of(builder, returned, path) for path in paths_not_left_out(returned[0], tree[0])]
        counts = [count_floats(context, builder, each) for each in (parts, [rhs])]
        solution = cgutils.alloca_once(builder, rhs[1].type)
        with builder.if_else(builder.icmp_signed("==", *counts)) as (fits, misfit):
            with fits:
                builder.store(to_vector(context, builder, parts, rhs[0])[1], solution)
                was_finite = self._is_finite([rhs, self.unknowns])
                self._fail_if(builder.and_(was_finite, builder.not_(self._is_finite(parts))), Fault.SINGULAR)
            with misfit:
                builder.store(zero_vector(context, builder, rhs)[1], solution)
                self._fail_if(cgutils.true_bit, Fault.WRONG_SOLUTION_SIZE)
        for temporary in [*copies, tree, returned]:
            context.nrt.decref(builder, *temporary)
        return rhs[0], builder.load(solution)

    def _like_residual(self, vector: Typed) -> Typed:
        context, builder = self.context, self.builder
        at = data_of(context, builder, self.unknowns)
        type, model = self.equation.evaluate(context, builder, self.args, self.answer, at)
        copy = clone(context, builder, (type, model))  # the residual may hold an argument, or one array twice
        context.nrt.decref(builder, type, model)
        return type, Overwrite(context, builder, data_of(context, builder, vector)).visit(type, copy)

    def _is_finite(self, values: Sequence[Typed]) -> Any:
        builder = self.builder
        return builder.not_(any_float(self.context, builder, values, is_not_finite))
