"""`make_zero`, and the helpers that also work in compiled code: `leaves` and `stop_gradient`."""

from types import FunctionType, SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from numba.core import types
from numba.core.extending import is_jitted, overload
from numba.np.numpy_support import as_dtype

from .._tree.clone import detached
from .._tree.flat_leaves import flat_leaves, float_dtypes
from .._tree.foreign_arrays import is_foreign_array, on_host
from .._tree.values import copy_tree, float_leaves, is_float_leaf, real_parts, refuse_hidden, zeros_like
from .captured import current_value, outside_names

Value = TypeVar("Value")


def make_zero(x: Any) -> Any:
    """A zero shadow with the structure of `x`, and None for the parts that hold no floats.

    For a function, the shadow has an attribute for each variable with floats that it captures or reads as a global.
    """
    if not (is_jitted(x) or isinstance(x, FunctionType)):
        refuse_hidden(x)
        return zeros_like(x)
    function = getattr(x, "py_func", x)
    values = {name: current_value(function, name) for name in outside_names(function)}
    return SimpleNamespace(**{name: zeros_like(value) for name, value in values.items() if float_leaves(value)})


def leaves(tree: Any) -> list[Any]:
    """The float leaves of a tree as flat, read-only arrays. In compiled code, mixed dtypes are promoted to one."""
    refuse_hidden(tree)
    arrays = map(on_host, float_leaves(tree))
    flat = [part.ravel().view() for array in arrays for part in (real_parts(array) if array.dtype.names else [array])]
    for array in flat:  # some are copies, so a write would reach the tree only in part
        array.flags.writeable = False
    return flat


def stop_gradient(x: Value) -> Value:
    """The value of `x`, with no derivative. Arrays and containers are copied."""
    refuse_hidden(x, lambda part: is_foreign_array(part) and is_float_leaf(part))  # their library would go on tracing
    return copy_tree(x)  # type: ignore[no-any-return]


@overload(leaves)
def _compiled_leaves(tree):  # type: ignore[no-untyped-def]
    dtype = np.result_type(*map(as_dtype, float_dtypes(tree) or [types.float64]))
    return lambda tree: flat_leaves(tree, np.empty(0, dtype))


@overload(stop_gradient)
def _compiled_stop_gradient(x):  # type: ignore[no-untyped-def]
    return lambda x: detached(x)
