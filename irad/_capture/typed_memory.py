"""Keeps the types of memory visible in a lowered module, while llvmlite's pointers still have them.

Once LLVM has seen a `memcpy`, nobody can tell what it moves: a copy of one float becomes an integer load and store.
So copies become loops over typed scalars here, which LLVM turns back into `memcpy` after differentiation.
"""

import hashlib
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .._emit.markers import FLOATS, I64, POINTER, holds_floats, member, scalars
from .._emit.markers import call as marker_call
from .._errors import IradError
from .._tree.emitted.records import RecordLayouts
from ..passes.importer.protect import become_call, declare_pure


def expose_types(module: Any, size_of: Callable[[Any], int], records: RecordLayouts | None = None) -> None:
    records = records or {}
    for function in list(module.functions):
        instructions = [instruction for block in function.blocks for instruction in block.instructions]
        casts = {id(i.operands[0]): i.type for i in reversed(instructions) if i.opname == "bitcast"}
        for instruction in instructions:
            name = getattr(getattr(instruction, "callee", None), "name", "")
            if name.startswith(("llvm.memcpy", "llvm.memmove")):
                _type_copy(module, instruction, size_of, records)
            elif name == "NRT_MemInfo_data_fast":
                element = getattr(casts.get(id(instruction)), "pointee", None)
                is_uniform = element is not None and _is_uniform(element)
                marker = f"irad.data.{'uniform' if is_uniform else 'mixed'}"
                become_call(instruction, _declare(module, marker, instruction), instruction.args)
            elif name == "numba_list_base_ptr":
                become_call(instruction, _list_items(module, instruction), instruction.args)
            elif name == "numba_attempt_nocopy_reshape":
                become_call(instruction, _private_reshape(module, instruction), instruction.args)
            elif isinstance(instruction, ir.LoadInstr | ir.StoreInstr):
                _type_access(module, instruction, records)


def _declare(module: Any, name: str, model: Any) -> Any:
    return cgutils.get_or_insert_function(module, model.callee.function_type, name)


def _is_uniform(element: Any) -> bool:
    return isinstance(element, ir.IntType) or all(isinstance(type, FLOATS) for _, type in scalars(element))


def _define(module: Any, purpose: str, key: object, result: Any, params: list[Any]) -> tuple[Any, Any]:
    """A helper function, and a builder for it unless the module has it already."""
    name = f"typed.{purpose}.{hashlib.sha1(str(key).encode()).hexdigest()[:12]}"
    if name in module.globals:
        return module.globals[name], None
    function = ir.Function(module, ir.FunctionType(result, params), name)
    function.linkage = "internal"
    return function, ir.IRBuilder(function.append_basic_block())


def declared_pointee(pointer: Any) -> Any:
    """What a pointer pointed to before it was cast to bytes."""
    while getattr(pointer.type, "pointee", None) == ir.IntType(8) and isinstance(pointer, ir.CastInstr | ir.GEPInstr):
        if not isinstance(pointer.operands[0].type, ir.PointerType):
            break
        pointer = pointer.operands[0]
    return pointer.type.pointee


def _type_copy(module: Any, call: Any, size_of: Callable[[Any], int], records: RecordLayouts) -> None:
    target, source, size = call.args[:3]
    element = max((_as_record(declared_pointee(pointer), records) for pointer in (target, source)), key=holds_floats)
    may_overlap = "memmove" in call.callee.name
    function, builder = _define(module, "copy", (element, may_overlap), ir.VoidType(), [POINTER, POINTER, size.type])
    if builder:
        pointers = [builder.bitcast(pointer, element.as_pointer()) for pointer in function.args[:2]]
        count = builder.udiv(function.args[2], size.type(max(size_of(element), 1)))
        backwards = builder.icmp_unsigned(">", *function.args[:2]) if may_overlap else cgutils.false_bit
        with cgutils.for_range(builder, count) as loop:
            index = builder.select(backwards, builder.sub(builder.sub(count, count.type(1)), loop.index), loop.index)
            builder.call(_mover(module, element), [builder.bitcast(builder.gep(p, [index]), POINTER) for p in pointers])
        builder.ret_void()
    become_call(call, function, [target, source, size])


def _type_access(module: Any, access: Any, records: RecordLayouts) -> None:
    pointer = access.operands[-1]
    type = access.type if isinstance(access, ir.LoadInstr) else access.operands[0].type
    if (record := _as_record(type, records)) is not type:
        if isinstance(access, ir.StoreInstr):
            _type_record_store(module, access, record)
    elif isinstance(type, ir.Aggregate) and holds_floats(type):
        become_call(access, _fieldwise(module, type, is_load=isinstance(access, ir.LoadInstr)), access.operands)
    elif isinstance(type, ir.IntType) and _is_cast_from_floats(pointer):
        function, builder = _define(
            module, "pun", (access.opname, type), access.type, [v.type for v in access.operands]
        )
        if builder:
            raw = builder.bitcast(function.args[-1], POINTER)
            marked = builder.bitcast(
                builder.call(declare_pure(module, "irad.pun", POINTER, [raw]), [raw]), pointer.type
            )
            if isinstance(access, ir.LoadInstr):
                builder.ret(builder.load(marked, align=1))
            else:
                builder.store(function.args[0], marked, align=1)
                builder.ret_void()
        become_call(access, function, access.operands)


