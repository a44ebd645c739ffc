"""A derivative without strong zeros, backed by one with them that is compiled only if it is seen to be needed.

Strong zeros make zero times infinity zero and keep slopes from overflowing, and cost more than the products themselves.
Without them the gradient is either the same or not finite. So where a function leaves no trace, it can run again.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from numba.core import cgutils, types

from .._emit import markers
from .._runtime.link import bind
from .._tree.emitted.walk import Walk
from .._tree.leaves import Path

FALLBACK, PROVIDER = ".fallback", ".compile"
"""End the names of two late addresses."""

_callbacks: list[object] = []  # Numba never unloads machine code, so what it points to has to stay as well


def bind_fallback(name: str, compile_fallback: Callable[[], int]) -> None:
    """The fallback's address is null until its provider has run, which returns the same, or null if it fails."""
    known = cache(compile_fallback)

    def provide() -> int:
        try:
            bind(name + FALLBACK, known())
        except BaseException:  # native code is waiting, and reports the failure
            return 0
        return known()

    _callbacks.append(callback := ctypes.CFUNCTYPE(ctypes.c_int64)(provide))
    bind(name + FALLBACK, 0)
    bind(name + PROVIDER, ctypes.cast(callback, ctypes.c_void_p).value or 0)


class NanSearch(Walk):
    """Finds infinities too, as `x - x` is NaN for those."""

    def __init__(self, context: Any, builder: Any, uses_threads: bool) -> None:
        super().__init__(context, builder)
        self.uses_threads = uses_threads
        self.found = cgutils.alloca_once_value(builder, markers.I64(0))

    def scalar(self, value: Any) -> Any:
        difference = self.builder.fsub(value, value)
        self._note(self.builder.sext(self.builder.fcmp_unordered("uno", difference, difference), markers.I64))
        return value

    def visit(self, type: Any, value: Any, path: Path = ()) -> Any:
        is_flat = isinstance(type, types.Array) and type.layout in "CF" and isinstance(type.dtype, types.Float)
        if not (self.uses_threads and is_flat):
            return super().visit(type, value, path)
        array = self.context.make_array(type)(self.context, self.builder, value)
        details = [markers.raw(self.builder, array.data), array.nitems, array.itemsize]
        self._note(markers.call(self.builder, "irad_threads_find_nan", details, markers.I64))
        return value

    def visit_first_entry(self, type: Any, value: Any) -> None:
        """Of a contiguous array."""
        array = self.context.make_array(type)(self.context, self.builder, value)
        with self.builder.if_then(cgutils.is_not_null(self.builder, array.nitems)):
            self.visit(type.dtype, self.context.unpack_value(self.builder, type.dtype, array.data))

    def _note(self, is_nan: Any) -> None:
        self.builder.store(self.builder.or_(self.builder.load(self.found), is_nan), self.found)
