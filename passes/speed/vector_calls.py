"""Tells LLVM's vectoriser of a vector form for each call of a math function that need not be exact."""

from dataclasses import replace

from ..ir.ops import Global, Module
from ..ir.types import PTR, array
from ..ir.values import symbol
from ..rules import function_of
from ..transform.instructions import math_symbol
from .vector_math import FORMULAS, vector_function


def offer_vector_math(module: Module, vector_bytes: int) -> None:
    variants = {}
    for op in [op for graph in module.graphs.values() for block in graph.blocks for op in block.ops]:
        function = function_of(op.callee) if op.callee and "contract" in op.flags else None
        if function not in FORMULAS or function is None or op.callee != math_symbol(function, op.result.type):
            continue
        type, mappings = op.result.type, []
        for lanes in sorted({vector_bytes // 8, vector_bytes // type.size}):
            name = f"vector.{function}.{lanes}x{type}"
            if name not in variants:
                variants[name] = vector_function(name, function, op.callee or "", type, lanes)
            mappings.append(f"_ZGV_LLVM_N{lanes}{'v' * len(op.args[1:])}_{op.callee}({name})")
        op.payload = replace(op.payload, attributes=f'"vector-function-abi-variant"="{",".join(mappings)}"')
    if variants:
        module.graphs.update(variants)
        type, members = array(PTR, len(variants)), ", ".join(repr(symbol(name)) for name in variants)
        text = f'@llvm.compiler.used = appending global {type} [{members}], section "llvm.metadata"'
        module.globals["llvm.compiler.used"] = Global(text, type, constant=False)
