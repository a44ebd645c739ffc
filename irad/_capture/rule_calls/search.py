"""Emits a search of all the floats in some values."""

from collections.abc import Callable, Iterable
from typing import Any

from numba.core import cgutils

from ..._tree.emitted.walk import Walk
from ..._tree.leaves import Typed


def any_float(context: Any, builder: Any, values: Iterable[Typed], test: Callable[[Any, Any], Any]) -> Any:
    search = _Search(context, builder, test)
    for value in values:
        search.visit(*value)
    return builder.load(search.found)


def is_zero(builder: Any, value: Any) -> Any:
    return builder.fcmp_ordered("==", value, value.type(0))


def is_nonzero(builder: Any, value: Any) -> Any:
    return builder.fcmp_unordered("!=", value, value.type(0))


def is_nan(builder: Any, value: Any) -> Any:
    return builder.fcmp_unordered("uno", value, value)


def is_not_finite(builder: Any, value: Any) -> Any:
    return is_nan(builder, builder.fsub(value, value))


class _Search(Walk):
    def __init__(self, context: Any, builder: Any, test: Callable[[Any, Any], Any]) -> None:
        super().__init__(context, builder)
        self.test = test
        self.found = cgutils.alloca_once_value(builder, cgutils.false_bit)

    def scalar(self, value: Any) -> Any:
        builder = self.builder
        builder.store(builder.or_(builder.load(self.found), self.test(builder, value)), self.found)
        return value
