"""Matches a tangent or a cotangent that the user gives to the tree that it belongs to."""

from typing import Any

import numpy as np

from .._tree.device_arrays import dtype_of
from .._tree.foreign_arrays import on_host
from .._tree.nodes import children_like, children_of
from .._tree.values import float_leaves, is_float_leaf
from .tape.memory import is_device_array


def matching_leaves(model: Any, derivative: Any) -> list[Any]:
    """One for each float leaf of the model. None and a plain 0 stand for zeros. Raises `ValueError`."""
    if derivative is None or (type(derivative) is int and derivative == 0) or not float_leaves(model):
        return [None] * len(float_leaves(model))
    if (children := children_of(model)) is not None:
        pairs = zip(children.values(), children_like(list(children), derivative), strict=True)
        return [leaf for child, part in pairs for leaf in matching_leaves(child, part)]
    assert is_float_leaf(model)
    if is_device_array(model) and is_device_array(derivative):
        if tuple(derivative.shape) != tuple(model.shape):
            raise ValueError(f"it has the shape {tuple(derivative.shape)} in place of {tuple(model.shape)}")
        return [derivative]
    if is_device_array(model):
        model = np.broadcast_to(np.zeros((), dtype_of(model)), model.shape)
    if not isinstance(model, np.ndarray | np.generic | float | complex):
        return [derivative]
    given, dtype = on_host(derivative), np.asarray(model).dtype
    if given.shape != np.shape(model):
        raise ValueError(f"it has the shape {given.shape} in place of {np.shape(model)}")
    if not np.can_cast(given.dtype, dtype, "same_kind"):
        raise ValueError(f"it has the type {given.dtype} in place of {dtype}")
    return [given if dtype.names else given.astype(np.result_type(dtype, np.float32))]
