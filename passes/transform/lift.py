"""Lifts the root's graph, and those of the functions that it calls, into trees."""

from ..interface import Request
from ..ir.ops import Function, Module, Region
from ..ir.rewrite import clone_graph
from ..program import Program
from .error_paths import split_error_paths
from .recognize import recognize
from .scalarize import scalarize
from .structure import structure


def lift(module: Module, request: Request) -> Program:
    for graph in module.graphs.values():
        recognize(graph, module)
    split_error_paths(module.graphs[request.root])
    functions = {request.root: Function(request.root, Region())}
    pending = [request.root]
    for name in pending:
        graph = module.graphs[name] if name == request.root else clone_graph(module.graphs[name])
        scalarize(graph)
        functions[name].body = structure(graph)
        for op in functions[name].body.walk():
            callee = op.callee
            if callee in module.graphs and callee not in request.externals and callee not in request.opaque:
                assert callee is not None
                if callee not in functions:
                    functions[callee] = Function(callee, Region())
                    pending.append(callee)
                op.opcode, op.args, op.payload, op.flags = "invoke", op.args[1:], functions[callee], ""
    return Program(module, request, list(functions.values()))
