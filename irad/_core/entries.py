"""The entries of a linearization. Each can be emitted into compiled code, or called from Python.

Its operands and its result are those in the table of `linearization.py`. The last operand is the tuple of arguments,
which a call from Python spreads out.
"""

import copy
import inspect
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from numba.core import types

from .._capture.level import Level
from .._emit import markers
from .._errors import MissingRuleError
from .._functions.captured import is_stable, original_of, source_of
from .._functions.frozen import compiling_now
from .._functions.reach import functions_run_by
from .._functions.watch import Watch, compilation, note
from .._once import once
from .._runtime.link import bind
from .._tree.emitted.arrays import fields_of
from .._tree.leaves import Typed, gradient_type, member_of, pack
from ..passes.interface import Structure
from .cache.derivatives import cached_derivative
from .cache.files import caching_in, folder_for
from .cache.relocations import OVERRULED
from .calls.call_emitter import CallEmitter, inputs_of_call
from .calls.flat_values import FLAT_BUFFER
from .calls.native import Cleanup, with_cleanup
from .calls.tangent_emitter import TangentEmitter
from .derivative import CompiledDerivative, compile_derivative
from .dispatch import NewRule, follow_rules
from .dispatchers.forwarding import model_with
from .dispatchers.generated import Generated, Specialization
from .nans.check import NanCheck
from .problem import Problem
from .selection import Selection, keep_only, members
from .tapes.cotangents import OTHER_SHAPE, flat_cotangent
from .tapes.recorder import Recorder
from .tapes.replayed import ReplayedRecorder
from .tapes.tape import TapeFields, TapeType
from .tapes.taped import TapedRecorder

_NULL = markers.POINTER(None)


class Entry:
    leading = 0
    """The number of operands ahead of the arguments."""

    def __init__(self, problem: Problem, outer: Level | None) -> None:
        self.problem, self.outer = problem, outer
        self._compiled: CompiledDerivative | MissingRuleError | None = None
        self._watches: list[Watch] = []
        self._is_outdated = False
        follow_rules(self)

    @property
    def derivative(self) -> CompiledDerivative:
        """Compiles it at first. A missing rule is remembered, since a caller may keep asking which mode works."""
        if self._compiled is None:
            self._compile()
        if isinstance(self._compiled, MissingRuleError):
            raise copy.copy(self._compiled)
        assert self._compiled is not None
        return self._compiled

    def _compile(self) -> None:
        problem = self.problem
        with compiling_now():
            folder = (
                None
                if self.outer or problem.probe or problem.owner
                else folder_for(problem.dispatcher, problem.options)
            )
            if self._compiled is not None:  # by another thread
                return
            try:
                with compilation() as self._watches, caching_in(folder):
                    compiled = cached_derivative(problem, folder) if folder else compile_derivative(problem, self.outer)
            except MissingRuleError as error:
                self._compiled = copy.copy(error)
                raise
            if self.outer is None:
                compiled.publish()
            self._compiled = compiled

    def specialization(self, result_type: Any, emit: Callable[[Any, Any, Typed], Any]) -> Specialization:
        """For a transform that emits this entry, and so depends on all that it does."""
        return Specialization(result_type, emit, (self.used(),))

    def used(self) -> CompiledDerivative:
        """The derivative, for code that is being compiled. That has to change whenever this does."""
        derivative = self.derivative
        note(*self._watches)
        return derivative

    def is_current(self) -> bool:
        """If not it is replaced, and stays as it is for the tapes that it has made."""
        return not self._is_outdated and all(watch.holds() for watch in self._watches)

    def notice_rule(self, rule: NewRule) -> None:
        if isinstance(self._compiled, MissingRuleError) or (self._compiled and rule.concerns(self._compiled)):
            self._is_outdated = True

    @property
    def result_type(self) -> Any:
        raise NotImplementedError

    def emit(self, context: Any, builder: Any, *operands: Typed | None, on_error: Cleanup | None = None) -> Typed:
        """A new reference to the result."""
        self.used()
        given = [operand or (types.none, context.get_dummy_value()) for operand in operands]
        return with_cleanup(context, builder, self.result_type, given, partial(self._emit, context), on_error)

    def _emit(self, context: Any, builder: Any, *operands: Typed) -> Any:
        raise NotImplementedError

    def __call__(self, *values: Any) -> Any:
        return self.dispatcher(*values)

    @once
    def dispatcher(self) -> "EntryDispatcher":
        """Calling this is calling the entry, a little sooner."""
        return EntryDispatcher(self, len(self.problem.argument_types))