def _as_record(type: Any, records: RecordLayouts) -> Any:
    """A struct with the floats of the record that these bytes hold, if they hold one."""
    layouts = (
        records.get(type.count, set()) if isinstance(type, ir.ArrayType) and type.element == ir.IntType(8) else set()
    )
    if not any(layouts):
        return type
    if len(layouts) > 1:
        raise IradError(
            f"this function copies records of {type.count} bytes, and uses several dtypes of that size, so irad cannot "
            "tell which bytes are floats. Copy the records field by field."
        )
    members, end = [], 0
    for offset, scalar in [*next(iter(layouts)), (type.count, None)]:
        members += [ir.ArrayType(ir.IntType(8), offset - end), scalar]
        end = offset + (8 if isinstance(scalar, ir.DoubleType) else 4)
    return ir.LiteralStructType(members[:-1], packed=True)


def _type_record_store(module: Any, store: Any, record: Any) -> None:
    """Numba copies a record by a load of its bytes and a store. The load becomes a typed copy to a temporary."""
    value, target = store.operands
    if isinstance(value, ir.LoadInstr):
        builder = ir.IRBuilder(value.parent)
        builder.debug_metadata = store.metadata.get("dbg")
        held = cgutils.alloca_once(builder, record)
        builder.position_after(value)
        builder.call(_mover(module, record), [builder.bitcast(p, POINTER) for p in (held, value.operands[0])])
        become_call(store, _mover(module, record), [builder.bitcast(held, POINTER)] * 2)
        builder.position_before(store)
        store.operands[1] = builder.bitcast(target, POINTER)


def _mover(module: Any, element: Any) -> Any:
    function, builder = _define(module, "move", element, ir.VoidType(), [POINTER, POINTER])
    if builder:
        to, start = (builder.bitcast(pointer, element.as_pointer()) for pointer in function.args)
        for path, _ in scalars(element):
            builder.store(builder.load(member(builder, start, path), align=1), member(builder, to, path), align=1)
        builder.ret_void()
    return function


def _is_cast_from_floats(pointer: Any) -> bool:
    while isinstance(pointer, ir.GEPInstr) or getattr(pointer, "opname", "") == "bitcast":
        is_cast, pointer = not isinstance(pointer, ir.GEPInstr), pointer.operands[0]
        pointee = getattr(pointer.type, "pointee", None)
        if is_cast and holds_floats(pointee) and _is_uniform(pointee):
            return True
    return False


def _fieldwise(module: Any, type: Any, is_load: bool) -> Any:
    """LLVM would turn a whole load followed by a whole store into a `memcpy`."""
    result, params = (type, [type.as_pointer()]) if is_load else (ir.VoidType(), [type, type.as_pointer()])
    function, builder = _define(module, "load" if is_load else "store", type, result, params)
    if builder:
        value = ir.Constant(type, ir.Undefined)
        for path, _ in scalars(type):
            address = member(builder, function.args[-1], path)
            if is_load:
                value = builder.insert_value(value, builder.load(address, align=1), list(path))
            else:
                builder.store(builder.extract_value(function.args[0], list(path)), address, align=1)
        builder.ret(value) if is_load else builder.ret_void()
    return function


def _list_items(module: Any, call: Any) -> Any:
    function, builder = _define(module, "items", "", POINTER, [POINTER])
    if builder:
        builder.ret(
            marker_call(builder, "irad.data.at", [*function.args, builder.call(call.callee, function.args)], POINTER)
        )
    return function


def _private_reshape(module: Any, call: Any) -> Any:
    """Numba's C helper is handed pointers into the array's own struct, which would keep all of that in memory."""
    old_rank, new_rank = call.args[0].constant, call.args[3].constant
    function, builder = _define(module, "reshape", (old_rank, new_rank), call.type, [arg.type for arg in call.args])
    if builder:
        args, ranks = list(function.args), {1: old_rank, 2: old_rank, 4: new_rank, 5: new_rank}

        def copy(source: Any, target: Any, count: int) -> None:
            source, target = (builder.bitcast(pointer, I64.as_pointer()) for pointer in (source, target))
            for axis in range(count):
                builder.store(builder.load(builder.gep(source, [I64(axis)])), builder.gep(target, [I64(axis)]))

        for position, rank in ranks.items():
            args[position] = builder.bitcast(builder.alloca(ir.ArrayType(I64, rank)), args[position].type)
            copy(function.args[position], args[position], rank)
        succeeded = builder.call(call.callee, args)
        copy(args[5], function.args[5], new_rank)
        builder.ret(succeeded)
    return function
