"""Emits the sweeps that fill a dense Jacobian: by columns in forward mode, or by rows in reverse mode."""

from typing import Any

from numba.core import cgutils, types

from ..._compat.values import allocate_array, value_of
from ..._core.calls.flat_values import FLAT_BUFFER
from ..._core.extensions import refuse_local_sweeps
from ..._core.linearization import Linearization
from ..._core.tapes.tape import seed_count
from ..._emit.markers import I64
from ..._emit.ownership import EmittedFrame
from ..._functions.overloads import resolve_overload
from ..._tree.emitted.arrays import clear_array
from ..._tree.emitted.clone import clone
from ..._tree.emitted.mapping import members_of
from ..._tree.leaves import Typed, pack
from .blocks import MATRIX, Blocks
from .buffers import UnitBatch, floats_of, size_of, zeros
from .lanes import MOST_LANES
from .layout import JacobianLayout
from .rewinder import Rewinder, disagree, disagreement, rounding_of


class DenseSweeps:
    """Making one compiles its derivative, and so raises its refusals."""

    derivative: Any

    def __init__(self, linearization: Linearization, layout: JacobianLayout) -> None:
        self.linearization = linearization
        self.layout = layout
        self.blocks = blocks_of(linearization, layout)

    def emit(self, context: Any, builder: Any, arguments: Typed) -> Any:
        """The blocks, as a new reference."""
        frame = EmittedFrame(context, builder)
        with frame.scope():
            inputs = self.linearization.inputs(context, builder, arguments)
            columns = self.linearization.input_count(context, builder, arguments)
            shapes = self._shapes_before(frame, inputs)
            matrix, result = self._fill(frame, arguments, inputs, columns)
            outputs = self.layout.outputs_of(context, builder, result, inputs)
            return self.blocks.emit(context, builder, matrix, outputs, shapes)

    def _fill(self, frame: EmittedFrame, arguments: Typed, inputs: Typed, columns: Any) -> tuple[Typed, Typed]:
        """The matrix and the function's result, which the frame owns."""
        raise NotImplementedError

    def _shapes_before(self, frame: EmittedFrame, inputs: Typed) -> Typed:
        """The call may add to a container, or take from it."""
        context, builder = frame.context, frame.builder
        if self.layout.inputs_keep_their_shape(self.linearization.problem):
            return inputs
        members = members_of(context, builder, inputs)
        for position in set(self.layout.positions) & self.derivative.written_arguments:
            members[position] = frame.own((members[position][0], clone(context, builder, members[position])))
        return pack(context, builder, members)


def blocks_of(linearization: Linearization, layout: JacobianLayout) -> Blocks:
    problem = linearization.problem
    return Blocks(problem, layout.outputs_type(problem), layout.positions, layout.as_tuple)


def run_entry(frame: EmittedFrame, entry: Any, *operands: Typed) -> Typed:
    return frame.own(entry.emit(frame.context, frame.builder, *operands, on_error=frame.unwind))


def _new_matrix(frame: EmittedFrame, rows: Any, columns: Any) -> Typed:
    return MATRIX, value_of(allocate_array(frame.context, frame.builder, MATRIX, [rows, columns]))


class OneRow(DenseSweeps):
    """For a real number: the fused sweep of a gradient, straight into the matrix."""

    def __init__(self, linearization: Linearization, layout: JacobianLayout) -> None:
        super().__init__(linearization, layout)
        self._entry = linearization.flat(1).fused()
        self.derivative = self._entry.used()

    def _fill(self, frame: EmittedFrame, arguments: Typed, inputs: Typed, columns: Any) -> tuple[Typed, Typed]:
        seed, row = zeros(frame, I64(1)), zeros(frame, columns)
        unit = UnitBatch(frame, I64(0), I64(1), 1)
        unit.set_units(seed, 1)
        result = run_entry(frame, self._entry, seed, row, arguments)
        matrix = frame.own(_new_matrix(frame, I64(1), columns))
        unit.copy_to_rows(row, matrix)
        return matrix, result


class ByRows(DenseSweeps):
    """Runs the function once, and its tape for each batch of rows."""

    def __init__(self, linearization: Linearization, layout: JacobianLayout, lanes: int) -> None:
        super().__init__(linearization, layout)
        self._lanes = lanes
        self._forward = linearization.flat(lanes).forward()
        self._reverse = linearization.flat(lanes).reverse()
        self.derivative = self._forward.used()
        if not self.derivative.is_repeatable:
            refuse_local_sweeps(linearization.problem.dispatcher, "jacobian")

    def _fill(self, frame: EmittedFrame, arguments: Typed, inputs: Typed, columns: Any) -> tuple[Typed, Typed]:
        context, builder = frame.context, frame.builder
        result, tape = members_of(context, builder, run_entry(frame, self._forward, arguments))
        seeds = zeros(frame, seed_count(context, builder, tape))
        rows = builder.udiv(size_of(frame, seeds), I64(self._lanes))
        matrix = frame.own(_new_matrix(frame, rows, columns))
        with cgutils.for_range(builder, UnitBatch.count(builder, rows, self._lanes)) as loop, frame.scope():
            batch = UnitBatch(frame, loop.index, rows, self._lanes)
            batch.set_units(seeds, 1)
            batch.copy_to_rows(run_entry(frame, self._reverse, tape, seeds), matrix)
            batch.set_units(seeds, 0)
        return matrix, result


