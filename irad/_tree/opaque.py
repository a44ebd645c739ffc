"""Looks into the objects that are no part of a tree's structure, so that floats in them are not skipped unnoticed."""

import array
import enum
import functools
import gc
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core import types

from .._compat.versions import TypedSet
from .nodes import children_of

# The floats of code, types and generators are no parameters.
_WITHOUT_CONTENTS = (type, enum.Enum, functools.partial, np.ufunc, np.dtype, np.random.Generator, types.Type)


def contents_of(leaf: Any) -> Iterator[Any]:
    """All that an object holds, at any depth."""
    seen, pending = {id(leaf): leaf}, [leaf]  # each is held, so that no other takes its id
    while pending:
        holder = pending.pop()
        children = children_of(holder)
        for part in _held_by(holder) if children is None else children.values():
            if id(part) not in seen:
                seen[id(part)] = part
                pending.append(part)
                yield part


def _held_by(holder: Any) -> list[Any]:
    is_code = inspect.isroutine(holder) or inspect.ismodule(holder) or hasattr(holder, "py_func")
    if is_code or isinstance(holder, _WITHOUT_CONTENTS) or hasattr(holder, "ufunc"):
        return []
    if isinstance(holder, np.ndarray):
        return list(holder.flat) if holder.dtype.kind == "O" else []
    if isinstance(holder, array.array | memoryview):
        return [np.asarray(holder)]
    return list(holder) if isinstance(holder, TypedSet) else gc.get_referents(holder)
