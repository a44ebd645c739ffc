"""Leaves a graph with scalar values and plain offsets. Aggregates remain only around calls that take them."""

from collections.abc import Iterator

from ..analysis.cfg import block_order
from ..ir.builder import Builder
from ..ir.ops import Graph, Op, Var
from ..ir.types import Type
from ..ir.values import Const, Value, integer_of, is_undef, undef, zero


def scalarize(graph: Graph) -> None:
    _Scalarizer(graph).run()


class _Scalarizer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.parts: dict[Value, list[Value]] = {}
        self.phis: list[tuple[Op, list[Op]]] = []
        self.builder = Builder([])

    def run(self) -> None:
        self.graph.blocks = block_order(self.graph.blocks[0])
        for block in self.graph.blocks:
            ops = block.ops
            block.ops = self.builder.ops = []
            if block is self.graph.blocks[0]:
                for param in self.graph.params:
                    self._unpack(param)
            for op in ops:
                self.builder.location = op.location
                self._convert(op)
        for phi, pieces in self.phis:
            for value in phi.args:
                for piece, part in zip(pieces, self._split(value), strict=True):
                    piece.args.append(part)

    def _split(self, value: Value) -> list[Value]:
        if not isinstance(value, Const) or not value.type.is_aggregate:
            return self.parts.get(value, [value])
        if value.elements is not None:
            return [part for element in value.elements for part in self._split(element)]
        return [undef(leaf) if is_undef(value) else zero(leaf) for _, _, leaf in value.type.leaves()]

    def _unpack(self, value: Var) -> None:
        if value.type.is_aggregate:
            leaves = value.type.leaves()
            self.parts[value] = [self.builder.value("extractvalue", [value], t, path=p) for p, _, t in leaves]

    def _whole(self, value: Value) -> Value:
        if not value.type.is_aggregate:
            return self._split(value)[0]
        whole: Value = undef(value.type)
        for (path, _, _), part in zip(value.type.leaves(), self._split(value), strict=True):
            whole = self.builder.value("insertvalue", [whole, part], path=path)
        return whole

    def _convert(self, op: Op) -> None:
        builder = self.builder
        opcode = op.opcode
        gives_aggregate = bool(op.results) and op.result.type.is_aggregate
        if opcode == "phi":
            leaves = op.result.type.leaves()
            pieces = [builder.op("phi", [], [leaf], predecessors=op.predecessors) for _, _, leaf in leaves]
            self.phis.append((op, pieces))
            self.parts[op.result] = [piece.result for piece in pieces]
        elif opcode == "getelementptr" and op.result.type.is_pointer:
            self.parts[op.result] = [self._address(op.element, *map(self._whole, op.args))]
        elif opcode == "extractvalue":
            self.parts[op.result] = [part for is_chosen, part in self._members(op) if is_chosen]
        elif opcode == "insertvalue":
            inserted = iter(self._split(op.value))
            self.parts[op.result] = [next(inserted) if is_chosen else part for is_chosen, part in self._members(op)]
        elif opcode == "select" and gives_aggregate:
            choices = zip(self._split(op.chosen), self._split(op.otherwise), strict=True)
            self.parts[op.result] = [builder.select(self._whole(op.condition), *pair) for pair in choices]
        elif opcode == "freeze" and gives_aggregate:
            self.parts[op.result] = [builder.value("freeze", [part]) for part in self._split(op.value)]
        elif opcode == "load" and gives_aggregate:
            base = self._whole(op.address)
            leaves = op.result.type.leaves()
            self.parts[op.result] = [builder.load(t, builder.offset(base, at), alignment=1) for _, at, t in leaves]
        elif opcode == "store" and op.value.type.is_aggregate:
            for (_, at, _), part in zip(op.value.type.leaves(), self._split(op.value), strict=True):
                builder.store(part, builder.offset(self._whole(op.address), at), alignment=1)
        else:
            op.args = [self._whole(arg) for arg in op.args]
            builder.ops.append(op)
            if gives_aggregate:
                self._unpack(op.result)

    def _members(self, op: Op) -> Iterator[tuple[bool, Value]]:
        """The scalars of an operation's aggregate, each with whether it lies in the member that `op` names."""
        for (path, _, _), part in zip(op.aggregate.type.leaves(), self._split(op.aggregate), strict=True):
            yield path[: len(op.path)] == op.path, part

    def _address(self, type: Type, base: Value, *indices: Value) -> Value:
        address = self.builder.offset(base, indices[0], type.size) if indices else base
        for index in indices[1:]:
            known = integer_of(index)
            if known is None:
                address = self.builder.offset(address, index, type.member(0).size)
            else:
                address = self.builder.offset(address, type.offset_of(known))
            type = type.member(known or 0)
        return address