class ByColumns(DenseSweeps):
    """Runs the function for each batch of columns.

    One that `gives_way` returns None, with the function's effects undone, if its first batch shows that rows would be
    much less work.
    """

    def __init__(
        self, linearization: Linearization, layout: JacobianLayout, lanes: int, gives_way: bool = False
    ) -> None:
        super().__init__(linearization, layout)
        self._lanes = lanes
        self._gives_way = gives_way
        self._entry = tangent_entry(linearization, layout, lanes)
        self.derivative = self._entry.used()
        self._rewinder = Rewinder(linearization.problem, self.derivative)

    def _fill(self, frame: EmittedFrame, arguments: Typed, inputs: Typed, columns: Any) -> tuple[Typed, Typed]:
        context, builder, lanes = frame.context, frame.builder, self._lanes
        seeds = zeros(frame, builder.mul(columns, I64(lanes)))
        count = UnitBatch.count(builder, columns, lanes)
        count = builder.select(cgutils.is_null(builder, count), I64(1), count)  # it still has to show the rows
        saved = frame.variable(self._rewinder.saved_type)
        with builder.if_then(builder.icmp_signed(">", count, I64(1))):
            saved.set(self._rewinder.save(frame, inputs))
        matrix, result = frame.variable(MATRIX), frame.variable(self._entry.result_type[0])
        first_floats = frame.variable(FLAT_BUFFER)

        with cgutils.for_range(builder, count) as loop, frame.scope():
            is_later = cgutils.is_not_null(builder, loop.index)
            with builder.if_then(is_later):
                self._rewinder.rewind(frame, inputs, saved.get())
            self._rewinder.silence_if(frame, is_later)
            batch = UnitBatch(frame, loop.index, columns, lanes)
            batch.set_units(seeds, 1)
            returned, tangents = members_of(context, builder, run_entry(frame, self._entry, seeds, arguments))
            if self.derivative.calls_foreign_code:
                self._compare(frame, self.layout.outputs_of(context, builder, returned, inputs), first_floats, is_later)
            with builder.if_then(builder.not_(is_later)):
                rows = builder.udiv(size_of(frame, tangents), I64(lanes))
                if self._gives_way:
                    self._give_way_if_wide(frame, rows, count, inputs, saved.get())
                matrix.set(_new_matrix(frame, rows, columns))
            result.set((returned[0], frame.retain(returned)))
            batch.copy_to_columns(tangents, matrix.get())
            if self.derivative.written:
                clear_array(context, builder, seeds)
            else:
                batch.set_units(seeds, 0)
        return matrix.get(), result.get()

    def _compare(self, frame: EmittedFrame, outputs: Typed, first_floats: Any, is_later: Any) -> None:
        builder, floats = frame.builder, floats_of(frame, outputs)
        with builder.if_then(builder.not_(is_later)):
            first_floats.set((FLAT_BUFFER, frame.retain(floats)))
        epsilon = types.float64, frame.context.get_constant(types.float64, rounding_of(outputs[0]))
        comparison = resolve_overload(disagree, (FLAT_BUFFER, FLAT_BUFFER, types.float64))
        _, differs = frame.call(comparison, [first_floats.get(), floats, epsilon])
        frame.raise_if(differs, disagreement(self.linearization.problem))

    def _give_way_if_wide(self, frame: EmittedFrame, rows: Any, batches: Any, inputs: Typed, saved: Typed) -> None:
        """A reverse sweep costs about twice a forward one."""
        builder = frame.builder
        cost_of_rows = builder.mul(UnitBatch.count(builder, rows, MOST_LANES), I64(2))
        is_wide = builder.icmp_signed("<", cost_of_rows, batches)
        with builder.if_then(builder.and_(is_wide, builder.icmp_signed(">", batches, I64(1)))):
            self._rewinder.rewind(frame, inputs, saved)
            frame.unwind()
            frame.context.call_conv.return_native_none(builder)


def tangent_entry(linearization: Linearization, layout: JacobianLayout, lanes: int, structure: Any = None) -> Any:
    """A Hessian needs no gradient, unless that is to show whether foreign code has done the same in each sweep."""
    flat = linearization.flat(lanes)
    if layout.of_gradient and layout.inputs_keep_their_shape(linearization.problem):
        entry = flat.tangent(drops_result=True, structure=structure)
        if not entry.derivative.calls_foreign_code:
            return entry
    return flat.tangent(structure=structure)
