"""`irad.stop_gradient` in device code: a call of an identity function, which capture turns into a marker."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda.extending import intrinsic, overload

from ..._emit import markers
from ..._tree.leaves import extract, has_memory, insert
from ..._tree.stop_gradient import stop_gradient

IDENTITY = "irad_stop_gradient_"


def _identity(module: Any, type: Any) -> Any:
    if (name := IDENTITY + type.intrinsic_name) not in module.globals:
        function = ir.Function(module, ir.FunctionType(type, [type]), name)
        function.linkage = "linkonce_odr"
        ir.IRBuilder(function.append_basic_block()).ret(function.args[0])
    return module.globals[name]


def _stop(typing_context: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        whole = args[0]
        for path, type in markers.scalars(whole.type):
            if isinstance(type, markers.FLOATS):
                part = builder.call(_identity(builder.module, type), [extract(builder, whole, path)])
                whole = insert(builder, whole, part, path)
        return whole

    return value(value), emit


_stopped = intrinsic(_stop)


@overload(stop_gradient, target="cuda")
def _on_the_device(x):  # type: ignore[no-untyped-def]
    """An array would have to be copied, so only numbers and tuples of them are accepted."""
    return None if has_memory(x) else lambda x: _stopped(x)
