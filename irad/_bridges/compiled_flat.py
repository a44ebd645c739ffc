"""A `Flat` function in compiled code. Its derivatives are entries of its linearization, and are `Flat` too."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import typeof
from numba.core import types

from .._capture.level import Level
from .._core.calls.flat_values import new_buffer
from .._core.dispatchers.generated import Specialization
from .._core.dispatchers.transformed import Transformed
from .._core.global_arrays import as_words
from .._core.linearization import Linearization, linearization_of
from .._core.options import DEFAULTS
from .._core.problem import Problem
from .._emit import markers
from .._emit.ownership import EmittedFrame
from .._functions.overloads import resolve_overload
from .._tree.emitted.arrays import fields_of
from .._tree.emitted.mapping import members_of
from .._tree.emitted.walk import FlatCursor
from .._tree.leaves import Typed, pack
from ..passes.interface import Role
from .emitted import emit_body, emitted_function, taking
from .flat import Flat, Positions, Pull
from .repeats import CHECKSUM, add_to_checksum, halves_of

_NONE = types.none


class CompiledFlat(Flat):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._recorders: dict[Positions, tuple[Linearization, Any, Any]] = {}

    def problem(self, wrt: Positions, **more: Any) -> Problem:
        roles = tuple(Role.INPUT if n in wrt else Role.CONSTANT for n in range(len(self.inputs)))
        return Problem(self.function, self.inputs, roles, **more)

    def record(self, wrt: Positions, arrays: Sequence[Any]) -> tuple[Sequence[Any], Pull]:
        if wrt not in self._recorders or not self._recorders[wrt][0].is_current():
            linearization = linearization_of(self.problem(wrt))
            self._recorders[wrt] = linearization, linearization.forward(), linearization.reverse()
        _, forward, reverse = self._recorders[wrt]
        results, tape = forward(*arrays)
        return results, lambda cotangents: reverse(tape, (tuple(cotangents),))

    def _pullback(self, wrt: Positions, seeded: Positions) -> Any:
        return _FlatPullback(self, wrt, seeded)

    def _pushforward(self, wrt: Positions) -> Any:
        return _FlatPushforward(self, wrt, wrt)

    def _with_checksum(self) -> Flat:
        outputs, views = [*self.outputs, CHECKSUM], list(map(as_words, self.hazards.arrays))

        def body(frame: EmittedFrame, arrays: list[Typed]) -> list[Typed]:
            context, builder = frame.context, frame.builder
            # The function runs first, since foreign code may fill the arrays.
            results = members_of(context, builder, frame.call(resolve_overload(self.function, self.inputs), arrays))
            total = types.uint64, markers.I64(0)
            for view in views:
                type = typeof(view).copy(readonly=True)
                words = type, context.make_constant_array(builder, type, view)
                total = frame.call(resolve_overload(add_to_checksum, (type, types.uint64)), [words, total])
            return [*results, frame.call(resolve_overload(halves_of, (types.uint64,)), [total])]

        def make() -> Any:
            return emitted_function(self.name, len(self.inputs), types.BaseTuple.from_types(outputs), body)

        flat = CompiledFlat(make, self.inputs, outputs, self.origin, self.hazards)
        flat.has_checksum = True
        return flat


class _FlatDerivative(Transformed):
    """Takes the inputs of `flat`, its witnesses, and one array for each of `given`."""

    def __init__(self, flat: CompiledFlat, wrt: Positions, given: Positions) -> None:
        self._flat = flat
        self._wrt = wrt
        self._given = given
        count = len(flat.inputs) + len(flat.witnesses) + len(given)
        super().__init__(flat.function, taking(flat.name, count), (), (), DEFAULTS)

    def __repr__(self) -> str:
        return f"a derivative of {self._flat}"

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        flat = self._flat
        entry, result_types = self._entry(outer)
        ends = len(flat.inputs), len(flat.inputs) + len(flat.witnesses)

        def body(frame: EmittedFrame, arrays: list[Typed]) -> list[Typed]:
            context, builder = frame.context, frame.builder
            inputs = pack(context, builder, arrays[: ends[0]])
            operands = self._operands(frame, arrays[ends[1] :])
            both = frame.own(entry.emit(context, builder, *operands, inputs, on_error=frame.unwind))
            derivatives, results = members_of(context, builder, both)
            self._check_run(frame, members_of(context, builder, results), arrays[ends[0] : ends[1]])
            return self._chosen(frame, derivatives)

        def emit(context: Any, builder: Any, arguments: Typed) -> Any:
            return emit_body(body, context, builder, arguments)

        return Specialization(types.BaseTuple.from_types(result_types), emit, (entry.used(),))

    def _check_run(self, frame: EmittedFrame, results: list[Typed], witnesses: list[Typed]) -> None:
        flat = self._flat
        for number, witness in reversed(list(zip(flat.witnesses, witnesses, strict=True))):  # a checksum tells more
            type = flat.outputs[number]
            comparison = flat.hazards.comparison(type, [*flat.inputs, *flat.outputs])
            _, agrees = frame.call(resolve_overload(comparison, (type, type)), [results[number], witness])
            frame.raise_if(frame.builder.not_(agrees), flat.other_run(number))

    def _entry(self, outer: Level | None) -> tuple[Any, list[Any]]:
        """One that returns the derivatives and the results, and the types of those derivatives that are wanted."""
        raise NotImplementedError

    def _operands(self, frame: EmittedFrame, given: list[Typed]) -> list[Typed]:
        """Those that the entry takes ahead of the arguments."""
        raise NotImplementedError

    def _chosen(self, frame: EmittedFrame, derivatives: Typed) -> list[Typed]:
        raise NotImplementedError


class _FlatPullback(_FlatDerivative):
    def _entry(self, outer: Level | None) -> tuple[Any, list[Any]]:
        problem = self._flat.problem(self._wrt, seeded=tuple((n,) for n in self._given))
        return linearization_of(problem, outer).fused(seeded=True), [self._flat.inputs[n] for n in self._wrt]

    def _operands(self, frame: EmittedFrame, given: list[Typed]) -> list[Typed]:
        context, builder = frame.context, frame.builder
        seeds, count = pack(context, builder, given), FlatCursor(context, builder, with_lengths=True)
        count.visit(*seeds)
        buffer = frame.own(new_buffer(context, builder, count.position))
        _SeedWriter(context, builder, fields_of(context, builder, buffer).data, with_lengths=True).visit(*seeds)
        return [buffer, (_NONE, context.get_dummy_value())]

    def _chosen(self, frame: EmittedFrame, derivatives: Typed) -> list[Typed]:
        by_input = members_of(frame.context, frame.builder, derivatives)
        return [by_input[n] for n in self._wrt]


class _SeedWriter(FlatCursor):
    def scalar(self, value: Any) -> Any:
        self.builder.store(markers.resize(self.builder, value, ir.DoubleType()), self.advance())
        return value

    def length(self, value: Any) -> None:
        self.builder.store(self.builder.sitofp(value, ir.DoubleType()), self.advance())


class _FlatPushforward(_FlatDerivative):
    def _entry(self, outer: Level | None) -> tuple[Any, list[Any]]:
        flat = self._flat
        return linearization_of(flat.problem(self._wrt), outer).tangent(), [flat.outputs[n] for n in flat.float_outputs]

    def _operands(self, frame: EmittedFrame, given: list[Typed]) -> list[Typed]:
        context = frame.context
        by_input, absent = dict(zip(self._wrt, given, strict=True)), (_NONE, context.get_dummy_value())
        return [pack(context, frame.builder, [by_input.get(n, absent) for n in range(len(self._flat.inputs))])]

    def _chosen(self, frame: EmittedFrame, derivatives: Typed) -> list[Typed]:
        (of_result,) = members_of(frame.context, frame.builder, derivatives)
        by_output = members_of(frame.context, frame.builder, of_result)
        return [by_output[n] for n in self._flat.float_outputs]
