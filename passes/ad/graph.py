"""Forward mode that records the linearised graph of a call, in place of pushing numbers through it.

A tangent is the number of a node: zero for none, then those of the inputs, then the nodes that the call makes. Each of
those has edges, with slopes, to the nodes that it depends on. Straight-line code is collapsed as it is compiled, so
only a value that is stored, or that leaves a branch or an iteration, becomes a node:

    r[i] = u[i - 1] - 2 * u[i] ** 2        =>        dr[i] = node(du[i - 1]: 1, du[i]: -4 * u[i])

The edges lie in the order of their nodes, as the entries of a CSR matrix do. For a stencil they are its Jacobian.
"""

from functools import cmp_to_key

from ..analysis.polynomials import Polynomial, Polynomials
from ..codegen.instructions import SUM_FLAGS
from ..errors import Refusal
from ..interface import MOST_EDGES, GraphField
from ..ir.builder import Builder
from ..ir.memory import Access, Memory, Origin, Space
from ..ir.ops import Cell, Op, definition
from ..ir.rewrite import Rewriter
from ..ir.types import F64, I32, I64, PTR, Type
from ..ir.values import TRUE, Value, const, i64, zero
from ..program import Program
from ..scalar.promote import promote
from .algebra import Numbers
from .linearize import Slope
from .shadows import Shadows

_Edge = tuple[Value, Value]
_Edges = dict[Value, Value]
"""The slope for each source."""


class Nodes:
    """The algebra. Every operation gets a node, and those that only arithmetic uses are dead code."""

    def __init__(self, program: Program, shadows: Shadows) -> None:
        if shadows.operands or len(program.functions) > 1:
            raise Refusal("a graph has no edges for what a call does", "Find the pattern, and push numbers.", None)
        self.numbers = Numbers(program)

    def type(self, primal: Type) -> Type:
        return I32 if primal.is_float else primal

    def exported(self, builder: Builder, tangent: Value) -> Value:
        return builder.resize(tangent, I64, signed=False)

    def combine(self, builder: Builder, op: Op, terms: list[tuple[Value, Slope]]) -> Value:
        type = op.result.type
        operands = [_edges_of(tangent, type) for tangent, _ in terms]
        if len({source for edges in operands for source in edges}) > MOST_EDGES:
            operands = [{tangent: const(type, 1)} for tangent, _ in terms]
        total: _Edges = {}
        for edges, (_, slope) in zip(operands, terms, strict=True):
            for source, so_far in edges.items():
                part = self.numbers.scale(builder, builder.resize(so_far, type), slope)
                if source in total:
                    part = builder.value("fadd", [total[source], part], flags=SUM_FLAGS)
                total[source] = part
        source, slope_of_source = next(iter(total.items()))
        if len(total) == 1 and slope_of_source is const(type, 1):
            return source
        return builder.value("graph.node", [operand for edge in total.items() for operand in edge])


def _edges_of(tangent: Value, type: Type) -> _Edges:
    node = definition(tangent, "graph.node")
    return dict(_pairs(node)) if node else {tangent: const(type, 1)}


def _pairs(node: Op) -> list[_Edge]:
    return list(zip(node.args[::2], node.args[1::2], strict=True))


def write_graph(program: Program) -> None:
    """Spells out the nodes that are left."""
    body = program.root.body
    with Rewriter(body) as rewriter:
        writer = _Writer(rewriter.at_start(body), table=body.params[-1])
        for op in body.walk():
            if op.opcode == "graph.node":
                rewriter.replace(op, writer.append(rewriter.before(op), op))
        writer.finish(Builder(body.ops))
    promote(body)


class _Writer:
    def __init__(self, top: Builder, table: Value) -> None:
        def read(field: GraphField, type: Type) -> Value:
            return top.load(type, top.offset(table, field.offset))

        self.table = table
        self.ends = read(GraphField.ENDS, PTR)
        self.sources = read(GraphField.SOURCES, PTR)
        self.slopes = read(GraphField.SLOPES, PTR)
        self.inputs = top.resize(read(GraphField.INPUTS, I64), I32)
        self.node_room = read(GraphField.NODES, I64)
        self.edge_room = read(GraphField.EDGES, I64)
        self.nodes = Cell(i64(0))
        self.edges = Cell(i64(0))
        self.is_matrix = Cell(TRUE)
        self.access = Access(frozenset({Memory("graph", Origin.HEAP)}), Space.TAPE)
        self.polynomials = _WithoutWraparound()

    def append(self, builder: Builder, node: Op) -> Value:
        edges = sorted(_pairs(node), key=cmp_to_key(self._likely_gap))
        nodes, first = builder.get(self.nodes), builder.get(self.edges)
        start = _at_most(builder, first, self.edge_room)
        sources, slopes = builder.offset(self.sources, start, I32.size), builder.offset(self.slopes, start, F64.size)
        previous: Value = zero(I32)
        for place, (source, slope) in enumerate(edges):
            builder.store(builder.sub(source, 1), builder.offset(sources, place, I32.size), access=self.access)
            builder.store(builder.resize(slope, F64), builder.offset(slopes, place, F64.size), access=self.access)
            self._expect(builder, builder.compare("ult", previous, source))
            previous = source
        self._expect(builder, builder.compare("ule", previous, self.inputs))
        builder.set(self.edges, end := builder.add(first, len(edges)))
        builder.set(self.nodes, count := builder.add(nodes, 1))
        slot = builder.offset(self.ends, _at_most(builder, nodes, self.node_room), I32.size)
        builder.store(builder.resize(end, I32), slot, access=self.access)
        return builder.add(self.inputs, builder.resize(count, I32))

    def finish(self, builder: Builder) -> None:
        fields = {GraphField.NODES: self.nodes, GraphField.EDGES: self.edges, GraphField.IS_MATRIX: self.is_matrix}
        for field, cell in fields.items():
            builder.store(
                builder.resize(builder.get(cell), I64, signed=False), builder.offset(self.table, field.offset)
            )

    def _expect(self, builder: Builder, condition: Value) -> None:
        builder.set(self.is_matrix, builder.value("and", [builder.get(self.is_matrix), condition]))

    def _likely_gap(self, left: _Edge, right: _Edge) -> int:
        """The inputs are numbered in the order of their addresses, where a row counts for more than an entry."""
        one, other = (definition(source, "load") for source, _ in (left, right))
        if one is None or other is None:
            return 0
        return (self.polynomials(one.address) - self.polynomials(other.address)).leading[1]


class _WithoutWraparound(Polynomials):
    """Takes each index to lie within its axis. That is only a guess at the order, which the sweep checks."""

    def expand(self, value: Value) -> Polynomial | None:
        if choice := definition(value, "select"):
            return min(self(choice.otherwise), self(choice.chosen), key=lambda number: len(number.terms))
        if remainder := definition(value, "srem", "urem"):
            return self(remainder.left)
        return Polynomial() if definition(value, "and") else super().expand(value)


def _at_most(builder: Builder, number: Value, limit: Value) -> Value:
    return builder.select(builder.compare("ult", number, limit), number, limit)
