"""Chooses the float32 arrays whose shadows hold float64, at twice the offsets.

A pointer has one shadow, so all the arrays that one access may reach are chosen together. None of their shadows may be
seen by a rule or by the caller. An argument therefore gets one of its own, and a mark that ties it to the caller's:

    x = argument(data, dx)          =>      x = argument(data, wide)
                                            wide_shadow wide, dx, shape of x
"""

from collections import defaultdict
from collections.abc import Iterable

from ...ad.shadows import active_operands, has_memory_adjoint
from ...analysis.cfg import reverse_postorder
from ...analysis.tree import Tree
from ...analysis.views import axes_of, span_of
from ...interface import Effect, Role
from ...ir.builder import Builder
from ...ir.memory import Memory, Origin
from ...ir.ops import Op, definition
from ...ir.types import F32, PTR
from .reads import Reads, offsets


class WideShadows:
    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        self.program = program = reads.program
        self.tree = Tree(program.root.body)
        points_to, activity = reads.points_to, reads.activity
        self.roles = {
            memory: each.role for memory, each in zip(points_to.arguments, program.request.arguments, strict=True)
        }
        self.arguments: dict[Memory, list[Op]] = defaultdict(list)
        self.partners: dict[Memory, set[Memory]] = defaultdict(set)
        self.barred: set[Memory] = set()
        for op in program.walk():
            if op.opcode == "argument":
                self.arguments[points_to.arguments[op.number]].append(op)
            elif op.opcode == "export":
                self.barred |= points_to(op.base)
            elif op.opcode == "store" and op.value.type.is_pointer:
                self.barred |= points_to(op.address)
            elif has_memory_adjoint(op, activity):
                memories = points_to(op.address)
                for memory in memories:
                    self.partners[memory] |= memories
                if op.opcode != "fill" and op.accessed_type is not F32:
                    self.barred |= memories
            for pointer in active_operands(op, program, points_to, activity):
                self.barred |= points_to.reachable(points_to(pointer))

    def add(self, memories: Iterable[Memory]) -> bool:
        """Widens the shadows of those that hold float32, if all of them allow it."""
        singles = [memory for memory in memories if memory in self.reads.singles]
        group = reverse_postorder(singles, self.partners.__getitem__)
        if is_possible := all(map(self._can_widen, group)):
            self.program.wide_shadows.update(group)
        return is_possible

    def provide(self) -> None:
        """Gives the arguments among them their new shadows."""
        for memory, arguments in self.arguments.items():
            for argument in arguments if memory in self.program.wide_shadows else ():
                self._provide(argument, memory)

    def _can_widen(self, memory: Memory) -> bool:
        if memory in self.barred or memory.punned:
            return False
        allocator = self.program.external(memory.site) if memory.origin is Origin.HEAP else None
        if allocator and allocator.effect is Effect.ALLOCATES_RAW:  # as for the copy that a slice assignment may make
            return True
        if memory.mixed or memory.transient:
            return False
        if memory.origin is not Origin.ARGUMENT:
            return memory.origin in (Origin.HEAP, Origin.STACK)
        is_seeded_later = self.program.request.split and self.roles[memory] is not Role.CONSTANT
        arguments = self.arguments[memory]
        given = [each for each in arguments if not definition(offsets(each.shadow)[0], "shadow.scratch")]
        may_share_shadow = len(given) > 1  # as one array under two names does
        return not (is_seeded_later or may_share_shadow) and all(map(self._view_of, arguments))

    def _view_of(self, argument: Op) -> Op | None:
        """Its description, if that is its first use."""
        ops = self.tree.region[argument].ops
        for op in ops[ops.index(argument) + 1 :]:
            if op.regions or argument.result in op.args:
                return op if op in self.reads.views[argument.result] else None
        return None

    def _provide(self, argument: Op, memory: Memory) -> None:
        view = self._view_of(argument)
        assert view is not None
        builder, scale = Builder([], argument.location), 2 * self.program.request.lanes
        ahead, size = span_of(view, builder)
        wide = builder.offset(builder.value("shadow.scratch", [builder.mul(size, scale)], PTR), ahead, scale)
        if self.roles[memory] is not Role.CONSTANT:
            shape, strides = axes_of(view)
            args = [wide, argument.shadow, view.size, *shape, *strides]
            builder.op(
                "wide_shadow", args, memories=frozenset({memory}), is_seeded=self.roles[memory] is Role.DUPLICATED
            )
        argument.args = [argument.base, wide]
        ops = self.tree.region[argument].ops
        ops.remove(argument)
        ops[ops.index(view) : ops.index(view)] = [*builder.ops, argument]
