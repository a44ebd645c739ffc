"""Emits code that keeps what a call starts from, and runs something on that later, leaving no trace."""

from collections.abc import Sequence
from typing import Any

from numba.core import types

from ..._capture.extents import state_size
from ..._capture.rule_calls.memory import can_change
from ..._capture.rule_calls.state import GENERATORS, ThreadState, bytes_at
from ..._emit import markers
from ..._emit.externals import RANDOM_STATES
from ..._tree.emitted.arrays import contiguous_copy, copy_into, fields_of
from ..._tree.leaves import Leaf, Typed, holds, insert, leaves_of, member_of, pack
from ..calls.native import Body, Cleanup, with_cleanup
from ..derivative import CompiledDerivative
from ..problem import Problem
from ..selection import members
from .extension_types import can_copy, deep_copy, hides_memory

_BYTES = types.Array(types.uint8, 1, "C")


class Start:
    """The leaves of the arguments, and the state of each random generator.

    If it `is_lasting`, the caller may change any argument meanwhile. If not, only what the call changes is copied.
    """

    def __init__(self, problem: Problem, derivative: CompiledDerivative, is_lasting: bool) -> None:
        self.problem, self.derivative, self.is_lasting = problem, derivative, is_lasting
        self.arguments_type = types.BaseTuple.from_types(problem.inputs_type.types[: len(problem.argument_types)])
        self.leaves = list(leaves_of(self.arguments_type, ""))
        self.generators = [leaf for leaf in self.leaves if isinstance(leaf.type, types.NumPyRandomGeneratorType)]
        draws = derivative.draws and not derivative.is_repeatable
        self.thread_states = [ThreadState(*state) for state in RANDOM_STATES] if draws else []

    def obstacle(self) -> str:
        """What keeps it from being saved, if anything does."""
        for leaf in self.leaves:
            if holds(leaf.type, types.DeferredType):
                return "it has no copy of a recursive jitclass"
            if holds(leaf.type, GENERATORS) and leaf not in self.generators:
                return "it cannot wind back a generator unless that is a Generator, outside any container"
            if holds(leaf.type, (types.CPointer, types.RawPointer, types.IteratorType)) or not can_copy(leaf.type):
                return f"it has no copy of the memory behind a {leaf.type}"
        return ""

    @property
    def type(self) -> Any:
        copies = [_BYTES if isinstance(leaf.type, types.Record) else leaf.type for leaf in self.leaves]
        states = [_BYTES] * (len(self.thread_states) + len(self.generators))
        return types.Tuple([types.BaseTuple.from_types(copies), types.BaseTuple.from_types(states)])

    def save(self, context: Any, builder: Any, inputs: Typed) -> Typed:
        """A new reference."""
        states = [contiguous_copy(context, builder, view) for view in self._states(context, builder, inputs)]
        copies = [self._kept(context, builder, leaf, member_of(builder, inputs, leaf.path)) for leaf in self.leaves]
        return pack(context, builder, [pack(context, builder, copies), pack(context, builder, states)])

    def run(
        self,
        context: Any,
        builder: Any,
        saved: Typed,
        result_type: Any,
        operands: Sequence[Typed],
        body: Body,
        on_error: Cleanup = lambda: None,
    ) -> Typed:
        """Emits `body`, which gets the operands and then the arguments. The generators are wound back meanwhile."""
        copies, states = (members(builder, part) for part in members(builder, saved))
        arguments, temporaries = self._fresh_arguments(context, builder, copies)
        views = self._states(context, builder, arguments)
        current = [contiguous_copy(context, builder, view) for view in views]
        _install(context, builder, views, states)

        def finish() -> None:
            _install(context, builder, views, current)
            for temporary in (*temporaries, *current):
                context.nrt.decref(builder, *temporary)

        def fail() -> None:
            finish()
            on_error()

        result = with_cleanup(context, builder, result_type, [*operands, arguments], body, fail)
        finish()
        return result

    def _may_be_written(self, leaf: Leaf) -> bool:
        if leaf.is_array:
            return leaf.path[0] in self.derivative.written_arguments
        return (can_change(leaf.type) or hides_memory(leaf.type)) and not self.derivative.is_repeatable

    def _kept(self, context: Any, builder: Any, leaf: Leaf, value: Typed) -> Typed:
        if isinstance(leaf.type, types.Record):  # which is only a pointer
            return contiguous_copy(context, builder, bytes_at(context, builder, value[1], markers.I64(leaf.type.size)))
        if self.is_lasting or self._may_be_written(leaf):
            return leaf.type, deep_copy(context, builder, value)
        context.nrt.incref(builder, *value)
        return value

    def _fresh_arguments(self, context: Any, builder: Any, copies: list[Typed]) -> tuple[Typed, list[Typed]]:
        """What may be written is copied once more. It returns those copies too, to be released."""
        value, temporaries = context.get_constant_null(self.arguments_type), []
        for leaf, copy in zip(self.leaves, copies, strict=True):
            if self._may_be_written(leaf):
                temporaries.append(copy := (copy[0], deep_copy(context, builder, copy)))
            part = copy[1]
            if isinstance(leaf.type, types.Record):
                part = builder.bitcast(fields_of(context, builder, copy).data, context.get_value_type(leaf.type))
            value = insert(builder, value, part, leaf.path)
        return (self.arguments_type, value), temporaries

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


def _install(context: Any, builder: Any, views: Sequence[Typed], states: Sequence[Typed]) -> None:
    for view, state in zip(views, states, strict=True):
        copy_into(context, builder, view, state)
