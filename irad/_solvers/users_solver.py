"""Emits calls of the linear solver that the user has given a root, and holds it to the true Jacobian.

One product tells whether it has solved the system. If it has only come close, it is called again on what is left,
which is iterative refinement. One that ignores `transposed`, or stops far too soon, is thus mended or refused.
"""

from llvmlite import ir
from numba.core import cgutils, types

from .._capture.rule_calls.memory import private_copy
from .._capture.rule_calls.parts import CompiledPart
from .._emit import markers
from .._tree.emitted.clone import clone
from .._tree.leaves import Typed, member_of
from .equation import paths_not_left_out, unpack_arguments
from .faults import Fault
from .jacobian import zero_vector
from .point import RootPoint
from .products import Products, has_products
from .vectors import Overwrite, count_floats, data_of, largest_magnitude, subtract_from, to_vector

FAULTS = (Fault.SINGULAR, Fault.WRONG_SOLUTION_SIZE, Fault.UNSOLVED)
_MOST_CALLS = 40


def by_users_solver(point: RootPoint, solver: CompiledPart, rhs: Typed) -> Typed:
    """A new reference to the solution."""
    if not has_products(point):  # as where the residual hands the result to foreign code
        return _call(point, solver, rhs)
    context, builder = point.context, point.builder
    products = Products.at(point)
    scale = largest_magnitude(context, builder, rhs)
    enough, tolerable = (ir.DoubleType()(point.equation.epsilon**power) for power in (0.4, 0.2))
    error = cgutils.alloca_once_value(builder, ir.DoubleType()(1))
    solution = cgutils.alloca_once_value(builder, zero_vector(context, builder, rhs)[1])
    _, negated = subtract_from(context, builder, zero_vector(context, builder, rhs), rhs)
    excess = cgutils.alloca_once_value(builder, negated)  # J solution - rhs
    type = rhs[0]
    with cgutils.for_range(builder, markers.I64(_MOST_CALLS)) as loop:
        correction = _call(point, solver, (type, builder.load(excess)))
        improved = subtract_from(context, builder, (type, builder.load(solution)), correction)
        builder.store(improved[1], solution)
        context.nrt.decref(builder, *correction)
        context.nrt.decref(builder, type, builder.load(excess))
        left = subtract_from(context, builder, products.times(context, builder, improved), rhs)
        builder.store(left[1], excess)
        before = builder.load(error)
        now = builder.fdiv(largest_magnitude(context, builder, left), scale)
        builder.store(now, error)
        # The first call may leave more than it found, as a preconditioner does.
        is_gaining = builder.or_(cgutils.is_null(builder, loop.index), builder.fcmp_ordered("<", now, before))
        is_short = builder.and_(builder.fcmp_ordered(">", now, enough), builder.not_(point.has_failed()))
        with builder.if_then(builder.not_(builder.and_(is_short, is_gaining))):
            loop.do_break()
    is_far = builder.fcmp_ordered(">", builder.load(error), tolerable)
    point.fail_if(builder.and_(is_far, builder.not_(point.has_failed())), Fault.UNSOLVED)
    context.nrt.decref(builder, type, builder.load(excess))
    products.release(context, builder)
    return type, builder.load(solution)


def _call(point: RootPoint, solver: CompiledPart, rhs: Typed) -> Typed:
    context, builder = point.context, point.builder
    originals = [*unpack_arguments(builder, point.args), point.answer]
    copies = [private_copy(context, builder, each) for each in originals]  # it may overwrite them
    tree = _like_residual(point, rhs)
    is_transposed = types.boolean, cgutils.bool_t(point.jacobian.is_transposed)
    returned = solver.call(context, builder, [*copies, tree, is_transposed])
    parts = [member_of(builder, returned, path) for path in paths_not_left_out(returned[0], tree[0])]
    counts = [count_floats(context, builder, each) for each in (parts, [rhs])]
    solution = cgutils.alloca_once(builder, rhs[1].type)
    with builder.if_else(builder.icmp_signed("==", *counts)) as (fits, misfit):
        with fits:
            builder.store(to_vector(context, builder, parts, rhs[0])[1], solution)
            was_finite = point.is_finite([rhs, point.unknowns])
            point.fail_if(builder.and_(was_finite, builder.not_(point.is_finite(parts))), Fault.SINGULAR)
        with misfit:
            builder.store(zero_vector(context, builder, rhs)[1], solution)
            point.fail_if(cgutils.true_bit, Fault.WRONG_SOLUTION_SIZE)
    for temporary in [*copies, tree, returned]:
        context.nrt.decref(builder, *temporary)
    return rhs[0], builder.load(solution)


def _like_residual(point: RootPoint, vector: Typed) -> Typed:
    context, builder = point.context, point.builder
    unknowns = data_of(context, builder, point.unknowns)
    type, model = point.equation.evaluate(context, builder, point.args, point.answer, unknowns)
    copy = clone(context, builder, (type, model))  # the residual may hold an argument, or one array twice
    context.nrt.decref(builder, type, model)
    return type, Overwrite(context, builder, data_of(context, builder, vector)).visit(type, copy)
