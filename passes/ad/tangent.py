"""Forward mode: computes the tangent of each active value beside it, and keeps those of memory in its shadow."""

from dataclasses import replace

from ..analysis.activity import Activity
from ..analysis.overwrites import base_of
from ..errors import Refusal
from ..ir.builder import Builder
from ..ir.memory import Access, Space
from ..ir.operations import LOOPS
from ..ir.ops import Function, Op, Region, Var, definition
from ..ir.types import I8
from ..ir.values import Value, zero
from ..program import Program
from .algebra import algebra_for
from .linearize import slopes_of
from .shadows import Shadows, has_memory_adjoint, only_marks

_LOOK_BACK = 32


def push_forward(program: Program, activity: Activity, shadows: Shadows) -> None:
    pusher = _Pusher(program, activity, shadows)
    for function in program.functions:
        pusher.run(function)


class _Pusher:
    def __init__(self, program: Program, activity: Activity, shadows: Shadows) -> None:
        self.program, self.activity, self.shadows = program, activity, shadows
        self.request = program.request
        self.algebra = algebra_for(program)
        self.builder = Builder([])
        self.tangents: dict[Value, Value] = {}
        self.operands: dict[Value, Access] = {}
        self.inputs = {f: [n for n, p in enumerate(f.body.params) if p in activity] for f in program.functions}

    def run(self, function: Function) -> None:
        body = function.body
        for param in [body.params[position] for position in self.inputs[function]]:
            body.params.append(tangent := Var(self.algebra.type(param.type)))
            self.tangents[param] = tangent
        self._region(body)

    def take(self, value: Value) -> Value:
        return self.tangents.get(value) or zero(self.algebra.type(value.type))

    def give(self, value: Value, amount: Value) -> None:
        self.tangents[value] = amount

    tangent, set_tangent = take, give

    def shadow(self, pointer: Value) -> tuple[Value, Access] | None:
        return (self.shadows.pointers[pointer], self.operands[pointer]) if pointer in self.operands else None

    def _region(self, region: Region) -> None:
        ops, region.ops = region.ops, []
        with self.builder.inside(region):
            for op in ops:
                self.builder.location = op.location
                if not self._is_spent(op):
                    region.ops.append(op)
                self._push(op)

    def _is_spent(self, op: Op) -> bool:
        """Nothing has to be kept for later, unless this derivative is differentiated again."""
        is_for_later = op.opcode == "tape.keep" and not self.request.traceable
        return op.opcode == "output" or is_for_later or only_marks(op, self.program)

    def _push(self, op: Op) -> None:
        builder, algebra = self.builder, self.algebra
        if op.opcode == "if":
            self._branch(op)
        elif op.opcode in LOOPS:
            self._loop(op)
        elif op.opcode == "invoke":
            op.args += [self.take(op.args[position]) for position in self.inputs[op.payload]]
        elif has_memory_adjoint(op, self.activity):
            self._memory(op)
        elif op in self.shadows.operands:
            self._external(op)
        elif op.opcode == "output":
            builder.store(algebra.exported(builder, self.take(op.args[0])), op.args[1], alignment=1)
        elif op.opcode == "shadow.allocate" and op.is_pooled:
            builder.op("shadow.clear", op.results)
        elif op.opcode == "input" and op.result in self.activity:
            given, type = op.args[1], algebra.type(op.result.type)
            self.give(op.result, builder.load(type, given, alignment=1) if given.type.is_pointer else given)
        elif op.results and op.result in self.activity:
            slopes = slopes_of(op, builder, self.activity, self.request)
            terms = [(self.tangents[slope.operand], slope) for slope in slopes if slope.operand in self.tangents]
            if terms:
                self.give(op.result, algebra.combine(builder, op, terms))

    def _external(self, op: Op) -> None:
        external, self.operands = self.program.external(op), self.shadows.operands[op]
        if external is None or external.tangent is None:
            raise Refusal("the call here has no derivative in forward mode", "Use reverse mode.", op.location)
        external.tangent(op, self)

    def _memory(self, op: Op) -> None:
        assert op.access is not None
        builder, access = self.builder, replace(op.access, space=Space.SHADOW)
        shadow = self.shadows.pointers[op.args[op.opcode == "store"]]
        if op.opcode == "fill" and self._is_still_zero(shadow):
            return
        if op.opcode == "fill":
            builder.op("fill", [shadow, zero(I8), builder.mul(op.args[2], self.request.lanes)], access=access)
        elif op.opcode == "load":
            type = self.algebra.type(op.result.type)
            self.give(op.result, builder.load(type, shadow, alignment=op.alignment or 1, access=access))
        else:
            builder.store(self.take(op.args[0]), shadow, alignment=op.alignment or 1, access=access)

    def _is_still_zero(self, shadow: Value) -> bool:
        """Whether nothing can have been written to a shadow since it was allocated, as for `np.zeros`."""
        allocation = definition(base_of(shadow), "shadow.allocate")
        for op in reversed(self.builder.ops[-_LOOK_BACK:]):
            if op is allocation:
                return True
            if op.regions or op.opcode in ("call", "invoke") or (op.access and op.access.space is Space.SHADOW):
                break
        return False

    def _branch(self, op: Op) -> None:
        positions = [position for position, result in enumerate(op.results) if result in self.activity]
        for region in op.regions:
            self._region(region)
            region.yields += [self.take(region.yields[position]) for position in positions]
        for position in positions:
            self.give(op.results[position], op.add_result(self.algebra.type(op.results[position].type)))

    def _loop(self, op: Op) -> None:
        active = [variable for variable in op.carried() if variable[1] in self.activity or variable[3] in self.activity]
        for initial, param, _, final in active:
            self.tangents[param], self.tangents[final] = op.carry(self.take(initial))
        self._region(op.body)
        op.body.yields += [self.take(following) for _, _, following, _ in active]
