"""Keeps track of the references that emitted code holds, so that an error releases them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from numba.core import cgutils, imputils, types

Typed = tuple[Any, Any]


class Local:
    """Holds a reference, and at first a null one."""

    def __init__(self, context: Any, builder: Any, type: Any) -> None:
        self._context = context
        self._builder = builder
        self._type = type
        self._place = cgutils.alloca_once_value(builder, context.get_constant_null(type))

    def get(self) -> Typed:
        return self._type, self._builder.load(self._place)

    def set(self, value: Typed) -> None:
        """Takes over a new reference."""
        self.release()
        self._builder.store(value[1], self._place)

    def release(self) -> None:
        self._context.nrt.decref(self._builder, *self.get())


class EmittedFrame:
    def __init__(self, context: Any, builder: Any) -> None:
        self.context = context
        self.builder = builder
        self._cleanups: list[Callable[[], None]] = []

    @property
    def is_captured(self) -> bool:
        """Whether the code is written for an outer derivative to differentiate."""
        return bool(getattr(self.context, "is_capturing", False))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is owned or deferred inside ends with the block."""
        depth = len(self._cleanups)
        yield
        self.unwind(depth)
        del self._cleanups[depth:]

    def defer(self, cleanup: Callable[[], None]) -> None:
        self._cleanups.append(cleanup)

    def own(self, value: Typed) -> Typed:
        """Takes over a new reference."""
        self.defer(partial(self.context.nrt.decref, self.builder, *value))
        return value

    def variable(self, type: Any) -> Local:
        local = Local(self.context, self.builder, type)
        self.defer(local.release)
        return local

    def retain(self, value: Typed) -> Any:
        """A new reference, which outlives the scope."""
        self.context.nrt.incref(self.builder, *value)
        return value[1]

    def unwind(self, depth: int = 0) -> None:
        """Emits the cleanups, for a path that leaves the function."""
        for cleanup in reversed(self._cleanups[depth:]):
            cleanup()

    def raise_if(self, condition: Any, error: Exception) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            self.unwind()
            self.context.call_conv.return_user_exc(self.builder, type(error), error.args)

    def propagate(self, status: Any) -> None:
        with cgutils.if_unlikely(self.builder, status.is_error):
            self.unwind()
            self.context.call_conv.return_status_propagate(self.builder, status)

    def call(self, compiled: Any, arguments: Sequence[Typed]) -> Typed:
        """Calls one of a dispatcher's overloads, and owns its result."""
        context, builder, signature = self.context, self.builder, compiled.signature
        values = [
            context.get_dummy_value()
            if isinstance(wanted, types.Omitted)
            else context.cast(builder, value, type, wanted)
            for (type, value), wanted in zip(arguments, signature.args, strict=True)
        ]
        context.add_linking_libs([compiled.library])
        status, result = context.call_internal_no_propagate(builder, compiled.fndesc, signature, values)
        self.propagate(status)
        return self.own(
            (signature.return_type, imputils.fix_returning_optional(context, builder, signature, status, result))
        )

    def call_untraced(self, type: Any, values: Sequence[Any], emit: Callable[[Any, Sequence[Any]], Any]) -> Any:
        """What `emit(builder, values)` computes without writing to them. An outer derivative does not look inside."""
        if self.is_captured:
            return self.context.outline(self.builder, type, values, emit, writes=[])
        return emit(self.builder, values)
