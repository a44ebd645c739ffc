"""Which accesses a derivative depends on. Any other may be out of bounds without being a reason to refuse."""

from collections import defaultdict
from collections.abc import Hashable

from ..ad.shadows import has_memory_adjoint
from ..analysis.activity import Activity
from ..analysis.cfg import reverse_postorder
from ..analysis.flow import moves
from ..analysis.points_to import PointsTo
from ..analysis.views import REACH, is_index
from ..ir.operations import PURE
from ..ir.ops import Function, Op, Region
from ..ir.values import Value
from ..program import Program

_CONSTANT_SLOPES = frozenset({"fadd", "fsub", "fneg", "fpext", "fptrunc", "freeze"})


def relevant_accesses(program: Program, points_to: PointsTo, activity: Activity) -> set[Op]:
    """Those that a shadow mirrors, and those that feed a slope, or the address or the path of an active operation.

    The reverse sweep may repeat the second kind. Outside an array it could find other contents the second time, and
    so go where the forward sweep was never checked.
    """
    graph = _Dependences(program, points_to, activity)
    needed = set(reverse_postorder(graph.roots, graph.sources.__getitem__))

    def is_relevant(op: Op) -> bool:
        if is_index(op):
            return False
        if op.opcode in (REACH, "snapshot"):
            return any(memory in needed or memory in activity for memory in points_to(address_of(op)))
        return op.access is not None and (op in needed or has_memory_adjoint(op, activity))

    ops = program.walk()
    repeated = {inner for op in ops if op.opcode == "if" and op.is_repeat for inner in op.body.ops}
    return set(filter(is_relevant, ops)) - repeated


def address_of(access: Op) -> Value:
    return access.address if "address" in access.operation.operands else access.base


class _Dependences:
    def __init__(self, program: Program, points_to: PointsTo, activity: Activity) -> None:
        self.program = program
        self.points_to = points_to
        self.activity = activity
        self.sources: dict[Hashable, list[Hashable]] = defaultdict(list)
        self.roots: list[Hashable] = []
        for function in program.functions:
            self._visit(function.body, function)

    def _visit(self, region: Region, owner: Op | Function) -> None:
        for op in region.ops:
            self.sources[op] += [owner, *self._inputs(op)]
            for source, target in moves(op):
                self.sources[target].append(source)
            for output in [*op.results, *self.points_to.changed(op)]:
                self.sources[output].append(op)
            if op.opcode == "invoke":
                self.sources[op.invoked].append(op)
            if (operands := self._needed_by_derivative(op)) is not None:
                self.roots += [owner, *operands]
            for inner in op.regions:
                self._visit(inner, op)

    def _inputs(self, op: Op) -> list[Hashable]:
        """Apart from the values that it only moves."""
        if op.opcode == "if":
            return [op.condition]
        if op.regions:
            return [op.body.yields[0] if op.opcode == "while" else op.count]
        if op.opcode == "invoke":
            return []
        if op.opcode == "load" or (op.opcode == "call" and op.callee not in self.program.request.runtime.bookkeeping):
            return [*op.args, *(memory for arg in op.args for memory in self.points_to(arg))]
        return [*op.args]

    def _needed_by_derivative(self, op: Op) -> list[Hashable] | None:
        """None if it has no derivative."""
        activity = self.activity
        if has_memory_adjoint(op, activity):
            return [arg for arg in op.args if not arg.type.is_float]
        if op in activity:
            return [op]
        if op.opcode not in PURE or op.result not in activity:
            return None
        if op.opcode == "select":
            return [op.condition]
        if op.opcode == "fmul":
            return [factor for factor, other in ((op.left, op.right), (op.right, op.left)) if other in activity]
        return [] if op.opcode in _CONSTANT_SLOPES else [*op.args]
