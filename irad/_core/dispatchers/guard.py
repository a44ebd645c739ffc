"""Has compiled callers of a derivative follow it, when a rule or a variable changes after they were linked.

Numba copies a callee's code into its callers. So that code begins with a look at a table: it lists bytes of Python's
objects, each with a copy. If they agree the derivative is current, which takes no GIL to see. If not, Python decides,
and may compile a successor, to which the old code passes every call from then on.
"""

import ctypes
import uuid
import weakref
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.pythonapi import PythonAPI

from ..._emit import markers
from ..._errors import IradError
from ..._functions.watch import Watch
from ..._runtime.link import bind, late_address
from ..calls.native import call_python

Region = tuple[int, int]
"""An address and a size."""

_COUNT, _SUCCESSOR, _ASK, _HEADER = range(4)  # then an address, that of its copy, and a size for each region
_ALWAYS_ASK = -1
_CURRENT = 1
_UNGUARDED = (ctypes.c_int64 * _HEADER)()
_guards: weakref.WeakValueDictionary[str, "Guard"] = weakref.WeakValueDictionary()


class SharedGuard(IradError):
    """Native code cannot tell which of two derivatives it stands for."""


class Guard:
    """`renew` brings the derivative up to date, and returns the address of its code."""

    overload: tuple[Any, Any] | None = None
    """The dispatcher and the compiled function that begins with it."""

    def __init__(self, watches: Sequence[Watch], renew: Callable[[], int], name: str = "") -> None:
        self.name = name or f"{uuid.uuid4().hex}.guard"
        self.watches, self.is_retired = tuple(watches), False
        self._renew, self._callback = renew, self._ask
        regions = _regions_of(watches)
        self._regions = regions or []
        self._copies = [ctypes.create_string_buffer(ctypes.string_at(*region)) for region in self._regions]
        rows = zip(self._regions, map(ctypes.addressof, self._copies), strict=True)
        words = [word for (address, size), copy in rows for word in (address, copy, size)]
        count = _ALWAYS_ASK if regions is None else len(regions)
        self._table = (ctypes.c_int64 * (_HEADER + len(words)))(count, 0, id(self._callback), *words)
        self._heir: Guard | None = None
        """The guard that has taken over the name, if two equal functions have loaded one entry of the disk cache."""
        twin = _guards.get(self.name)
        if twin and not twin.is_retired:
            twin._heir, self._renew = self, _refuse_to_choose
        _guards[self.name] = self
        bind(self.name, ctypes.addressof(self._table))

    def __del__(self, guards: Any = _guards, bind: Any = bind, idle: int = ctypes.addressof(_UNGUARDED)) -> None:
        """Numba never unloads code, so what it points to has to stay valid."""
        if guards.get(self.name, self) is self:
            bind(self.name, idle)

    def holds(self) -> bool:
        return not self.is_retired and all(watch.holds() for watch in self.watches)

    def retire(self) -> None:
        self.is_retired = True
        self._table[_COUNT] = _ALWAYS_ASK
        self._table[_SUCCESSOR] = 0
        if self._heir:
            self._heir.retire()

    def _ask(self) -> int:
        seen = [] if self.is_retired else [ctypes.string_at(*region) for region in self._regions]
        if self.holds():
            for copy, content in zip(self._copies, seen, strict=True):
                ctypes.memmove(copy, content, len(content))
            return _CURRENT
        with global_compiler_lock:
            self.retire()
            address = self._table[_SUCCESSOR] = self._renew()
        return address

    def emit(self, context: Any, builder: Any) -> None:
        """For the start of a function that holds no references yet."""
        table = builder.bitcast(late_address(builder, self.name), markers.I64.as_pointer())
        with cgutils.if_unlikely(builder, _differs(builder, table)):
            answer = cgutils.alloca_once_value(builder, _word(builder, table, _SUCCESSOR))
            with builder.if_then(cgutils.is_null(builder, builder.load(answer))):
                ask = _word(builder, table, _ASK)
                builder.store(call_python(context, builder, ask, "__call__", PythonAPI.long_as_longlong), answer)
            with builder.if_then(builder.icmp_signed("!=", builder.load(answer), markers.I64(_CURRENT))):
                successor = builder.inttoptr(builder.load(answer), builder.function.type)
                builder.ret(builder.call(successor, builder.function.args))


def guard_named(name: str) -> Guard | None:
    return _guards.get(name)


def _refuse_to_choose() -> int:
    raise SharedGuard(
        "this compiled function calls a derivative that has changed since, and is cached under one name with another. "
        "Call .recompile() on the caller."
    )


def _word(builder: Any, table: Any, index: Any) -> Any:
    return builder.load_atomic(cgutils.gep(builder, table, index), "acquire", 8)


def _differs(builder: Any, table: Any) -> Any:
    count, size_type = _word(builder, table, _COUNT), cgutils.intp_t
    differs = cgutils.alloca_once_value(builder, builder.icmp_signed("<", count, count.type(0)))
    compare_type = ir.FunctionType(markers.I32, [markers.POINTER, markers.POINTER, size_type])
    compare = cgutils.get_or_insert_function(builder.module, compare_type, "memcmp")
    with cgutils.for_range(builder, count) as loop:
        row = cgutils.gep(builder, table, builder.mul(loop.index, count.type(3)))
        address, copy, size = (builder.load(cgutils.gep(builder, row, _HEADER + n)) for n in range(3))
        order = builder.call(compare, [*(builder.inttoptr(each, markers.POINTER) for each in (address, copy)), size])
        builder.store(builder.or_(builder.load(differs), cgutils.is_not_null(builder, order)), differs)
    return builder.load(differs)


def _fields_of(thing: Any, kind: type) -> Region:
    return id(thing) + object.__basicsize__, kind.__basicsize__ - object.__basicsize__


def _dicts_show_changes() -> bool:
    """Up to Python 3.13 a dict has a field that counts them."""
    probe = {"key": 0}
    before = ctypes.string_at(*_fields_of(probe, dict))
    probe["key"] = 1
    return ctypes.string_at(*_fields_of(probe, dict)) != before


_SHOW_CHANGES = (CellType, FunctionType, np.ndarray, *([dict] if _dicts_show_changes() else []))


def _regions_of(watches: Sequence[Watch]) -> list[Region] | None:
    """None if a change could leave them all as they are."""
    regions = []
    for thing in (thing for watch in watches for thing in watch.objects):
        kind = next((kind for kind in _SHOW_CHANGES if isinstance(thing, kind)), None)
        if kind is None:
            return None
        regions.append(_fields_of(thing, kind))
    for array in (array for watch in watches for array in watch.arrays if array.size):
        spans = [stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True)]
        size = sum(map(abs, spans)) + array.itemsize
        if size > 4 * array.nbytes:  # mostly gaps
            return None
        regions.append((array.ctypes.data + sum(min(span, 0) for span in spans), size))
    return list(dict.fromkeys(regions))
