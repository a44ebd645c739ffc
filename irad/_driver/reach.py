"""Finds the numbers and arrays that code could get at, starting from what it is given."""

import functools
import gc
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from .._capture.references import DEFINITIONS, HOLD_NO_DATA, WRAPPERS, variables_of, wrapped_by
from .._compat.dispatchers import kernel_function
from .._compat.objects import native_address
from .._errors import IradError
from .._functions.captured import source_of
from .._tree.device_arrays import is_numba_array
from .._tree.nodes import children_of
from .native_objects import NATIVE_OBJECTS, native_numbers
from .run import Run
from .tape.memory import FLOATS, is_device_array
from .tape.places import Array

ATOMS = frozenset({int, bool, str, bytes, type(None), range, type(...), np.int64, np.int32, np.bool_})
COMPILED = (Dispatcher, DUFunc, GUFunc)
CLOSED = (*HOLD_NO_DATA, Run, IradError)
_ALSO_CLOSED: list[type] = []
_WITHOUT_BUFFER: weakref.WeakSet[type] = weakref.WeakSet()
_SEQUENCES = (list, tuple)
_ARRAYS = (np.ndarray, np.void)


class Reach:
    """Follows references, and from a function also the globals that it names.

    Methods are left out by default, as the tracer sees them when they run.
    """

    def __init__(self, run: Run, roots: Iterable[Any], into_methods: bool = False) -> None:
        self.numbers: list[Any] = []
        self.arrays: list[Array] = []
        self.device_arrays: list[Any] = []
        self.native_objects: list[Any] = []
        self.is_tracked = False
        self.seen: dict[int, Any] = {}
        self._run, self._into_methods = run, into_methods
        pending = list(roots)
        while pending:
            value = pending.pop()
            if type(value) not in ATOMS and id(value) not in self.seen:
                self.seen[id(value)] = value
                pending += self._visit(value)

    def _visit(self, value: Any) -> Iterable[Any]:
        """Returns what the value refers to."""
        run, family = self._run, _family_of(type(value))  # type: ignore[arg-type]
        if family is _SEQUENCES:
            return value  # type: ignore[no-any-return]
        if family is FLOATS:
            self.numbers.append(value)
            self.is_tracked |= id(value) in run.cells
            return getattr(value, "__dict__", {}).values()
        if family is _ARRAYS:
            return self._visit_array(value if isinstance(value, np.ndarray) else np.asarray(value))
        if family is CLOSED:
            return ()
        if family is COMPILED:  # it has frozen the variables that it reads
            return [source_of(value) if isinstance(value, Dispatcher) else kernel_function(value)]
        if id(value) in run.strangers:
            self.is_tracked = True
        if is_device_array(value):
            self.device_arrays.append(value)
            self.is_tracked |= run.memory.place(value) is not None
            if is_numba_array(value):
                return ()
        if family is NATIVE_OBJECTS:
            return run.quietly(self._visit_native, value)  # type: ignore[no-any-return]
        if family is None and (exported := exported_by(value)) is not None and (region := run.memory.find(exported)):
            self.is_tracked |= region.buffer.is_tracked
        if family is DEFINITIONS:
            return variables_of(value, self._into_methods)
        if is_cython_function(value):  # without its whole module, like any function of C's
            return [each for each in gc.get_referents(value) if each is not value.__globals__]
        return wrapped_by(value) if family is WRAPPERS else gc.get_referents(value)

    def _visit_array(self, array: Array) -> Iterable[Any]:
        attributes = [getattr(array, "__dict__", None)]
        if array.dtype.kind == "O":
            return [*attributes, *np.asarray(array).flat]
        self.arrays.append(array)
        self.is_tracked |= self._run.memory.place(array) is not None
        return attributes

    def _visit_native(self, container: Any) -> Iterable[Any]:
        address = native_address(container)
        if not address or -address in self.seen:  # each reading of a nested one gives a new Python object
            return ()
        self.seen[-address] = container
        self.native_objects.append(container)
        self.is_tracked |= address in native_numbers(self._run.memory).holders
        children = (children_of(container) or {}).values()
        return [child for child in children if not isinstance(child, FLOATS)]


def is_cython_function(value: Any) -> bool:
    return type(value).__name__ in ("cython_function_or_method", "fused_cython_function")


def exported_by(value: Any) -> Array | None:
    """The memory that an object shows by the buffer protocol, as an `array.array` or one of ctypes does."""
    if type(value) in _WITHOUT_BUFFER:
        return None
    try:
        view = memoryview(value)
    except TypeError:
        _WITHOUT_BUFFER.add(type(value))
        return None
    except (ValueError, BufferError):  # closed
        return None
    return (
        np.asarray(view)
        if view.format.lstrip("<=") in ("f", "d") or not view.c_contiguous
        else np.frombuffer(view, np.uint8)
    )


def close(*kinds: type) -> None:
    """For the compiled functions and the types of another compiler, whose insides are large and hold no data."""
    _ALSO_CLOSED.extend(kinds)
    _family_of.cache_clear()


@functools.lru_cache(maxsize=4096)
def _family_of(kind: type) -> tuple[type, ...] | None:
    """Without `issubclass`, which may run the code of a metaclass on a type of the interpreter's own."""
    if kind in _SEQUENCES:
        return _SEQUENCES
    if any(type.__subclasscheck__(base, kind) for base in _ALSO_CLOSED):
        return CLOSED
    families = (FLOATS, _ARRAYS, CLOSED, COMPILED, NATIVE_OBJECTS, DEFINITIONS, WRAPPERS)
    return next((each for each in families if any(type.__subclasscheck__(base, kind) for base in each)), None)


def reaches_tracked(run: Run, *roots: Any) -> bool:
    return Reach(run, roots).is_tracked
