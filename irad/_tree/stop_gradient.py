"""`irad.stop_gradient`, in Python and in compiled code."""

from collections.abc import Sequence
from typing import Any, TypeVar

from numba.core import types
from numba.core.extending import intrinsic, overload

from .._emit import markers
from ..passes.errors import Refusal
from .emitted.clone import clone
from .emitted.walk import Walk
from .float_arrays import is_float_leaf
from .foreign_arrays import is_foreign_array
from .leaves import Path, has_floats, unreachable_floats
from .values import copy_tree, refuse_hidden

Value = TypeVar("Value")


def stop_gradient(x: Value) -> Value:
    """The value of `x`, with no derivative. Arrays and containers are copied."""
    refuse_hidden(x, lambda part: is_foreign_array(part) and is_float_leaf(part))  # their library would go on tracing
    return copy_tree(x)  # type: ignore[no-any-return]


@overload(stop_gradient)
def _compiled_stop_gradient(x):  # type: ignore[no-untyped-def]
    return lambda x: _detached(x)


@intrinsic
def _detached(typing_context: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        (type,) = sig.args
        if not getattr(context, "is_capturing", False):
            return clone(context, builder, (type, args[0]))
        if hidden := unreachable_floats(type):
            problem = f"stop_gradient cannot reach the floats in a {hidden[0]}"
            raise Refusal(problem, "Pass it the numbers, or a list.", None)
        return _Stop(context, builder).visit(type, clone(context, builder, (type, args[0])))

    result = value.copy(reflected=False) if isinstance(value, types.List) else value
    return result(value), emit


class _Stop(Walk):
    def enter(self, type: Any, value: Any, path: Path) -> Any:
        if isinstance(type, types.Record) and has_floats(type):  # it has no copy, so its array would be stopped too
            problem = "stop_gradient cannot copy a single record"
            raise Refusal(problem, "Pass it the field, or a slice of the array.", None)
        return value

    def scalar(self, value: Any) -> Any:
        return markers.math(self.builder, "stop", value)

    def write(self, value: Any, address: Any) -> None:
        self.builder.store(value, address, align=1)
