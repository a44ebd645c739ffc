"""Rewrites a lowered module from NVVM's dialect to the calls that `passes.gpu.interface` lists.

It works on llvmlite's builder objects, since after LLVM has seen a shuffle of a float, only integers are left.
"""

import hashlib
import re
from functools import cache
from typing import Any

from llvmlite import ir

from ..._capture.typed_memory import _define
from ..._emit.markers import FLOATS, I32, POINTER, holds_floats, raw, scalars
from ...passes.calculus.partials import function_of
from ...passes.gpu.interface import ATOMIC, DYNAMIC_BYTES, SHARED
from ...passes.gpu.libdevice import PREFIX
from ...passes.gpu.ptx import target_machine
from ...passes.importer.protect import become_call, declare_pure
from .._templates import read_ir
from .halves import half_stand_ins
from .stop import IDENTITY

_SHARED_SPACE = 3
_SHUFFLE, _STOP = "llvm.nvvm.shfl.sync.i32", "irad.math.irad.stop."
_FLOAT_ATOMIC = re.compile(r"llvm\.nvvm\.atomic\.load\.(add)\.f.*|___numba_atomic_(?:float|double)_((?:nan)?m..|add)")
_ASSEMBLY = {
    "mov.u32 $0, %dynamic_smem_size;": DYNAMIC_BYTES,
    "mov.u32 $0, %lanemask_lt;": "llvm.nvvm.read.ptx.sreg.lanemask.lt",
    "activemask.b32 $0;": "llvm.nvvm.activemask",
    "nanosleep.u32 $0;": "llvm.nvvm.nanosleep",
    "tanh.approx.f32 $0, $1;": "__nv_tanhf",
}


@cache
def prelude() -> str:
    return read_ir(__package__, "intrinsics.ll") + half_stand_ins()


def standardize(module: Any) -> dict[str, str]:
    """Returns modules, by symbol, for the inline assembly that had to move into functions of its own."""
    outlined: dict[str, str] = {}
    for function in list(module.functions):
        instructions = {i.name: i for block in function.blocks for i in block.instructions}
        for instruction in instructions.values():
            if instruction.opname == "bitcast" and isinstance(instruction.type, FLOATS):
                _type_shuffle(module, instruction, instructions)
        for instruction in instructions.values():
            if instruction.opname == "addrspacecast":
                _mark_shared(module, instruction)
            elif instruction.opname == "inttoptr":
                _keep_pointer(module, instruction)
            elif isinstance(instruction, ir.CallInstr) and (name := _new_callee(instruction, outlined)):
                _redirect(module, instruction, name, instruction.args)
    return outlined


def _redirect(module: Any, instruction: Any, name: str, operands: Any) -> None:
    takes_memory = any(isinstance(operand.type, ir.PointerType) for operand in operands)
    if name.startswith((PREFIX, SHARED, DYNAMIC_BYTES, _STOP)) and not takes_memory:
        declare_pure(module, name, instruction.type, operands)
        set.update(module.globals[name].attributes, ("readnone", "nounwind", "willreturn"))
    elif name not in module.globals:
        ir.Function(module, ir.FunctionType(instruction.type, [operand.type for operand in operands]), name)
    become_call(instruction, module.globals[name], operands)


def _new_callee(call: Any, outlined: dict[str, str]) -> str | None:
    if isinstance(call.callee, ir.InlineAsm):
        text = call.callee.asm
        return _ASSEMBLY.get(text) or _stand_in(text.removesuffix(" $0, $1;")) or _outline(call.callee, outlined)
    name = call.callee.name
    if stand_in := _stand_in(name):
        return stand_in
    if name.startswith(IDENTITY):
        return f"{_STOP}{call.type.intrinsic_name}"
    if found := _FLOAT_ATOMIC.fullmatch(name):
        return f"{ATOMIC}{found[1] or found[2]}.{call.type.intrinsic_name}"
    return str(name) if name.startswith(PREFIX) and not function_of(name) else None


def _stand_in(name: str) -> str | None:
    return f"standard.{name}" if f"@standard.{name}(" in prelude() else None


def _outline(assembly: Any, outlined: dict[str, str]) -> str:
    """The engine's parser knows no inline assembly."""
    name = "irad_assembly_" + hashlib.sha1(str(assembly).encode()).hexdigest()[:12]
    function = ir.Function(module := ir.Module(), assembly.function_type, name)
    builder = ir.IRBuilder(function.append_basic_block())
    result = builder.call(assembly, function.args)
    builder.ret_void() if isinstance(result.type, ir.VoidType) else builder.ret(result)
    outlined[name] = str(module)
    return name


def _mark_shared(module: Any, cast: Any) -> None:
    array = cast.operands[0]
    if isinstance(array, ir.GlobalVariable) and array.addrspace == _SHARED_SPACE:
        element = array.value_type.element
        only_floats = holds_floats(element) and all(isinstance(type, FLOATS) for _, type in scalars(element))
        name = f"{SHARED}{'uniform' if only_floats else 'mixed'}.{size_of(array.value_type)}.{array.name}"
        assert cast.type == POINTER
        _redirect(module, cast, name, [])


def _keep_pointer(module: Any, cast: Any) -> None:
    """numba-cuda indexes a strided array by adding integers, which hides the array that the result points into."""
    total = cast.operands[0]
    if getattr(total, "opname", "") == "add" and getattr(total.operands[0], "opname", "") == "ptrtoint":
        operands = [total.operands[0].operands[0], total.operands[1]]
        types = [operand.type for operand in operands]
        function, builder = _define(module, "offset", (*types, cast.type), cast.type, types)
        if builder:
            builder.ret(builder.bitcast(builder.gep(raw(builder, function.args[0]), function.args[1:]), cast.type))
        become_call(cast, function, operands)


def size_of(type: Any) -> int:
    return int(type.get_abi_size(target_machine().target_data))


def _type_shuffle(module: Any, cast: Any, instructions: dict[str, Any]) -> None:
    """Looks back from the cast that ends a shuffle of one or two words, to the cast that began it."""
    calls, pending = [], list(cast.operands)
    while pending:
        value = pending.pop()
        if isinstance(value, ir.CallInstr) and getattr(value.callee, "name", "") == _SHUFFLE:
            calls.append(value)
        elif getattr(value, "opname", "") in ("or", "shl", "zext", "extractvalue"):
            pending += value.operands
    sources = [_float_behind(call.args[2]) for call in calls]
    if len(calls) == size_of(cast.type) // size_of(I32) and all(getattr(s, "type", None) == cast.type for s in sources):
        mask, mode, _, operand, _ = calls[0].args
        _redirect(module, cast, f"standard.shuffle.{cast.type.intrinsic_name}", [mask, mode, sources[0], operand])
        for call in calls:
            _redirect(module, instructions[call.name], "standard.no_shuffle", [])


def _float_behind(word: Any) -> Any:
    while getattr(word, "opname", "") in ("trunc", "lshr"):
        word = word.operands[0]
    return word.operands[0] if getattr(word, "opname", "") == "bitcast" else None
