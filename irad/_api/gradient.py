"""The dispatcher behind `grad` and `value_and_grad`."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from numba.core import types

from .._capture.level import Level
from .._core.dispatch import inputs_named
from .._core.dispatchers.generated import Specialization
from .._core.dispatchers.transformed import Transformed
from .._core.linearization import linearization_of
from .._core.options import Options
from .._core.problem import Problem
from .._core.selection import keep_only
from .._functions.arguments import Selector
from .._tree.leaves import Typed, member_of, pack


class GradientDispatcher(Transformed):
    def __init__(self, function: Any, wrt: Selector, options: Options, with_value: bool, has_aux: bool) -> None:
        self._wrt, captured = inputs_named(function, wrt)
        self._with_value, self._has_aux = with_value, has_aux
        super().__init__(function, function.py_func, self._wrt.positions, captured, options)

    def __repr__(self) -> str:
        return self._describe("value_and_grad" if self._with_value else "grad", self._wrt.as_tuple)

    @property
    def cache_key(self) -> object:
        return super().cache_key, self._wrt, self._with_value, self._has_aux

    def _arrange(self, both: Any, pick: Callable[[Any, int], Any], make_tuple: Callable[[list[Any]], Any]) -> Any:
        """What a call returns, from the gradients and the result, be they types, compiled values or Python's."""
        gradients, result = pick(both, 0), pick(both, 1)
        chosen = [pick(gradients, position) for position in self._wrt.positions]
        gradient = make_tuple(chosen) if self._wrt.as_tuple else chosen[0]
        if self._with_value:
            return make_tuple([result, gradient])
        return make_tuple([gradient, pick(result, 1)]) if self._has_aux else gradient

    def result_model(self, args: Sequence[Any]) -> Any:
        return self._arrange(([*args, *[None] * len(self._captured)], (None, None)), operator.getitem, tuple)

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        problem = replace(self._posed(argument_types, outer), seeded=((0,) if self._has_aux else (),))
        self._require_scalar(problem)
        fused = linearization_of(problem, outer).fused(keeps_result=self._with_value or self._has_aux)

        def emit(context: Any, builder: Any, arguments: Typed) -> Any:
            both = fused.emit(context, builder, None, None, arguments)
            returned = self._arrange(
                both, lambda whole, position: member_of(builder, whole, (position,)), partial(pack, context, builder)
            )
            return keep_only(context, builder, returned, both)

        return fused.specialization(
            self._arrange(fused.result_type, operator.getitem, types.BaseTuple.from_types), emit
        )

    def _require_scalar(self, problem: Problem) -> None:
        value = problem.result_type
        if self._has_aux:
            if not isinstance(value, types.BaseTuple) or len(value) != 2:
                raise problem.refusal(f"has_aux needs a result (value, aux), not {value}", "Return such a pair.")
            value = value[0]
        if isinstance(value, types.Array) and value.ndim == 0:
            value = value.dtype
        if not isinstance(value, types.Float):
            text = f"a gradient needs a real float as the result, and this function returns {value}"
            raise problem.refusal(text, _advice_on_result(value))


def _advice_on_result(type: Any) -> str:
    if isinstance(type, types.Optional):
        return "One path through it returns None. End every path by returning a float."
    if isinstance(type, types.Integer | types.Boolean):
        return "An integer has no derivative. Compute the result in floats, without rounding or counting."
    return (
        "Reduce it to one number, or set has_aux=True for (value, extras). For arrays, use irad.jacobian or "
        "irad.vjp, with out= if the function writes its result to an argument."
    )
