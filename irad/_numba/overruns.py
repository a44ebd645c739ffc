"""The error for an access out of bounds, as the constants in which Numba's calling convention reports an exception."""

import hashlib
from typing import Any

from numba.core import serialize

from .._errors import definition_of, refusal
from ..passes.ir.ops import Global, Location, Module
from ..passes.ir.types import I8, I32, PTR, Type, array, struct
from ..passes.ir.values import Value, symbol

_PROBLEM = "an index is out of bounds here: the function indexes past the end of an array, or ahead of its start"
_ADVICE = "Check the index and the array's shape. With boundscheck=True on the function, Numba raises an IndexError."
_EXCEPTION = struct((PTR, I32, PTR, PTR, I32), False)  # Numba's `excinfo_t`


def overrun_error(function: Any, module: Module, location: Location | None) -> Value:
    error = refusal(_PROBLEM, _ADVICE, location or definition_of(function))
    pickled = serialize.dumps((type(error), error.args, None))
    digest = hashlib.sha1(pickled).digest()

    def define(part: str, type: Type, text: str) -> Value:
        name = f"overrun.{digest.hex()}.{part}"
        module.globals[name] = Global(f"@{name} = private constant {type} {text}", type, constant=True)
        return symbol(name)

    def define_bytes(part: str, content: bytes) -> Value:
        return define(part, array(I8, len(content)), 'c"' + "".join(f"\\{byte:02X}" for byte in content) + '"')

    data, checksum = define_bytes("data", pickled), define_bytes("sha1", digest)
    return define("error", _EXCEPTION, f"{{ {data!r}, i32 {len(pickled)}, {checksum!r}, ptr null, i32 0 }}")
