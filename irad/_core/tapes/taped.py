"""The usual tape: the runtime's, which the forward sweep has left open, and the reverse sweep's buffers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from numba.core import cgutils, types

from ..._compat.values import value_of
from ..._emit import markers
from ..._errors import IradError
from ..._runtime.link import late_address
from ..._tree.emitted.arrays import allocate_like, byte_count, clear_array, contiguous_copy, copy_into, fields_of
from ..._tree.emitted.clone import clone
from ..._tree.leaves import Leaf, Typed, assemble, gradient_type, member_of, pack
from ...passes.interface import Role
from ..calls.call_emitter import CallEmitter
from ..calls.flat_values import FLAT_BUFFER, FromFlat, new_buffer
from ..calls.native import Cleanup, call_checked
from ..modes import InPlaceMode
from ..selection import members
from .recorder import Recorder

_IDLE, _BUSY, _FAILED = map(markers.I64, range(3))


class FailedTape(IradError):
    """A reverse sweep has stopped halfway, and left the tape's shadows as they were then."""


class TapedRecorder(Recorder):
    """Saves its state, the runtime's tape, the seeds, the derivatives, models of the gradients, and what is lent.

    In place, the arguments are lent to the tape, and it lends the caller the shadows of the exported arrays.
    """

    @property
    def _lent_type(self) -> Any:
        """The caller keeps the memory alive, but rules also count references to it."""
        is_held = isinstance(self.problem.mode, InPlaceMode) and self.derivative.report.runs_rules
        return self.problem.inputs_type if is_held else types.none

    @property
    def _modelled(self) -> list[Leaf]:
        return [] if self.problem.is_flat else self.problem.buffered_leaves

    @property
    def saved_type(self) -> Any:
        models = types.BaseTuple.from_types([gradient_type(leaf.type) for leaf in self._modelled])
        return types.Tuple([types.int64, types.uintp, FLAT_BUFFER, FLAT_BUFFER, models, self._lent_type, self._exports])

    @property
    def _exports(self) -> Any:
        return types.BaseTuple.from_types([types.int64] * len(self.problem.exported))

    def runtime_tape(self, context: Any, builder: Any, tape: Typed) -> Any:
        _, address = member_of(builder, self.fields_in(context, builder, tape).saved, (0, 1))
        return builder.inttoptr(address, markers.POINTER)

    def exported_shadows(self, context: Any, builder: Any, tape: Typed) -> list[Typed]:
        """Their addresses. That of a constant array is zero."""
        return members(builder, member_of(builder, self.fields_in(context, builder, tape).saved, (0, 6)))

    def run_forward(self, context: Any, builder: Any, *operands: Typed) -> tuple[Typed, Typed]:
        """In place, the shadows and the list of free blocks come ahead of the arguments."""
        *loans, arguments = operands
        call = CallEmitter(self.problem, self.derivative, context, builder)
        inputs = call.inputs(arguments)
        admitted = call.admit(inputs, *loans[:1])
        models = call.own(pack(context, builder, [_model(context, builder, inputs, leaf) for leaf in self._modelled]))
        derivatives = call.own(new_buffer(context, builder, call.count_floats(inputs)))
        clear_array(context, builder, derivatives)
        tape = cgutils.alloca_once_value(builder, loans[1][1] if loans else markers.I64(0))
        exports = cgutils.alloca_once(builder, context.get_value_type(self._exports))
        results = call.run(admitted, fields_of(context, builder, derivatives).data, exports, tape)
        result, seeds = members(builder, results)
        lent = (types.none, context.get_dummy_value()) if self._lent_type == types.none else inputs
        for kept in (derivatives, models, lent):
            context.nrt.incref(builder, *kept)
        call.finish()
        words = [(types.int64, _IDLE), (types.uintp, builder.load(tape))]
        exported = self._exports, builder.load(exports)
        return result, pack(context, builder, [*words, seeds, derivatives, models, lent, exported])

    def footprint(self, context: Any, builder: Any, saved: Typed) -> Any:
        _, (_, tape), seeds, derivatives, *_ = members(builder, saved)
        taped = markers.call(builder, "irad_tape_footprint", [builder.inttoptr(tape, markers.POINTER)], markers.I64)
        return reduce(builder.add, [byte_count(context, builder, buffer) for buffer in (seeds, derivatives)], taped)

    def close(self, builder: Any, saved: Typed) -> None:
        _, tape = member_of(builder, saved, (1,))
        markers.call(builder, "irad_tape_close", [builder.inttoptr(tape, markers.POINTER)])

    def run_reverse(self, context: Any, builder: Any, saved: Typed, address: Any, seeds: Typed) -> Typed:
        _, tape, own_seeds, derivatives, models, *_ = members(builder, saved)
        with _locked(context, builder, markers.member(builder, address, (0,))) as fail:
            copy_into(context, builder, own_seeds, seeds)
            clear_array(context, builder, derivatives)
            reverse = late_address(builder, self.derivative.name + ".reverse")
            call_checked(context, builder, reverse, types.none(tape[0]), [tape[1]], fail)
            if self.problem.is_flat:
                return contiguous_copy(context, builder, derivatives)
            return self._gradients(context, builder, derivatives, models)

    def _gradients(self, context: Any, builder: Any, derivatives: Typed, models: Typed) -> Typed:
        reader, filled = FromFlat(context, builder, fields_of(context, builder, derivatives).data), {}
        for leaf, model in zip(self._modelled, members(builder, models), strict=True):
            blank = allocate_like(context, builder, model)[1] if leaf.is_array else clone(context, builder, model)
            filled[leaf.path] = reader.visit(model[0], blank)
            if self.problem.role(leaf) is not Role.INPUT:
                context.nrt.decref(builder, model[0], filled[leaf.path])
        type = self.problem.gradients_type
        return type, assemble(context, builder, type, filled.__getitem__)


def _model(context: Any, builder: Any, inputs: Typed, leaf: Leaf) -> Typed:
    """Of an array only the shape. Anything else is copied, before the call can change its structure."""
    original = member_of(builder, inputs, leaf.path)
    if not leaf.is_array:
        return gradient_type(leaf.type), clone(context, builder, original)
    model = context.make_array(gradient_type(leaf.type))(context, builder)
    model.shape = fields_of(context, builder, original).shape
    return gradient_type(leaf.type), value_of(model)


@contextmanager
def _locked(context: Any, builder: Any, state: Any) -> Iterator[Cleanup]:
    """Threads take turns at a tape, whose shadows they share. It gives what marks the tape as spoilt."""
    attempt, wait, acquired = (builder.append_basic_block(name) for name in ("attempt", "wait", "acquired"))
    builder.branch(attempt)
    builder.position_at_end(attempt)
    outcome = builder.cmpxchg(state, _IDLE, _BUSY, "acquire", "acquire")
    builder.cbranch(builder.extract_value(outcome, 1), acquired, wait)

    builder.position_at_end(wait)
    has_failed = builder.icmp_signed("==", builder.extract_value(outcome, 0), _FAILED)
    error = FailedTape("an earlier call of this pullback has failed halfway. Call the function again for another.")
    markers.raise_if(context, builder, has_failed, error)
    with builder.if_then(cgutils.is_not_null(builder, markers.call(builder, "PyGILState_Check", [], markers.I32))):
        python = context.get_python_api(builder)  # the other thread may need the GIL, for a rule
        python.restore_thread(python.save_thread())
    builder.branch(attempt)

    builder.position_at_end(acquired)
    yield lambda: builder.store_atomic(_FAILED, state, "release", 8)
    builder.store_atomic(_IDLE, state, "release", 8)
