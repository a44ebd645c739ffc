"""Marks the arrays whose extents the passes would lose track of: those that go through memory, or into shut code."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..passes.analysis.views import REACH, VIEW
from .markers import I32, I64, POINTER, VOID

_ITEMSIZE, _DATA, _SHAPE, _STRIDES = 3, 4, 5, 6  # among the fields of Numba's arrays
# Such a call is never dropped, and stands in the way of no optimisation of the memory around it.
_ATTRIBUTES = ("inaccessiblememonly", "nounwind", "willreturn")


def mark_block(builder: Any, data: Any, size: Any, kind: str = VIEW) -> None:
    """Says that a pointer leads to so many bytes."""
    _mark(builder, kind, data, [size])


def mark_index(builder: Any, data: Any, index: Any, length: Any) -> None:
    _mark(builder, REACH, data, [length, index])


def mark_arrays(builder: Any, kind: str, value: Any, unless_inlined: str = "", is_copy: Any = None) -> None:
    """Marks all that a value holds. With the name of a function, the markers go if that is inlined."""
    flag = [] if is_copy is None else [builder.zext(is_copy, I64)]
    for path in _arrays_in(value.type):
        array = builder.extract_value(value, list(path)) if path else value
        data, itemsize, *axes = (builder.extract_value(array, n) for n in (_DATA, _ITEMSIZE, _SHAPE, _STRIDES))
        numbers = [number for tuple_ in axes for number in cgutils.unpack_tuple(builder, tuple_)]
        _mark(builder, kind, data, [itemsize, *numbers, *flag], unless_inlined)


def mark_arrays_in_memory(module: Any) -> None:
    """A local variable needs no marker, as LLVM keeps it out of memory. Nor does the result of an inlined function."""
    for function in [each for each in module.functions if not each.is_declaration]:
        instructions = [instruction for block in function.blocks for instruction in block.instructions]
        calls = [each for each in instructions if isinstance(each, ir.CallInstr) and each.args]
        results = {id(call.args[0]): call.callee.name for call in calls if isinstance(call.callee, ir.Function)}
        for access in instructions:
            if isinstance(access, ir.LoadInstr):
                _mark_load(access, results)
            elif isinstance(access, ir.StoreInstr) and _arrays_in(access.operands[0].type):
                value, place = access.operands[0], _variable_of(access.operands[1])
                if not isinstance(place, ir.AllocaInstr):
                    is_result = any(place is first for first in function.args[:1])
                    mark_arrays(_after(access), REACH, value, function.name if is_result else "")


def _mark_load(load: Any, results: dict[int, str]) -> None:
    address = load.operands[0]
    is_data = isinstance(address, ir.GEPInstr) and _is_data_field(address)
    if not is_data and not _arrays_in(load.type):
        return
    place = _variable_of(address)
    is_local = isinstance(place, ir.AllocaInstr)
    if is_local and id(place) not in results:
        return
    builder, array = _after(load), load
    if is_data:  # Numba loads a struct field by field
        array = builder.insert_value(builder.load(address.pointer), load, _DATA)
    mark_arrays(builder, VIEW, array, results[id(place)] if is_local else "")


def _mark(builder: Any, kind: str, data: Any, numbers: Sequence[Any], unless_inlined: str = "") -> None:
    module = builder.module
    name = ".".join(filter(None, ["irad", kind, str(len(numbers) - 1), unless_inlined]))
    if name not in module.globals:
        marker = ir.Function(module, ir.FunctionType(VOID, [POINTER, *[I64] * len(numbers)]), name)
        set.update(marker.attributes, _ATTRIBUTES)
        if unless_inlined:
            marker.linkage = "linkonce_odr"
            ir.IRBuilder(marker.append_basic_block()).ret_void()
    builder.call(module.globals[name], [builder.bitcast(data, POINTER), *numbers])


def _after(instruction: Any) -> Any:
    builder = ir.IRBuilder(instruction.parent)
    builder.position_after(instruction)
    builder.debug_metadata = instruction.metadata.get("dbg")
    return builder


def _variable_of(address: Any) -> Any:
    while isinstance(address, ir.GEPInstr) or getattr(address, "opname", "") == "bitcast":
        address = address.operands[0]
    return address


def _is_data_field(address: Any) -> bool:
    return _is_array(getattr(address.pointer.type, "pointee", None)) and list(address.indices) == [I32(0), I32(_DATA)]


def _is_array(type: Any) -> bool:
    fields = type.elements if isinstance(type, ir.LiteralStructType) else ()
    if len(fields) != _STRIDES + 1 or not isinstance(fields[_SHAPE], ir.ArrayType):
        return False
    axes = ir.ArrayType(I64, fields[_SHAPE].count)
    return bool(fields[_ITEMSIZE] == I64 and fields[_DATA].is_pointer and fields[_SHAPE] == fields[_STRIDES] == axes)


def _arrays_in(type: Any, path: tuple[int, ...] = ()) -> list[tuple[int, ...]]:
    if _is_array(type):
        return [path]
    is_nested = isinstance(type, ir.LiteralStructType) or isinstance(getattr(type, "element", None), ir.Aggregate)
    members = type.elements if is_nested else ()
    return [found for index, member in enumerate(members) for found in _arrays_in(member, (*path, index))]
