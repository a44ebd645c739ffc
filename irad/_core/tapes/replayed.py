"""A tape that is only a copy of what a plain call started from. Each pull runs both sweeps on that.

It serves a `tape_limit`, since a replay overwrites the memory that it runs on, which the caller has back by then. And
it serves an outer derivative, which follows such a copy like any other.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from numba.core import cgutils, types

from ..._capture.extents import state_size
from ..._capture.rule_calls.memory import full_clone
from ..._capture.rule_calls.state import GENERATORS, ThreadState, bytes_at
from ..._emit import markers
from ..._emit.externals import RANDOM_STATES
from ..._tree.arrays import clear_array, contiguous_copy, copy_into, fields_of
from ..._tree.leaves import Leaf, Typed, holds, insert, leaves_of, member_of, pack
from ..calls.call_emitter import CallEmitter
from ..derivative import CompiledDerivative
from ..flat_values import FLAT_BUFFER, new_buffer
from ..native import with_cleanup
from ..problem import Problem
from ..root import call_function
from ..selection import keep_only, members
from .recorder import Recorder

_BYTES = types.Array(types.uint8, 1, "C")


class ReplayedRecorder(Recorder):
    """Saves a copy of each leaf of the arguments, and the state of each random generator."""

    def __init__(self, problem: Problem, derivative: CompiledDerivative, name: str) -> None:
        super().__init__(problem, derivative, name)
        count = len(problem.argument_types)
        self.arguments_type = types.BaseTuple.from_types(problem.inputs_type.types[:count])
        self.leaves = list(leaves_of(self.arguments_type, ""))
        self.generators = [leaf for leaf in self.leaves if isinstance(leaf.type, types.NumPyRandomGeneratorType)]
        self.thread_states = [ThreadState(*state) for state in RANDOM_STATES] if derivative.draws else []
        self._require_repeatable()

    def _require_repeatable(self) -> None:
        problem, derivative = self.problem, self.derivative
        if self.is_traced:
            occasion, advice = "inside another derivative", "Differentiate grad or jvp instead."
        else:
            occasion, advice = "with a tape_limit", "Use grad or value_and_grad, or leave out tape_limit."
        for leaf in self.leaves:
            if holds(leaf.type, types.DeferredType):
                raise problem.refusal(f"{occasion} a pullback copies the arguments, but no recursive jitclass", advice)
            if holds(leaf.type, GENERATORS) and leaf not in self.generators:
                text = (
                    f"{occasion} a pullback runs the function again, and cannot wind back the generator in {leaf.type}"
                )
                raise problem.refusal(text, "Pass the Generator as an argument of its own.")
            if holds(leaf.type, (types.CPointer, types.RawPointer, types.IteratorType)):
                raise problem.refusal(f"{occasion} a pullback copies the arguments, but no {leaf.type}", advice)
        if self.is_traced and derivative.has_foreign_effects:
            text = (
                f"{occasion} a pullback runs the function again, and this one calls foreign code that may have effects"
            )
            raise problem.refusal(text, advice)

    @property
    def saved_type(self) -> Any:
        copies = [_BYTES if isinstance(leaf.type, types.Record) else leaf.type for leaf in self.leaves]
        states = [_BYTES] * (len(self.thread_states) + len(self.generators))
        return types.Tuple([types.BaseTuple.from_types(copies), types.BaseTuple.from_types(states)])

    def run_forward(self, context: Any, builder: Any, *operands: Typed) -> tuple[Typed, Typed]:
        problem, call = self.problem, CallEmitter(self.problem, self.derivative, context, builder)
        inputs = call.inputs(operands[-1])
        call.check_aliases(inputs)
        states = [contiguous_copy(context, builder, view) for view in self._states(context, builder, inputs)]
        copies = [_copy(context, builder, member_of(builder, inputs, leaf.path)) for leaf in self.leaves]
        saved = pack(context, builder, [pack(context, builder, copies), pack(context, builder, states)])

        def plain_call(inner: Any, given: Typed) -> Any:
            return call_function(problem, context, inner, given[1])

        release = partial(context.nrt.decref, builder, *saved)
        return with_cleanup(context, builder, problem.result_type, [inputs], plain_call, release), saved

    def run_reverse(self, context: Any, builder: Any, saved: Typed, address: Any, seeds: Typed) -> Typed:
        copies, states = (members(builder, part) for part in members(builder, saved))
        arguments, temporaries = self._fresh_arguments(context, builder, copies)
        views = self._states(context, builder, arguments)
        current = [contiguous_copy(context, builder, view) for view in views]
        _install(context, builder, views, states)

        def finish() -> None:
            _install(context, builder, views, current)
            for temporary in (*temporaries, *current):
                context.nrt.decref(builder, *temporary)

        type = FLAT_BUFFER if self.problem.is_flat else self.problem.gradients_type
        gradients = with_cleanup(context, builder, type, [arguments, seeds], partial(self._sweep, context), finish)
        finish()
        return gradients

    def _sweep(self, context: Any, builder: Any, arguments: Typed, seeds: Typed) -> Any:
        call, fields = CallEmitter(self.problem, self.derivative, context, builder), fields_of(context, builder, seeds)
        count = cgutils.alloca_once_value(builder, fields.nitems)
        if not self.problem.is_flat:
            gradients, results = call.call(arguments, fields.data, tape=count)
            context.nrt.decref(builder, *results)
            return gradients[1]
        inputs = call.inputs(arguments)
        admitted = call.admit(inputs)
        derivatives = call.own(new_buffer(context, builder, call.count_floats(inputs)))
        clear_array(context, builder, derivatives)
        results = call.run(admitted, call.accumulate_in(derivatives), fields.data, count)
        gradients = keep_only(context, builder, derivatives, results)
        call.finish()
        return gradients

    def _fresh_arguments(self, context: Any, builder: Any, copies: list[Typed]) -> tuple[Typed, list[Typed]]:
        """What the sweep may write is copied once more. It returns those copies too, to be released."""
        value, temporaries = context.get_constant_null(self.arguments_type), []
        for leaf, copy in zip(self.leaves, copies, strict=True):
            if not leaf.is_array or self._is_written(leaf):
                temporaries.append(copy := (copy[0], full_clone(context, builder, copy)))
            part = copy[1]
            if isinstance(leaf.type, types.Record):
                part = builder.bitcast(fields_of(context, builder, copy).data, context.get_value_type(leaf.type))
            value = insert(builder, value, part, leaf.path)
        return (self.arguments_type, value), temporaries

    def _is_written(self, leaf: Leaf) -> bool:
        return leaf.path[0] in self.derivative.written_arguments

    def _states(self, context: Any, builder: Any, arguments: Typed) -> list[Typed]:
        """Views of the states of the generators that the function may draw from."""
        views = [state.view(context, builder) for state in self.thread_states]
        unknown = self.problem.refusal("a pullback cannot copy this generator's state", "Use one of NumPy's own kinds.")
        for leaf in self.generators:
            generator = context.make_helper(builder, *member_of(builder, arguments, leaf.path))
            bits = context.make_helper(builder, types.NumPyRandomBitGeneratorType("bits"), generator.bit_generator)
            size = state_size(context, builder, bits.parent, bits.state_address, unknown)
            views.append(bytes_at(context, builder, builder.inttoptr(bits.state_address, markers.POINTER), size))
        return views


def _copy(context: Any, builder: Any, leaf: Typed) -> Typed:
    """A single record is only a pointer, so its bytes are kept."""
    if isinstance(leaf[0], types.Record):
        return contiguous_copy(context, builder, bytes_at(context, builder, leaf[1], markers.I64(leaf[0].size)))
    return leaf[0], full_clone(context, builder, leaf)


def _install(context: Any, builder: Any, views: Sequence[Typed], states: Sequence[Typed]) -> None:
    for view, state in zip(views, states, strict=True):
        copy_into(context, builder, view, state)
