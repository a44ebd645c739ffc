"""A refusal that the passes raise at run time, as the constants in which Numba reports an exception."""

import hashlib
from typing import Any

from numba.core import serialize

from .._errors import definition_of, refusal
from ..passes.ir.ops import Global, Location, Module
from ..passes.ir.types import I8, I32, PTR, Type, array, struct
from ..passes.ir.values import Value, symbol

_EXCEPTION = struct((PTR, I32, PTR, PTR, I32), False)  # Numba's `excinfo_t`


def error_at(function: Any, module: Module, problem: str, advice: str, location: Location | None) -> Value:
    error = refusal(problem, advice, location or definition_of(function))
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
