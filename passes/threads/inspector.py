"""Writes the function that finds the footprints of a block of iterations, without running them.

It is the kernel, less all that no address depends on. An address that is linear in a loop's index lies between its
values in the first and last iterations, so most loops drop out. Looking at an address outside its branch can only
widen a footprint, which may cost a thread but never hides a race.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from ..analysis.polynomials import Polynomials
from ..analysis.tree import Tree
from ..analysis.views import is_overrun
from ..ir.builder import Builder
from ..ir.memory import Access, Memory
from ..ir.operations import INT_DIVISIONS, PURE
from ..ir.ops import Cell, Op, Var, definition
from ..ir.rewrite import Rewriter
from ..ir.types import I32, I64
from ..ir.values import Value, const, i64, integer_of
from ..scalar.dead_code import has_effect, remove_dead_code
from ..scalar.promote import promote
from ..scalar.simplify import may_run_early, simplify
from .footprints import WRITES, Footprint, may_share
from .job import FootprintField, Usage, footprint_word, write
from .kernel import Kernel

_NONLINEAR = 2
_LONGEST_ITEM = 16
_MAY_TRAP = frozenset({"load", "data", "while", "pure_call", *INT_DIVISIONS})


def write_inspector(kernel: Kernel, footprints: list[Footprint], written_by_calls: frozenset[Memory]) -> Kernel | None:
    """None if an address depends on what the loop writes, or on arithmetic that may round in two ways."""
    inspector = _Inspector(kernel, footprints, written_by_calls).run(keeps_checks=False)
    may_trap = inspector and any(op.opcode in _MAY_TRAP for op in inspector.loop.body.walk())
    if may_trap and inspector and inspector.loop in inspector.body.ops:
        checked = partial(_Inspector, kernel, footprints, written_by_calls)
        return checked().run(keeps_checks=True) or checked().run(keeps_checks=True, keeps_overruns=False)
    return inspector


class _Range:
    def __init__(self) -> None:
        self.low, self.high = Cell(i64(2**63 - 1)), Cell(i64(0))

    def include(self, builder: Builder, numbers: list[Value]) -> None:
        for cell, predicate in ((self.low, "slt"), (self.high, "sgt")):
            own = reduce(partial(_extreme, predicate, builder), numbers)
            builder.set(cell, _extreme(predicate, builder, own, builder.get(cell)))


class _Inspector:
    def __init__(self, kernel: Kernel, footprints: list[Footprint], written_by_calls: frozenset[Memory]) -> None:
        self.written_by_calls = [Access(written_by_calls)] if written_by_calls else []
        self.kernel, twins = kernel.copy()
        self.footprints = [Footprint(each.use, [twins[op] for op in each.accesses]) for each in footprints]
        self.inside = self.kernel.loop.body.walk()
        self.tree = Tree(self.kernel.body)
        self.polynomials = Polynomials()
        self.rewriter = Rewriter(self.kernel.body)
        self.degrees: dict[tuple[Value, Op], int] = {}
        self.moved: dict[tuple[Value, Op, Value | None], Value] = {}
        self.last_indices: dict[Op, Value] = {}

    def run(self, keeps_checks: bool, keeps_overruns: bool = True) -> Kernel | None:
        body = self.kernel.body
        with self.rewriter:
            for number, footprint in enumerate(self.footprints):
                self._measure(footprint, number, Builder(body.ops))
            unknown = self._strip(keeps_checks, keeps_overruns)
        promote(body)
        remove_dead_code(body)
        if not unknown.isdisjoint(body.walk()):
            return None
        for op in body.walk():
            if op.opcode in PURE:  # they now also run where their promises do not hold
                if op.opcode == "or" and "disjoint" in op.flags:
                    op.become("add", op.args)
                op.flags = ""
        simplify(body)
        return self.kernel

    def _strip(self, keeps_checks: bool, keeps_overruns: bool) -> set[Op]:
        """Takes out all effects, and returns the operations whose results are unknown without them."""
        writes = [op.access for op in self.inside if op.opcode in (*WRITES, "tape.store")] + self.written_by_calls
        loads = [op for op in self.inside if op.opcode in ("load", "tape.load")]
        unknown = {op for op in loads if any(may_share(op.access, write) for write in writes)}
        unknown |= {op for op in self.inside if op.flags and op.results and op.result.type.holds_floats}
        unknown |= {op for op in self.inside if op.flags and op.opcode == "fcmp"}
        checks = [op for op in self.inside if op.opcode == "exit" and keeps_checks and not _tests_allocation(op)]
        checks = [op for op in checks if keeps_overruns or not is_overrun(op)]
        for op in checks:
            builder = self.rewriter.before(op)
            builder.op("check", [builder.select(op.condition, const(I32, 1), const(I32, 0))])
        for op in self.inside:
            if has_effect(op) or op.opcode == "shadow.scratch":
                unknown.add(op)
                if op.results:
                    op.become("opaque", op.args)  # which goes if nothing needs it
                else:
                    self.rewriter.erase(op)
        return unknown

    def _measure(self, footprint: Footprint, number: int, end: Builder) -> None:
        hull, window, periods = _Range(), _Range(), _Range()
        bits = Cell(i64(0))
        for access in footprint.accesses:
            address = access.address
            size = access.size if access.opcode == "fill" else i64(access.accessed_type.size)
            beyond = self._placed(access, self.rewriter.before(access).value("offset", [address, size], stride=1))
            loops = self._sample(access, [address, beyond], self._ends)[2]
            repeating = self._repeating_loop(address, loops) if access.opcode != "fill" else None
            for extent, fixed in ((hull, None), (window, repeating)):
                builder, points, _ = self._sample(access, [address, beyond], partial(self._ends, fixed=fixed))
                extent.include(builder, points)
            if repeating:
                builder, first, _ = self._sample(access, [address], partial(self._ends, fixed=repeating))
                _, second, _ = self._sample(access, [address], partial(self._ends, fixed=repeating, index=1))
                steps = [builder.sub(*pair) for pair in zip(first, second, strict=True)]
                lengths = [_extreme("sgt", builder, step, builder.sub(i64(0), step)) for step in steps]
                # Between equal and opposite steps lie shorter ones. A zero beside the lengths rules out a period.
                lengths += [builder.select(builder.compare("eq", s, steps[0]), lengths[0], i64(0)) for s in steps[1:]]
                periods.include(builder, lengths)
            if Usage.ADDS in footprint.use:
                builder, points, _ = self._sample(access, [address], lambda _: (i64(0), i64(1)))
                for point in points:
                    builder.set(bits, builder.value("or", [builder.get(bits), point]))
        # Buffers are added to memory float by float, so all addresses must lie on one grid.
        stray = end.value("and", [end.get(bits), i64(3 if Usage.SINGLE in footprint.use else 7)])
        use = end.select(end.compare("eq", stray, 0), i64(footprint.use), i64(footprint.use | Usage.PINNED))
        write(end, use, self.kernel.slot, footprint_word(number, FootprintField.USE))
        for field, extent in (
            (FootprintField.LOW, hull),
            (FootprintField.WINDOW_LOW, window),
            (FootprintField.LEAST_PERIOD, periods),
        ):
            write(end, end.get(extent.low), self.kernel.slot, footprint_word(number, field))
            write(end, end.get(extent.high), self.kernel.slot, footprint_word(number, field + 1))

    def _repeating_loop(self, address: Value, loops: list[Op]) -> Op | None:
        """The inner loop in which an address may go down a column, if any."""
        inner = [loop for loop in loops if loop is not self.kernel.loop]
        if not inner:
            return None
        parts = self.polynomials(address).linear_in(inner[-1].loop_index)
        step = parts[1].number if parts else None
        return None if step and abs(step) <= _LONGEST_ITEM else inner[-1]

    def _ends(self, loop: Op, fixed: Op | None = None, index: int = 0) -> Sequence[Value]:
        if loop is fixed:
            return (i64(index),)
        if loop not in self.last_indices:
            self.last_indices[loop] = self._placed(loop, self.rewriter.before(loop).sub(loop.count, 1))
        return i64(0), self.last_indices[loop]

    def _sample(
        self, access: Op, points: list[Value], indices: Callable[[Op], Sequence[Value]]
    ) -> tuple[Builder, list[Value], list[Op]]:
        """Takes addresses out of as many loops as they are linear in, at those indices of each.

        Gives a builder for the place reached, the addresses as integers there, and the loops that they move in.
        """
        anchor, chosen = access, points
        is_guarded = False
        loops: list[Op] = []
        for outer in self.tree.enclosing(self.tree.region[access]):
            degree = max(self._degree(point, outer) for point in points)
            # What only certain iterations do, such as the first, must not count for all blocks.
            if degree >= _NONLINEAR or (outer is self.kernel.loop and is_guarded and not degree):
                break
            if degree:
                loops.append(outer)
            points = [self._move(p, outer, index) for p in points for index in (indices(outer) if degree else [None])]
            if outer.opcode == "if" and self._needs_only_indices(outer.condition):
                is_guarded = True
            else:
                anchor, chosen = outer, points
        builder = self.rewriter.before(anchor)
        return builder, [builder.value("ptrtoint", [point], I64) for point in chosen], loops

    def _needs_only_indices(self, value: Value) -> bool:
        pending, seen = [value], set()
        while pending:
            value = pending.pop()
            if value not in seen and self._is_inside(value, self.kernel.loop) and isinstance(value, Var) and value.op:
                if value.op.opcode not in PURE or value.type.holds_floats:
                    return False
                seen.add(value)
                pending += value.op.args
        return True

    def _is_inside(self, value: Value, outer: Op) -> bool:
        return value in self.tree.region and outer in self.tree.enclosing(self.tree.region[value])

    def _placed(self, anchor: Op, value: Value) -> Value:
        """Notes a new value that is computed just before `anchor`."""
        if isinstance(value, Var):
            self.tree.region.setdefault(value, self.tree.region[anchor])
        return value

    def _degree(self, value: Value, outer: Op) -> int:
        """In the index of `outer`. Whatever cannot be computed ahead of it counts as nonlinear."""
        if (value, outer) not in self.degrees:
            self.degrees[value, outer] = self._derive_degree(value, outer) if self._is_inside(value, outer) else 0
        return self.degrees[value, outer]

    def _derive_degree(self, value: Value, outer: Op) -> int:
        if outer.opcode == "for" and value is outer.loop_index:
            return 1
        op = definition(value, *PURE)
        if op is None or not may_run_early(op) or value.type.holds_floats:
            return _NONLINEAR
        degrees = [self._degree(arg, outer) for arg in op.args]
        is_sum = op.opcode in ("add", "sub", "offset", "freeze") or (op.opcode == "or" and "disjoint" in op.flags)
        is_complement = op.opcode == "xor" and integer_of(op.right) == -1
        is_fixed_shift = op.opcode == "shl" and not self._degree(op.right, outer)
        is_fixed_choice = op.opcode == "select" and not self._degree(op.condition, outer)
        keeps_degree = is_sum or is_complement or is_fixed_shift or is_fixed_choice
        if not any(degrees) or (keeps_degree and value.type.bits == 64):
            return max(degrees)
        return sum(degrees) if op.opcode == "mul" and value.type is I64 else _NONLINEAR

    def _move(self, value: Value, outer: Op, index: Value | None) -> Value:
        """The same value ahead of `outer`, in the iteration with that index."""
        if not self._is_inside(value, outer):
            return value
        if not isinstance(value, Var) or value.op is None:
            assert index is not None
            return index
        if (value, outer, index) not in self.moved:
            copy = value.op.copy([self._move(arg, outer, index) for arg in value.op.args])
            self.rewriter.before(outer).ops.append(copy)
            self.moved[value, outer, index] = self._placed(outer, copy.result)
        return self.moved[value, outer, index]


def _extreme(predicate: str, builder: Builder, left: Value, right: Value) -> Value:
    return builder.select(builder.compare(predicate, left, right), left, right)


def _tests_allocation(exit: Op) -> bool:
    test = definition(exit.condition, "icmp")
    return test is not None and test.left.type.is_pointer and definition(test.left, "call") is not None
