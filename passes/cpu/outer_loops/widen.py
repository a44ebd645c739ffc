"""Writes the loop whose iterations each do the work of `LANES` of the original's.

A private array is interleaved: its entry for lane `l` lies at `LANES * position + l * itemsize`.
"""

from collections.abc import Iterable, Iterator, MutableMapping, Sequence

from ...calculus.partials import FIRST_OPERAND
from ...codegen.instructions import SUM_FLAGS, math_symbol
from ...ir.builder import Builder
from ...ir.operations import LOOPS
from ...ir.ops import Module, Op, Region, Var
from ...ir.rewrite import uses
from ...ir.types import F64, I32, Type, vector
from ...ir.values import Value, const, i64, literal, number_of, undef
from ..vectors.vector_math import vector_function
from .variance import EXACT_IN_VECTORS, IN_VECTORS, LANES, Form, Variance


class Widener:
    def __init__(self, variance: Variance, module: Module, builder: Builder, entries: dict[Value, Value]) -> None:
        """`entries` has what stands for each pointer from outside into a scratch array."""
        self.variance = variance
        self.module = module
        self.builder = builder
        self.uniform = dict(entries)
        self.vectors: dict[Value, Value] = {}
        self.scalars: dict[Value, list[Value]] = {}

    def write_loop(self, count: Value) -> list[Value]:
        """Gives the sums as they stand after `count` groups of iterations."""
        builder, original = self.builder, self.variance.loop
        totals = list(original.carried())
        loop = builder.loop(count)
        for total in totals:
            initial = const(vector(F64, LANES), -0.0) if total.param in self.variance else total.initial
            param, _ = loop.carry(initial)
            self._define([total.param], [param])
        with builder.inside(loop.body):
            first = builder.mul(loop.loop_index, LANES, "nuw nsw")
            self.scalars[original.loop_index] = [builder.add(first, lane, "nuw nsw") for lane in range(LANES)]
            self._region(original.body)
            loop.body.yields += self._parts([total.following for total in totals], original.body.params[1:])
        return [
            self._add(total.initial, self._sum(final)) if total.param in self.variance else final
            for total, final in zip(totals, loop.results[1:], strict=True)
        ]

    def _region(self, region: Region) -> None:
        for op in region.ops:
            self.builder.location = op.location
            form = self.variance.form_of(op)
            if op in self.variance.independence.ordered:
                self._add_in_order(op)
            elif form is Form.EACH:
                self._for_each_lane(op)
            elif form is Form.VECTOR:
                self._in_vectors(op)
            elif form is Form.SUMMED:
                self._emit(op, [self._sum(self._vector(op.value)), self._uniform(op.address)])
            elif op.regions:
                self._control(op)
            else:
                self._copy(op, self.uniform, lane=0)

    def _emit(self, model: Op, args: Sequence[Value], types: Iterable[Type] = ()) -> Op:
        op = model.copy(args)
        op.take_results(map(Var, types))
        self.builder.ops.append(op)
        return op

    def _control(self, op: Op) -> None:
        """A branch or a loop that all lanes take together."""
        args = [self._uniform(op.args[0]), *self._parts(op.rest, op.body.params[1:])]
        copy = self._emit(op, args, self._types(op.results))
        copy.regions = [Region([*map(Var, self._types(region.params))]) for region in op.regions]
        for region, wide in zip(op.regions, copy.regions, strict=True):
            self._define(region.params, wide.params)
            with self.builder.inside(wide):
                self._region(region)
                wide.yields = self._parts(region.yields, op.results)
        self._define(op.results, copy.results)
        if op.opcode in LOOPS:
            copy.is_cold = True  # there is nothing left for LLVM's vectoriser

    def _in_vectors(self, op: Op) -> None:
        if op.opcode == "math" and op.function in FIRST_OPERAND:
            self.vectors[op.result] = self._vector(op.value)
            return
        is_scalar = [arg.type.is_pointer for arg in op.args]
        if op.opcode == "select" and op.condition not in self.variance:
            is_scalar[0] = True
        args = [
            self._uniform(arg) if scalar else self._vector(arg) for arg, scalar in zip(op.args, is_scalar, strict=True)
        ]
        wide = self._emit(op, args, [vector(result.type, LANES) for result in op.results])
        self.vectors.update(zip(op.results, wide.results, strict=True))
        if op.opcode == "math":
            wide.symbol = self._vector_symbol(op.function)
        elif "alignment" in op.operation.attributes:
            wide.alignment = F64.size

    def _vector_symbol(self, function: str) -> str:
        if function in EXACT_IN_VECTORS:
            return f"llvm.{function}.v{LANES}f64"
        name = f"lockstep.{function}"
        if name not in self.module.graphs:
            self.module.graphs[name] = vector_function(name, function, math_symbol(function, F64), F64, LANES, False)
        return name

    def _add_in_order(self, addition: Op) -> None:
        total = next(each.param for each in self.variance.loop.carried() if each.following is addition.result)
        running = self.uniform[total]
        for lane in range(LANES):
            args = [running if arg is total else self._lane(arg, lane) for arg in addition.args]
            running = self._emit(addition, args, [F64]).result
        self.uniform[addition.result] = running

    def _for_each_lane(self, op: Op) -> None:
        lanes = []
        for lane in range(LANES):
            copies = {value: self._lane(value, lane) for value in uses(op)}
            lanes.append(self._copy(op, copies, lane).results)
        self.scalars.update({result: [*each] for result, *each in zip(op.results, *lanes, strict=True)})

    def _copy(self, op: Op, copies: MutableMapping[Value, Value], lane: int) -> Op:
        """The operation as it is, but for where private memory now lies."""
        builder = self.builder
        copy = op.copy([copies.get(arg, arg) for arg in op.args])
        if op.opcode == "offset" and op.result in self.variance.independence.pointers:
            copy.stride *= LANES
        elif op.opcode == "tape.reserve":
            copy.record_bytes *= LANES
        elif self.variance.has_lanes(op):
            copy.address = builder.offset(copy.address, lane * op.accessed_type.size)
        builder.ops.append(copy)
        copy.regions = [Region([Var(param.type) for param in region.params]) for region in op.regions]
        for region, own in zip(op.regions, copy.regions, strict=True):
            copies.update(zip(region.params, own.params, strict=True))
            with builder.inside(own):
                for inner in region.ops:
                    self._copy(inner, copies, lane)
            own.yields = [copies.get(value, value) for value in region.yields]
        copies.update(zip(op.results, copy.results, strict=True))
        return copy

    def _uniform(self, value: Value) -> Value:
        return self.uniform.get(value, value)

    def _lane(self, value: Value, lane: int) -> Value:
        if value in self.vectors:
            return self.builder.value("extractelement", [self.vectors[value], i64(lane)], value.type)
        return self.scalars[value][lane] if value in self.scalars else self._uniform(value)

    def _vector(self, value: Value) -> Value:
        type = vector(value.type, LANES)
        if value in self.vectors:
            return self.vectors[value]
        if (number := number_of(value)) is not None:
            return const(type, number)
        if value not in self.scalars:
            return self.builder.spread(self._uniform(value), type)
        packed: Value = undef(type)
        for lane, scalar in enumerate(self.scalars[value]):
            packed = self.builder.value("insertelement", [packed, scalar, i64(lane)])
        return packed

    def _types(self, carriers: Iterable[Value]) -> Iterator[Type]:
        """Of the variables that hold these across a branch or around a loop."""
        for carrier in carriers:
            if carrier not in self.variance:
                yield carrier.type
            else:
                yield from [vector(carrier.type, LANES)] if carrier.type in IN_VECTORS else [carrier.type] * LANES

    def _parts(self, values: Sequence[Value], carriers: Sequence[Value]) -> list[Value]:
        """What to put in those variables."""
        parts = []
        for value, carrier in zip(values, carriers, strict=True):
            if carrier not in self.variance:
                parts.append(self._uniform(value))
            elif carrier.type in IN_VECTORS:
                parts.append(self._vector(value))
            else:
                parts += [self._lane(value, lane) for lane in range(LANES)]
        return parts

    def _define(self, values: Sequence[Value], parts: Iterable[Value]) -> None:
        """The inverse of `_parts`."""
        rest = iter(parts)
        for value in values:
            if value not in self.variance:
                self.uniform[value] = next(rest)
            elif value.type in IN_VECTORS:
                self.vectors[value] = next(rest)
            else:
                self.scalars[value] = [next(rest) for _ in range(LANES)]

    def _add(self, left: Value, right: Value) -> Value:
        return self.builder.value("fadd", [left, right], flags=SUM_FLAGS)

    def _sum(self, terms: Value) -> Value:
        """Of a vector's lanes, by halves."""
        while (half := terms.type.count // 2) >= 1:
            terms = self._add(self._stretch(terms, 0, half), self._stretch(terms, half, half))
        return self.builder.value("extractelement", [terms, i64(0)], F64)

    def _stretch(self, whole: Value, start: int, count: int) -> Value:
        mask = literal(vector(I32, count), f"<{', '.join(f'i32 {lane}' for lane in range(start, start + count))}>")
        return self.builder.value("shufflevector", [whole, undef(whole.type), mask], vector(F64, count))
