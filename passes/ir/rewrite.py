"""Editing, substitution and copying of IR."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Self

from .builder import Builder
from .ops import Block, Graph, Op, Region, Var
from .values import Value


class Rewriter:
    """Collects edits of a tree or a graph, and applies them at the end of its `with`, so a pass reads the old IR.

        with Rewriter(body) as rewriter:
            for op in body.walk():
                if op.opcode == "fsub":
                    builder = rewriter.before(op)
                    rewriter.replace(op, builder.value("fadd", [op.left, builder.value("fneg", [op.right])]))

    New operations may be edited in their turn. The uses of a replaced value change everywhere, in new operations too.
    """

    def __init__(self, code: Region | Graph) -> None:
        self._code = code
        self._ahead: dict[Op | Region | Block, list[Op]] = defaultdict(list)
        self._behind: dict[Op, list[Op]] = defaultdict(list)
        self._erased: set[Op] = set()
        self._replacements: dict[Value, Value] = {}

    def before(self, op: Op) -> Builder:
        return Builder(self._ahead[op], op.location)

    def after(self, op: Op) -> Builder:
        return Builder(self._behind[op], op.location)

    def at_start(self, region: Region | Block) -> Builder:
        return Builder(self._ahead[region])

    def erase(self, op: Op) -> None:
        """What was put before or after it stays."""
        self._erased.add(op)

    def substitute(self, old: Value, new: Value) -> None:
        if new is not old:
            self._replacements[old] = new

    def replace(self, op: Op, *values: Value) -> None:
        """Erases `op`, and has its users take these values for its results."""
        self.erase(op)
        for result, value in zip(op.results, values, strict=True):
            self.substitute(result, value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if error is None:
            self._splice()
            substitute(self._code, {old: self._resolve(old) for old in self._replacements})

    def _splice(self) -> None:
        edited = {*self._ahead, *self._behind, *self._erased}
        if not edited:
            return
        pending: list[Region | Block] = [*self._code.blocks] if isinstance(self._code, Graph) else [self._code]
        while pending:
            holder = pending.pop()
            if holder in edited or not edited.isdisjoint(holder.ops):
                ops = [*self._ahead.get(holder, ()), *holder.ops]
                holder.ops = []
                self._place(ops, holder.ops, edited)
            for op in holder.ops:
                pending += op.regions

    def _place(self, ops: list[Op], placed: list[Op], edited: set[Op | Region | Block]) -> None:
        for op in ops:
            if op not in edited:
                placed.append(op)
                continue
            self._place(self._ahead.get(op, []), placed, edited)
            if op not in self._erased:
                placed.append(op)
            self._place(self._behind.get(op, []), placed, edited)

    def _resolve(self, value: Value) -> Value:
        while value in self._replacements:
            value = self._replacements[value]
        return value


def erase_all(code: Region | Graph, is_unwanted: Callable[[Op], object]) -> None:
    with Rewriter(code) as rewriter:
        for op in filter(is_unwanted, code.walk()):
            rewriter.erase(op)


def substitute(code: Region | Graph, replacements: Mapping[Value, Value]) -> None:
    """Replaces uses everywhere inside."""
    if not replacements:
        return
    if isinstance(code, Region):
        code.yields = [replacements.get(value, value) for value in code.yields]
    for op in code.walk():
        op.args = [replacements.get(value, value) for value in op.args]
        for inner in op.regions:
            inner.yields = [replacements.get(value, value) for value in inner.yields]


def clone(op: Op, copies: dict[Value, Value]) -> Op:
    """A deep copy that reads `copies` in place of the originals, and adds its own values to them."""
    copy = op.copy([copies.get(arg, arg) for arg in op.args], [clone_region(inner, copies) for inner in op.regions])
    copies.update(zip(op.results, copy.results, strict=True))
    return copy


def clone_region(region: Region, copies: dict[Value, Value]) -> Region:
    params = [Var(param.type) for param in region.params]
    copies.update(zip(region.params, params, strict=True))
    ops = [clone(op, copies) for op in region.ops]
    return Region(params, ops, [copies.get(value, value) for value in region.yields])


def clone_graph(graph: Graph) -> Graph:
    copies: dict[Value, Value] = {param: Var(param.type) for param in graph.params}
    params = [copy for copy in copies.values() if isinstance(copy, Var)]
    blocks = {block: Block([clone(op, copies) for op in block.ops]) for block in graph.blocks}
    for block in blocks.values():
        for op in block.ops:
            op.args = [copies.get(arg, arg) for arg in op.args]  # those defined further down
            if op.opcode == "phi":
                op.predecessors = [blocks[other] for other in op.predecessors]
            elif op.opcode in ("br", "switch"):
                op.targets = [blocks[other] for other in op.targets]
    return replace(graph, params=params, blocks=list(blocks.values()))


def uses(op: Op) -> list[Value]:
    """The operands of `op` and of everything inside it."""
    found = list(op.args)
    for outer in op.regions:
        for region in outer.regions():
            found += region.yields
            for inner in region.ops:
                found += inner.args
    return found
