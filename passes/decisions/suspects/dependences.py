"""What depends on what, in the whole program and within one loop."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from ...analysis.activity import Flows
from ...analysis.cfg import reverse_postorder
from ...analysis.effects import touched
from ...analysis.flow import moves
from ...analysis.points_to import PointsTo
from ...analysis.tree import Tree
from ...ir.memory import Memory, Origin
from ...ir.operations import LOOPS, PURE
from ...ir.ops import Carried, Location, Op, Region, Var, definition
from ...ir.types import BOOL
from ...ir.values import FALSE, TRUE, Const, Value, is_undef, zero
from ...program import Program

DERIVED = ("offset", "data", "pun", "field")
"""The operations whose pointer lies in the memory of their base."""


class Dependences:
    """A search gives its answer no derivative at all, so here `varied` and `useful` are kept apart."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.points_to = PointsTo(program)
        for op, access in self.points_to.accesses().items():
            op.access = access
        self.flows = Flows(program, self.points_to)
        self.varied = self.flows.varied()
        self.useful = self.flows.useful()
        trees = [Tree(function.body) for function in program.functions]
        self._trees = {item: tree for tree in trees for item in tree.region}
        self.writers: dict[Memory, list[Op]] = defaultdict(list)
        """In program order."""
        self.carried: dict[Value, tuple[Op, Carried]] = {}
        """The loop and the variable of each parameter and final value."""
        for op in program.walk():
            for memory in self.points_to.changed(op):
                self.writers[memory].append(op)
            for variable in op.carried() if op.opcode in LOOPS else ():
                self.carried[variable.param] = self.carried[variable.final] = op, variable

    @cached_property
    def outputs(self) -> list[Value]:
        """The floats that the root returns, or stores in an argument whose contents count."""
        stores = (op for node in self.flows.outputs if isinstance(node, Memory) for op in self.writers[node])
        ops = [*(op for op in self.program.walk() if op.opcode == "output"), *stores]
        return [op.value for op in ops if op.opcode in ("output", "store") and op.value.type.is_float]

    @cached_property
    def argument_slots(self) -> set[Memory]:
        """The places on the stack through which calls take numbers."""
        calls = (op for op in self.program.walk() if op.opcode == "call" and self.program.external(op))
        taken = (memory for op in calls for arg in op.arguments for memory in self.points_to(arg))
        return {memory for memory in taken if memory.origin is Origin.STACK}

    @cached_property
    def moved_into(self) -> dict[Value, list[Value]]:
        """For a value that a branch, a loop or a call passes on unchanged, those that it may be."""
        found: dict[Value, list[Value]] = {}
        for source, target in (pair for op in self.program.walk() for pair in moves(op)):
            found.setdefault(target, []).append(source)
        return found

    def behind(self, pointers: Iterable[Value]) -> set[Value]:
        """These, and all from which they are derived without passing through memory."""

        def sources(pointer: Value) -> list[Value]:
            if pointer in self.carried:
                _, variable = self.carried[pointer]
                return [*variable]
            return [op.base] if (op := definition(pointer, *DERIVED)) else self.moved_into.get(pointer, [])

        return {each for each in reverse_postorder(pointers, sources) if not isinstance(each, Const)}

    def is_data(self, pointer: Value) -> bool:
        """As opposed to a handle."""
        return any(definition(each, "data", "argument", "alloca") for each in self.behind([pointer]))

    def tree(self, item: Op | Value) -> Tree:
        return self._trees[item]

    def enclosing(self, op: Op) -> list[tuple[Op, Region]]:
        """The operations around `op` from the inside out, each with its region that holds it."""
        tree = self.tree(op)
        regions = [tree.region[op]]
        regions += [tree.region[outer] for outer in tree.enclosing(regions[0])]
        return [(tree.owner[region], region) for region in regions[:-1]]

    def after(self, op: Op) -> list[Op]:
        """The operations that come later in its function, and those of the functions that it does not call."""
        tree, inside = self.tree(op), set(with_callees(op))
        end = tree.end[op]
        return [each for each in self.program.walk() if each not in inside and tree.start.get(each, end) >= end]

    def is_read_after(self, op: Op, memories: set[Memory]) -> bool:
        """Whether later code, or the caller, takes a derivative from them."""
        active = {memory for memory in memories if memory in self.varied and memory in self.useful}
        users = (each for each in self.after(op) if not self.useful.isdisjoint([each, *each.results]))
        is_read = any(active & (touched(each) | self.points_to.read(each)) for each in users)
        return is_read or not active.isdisjoint(self.flows.outputs)

    def sources(self, node: Hashable) -> list[Hashable]:
        return self.flows.backward.get(node, [])

    def stores_to(self, load: Op) -> list[Op]:
        return [op for memory in touched(load) for op in self.writers[memory] if op.opcode == "store"]

    def is_users(self, op: Op) -> bool:
        return op.location is not None and not op.location.file.startswith(self.program.request.runtime.library)

    def comparison(self, op: Op) -> "Comparison | None":
        """The decision that `op` makes, if it compares differentiated values in the user's code."""
        if op.opcode == "fcmp" and not (op.is_zero_check or op.is_seam):
            found = Comparison(op, op.left, op.right)
        elif op.opcode == "math" and op.function == "copysign":
            found = Comparison(op, op.rest[0], zero(op.result.type))
        else:
            return None
        is_varied = found.left in self.varied or found.right in self.varied
        return found if is_varied and self.is_users(op) else None


