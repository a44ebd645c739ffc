"""Gives a shadow to every pointer through which a derivative is read or written.

A shadow pointer goes wherever its pointer goes, into memory too, and has the same offset in its own block. A pointer
that is active on some paths only gets a shadow on all. This pass adds:

    shadow.allocate  args [handle, bytes]: the handle of a zeroed block. If `name` is "pooled", the block passes to a
                     later allocation once this one is freed, since their lifetimes stay apart when time is reversed
    shadow.block     args [bytes]: the same, for a handle that the program did not allocate
    shadow.resize    args [shadow handle, bytes, whether to copy]: its new data
    shadow.scratch   args [bytes]: zeroed memory that lasts until the end of the reverse sweep
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from ..analysis.activity import Activity
from ..analysis.effects import touched
from ..analysis.flow import moves
from ..analysis.points_to import PointsTo
from ..errors import Refusal
from ..interface import Effect
from ..ir.builder import Builder
from ..ir.memory import Access, Memory, Origin, Space
from ..ir.operations import LOOPS
from ..ir.ops import Function, Op, Region, Var
from ..ir.types import I64, PTR
from ..ir.values import Const, Value, const, i64, symbol
from ..program import Program

_ALLOCATIONS = (Effect.ALLOCATES, Effect.ALLOCATES_RESIZABLE)
_RESIZES = (Effect.RESIZES, Effect.REPLACES)


@dataclass
class Shadows:
    pointers: dict[Value, Value] = field(default_factory=dict)
    memories: set[Memory] = field(default_factory=set)
    loads: dict[Op, Op] = field(default_factory=dict)
    """For each load of a shadow pointer that can be repeated whenever the load that it mirrors can, that load."""
    operands: dict[Op, dict[Value, Access]] = field(default_factory=dict)
    """For each external whose adjoint is to run, its pointers into active memory."""


def has_memory_adjoint(op: Op, activity: Activity) -> bool:
    if op.opcode == "load":
        return op.result in activity
    overwrites_floats = op.opcode == "fill" or (op.opcode == "store" and not op.args[0].type.is_pointer)
    return overwrites_floats and activity.touches(op)


def only_marks(op: Op, program: Program) -> bool:
    """Whether `op` has done its job once this derivative is written."""
    external = program.external(op)
    if program.request.traceable and (external is None or external.is_for_all_orders):
        return False
    return op.is_noted or (op.callee or "").startswith("irad.rule")


def active_operands(op: Op, program: Program, points_to: PointsTo, activity: Activity) -> list[Value]:
    """The pointers into active memory of a differentiable external that has an adjoint to run."""
    external = program.external(op)
    if external is None or external.effect is not Effect.DIFFERENTIABLE:
        return []
    if op not in activity and not any(memory in activity for memory in points_to.written(op)):
        return []
    pointers = [op.args[1 + position] for position in (*external.reads, *external.writes)]
    return [pointer for pointer in pointers if any(memory in activity for memory in points_to(pointer))]


def add_shadows(program: Program, points_to: PointsTo, activity: Activity) -> Shadows:
    demand = _Demand(program, points_to, activity)
    writer = _Writer(program, demand)
    signatures = {function: list(function.body.params) for function in program.functions}
    for function in program.functions[1:]:
        for param in signatures[function]:
            if param in demand.pointers:
                function.body.params.append(shadow := Var(param.type))
                writer.shadows.pointers[param] = shadow
    for function in program.functions:
        writer.run(function, signatures)
    if program.request.split:  # reversing a fill erases shadow pointers too, which the next reverse sweep needs
        fills = [op for op in program.walk() if op.opcode == "fill" and has_memory_adjoint(op, activity)]
        erased = {memory for op in fills for memory in touched(op)}
        writer.shadows.loads = {twin: op for twin, op in writer.shadows.loads.items() if erased.isdisjoint(touched(op))}
    for op in program.walk():
        pointers, external = active_operands(op, program, points_to, activity), program.external(op)
        rule = external and (external.tangent if program.request.forward else external.adjoint)
        if external and (pointers or op in activity or (rule and external.effect is Effect.INERT)):
            writer.shadows.operands[op] = {pointer: Access(points_to(pointer), Space.SHADOW) for pointer in pointers}
    return writer.shadows


class _Demand:
    """Works back from the active accesses to every pointer that they may have come from."""

    def __init__(self, program: Program, points_to: PointsTo, activity: Activity) -> None:
        self.points_to = points_to
        self.pointers: set[Value] = set()
        self.memories: set[Memory] = set()
        self.containers: set[Memory] = set()  # memory that demanded pointers are loaded from
        self.mirrored: set[Op] = set()
        self.sources: dict[Value, list[Value]] = defaultdict(list)
        ops = program.walk()
        for op in ops:
            for source, target in moves(op):
                self.sources[target].append(source)
            if op.opcode in LOOPS:
                for _, param, _, final in op.carried():
                    self.sources[param].append(final)
                    self.sources[final].append(param)
        for op in ops:
            if has_memory_adjoint(op, activity):
                self._require_address(op.args[op.opcode == "store"], op)
            for pointer in active_operands(op, program, points_to, activity):
                self._require_address(pointer, op)
        stores = [op for op in ops if op.opcode == "store" and op.args[0].type.is_pointer]
        resizes = [op for op in ops if (external := program.external(op)) and external.effect in _RESIZES]
        while found := [op for op in stores + resizes if op not in self.mirrored and self._must_mirror(op)]:
            self.mirrored.update(found)
            for op in found:
                self._require_address(op.args[1], op)
                self._require(op.args[0] if op.opcode == "store" else op.result, op)

    def _must_mirror(self, op: Op) -> bool:
        holders = self.containers if op.opcode == "store" else self.memories
        if op.opcode == "store" and self.memories.isdisjoint(self.points_to(op.args[0])):
            return False
        return not holders.isdisjoint(self.points_to(op.args[1]))

    def _require_address(self, pointer: Value, user: Op) -> None:
        if any(memory.origin is Origin.FOREIGN for memory in self.points_to(pointer)):
            raise _untraceable(user)
        self._require(pointer, user)

    def _require(self, start: Value, user: Op) -> None:
        pending = [start]
        while pending:
            pointer = pending.pop()
            if pointer in self.pointers:
                continue
            self.pointers.add(pointer)
            self.memories |= self.points_to(pointer)
            pending += self.sources[pointer]
            op = pointer.op if isinstance(pointer, Var) else None
            if op is None:
                continue
            if op.opcode == "load":
                self.containers |= self.points_to(op.args[0])
            if op.opcode in ("offset", "data", "pun", "field", "addrspacecast", "load"):
                pending.append(op.args[0])
            elif op.opcode in ("inttoptr", "extractvalue", "pure_call"):
                raise _untraceable(user)


def _untraceable(op: Op) -> Refusal:
    return Refusal(
        "a derivative passes here through memory whose extent is unknown, as it comes from foreign code or an address",
        "Work on a copy made with .copy(), or pass the array itself as an argument.",
        op.location,
    )


class _Writer:
    def __init__(self, program: Program, demand: _Demand) -> None:
        self.program, self.demand, self.lanes = program, demand, program.request.lanes
        self.shadows = Shadows(memories=demand.memories)
        self.prologue = Builder([])
        self.constants: dict[object, Value] = {}
        self.signatures: dict[Function, list[Var]] = {}

    def run(self, function: Function, signatures: dict[Function, list[Var]]) -> None:
        self.prologue, self.constants, self.signatures = Builder([]), {}, signatures
        self._visit(function.body)
        function.body.ops[:0] = self.prologue.ops

    def _shadow(self, pointer: Value) -> Value:
        """A pointer that leads to no floats is its own shadow."""
        if not isinstance(pointer, Const) or not self.demand.points_to(pointer):
            return self.shadows.pointers.get(pointer, pointer)
        entity = self.program.module.globals.get(pointer.symbol or "")
        if entity is None or not entity.constant:
            return pointer
        # What the reverse sweep adds to a constant's shadow is never read.
        builder = self.prologue
        start, here = (builder.value("ptrtoint", [p], I64) for p in (symbol(pointer.symbol or ""), pointer))
        return builder.offset(self._sink(pointer.symbol, i64(entity.type.size)), builder.sub(here, start), self.lanes)

    def _sink(self, key: object, size: Value) -> Value:
        if key not in self.constants:
            self.constants[key] = self._scratch(self.prologue, size)
        return self.constants[key]

    def _scratch(self, builder: Builder, size: Value) -> Value:
        return builder.value("shadow.scratch", [builder.mul(size, self.lanes)], PTR)

    def _visit(self, region: Region) -> None:
        ops, region.ops = region.ops, []
        for op in ops:
            region.ops.append(op)
            builder = Builder(region.ops, op.location)
            if op.regions:
                (self._branch if op.opcode == "if" else self._loop)(op)
            elif op.opcode == "invoke":
                params = zip(self.signatures[op.payload], list(op.args), strict=True)
                op.args += [self._shadow(arg) for param, arg in params if param in self.demand.pointers]
            elif op.opcode == "store" and op in self.demand.mirrored and op.access:
                value, address = map(self._shadow, op.args)
                builder.store(value, address, alignment=op.alignment, access=replace(op.access, space=Space.SHADOW))
            elif op.results and op.result in self.demand.pointers:
                self.shadows.pointers[op.result] = self._mirror(op, builder)
            if op.opcode == "argument":
                del op.args[1:]  # so that a shadow which nothing uses is never made

    def _branch(self, op: Op) -> None:
        positions = [position for position, result in enumerate(op.results) if result in self.demand.pointers]
        for region in op.regions:
            self._visit(region)
            region.yields += [self._shadow(region.yields[position]) for position in positions]
        for position in positions:
            self.shadows.pointers[op.results[position]] = op.add_result(op.results[position].type)

    def _loop(self, op: Op) -> None:
        carried = [variable for variable in op.carried() if variable[1] in self.demand.pointers]
        for initial, param, _, final in carried:
            self.shadows.pointers[param], self.shadows.pointers[final] = op.carry(self._shadow(initial))
        self._visit(op.body)
        op.body.yields += [self._shadow(following) for _, _, following, _ in carried]

    def _mirror(self, op: Op, builder: Builder) -> Value:
        if op.opcode == "argument":
            return op.args[1]
        if op.opcode == "alloca":
            return self._scratch(builder, builder.mul(builder.resize(op.args[0], I64), op.element.size))
        if op.opcode == "constant":
            return builder.offset(self._sink(op, op.args[2]), builder.sub(i64(0), op.args[1]), self.lanes)
        if op.opcode == "offset":
            return builder.offset(self._shadow(op.args[0]), op.args[1], op.scale * self.lanes)
        if op.opcode == "pun" or (op.opcode == "field" and not self.program.request.traceable):
            return self._shadow(op.args[0])
        if op.opcode == "call":
            return self._mirror_call(op, builder)
        if op.opcode == "opaque":
            return op.result
        if op.opcode == "data":
            return builder.value("data", [self._shadow(op.args[0])], name=op.name * (op.name == "uniform"))
        twin = op.copy([self._shadow(arg) if arg.type.is_pointer else arg for arg in op.args])
        if op.access:
            twin.access = replace(op.access, space=Space.SHADOW)
            self.shadows.loads[twin] = op
        builder.ops.append(twin)
        return twin.result

    def _mirror_call(self, op: Op, builder: Builder) -> Value:
        external = self.program.external(op)
        if external and external.effect in _ALLOCATIONS:
            size = builder.mul(op.args[1], self.lanes)
            (memory,) = self.demand.points_to(op.result)
            pooled = not memory.transient and memory not in self.demand.containers
            return builder.value("shadow.allocate", [op.result, size], name="pooled" * pooled)
        if external and external.effect is Effect.ALLOCATES_RAW:
            return self._scratch(builder, op.args[1])
        if external and external.effect in _RESIZES:
            size, copies = builder.mul(op.args[2], self.lanes), const(I64, external.effect is Effect.RESIZES)
            return builder.value("shadow.resize", [self._shadow(op.args[1]), size, copies])
        return op.result
