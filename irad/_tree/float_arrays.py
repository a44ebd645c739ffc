"""Which leaves hold floats, and where in them those lie."""

from typing import Any

import numpy as np

from .device_arrays import is_numba_array
from .foreign_arrays import has_float_dtype, is_foreign_array


def _dtype_has_floats(dtype: np.dtype[Any]) -> bool:
    if dtype.names:
        return any(_dtype_has_floats(dtype[name].base) for name in dtype.names)
    return dtype.kind in "fc"


def is_float_leaf(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return _dtype_has_floats(value.dtype) or is_foreign_array(value)
    if is_numba_array(value):
        return _dtype_has_floats(value.dtype)
    return isinstance(value, float | complex) or (is_foreign_array(value) and has_float_dtype(value))


def real_parts(leaf: Any) -> list[Any]:
    """Views of the real numbers in an array: its float fields, and the two halves of complex entries."""
    if leaf.dtype.names:
        return [part for name in leaf.dtype.names for part in real_parts(leaf[name])]
    if leaf.dtype.kind == "c":
        return [leaf.real, leaf.imag]
    return [leaf] if leaf.dtype.kind == "f" else []
