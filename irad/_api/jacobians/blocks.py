"""Cuts the matrix of a Jacobian into a tree of blocks, each with the axes of one output and then those of one input."""

from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from ..._compat.values import allocate_array, value_of
from ..._core.problem import Problem
from ..._emit import markers
from ..._emit.markers import I64
from ..._tree.emitted.arrays import clear_array, fields_of, shape_of
from ..._tree.emitted.mapping import is_node, map_type, map_value
from ..._tree.emitted.records import float_fields
from ..._tree.leaves import Path, Typed, flatten_type, has_floats, holds, member_of, pack, parts_of
from ..._tree.native import from_native
from ..._tree.pooled.type import PooledType
from ..._tree.treedef import TreeDef, flatten, flatten_floats

MATRIX = types.Array(types.float64, 2, "C")


class Blocks:
    """The structure of the outputs, with that of the inputs at `positions` in place of each leaf."""

    def __init__(self, problem: Problem, outputs_type: Any, positions: tuple[int, ...], as_tuple: bool) -> None:
        self._problem = problem
        self._positions = positions
        self._as_tuple = as_tuple
        if any(holds(type, PooledType) for type in (outputs_type, *(problem.inputs_type[n] for n in positions))):
            raise problem.refusal(  # whereupon the dispatcher spreads out any tree but a huge one
                "a dense Jacobian has a block for each leaf of this tree, and it has too many",
                "Gather them in larger arrays, or use sparse=True or irad.linear_operator.",
            )
        self.type = _map_float_types(outputs_type, self._row_type)

    def _row_type(self, output: Any) -> Any:
        inputs = [self._problem.inputs_type[position] for position in self._positions]
        trees = [_map_float_types(tree, lambda leaf: self._block_type(output, leaf)) for tree in inputs]
        return types.BaseTuple.from_types(trees) if self._as_tuple else trees[0]

    def _block_type(self, output: Any, input: Any) -> Any:
        if isinstance(_dtype(output), types.Float):
            dtype = _dtype(input)
        elif isinstance(_dtype(input), types.Float):
            dtype = _dtype(output)
        else:
            raise self._problem.refusal(
                f"the Jacobian of a {_dtype(output)} result for a {_dtype(input)} input has more parts than either",
                "Return, or take, the real and imaginary parts separately.",
            )
        rank = getattr(output, "ndim", 0) + getattr(input, "ndim", 0)
        is_number = rank == 0 and isinstance(dtype, types.Number) and not isinstance(input, types.Array)
        return dtype if is_number else types.Array(dtype, rank, "C")

    def emit(self, context: Any, builder: Any, matrix: Typed, outputs: Typed, inputs: Typed) -> Any:
        """A new reference. Of `outputs` and `inputs` only the shapes count."""
        cutter = _Cutter(context, builder, matrix)
        is_only_input = len(self._positions) == 1 and not is_node(inputs[0][self._positions[0]])

        def row(output: Typed, row_type: Any) -> Any:
            def block(input: Typed, type: Any) -> Any:
                return cutter.block(output, input, type, may_share=is_only_input)

            targets = dict(zip(self._positions, row_type if self._as_tuple else [row_type], strict=True))
            trees = {
                position: (
                    target,
                    _map_floats(context, builder, member_of(builder, inputs, (position,)), target, block),
                )
                for position, target in sorted(targets.items())  # as the columns are
            }
            cutter.next_row(output)
            chosen = [trees[position] for position in self._positions]
            whole = pack(context, builder, chosen) if self._as_tuple else chosen[0]
            if len(trees) < len(chosen):  # `wrt` names an input twice
                context.nrt.incref(builder, *whole)
                context.nrt.decref(builder, *pack(context, builder, list(trees.values())))
            return whole[1]

        return _map_floats(context, builder, outputs, self.type, row)


def like_inputs(blocks: Any, inputs: Any) -> Any:
    """Gives the blocks of each output the lists of Python's `inputs`, which compiled code has as tuples."""
    height = _height(flatten_floats(inputs)[1])
    rows, outputs = flatten(blocks, is_leaf=lambda node: _height(flatten(node)[1]) <= height)
    return outputs.unflatten(from_native(row, inputs) for row in rows)


def has_numbers(blocks_type: Any) -> bool:
    """Whether some block has no axes."""
    return (
        any(map(has_numbers, parts_of(blocks_type))) if is_node(blocks_type) else isinstance(blocks_type, types.Number)
    )


def with_numpy_scalars(blocks: Any, blocks_type: Any) -> Any:
    """Numba gives Python's own numbers, which have neither a shape nor a dtype."""
    part_types, treedef = flatten_type(blocks_type)
    leaves: list[Any] = []
    for part, type in zip(treedef.flatten_up_to(blocks), part_types, strict=True):
        dtype = as_dtype(type) if isinstance(type, types.Number) else None
        leaves += [
            np.array(leaf, dtype)[()] if isinstance(leaf, float | complex) else leaf for leaf in flatten(part)[0]
        ]
    return flatten(blocks)[1].unflatten(leaves)


