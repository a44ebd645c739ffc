"""A driver's dense Jacobian: a reverse sweep for each row, over one run."""

import inspect
from typing import Any

import numpy as np

from ..._tree.foreign_arrays import on_host
from ..._tree.treedef import flatten_floats
from ..._tree.values import copy_tree, is_float_leaf, ravel
from ..leaves import Leaves
from ..recording import Recording
from ..tape.memory import is_device_array
from ..tape.places import Array
from .posed import Posed


def jacobian(posed: Posed, bound: inspect.BoundArguments, by_columns: bool) -> Any:
    """It has the structure of the result, with that of the inputs in place of each leaf."""
    input_leaves, inputs = flatten_floats(posed.values(bound))
    outcome, matrix = _columns(posed, bound) if by_columns else _rows(posed, bound)
    output_leaves, outputs = flatten_floats(outcome)
    input_leaves, output_leaves = (list(map(_on_host, leaves)) for leaves in (input_leaves, output_leaves))

    def along_inputs(output: Any, rows: slice) -> Any:
        blocks = (
            columns and _block(posed, matrix[rows, columns], output, leaf) for leaf, columns in _spans(input_leaves)
        )
        return posed.per_input(inputs.unflatten(blocks))

    return outputs.unflatten(rows and along_inputs(leaf, rows) for leaf, rows in _spans(output_leaves))


def _on_host(leaf: Any) -> Any:
    return on_host(leaf) if is_device_array(leaf) else leaf


def _spans(leaves: list[Any]) -> list[tuple[Any, slice | None]]:
    spans: list[tuple[Any, slice | None]] = []
    start = 0
    for leaf in leaves:
        size = np.size(leaf) * (2 if np.iscomplexobj(leaf) else 1) if is_float_leaf(leaf) else None
        spans.append((leaf, None if size is None else slice(start, start := start + size)))
    return spans


def _block(posed: Posed, numbers: Array, output: Any, leaf: Any) -> Any:
    dtypes = [np.asarray(each).dtype for each in (output, leaf)]
    if any(dtype.names for dtype in dtypes) or all(dtype.kind == "c" for dtype in dtypes):
        problem = "a driver has no Jacobian of records, or of a complex result in a complex input"
        raise posed.refusal(problem, "Use separate real arrays, or call jvp or vjp for each direction.")
    if np.iscomplexobj(output):
        numbers = numbers[0::2] + 1j * numbers[1::2]
    elif np.iscomplexobj(leaf):
        numbers = numbers[:, 0::2] + 1j * numbers[:, 1::2]
    dtype = np.result_type(dtypes[1], np.complex64) if np.iscomplexobj(numbers) else dtypes[1]
    return numbers.reshape(np.shape(output) + np.shape(leaf)).astype(dtype)[()]


def _unit(leaves: Leaves, position: int) -> list[Any]:
    return list(leaves.split(np.eye(1, leaves.size, position)[0]))


def _rows(posed: Posed, bound: inspect.BoundArguments) -> tuple[Any, Array]:
    recording, outcome = posed.record(bound)
    recording.finish(posed.f.function, outcome)
    posed.require_floats(outcome)
    inputs, outputs = recording.inputs, recording.outputs
    rows = [inputs.flattened(recording.pull(_unit(outputs, row))) for row in range(outputs.size)]
    return outcome, np.reshape(rows, (outputs.size, inputs.size))


def _columns(posed: Posed, bound: inspect.BoundArguments) -> tuple[Any, Array]:
    """A run for each, of which only the last is on the arguments themselves."""
    inputs = Recording(posed.values(bound), posed.options).inputs
    columns, results = [], []
    for column in range(inputs.size):
        given = bound if column == inputs.size - 1 else posed.bind(copy_tree(bound.args), copy_tree(bound.kwargs))
        recording, outcome = posed.record(given, _unit(inputs, column))
        recording.finish(posed.f.function, outcome)
        posed.require_floats(outcome)
        columns.append(recording.outputs.flattened(recording.pushed()))
        results.append(ravel(outcome)[0])
        if not np.array_equal(results[0], results[-1], equal_nan=True):
            raise posed.refusal(
                "forward mode runs the driver for each column, and its results differ", "Leave out mode=."
            )
    return outcome, np.transpose(columns)
