"""What every kind of tape has in common: how it is made, and what surrounds a pull."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from numba.core import cgutils, types

from ..._emit import markers
from ..._runtime.link import late_address
from ..._tree.leaves import Typed, member_of, pack
from ..cache.relocations import OVERRULED
from ..calls.call_emitter import CallEmitter, replay
from ..calls.native import Cleanup, call_python, define, with_cleanup
from ..derivative import CompiledDerivative
from ..global_arrays import GlobalArrays
from ..nans.check import NanCheck
from ..problem import Problem
from ..selection import Selection, keep_only, members
from .cotangents import float_leaves_of, measure
from .tape import TapeFields, TapeType, new_tape

_OBJECT = types.MemInfoPointer(types.voidptr)
_OVERRULED = (
    "this function, or one that it calls, has been given a rule since the call that this pullback belongs to",
    "Call the function again, for a pullback that follows the rule.",
)
_MADE_OUTSIDE = (
    "a pullback of this function is called inside a derivative, but was made outside it",
    "Call irad.vjp(...) inside the function that you differentiate.",
)


class Recorder:
    """Emits the forward sweep and the pull of one derivative. A subclass says what the tape saves between them."""

    def __init__(self, problem: Problem, derivative: CompiledDerivative, name: str) -> None:
        self.problem, self.derivative, self.name = problem, derivative, name
        self.is_traced = derivative.level.outer is not None
        self.globals = None if self.is_traced else GlobalArrays.of(problem, derivative)
        self.check = NanCheck(problem, derivative, replay) if problem.options.check_nan else None

    @property
    def saved_type(self) -> Any:
        raise NotImplementedError

    def run_forward(self, context: Any, builder: Any, *operands: Typed) -> tuple[Typed, Typed]:
        """New references to the result, and to what is saved."""
        raise NotImplementedError

    def run_reverse(self, context: Any, builder: Any, saved: Typed, address: Any, seeds: Typed) -> Typed:
        """A new reference to the gradients. `address` is that of `saved`."""
        raise NotImplementedError

    def footprint(self, context: Any, builder: Any, saved: Typed) -> Any:
        """The bytes that the forward sweep has left in `saved`."""
        return markers.I64(0)

    def close(self, builder: Any, saved: Typed) -> None:
        """Gives up what `saved` holds beside references."""

    @property
    def _whole_type(self) -> Any:
        """What a subclass saves, what a search for NaNs would start from, and the pinned global arrays."""
        return types.Tuple([self.saved_type, self._start_type, _OBJECT if self.globals else types.none])

    @property
    def _start_type(self) -> Any:
        return self.check.saved_type if self.check else types.none

    def fields_in(self, context: Any, builder: Any, tape: Typed) -> TapeFields:
        """Of a tape that this recorder has made. The first of its saved values is what the subclass has saved."""
        mark_count = len(float_leaves_of(types.Tuple(self.problem.outcome_types)))
        return TapeFields(context, builder, tape, mark_count, self._whole_type)

    def record(self, context: Any, builder: Any, type: TapeType, chosen: Selection | None, *operands: Typed) -> Any:
        """A new reference to the result and a tape, whose pulls return the `chosen` gradients. The last operand is the
        tuple of arguments."""
        problem, pair = self.problem, types.Tuple([self.problem.result_type, self.saved_type])
        inputs = CallEmitter(problem, self.derivative, context, builder).inputs(operands[-1])
        nothing: Typed = types.none, context.get_dummy_value()
        start, pinned = self.check.save(context, builder, inputs) if self.check else nothing, nothing
        release = partial(context.nrt.decref, builder, *start)

        def forward(inner: Any, *given: Typed) -> Any:
            return pack(context, inner, self.run_forward(context, inner, *given))[1]

        if self.globals is None:
            both = with_cleanup(context, builder, pair, operands, forward, release if self.check else None)
        else:
            address = context.add_dynamic_addr(builder, id(self.globals), "global arrays")
            arrays = builder.ptrtoint(address, markers.I64)
            with _entered(context, builder, arrays) as leave:
                both = with_cleanup(context, builder, pair, operands, forward, lambda: (leave(), release()))
            pinned = _OBJECT, call_python(context, builder, arrays, "pin", _counted_reference)
        result, saved = members(builder, both)

        outputs = [member_of(builder, inputs, (position,)) for position in problem.outputs]
        marks = measure(context, builder, pack(context, builder, [result, *outputs]), problem.lanes)
        pull = None
        if not self.is_traced:
            pull = define(context, builder.module, type.pull_signature, partial(self._pull, context, chosen))

        def close(inner: Any, whole: Typed) -> None:
            self.close(inner, member_of(inner, whole, (0,)))

        whole = pack(context, builder, [saved, start, pinned])
        tape = new_tape(context, builder, type, pull, self.footprint(context, builder, saved), marks, whole, close)
        return pack(context, builder, [result, tape])[1]

    def pull_traced(
        self, context: Any, builder: Any, chosen: Selection | None, tape: Typed, seeds: Typed, on_error: Cleanup
    ) -> Any:
        """An outer derivative has to see the code of the pull, so it cannot go through the tape's own pointer."""

        def pull(inner: Any, tape: Typed, seeds: Typed) -> Any:
            is_native = inner.not_(TapeFields(context, inner, tape).is_traced)
            markers.raise_if(context, inner, is_native, self.problem.refusal(*_MADE_OUTSIDE))
            return self._pull(context, chosen, inner, tape, seeds)

        return with_cleanup(context, builder, tape[0].gradients, [tape, seeds], pull, on_error)[1]

    def _pull(self, context: Any, chosen: Selection | None, builder: Any, tape: Typed, seeds: Typed) -> Any:
        if not self.is_traced:
            is_overruled = cgutils.is_not_null(builder, late_address(builder, self.name + OVERRULED))
            markers.raise_if(context, builder, is_overruled, self.problem.refusal(*_OVERRULED))

        def reverse(inner: Any, tape: Typed, seeds: Typed) -> Any:
            fields = self.fields_in(context, inner, tape)
            saved, address = member_of(inner, fields.saved, (0,)), markers.member(inner, fields.saved_address, (0,))
            gradients = self.run_reverse(context, inner, saved, address, seeds)
            if self.check:
                start = member_of(inner, fields.saved, (1,))
                self.check.look(
                    context, inner, gradients, [seeds, start], partial(context.nrt.decref, inner, *gradients)
                )
            if chosen is None:
                return gradients[1]
            return keep_only(context, inner, chosen.value_in(context, inner, gradients), gradients)

        if self.globals is None:
            return reverse(builder, tape, seeds)
        _, pinned = member_of(builder, self.fields_in(context, builder, tape).saved, (2,))
        with _entered(
            context, builder, builder.ptrtoint(context.nrt.meminfo_data(builder, pinned), markers.I64)
        ) as leave:
            return with_cleanup(context, builder, tape[0].gradients, [tape, seeds], reverse, leave)[1]


@contextmanager
def _entered(context: Any, builder: Any, address: Any) -> Iterator[Cleanup]:
    """Between the methods `enter` and `leave` of a Python object. It gives the second, for the ways out by error."""

    def leave() -> None:
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        with python.err_push():
            python.decref(python.call_method(builder.inttoptr(address, python.pyobj), "leave"))
        python.gil_release(gil)

    call_python(context, builder, address, "enter")
    yield leave
    leave()


def _counted_reference(python: Any, thing: Any) -> Any:
    """A handle that keeps a Python object alive, and has it as its data."""
    return python.nrt_meminfo_new_from_pyobject(thing, thing)
