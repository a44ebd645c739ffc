"""Which values and memory carry a derivative, and whether every operation among them has one."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from ..calculus.partials import partials_of
from ..errors import Refusal
from ..interface import LOGGER, Effect, Role
from ..ir.memory import Memory, Origin
from ..ir.operations import CASTS, INT_ARITHMETIC, PURE, VECTOR_OPS
from ..ir.ops import Carried, Op, definition
from ..ir.types import F16, F32, F64, Type
from ..ir.values import Const, Value
from ..program import Program
from .cfg import reverse_postorder
from .flow import moves
from .order import Order
from .points_to import HIDDEN_FOREIGN, OPAQUE_EFFECTS, PointsTo
from .rereads import refuse_changes, reread_by

_STEPS = frozenset({"fptosi", "fptoui", "ptrtoint", "inttoptr"})
_RELAYS = (INT_ARITHMETIC | CASTS | VECTOR_OPS | {"extractvalue", "insertvalue", "pure_call"}) - _STEPS
_STOP_ADVICE = "Give the function around it a rule with @irad.defvjp, or pass it irad.stop_gradient(...)."


@dataclass(frozen=True)
class Activity:
    nodes: frozenset[Hashable]
    suspects: Mapping[Op, frozenset[Memory]] = field(default_factory=dict)
    """For each foreign call, or store to foreign memory: the caller's memory that it has to leave alone."""
    secrets: Mapping[Op, frozenset[Memory]] = field(default_factory=dict)
    """For each foreign call: the arguments that it must not read, since it would pass on what was stored there."""

    def __contains__(self, item: Value | Memory | Op) -> bool:
        return item in self.nodes

    def touches(self, op: Op) -> bool:
        return op.access is not None and not self.nodes.isdisjoint(op.access.memories)

    def carried_by(self, loop: Op) -> list[Carried]:
        return [each for each in loop.carried() if each.param in self.nodes or each.final in self.nodes]


def analyze_activity(program: Program, points_to: PointsTo) -> Activity:
    """The values and memory on a path from an input to an output.

    Ignoring statement order can only add nodes, which costs time but never correctness. The paths also run through
    integers that hold the bits of floats and through unknown calls, so that these are refused rather than dropped.
    """
    flows = Flows(program, points_to)
    foreign = _ForeignFlows(flows) if points_to.foreign_calls or points_to.foreign_stores else None
    varied, useful = flows.varied(), flows.useful()
    activity = Activity(varied & useful)
    if foreign:
        activity = Activity(activity.nodes, foreign.suspects(varied, useful), foreign.secrets(varied, useful))
        foreign.refuse_remembered(activity)
        foreign.refuse_solvers(activity, varied)
    _refuse_unknown(program, activity)
    for op in program.walk():
        if op in activity and reread_by(op, program, points_to):
            refuse_changes(op, program, points_to, Order(program))
    return activity


