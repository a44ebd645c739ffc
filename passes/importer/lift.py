"""Lifts the root's graph, and those of the functions that it calls, into trees."""

from ..analysis.cfg import reverse_postorder
from ..analysis.views import recognize_views
from ..interface import Request
from ..ir.ops import Function, Module, Region
from ..ir.rewrite import clone_graph
from ..program import Program
from . import limits
from .environment import pass_environment
from .error_paths import split_error_paths
from .recognize import recognize
from .scalarize import scalarize
from .structure import structure


def lift(module: Module, request: Request) -> Program:
    recognize_views(module)
    for graph in module.graphs.values():
        recognize(graph, module)
    followed = module.graphs.keys() - request.externals.keys() - request.opaque

    def callees(name: str) -> list[str]:
        calls = (op.callee for op in module.graphs[name].walk())
        return [callee for callee in calls if callee is not None and callee in followed]

    names = reverse_postorder([request.root], callees)
    pass_environment([module.graphs[name] for name in names])
    split_error_paths(module.graphs[request.root])
    functions = {name: Function(name, Region()) for name in reverse_postorder([request.root], callees)}
    for name, function in functions.items():
        # A callee's own graph stays, for the error paths and for whoever has its address.
        graph = module.graphs[name] if name == request.root else clone_graph(module.graphs[name])
        scalarize(graph)
        function.body = structure(graph)
        limits.require_depth(function.body)
        for op in function.body.walk():
            if callee := functions.get(op.callee or ""):
                op.become("invoke", op.arguments, invoked=callee)
                op.flags = ""
    return Program(module, request, list(functions.values()))