class EntryDispatcher(Generated):
    def __init__(self, entry: Entry, argument_count: int | None) -> None:
        self._entry, self._takes_arguments = entry, argument_count is not None
        names = [f"operand{number}" for number in range(entry.leading + (argument_count or 0))]
        model = model_with([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names])
        super().__init__(model, nogil=bool(entry.problem.dispatcher.targetoptions.get("nogil")))

    def notice_rule(self, rule: NewRule) -> None:
        """The entry is replaced as a whole."""

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        entry = self._entry

        def emit(context: Any, builder: Any, packed: Typed) -> Any:
            given = members(builder, packed)
            operands = given[: entry.leading]
            if self._takes_arguments:
                operands.append(pack(context, builder, given[entry.leading :]))
            return entry.emit(context, builder, *operands)[1]

        return Specialization(entry.result_type, emit, (entry.derivative,))


def _data(context: Any, builder: Any, buffer: Typed) -> Any:
    return _NULL if buffer[0] == types.none else fields_of(context, builder, buffer).data


class _ImmediateEntry(Entry):
    """Its result is a pair, of the derivatives and of the function's result."""

    def _sweep(
        self, problem: Problem, derivative: CompiledDerivative, context: Any, builder: Any, *operands: Typed
    ) -> Any:
        raise NotImplementedError

    def _emit(self, context: Any, builder: Any, *operands: Typed) -> Any:
        sweep = partial(self._sweep, self.problem, self.derivative, context)
        if not self.problem.options.check_nan:
            return sweep(builder, *operands)
        check = NanCheck(self.problem, self.derivative, self._derivatives_alone)
        saved = check.save(context, builder, inputs_of_call(self.problem, self.outer, context, builder, operands[-1]))
        release = partial(context.nrt.decref, builder, *saved)
        both = with_cleanup(context, builder, self.result_type, operands, sweep, release)
        release_both = partial(context.nrt.decref, builder, *pack(context, builder, [saved, both]))
        check.look(context, builder, member_of(builder, both, (0,)), [*operands[:-1], saved], release_both)
        release()
        return both[1]

    def _derivatives_alone(
        self, problem: Problem, derivative: CompiledDerivative, context: Any, builder: Any, *operands: Typed
    ) -> Typed:
        both = self.result_type, self._sweep(problem, derivative, context, builder, *operands)
        derivatives = member_of(builder, both, (0,))
        return derivatives[0], keep_only(context, builder, derivatives, both)


class FusedEntry(_ImmediateEntry):
    leading = 2

    @property
    def result_type(self) -> Any:
        return types.BaseTuple.from_types([self.problem.gradients_type, self.problem.result_type])

    def _sweep(
        self, problem: Problem, derivative: CompiledDerivative, context: Any, builder: Any, *operands: Typed
    ) -> Any:
        seeds, shadows, arguments = operands
        call = CallEmitter(problem, derivative, context, builder)
        gradients, results = call.call(arguments, _data(context, builder, seeds), shadows)
        return pack(context, builder, [gradients, member_of(builder, results, (0,))])[1]


class FlatFusedEntry(Entry):
    leading = 2

    @property
    def result_type(self) -> Any:
        return self.problem.result_type

    def _emit(self, context: Any, builder: Any, *operands: Typed) -> Any:
        seeds, derivatives, arguments = operands
        call = CallEmitter(self.problem, self.derivative, context, builder)
        admitted = call.admit(call.inputs(arguments))
        results = call.run(admitted, call.accumulate_in(derivatives), _data(context, builder, seeds))
        call.finish()
        return builder.extract_value(results[1], 0)


class TangentEntry(_ImmediateEntry):
    leading = 1

    def __init__(self, problem: Problem, outer: Level | None, result_like: Selection | None = None) -> None:
        super().__init__(problem, outer)
        self._result_like = result_like

    @property
    def result_type(self) -> Any:
        tangents = types.BaseTuple.from_types([gradient_type(type) for type in self.problem.outcome_types])
        return types.BaseTuple.from_types([tangents, self.problem.returned_type])

    def _sweep(
        self, problem: Problem, derivative: CompiledDerivative, context: Any, builder: Any, *operands: Typed
    ) -> Any:
        tangents, arguments = operands
        call = TangentEmitter(problem, derivative, context, builder)
        inputs = call.inputs(arguments)
        result, buffer = call.push(inputs, tangents)
        model = self._result_like.value_in(context, builder, inputs) if self._result_like else result
        found = call.unpack(buffer, [model, *(member_of(builder, inputs, (n,)) for n in self.problem.outputs)])
        context.nrt.decref(builder, *buffer)
        return pack(context, builder, [pack(context, builder, found), result])[1]


