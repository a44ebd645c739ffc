"""The dispatchers behind `jvp` and `hvp`. They lie beneath the other transforms, since rules use the first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numba.core import types

from .._capture.level import Level
from .._functions.arguments import Selector, parameters_of, positions_of, with_tangent
from .._functions.captured import source_of
from .._functions.variant import hidden_parameters
from .._tree.leaves import Typed, gradient_type, keeps_its_shape, member_of, pack
from .dispatch import inputs_named
from .dispatchers.forwarding import model_with
from .dispatchers.generated import Specialization
from .dispatchers.transformed import Transformed
from .entries import TangentEntry
from .linearization import linearization_of
from .options import DEFAULTS, Options
from .problem import Problem, require_outputs
from .selection import Selection, keep_only, members


class JvpDispatcher(Transformed):
    def __init__(self, function: Any, wrt: Selector, options: Options = DEFAULTS, out: Selector | None = None) -> None:
        self._wrt, captured = inputs_named(self._named_on(function), wrt)
        self._outputs = () if out is None else tuple(positions_of(function, out, "out"))
        self._outputs_as_tuple = isinstance(out, tuple | list)
        hidden_count = len(hidden_parameters(source_of(function)))
        own = [position for position in self._wrt.positions if position >= hidden_count]
        parameters, self.tangent_position = with_tangent(parameters_of(function), own)
        super().__init__(function, model_with(parameters, function.py_func), self._wrt.positions, captured, options)

    def _named_on(self, function: Any) -> Any:
        """The function whose captured variables `wrt` may name."""
        return function

    def __repr__(self) -> str:
        return self._describe("jvp", self._wrt.as_tuple)

    @property
    def cache_key(self) -> object:
        return super().cache_key, self._wrt, self._outputs, self._outputs_as_tuple

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        problem = self._problem(argument_types, outer)
        linearization = linearization_of(problem, outer)
        entry, outcome = linearization.tangent(), Selection.of_outcome(problem.outcome_types, self._outputs_as_tuple)
        whole = outcome.type_in(problem.outcome_types)
        result_type = types.BaseTuple.from_types([whole, gradient_type(whole)])

        def emit(context: Any, builder: Any, operands: Typed) -> Any:
            arguments, both = self._push(entry, context, builder, operands)
            tangents, result = members(builder, both)
            inputs = members(builder, linearization.inputs(context, builder, arguments))
            values = pack(context, builder, [result, *(inputs[position] for position in self._outputs)])
            returned = [outcome.value_in(context, builder, each) for each in (values, tangents)]
            return keep_only(context, builder, pack(context, builder, returned), both)

        return entry.specialization(result_type, emit)

    def _without_tangent(self, items: Sequence[Any]) -> list[Any]:
        return [*items[: self.tangent_position], *items[self.tangent_position + 1 :]]

    def _push(self, entry: TangentEntry, context: Any, builder: Any, operands: Typed) -> tuple[Typed, Typed]:
        """The function's own arguments, and what the entry returns."""
        given = members(builder, operands)
        tangent, arguments = given[self.tangent_position], pack(context, builder, self._without_tangent(given))
        tangents: list[Typed] = [(types.none, context.get_dummy_value())] * len(entry.problem.inputs_type)
        for index, position in enumerate(self._wrt.positions):
            tangents[position] = member_of(builder, tangent, (index,)) if self._wrt.as_tuple else tangent
        return arguments, entry.emit(context, builder, pack(context, builder, tangents), arguments)

    def _problem(self, argument_types: tuple[Any, ...], outer: Level | None) -> Problem:
        tangent, count = argument_types[self.tangent_position], len(self._wrt.positions)
        problem = replace(self._posed(tuple(self._without_tangent(argument_types)), outer), outputs=self._outputs)
        if isinstance(tangent, types.Omitted | types.NoneType):
            raise problem.refusal("the tangent is missing", "Pass tangent=..., with the structure of what wrt names.")
        if self._wrt.as_tuple and not (isinstance(tangent, types.BaseTuple) and len(tangent) == count):
            raise problem.refusal(f"the tangent has type {tangent}", f"Pass a tuple of {count}, as wrt is.")
        if len(set(self._wrt.positions)) < count:
            raise problem.refusal("wrt names an input twice", "Name it once, and add up its tangents.")
        require_outputs(problem)
        return problem


class RuleJvpDispatcher(JvpDispatcher):
    """A rule's own derivative, which reads the global arrays as the derivative `owner` does."""

    def __init__(self, function: Any, position: int, owner: str = "") -> None:
        super().__init__(function, position)
        self._owner = owner

    def _problem(self, argument_types: tuple[Any, ...], outer: Level | None) -> Problem:
        return replace(super()._problem(argument_types, outer), owner=self._owner)

    def _cache_folder(self) -> None:
        return None


class HvpDispatcher(JvpDispatcher):
    """Its function is the gradient for the same inputs, and it returns only the tangent."""

    def _named_on(self, function: Any) -> Any:
        return function.differentiated

    def __repr__(self) -> str:
        return self._describe("hvp", self._wrt.as_tuple)

    def result_model(self, args: Sequence[Any]) -> Any:
        return self._wrt.among([*self._without_tangent(args), *[None] * len(self._captured)])

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        problem = self._problem(argument_types, outer)
        keeps_shape = all(keeps_its_shape(problem.inputs_type[position]) for position in self._wrt.positions)
        entry = linearization_of(problem, outer).tangent(self._wrt if keeps_shape else None)

        def emit(context: Any, builder: Any, operands: Typed) -> Any:
            _, both = self._push(entry, context, builder, operands)
            return keep_only(context, builder, member_of(builder, both, (0, 0)), both)

        return entry.specialization(gradient_type(problem.result_type), emit)
