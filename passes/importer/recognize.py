"""Turns the calls that `interface` lists, and those of known functions, into operations."""

from ..calculus.partials import function_of
from ..codegen.instructions import math_symbol
from ..ir.operations import MARKERS
from ..ir.ops import Graph, Module, Op
from ..ir.rewrite import erase_all
from ..ir.values import integer_of

_HINTS = ("llvm.lifetime.", "llvm.assume", "llvm.experimental.noalias", "llvm.dbg.", "llvm.invariant.")
_RUNTIME = {"keep": "tape.keep", "scratch": "shadow.scratch", "block": "shadow.block"}


def recognize(graph: Graph, module: Module) -> None:
    erase_all(graph, lambda op: (op.callee or "").startswith(_HINTS))
    for op in graph.walk():
        if op.callee is not None and op.callee not in module.graphs:
            _recognize_call(op, op.callee, module)


def _recognize_call(call: Op, callee: str, module: Module) -> None:
    owner, kind, detail = [*callee.split(".", 2), "", ""][:3]
    symbol = detail if (owner, kind) == ("irad", "math") else callee
    if function := function_of(symbol):
        _recognize_math(call, function, symbol)
    elif (owner, kind) == ("llvm", "memset"):
        address, byte, size, _is_volatile = call.arguments
        call.become("fill", [address, byte, size])
    elif owner == "irad":
        _recognize_marker(call, kind, detail)
    is_environment = (owner, kind) == ("irad", "environment")
    if call.opcode == "call" and call.results and module.declarations[callee].pure and not is_environment:
        call.opcode = "pure_call"


def _recognize_math(call: Op, function: str, symbol: str) -> None:
    if function == "frem":
        call.become("frem", call.arguments)
        return
    usual = (math_symbol(function, call.result.type), function, function + "f")
    is_usual = symbol in usual or symbol.startswith("irad.")
    call.become("math", call.arguments, function=function, symbol=None if is_usual else symbol)


def _recognize_marker(call: Op, kind: str, detail: str) -> None:
    """For `irad.KIND.DETAIL`. Those that are not listed here stay calls."""
    args = call.arguments
    if kind == "compare":
        call.become("fcmp", args, predicate=detail.partition(".")[0], is_zero_check=detail.endswith(".guard"))
    elif kind == "argument":
        data, shadow, number = args
        call.become(kind, [data, shadow], number=integer_of(number))
    elif kind == "data":
        call.become(kind, args, layout=detail)
    elif kind == "input":
        call.become(kind, args, label=detail.partition(".")[2])
    elif kind == "note":
        call.become("store", args, is_noted=True, alignment=1)
    elif kind in MARKERS or kind in ("output", "export", "snapshot"):
        call.become(kind, args)
    elif kind in _RUNTIME:
        call.become(_RUNTIME[kind], args)
