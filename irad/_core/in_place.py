"""The sweeps for a caller in Python that keeps a shadow beside each of its arrays, as a driver does.

    entry      operands                                  result
    forward    free blocks, the shadow of each           (result, tape, free blocks, the tape's bytes, *offsets)
               duplicated array, arguments
    reverse    tape, whether to try without strong       a gradient or None per input
               zeros, a cotangent per returned number
    replay     seeds, shadows, arguments                 a gradient or None per input

For the first two a shadow is an address, from which it has its array's strides. That of a returned array is the tape's
own, and lies at its offset from the data, unless that is zero: then the array is constant. So no array's derivative is
ever copied. The free blocks are a list of shadows of allocations that have ended, which each call hands on to the next.
`replay` is for a `tape_limit`: it runs both sweeps of a call that has run before.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from numba.core import cgutils, types

from .._capture.level import Level
from .._emit import markers
from .._once import once
from .._tree.emitted.arrays import fields_of
from .._tree.leaves import Typed, leaves_of, member_of, pack
from ..passes.interface import Role
from ..passes.runtime.layout import Tape
from .calls.call_emitter import replay
from .calls.flat_values import ToFlat, new_buffer
from .entries import Entry, EntryDispatcher, ForwardEntry
from .problem import Problem
from .selection import members
from .tapes.tape import HANDLE, TapeFields, from_handle
from .tapes.taped import TapedRecorder


class InPlaceEntry(ForwardEntry):
    def __init__(self, problem: Problem, outer: Level | None) -> None:
        self.numbers = [leaf for leaf in leaves_of(problem.result_type, "the result") if leaf.is_number]
        """Those that it returns."""
        super().__init__(replace(problem, seeded=tuple(leaf.path for leaf in self.numbers)), outer)
        self.duplicated = [position for position, role in enumerate(problem.roles) if role is Role.DUPLICATED]
        self.leading = 1 + len(self.duplicated)

    @property
    def result_type(self) -> Any:
        words = [types.int64] * (2 + len(self.problem.exported))
        return types.Tuple([self.problem.result_type, HANDLE, *words])

    @once
    def taped(self) -> TapedRecorder:
        return TapedRecorder(self.problem, self.derivative, self._name)

    @once
    def reverse(self) -> Any:
        """Its machine code, without a dispatcher, for which Python would have to find the type of the tape."""
        signature = HANDLE, types.boolean, *(leaf.type for leaf in self.numbers)
        return EntryDispatcher(_ReverseEntry(self), None).compile(signature)

    def _emit(self, context: Any, builder: Any, *operands: Typed) -> Any:
        free_blocks, *addresses, arguments = operands
        given = dict(zip(self.duplicated, addresses, strict=True))
        nothing: Typed = types.none, context.get_dummy_value()
        shadows = pack(context, builder, [given.get(position, nothing) for position in range(len(arguments[0]))])
        both = self.taped.record(context, builder, self.tape_type, None, shadows, free_blocks, arguments)
        result, tape = members(builder, (super().result_type, both))

        runtime_tape = self.taped.runtime_tape(context, builder, tape)
        bequeathed = markers.call(builder, "irad_tape_bequeath", [runtime_tape], markers.POINTER)
        words = [builder.ptrtoint(bequeathed, markers.I64), TapeFields(context, builder, tape).footprint]
        exports = zip(self.problem.exported, self.taped.exported_shadows(context, builder, tape), strict=True)
        for leaf, (_, shadow) in exports:
            data = fields_of(context, builder, member_of(builder, result, leaf.path)).data
            offset = builder.sub(shadow, builder.ptrtoint(data, markers.I64))
            words.append(builder.select(cgutils.is_null(builder, shadow), shadow, offset))
        return context.make_tuple(builder, self.result_type, [result[1], builder.extract_value(tape[1], 0), *words])


class ReplayEntry(Entry):
    leading = 2

    @property
    def result_type(self) -> Any:
        return self.problem.gradients_type

    def _emit(self, context: Any, builder: Any, *operands: Typed) -> Any:
        seeds, shadows, arguments = operands
        return replay(self.problem, self.derivative, context, builder, seeds, arguments, shadows)[1]


class _ReverseEntry(Entry):
    def __init__(self, forward: InPlaceEntry) -> None:
        super().__init__(forward.problem, None)
        self._forward, self._compiled = forward, forward.derivative
        self.leading = 2 + len(forward.numbers)

    @property
    def result_type(self) -> Any:
        return self.problem.gradients_type

    def _emit(self, context: Any, builder: Any, *operands: Typed) -> Any:
        (_, handle), (_, is_hopeful), *cotangents = operands
        type = self._forward.tape_type
        tape = type, from_handle(context, builder, type, handle)
        runtime_tape = self._forward.taped.runtime_tape(context, builder, tape)
        field = cgutils.pointer_add(builder, runtime_tape, Tape.IS_HOPEFUL.offset, markers.I64.as_pointer())
        builder.store(builder.zext(is_hopeful, markers.I64), field)

        seeds = new_buffer(context, builder, self._count(context, builder, cotangents))
        writer = ToFlat(context, builder, fields_of(context, builder, seeds).data)
        for cotangent in cotangents:
            writer.visit(*cotangent)
        release = partial(context.nrt.decref, builder, *seeds)
        gradients = TapeFields(context, builder, tape).pull(seeds[1], release)
        release()
        return gradients

    @staticmethod
    def _count(context: Any, builder: Any, cotangents: list[Typed]) -> Any:
        counter = ToFlat(context, builder)
        counter.visit(*pack(context, builder, cotangents))
        return counter.position
