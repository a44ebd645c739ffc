"""Vector function mapping: tells LLVM's vectoriser of a vector form for each math call that need not be exact.

    for i in range(n):          =>          for i in range(0, n, 8):
        y[i] = exp(x[i])                        y[i : i + 8] = vector.exp(x[i : i + 8])

The forms of `vector_math` are within 4 ulp, so only the calls that `relax` or the user's fastmath has freed get one.
Where masks are cheap, the loop's tail is folded into a masked last vector, which computes the same lanes.
A loop that is likely to be long takes two vectors at a time, which changes no lane either.
"""

from dataclasses import replace

from ...analysis.tree import Tree
from ...calculus.partials import function_of
from ...codegen.instructions import math_symbol
from ...ir.ops import Global, Graph, Module, Op, Region
from ...ir.types import PTR, array
from ...ir.values import symbol
from ...loops.inner_loops import InnerLoop, for_each_inner_loop
from .vector_math import FORMULAS, vector_function

WITH_MASKS = 64  # vectors of this many bytes come with cheap masks
_MANY_DIVISIONS = 3


def calls_vector_math(loop: InnerLoop) -> bool:
    return any(op.opcode == "math" and op.function in FORMULAS and "contract" in op.flags for op in loop.inside)


def mask_remainders(body: Region) -> None:
    """Otherwise the iterations that fill no vector call the C library, and take most of a short loop's time."""

    def mark(loop: InnerLoop) -> None:
        if calls_vector_math(loop):
            loop.op.is_masked = True

    for_each_inner_loop(body, mark)


def interleave_long_loops(root: Region) -> None:
    """A polynomial is one long chain, but loops inside others are often too short to fill two vectors.

    Several quotients and roots make a chain too, and lose little to a scalar remainder.
    """
    tree = Tree(root)

    def mark(loop: InnerLoop) -> None:
        if calls_vector_math(loop):
            gains = not tree.loops_around(tree.region[loop.op])
        else:
            gains = sum(map(_divides, loop.inside)) >= _MANY_DIVISIONS and all(op.opcode != "if" for op in loop.inside)
        if gains:
            loop.op.is_interleaved = True

    for_each_inner_loop(root, mark)


def _divides(op: Op) -> bool:
    return (op.opcode == "fdiv" or (op.opcode == "math" and op.function == "sqrt")) and op.result.type.is_float


def offer_vector_math(module: Module, vector_bytes: int) -> None:
    variants: dict[str, Graph] = {}
    is_masked = vector_bytes >= WITH_MASKS
    for op in [op for graph in module.graphs.values() for op in graph.walk()]:
        function = function_of(op.callee) if op.callee and "contract" in op.flags else None
        if function not in FORMULAS or function is None or op.callee != math_symbol(function, op.result.type):
            continue
        type = op.result.type
        mappings = []
        # On some processors LLVM keeps to 32 bytes though there are more.
        for lanes in sorted({min(vector_bytes, 32) // 8, vector_bytes // 8, vector_bytes // type.size}):
            name = f"vector.{function}.{lanes}x{type}"
            if name not in variants:
                variants[name] = vector_function(name, function, op.callee or "", type, lanes, is_masked)
            shape = f"{'M' if is_masked else 'N'}{lanes}{'v' * len(op.arguments)}"
            mappings.append(f"_ZGV_LLVM_{shape}_{op.callee}({name})")
        op.abi = replace(op.abi, attributes=f'"vector-function-abi-variant"="{",".join(mappings)}"')
    if variants:
        module.graphs.update(variants)
        type = array(PTR, len(variants))
        members = ", ".join(repr(symbol(name)) for name in variants)
        text = f'@llvm.compiler.used = appending global {type} [{members}], section "llvm.metadata"'
        module.globals["llvm.compiler.used"] = Global(text, type, constant=False)
