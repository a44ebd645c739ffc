"""`irad.make_zero`, of a tree or of a function's variables."""

from types import FunctionType, SimpleNamespace
from typing import Any

from numba.core.extending import is_jitted

from .._tree.values import float_leaves, refuse_hidden, zeros_like
from .captured import current_value, outside_names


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
