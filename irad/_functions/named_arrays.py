"""Finds the large and strided global arrays that a function names, and that its compiled code reads in place."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numba.core import ir

from .._compat.compiled import Compiled, old_assignments
from .captured import is_stable, readers
from .doubts import is_compiled_in, named_by


def arrays_named_by(function: Any) -> list[Any]:
    """Those to be read in place, as the names in a Python function and in its callees stand today."""
    return [array for reader in readers(function) for array in _in_place(tuple(named_by(reader)))]


def arrays_read_by(functions: Iterable[Compiled]) -> list[Any]:
    """Numba's IR has those that were named directly. The attributes of modules, and stencils, have to be looked up."""
    arrays = []
    for compiled in functions:
        if not is_stable(compiled.py_func.__module__):
            sources = (each.value for each in old_assignments(compiled))
            arrays += _in_place(tuple(each.value for each in sources if isinstance(each, ir.Global | ir.FreeVar)))
            arrays += arrays_named_by(compiled.py_func)
    return distinct(arrays)


def distinct(arrays: Iterable[Any]) -> list[Any]:
    return list({id(array): array for array in arrays if array.size}.values())


def _in_place(value: object) -> list[Any]:
    if isinstance(value, tuple):
        return [array for member in value for array in _in_place(member)]
    return [value] if isinstance(value, np.ndarray) and not value.dtype.hasobject and not is_compiled_in(value) else []