@dataclass(frozen=True)
class Comparison:
    """An `fcmp`, or a `copysign`, which compares its second operand with zero."""

    op: Op
    left: Value
    right: Value

    @property
    def relation(self) -> str:
        return self.op.predicate[1:] if self.op.opcode == "fcmp" else "sign"

    @property
    def location(self) -> Location:
        assert self.op.location is not None
        return self.op.location


def place_of(result: Value, op: Op) -> int:
    return list[Value](op.results).index(result)


def moved_from(value: Value) -> list[Value]:
    """The values of which a branch, or a mere copy, makes this one."""
    if choice := definition(value, "select"):
        return [choice.chosen, choice.otherwise]
    if branch := definition(value, "if"):
        return [region.yields[place_of(value, branch)] for region in branch.regions]
    return [copy.value] if (copy := definition(value, "freeze")) else []


def with_callees(op: Op) -> list[Op]:
    """Every operation that running the regions of `op`, or the function that it calls, may run."""

    def callees(region: Region) -> list[Region]:
        return [each.invoked.body for each in region.walk() if each.opcode == "invoke"]

    regions = [op.invoked.body] if op.opcode == "invoke" else op.regions
    return [each for region in reverse_postorder(regions, callees) for each in region.walk()]


def defined_by(ops: Iterable[Op]) -> set[Value]:
    """Their results, and the parameters of their regions."""
    found: set[Value] = set()
    for op in ops:
        found.update(op.results, *(region.params for region in op.regions))
        found.update(op.invoked.body.params if op.opcode == "invoke" else ())
    return found


