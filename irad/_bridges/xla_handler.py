"""A handler for XLA's typed FFI that calls a `Flat` function, with no Python in between unless that raises.

The layouts follow `xla/ffi/api/c_api.h`, whose structures only ever grow at their ends.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.np.arrayobj import populate_array

from .._compat.compiled import plain_context
from .._compat.interrupts import safe_interrupts
from .._compat.values import value_of
from .._emit import markers
from .._emit.markers import I32, I64, POINTER
from .._functions.overloads import resolve_overload
from .._tree.emitted.arrays import byte_count, fields_of, shape_of
from .._tree.leaves import Typed
from .flat import Flat

_API_VERSION = (0, 3)
_METADATA_EXTENSION, _UNKNOWN_ERROR = 1, 2

# Offsets in bytes.
_FRAME_EXTENSION, _FRAME_API, _FRAME_ARGUMENTS, _FRAME_RESULTS = 8, 16, 72, 112
_BUFFER_DATA, _BUFFER_EXTENTS = 24, 40
_EXTENSION_TYPE, _EXTENSION_METADATA = 8, 24
_METADATA_VERSION = 24
_API_CREATE_ERROR = 48

_libraries: list[Any] = []


class _ErrorArguments(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("extension", ctypes.c_void_p),
        ("message", ctypes.c_char_p),
        ("code", ctypes.c_int),
    )


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object)
def _report(create: int, error: BaseException) -> Any:
    message = f"{type(error).__name__}: {error}".encode(errors="replace")
    arguments = _ErrorArguments(ctypes.sizeof(_ErrorArguments), None, message, _UNKNOWN_ERROR)
    return ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(create)(ctypes.byref(arguments))


@global_compiler_lock
@safe_interrupts()
def handler_for(flat: Flat) -> Any:
    """A C function, which lasts as long as the process."""
    name = f"irad.xla.{len(_libraries)}"
    with plain_context() as context:
        _libraries.append(library := context.codegen().create_library(name))
        module = library.create_ir_module(name)
        with context.push_code_library(library):
            body = ir.Function(module, context.call_conv.get_function_type(types.none, [types.voidptr]), name + ".body")
            _write_body(context, ir.IRBuilder(body.append_basic_block()), flat)
            handler = ir.Function(module, ir.FunctionType(POINTER, [POINTER]), name)
            _write_handler(context, ir.IRBuilder(handler.append_basic_block()), body)
    library.add_linking_library(rtsys.library)
    library.add_ir_module(module)
    library.finalize()
    return ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(library.get_pointer_to_function(name))


def _field(builder: Any, base: Any, offset: int, type: Any = POINTER) -> Any:
    return builder.bitcast(builder.gep(base, [I64(offset)]), type.as_pointer())


def _read(builder: Any, base: Any, *offsets: int) -> Any:
    """Follows pointers."""
    for offset in offsets:
        base = builder.load(_field(builder, base, offset))
    return base


def _write_handler(context: Any, builder: Any, body: Any) -> None:
    frame = builder.function.args[0]
    extension = _read(builder, frame, _FRAME_EXTENSION)
    with builder.if_then(cgutils.is_not_null(builder, extension)):
        kind = builder.load(_field(builder, extension, _EXTENSION_TYPE, I32))
        with builder.if_then(builder.icmp_signed("==", kind, I32(_METADATA_EXTENSION))):
            metadata = _read(builder, extension, _EXTENSION_METADATA)
            for position, number in enumerate((*_API_VERSION, 0)):  # the last is the handler's traits
                builder.store(I32(number), _field(builder, metadata, _METADATA_VERSION + 4 * position, I32))
            builder.ret(POINTER(None))
    status, _ = context.call_conv.call_function(builder, body, types.none, [types.voidptr], [frame])
    with builder.if_then(status.is_ok):
        builder.ret(POINTER(None))
    python = context.get_python_api(builder)
    lock = python.gil_ensure()
    context.call_conv.raise_error(builder, python, status)
    slots = [cgutils.alloca_once(builder, POINTER) for _ in range(3)]
    python.err_fetch(*slots)
    markers.call(builder, "PyErr_NormalizeException", slots)
    address = context.add_dynamic_addr(builder, ctypes.cast(_report, ctypes.c_void_p).value, "report")
    report = builder.bitcast(address, ir.FunctionType(POINTER, [POINTER, POINTER]).as_pointer())
    error = builder.call(report, [_read(builder, frame, _FRAME_API, _API_CREATE_ERROR), builder.load(slots[1])])
    for slot in slots:
        python.decref(builder.load(slot))
    python.gil_release(lock)
    builder.ret(error)


def _write_body(context: Any, builder: Any, flat: Flat) -> None:
    frame, overload = builder.function.args[2], resolve_overload(flat.function, flat.inputs)
    inputs = _arrays(context, builder, _read(builder, frame, _FRAME_ARGUMENTS), flat.inputs)
    context.add_linking_libs([overload.library])
    returned = context.call_internal(builder, overload.fndesc, overload.signature, [value for _, value in inputs])
    result = overload.signature.return_type, returned
    for n, target in enumerate(_arrays(context, builder, _read(builder, frame, _FRAME_RESULTS), flat.outputs)):
        source = result[0][n], builder.extract_value(returned, n)
        for extents in zip(shape_of(context, builder, target), shape_of(context, builder, source), strict=True):
            with cgutils.if_unlikely(builder, builder.icmp_signed("!=", *extents)):
                context.nrt.decref(builder, *result)
                context.call_conv.return_user_exc(builder, type(error := flat.wrong_shape()), error.args)
        to, start = (fields_of(context, builder, array).data for array in (target, source))
        cgutils.raw_memcpy(builder, to, start, byte_count(context, builder, target), 1)
    context.nrt.decref(builder, *result)
    context.call_conv.return_native_none(builder)


def _arrays(context: Any, builder: Any, buffers: Any, array_types: Sequence[Any]) -> list[Typed]:
    """Views of XLA's buffers."""
    views = []
    for number, type in enumerate(array_types):
        buffer, array = _read(builder, buffers, 8 * number), context.make_array(type)(context, builder)
        extents = _read(builder, buffer, _BUFFER_EXTENTS)
        shape = [builder.load(_field(builder, extents, 8 * axis, I64)) for axis in range(type.ndim)]
        steps = [I64(context.get_abi_sizeof(context.get_data_type(type.dtype)))]
        for extent in reversed(shape[1:]):
            steps.insert(0, builder.mul(steps[0], extent))
        data = builder.bitcast(_read(builder, buffer, _BUFFER_DATA), array.data.type)
        populate_array(array, data, shape, steps[: type.ndim], steps[-1], meminfo=None)
        views.append((type, value_of(array)))
    return views
