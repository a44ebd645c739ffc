"""The variables that Numba has frozen into a kernel, which a driver may have made from its inputs."""

import weakref
from typing import Any

import numpy as np

from ..._capture.references import named_globals
from ..._functions.captured import current_value, outside_names
from ..._functions.reach import functions_run_by
from ..tape.memory import FLOATS

_Readers = list[tuple[weakref.ref[Any], list[str]]]
_readers: weakref.WeakKeyDictionary[Any, tuple[int, _Readers]] = weakref.WeakKeyDictionary()
"""With the number of signatures that were compiled when they were found."""


def frozen_variables(dispatcher: Any) -> list[tuple[str | None, Any]]:
    """Those that hold floats, with their names. An attribute of a module has none.

    They include those of the methods and function arguments that it has been compiled for.
    """
    count = len(dispatcher.overloads)
    if dispatcher not in _readers or _readers[dispatcher][0] != count:
        _readers[dispatcher] = (
            count,
            [(weakref.ref(each), outside_names(each)) for each in functions_run_by(dispatcher)],
        )
    found: dict[int, tuple[str | None, Any]] = {}
    for reference, names in _readers[dispatcher][1]:
        if (reader := reference()) is None:
            continue
        own = [current_value(reader, name) for name in names]
        found.update({id(value): (name, value) for name, value in zip(names, own, strict=True) if _has_floats(value)})
        if any(isinstance(value, type(np)) for value in own):
            unrelated = {id(reader.__globals__.get(name)) for name in reader.__code__.co_names}
            for value in filter(_has_floats, named_globals(reader.__code__, reader.__globals__)):
                if id(value) not in unrelated:
                    found.setdefault(id(value), (None, value))
    return list(found.values())


def _has_floats(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_has_floats, value))
    return isinstance(value, FLOATS) or (isinstance(value, np.ndarray) and value.dtype.kind in "fcV")
