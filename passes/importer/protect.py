"""Hides from LLVM, until after differentiation, what it would fold into equal values with other derivatives.

LLVM turns `x * y if x == 2 else 0` into `2 * y`, `-x if x <= 0 else x` into `fabs(x)`, and `pow(x, 0.5)` into
`fabs(sqrt(x))`. Each is exact, and each has another slope at a point that programs do hit. So comparisons and math
functions become opaque calls, and of the fast-math flags only `contract` stays, as a reminder.

This pass works on llvmlite's builder objects, before LLVM has seen the module.
"""

import os
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from ..calculus.partials import function_of
from ..ir.locations import name_for
from ..ir.operations import FLOAT_ARITHMETIC
from ..ir.ops import Location

NO_UNTYPED_COPIES = '"no-builtin-memcpy" "no-builtin-memmove"'
"""Attributes that keep LLVM from turning a loop into a call which no longer says what it copies."""


def protect(module: ir.Module) -> None:
    for function in list(module.functions):
        if not function.is_declaration:
            set.add(function.attributes, NO_UNTYPED_COPIES)
        for block in function.blocks:
            for instruction in block.instructions:
                if isinstance(instruction, ir.FCMPInstr) and instruction.type == ir.IntType(1):
                    name = f"irad.compare.{instruction.op}.{instruction.operands[0].type.intrinsic_name}"
                    if getattr(instruction, "only_guards", False):
                        name += ".guard"
                    elif location := _location_of(instruction):
                        instruction.name = name_for(location, instruction.name)
                    operands = instruction.operands
                    become_call(instruction, declare_pure(module, name, instruction.type, operands), operands)
                elif isinstance(instruction, ir.CallInstr):
                    _protect_call(module, instruction)
                elif instruction.opname in (*FLOAT_ARITHMETIC, "select", "phi") and instruction.flags:
                    instruction.flags = ["contract"] if instruction.opname in FLOAT_ARITHMETIC else []
                    instruction._clear_string_cache()


def _location_of(instruction: ir.Instruction) -> Location | None:
    position = dict(instruction.metadata["dbg"].operands) if "dbg" in instruction.metadata else {}
    function = dict(position["scope"].operands) if position else {}
    if "file" not in function or "name" not in function:
        return None
    file = dict(function["file"].operands)
    return Location(os.path.join(file["directory"], file["filename"]), position["line"], function["name"])


def declare_pure(module: ir.Module, name: str, result: ir.Type, operands: Sequence[Any]) -> ir.Function:
    if name not in module.globals:
        function = ir.Function(module, ir.FunctionType(result, [operand.type for operand in operands]), name)
        # llvmlite does not list `willreturn` among the attributes that it accepts.
        set.update(function.attributes, ("readnone", "nounwind", "willreturn", "speculatable"))
    return module.globals[name]


def _protect_call(module: ir.Module, call: ir.CallInstr) -> None:
    callee = call.callee
    was_fast = bool(call.fastmath)
    call.fastmath.clear()
    if isinstance(callee, ir.Function) and callee.is_declaration and function_of(callee.name):
        call.callee = declare_pure(module, f"irad.math.{callee.name}", call.type, call.args)
        if was_fast:
            call.fastmath.add("contract")
    call._clear_string_cache()


def become_call(instruction: ir.Instruction, function: ir.Function, operands: Sequence[Any]) -> None:
    """In place, since llvmlite keeps no lists of uses."""
    call = ir.CallInstr(instruction.parent, function, operands)
    call.metadata = instruction.metadata
    call._name = instruction.name
    instruction.__class__ = ir.CallInstr
    instruction.__dict__ = call.__dict__
