"""Writes what stands in for a solver with a root: the real solver, untaped, and then Newton steps that are traced.

    x = solver(args)                        a constant
    for each derivative around the call:
        x = x - J^-1 F(args, x)             J is the Jacobian of F in x at the answer, and constant too

Each step is zero in value, so the answer stays as the solver left it. Its derivative is the implicit function theorem.
As the arguments move by d, the error of x starts at O(d), and a step with the Jacobian of the point multiplies it by
O(d). So after k steps k derivatives are right. The residual is traced like any other code, in whatever mode, and the
only rule is that of a linear solve with a constant matrix.
"""

from numba.core import types

from .._capture.rule_calls.callee import Callee
from .._capture.rule_calls.contract import ReturnedOutput, UndeclaredWrites
from .._capture.rule_calls.memory import can_change, private_copy
from .._capture.rule_calls.overlap import harmful_overlaps, overlap_of
from .._capture.rule_calls.parts import call_own
from .._capture.rule_calls.real import RealCall
from .._capture.rule_calls.state import uses_argument
from .._compat.values import set_value, value_of
from .._emit import markers
from .._tree.emitted.arrays import copy_into, fields_of
from .._tree.emitted.strided import copy_if
from .._tree.leaves import Typed, has_floats, insert, leaves_of, map_leaves, member_of, with_default
from .equation import RootEquation, RootProblem, equation_of, pack_arguments
from .steps import correction
from .vectors import Overwrite, StopInPlace, StoppedCopy, data_of, subtract_from, to_vector


def write_root_call(callee: Callee) -> None:
    context, builder, root = callee.context, callee.builder, callee.rule.root
    assert root is not None
    real = RealCall(callee)
    for overlap, (_, is_harmful) in harmful_overlaps(real).items():
        markers.raise_if(context, builder, is_harmful, callee.refusal(overlap.problem, overlap.advice))
    on_entry = [_as_on_entry(callee, position) for position in range(len(callee.args))]
    args = pack_arguments(context, builder, on_entry)
    writes = UndeclaredWrites(callee)
    returned, _ = real.call(writes)
    result = real.with_outputs(returned)
    if not has_floats(result[0]):
        raise callee.refusal("this solver returns no floats", "Name the arguments that it writes in out=.")

    argument_types = tuple(type for type, _ in on_entry)
    equation = equation_of(RootProblem(callee.compiled.py_func, callee.rule.outputs, root, argument_types, result[0]))
    answer = map_leaves(context, builder, result, lambda leaf: _constant_copy(callee, leaf))
    unknowns = to_vector(context, builder, equation.unknowns_in(builder, answer), equation.vector_type)
    for _ in callee.levels:
        unknowns = _stepped(callee, equation, args, answer, unknowns)
    for name, has_changed in writes.changes():
        problem = f"the residual of {equation.solver.__name__} writes its argument `{name}`"
        markers.raise_if(context, builder, has_changed, equation.refusal(problem, "Let it work on a copy."))

    overwrite = Overwrite(context, builder, data_of(context, builder, unknowns))
    for leaf in leaves_of(result[0], ""):
        walk = overwrite if leaf.path in equation.unknowns else StopInPlace(context, builder)
        result = result[0], insert(builder, result[1], walk.visit(*member_of(builder, result, leaf.path)), leaf.path)
    for returned_output in real.returned_outputs:
        result = _with_output_returned(callee, equation, result, returned_output)
    for temporary in (args, answer, unknowns):
        context.nrt.decref(builder, *temporary)
    real.return_from(result)


def _as_on_entry(callee: Callee, position: int) -> Typed:
    """A new reference to an argument, or to a copy of what the solver is about to overwrite in it."""
    context, builder, rule = callee.context, callee.builder, callee.rule
    arg = with_default(context, builder, callee.args[position])
    is_read = any(uses_argument(part, position) for part in rule.parts)

    def keep(leaf: Typed) -> Typed:
        if not (is_read and rule.outputs and can_change(leaf[0])):
            context.nrt.incref(builder, *leaf)
            return leaf
        if position in rule.outputs or not isinstance(leaf[0], types.Array):
            return private_copy(context, builder, leaf)
        is_overwritten = context.get_constant(types.boolean, False)
        for array in callee.written_arrays():
            is_overwritten = builder.or_(is_overwritten, overlap_of(context, builder, array.part, leaf))
        return copy_if(context, builder, is_overwritten, leaf)

    return map_leaves(context, builder, arg, keep)


def _constant_copy(callee: Callee, leaf: Typed) -> Typed:
    if has_floats(leaf[0]):
        return leaf[0], StoppedCopy(callee.context, callee.builder).visit(*leaf)
    return private_copy(callee.context, callee.builder, leaf)


def _stepped(callee: Callee, equation: RootEquation, args: Typed, answer: Typed, unknowns: Typed) -> Typed:
    """An array of unknowns is changed in place."""
    context, builder = callee.context, callee.builder
    tree = equation.evaluate(context, builder, args, answer, data_of(context, builder, unknowns))
    residual = to_vector(context, builder, [tree], equation.vector_type)
    operands = [(equation.jacobian, context.get_dummy_value()), args, answer, unknowns, residual]
    step = call_own(context, builder, correction, operands)
    unknowns = subtract_from(context, builder, unknowns, step)
    for temporary in (tree, residual, step):
        context.nrt.decref(builder, *temporary)
    return unknowns


def _with_output_returned(callee: Callee, equation: RootEquation, result: Typed, returned: ReturnedOutput) -> Typed:
    """Where the solver has returned an `out` array, so does this. The residual may name it in either place."""
    context, builder, output = callee.context, callee.builder, returned.output.part
    path = (0, *returned.path)
    copy = member_of(builder, result, path)
    chosen = fields_of(context, builder, copy)
    with builder.if_then(returned.is_same):
        if path in equation.unknowns:
            copy_into(context, builder, output, copy)
        context.nrt.decref(builder, *copy)
        context.nrt.incref(builder, *output)
        set_value(chosen, output[1])
    return result[0], insert(builder, result[1], value_of(chosen), path)
