"""A dense Jacobian, and its arrangement by the axes of the result and of the inputs."""

from collections.abc import Iterator, MutableSequence
from typing import Any

import numpy as np

from ..._tree.flat import count_floats, fill, lanes_for
from ..._tree.values import branches, float_leaves, tree_map
from .point import Point

MOST_LANES = 8


def lanes_covering(count: int) -> int:
    return min(lanes_for(count), MOST_LANES)


def unit_batches(count: int, lanes: int) -> Iterator[tuple[slice, Any]]:
    """The columns of an identity matrix, a batch at a time, and at least one batch."""
    seeds = np.zeros((count, lanes))
    for start in range(0, max(count, 1), lanes):
        batch = slice(start, min(start + lanes, count))
        seeds[batch] = np.eye(batch.stop - start, lanes)
        yield batch, seeds
        seeds[batch] = 0


def by_columns(point: Point, gives_way: bool = False) -> Any:
    """With `gives_way`, None if the first batch shows that rows would be much less work."""
    matrix = None
    for batch, seeds in unit_batches(point.size, lanes_covering(point.size)):
        columns = point.push(seeds)
        if matrix is None:
            if gives_way and prefers_rows(len(columns), point.size):
                return None
            matrix = np.empty((len(columns), point.size))
        matrix[:, batch] = columns[:, : batch.stop - batch.start]
    return matrix


def prefers_rows(rows: int, columns: int) -> bool:
    """A reverse sweep costs about twice a forward one."""
    return 2 * -(-rows // MOST_LANES) < -(-columns // MOST_LANES)


def by_rows(point: Point, lanes: int) -> Any:
    pull = point.pullback(lanes)
    matrix = np.empty((count_floats(point.result), point.size))
    for batch, seeds in unit_batches(len(matrix), lanes):
        matrix[batch] = pull(seeds)[:, : batch.stop - batch.start].T
    return matrix


def column_ranges(point: Point) -> dict[int, slice]:
    ends = np.cumsum([0, *map(count_floats, point.inputs.values())]).tolist()
    return dict(zip(point.inputs, map(slice, ends, ends[1:]), strict=False))


def arranged(point: Point, matrix: Any, wrt: tuple[int, ...], as_tuple: bool) -> Any:
    """The result's structure, with that of the inputs in place of each of its floats."""
    columns, row = column_ranges(point), 0

    def for_output(output: Any) -> Any:
        nonlocal row
        rows, row = matrix[row : row + count_floats(output)], row + count_floats(output)
        blocks = tuple(for_input(np.asarray(output), rows[:, columns[n]], point.inputs[n]) for n in wrt)
        return blocks if as_tuple else blocks[0]

    def for_input(output: Any, rows: Any, tree: Any) -> Any:
        def block(leaf: Any) -> Any:
            nonlocal rows
            part, rows = rows[:, : count_floats(leaf)], rows[:, count_floats(leaf) :]
            whole = _block(point, output, np.asarray(leaf), part)
            return whole if whole.ndim or isinstance(leaf, np.ndarray) else whole[()]

        return tree_map(block, _plain(tree))

    return tree_map(for_output, _plain(point.result))


def _plain(tree: Any) -> Any:
    """Python's own containers, which can hold blocks of any shape, with None where there are no floats."""
    if not float_leaves(tree):
        return None
    if (node := branches(tree)) is None:
        return tree
    children = [_plain(child) for child in node[0].values()]
    if hasattr(tree, "_numba_type_"):
        return children if isinstance(tree, MutableSequence) else dict(zip(node[0], children, strict=True))
    return node[1](children)


def _block(point: Point, output: Any, leaf: Any, part: Any) -> Any:
    shape = (*output.shape, *leaf.shape)
    if output.dtype.kind == leaf.dtype.kind == "f":
        return np.ascontiguousarray(part, leaf.dtype).reshape(shape)
    if output.dtype.kind == "f":
        fill(block := np.zeros(shape, leaf.dtype), part.reshape(max(block.size, 1), -1))
    elif leaf.dtype.kind == "f":
        last = part.reshape(max(output.size, 1), -1, max(leaf.size, 1)).transpose(0, 2, 1)
        fill(block := np.zeros(shape, output.dtype), last.reshape(max(block.size, 1), -1))
    else:
        problem = f"the Jacobian of a {output.dtype} result for a {leaf.dtype} input has more parts than either type"
        raise point.problem.refusal(problem, "Return, or take, the real and imaginary parts separately.")
    return block