class Scope:
    """Some operations, within which conditions are traced to their comparisons."""

    def __init__(self, ops: list[Op], dependences: Dependences, repeats: Op | None = None) -> None:
        self.ops = ops
        self.dependences = dependences
        self.repeats = repeats
        """The loop whose body they are."""
        self.inside: set[Hashable] = {*ops, *defined_by(ops), *(repeats.body.params if repeats else ())}

    @classmethod
    def ahead_of(cls, op: Op, dependences: Dependences) -> "Scope":
        """All that leads up to it within one iteration of the loop around it."""
        ahead = []
        for ancestor in ancestors_of(op, dependences):
            ops = dependences.tree(op).region[ancestor].ops
            ahead += ops[: ops.index(ancestor)]
        return cls(Region(ops=ahead).walk(), dependences)

    def guards_of(self, op: Op) -> list[Value]:
        """The conditions in the scope under which `op` runs."""
        around = self.dependences.enclosing(op)
        return [outer.condition for outer, _ in around if outer.opcode == "if" and outer in self.inside]

    def comparisons(self, conditions: Iterable[Value]) -> dict[Comparison, bool | None]:
        """The decisions behind `conditions`, each with the outcome that makes them hold, if only one can."""
        found: dict[Comparison, bool | None] = {}
        for value, outcome in self.behind(conditions):
            if isinstance(value, Var) and value.op and (comparison := self.dependences.comparison(value.op)):
                found[comparison] = outcome if found.get(comparison, outcome) == outcome else None
        return {comparison: outcome for comparison, outcome in found.items() if comparison.op in self.inside}

    def behind(self, conditions: Iterable[Value]) -> list[tuple[Value, bool | None]]:
        """The same for all the values on the way to those decisions."""
        starts: list[tuple[Value, bool | None]] = [(condition, True) for condition in conditions]
        return reverse_postorder(starts, self._behind)

    def _behind(self, node: tuple[Value, bool | None]) -> list[tuple[Value, bool | None]]:
        """Follows all that has no derivative: booleans, integers, and floats such as signs and counts."""
        value, outcome = node
        dependences = self.dependences
        if value not in self.inside or value.type.is_pointer:
            return []
        if value in dependences.carried:
            loop, variable = dependences.carried[value]
            if loop is self.repeats or value in dependences.varied:
                return [] if value.type.is_float else [(variable.following, None)]
            return [(variable.following, outcome), (variable.initial, outcome), (loop.body.yields[0], None)]
        op = value.op if isinstance(value, Var) else None
        if op is None or dependences.comparison(op):
            return []
        is_logical = op.opcode in ("select", "if") or value.type is BOOL
        if is_logical and (operands := boolean_operands(value, outcome)) is not None:
            return operands
        if value in dependences.varied:
            return []
        if op.opcode == "load":
            stores = [store for store in dependences.stores_to(op) if store in self.inside]
            return [(each, None) for store in stores for each in (store.value, *self.guards_of(store))]
        if op.opcode in LOOPS:
            return [(op.body.yields[0], None)]
        return [(arg, None) for arg in op.args] if op.opcode in PURE else []


def ancestors_of(op: Op, dependences: Dependences) -> list[Op]:
    """Itself, and the branches around it, up to the innermost loop."""
    around = (outer for outer, _ in dependences.enclosing(op))
    return [op, *takewhile(lambda outer: outer.opcode == "if", around)]


