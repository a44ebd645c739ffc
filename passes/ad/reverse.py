"""Writes the reverse sweep: the mirror image of each region, with the adjoint of each active operation.

The result still uses the forward sweep's values as if they were in scope; `tape` makes that true. This pass adds:

    accumulate  args [value, pointer]: adds to what is there
    check       args [status]: ends the sweep with that status, unless it is zero
    undo        args [pointer]: the place to restore what the store in `payload` overwrote, should the plan want it
    widen       args [shadow, bytes, is wanted, is allowed]: for `wide_sums`, a `LONG_SUM` ahead of its loop's mirror.
                The accumulations that it concerns have the same `payload`
"""

from dataclasses import dataclass, replace

from ..analysis.activity import Activity
from ..analysis.effects import counts_references, touched
from ..codegen.instructions import SUM_FLAGS
from ..errors import Refusal
from ..ir.builder import Builder
from ..ir.memory import Access, Space
from ..ir.operations import LOOPS
from ..ir.ops import Cell, Function, Op, Region, Var
from ..ir.rewrite import clone_region, substitute
from ..ir.types import F64, I8, PTR
from ..ir.values import TRUE, Value, zero
from ..program import Program, Sweeps
from ..scalar.promote import promote
from ..scalar.simplify import simplify
from .algebra import Numbers
from .linearize import Slope, linearize
from .shadows import Shadows, has_memory_adjoint, only_marks

LONG_SUM, WIDEN = "long_sum", "widen"


@dataclass(frozen=True, eq=False)
class _LongSum:
    access: Access


def reverse(program: Program, activity: Activity, shadows: Shadows, replayed: set[Op]) -> list[Sweeps]:
    """The rounds of `replayed` loops come first in the result, as sweeps of their own inside the root's."""
    functions = _with_adjoints(program, activity, shadows)
    adjoints = {function: Function(function.name + ".reverse", Region([Var(PTR)])) for function in functions}
    if not program.request.split:
        del adjoints[program.root]
    inputs = {function: [p for p in function.body.params if p in activity] for function in functions}
    sweeps = []
    for function in functions:
        body = function.body
        reverser = _Reverser(program, activity, shadows, linearize(body, activity, program.request), adjoints, inputs)
        reverser.replayed = replayed
        turn = Op("turn", body.yields)
        reverser.region(body)
        body.yields = [reverser.take(param) for param in inputs[function]]
        for region in body.regions():
            region.ops = [op for op in region.ops if op.opcode != "output" and not only_marks(op, program)]
        body.ops += [turn, *reverser.builder.ops]
        for region in body.regions():  # replayed rounds have them too
            region.ops = [op for op in region.ops if op.opcode != LONG_SUM]
        promote(body)
        simplify(body)
        remaining = set(body.regions())
        sweeps += [each for each in reverser.rounds if each.function.body in remaining]
        sweeps.append(Sweeps(function, turn, reverser.mirrors, adjoints.get(function)))
    return sweeps


def _with_own_scratch(body: Region) -> Region:
    """Names the arrays that it writes afresh, since the replay reads nothing that this copy leaves in them."""
    accesses = [op for op in body.walk() if op.access and op.access.space is Space.PRIMAL]
    renamed = {m: replace(m) for op in accesses if op.access and op.opcode == "store" for m in op.access.memories}
    for op in accesses:
        assert op.access is not None
        op.access = replace(op.access, memories=frozenset(renamed.get(m, m) for m in op.access.memories))
    return body


def _with_adjoints(program: Program, activity: Activity, shadows: Shadows) -> list[Function]:
    """The root, and the callees that a derivative passes through."""

    def is_active(op: Op) -> bool:
        if op.opcode == "invoke":
            return op.payload in found
        return has_memory_adjoint(op, activity) or op.opcode.startswith("shadow.") or op in shadows.operands

    found = [program.root]
    while more := [f for f in program.functions if f not in found and any(map(is_active, f.body.walk()))]:
        found += more
    return found


