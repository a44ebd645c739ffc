"""Chooses among a Jacobian's sweeps by its number of columns, and compiles each on the first call that needs it.

Compiled code reads a table. It has a slot for each range of sizes, and one for the sweeps by rows, to which those by
columns may give way. An empty slot asks Python.
"""

import ctypes
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numba.core import cgutils

from ..._core.calls.native import call_python
from ..._emit.markers import I64
from ..._runtime.link import bind, late_address
from .lanes import MOST_LANES

MOST_COLUMNS = (1, 2, 4, MOST_LANES)
"""Of each range of sizes but the last, which has no end."""
MANY = len(MOST_COLUMNS)
ROWS = MANY + 1
_SLOTS = ROWS + 1
_WIDE = 2 * _SLOTS  # after each slot's address and Python object: the size for which columns have last given way

_tables: list["SweepTable"] = []  # Numba never unloads the code that reads them


class SweepTable:
    """`compile` gives the address of a slot's code, which returns a tuple of the blocks, or None to give way."""

    def __init__(self, compile: Callable[[int], int]) -> None:
        self._compile = compile
        self._requests = [partial(self.fill, slot) for slot in range(_SLOTS)]
        self._words = (ctypes.c_int64 * (_WIDE + 1))(*[0] * _SLOTS, *map(id, self._requests), -1)
        self.publish(f"jacobian.{uuid.uuid4().hex}")
        _tables.append(self)

    def publish(self, name: str) -> None:
        """Code that is emitted from now on finds the table by this name."""
        self._name = name
        bind(name, ctypes.addressof(self._words))

    def fill(self, slot: int) -> int:
        if not self._words[slot]:
            self._words[slot] = self._compile(slot)
        return int(self._words[slot])

    def emit(self, context: Any, builder: Any, columns: Any, sig: Any, args: Sequence[Any]) -> Any:
        """A new reference to the blocks."""
        words = builder.bitcast(late_address(builder, self._name), I64.as_pointer())
        wide = builder.gep(words, [I64(_WIDE)])
        first = I64(MANY)
        for slot, most in reversed(list(enumerate(MOST_COLUMNS))):
            first = builder.select(builder.icmp_signed("<=", columns, I64(most)), I64(slot), first)
        is_known_as_wide = builder.icmp_signed("==", builder.load_atomic(wide, "monotonic", 8), columns)
        first = builder.select(is_known_as_wide, I64(ROWS), first)

        status, returned = self._call(context, builder, words, first, sig, args)
        result = cgutils.alloca_once_value(builder, returned)
        with cgutils.if_unlikely(builder, status.is_none):
            builder.store_atomic(columns, wide, "monotonic", 8)
            builder.store(self._call(context, builder, words, I64(ROWS), sig, args)[1], result)
        return builder.extract_value(builder.load(result), 0)

    def _call(self, context: Any, builder: Any, words: Any, slot: Any, sig: Any, args: Sequence[Any]) -> Any:
        address = cgutils.alloca_once_value(builder, builder.load_atomic(builder.gep(words, [slot]), "acquire", 8))
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(address))):
            request = builder.load(builder.gep(words, [builder.add(slot, I64(_SLOTS))]))
            builder.store(call_python(context, builder, request, "__call__", _as_integer), address)
        type = context.call_conv.get_function_type(sig.return_type, sig.args)
        function = builder.inttoptr(builder.load(address), type.as_pointer())
        status, result = context.call_conv.call_function(builder, function, sig.return_type, sig.args, args)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return status, result


def _as_integer(python: Any, number: Any) -> Any:
    return python.long_as_longlong(number)
