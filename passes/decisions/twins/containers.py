"""What twins have to know of typed lists and dicts, whose items foreign code moves."""

from collections.abc import Hashable

from ...analysis.cfg import reverse_postorder
from ...analysis.effects import touched
from ...ir.memory import Memory, Origin
from ...ir.ops import Op, Var, definition
from ...ir.values import Const, Value
from ..suspects.dependences import Dependences

ADOPT = "irad.adopt"


class Containers:
    def __init__(self, dependences: Dependences) -> None:
        program = dependences.program
        self.dependences = dependences
        self.points_to = dependences.points_to
        self.ops = program.walk()
        reached = self.points_to.reachable(each for each in self.points_to.arguments if each.mixed)
        self.held = {memory for memory in reached if memory.origin is Origin.ARGUMENT}
        """The containers among the arguments, and the arguments in them."""
        calls = {op: each for op in self.ops if (each := program.external(op)) and op.arguments}
        self.item_calls = {op: each for op, each in calls.items() if each.keeps_items}
        self.repeated = {op for op in self.item_calls if self.held.isdisjoint(self.points_to(op.arguments[0]))}
        """Those that a twin gets too."""
        self.lent = {memory for op, each in calls.items() if each.lends_items for memory in self.points_to.exposed(op)}
        self.adopted = {op.arguments[1]: op.result for op in self.ops if op.callee == ADOPT}
        """The address of each typed list or dict, and the handle by which the passes know it."""
        self.looked_up = self._looked_up()
        self.literals = self._literals()

    def memories_at(self, pointer: Value) -> frozenset[Memory]:
        return self.looked_up.get(pointer) or self.points_to(self.adopted.get(pointer, pointer))

    def items_of(self, call: Op) -> list[Value]:
        return [arg for position, arg in enumerate(call.arguments) if position not in self.item_calls[call].keys]

    def is_block(self, pointer: Value) -> bool:
        """Whether it leads only to arguments' containers, or what they hold. Their twins are plain blocks."""
        memories = self.points_to(pointer)
        return bool(memories) and memories <= self.held

    def is_foreign_data(self, op: Op) -> bool:
        return op.opcode == "data" and len(op.args) > 1 and not self.is_block(op.base)

    def way_to_items(self, data: Op) -> tuple[list[Value], list[Value]]:
        """The pointers that lead from a typed list or dict to its items, and the handles that they start at."""

        def is_handle(pointer: Value) -> bool:
            return bool(self.memories_at(pointer)) and definition(pointer, "offset") is None

        def sources(pointer: Value) -> list[Value]:
            op = pointer.op if isinstance(pointer, Var) else None
            if is_handle(pointer):
                return []
            if op and (op in self.repeated or op.opcode in ("opaque", "load", "offset")):
                return op.arguments[:1] if op in self.repeated else op.args[:1]
            return [each for each in self.dependences.moved_into.get(pointer, []) if not isinstance(each, Const)]

        way = reverse_postorder(data.args[1:], sources)
        return [each for each in way if sources(each)], [each for each in way if not sources(each)]

    def _looked_up(self) -> dict[Value, frozenset[Memory]]:
        """The pointers that a dict copies to the stack, where their references are counted, and where they may lead."""
        items: dict[Memory, frozenset[Memory]] = {}
        for op in (op for op in self.repeated if self.item_calls[op].keys):
            dicts = self.points_to(op.arguments[0])
            for slot in self.points_to.written(op) - dicts:
                items[slot] = items.get(slot, frozenset()) | self.points_to.reachable(dicts) - dicts
        loads = (op for op in self.ops if op.opcode == "load" and op.result.type.is_pointer)
        found: dict[Value, frozenset[Memory]] = {op.result: items[m] for op in loads for m in touched(op) if m in items}
        for pointer in [*found]:
            copies = reverse_postorder(
                list[Hashable]([pointer]), lambda each: self.dependences.flows.forward.get(each, [])
            )
            found.update({each: found[pointer] | self.points_to(each) for each in copies if isinstance(each, Var)})
        return found

    def _literals(self) -> dict[Value, frozenset[Memory]]:
        """The strings in dicts, which the analysis cannot tell from the arrays there. Each is its own twin."""
        noted = {m for op in self.ops if op.opcode == "store" and op.is_noted for m in self.points_to(op.value)}
        kept = {memory for memory in noted if memory.origin is Origin.CONSTANT}
        operands = (each for op in self.ops for part in (op.args, *(r.yields for r in op.regions)) for each in part)
        constants = {each for each in operands if isinstance(each, Const)} if kept else ()
        return {each: memories for each in constants if (memories := self.points_to(each) & kept)}