class LoopScope(Scope):
    def __init__(self, loop: Op, dependences: Dependences) -> None:
        super().__init__(with_callees(loop), dependences, loop)
        self.loop = loop
        self.following: dict[Hashable, Value] = {each.param: each.following for each in loop.carried()}
        self.floats = [each for each in loop.carried() if each.param.type.is_float]
        self.written = {memory for op in self.ops for memory in dependences.points_to.changed(op)}

    def slice(self, starts: Iterable[Hashable], stop: Callable[[Hashable], bool] = lambda node: False) -> set[Hashable]:
        """All whose derivative reaches `starts` while the loop runs. What comes from outside is included, as a leaf."""

        def sources(node: Hashable) -> list[Hashable]:
            if stop(node):
                return []
            if node in self.following:
                return [self.following[node]]
            if isinstance(node, Memory):
                return [each for each in self.dependences.sources(node) if each in self.inside]
            return self.dependences.sources(node) if node in self.inside else []

        return set(reverse_postorder(starts, sources))

    def iteration_slice(self, starts: Iterable[Hashable]) -> set[Hashable]:
        """The same within one iteration."""
        return self.slice(starts, stop=self.following.__contains__)

    def is_invariant(self, node: Hashable) -> bool:
        return node not in self.inside and node not in self.written

    def parameters(self, nodes: Iterable[Hashable]) -> set[Hashable]:
        """Those of `nodes` that are differentiated, and that the loop only reads."""
        return {node for node in nodes if node in self.dependences.varied and self.is_invariant(node)}

    def state(self, nodes: set[Hashable]) -> set[Hashable]:
        """Those of `nodes` that one iteration leaves to the next: float variables, and arrays that it updates."""
        arrays = [memory for memory in self.written if memory in nodes and self._outlives_iteration(memory)]
        updated = [memory for memory in arrays if memory in self.slice(self.stored_in(memory))]
        return {*updated, *(each.param for each in self.floats if each.param in nodes)}

    def is_stepped(self, state: Hashable) -> bool:
        """Whether all iterations update the same numbers of it, as those of a parallel loop cannot."""

        def operands(value: Value) -> list[Value]:
            return op.args if (op := definition(value, *PURE)) else []

        if not isinstance(state, Memory):
            return True
        stores = [op for op in self.dependences.writers[state] if op in self.inside and op.opcode == "store"]
        return any(self.loop.loop_index not in reverse_postorder([op.address], operands) for op in stores)

    def stored_in(self, memory: Memory) -> list[Hashable]:
        return [each for each in self.dependences.sources(memory) if each in self.inside]

    def _outlives_iteration(self, memory: Memory) -> bool:
        return memory.site not in self.inside or memory in self._handed_on

    @cached_property
    def _handed_on(self) -> frozenset[Memory]:
        """In a variable, or in a list from outside."""
        points_to = self.dependences.points_to
        lists = (memory for memory in self.written if memory.origin is Origin.HEAP and memory.site not in self.inside)
        return points_to.reachable(
            [*lists, *(memory for param in self.loop.body.params for memory in points_to(param))]
        )

    def alternatives(self, value: Value) -> list[Value]:
        """The values of this iteration that `value` may be a copy of, with the copies between them."""
        found = reverse_postorder([value], lambda each: moved_from(each) if each in self.inside else [])
        return [each for each in found if not is_undef(each)]

    def origins(self, value: Value, state: set[Hashable]) -> list[Value]:
        """The values of which it is a copy, up to its sign, through arrays too that are no part of `state`."""

        def sources(each: Value) -> list[Value]:
            load = definition(each, "load")
            if load and state.isdisjoint(touched(load)):
                return [op.value for op in self.dependences.stores_to(load) if op in self.inside]
            return negation.args if (negation := definition(each, "fneg")) else moved_from(each)

        return [each for each in reverse_postorder([value], sources) if not sources(each)]

    def conditions(self, values: Iterable[Hashable]) -> list[Value]:
        """Those of the branches in the loop that yield these values."""
        choices = (definition(each, "select", "if") for each in values if isinstance(each, Var))
        return [op.condition for op in choices if op in self.inside and op is not None]


def boolean_operands(value: Value, outcome: bool | None) -> list[tuple[Value, bool | None]] | None:
    """Of a choice or a logical operation: its operands, each with the outcome that favours `outcome` of the whole."""
    opposite = None if outcome is None else not outcome
    if op := definition(value, "xor"):
        return [(op.left, opposite)] if op.right is TRUE else [(op.left, None), (op.right, None)]
    if op := definition(value, "and", "or", "freeze"):
        return [(arg, outcome) for arg in op.args]
    if not (op := definition(value, "select", "if")):
        return None
    chosen, otherwise = moved_from(value)
    arms = [(arm, outcome) for arm in (chosen, otherwise) if not isinstance(arm, Const)]
    if is_undef(chosen) or is_undef(otherwise):
        return arms
    if chosen is TRUE or otherwise is FALSE:
        return [(op.condition, outcome), *arms]
    return [(op.condition, opposite if chosen is FALSE or otherwise is TRUE else None), *arms]


def direct_comparisons(condition: Value, dependences: Dependences) -> dict[Comparison, bool | None]:
    """As `LoopScope.comparisons`, through logical operations alone, and only those that are in scope."""

    def operands(node: tuple[Value, bool | None]) -> list[tuple[Value, bool | None]]:
        found = (boolean_operands(*node) or []) if node[0].type is BOOL else []
        branch = definition(node[0], "if")
        return [each for each in found if branch is None or each[0] is branch.condition]

    start: tuple[Value, bool | None] = condition, True
    tests = ((definition(value, "fcmp"), outcome) for value, outcome in reverse_postorder([start], operands))
    return {found: outcome for op, outcome in tests if op and (found := dependences.comparison(op))}
