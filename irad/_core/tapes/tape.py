"""The tape's Numba type: one counted reference to a closure, from a flat buffer of seeds to the gradients.

    [ pull function | bytes | number of seeds, digest of the outputs' extents | these after each output | saved values ]

Only the function that made a tape knows what it has saved. So compiled code can hold and pull any tape of one type,
though a later rule has replaced the derivative meanwhile.
"""

import ctypes
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import models
from numba.core.extending import NativeValue, box, register_model, unbox
from numba.core.imputils import lower_constant

from ..._emit import markers
from ..._errors import IradError
from ..._tree.leaves import Typed
from ..calls.flat_values import FLAT_BUFFER
from ..calls.native import Cleanup, call_defined

HANDLE = types.MemInfoPointer(types.voidptr)
_PULL, _BYTES, _SEED_COUNT, _DIGEST, _MARKS = range(5)

Mark = tuple[Any, Any]
"""The number of floats, and a digest of the extents, in all outputs up to some point."""


class TapeType(types.Type):
    """`outcome` is the type that cotangents mirror, and `gradients` that which a pull returns."""

    def __init__(self, outcome: Any, gradients: Any, name: str = "Tape") -> None:
        self.outcome, self.gradients = outcome, gradients
        super().__init__(f"{name}({outcome} -> {gradients})")

    @property
    def key(self) -> object:
        return self.name, self.outcome, self.gradients

    @property
    def pull_signature(self) -> Any:
        return self.gradients(self, FLAT_BUFFER)

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process it is a type that nothing has, so that no cache offers code for it."""
        return types.Opaque, (self.name,)

    def box(self, handle: Any) -> "BoxedTape":
        return BoxedTape(self, handle)


class BoxedTape:
    """A tape in Python's hands."""

    def __init__(self, type: TapeType, handle: Any) -> None:
        self._numba_type_, self._handle = type, handle

    def __reduce__(self) -> Any:
        raise TypeError("a pullback owns its tape, so it can be neither copied nor pickled")

    @property
    def seed_count(self) -> int:
        return self._word(_SEED_COUNT)

    @property
    def footprint(self) -> int:
        """Its bytes, unless it is a copy of the arguments."""
        return self._word(_BYTES)

    @property
    def digest(self) -> int:
        return self._word(_DIGEST)

    def _word(self, index: int) -> int:
        return ctypes.c_uint64.from_address(self._handle.data + 8 * index).value


@register_model(TapeType)
class TapeModel(models.StructModel):
    def __init__(self, manager: Any, type: TapeType) -> None:
        super().__init__(manager, type, [("handle", HANDLE)])


@box(TapeType)
def box_tape(type: TapeType, value: Any, c: Any) -> Any:
    handle = c.box(HANDLE, c.builder.extract_value(value, 0))
    tape = c.pyapi.call_method(c.env_manager.read_const(c.env_manager.add_const(type)), "box", [handle])
    c.pyapi.decref(handle)
    return tape


@unbox(TapeType)
def unbox_tape(type: TapeType, tape: Any, c: Any) -> Any:
    handle = c.pyapi.object_getattr_string(tape, "_handle")
    native = c.unbox(HANDLE, handle)
    c.pyapi.decref(handle)
    return NativeValue(from_handle(c.context, c.builder, type, native.value), is_error=native.is_error)


@lower_constant(TapeType)
def _refuse_constant(*_: Any) -> Any:
    raise IradError("compiled code cannot hold a pullback in a global or a captured variable. Pass it as an argument.")


def from_handle(context: Any, builder: Any, type: TapeType, handle: Any) -> Any:
    return builder.insert_value(context.get_constant_null(type), handle, 0)


class TapeFields:
    """Reads a tape. Its header needs only a `mark_count`; what it has saved needs `saved_type` too."""

    def __init__(self, context: Any, builder: Any, tape: Typed, mark_count: int = 0, saved_type: Any = types.none):
        self.context, self.builder, self.tape, self.saved_type = context, builder, tape, saved_type
        data = context.nrt.meminfo_data(builder, builder.extract_value(tape[1], 0))
        self._data = builder.bitcast(data, _layout(context, mark_count, saved_type).as_pointer())

    def word(self, index: int) -> Any:
        return markers.member(self.builder, self._data, (0, index))

    @property
    def seed_count(self) -> Any:
        return self.builder.load(self.word(_SEED_COUNT))

    @property
    def footprint(self) -> Any:
        return self.builder.load(self.word(_BYTES))

    @property
    def is_traced(self) -> Any:
        """Whether it was made inside an outer derivative, which writes its own code for each pull."""
        return cgutils.is_null(self.builder, self.builder.load(self.word(_PULL)))

    def mark(self, number: int) -> Mark:
        return self.builder.load(self.word(_MARKS + 2 * number)), self.builder.load(self.word(_MARKS + 2 * number + 1))

    @property
    def saved_address(self) -> Any:
        return markers.member(self.builder, self._data, (1,))

    @property
    def saved(self) -> Typed:
        """A borrowed reference."""
        return self.saved_type, self.context.unpack_value(self.builder, self.saved_type, self.saved_address)

    def pull(self, seeds: Any, on_error: Cleanup) -> Any:
        """The gradients, as a new reference."""
        type, tape = self.tape
        function = self.builder.inttoptr(self.builder.load(self.word(_PULL)), markers.POINTER)
        return call_defined(self.context, self.builder, function, type.pull_signature, [tape, seeds], on_error)


def seed_count(context: Any, builder: Any, tape: Typed) -> Any:
    return TapeFields(context, builder, tape).seed_count


def new_tape(
    context: Any,
    builder: Any,
    type: TapeType,
    pull: Any,
    footprint: Any,
    marks: Sequence[Mark],
    saved: Typed,
    close: Callable[[Any, Typed], None],
) -> Typed:
    """Takes over the reference to `saved`. `close` emits what else is to be done with that at the end."""
    layout = _layout(context, len(marks), saved[0])
    size = context.get_constant(types.uintp, context.get_abi_sizeof(layout))
    handle = context.nrt.meminfo_alloc_dtor(
        builder, size, _destructor(context, builder.module, layout, saved[0], close)
    )
    tape = type, from_handle(context, builder, type, handle)
    fields = TapeFields(context, builder, tape, len(marks), saved[0])
    address = markers.I64(0) if pull is None else builder.ptrtoint(pull, markers.I64)
    total = marks[-1] if marks else (markers.I64(0), markers.I64(0))
    for index, word in enumerate([address, footprint, *total, *(word for mark in marks for word in mark)]):
        builder.store(word, fields.word(index))
    context.pack_value(builder, *saved, fields.saved_address)
    return tape


def _layout(context: Any, mark_count: int, saved_type: Any) -> Any:
    header = ir.LiteralStructType([markers.I64] * (_MARKS + 2 * mark_count))
    return ir.LiteralStructType([header, context.get_data_type(saved_type)])


def _destructor(context: Any, module: Any, layout: Any, saved_type: Any, close: Callable[[Any, Typed], None]) -> Any:
    type = ir.FunctionType(markers.VOID, [markers.POINTER, cgutils.intp_t, markers.POINTER])
    function = ir.Function(module, type, f"_Dtor.tape.{uuid.uuid4().hex}")
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    address = markers.member(builder, builder.bitcast(function.args[0], layout.as_pointer()), (1,))
    saved = saved_type, context.unpack_value(builder, saved_type, address)
    close(builder, saved)
    context.nrt.decref(builder, *saved)
    builder.ret_void()
    return function
