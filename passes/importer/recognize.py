"""Turns the calls that `interface` lists, and those of known functions, into operations."""

from ..analysis.exactness import ZERO_CHECK
from ..calculus.partials import function_of
from ..codegen.instructions import math_symbol
from ..ir.operations import MARKERS
from ..ir.ops import NOTED, Graph, Module, Op
from ..ir.values import integer_of

_HINTS = ("llvm.lifetime.", "llvm.assume", "llvm.experimental.noalias", "llvm.dbg.", "llvm.invariant.")


_RUNTIME = {"keep": "tape.keep", "scratch": "shadow.scratch", "block": "shadow.block"}


def recognize(graph: Graph, module: Module) -> None:
    for block in graph.blocks:
        block.ops = [op for op in block.ops if not (op.callee or "").startswith(_HINTS)]
        for op in block.ops:
            if op.callee is not None and op.callee not in module.graphs:
                _recognize_call(op, op.callee, module)


def _recognize_call(op: Op, callee: str, module: Module) -> None:
    def become(opcode: str, name: str = "", payload: object = None) -> None:
        op.become(opcode, op.args[1:])
        op.name, op.payload = name, payload

    owner, kind, detail = [*callee.split(".", 2), "", ""][:3]
    symbol = detail if (owner, kind) == ("irad", "math") else callee
    if function := function_of(symbol):
        is_usual = symbol in (math_symbol(function, op.result.type), function, function + "f") or symbol.startswith(
            "irad."
        )
        become(*(("frem",) if function == "frem" else ("math", function, None if is_usual else symbol)))
    elif (owner, kind) == ("irad", "compare"):
        become("fcmp", detail.split(".")[0], ZERO_CHECK if detail.endswith(".guard") else None)
    elif (owner, kind) == ("irad", "argument"):
        become(kind, payload=integer_of(op.args.pop()))
    elif owner == "irad" and (kind in MARKERS or kind in ("input", "output", "data", "snapshot")):
        become(kind, detail if kind == "data" else detail.partition(".")[2] if kind == "input" else "")
    elif (owner, kind) == ("irad", "note"):
        become("store", NOTED)
        op.scale = 1
    elif owner == "irad" and kind in _RUNTIME:
        become(_RUNTIME[kind])
    elif (owner, kind) == ("llvm", "memset"):
        op.args.pop()
        become("fill")
    elif op.results and module.declarations[callee].pure and (owner, kind) != ("irad", "environment"):
        op.opcode = "pure_call"
