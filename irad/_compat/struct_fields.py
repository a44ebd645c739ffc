"""Reads and writes the fields of a StructRef from Python, where its proxy need not offer them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from numba import njit
from numba.core import types
from numba.core.extending import intrinsic


def read_field(struct: Any, name: str) -> Any:
    return _reader(name)(struct)


def write_field(struct: Any, name: str, value: Any) -> None:
    _writer(name)(struct, value)


@cache
def _reader(name: str) -> Any:
    @intrinsic
    def field(typing_context: Any, struct: Any) -> Any:
        def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
            return context.get_getattr(struct, name)(context, builder, struct, args[0], name)

        return struct.field_dict[name](struct), emit

    return njit(lambda struct: field(struct))


@cache
def _writer(name: str) -> Any:
    @intrinsic
    def assign(typing_context: Any, struct: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
            context.get_setattr(name, sig)(builder, args)
            return context.get_dummy_value()

        return types.none(struct, struct.field_dict[name]), emit

    return njit(lambda struct, value: assign(struct, value))
