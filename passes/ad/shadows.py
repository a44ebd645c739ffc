"""Gives a shadow to every pointer through which a derivative is read or written.

A shadow pointer goes wherever its pointer goes, into memory too, and has the same offset in its own block. A pointer
that is active on some paths only gets a shadow on all.

An allocation's shadow is pooled where it can be: it passes to a later allocation once this one is freed, since their
lifetimes stay disjoint when time is reversed.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from ..analysis.activity import Activity
from ..analysis.effects import touched
from ..analysis.flow import moves
from ..analysis.points_to import PointsTo
from ..errors import Refusal
from ..interface import Effect, Split
from ..ir.builder import Builder
from ..ir.memory import Access, Memory, Origin, Space
from ..ir.operations import LOOPS
from ..ir.ops import Function, LongSum, Op, Region, Var
from ..ir.rewrite import Rewriter
from ..ir.types import F32, F64, I8, I64, PTR, Type
from ..ir.values import NULL, Const, Value, const, i64, symbol, zero
from ..program import Program

_ALLOCATIONS = (Effect.ALLOCATES, Effect.ALLOCATES_RESIZABLE)
_RESIZES = (Effect.RESIZES, Effect.REPLACES)


@dataclass(frozen=True)
class ShadowSlot:
    """The place that holds the derivative of what an access reads or writes."""

    address: Value
    alignment: int
    access: Access
    is_wide: bool = False
    """Whether it holds a float64 for a float32."""

    def load(self, builder: Builder, type: Type) -> Value:
        return builder.load(type, self.address, alignment=self.alignment, access=self.access)

    def store(self, builder: Builder, value: Value) -> None:
        builder.store(value, self.address, alignment=self.alignment, access=self.access)

    def accumulate(self, builder: Builder, value: Value, long_sum: LongSum | None) -> None:
        builder.accumulate(value, self.address, alignment=self.alignment, access=self.access, long_sum=long_sum)

    def clear(self, builder: Builder, size: Value) -> None:
        builder.op("fill", [self.address, zero(I8), size], access=self.access)


@dataclass
class Shadows:
    pointers: dict[Value, Value] = field(default_factory=dict)
    memories: set[Memory] = field(default_factory=set)
    loads: dict[Op, Op] = field(default_factory=dict)
    """For each load of a shadow pointer that can be repeated whenever the load that it mirrors can, that load."""
    operands: dict[Op, dict[Value, Access]] = field(default_factory=dict)
    """For each external whose adjoint is to run, its pointers into active memory."""
    wide: set[Memory] = field(default_factory=set)
    """As `Program.wide_shadows`."""

    def slot(self, op: Op) -> ShadowSlot:
        assert op.access is not None
        is_wide = not self.wide.isdisjoint(op.access.memories)
        alignment = F64.size if is_wide and op.alignment == F32.size else op.alignment or 1
        return ShadowSlot(self.pointers[op.address], alignment, replace(op.access, space=Space.SHADOW), is_wide)


def has_memory_adjoint(op: Op, activity: Activity) -> bool:
    if op.opcode == "load":
        return op.result in activity
    overwrites_floats = op.opcode == "fill" or (op.opcode == "store" and not op.value.type.is_pointer)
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
    pointers = [op.arguments[position] for position in (*external.reads, *external.writes)]
    return [pointer for pointer in pointers if any(memory in activity for memory in points_to(pointer))]


def add_shadows(program: Program, points_to: PointsTo, activity: Activity) -> Shadows:
    demand = _Demand(program, points_to, activity)
    writer = _ShadowWriter(program, demand)
    for function in program.functions:
        writer.run(function)
    if isinstance(mode := program.request.mode, Split) and mode.lends_arguments:
        body = program.root.body
        body.ops.insert(0, Op("tape.call", [body.params[-1]], [PTR], routine="irad_tape_inherit"))
    if program.request.split:  # reversing a fill erases shadow pointers too, which the next reverse sweep needs
        fills = [op for op in program.walk() if op.opcode == "fill" and has_memory_adjoint(op, activity)]
        erased = {memory for op in fills for memory in touched(op)}
        writer.shadows.loads = {twin: op for twin, op in writer.shadows.loads.items() if erased.isdisjoint(touched(op))}
    for op in program.walk():
        if (external := program.external(op)) is None:
            continue
        pointers = active_operands(op, program, points_to, activity)
        rule = external.tangent if program.request.forward else external.adjoint
        if pointers or op in activity or (rule and external.effect is Effect.INERT):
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
        self.exported: set[Op] = set()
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
                self._require_address(op.address, op)
            elif op.opcode == "export" and any(memory in activity for memory in points_to(op.base)):
                self._require_address(op.base, op)
                self.exported.add(op)
            for pointer in active_operands(op, program, points_to, activity):
                self._require_address(pointer, op)
        stores = [op for op in ops if op.opcode == "store" and op.value.type.is_pointer]
        resizes = [op for op in ops if (external := program.external(op)) and external.effect in _RESIZES]
        while found := [op for op in stores + resizes if op not in self.mirrored and self._must_mirror(op)]:
            self.mirrored.update(found)
            for op in found:
                holder, held = (op.address, op.value) if op.opcode == "store" else (op.arguments[0], op.result)
                self._require_address(holder, op)
                self._require(held, op)

    def _must_mirror(self, op: Op) -> bool:
        """Whether a store of a pointer, or a resizing, has to be done to the shadow too."""
        if op.opcode != "store":
            return not self.memories.isdisjoint(self.points_to(op.arguments[0]))
        has_shadow = not self.memories.isdisjoint(self.points_to(op.value))
        return has_shadow and not self.containers.isdisjoint(self.points_to(op.address))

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
                self.containers |= self.points_to(op.address)
                pending.append(op.address)
            elif op.opcode in ("offset", "data", "pun", "field"):
                pending.append(op.base)
            elif op.opcode == "addrspacecast":
                pending.append(op.value)
            elif op.opcode in ("inttoptr", "extractvalue", "pure_call"):
                raise _untraceable(user)


def _untraceable(op: Op) -> Refusal:
    return Refusal(
        "a derivative passes here through memory whose extent is unknown, as it comes from foreign code or an address",
        "Work on a copy made with .copy(), or pass the array itself as an argument.",
        op.location,
    )


class _ShadowWriter:
    def __init__(self, program: Program, demand: _Demand) -> None:
        self.program = program
        self.demand = demand
        self.lanes = program.request.lanes
        self.shadows = Shadows(memories=demand.memories, wide=program.wide_shadows)
        self.prologue = Builder([])  # of the function at hand
        self.constants: dict[object, Value] = {}
        self.shadowed = {callee: self._add_parameters(callee.body) for callee in program.functions[1:]}

    def _add_parameters(self, body: Region) -> list[int]:
        """Returns the positions of those that now have a shadow."""
        positions = [position for position, param in enumerate(body.params) if param in self.demand.pointers]
        for param in [body.params[position] for position in positions]:
            body.params.append(shadow := Var(param.type))
            self.shadows.pointers[param] = shadow
        return positions

    def run(self, function: Function) -> None:
        with Rewriter(function.body) as rewriter:
            self.prologue = rewriter.at_start(function.body)
            self.constants = {}
            self._visit(function.body, rewriter)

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

    def _width(self, pointer: Value) -> int:
        """How many times larger than a float its shadow is, in each lane."""
        wide = self.shadows.wide
        return 2 if wide and not wide.isdisjoint(self.demand.points_to(pointer)) else 1

    def _sink(self, key: object, size: Value) -> Value:
        if key not in self.constants:
            self.constants[key] = self._scratch(self.prologue, size)
        return self.constants[key]

    def _scratch(self, builder: Builder, size: Value) -> Value:
        return builder.value("shadow.scratch", [builder.mul(size, self.lanes)], PTR)

    def _visit(self, region: Region, rewriter: Rewriter) -> None:
        for op in region.ops:
            if op.opcode == "if":
                self._branch(op, rewriter)
            elif op.opcode in LOOPS:
                self._loop(op, rewriter)
            elif op.opcode == "invoke":
                arguments = op.arguments
                op.args += [self._shadow(arguments[position]) for position in self.shadowed.get(op.invoked, ())]
            elif op.opcode == "store" and op in self.demand.mirrored:
                self._mirror_store(op, rewriter.after(op))
            elif op.opcode == "export":
                shadow = self._shadow(op.base) if op in self.demand.exported else NULL
                op.become("store", [shadow, op.target], alignment=PTR.size)
            elif op.results and op.result in self.demand.pointers:
                self.shadows.pointers[op.result] = self._mirror(op, rewriter.after(op))
            if op.opcode == "argument":
                op.args = [op.base]  # so that a shadow which nothing uses is never made

    def _branch(self, branch: Op, rewriter: Rewriter) -> None:
        demanded = {place: result for place, result in enumerate(branch.results) if result in self.demand.pointers}
        for arm in branch.regions:
            self._visit(arm, rewriter)
            arm.yields += [self._shadow(arm.yields[place]) for place in demanded]
        for result in demanded.values():
            self.shadows.pointers[result] = branch.add_result(result.type)

    def _loop(self, loop: Op, rewriter: Rewriter) -> None:
        pointers = self.shadows.pointers
        demanded = [variable for variable in loop.carried() if variable.param in self.demand.pointers]
        for variable in demanded:
            pointers[variable.param], pointers[variable.final] = loop.carry(self._shadow(variable.initial))
        self._visit(loop.body, rewriter)
        loop.body.yields += [self._shadow(variable.following) for variable in demanded]

    def _twin(self, op: Op) -> Op:
        """The same operation on the shadows of its pointers."""
        twin = op.copy([self._shadow(arg) if arg.type.is_pointer else arg for arg in op.args])
        if op.access:
            twin.access = replace(op.access, space=Space.SHADOW)
        return twin

    def _mirror_store(self, store: Op, builder: Builder) -> None:
        """*p = q  gives  *dp = dq,  even where other code carries out the first."""
        assert store.access is not None
        access = replace(store.access, space=Space.SHADOW)
        builder.store(self._shadow(store.value), self._shadow(store.address), alignment=store.alignment, access=access)

    def _mirror(self, op: Op, builder: Builder) -> Value:
        """The shadow of the result of `op`."""
        if op.opcode == "argument":
            return op.shadow
        if op.opcode == "alloca":
            size = op.element.size * self._width(op.result)
            return self._scratch(builder, builder.mul(builder.resize(op.count, I64), size))
        if op.opcode == "constant":
            return builder.offset(self._sink(op, op.size), builder.sub(i64(0), op.low), self.lanes)
        if op.opcode == "offset":
            return builder.offset(self._shadow(op.base), op.index, op.stride * self.lanes * self._width(op.base))
        if op.opcode == "pun" or (op.opcode == "field" and not self.program.request.traceable):
            return self._shadow(op.base)
        if op.opcode == "call":
            return self._mirror_call(op, builder)
        if op.opcode == "opaque":
            return op.result
        if op.opcode == "data":
            return builder.value("data", [self._shadow(op.base)], layout="uniform" if op.layout == "uniform" else "")
        builder.ops.append(twin := self._twin(op))
        if op.access:
            self.shadows.loads[twin] = op
        return twin.result

    def _mirror_call(self, call: Op, builder: Builder) -> Value:
        external = self.program.external(call)
        if external and external.effect in _ALLOCATIONS:
            size = builder.mul(call.arguments[0], self.lanes * self._width(call.result))
            if external.gives_shadows and self.program.request.forward and not self.program.request.traceable:
                return builder.value("shadow.tangent", [call.result, size])
            (memory,) = self.demand.points_to(call.result)
            is_pooled = not memory.transient and memory not in self.demand.containers
            return builder.value("shadow.allocate", [call.result, size], is_pooled=is_pooled)
        if external and external.effect is Effect.ALLOCATES_RAW:
            return self._scratch(builder, builder.mul(call.arguments[0], self._width(call.result)))
        if external and external.effect in _RESIZES:
            handle, size = call.arguments[:2]
            copies = const(I64, external.effect is Effect.RESIZES)
            return builder.value("shadow.resize", [self._shadow(handle), builder.mul(size, self.lanes), copies])
        return call.result
