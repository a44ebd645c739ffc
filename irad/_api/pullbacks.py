"""The dispatchers behind `vjp`: the forward sweep now, and the reverse sweep as often as wanted."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numba.core import types

from .._capture.level import Level
from .._core.dispatch import inputs_named
from .._core.dispatchers.generated import Specialization
from .._core.dispatchers.transformed import Transformed
from .._core.linearization import linearization_of
from .._core.options import Options
from .._core.problem import require_outputs
from .._core.selection import Selection, members
from .._core.tapes.pullback import PullbackType, PullDispatcher, Recorded
from .._functions.arguments import Selector, positions_of
from .._once import once
from .._tree.leaves import Typed, pack
from .._tree.pooled.pools import require_spread
from .following import Following


class _MakesPullbacks(Transformed):
    @once
    def _pulls(self) -> dict[object, PullDispatcher]:
        return {}

    def _pullback_type(
        self, argument_types: tuple[Any, ...], parts: Sequence[str], is_bare: bool, outcome: Any, gradients: Any
    ) -> PullbackType:
        """It stays the same when the derivative is replaced, so that compiled callers can follow."""
        if (key := (argument_types, *parts, is_bare)) not in self._pulls:
            self._pulls[key] = PullDispatcher(self, argument_types, parts, is_bare)
        return PullbackType(self._pulls[key], outcome, gradients)


class VjpDispatcher(_MakesPullbacks):
    def __init__(self, function: Any, wrt: Selector, options: Options, out: Selector | None) -> None:
        self._wrt, captured = inputs_named(function, wrt)
        self._outputs = () if out is None else tuple(positions_of(function, out, "out"))
        self._outputs_as_tuple = isinstance(out, tuple | list)
        super().__init__(function, function.py_func, self._wrt.positions, captured, options)
        self._signature = inspect.signature(self.py_func)
        self._has_star = any(each.kind is each.VAR_POSITIONAL for each in self._signature.parameters.values())

    def __repr__(self) -> str:
        return self._describe("vjp", self._wrt.as_tuple)

    @property
    def cache_key(self) -> object:
        return super().cache_key, self._wrt, self._outputs, self._outputs_as_tuple

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        try:
            result, pullback = super().__call__(*args, **keywords)
        except TypeError as error:
            if len(args) > len(self._signature.parameters):
                error.add_note(f"Pass the arguments of {self.__name__}{self._signature}, and no more.")
                error.add_note("This returns (result, pullback), and the cotangent goes to the pullback.")
            raise
        pullback.result = result
        if pullback._numba_type_.has_groups:
            pullback.model = self._wrt.among([*self._by_position(args, keywords), *[None] * len(self._captured)])
        return result, pullback

    def _by_position(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Sequence[Any]:
        if len(args) == len(self._signature.parameters) and not self._has_star:
            return args
        given = self._signature.bind(*args, **keywords).arguments
        return [given.get(name, parameter.default) for name, parameter in self._signature.parameters.items()]

    def result_model(self, args: Sequence[Any]) -> Any:
        """The outputs are like the arguments. Only its type tells whether a result stands ahead of them."""
        if not self._outputs:
            return None
        outputs = [args[position] for position in self._outputs]
        returns = any(len(pull.parts) > len(outputs) for pull in self._pulls.values())
        parts = [None, *outputs] if returns else outputs
        return (tuple(parts) if self._outputs_as_tuple or len(parts) > 1 else parts[0]), None

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        problem = replace(self._posed(argument_types, outer, self._outputs), outputs=self._outputs)
        require_outputs(problem)
        require_spread(problem.outcome_types)  # a cotangent comes too late to fall back on a spread tree
        linearization = linearization_of(problem, outer)
        forward, outcome = linearization.forward(), Selection.of_outcome(problem.outcome_types, self._outputs_as_tuple)
        names = ["the result", *(f"`{problem.input_names[position]}`" for position in self._outputs)]
        whole, gradients = outcome.type_in(problem.outcome_types), self._wrt.type_in(problem.gradients_type)
        parts = [names[position] for position in outcome.positions]
        type = self._pullback_type(argument_types, parts, not outcome.as_tuple, whole, gradients)
        recorder = forward.recorder()

        def emit(context: Any, builder: Any, arguments: Typed) -> Any:
            both = (
                types.Tuple([problem.result_type, type]),
                recorder.record(context, builder, type, self._wrt, arguments),
            )
            result, tape = members(builder, both)
            inputs = members(builder, linearization.inputs(context, builder, arguments))
            outputs = [inputs[position] for position in self._outputs]
            for output in outputs:
                context.nrt.incref(builder, *output)
            returned = outcome.value_in(context, builder, pack(context, builder, [result, *outputs]))
            return pack(context, builder, [returned, tape])[1]

        return Recorded(types.Tuple([whole, type]), emit, (forward.used(),), forward=forward, chosen=self._wrt)


class FollowingVjp(Following, _MakesPullbacks):
    """A pullback has to lead back to this, and not to a variant: an outer derivative may choose another."""

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        inner = super().specialize(argument_types, outer)
        whole, type = inner.result_type
        own = self._pullback_type(argument_types, type.dispatcher.parts, type.dispatcher.is_bare, whole, type.gradients)
        return replace(inner, result_type=types.Tuple([whole, own]))
