"""The dispatcher behind `grad` and `value_and_grad`."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numba.core import types

from .._capture.level import Level
from .._functions.captured import Captured
from .._tree.leaves import Typed, member_of, pack
from .cached import Cached
from .call_emitter import CallEmitter, gradients_type
from .dispatch import Specialization
from .options import Options
from .problem import Problem


@dataclass(frozen=True)
class GradientOptions:
    positions: tuple[int, ...]
    captured: tuple[Captured, ...]
    as_tuple: bool
    with_value: bool
    has_aux: bool
    shared: Options


class Gradient(Cached):
    def __init__(self, function: Any, options: GradientOptions) -> None:
        self._options = options
        self._keeps_result = options.with_value or options.has_aux
        super().__init__(function, function.py_func, options.positions, options.captured)

    def __repr__(self) -> str:
        return self._describe("value_and_grad" if self._options.with_value else "grad", self._options.as_tuple)

    def _arrange(
        self, gradients: Any, result: Any, pick: Callable[[Any, int], Any], pack: Callable[[list[Any]], Any]
    ) -> Any:
        """What a call returns, whether made of types, compiled values or Python's."""
        options = self._options
        chosen = [pick(gradients, position) for position in options.positions]
        gradient = pack(chosen) if options.as_tuple else chosen[0]
        if options.with_value:
            return pack([result, gradient])
        return pack([gradient, pick(result, 1)]) if options.has_aux else gradient

    def result_model(self, args: Sequence[Any]) -> Any:
        return self._arrange([*args, *[None] * len(self._options.captured)], (None, None), operator.getitem, tuple)

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        problem = self._problem(argument_types, outer)
        adjoint = self._adjoint(problem, outer)
        result_type = self._arrange(
            gradients_type(problem), problem.result_type, operator.getitem, types.BaseTuple.from_types
        )

        def emit(context: Any, builder: Any, arguments: Typed) -> Any:
            found, results = CallEmitter(problem, adjoint, context, builder).call(arguments)
            parts = (gradients_type(problem), found), (problem.result_type, builder.extract_value(results, 0))
            returned = self._arrange(
                *parts, lambda whole, n: member_of(builder, whole, (n,)), partial(pack, context, builder)
            )
            context.nrt.incref(builder, *returned)
            for part in parts:
                context.nrt.decref(builder, *part)
            return returned[1]

        return Specialization(result_type, emit, adjoint)

    def _problem(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Problem:
        options = self._options
        limit = None if outer else options.shared.tape_limit  # an inner tape is the outer's data
        problem = replace(
            self._posed(argument_types, outer),
            seeded=((0,) if options.has_aux else (),),
            tape_limit=limit,
            options=options.shared,
        )
        value = problem.result_type
        if options.has_aux:
            if not isinstance(value, types.BaseTuple) or len(value) != 2:
                raise problem.refusal(f"has_aux needs a result (value, aux), not {value}", "Return such a pair.")
            value = value[0]
        if isinstance(value, types.Array) and value.ndim == 0:
            value = value.dtype
        if not isinstance(value, types.Float):
            text = f"a gradient needs a real float as the result, and this function returns {value}"
            raise problem.refusal(text, _advice_on_result(value))
        return problem


def _advice_on_result(type: Any) -> str:
    if isinstance(type, types.Optional):
        return "One path through it returns None. End every path by returning a float."
    if isinstance(type, types.Integer | types.Boolean):
        return "An integer has no derivative. Compute the result in floats, without rounding or counting."
    return (
        "Reduce it to one number, or set has_aux=True for (value, extras). For arrays, use irad.jacobian or "
        "irad.vjp, with out= if the function writes its result to an argument."
    )
