"""Forward mode: computes the tangent of each active value beside it, and keeps those of memory in its shadow.

In the equations `dv` is the tangent of a value `v`, and `dp` the shadow of a pointer `p`.
"""

from collections.abc import Callable

from ..analysis.activity import Activity
from ..analysis.overwrites import base_of
from ..errors import Refusal
from ..interface import Structure
from ..ir.builder import Builder
from ..ir.memory import Access, Space
from ..ir.ops import Function, Op, Region, Var, definition
from ..ir.values import Value, zero
from ..program import Program
from .algebra import algebra_for
from .graph import Nodes
from .linearize import slopes_of
from .shadows import Shadows, has_memory_adjoint, only_marks

_LOOK_BACK = 32


def push_forward(program: Program, activity: Activity, shadows: Shadows) -> None:
    pusher = _Pusher(program, activity, shadows)
    for function in program.functions:
        pusher.run(function)


class _Pusher:
    """To the tangent rules of externals it is a `TangentSweep`."""

    def __init__(self, program: Program, activity: Activity, shadows: Shadows) -> None:
        self.program = program
        self.request = program.request
        self.activity = activity
        self.shadows = shadows
        self.algebra = Nodes(program, shadows) if self.request.structure is Structure.GRAPH else algebra_for(program)
        self.builder = Builder([])
        self.tangents: dict[Value, Value] = {}
        self.operands: dict[Value, Access] = {}  # of the external at hand
        self.inputs = {f: [n for n, p in enumerate(f.body.params) if p in activity] for f in program.functions}

    def run(self, function: Function) -> None:
        body = function.body
        for param in [body.params[position] for position in self.inputs[function]]:
            body.params.append(tangent := Var(self.algebra.type(param.type)))
            self.set_tangent(param, tangent)
        self._region(body)

    def tangent(self, value: Value) -> Value:
        return self.tangents.get(value) or zero(self.algebra.type(value.type))

    def set_tangent(self, value: Value, tangent: Value) -> None:
        self.tangents[value] = tangent

    def shadow(self, pointer: Value) -> tuple[Value, Access] | None:
        return (self.shadows.pointers[pointer], self.operands[pointer]) if pointer in self.operands else None

    def _region(self, region: Region) -> None:
        ops = region.detach()
        with self.builder.inside(region):
            for op in ops:
                self.builder.location = op.location
                if not self._is_spent(op):
                    region.ops.append(op)
                if op in self.shadows.operands:
                    self._external(op)
                else:
                    _CASES.get(op.opcode, _Pusher._arithmetic)(self, op)

    def _is_spent(self, op: Op) -> bool:
        """Nothing has to be kept for later, unless this derivative is differentiated again."""
        is_for_later = op.opcode == "tape.keep" and not self.request.traceable
        return op.opcode == "output" or is_for_later or only_marks(op, self.program)

    def _arithmetic(self, op: Op) -> None:
        """r = f(x, y)  gives  dr = f_x * dx + f_y * dy."""
        if not op.results or op.result not in self.activity:
            return
        slopes = slopes_of(op, self.builder, self.activity, self.request)
        if terms := [(self.tangents[slope.operand], slope) for slope in slopes if slope.operand in self.tangents]:
            self.set_tangent(op.result, self.algebra.combine(self.builder, op, terms))

    def _input(self, marker: Op) -> None:
        """r = input(x, seed)  gives  dr = *seed."""
        if marker.result not in self.activity:
            return
        seed = marker.seed
        if seed.type.is_pointer:
            seed = self.builder.load(self.algebra.type(marker.result.type), seed, alignment=1)
        self.set_tangent(marker.result, seed)

    def _output(self, marker: Op) -> None:
        """output(y, seed)  gives  *seed = dy."""
        self.builder.store(self.algebra.exported(self.builder, self.tangent(marker.value)), marker.seed, alignment=1)

    def _load(self, load: Op) -> None:
        """v = *p  gives  dv = *dp."""
        if has_memory_adjoint(load, self.activity):
            type = self.algebra.type(load.result.type)
            self.set_tangent(load.result, self.shadows.slot(load).load(self.builder, type))

    def _store(self, store: Op) -> None:
        """*p = v  gives  *dp = dv."""
        if has_memory_adjoint(store, self.activity):
            self.shadows.slot(store).store(self.builder, self.tangent(store.value))

    def _fill(self, fill: Op) -> None:
        """p[:n] = constant  gives  dp[:n] = 0."""
        if not has_memory_adjoint(fill, self.activity):
            return
        slot = self.shadows.slot(fill)
        if not self._is_still_zero(slot.address):
            slot.clear(self.builder, self.builder.mul(fill.size, self.request.lanes))

    def _is_still_zero(self, shadow: Value) -> bool:
        """Whether nothing can have been written to a shadow since it was allocated, as for `np.zeros`."""
        allocation = definition(base_of(shadow), "shadow.allocate")
        for op in reversed(self.builder.ops[-_LOOK_BACK:]):
            if op is allocation:
                return True
            if op.regions or op.opcode in ("call", "invoke") or (op.access and op.access.space is Space.SHADOW):
                break
        return False

    def _allocation(self, shadow: Op) -> None:
        """A pooled shadow still holds the tangents of its last user."""
        if shadow.is_pooled:
            self.builder.op("shadow.clear", [shadow.result])

    def _external(self, call: Op) -> None:
        external = self.program.external(call)
        if external is None or external.tangent is None:
            raise Refusal("the call here has no derivative in forward mode", "Use reverse mode.", call.location)
        self.operands = self.shadows.operands[call]
        external.tangent(call, self)

    def _invoke(self, call: Op) -> None:
        """f(x)  becomes  f(x, dx)."""
        arguments = call.arguments
        call.args += [self.tangent(arguments[position]) for position in self.inputs[call.invoked]]

    def _branch(self, branch: Op) -> None:
        """r = a if c else b  gives  dr = da if c else db."""
        active = {place: result for place, result in enumerate(branch.results) if result in self.activity}
        for arm in branch.regions:
            self._region(arm)
            arm.yields += [self.tangent(arm.yields[place]) for place in active]
        for result in active.values():
            self.set_tangent(result, branch.add_result(self.algebra.type(result.type)))

    def _loop(self, loop: Op) -> None:
        """A loop that carries v also carries dv."""
        active = self.activity.carried_by(loop)
        for variable in active:
            self.tangents[variable.param], self.tangents[variable.final] = loop.carry(self.tangent(variable.initial))
        self._region(loop.body)
        loop.body.yields += [self.tangent(variable.following) for variable in active]


_CASES: dict[str, Callable[[_Pusher, Op], None]] = {
    "input": _Pusher._input,
    "output": _Pusher._output,
    "load": _Pusher._load,
    "store": _Pusher._store,
    "fill": _Pusher._fill,
    "shadow.allocate": _Pusher._allocation,
    "invoke": _Pusher._invoke,
    "if": _Pusher._branch,
    "for": _Pusher._loop,
    "while": _Pusher._loop,
}