def _height(treedef: TreeDef) -> int:
    return 1 + max(map(_height, treedef.children), default=0)


def _dtype(leaf: Any) -> Any:
    return leaf.dtype if isinstance(leaf, types.Array) else leaf


def _map_float_types(tree: Any, change: Any) -> Any:
    def changed(type: Any, _: Path) -> Any:
        if not has_floats(type):
            return types.none
        return None if is_node(type) else change(type)

    return map_type(tree, changed)


def _map_floats(context: Any, builder: Any, tree: Typed, target: Any, change: Any) -> Any:
    def changed(part: Typed, type: Any, _: Path) -> Any:
        if type == types.none:
            return context.get_dummy_value()
        return None if is_node(part[0]) else change(part, type)

    return map_value(context, builder, tree, target, changed)


class _Cutter:
    """Steps through the matrix from block to block."""

    def __init__(self, context: Any, builder: Any, matrix: Typed) -> None:
        self.context = context
        self.builder = builder
        self.matrix = matrix
        self.row = cgutils.alloca_once_value(builder, I64(0))
        self.column = cgutils.alloca_once_value(builder, I64(0))

    def next_row(self, output: Typed) -> None:
        self._advance(self.row, output)
        self.builder.store(I64(0), self.column)

    def block(self, output: Typed, input: Typed, type: Any, may_share: bool) -> Any:
        """With `may_share` the block has whole rows."""
        context, builder = self.context, self.builder
        shape = [*self._shape(output), *self._shape(input)]
        if not isinstance(type, types.Array):
            number = cgutils.alloca_once(builder, context.get_data_type(type))
            self._fill(number, type, output, input)
            block = builder.load(number)
        elif may_share and type.dtype == types.float64:
            block = self._view(type, shape)
        else:
            array = allocate_array(context, builder, type, shape)
            block = value_of(array)
            if isinstance(type.dtype, types.Record):  # for its integer fields
                clear_array(context, builder, (type, block))
            self._fill(array.data, type.dtype, output, input)
        self._advance(self.column, input)
        return block

    def _view(self, type: Any, shape: list[Any]) -> Any:
        context, builder = self.context, self.builder
        strides = [I64(8)] if shape else []
        for extent in reversed(shape[1:]):
            strides.insert(0, builder.mul(strides[0], extent))
        view, owner = context.make_array(type)(context, builder), fields_of(context, builder, self.matrix).meminfo
        populate_array(view, self._entry(I64(0), I64(0)), shape, strides, 8, owner)
        context.nrt.incref(builder, *self.matrix)
        return value_of(view)

    def _fill(self, data: Any, dtype: Any, output: Typed, input: Typed) -> None:
        """An entry with several floats has those of the output or those of the input, since the other is real."""
        builder, height, width = self.builder, self._width(output), self._width(input)
        counts = [self._count(output), self._count(input)]
        with cgutils.loop_nest(builder, counts, I64) as (row, column):
            entry = builder.gep(data, [builder.add(builder.mul(row, counts[1]), column)])
            for part, (offset, scalar) in enumerate(float_fields(self.context, dtype)):
                own_row = builder.add(builder.mul(row, I64(height)), I64(part % height))
                own_column = builder.add(builder.mul(column, I64(width)), I64(part % width))
                value = markers.resize(builder, builder.load(self._entry(own_row, own_column)), scalar)
                builder.store(value, cgutils.pointer_add(builder, entry, offset, scalar.as_pointer()), align=1)

    def _entry(self, row: Any, column: Any) -> Any:
        """Counted from the corner of the current block."""
        context, builder = self.context, self.builder
        indices = [builder.add(builder.load(self.row), row), builder.add(builder.load(self.column), column)]
        return cgutils.get_item_pointer(context, builder, MATRIX, fields_of(context, builder, self.matrix), indices)

    def _advance(self, position: Any, leaf: Typed) -> None:
        builder = self.builder
        floats = builder.mul(self._count(leaf), I64(self._width(leaf)))
        builder.store(builder.add(builder.load(position), floats), position)

    def _shape(self, leaf: Typed) -> list[Any]:
        return shape_of(self.context, self.builder, leaf) if isinstance(leaf[0], types.Array) else []

    def _count(self, leaf: Typed) -> Any:
        return fields_of(self.context, self.builder, leaf).nitems if isinstance(leaf[0], types.Array) else I64(1)

    def _width(self, leaf: Typed) -> int:
        return len(float_fields(self.context, _dtype(leaf[0])))