class Flows:
    """The graph along which derivatives pass between values, memory and calls."""

    def __init__(self, program: Program, points_to: PointsTo) -> None:
        self.program = program
        self.points_to = points_to
        self.forward: dict[Hashable, list[Hashable]] = defaultdict(list)
        self.backward: dict[Hashable, list[Hashable]] = defaultdict(list)
        roles = list(zip(points_to.arguments, (argument.role for argument in program.request.arguments), strict=True))
        self.inputs: list[Hashable] = [memory for memory, role in roles if role is not Role.CONSTANT]
        self.outputs: list[Hashable] = [memory for memory, role in roles if role is Role.DUPLICATED]
        for op in program.walk():
            self._add(op)

    def varied(self) -> frozenset[Hashable]:
        return frozenset(reverse_postorder(self.inputs, self.forward.__getitem__))

    def useful(self) -> frozenset[Hashable]:
        return frozenset(reverse_postorder(self.outputs, self.backward.__getitem__))

    def link(self, sources: Iterable[Hashable], targets: Iterable[Hashable]) -> None:
        sources = [source for source in sources if not isinstance(source, Const)]
        for target in targets:
            self.backward[target] += sources
            for source in sources:
                self.forward[source].append(target)

    @staticmethod
    def _contents(memories: Iterable[Memory], type: Type) -> list[Hashable]:
        """The integers of mixed memory are a node of their own."""
        if type.is_pointer:
            return []
        return [(memory, "integers") if memory.mixed and not type.holds_floats else memory for memory in memories]

    def _add(self, op: Op) -> None:
        for source, target in moves(op):
            self.link([source], [target])
        if op.opcode == "input":
            self.inputs.append(op.result)
            self.link([op.value], op.results)
        elif op.opcode == "output":
            self.outputs.append(op.value)
        elif op.opcode == "export":
            self.outputs += self.points_to(op.base)
        elif op.opcode == "load":
            self.link(self._contents(self.points_to(op.address), op.result.type), op.results)
        elif op.opcode == "store":
            self.link([op.value], self._contents(self.points_to(op.address), op.value.type))
        elif (partials := partials_of(op)) is not None:
            self.link([arg for arg, partial in zip(op.args, partials, strict=True) if partial], op.results)
        elif op.opcode in OPAQUE_EFFECTS:
            if (external := self.program.external(op)) is None:
                self._add_unknown(op)
            elif external.effect is Effect.DIFFERENTIABLE:
                self.link([*op.args, *self.points_to.read(op)], [op])
                self.link([op], [*(r for r in op.results if r.type.is_float), *self.points_to.written(op)])
                if external.is_remote:
                    self.inputs.append(op)
                if external.is_remote or external.is_output:
                    self.outputs.append(op)
        elif op.opcode in _RELAYS or (op.opcode.startswith("f") and op.results and op.result.type.kind == "vector"):
            self.link(op.args, op.results)
        elif op.opcode in PURE and op.opcode != "math" and op.result.type.is_float:
            self.link([arg for arg in op.args if arg.type.is_float], op.results)  # refused later, unless it is linear

    def _add_unknown(self, op: Op) -> None:
        exposed = self.points_to.exposed(op)
        written = {memory for memory in exposed if memory.origin is not Origin.CONSTANT}
        if op in self.points_to.foreign_calls:  # `_ForeignFlows` follows this one in order
            written.discard(self.points_to.foreign)
        self.link([*op.args, *exposed], [op])
        self.link([op], [*(result for result in op.results if result.type.holds_floats), *written])


class _ForeignFlows:
    """Adds the paths through what foreign code remembers.

    These respect order. Otherwise a call that logs the result would reach each one that has looked up a constant.
    """

    def __init__(self, flows: Flows) -> None:
        self.flows = flows
        self.points_to = flows.points_to
        self.calls = flows.points_to.foreign_calls
        self.order = Order(flows.program)
        ops = flows.program.walk()
        self.readers = {op: memories for op in ops if (memories := self._floats_read_by(op))}
        for call in self.calls:
            earlier = [each for each in self.calls if self.order.may_follow(call, each)]
            flows.link(earlier, [call])
            known = {self.points_to.foreign}.union(*map(self.points_to.handed_over, [*earlier, call]))
            flows.link([call], self._reads_after(call, known))
        useful = flows.useful()
        for store in [op for op in ops if self._leaves_a_message(op, useful)]:
            flows.link([store.value], [call for call in self.calls if self._may_collect(call, store)])

    def suspects(self, varied: frozenset[Hashable], useful: frozenset[Hashable]) -> dict[Op, frozenset[Memory]]:
        """A path to every argument would refuse each loop that logs. So those are checked as the program runs."""

        def matters(call: Op, memory: Memory) -> bool:
            is_read = memory in self.flows.outputs or not useful.isdisjoint(self._reads_after(call, {memory}))
            return is_read and not varied.isdisjoint([call, *call.args, memory])

        program = self.flows.program
        callers = self.points_to.callers
        rereads = {op: reread_by(op, program, self.points_to) & callers for op in self.readers.keys() & varied & useful}
        return {
            call: frozenset(memory for memory in callers if matters(call, memory)).union(
                *(memories for op, memories in rereads.items() if self.order.may_follow(call, op))
            )
            for call in (*self.calls, *self.points_to.foreign_stores)
        }

    def secrets(self, varied: frozenset[Hashable], useful: frozenset[Hashable]) -> dict[Op, frozenset[Memory]]:
        """What an argument held on entry is none: another name for that has a partial derivative of its own."""
        arguments = frozenset(self.points_to.arguments)
        writers = [op for op in self.flows.program.walk() if (op.value if op.opcode == "store" else op) in varied]
        return {
            call: arguments
            & {m for op in writers if self.order.may_follow(call, op) for m in self.points_to.written(op)}
            for call in self.calls
            if call in useful
        }

    def refuse_remembered(self, activity: Activity) -> None:
        """Where the first call on the path is one whose own results are not on it."""
        active = [call for call in self.calls if call in activity]
        if active and activity.nodes.isdisjoint([*active[0].results, *self.points_to.exposed(active[0])]):
            raise Refusal(
                "the foreign function called here gets a differentiated value, and may pass it on to later foreign "
                "calls or to memory whose address it has",
                "If it only logs or tests that value, pass it irad.stop_gradient(...). "
                "Otherwise put all these calls in one function, and give that a rule with @irad.defvjp.",
                active[0].location,
            )

    def refuse_solvers(self, activity: Activity, varied: frozenset[Hashable]) -> None:
        """A call that gets a differentiated value, once, ahead of all reads of a constant array may be what fills it.

        A checksum would miss that whenever an earlier call at the same point has left the same numbers there.
        """
        tree = self.order.tree
        for call in self.calls:
            is_once = call in tree.region and not tree.loops_around(tree.region[call])
            if not is_once or LOGGER in (call.callee or "") or call.callee == HIDDEN_FOREIGN or call not in varied:
                continue
            earlier = [read for op, read in self.readers.items() if self.order.may_follow(call, op)]
            if activity.suspects[call].difference(varied, *earlier):
                raise Refusal(
                    "the foreign function called here gets a differentiated value, and may leave what it computes "
                    "from that in an argument or a global array that is read afterwards",
                    "If it only logs or tests that value, pass it irad.stop_gradient(...). "
                    "Otherwise pass it the array in a function with a rule, @irad.defvjp(..., out=...).",
                    call.location,
                )

    def _floats_read_by(self, op: Op) -> frozenset[Memory]:
        if op.opcode == "load" and op.result.type.holds_floats:
            return self.points_to(op.address)
        return self.points_to.read(op)

    def _reads_after(self, call: Op, memories: Collection[Memory]) -> list[Hashable]:
        readers = [op for op, read in self.readers.items() if not read.isdisjoint(memories)]
        return [op.result if op.opcode == "load" else op for op in readers if self.order.may_follow(op, call)]

    def _leaves_a_message(self, op: Op, useful: frozenset[Hashable]) -> bool:
        """A store to an argument that the program has no use for itself may be meant for foreign code."""
        is_store = op.opcode == "store" and not op.is_noted and op.value.type.is_float
        return is_store and any(m.origin is Origin.ARGUMENT and m not in useful for m in self.points_to(op.address))

    def _may_collect(self, call: Op, store: Op) -> bool:
        """Not if each iteration of a loop around both stores to another place: that is a history, for the caller."""

        def operands(value: Value) -> list[Value]:
            return op.args if (op := definition(value, *PURE)) else []

        tree = self.order.tree
        sources = reverse_postorder([store.address], operands)
        loops = tree.loops_around(tree.region[call]) if call in tree.region else []
        return self.order.may_follow(call, store) and not any(loop.loop_index in sources for loop in loops)


