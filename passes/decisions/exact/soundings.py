"""Examines a special case as the program runs, where its sides call a function that cannot be tried at compile time.

    if p == 0:              if p == 0:
        y = 1                   y = 1
    else:             =>        if p moves with the inputs, and f(t) / t - 1 halves with a small t:
        y = f(p) / p                y = proxy(y, f(p) / p), or a refusal if that has another value
                            else: ...

So the function runs at the point itself only where it tends to the special case, and never at a pole that is guarded.
As with samples, no derivative comes from the values beside the point.
"""

from dataclasses import dataclass

from ...analysis.cfg import reverse_postorder
from ...analysis.effects import touched
from ...calculus.formula import Term, where
from ...ir.builder import Builder
from ...ir.operations import PURE
from ...ir.ops import Cell, Op, Var, definition
from ...ir.rewrite import clone, substitute, uses
from ...ir.types import F64
from ...ir.values import FALSE, Value, const, i64, is_undef
from ..gaps import Noise
from ..refusals import GENERAL_SIDE, SPECIAL_CASE, refuse_if
from ..speculation import Speculation
from ..suspects.dependences import Dependences
from ..suspects.special_cases import SpecialCase
from ..terms import all_of, any_of, get, largest, put, reading, started, stopped
from .movements import Movements
from .short_cuts import can_follow, follow

_STEP = Noise(2.0**-10, 2.0**-7)
_NOTHING = Noise(1e-10, 1e-4)


