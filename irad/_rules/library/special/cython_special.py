"""SciPy's `cython_special` functions, as Numba code can call them."""

import ctypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba import njit
from numba.core import types
from numba.extending import get_cython_function_address, overload

MODULE = "scipy.special.cython_special"
_UNUSED = np.intc(0)
_TYPES = {
    "double": types.float64,
    "float": types.float32,
    "__pyx_t_double_complex": types.complex128,
    "long": types.long_,
    "Py_ssize_t": types.intp,
}
_DECLARATION = re.compile(r"(\w+) \((.*), int __pyx_skip_dispatch\)")
_declaration_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))


@dataclass(frozen=True)
class Export(types.WrapperAddressProtocol):
    """One function at one signature. Compiled code passes it a last argument, Cython's, which is unused."""

    name: str
    address: int
    result: Any
    parameters: tuple[Any, ...]

    def __wrapper_address__(self) -> int:
        return self.address

    def signature(self) -> Any:
        return self.result(*self.parameters, types.intc)

    def as_function(self) -> Callable[..., Any]:
        """With a parameter for each argument, so that each can have its own rule."""
        by_count: tuple[Callable[..., Any], ...] = (
            lambda x: self(x, _UNUSED),
            lambda a, x: self(a, x, _UNUSED),
            lambda a, b, x: self(a, b, x, _UNUSED),
            lambda a, b, c, x: self(a, b, c, x, _UNUSED),
        )
        return by_count[len(self.parameters) - 1]


@cache
def exports() -> dict[int, Export]:
    """Those that take and return numbers, by address."""
    from scipy.special import cython_special

    found = {}
    for symbol, capsule in cython_special.__pyx_capi__.items():
        match = _DECLARATION.fullmatch(_declaration_of(capsule).decode())
        declared = [_TYPES.get(name) for name in (match[1], *match[2].split(", "))] if match else [None]
        if None not in declared:
            name = re.sub(r"^__pyx_fuse_\d+(_\d+)*", "", symbol)
            address = get_cython_function_address(MODULE, symbol)
            found[address] = Export(name, address, declared[0], tuple(declared[1:]))
    return found


def function(name: str) -> Callable[..., Any]:
    """For compiled code: the function in double precision, complex if an argument is."""

    def special(*args: Any) -> Any:
        raise TypeError(f"this {name} is for compiled code")

    @overload(special, strict=False)
    def _(*args: Any) -> Any:
        widest = types.complex128 if any(isinstance(type, types.Complex) for type in args) else types.float64
        variants = (export for export in exports().values() if export.name == name)
        chosen = next(
            v for v in variants if v.parameters[-1] == widest and set(v.parameters) <= {widest, types.float64}
        )
        call = njit(chosen.result(*chosen.parameters))(chosen.as_function())  # converts the arguments
        return lambda *args: call(*args)

    return special
