"""The dispatcher behind `jvp` and `hvp`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from numba.core import types

from .._capture.level import Level
from .._functions.arguments import parameters_of, with_tangent
from .._functions.captured import Captured, source_of
from .._functions.variant import hidden_parameters
from .._tree.leaves import Typed, gradient_type, keeps_its_shape, member_of, pack
from .cached import Cached
from .dispatch import Specialization, model_with
from .options import DEFAULTS, Options
from .problem import Problem, Seeding, require_outputs
from .tangent_emitter import TangentEmitter


@dataclass(frozen=True)
class DirectionalOptions:
    positions: tuple[int, ...]
    captured: tuple[Captured, ...]
    as_tuple: bool
    outputs: tuple[int, ...] = ()
    outputs_as_tuple: bool = False
    of_gradient: bool = False
    """Whether the function is the gradient for these positions, and only the tangent is returned."""
    shared: Options = DEFAULTS


class Directional(Cached):
    def __init__(self, function: Any, options: DirectionalOptions) -> None:
        self._options = options
        own = [position for position in options.positions if position >= len(hidden_parameters(source_of(function)))]
        parameters, self.tangent_position = with_tangent(parameters_of(function), own)
        super().__init__(function, model_with(parameters, function.py_func), options.positions, options.captured)

    def __repr__(self) -> str:
        return self._describe("hvp" if self._options.of_gradient else "jvp", self._options.as_tuple)

    def _without_tangent(self, items: Sequence[Any]) -> list[Any]:
        return [*items[: self.tangent_position], *items[self.tangent_position + 1 :]]

    def result_model(self, args: Sequence[Any]) -> Any:
        inputs = [*self._without_tangent(args), *[None] * len(self._options.captured)]
        chosen = tuple(inputs[position] for position in self._options.positions)
        return (chosen if self._options.as_tuple else chosen[0]) if self._options.of_gradient else None

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        options, problem = self._options, self._problem(argument_types, outer)
        adjoint = self._adjoint(problem, outer)
        parts = [problem.result_type] * (problem.result_type != types.none)
        parts += [problem.inputs_type[position] for position in options.outputs]
        is_bare = len(parts) == 1 and not options.outputs_as_tuple
        whole = parts[0] if is_bare else types.BaseTuple.from_types(parts)
        result_type = (
            gradient_type(whole) if options.of_gradient else types.BaseTuple.from_types([whole, gradient_type(whole)])
        )

        def emit(context: Any, builder: Any, arguments: Typed) -> Any:
            given = [member_of(builder, arguments, (n,)) for n in range(len(argument_types))]
            driver = TangentEmitter(problem, adjoint, context, builder)
            tangents = self._by_position(context, builder, given[self.tangent_position], len(problem.inputs_type))
            returned, stream = driver.push(pack(context, builder, self._without_tangent(given)), tangents)
            if problem.drops_result:
                models, bare = (
                    [member_of(builder, driver.originals, (n,)) for n in options.positions],
                    not options.as_tuple,
                )
            else:
                outputs = [member_of(builder, driver.originals, (n,)) for n in options.outputs]
                models, bare = [returned] * (returned[0] != types.none) + outputs, is_bare
            result = models[0] if bare else pack(context, builder, models)
            (tangent,) = driver.unpack(stream, [result])
            if not options.of_gradient:
                context.nrt.incref(builder, *result)
            context.nrt.decref(builder, *returned)
            context.nrt.decref(builder, *stream)
            return (
                tangent[1] if options.of_gradient else context.make_tuple(builder, result_type, [result[1], tangent[1]])
            )

        return Specialization(result_type, emit, adjoint)

    def _by_position(self, context: Any, builder: Any, tangent: Typed, count: int) -> Typed:
        tangents: list[Typed] = [(types.none, context.get_dummy_value())] * count
        for index, position in enumerate(self._options.positions):
            tangents[position] = member_of(builder, tangent, (index,)) if self._options.as_tuple else tangent
        return pack(context, builder, tangents)

    def _problem(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Problem:
        options, tangent = self._options, argument_types[self.tangent_position]
        problem = self._posed(tuple(self._without_tangent(argument_types)), outer)
        count = len(options.positions)
        if isinstance(tangent, types.Omitted | types.NoneType):
            raise problem.refusal("the tangent is missing", "Pass tangent=..., with the structure of what wrt names.")
        if options.as_tuple and not (isinstance(tangent, types.BaseTuple) and len(tangent) == count):
            raise problem.refusal(f"the tangent has type {tangent}", f"Pass a tuple of {count}, as wrt is.")
        if len(set(options.positions)) < count:
            raise problem.refusal("wrt names an input twice", "Name it once, and add up its tangents.")
        keeps_shape = all(keeps_its_shape(problem.inputs_type[position]) for position in options.positions)
        problem = replace(
            problem,
            seeding=Seeding.FORWARD,
            outputs=options.outputs,
            options=options.shared,
            drops_result=options.of_gradient and keeps_shape,
        )
        require_outputs(problem)
        return problem