def _refuse_unknown(program: Program, activity: Activity) -> None:
    ops = program.walk()
    for op in ops:
        if (op in activity and program.external(op) is None) or (
            op.opcode == "pure_call" and op.result in activity and op.result.type.holds_floats
        ):
            what = "atomic operation" if op.opcode in ("atomicrmw", "cmpxchg") else "foreign function called"
            raise Refusal(f"no derivative is known for the {what} here", _STOP_ADVICE, op.location)
    float_types: dict[Memory, Type] = {}
    for op in ops:
        for result in op.results:
            if result in activity and not op.regions and op.opcode != "invoke" and op not in activity:
                _check_result(op, result.type)
        if op.opcode in ("load", "store") and op.access and activity.touches(op):
            type = op.accessed_type
            if type.kind == "vector":
                _check_result(op, type)
            for memory in op.access.memories:
                if memory.punned and type.is_float and float_types.setdefault(memory, type) is not type:
                    problem = "memory on the derivative's path is used with two precisions here"
                    raise Refusal(problem, "Convert it with .astype() rather than .view().", op.location)


def _check_result(op: Op, type: Type) -> None:
    if type.is_int or op.opcode == "bitcast":
        problem = "the bits of a float are used as an integer here, which has no derivative"
        raise Refusal(problem, "Use float arithmetic instead. " + _STOP_ADVICE.replace("Give", "Or give"), op.location)
    if type not in (F32, F64) and not (type is F16 and op.opcode in ("load", "fptrunc")):  # as a kernel stores it
        problem = f"values of type {'float16' if type.is_float else type} cannot carry a derivative"
        raise Refusal(problem, "Compute with float32 or float64 scalars instead.", op.location)
    if op.opcode != "load" and not op.operation.linear_in and partials_of(op) is None:
        raise Refusal("no derivative is known for the operation here", _STOP_ADVICE, op.location)