class _Reverser:
    def __init__(
        self,
        program: Program,
        activity: Activity,
        shadows: Shadows,
        slopes: dict[Op, list[Slope]],
        adjoints: dict[Function, Function],
        inputs: dict[Function, list[Var]],
    ) -> None:
        self.activity, self.shadows, self.slopes = activity, shadows, slopes
        self.program, self.adjoints, self.inputs = program, adjoints, inputs
        self.request = program.request
        self.operands: dict[Value, Access] = {}
        self.builder, self.algebra = Builder([]), Numbers(program)
        self.cells: dict[Value, Cell] = {}
        self.mirrors: dict[Region, Region] = {}
        self.replayed: set[Op] = set()
        self.rounds: list[Sweeps] = []
        self.long_sums: dict[Op, _LongSum] = {}  # of loads

    def _zero(self, value: Value) -> Value:
        return zero(self.algebra.type(value.type))

    def take(self, value: Value) -> Value:
        if value not in self.cells:
            return self._zero(value)
        return self.builder.resize(self.builder.get(self.cells[value]), self.algebra.type(value.type))

    def give(self, value: Value, amount: Value) -> None:
        if value in self.activity:
            type = self.algebra.type(F64 if value in self.program.wide_cotangents else value.type)
            builder, cell = self.builder, self.cells.setdefault(value, Cell(zero(type)))
            builder.set(cell, builder.value("fadd", [builder.get(cell), builder.resize(amount, type)], flags=SUM_FLAGS))

    cotangent, add_cotangent = take, give

    def shadow(self, pointer: Value) -> tuple[Value, Access] | None:
        return (self.shadows.pointers[pointer], self.operands[pointer]) if pointer in self.operands else None

    def region(self, region: Region) -> None:
        builder = self.builder
        for op in reversed(region.ops):
            builder.location = op.location
            if op.opcode == "if":
                self._branch(op)
            elif op in self.replayed and any(result in self.activity for result in op.results):
                self._replay(op)
            elif op.opcode in LOOPS:
                self._loop(op)
            elif op.opcode == "invoke" and op.invoked in self.adjoints:
                self._invoke(op)
            elif has_memory_adjoint(op, self.activity):
                self._memory(op)
            elif op in self.shadows.operands:
                external, self.operands = self.program.external(op), self.shadows.operands[op]
                if external is None or external.adjoint is None:
                    raise Refusal("the call here has no derivative in reverse mode", "Use forward mode.", op.location)
                external.adjoint(op, self)
            elif op.opcode == LONG_SUM:
                self._long_sum(op)
            elif op.opcode == "output":
                value, seed = op.args
                self.give(
                    value,
                    builder.load(self.algebra.type(value.type), seed, alignment=1) if seed.type.is_pointer else seed,
                )
            elif op.opcode == "shadow.resize" or (op.opcode == "shadow.allocate" and op.is_pooled):
                builder.op("shadow.unresize" if op.opcode == "shadow.resize" else "shadow.clear", op.results)
            elif op in self.slopes:
                cotangent = self.take(op.result)
                for slope in self.slopes[op]:
                    self.give(slope.operand, self.algebra.scale(builder, cotangent, slope))
                if op.opcode == "input":
                    builder.op("accumulate", [cotangent, op.args[1]], alignment=1)

    def _memory(self, op: Op) -> None:
        assert op.access is not None
        builder, access = self.builder, replace(op.access, space=Space.SHADOW)
        address = op.args[op.opcode == "store"]
        shadow = self.shadows.pointers[address]
        if op.opcode == "load":
            amount, long_sum = self.take(op.result), self.long_sums.get(op)
            builder.op("accumulate", [amount, shadow], alignment=op.alignment or 1, access=access, payload=long_sum)
        elif op.opcode == "fill":
            builder.op("fill", [shadow, zero(I8), builder.mul(op.args[2], self.request.lanes)], access=access)
        else:
            value, nothing, alignment = op.args[0], self._zero(op.args[0]), op.scale or 1
            if value in self.activity:
                self.give(value, builder.load(nothing.type, shadow, alignment=alignment, access=access))
            builder.store(nothing, shadow, alignment=alignment, access=access)
            builder.op("undo", [address], original=op)

    def _long_sum(self, mark: Op) -> None:
        builder, lanes, loads = self.builder, self.request.lanes, mark.payload
        pointer, position, size, *conditions = mark.args
        long_sum = _LongSum(Access(frozenset().union(*map(touched, loads)), Space.SHADOW))
        self.long_sums |= dict.fromkeys(loads, long_sum)
        start = builder.offset(self.shadows.pointers[pointer], builder.mul(position, -lanes))
        builder.op(WIDEN, [start, builder.mul(size, lanes), *conditions], payload=long_sum)

    def _branch(self, op: Op) -> None:
        cotangents = {place: self.take(result) for place, result in enumerate(op.results) if result in self.activity}
        for region, mirror in zip(op.regions, self.builder.branch(op.args[0]).regions, strict=True):
            self.mirrors[region] = mirror
            with self.builder.inside(mirror):
                for place, cotangent in cotangents.items():
                    self.give(region.yields[place], cotangent)
                self.region(region)

    def _loop(self, op: Op) -> None:
        builder = self.builder
        active = [variable for variable in op.carried() if variable[1] in self.activity or variable[3] in self.activity]
        cells = [Cell(self._zero(param)) for _, param, _, _ in active]
        for cell, (_, _, _, final) in zip(cells, active, strict=True):
            builder.set(cell, self.take(final))
        loop = builder.loop(op.args[0] if op.opcode == "for" else op.result)
        mirror = self.mirrors[op.body] = loop.body
        loop.parallel = op.payload
        with builder.inside(mirror):
            for cell, (_, _, following, _) in zip(cells, active, strict=True):
                self.give(following, builder.get(cell))
            self.region(op.body)
            for cell, (_, param, _, _) in zip(cells, active, strict=True):
                builder.set(cell, self.take(param))
        for cell, (initial, _, _, _) in zip(cells, active, strict=True):
            self.give(initial, builder.get(cell))

    def _replay(self, op: Op) -> None:
        """The loop's body moves to the reverse sweep, and the forward sweep keeps a copy that tapes nothing."""
        builder, body, sums = self.builder, op.body, list(op.carried())
        op.regions = (_with_own_scratch(clone_region(body, {})),)
        cotangents = [self.take(final) for _, _, _, final in sums]
        for region in body.regions():
            region.ops = [o for o in region.ops if o.opcode != "exit" and not counts_references(o, self.program)]
        substitute(body, {param: zero(param.type) for _, param, _, _ in sums})
        mark = builder.value("tape.mark", [], PTR)
        forward, following, turn = Region([], [*body.ops]), body.yields[1:], Op("turn")
        body.params, body.yields = body.params[:1], [TRUE]
        builder.loop(op.args[0]).regions = (body,)
        with builder.inside(body):
            builder.ops.append(turn)
            for total, cotangent in zip(following, cotangents, strict=True):
                self.give(total, cotangent)
            self.region(forward)
            builder.op("tape.rewind", [mark])
        for (initial, _, _, _), cotangent in zip(sums, cotangents, strict=True):
            self.give(initial, cotangent)
        self.rounds.append(Sweeps(Function("round", body), turn, self.mirrors, None, is_iteration=True))

    def _invoke(self, op: Op) -> None:
        params, inputs = op.payload.body.params, self.inputs[op.payload]
        frame = op.add_result(PTR)
        types = [self.algebra.type(param.type) for param in inputs]
        call = self.builder.op("invoke", [frame], types, invoked=self.adjoints[op.invoked])
        for param, derivative in zip(inputs, call.results, strict=True):
            self.give(op.args[params.index(param)], derivative)
