"""Replaces mutable cells by SSA values: the results of `if`s, and the variables that loops carry."""

from collections import defaultdict

from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.ops import Cell, Op, Region, Var
from ..ir.rewrite import Rewriter
from ..ir.values import Value, undef


def repair_scopes(body: Region, persistent: bool = False) -> None:
    """Pass every value that is used outside its scope through a cell."""
    cells: dict[Value, Cell] = {}
    visible: set[Value] = set()

    def fetch(value: Value, builder: Builder) -> Value:
        if not isinstance(value, Var) or value in visible:
            return value
        return builder.get(cells.setdefault(value, Cell(undef(value.type), persistent)))

    def visit(region: Region) -> None:
        ops = region.detach()
        builder = Builder(region.ops)
        visible.update(region.params)
        for op in ops:
            op.args = [fetch(arg, builder) for arg in op.args]
            region.ops.append(op)
            for inner in op.regions:
                visit(inner)
            visible.update(op.results)
        region.yields = [fetch(value, builder) for value in region.yields]
        visible.difference_update(region.params, *(op.results for op in ops))

    visit(body)
    if not cells:
        return
    with Rewriter(body) as rewriter:
        for region in body.regions():
            for param in filter(cells.__contains__, region.params):
                rewriter.at_start(region).set(cells[param], param)
            for op in region.ops:
                for result in filter(cells.__contains__, op.results):
                    rewriter.after(op).set(cells[result], result)


def promote(body: Region) -> None:
    _Promoter(body).visit(body)


class _Promoter:
    def __init__(self, body: Region) -> None:
        tree = Tree(body)
        accesses = [op for op in body.walk() if op.opcode in ("get", "set")]
        read = {op.cell for op in accesses if op.opcode == "get"}
        homes: dict[Cell, Region] = {}
        for op in accesses:
            if (cell := op.cell) in read:
                here = tree.region[op]
                homes[cell] = body if cell.persistent else tree.common(homes.get(cell, here), here)
        self.residents: dict[Region, list[Cell]] = defaultdict(list)
        for cell, home in homes.items():
            self.residents[home].append(cell)
        self.written: dict[Op, dict[Cell, None]] = defaultdict(dict)
        for op in accesses:
            if op.opcode == "set" and op.cell in read:
                for outer in tree.enclosing(tree.region[op], homes[op.cell]):
                    if op.cell in self.written[outer]:
                        break
                    self.written[outer][op.cell] = None
        self.current: dict[Cell, Value] = {}
        self.replaced: dict[Value, Value] = {}

    def visit(self, region: Region) -> None:
        current = self.current
        replaced = self.replaced
        for cell in self.residents.get(region, ()):
            current[cell] = cell.initial
        ops = region.detach()
        for op in ops:
            op.args = [replaced.get(arg, arg) for arg in op.args]
            if op.opcode == "get":
                replaced[op.result] = current[op.cell]
            elif op.opcode == "set":
                current[op.cell] = op.value
            else:
                region.ops.append(op)
                if op.regions:
                    (self._branch if op.opcode == "if" else self._loop)(op, list(self.written.get(op, ())))
        region.yields = [replaced.get(value, value) for value in region.yields]

    def _branch(self, op: Op, cells: list[Cell]) -> None:
        before = {cell: self.current[cell] for cell in cells}
        for region in op.regions:
            self.current.update(before)
            self.visit(region)
            region.yields += [self.current[cell] for cell in cells]
        self.current.update({cell: op.add_result(cell.initial.type) for cell in cells})

    def _loop(self, op: Op, cells: list[Cell]) -> None:
        finals = {}
        for cell in cells:
            self.current[cell], finals[cell] = op.carry(self.current[cell])
        self.visit(op.body)
        op.body.yields += [self.current[cell] for cell in cells]
        self.current.update(finals)
