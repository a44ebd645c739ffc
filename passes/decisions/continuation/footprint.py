"""Which arrays a loop changes that could be changed back, and which of its operations cannot be undone."""

from collections.abc import Callable
from functools import cached_property

from ...analysis.cfg import reverse_postorder
from ...analysis.effects import counts_references, touched
from ...analysis.overwrites import base_of
from ...analysis.views import rank_of
from ...interface import ReplayPolicy
from ...ir.memory import Memory, Origin
from ...ir.operations import LOOPS, MARKERS, PURE
from ...ir.ops import Op, Var, definition
from ...ir.types import Type
from ...ir.values import Const, Value
from ..suspects.dependences import Dependences, defined_by, moved_from, with_callees

_HARMLESS = PURE | LOOPS | MARKERS | {"if", "exit", "invoke", "load", "alloca", "data", "view", "reach", "snapshot"}


class Footprint:
    """Of `top`, which is a loop or a branch around one."""

    def __init__(self, top: Op, dependences: Dependences) -> None:
        self.top = top
        self.dependences = dependences
        self.program = dependences.program
        self.points_to = dependences.points_to
        self.tree = dependences.tree(top)
        self.ops = with_callees(top)
        self.inside = {*self.ops, *defined_by([top, *self.ops])}
        self.written = {memory for op in self.ops for memory in self.points_to.changed(op)}
        self.outer_loops = self.tree.loops_around(self.tree.region[top])
        self.bases: dict[Value, None] = {}
        """The pointers from outside through which it writes."""
        self.logs: dict[Value, None] = {}
        """The handles of the lists of numbers without a derivative that it changes, such as a history of residuals."""
        self.prints = [op for op in self.ops if self._only_prints(op) and op in self.tree.region]
        self.irreversible = [op for op in self.ops if op not in self.prints and not self._can_undo(op)]
        self.arrays = [base for base in self.bases if not self._may_be_freed(base)]
        """Those of `bases` that are still there afterwards."""

    def type_at(self, pointer: Value) -> Type | None:
        """That of all the entries that it may lead to."""
        types = {op.accessed_type for op in self._accesses if touched(op) & self.points_to(pointer)}
        return types.pop() if len(types) == 1 and not any(type.is_pointer for type in types) else None

    def is_freed(self, pointer: Value, path: list[Op]) -> bool:
        """Whether these operations of an iteration give up its array. The loop may still yield it, for another exit."""

        def is_its_handle(handle: Value) -> bool:
            return self._are_paired(pointer, handle, set())

        owned = max(1, -self._references_gained(self.top.body.ops, is_its_handle))
        return owned + self._references_gained(path, is_its_handle) <= 0

    @cached_property
    def _accesses(self) -> list[Op]:
        return [op for op in self.program.walk() if op.opcode in ("load", "store")]

    @cached_property
    def _used_later(self) -> set[Memory]:
        users = (op for op in self.dependences.after(self.top) if op.opcode in ("load", "store", "call"))
        values = [arg for op in users if not counts_references(op, self.program) for arg in op.args]
        values += [param for loop in self.outer_loops for param in loop.body.params]
        return {memory for value in values for memory in self.points_to(value)}

    def _matters(self, memory: Memory) -> bool:
        """As opposed to work space, whose contents nothing reads afterwards."""
        if memory in self._used_later or memory.origin not in (Origin.HEAP, Origin.STACK):
            return True
        is_local = memory.site in self.tree.region and all(self._is_made_in(memory, loop) for loop in self.outer_loops)
        return memory.origin is Origin.HEAP and not is_local

    def _is_made_in(self, memory: Memory, loop: Op) -> bool:
        return memory.site is not None and self.dependences.tree(loop).contains(loop, memory.site)

    def _only_prints(self, op: Op) -> bool:
        external = self.program.external(op)
        return external is not None and external.replay_policy is ReplayPolicy.SKIPPED

    def _can_undo(self, op: Op) -> bool:
        if op.opcode in ("store", "fill"):
            return not op.modifiers and self._can_restore(op.address)
        if op.opcode != "call":
            return op.opcode in _HARMLESS or op.opcode == "tape.keep"
        external = self.program.external(op)
        is_marker = (op.callee or "").startswith("irad.rule")
        if external is None or not (is_marker or external.replay_policy is ReplayPolicy.RUNS):
            return (op.callee or "").startswith("llvm.stack")
        written = self.points_to.written(op)
        return all(self._can_restore(arg) for arg in op.args if self.points_to(arg) & written)

    def _can_restore(self, address: Value) -> bool:
        """Notes the bases that this takes."""
        memories = [memory for memory in self.points_to(address) if self._matters(memory)]
        older = [memory for memory in memories if memory.site not in self.inside]
        if any(self._may_be_shared(address, memory) for memory in older):
            return False
        if not all(map(self._is_plain, memories)):
            return self._note_log(address)
        bases = [each for each in self._origins(address) if not self.points_to(each).isdisjoint(memories)]
        bases = [each for each in bases if each not in self.inside and self.dependences.is_data(each)]
        if not all(map(self.type_at, bases)) or not {m for base in bases for m in self.points_to(base)} >= {*older}:
            return False
        self.bases.update(dict.fromkeys(bases))
        return True

    def _note_log(self, address: Value) -> bool:
        """False if that is not where it leads."""
        handle, memories = base_of(address), self.points_to(address)
        are_lists = all(each.origin is Origin.HEAP and each.transient for each in memories)
        is_flat = self.points_to.reachable(memories) == memories and self.dependences.useful.isdisjoint(memories)
        allocation = definition(handle, "call")
        is_own = allocation is not None and not (allocation.callee or "").startswith("irad.")  # unlike a typed list
        if not (are_lists and is_flat and is_own) or handle in self.inside or self._may_be_freed(handle):
            return False
        self.logs[handle] = None
        return True

    def _is_plain(self, memory: Memory) -> bool:
        """An array with no gaps, which might be another's."""
        if memory.origin is Origin.ARGUMENT:
            views = [op for op in self.program.root.body.ops if op.opcode == "view"]
            return not memory.mixed and all(rank_of(op) == 0 for op in views if memory in self.points_to(op.base))
        return memory.origin is Origin.STACK or (memory.origin is Origin.HEAP and not memory.mixed)

    def _may_be_shared(self, address: Value, memory: Memory) -> bool:
        """Whether each iteration of an outer loop has its own part of it, which another thread may be writing."""

        def operands(value: Value) -> list[Value]:
            op = definition(value, *PURE, "load")
            return op.args if op else self.dependences.moved_into.get(value, [])

        sources = reverse_postorder([address], operands)
        calls = (definition(each, "call", "pure_call") for each in sources if not each.type.is_pointer)
        if any(op and not (op.callee or "").startswith("llvm.") for op in calls):  # such as the thread's number
            return True
        loops = (op for op in self.program.walk() if op.opcode in LOOPS and op is not self.top)
        return any(
            op.loop_index in sources and op not in self.inside and not self._is_made_in(memory, op) for op in loops
        )

    def _origins(self, pointer: Value) -> list[Value]:
        """Where it enters, or where it is made."""

        def sources(value: Value) -> list[Value]:
            if op := definition(value, "offset", "insertvalue"):
                return op.args if op.opcode == "insertvalue" else [op.base]
            return self.dependences.moved_into.get(value, []) if value in self.inside else []

        return [each for each in reverse_postorder([pointer], sources) if not sources(each)]

    def _may_be_freed(self, base: Value) -> bool:
        def may_be_its_handle(handle: Value) -> bool:
            older = (each for each in self._origins(handle) if each not in self.inside)
            return any(self.points_to(each) & self.points_to(base) for each in older)

        variables = (self._origins(each) for each in self.dependences.carried if each in self.inside)
        if any(base in origins and not self.inside.isdisjoint(origins) for origins in variables):
            return True  # the loop replaces it by a new one
        later = (op for op in self.dependences.after(self.top) if op.opcode != "select")
        if (
            self.top.opcode in LOOPS
            or base in self.tree.region[self.top].yields
            or any(base in op.args for op in later)
        ):
            return False
        return any(self._references_gained(region.ops, may_be_its_handle) < 0 for region in self.top.regions)

    def _references_gained(self, ops: list[Op], is_counted: Callable[[Value], bool]) -> int:
        """On the path that gains the fewest."""
        gained = 0
        for op in ops:
            if op.regions:
                gained += min(self._references_gained(region.ops, is_counted) for region in op.regions)
            elif counts_references(op, self.program) and is_counted(op.arguments[0]):
                gained += 1 if op.callee == self.program.request.runtime.retain else -1
        return gained

    def _are_paired(self, pointer: Value, handle: Value, assumed: set[tuple[Value, Value]]) -> bool:
        """Whether the two have come the same way from one allocation."""
        if op := definition(pointer, "offset", "data"):
            return op.base is handle if op.opcode == "data" else self._are_paired(op.base, handle, assumed)
        if not (isinstance(pointer, Var) and isinstance(handle, Var)) or pointer.op is not handle.op:
            return False
        if (pointer, handle) in assumed:
            return True
        assumed.add((pointer, handle))
        carried = self.dependences.carried
        if pointer in carried and handle in carried:
            pairs = [(carried[pointer][1].following, carried[handle][1].following)]
        else:
            pairs = list(zip(moved_from(pointer), moved_from(handle), strict=True))
        pairs = [pair for pair in pairs if not any(isinstance(each, Const) for each in pair)]
        return bool(pairs) and all(self._are_paired(*pair, assumed) for pair in pairs)
