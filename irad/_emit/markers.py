"""Emits the calls that `passes.interface` lists, with llvmlite's builder."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..passes.importer.protect import declare_pure

I32, I64, POINTER, VOID = ir.IntType(32), ir.IntType(64), cgutils.voidptr_t, ir.VoidType()
FLOATS = (ir.FloatType, ir.DoubleType)


def call(builder: Any, name: str, args: Sequence[Any], result: Any = VOID) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def raw(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, POINTER)


def pointer_marker(builder: Any, kind: str, pointer: Any, *details: Any) -> Any:
    """A pure marker, which LLVM drops if nothing uses the pointer."""
    args = [raw(builder, pointer), *details]
    return builder.bitcast(
        builder.call(declare_pure(builder.module, f"irad.{kind}", POINTER, args), args), pointer.type
    )


def math(builder: Any, function: str, *args: Any) -> Any:
    """A function of the derivative table."""
    name = f"irad.math.irad.{function}.{args[0].type.intrinsic_name}"
    return builder.call(declare_pure(builder.module, name, args[0].type, args), args)


def float_input(builder: Any, value: Any, gradient: Any, label: object = 0) -> Any:
    gradient = raw(builder, gradient) if isinstance(gradient.type, ir.PointerType) else gradient
    return call(builder, f"irad.input.{value.type.intrinsic_name}.{label}", [value, gradient], value.type)


def float_output(builder: Any, value: Any, seed: Any) -> None:
    by_address = isinstance(seed.type, ir.PointerType)
    name = f"irad.output.{value.type.intrinsic_name}" + ".at" * by_address
    call(builder, name, [value, raw(builder, seed) if by_address else seed])


def note_store(builder: Any, value: Any, address: Any) -> None:
    """Tells the passes of a store that other code carries out. Integers carry nothing, and are left out."""
    for path, type in scalars(value.type):
        if isinstance(type, (*FLOATS, ir.PointerType)):
            part = builder.extract_value(value, list(path)) if path else value
            part = part if isinstance(type, FLOATS) else raw(builder, part)
            kind = type.intrinsic_name if isinstance(type, FLOATS) else "ptr"
            call(builder, f"irad.note.{kind}", [part, raw(builder, member(builder, address, path))])


def resize(builder: Any, value: Any, type: Any) -> Any:
    return builder.fpext(value, type) if isinstance(type, ir.DoubleType) else builder.fptrunc(value, type)


def raise_if(context: Any, builder: Any, condition: Any, error: Exception) -> None:
    with cgutils.if_unlikely(builder, condition):
        context.call_conv.return_user_exc(builder, type(error), error.args)


def scalars(type: Any, path: tuple[int, ...] = ()) -> list[tuple[tuple[int, ...], Any]]:
    """The index path and type of every scalar in an LLVM type."""
    if not isinstance(type, ir.Aggregate):
        return [(path, type)]
    return [leaf for index, member in enumerate(type.elements) for leaf in scalars(member, (*path, index))]


def holds_floats(type: Any) -> bool:
    if isinstance(type, ir.ArrayType):
        return holds_floats(type.element)
    return any(map(holds_floats, type.elements or ())) if isinstance(type, ir.Aggregate) else isinstance(type, FLOATS)


def member(builder: Any, pointer: Any, path: tuple[int, ...]) -> Any:
    return builder.gep(pointer, [I32(0), *map(I32, path)]) if path else pointer
