"""Sweeps of one function at one point, chosen from Python, which together have the effects of one call."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
from numba.core import types

from ..._core.call import Call
from ..._core.calls.flat_values import FLAT_BUFFER
from ..._core.dispatchers.forwarding import model_with
from ..._core.dispatchers.generated import Generated, Specialization
from ..._core.extensions import refuse_local_sweeps
from ..._core.linearization import Linearization, linearization_of
from ..._core.options import Options
from ..._core.problem import Problem, require_floats, require_outputs, require_plain_inputs
from ..._core.selection import members
from ..._emit.ownership import EmittedFrame
from ..._tree.flat import count_floats, to_flat
from ..._tree.leaves import Typed, pack
from ..._tree.native import from_native
from ...passes.interface import Structure
from .buffers import floats_of, zeros
from .layout import JacobianLayout
from .rewinder import Rewinder, disagree, disagreement, rounding_of, silence
from .sweeps import run_entry, tangent_entry


class Probes:
    """Arrays have a row for each float, and a column for each lane."""

    def __init__(self, function: Any, layout: JacobianLayout, options: Options, call: Call) -> None:
        for variable in layout.captured:
            variable.require_unchanged()
        self.problem = Problem(
            function,
            tuple(call.types),
            call.roles(layout.positions),
            outputs=layout.outputs,
            captured=layout.captured,
            options=options,
        )
        require_floats(self.problem)
        require_outputs(self.problem)
        require_plain_inputs(self.problem)
        self.linearization = linearization_of(self.problem)
        self._layout = layout
        self._inputs = [*call.originals, *(variable.value for variable in layout.captured)]
        self._values = call.values
        self.widths = {position: count_floats(self._inputs[position]) for position in sorted(set(layout.positions))}
        self.size = sum(self.widths.values())
        self.latest: Any = None
        """The derivative that ran last."""
        self.outcome: Any = None
        """The floats of the outputs of the first run, if foreign code could make those of another differ."""

    @property
    def columns(self) -> dict[int, slice]:
        """Those of each input, by its position."""
        ends = np.cumsum([0, *self.widths.values()]).tolist()
        return dict(zip(self.widths, map(slice, ends, ends[1:]), strict=False))

    def forward_derivative(self, lanes: int, structure: Structure | None = None) -> Any:
        return tangent_entry(self.linearization, self._layout, lanes, structure).derivative

    def reverse_derivative(self, lanes: int) -> Any:
        return self.linearization.flat(lanes).forward().derivative

    def push(self, tangents: Any, structure: Structure | None = None, is_last: bool = False) -> Any:
        """Unless it `is_last`, the function's effects on its arguments and the random generators are undone."""
        entry = tangent_entry(self.linearization, self._layout, tangents.shape[1], structure)
        return self._run(entry, is_last, tangents)

    def record(self, table: Any, nodes: Any, is_last: bool) -> Any:
        """Likewise for the nodes of a graph, which it writes where the table says."""
        return self._run(tangent_entry(self.linearization, self._layout, 1, Structure.GRAPH), is_last, nodes, table)

    def _run(self, entry: Any, is_last: bool, tangents: Any, *table: Any) -> Any:
        derivative, flat = entry.derivative, tangents.view(float).ravel()
        if derivative.is_repeatable:
            _, found = entry(flat, *table, *self._values)
        else:
            if "rehearsal" not in vars(entry):
                entry.rehearsal = _Rehearsal(self.linearization, self._layout, entry)
            with self._silent_again(derivative):
                outcome, found = entry.rehearsal(not is_last, flat.copy(), *table, *self._values)
            if derivative.calls_foreign_code:
                self._require_same(outcome)
        self.latest = derivative
        return found.view(tangents.dtype).reshape(-1, tangents.shape[1])

    def pullback(self, lanes: int) -> "Transposed":
        """Runs the function for the last time."""
        flat = self.linearization.flat(lanes)
        derivative = flat.forward().derivative
        if not derivative.is_repeatable:
            refuse_local_sweeps(self.problem.dispatcher, "jacobian")
        with self._silent_again(derivative):
            result, tape = flat.forward()(*self._values)
        if derivative.calls_foreign_code:
            returned = [] if self.problem.result_type == types.none else [from_native(result)]
            outputs = self._layout.arranged(returned, self._inputs)
            self._require_same(to_flat(outputs, outputs).copy())
        self.latest = derivative
        return Transposed(flat.reverse(), tape, lanes)

    def _silent_again(self, derivative: Any) -> Any:
        return silence() if self.latest and derivative.program.prints else nullcontext()

    def _require_same(self, outcome: Any) -> None:
        if self.outcome is None:
            self.outcome = outcome
        elif disagree(self.outcome, outcome, rounding_of(self._layout.outputs_type(self.problem))):
            raise disagreement(self.problem)


class Transposed:
    """Multiplies by the transposed Jacobian, from one tape."""

    def __init__(self, reverse: Callable[[Any, Any], Any], tape: Any, lanes: int) -> None:
        self._reverse = reverse
        self._tape = tape
        self._lanes = lanes
        self.rows: int = tape.seed_count // lanes

    def __call__(self, cotangents: Any) -> Any:
        return self._reverse(self._tape, cotangents.ravel()).reshape(-1, self._lanes)


class _Rehearsal(Generated):
    """Takes whether to undo the effects, and the entry's operands. Returns the outputs' floats and tangents."""

    def __init__(self, linearization: Linearization, layout: JacobianLayout, entry: Any) -> None:
        self._linearization = linearization
        self._layout = layout
        self._entry = entry
        self._rewinder = Rewinder(linearization.problem, entry.derivative)
        count = 1 + entry.leading + len(linearization.problem.argument_types)
        names = [f"operand{number}" for number in range(count)]
        model = model_with([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names])
        super().__init__(model, nogil=bool(linearization.problem.dispatcher.targetoptions.get("nogil")))

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        return self._entry.specialization(types.UniTuple(FLAT_BUFFER, 2), self._emit)  # type: ignore[no-any-return]

    def _emit(self, context: Any, builder: Any, operands: Typed) -> Any:
        (_, rewinds), *given = members(builder, operands)
        leading, arguments = given[: self._entry.leading], pack(context, builder, given[self._entry.leading :])
        frame = EmittedFrame(context, builder)
        with frame.scope():
            inputs = self._linearization.inputs(context, builder, arguments)
            saved = frame.variable(self._rewinder.saved_type)
            with builder.if_then(rewinds):
                saved.set(self._rewinder.save(frame, inputs))
            result, found = members(builder, run_entry(frame, self._entry, *leading, arguments))
            if self._entry.derivative.calls_foreign_code:
                outcome = floats_of(frame, self._layout.outputs_of(context, builder, result, inputs))
            else:
                outcome = zeros(frame, context.get_constant(types.intp, 0))
            with builder.if_then(rewinds):
                self._rewinder.rewind(frame, inputs, saved.get())
            return frame.retain(pack(context, builder, [outcome, found]))
