"""Trees as flat buffers of float64, in the order of `walk`, and several of those as the lanes of one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .float_arrays import is_float_leaf, real_parts
from .treedef import flatten_floats
from .values import float_leaves, tree_map, zeros_like


def _in_memory_order(dtype: Any) -> list[str]:
    """Numba's order, which that of the names need not be, as in `points[["y", "x"]]`."""
    return sorted(dtype.names or (), key=lambda name: dtype.fields[name][1])


def converted(given: Any, dtype: Any, casting: Any = "unsafe") -> Any:
    """As `astype`, which would match fields by position even if they have the same names."""
    array = np.asarray(given)
    if not dtype.names or set(array.dtype.names or ()) != set(dtype.names):
        return array.astype(dtype, casting=casting, copy=False)
    result = np.zeros(array.shape, dtype)
    for name in dtype.names:
        result[name] = converted(array[name], dtype[name].base, casting)
    return result


def interleaved(array: Any) -> Any:
    """One row per element, with its real numbers in the order in which they lie."""
    if array.dtype.kind == "f":
        return array
    if array.dtype.kind == "c":
        return np.stack(real_parts(array), axis=-1)
    fields = [interleaved(array[name]) for name in _in_memory_order(array.dtype) if real_parts(array[name])]
    return np.concatenate([field.reshape(array.size, -1) for field in fields], axis=1) if array.size else np.empty(0)


def count_floats(tree: Any) -> int:
    return sum(part.size for leaf in float_leaves(tree) for part in real_parts(np.asarray(leaf)))


def to_flat(model: Any, tree: Any) -> Any:
    """The floats of a tree like `model`."""
    leaves, treedef = flatten_floats(model)
    pairs = zip(leaves, treedef.flatten_up_to(tree), strict=True)
    parts = [_numbers_of(given, np.asarray(leaf).dtype) for leaf, given in pairs if is_float_leaf(leaf)]
    return np.asarray(parts[0], float) if len(parts) == 1 else np.concatenate([np.empty(0), *parts], dtype=float)


def _numbers_of(leaf: Any, dtype: Any) -> Any:
    array = converted(leaf, dtype) if isinstance(leaf, np.ndarray) else np.asarray(leaf, dtype)
    return interleaved(array).ravel()


def from_flat(model: Any, numbers: Any) -> Any:
    """A derivative with the structure of `model`."""
    start = 0

    def filled(leaf: Any) -> Any:
        nonlocal start
        array, count = np.asarray(leaf), count_floats(leaf)
        fill(array, numbers[start : start + count].reshape(array.size, count // max(array.size, 1)))
        start += count
        if isinstance(leaf, np.ndarray):
            return leaf
        return array[()] if isinstance(leaf, np.generic) else array.item()

    return tree_map(filled, zeros_like(model))


def fill(array: Any, rows: Any) -> None:
    """The inverse of `interleaved`."""
    if array.dtype.kind == "f":
        array[...] = rows.reshape(array.shape)
    elif array.dtype.kind == "c":
        array.real, array.imag = (rows.reshape(-1, 2)[:, half].reshape(array.shape) for half in (0, 1))
    else:
        for name in _in_memory_order(array.dtype) if array.size else ():
            if width := count_floats(array[name]) // array.size:
                fill(array[name], rows[:, :width].reshape(array[name].size, -1))
                rows = rows[:, width:]


def lanes_for(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def as_lanes(vectors: Sequence[Any], lanes: int) -> Any:
    """One row per entry. The lanes that are left over hold zeros."""
    buffer = np.zeros((vectors[0].size, lanes))
    step = 4096 // lanes  # as many rows as stay in the cache while each vector is copied in
    for start in range(0, len(buffer), 8 * step):
        for lane, vector in enumerate(vectors):
            buffer[start : start + 8 * step, lane] = vector[start : start + 8 * step]
    return buffer