@dataclass(frozen=True)
class Sounding:
    case: SpecialCase
    pivot: Value
    """The value that is moved, to open the gap."""
    dependences: Dependences

    @classmethod
    def of(cls, case: SpecialCase, dependences: Dependences) -> "Sounding | None":
        """None unless both sides can run again, and hand on only numbers."""
        gap = case.equality.gap
        leaves = gap.magnitude.leaves if gap.magnitude else [gap.left if gap.left in dependences.varied else gap.right]
        tree = dependences.tree(case.branch)
        if len(leaves) != 1 or tree.region.get(leaves[0]) not in _regions_around(case.branch, dependences):
            return None
        is_possible = all(Speculation(side.ops, dependences).is_possible() for side in case.sides)
        if not is_possible or any(dependences.points_to(each) & dependences.useful for each in case.branch.results):
            return None
        return cls(case, _behind(leaves[0], dependences), dependences)

    def write(self, movements: Movements) -> None:
        case, program = self.case, self.dependences.program
        special, _ = case.sides
        self._share_pivot()
        builder = Builder([], case.equality.comparison.location)
        is_lost = started(builder, FALSE)
        with builder.inside(builder.branch(movements.ask(builder, case.equality.comparison.op).value).body):
            put(is_lost, self._is_lost(builder))
        is_left = follow(case, self.dependences, is_lost) if can_follow(case, self.dependences) else is_lost
        special.ops[:0] = builder.ops
        refuse_if(program, get(Builder(special.ops), is_left), SPECIAL_CASE, builder.location)

    def _share_pivot(self) -> None:
        """LLVM loads an entry again after a call, as it does not know what that writes."""
        first, dependences = definition(self.pivot, "load"), self.dependences
        if first is None:
            return
        tree = dependences.tree(first)
        writers = [op for memory in touched(first) for op in dependences.writers[memory]]

        def is_same(load: Op) -> bool:
            loops = tree.loops_around(tree.region[load], tree.region[first])
            end = tree.end[loops[-1] if loops else load]
            is_changed = any(tree.start[first] < tree.start.get(op, -1) < end for op in writers)
            return load.address is first.address and load.result.type is first.result.type and not is_changed

        for side in self.case.sides:
            loads = [op for op in side.walk() if op.opcode == "load" and op in tree.region]
            substitute(side, {op.result: self.pivot for op in loads if is_same(op)})

    def _is_lost(self, builder: Builder) -> Term:
        """Whether the sides differ by a term of an order that counts."""
        start = Term(stopped(builder, self.pivot), builder)
        step = _STEP.of(self.pivot) * largest(abs(start), Term(start.lift(1), builder))
        far, near, scale = (started(builder, const(F64, 0)) for _ in range(3))
        loop = builder.loop(i64(2))
        offset, _ = loop.carry(step.value)
        with builder.inside(loop.body):
            moved = self._moved(builder, (start + Term(offset, builder)).value)
            special, general = (self._outcome(place, dict(moved), builder) for place in range(2))
            put(far, get(builder, near))
            put(near, general - special)
            put(scale, abs(general))
            loop.body.yields.append((Term(offset, builder) * 0.5).value)
        difference = get(builder, far)
        is_there = abs(difference) > _NOTHING.of(self.pivot) * get(builder, scale)
        ratio = where(is_there, difference / get(builder, near), 0)
        is_first_order, is_second_order = (all_of(is_there, abs(ratio / 2**order - 1) < 0.03) for order in (1, 2))
        if not self.dependences.program.request.traceable:
            return is_first_order
        may_be_mixed = difference.equals(0)  # as `f(p) * q` is at q = 0, which a step in p alone cannot show
        return any_of(is_first_order, is_second_order, may_be_mixed)

    def _moved(self, builder: Builder, value: Value) -> dict[Value, Value]:
        """Computes again what the sides take from ahead of the branch, if that depends on the pivot."""

        def operands(each: Value) -> list[Value]:
            return op.args if (op := definition(each, *PURE)) and each is not self.pivot else []

        tree, copies = self.dependences.tree(self.case.branch), {self.pivot: value}
        behind = (each.op for each in reverse_postorder(uses(self.case.branch), operands) if isinstance(each, Var))
        known = (op for op in behind if op in tree.start)  # the others belong to soundings inside the branch
        ahead = {op for op in known if op and op.opcode in PURE and tree.start[op] < tree.start[self.case.branch]}
        for op in sorted(ahead, key=tree.start.__getitem__):
            if op.result.type.is_float and not copies.keys().isdisjoint(op.args):
                builder.ops.append(clone(op, copies))
        return copies

    def _outcome(self, place: int, copies: dict[Value, Value], builder: Builder) -> Term:
        """All that a side yields and stores, in one number."""
        side, dependences = self.case.sides[place], self.dependences
        total = started(builder, const(F64, 0))

        def on_store(store: Op, inner: Builder) -> None:
            if store.value.type.is_float:
                old = inner.load(store.value.type, store.address, alignment=store.alignment, access=store.access)
                put(total, get(inner, total) + (reading(inner, store.value) - reading(inner, old)))

        def on_error(exit: Op, inner: Builder) -> None:
            refuse_if(dependences.program, Term(exit.condition, inner), GENERAL_SIDE, builder.location)

        builder.ops += Speculation(side.ops, dependences).copy(copies, Cell(FALSE), on_store, on_error).ops
        outcome = get(builder, total)
        pairs = zip(self.case.branch.results, side.yields, *(each.yields for each in self.case.sides), strict=True)
        for number, (result, value, *arms) in enumerate(pairs):
            if result.type.is_float and result in dependences.useful and not any(map(is_undef, arms)):
                outcome = outcome + reading(builder, copies.get(value, value)) / (1 + number / 7)
        return outcome


def _regions_around(op: Op, dependences: Dependences) -> list[object]:
    return [dependences.tree(op).root, *(region for _, region in dependences.enclosing(op))]


def _behind(value: Value, dependences: Dependences) -> Value:
    """The first operand that is sure to move it, so that the sides may use either."""
    while op := definition(value, "fadd", "fsub", "fneg", "fmul", "fdiv", "fpext"):
        varied = [arg for arg in op.args if arg in dependences.varied]
        if not varied or (op.opcode == "fmul" and len(varied) == 2):
            break
        value = varied[0]
    return value
