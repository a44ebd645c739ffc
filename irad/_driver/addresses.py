"""Finds differentiated data behind the pointers that ctypes and cffi are given."""

import contextlib
import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .run import Run


def is_foreign(value: Any) -> bool:
    return type(value).__module__.lstrip("_").startswith(("ctypes", "cffi"))


def takes_address(run: Run, function: Any, args: Sequence[Any]) -> bool:
    """The address may have been taken before the driver began."""
    if not any(map(is_foreign, (function, getattr(function, "__self__", None), *args[:1]))):
        return False
    return any(_is_tracked(run, address) for address in map(_address_in, args) if address and address > 0)


def _address_in(value: Any) -> int | None:
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, ctypes.c_void_p | ctypes._Pointer):
        return ctypes.cast(value, ctypes.c_void_p).value
    if type(value).__module__ == "_cffi_backend":
        with contextlib.suppress(TypeError):
            return int(sys.modules["_cffi_backend"].FFI().cast("uintptr_t", value))
    return None


def _is_tracked(run: Run, address: int) -> bool:
    byte = memoryview((ctypes.c_char * 1).from_address(address))  # it is never read
    region = run.memory.find(np.frombuffer(byte, np.uint8))
    return region is not None and region.buffer.is_tracked