class FlatTangentEntry(Entry):
    def __init__(self, problem: Problem, outer: Level | None) -> None:
        super().__init__(problem, outer)
        self.leading = 2 if problem.structure is Structure.GRAPH else 1  # the words of `GraphField` come second

    @property
    def result_type(self) -> Any:
        return types.BaseTuple.from_types([self.problem.returned_type, FLAT_BUFFER])

    def _emit(self, context: Any, builder: Any, *operands: Typed) -> Any:
        tangents, *tables, arguments = operands
        call = CallEmitter(self.problem, self.derivative, context, builder)
        table = _data(context, builder, *tables) if tables else _NULL
        results = call.run(call.admit(call.inputs(arguments)), _data(context, builder, tangents), tape=table)
        call.finish()
        return results[1]


class ForwardEntry(Entry):
    def __init__(self, problem: Problem, outer: Level | None) -> None:
        super().__init__(problem, outer)
        self._name = f"tapes.{uuid.uuid4().hex}"
        bind(self._name + OVERRULED, 0)

    def notice_rule(self, rule: NewRule) -> None:
        """A tape holds what the old rule needs, and not what the new one does."""
        super().notice_rule(rule)
        if isinstance(self._compiled, CompiledDerivative) and rule.concerns(self._compiled) and self._runs(rule):
            bind(self._name + OVERRULED, 1)

    def _runs(self, rule: NewRule) -> bool:
        """Other functions may have the same source lines."""
        function, source = rule.dispatcher.py_func, source_of(self.problem.dispatcher)
        if not rule.changes_pullbacks or is_stable(function.__module__):
            return False
        is_copy = hasattr(source, "_irad_hidden") and source.__code__ == function.__code__
        return is_copy or function in functions_run_by(original_of(self.problem.dispatcher))

    @property
    def tape_type(self) -> TapeType:
        if self.problem.is_flat:
            return TapeType(FLAT_BUFFER, FLAT_BUFFER)
        return TapeType(types.BaseTuple.from_types(self.problem.outcome_types), self.problem.gradients_type)

    @property
    def result_type(self) -> Any:
        return types.BaseTuple.from_types([self.problem.result_type, self.tape_type])

    def recorder(self) -> Recorder:
        if self.problem.is_replay:
            return ReplayedRecorder(self.problem, self.used(), self._name)
        return TapedRecorder(self.problem, self.used(), self._name)

    def _emit(self, context: Any, builder: Any, *operands: Typed) -> Any:
        return self.recorder().record(context, builder, self.tape_type, None, *operands)


class ReverseEntry(Entry):
    """It has no code of its own, since a tape knows its reverse sweep."""

    leading = 2

    def __init__(self, forward: ForwardEntry) -> None:
        super().__init__(forward.problem, forward.outer)
        self._forward = forward

    @property
    def derivative(self) -> CompiledDerivative:
        return self._forward.derivative

    @property
    def result_type(self) -> Any:
        return FLAT_BUFFER if self.problem.is_flat else self.problem.gradients_type

    @once
    def dispatcher(self) -> EntryDispatcher:
        return EntryDispatcher(self, None)

    def _emit(self, context: Any, builder: Any, *operands: Typed) -> Any:
        tape, cotangent = operands
        recorder = self._forward.recorder() if self.outer else None
        return pull(self.problem, recorder, None, context, builder, tape, cotangent, self.problem.is_flat)


def pull(
    problem: Problem,
    traced: Recorder | None,
    chosen: Selection | None,
    context: Any,
    builder: Any,
    tape: Typed,
    cotangent: Typed,
    is_flat: bool,
) -> Any:
    """A new reference to the gradients. Inside an outer derivative, `traced` has made the tape."""
    header = TapeFields(context, builder, tape)
    if traced is None:
        text = "this pullback was made inside a derivative, and has left it"
        markers.raise_if(context, builder, header.is_traced, problem.refusal(text, "Call it where it was made."))
    if is_flat:
        differs = builder.icmp_signed("!=", fields_of(context, builder, cotangent).nitems, header.seed_count)
        markers.raise_if(context, builder, differs, problem.refusal(*OTHER_SHAPE))
        context.nrt.incref(builder, *cotangent)
    seeds = cotangent if is_flat else flat_cotangent(context, builder, tape, cotangent, problem.refusal)
    release = partial(context.nrt.decref, builder, *seeds)
    if traced is None:
        gradients = header.pull(seeds[1], release)
    else:
        gradients = traced.pull_traced(context, builder, chosen, tape, seeds, release)
    release()
    return gradients
