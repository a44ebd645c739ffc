"""A derivative without guards, backed by one with them that is compiled only if a NaN shows it to be needed.

Guards make zero times infinity zero, and cost more than the products that they guard. Without them the gradient is
either the same or has a NaN. So where a function leaves no trace, it can simply run again.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from . import markers
from .walk import Walk


class Fallback:
    def __init__(self, compile_guarded: Callable[[], int]) -> None:
        self._address = ctypes.c_int64(0)

        def provide() -> int:
            try:
                self._address.value = self._address.value or compile_guarded()
            except BaseException:  # native code is waiting, and reports the failure
                return 0
            return self._address.value

        self._provide = ctypes.CFUNCTYPE(ctypes.c_int64)(provide)

    def known_address(self, context: Any, builder: Any) -> Any:
        """That of the guarded derivative, or zero until it has been needed once."""
        cell = context.add_dynamic_addr(builder, ctypes.addressof(self._address), "fallback")
        return builder.load_atomic(builder.bitcast(cell, markers.I64.as_pointer()), "acquire", 8)

    def compiled_address(self, context: Any, builder: Any) -> Any:
        """Zero if compilation failed."""
        callback = context.add_dynamic_addr(builder, ctypes.cast(self._provide, ctypes.c_void_p).value, "fallback")
        return builder.call(builder.bitcast(callback, ir.FunctionType(markers.I64, []).as_pointer()), [])


class NanSearch(Walk):
    def __init__(self, context: Any, builder: Any) -> None:
        super().__init__(context, builder)
        self.found = cgutils.alloca_once_value(builder, markers.I64(0))

    def scalar(self, value: Any) -> Any:
        builder = self.builder
        is_nan = builder.sext(builder.fcmp_unordered("uno", value, value), markers.I64)
        builder.store(builder.or_(builder.load(self.found), is_nan), self.found)
        return value
