"""Leaves a graph with scalar values and plain offsets. Aggregates remain only around calls that take them."""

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
            ops, block.ops = block.ops, []
            self.builder.ops = block.ops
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
        builder, opcode, args = self.builder, op.opcode, op.args
        aggregate = bool(op.results) and op.result.type.is_aggregate
        if opcode == "phi":
            pieces = [builder.op("phi", [], [leaf], predecessors=op.payload) for _, _, leaf in op.result.type.leaves()]
            self.phis.append((op, pieces))
            self.parts[op.result] = [piece.result for piece in pieces]
        elif opcode == "getelementptr" and op.result.type.is_pointer:
            self.parts[op.result] = [self._address(op.payload, [self._whole(arg) for arg in args])]
        elif opcode in ("extractvalue", "insertvalue"):
            paths = [path for path, _, _ in args[0].type.leaves()]
            inside = [path[: len(op.payload)] == op.payload for path in paths]
            pairs = zip(inside, self._split(args[0]), strict=True)
            if opcode == "extractvalue":
                self.parts[op.result] = [part for chosen, part in pairs if chosen]
            else:
                inserted = iter(self._split(args[1]))
                self.parts[op.result] = [next(inserted) if chosen else part for chosen, part in pairs]
        elif opcode == "select" and aggregate:
            choices = zip(self._split(args[1]), self._split(args[2]), strict=True)
            self.parts[op.result] = [builder.select(self._whole(args[0]), *pair) for pair in choices]
        elif opcode == "freeze" and aggregate:
            self.parts[op.result] = [builder.value("freeze", [part]) for part in self._split(args[0])]
        elif opcode == "load" and aggregate:
            base, leaves = self._whole(args[0]), op.result.type.leaves()
            self.parts[op.result] = [builder.load(t, builder.offset(base, at), alignment=1) for _, at, t in leaves]
        elif opcode == "store" and args[0].type.is_aggregate:
            for (_, at, _), part in zip(args[0].type.leaves(), self._split(args[0]), strict=True):
                builder.store(part, builder.offset(self._whole(args[1]), at), alignment=1)
        else:
            op.args = [self._whole(arg) for arg in args]
            builder.ops.append(op)
            if aggregate:
                self._unpack(op.result)

    def _address(self, type: Type, args: list[Value]) -> Value:
        address = self.builder.offset(args[0], args[1], type.size) if len(args) > 1 else args[0]
        for index in args[2:]:
            known = integer_of(index)
            if known is None:
                address = self.builder.offset(address, index, type.member(0).size)
            else:
                address = self.builder.offset(address, type.offset_of(known))
            type = type.member(known or 0)
        return address
