"""Runs a copy of some code where the program itself would not, for the sake of its derivative alone.

The copy changes no value and raises nothing. It reads NaN outside an array, and gives up a loop that does not end. Its
results are garbage then, so whoever uses them first checks that they agree with the program's own.
"""

import math
from collections.abc import Callable, Sequence

from ..analysis.effects import counts_references, touched
from ..analysis.overwrites import base_of
from ..analysis.views import span_of
from ..calculus.formula import Term
from ..interface import Effect, ReplayPolicy
from ..ir.builder import Builder
from ..ir.memory import Memory, Origin
from ..ir.operations import INT_DIVISIONS, LOOPS, MARKERS, PURE
from ..ir.ops import Cell, Declaration, Op, Region, definition
from ..ir.rewrite import Rewriter, clone
from ..ir.types import I64
from ..ir.values import FALSE, TRUE, Value, const, i64, zero
from ..program import Program
from .suspects.dependences import Dependences, defined_by
from .terms import all_of, negation, raise_flag, started, truth

_MOST_ITERATIONS = 100_000
_MOST_OPERATIONS = 5_000
_OPEN_TAPE, _GROW_TAPE, _CLOSE_TAPE = "irad_tape_open", "irad_tape_grow", "irad_tape_close"
_HARMLESS = PURE | LOOPS | MARKERS - {"argument"} | {"if", "exit", "data", "view", "reach"}

Edit = Callable[[Op, Builder], None]


class Speculation:
    """Of `ops`, which follow each other."""

    def __init__(self, ops: Sequence[Op], dependences: Dependences, may_outgrow: bool = False) -> None:
        """`may_outgrow` says that the copy may need more of its own arrays than it has allocated."""
        self.ops = ops
        self.may_outgrow = may_outgrow
        self.dependences = dependences
        self.program = dependences.program
        self.inside = Region(ops=[*ops]).walk()
        self.views = {op.base: op for op in self.program.root.body.ops if op.opcode == "view"}
        calls = [op for op in self.inside if op.opcode == "call" and not counts_references(op, self.program)]
        self.sums = [op for op in calls if is_sum(op, self.program) and op.result not in dependences.useful]
        self.calls = [op for op in calls if op not in self.sums]
        made = {memory for op in self.calls for result in op.results for memory in dependences.points_to(result)}
        filled = {memory for op in self.calls for memory in dependences.points_to.changed(op)}
        self.own = {memory for memory in made if memory.site in self.calls}
        """The memory that it makes, and the slots through which its calls take and return numbers."""
        self.own |= {memory for op in self.inside for memory in touched(op) & dependences.argument_slots}
        self.own |= {memory for memory in filled if memory.origin is Origin.STACK}
        self.grown_tapes = {op.arguments[0] for op in calls if op.callee == _GROW_TAPE}
        self.stores = [op for op in self.inside if op.opcode in ("store", "fill") and not self._is_own(op)]
        self.written = frozenset[Memory]().union(
            *map(touched, self.stores), *map(dependences.points_to.changed, self.sums)
        )
        self.read = frozenset[Memory]().union(*(touched(op) for op in self.inside if op.opcode == "load"))

    def _is_own(self, access: Op) -> bool:
        return touched(access) <= self.own if touched(access) else self._is_tape(base_of(access.address))

    def _is_tape(self, pointer: Value) -> bool:
        """That of an inner derivative. The copy has to advance its cursor, or their frames would overlap."""
        maker = definition(pointer, "call")
        return pointer in self.grown_tapes or (maker is not None and maker.callee == _OPEN_TAPE)

    def is_possible(self) -> bool:
        """Provided that its `stores` are dealt with."""
        return len(self.inside) <= _MOST_OPERATIONS and all(map(self._allows, self.inside))

    def works_on_numbers(self) -> bool:
        return not self.calls and self.hands_on_numbers()

    def hands_on_numbers(self) -> bool:
        """Whether nothing that has a derivative passes through memory that it writes, other than its own."""
        results = (result for op in self.ops for result in op.results)
        keeps_arrays = any(self.dependences.points_to(result) & self.own for result in results)
        return self.is_possible() and not keeps_arrays and not self.passes_on_memory()

    def passes_on_memory(self) -> bool:
        """Whether it writes memory other than its own that has a derivative, or that it reads again."""
        dependences = self.dependences
        matters = any(memory in dependences.varied and memory in dependences.useful for memory in self.written)
        return matters or not self.written.isdisjoint(self.read)

    def _allows(self, op: Op) -> bool:
        if op.opcode == "load":
            return op.is_plain and (self._has_extent(op) or not self._relies_on_exits(op))
        if op.opcode in ("store", "fill"):
            return op.opcode == "fill" or op.is_plain or (op.is_noted and self._is_own(op))
        if counts_references(op, self.program):
            return not self.calls or not self._may_be_either(op.arguments[0])
        if op.callee == _CLOSE_TAPE:
            return not self._may_be_either(op.arguments[0])
        if op in self.sums:
            return True
        if op.opcode != "call":
            return op.opcode in _HARMLESS or (op.opcode in ("snapshot", "tape.keep") and bool(self.calls))
        if (op.callee or "").startswith("llvm.stack"):  # the copy may restore the stack that it has saved itself
            return all(definition(saved, "call") in self.calls for saved in op.arguments)
        external = self.program.external(op)
        if external is None or not self.program.request.runtime.allocator:
            return False
        if (adopted := adopted_by(op)) and adopted not in defined_by(self.inside):
            return False
        is_rule = (op.callee or "").startswith("irad.rule")  # that of another derivative is inert to this one
        is_repeatable = is_rule or external.replay_policy is ReplayPolicy.RUNS
        is_unshaped = external.effect in (Effect.ALLOCATES_RESIZABLE, Effect.ALLOCATES_RAW) and not self.may_outgrow
        points_to = self.dependences.points_to
        frees = external.effect is Effect.INERT and op.callee in self.program.request.runtime.bookkeeping
        changed = points_to.changed(op).union(*map(points_to, op.arguments if frees else ()))
        is_private = external.effect is Effect.PRIVATE_STATE
        return is_repeatable and not (is_private or is_unshaped) and changed <= self.own

    def _may_be_either(self, handle: Value) -> bool:
        """Whether a branch or a loop inside gives a handle, which may then be its own or an older one."""
        return handle in defined_by(self.inside) and not definition(handle, "call", "load", "opaque")

    def _has_extent(self, access: Op) -> bool:
        return self._extent(Builder([]), access.address) is not None

    def _relies_on_exits(self, load: Op) -> bool:
        """Whether a test that raises may be what makes its address valid."""
        if any(memory.origin in (Origin.STACK, Origin.CONSTANT) for memory in touched(load)) or self.calls:
            return False
        return any(op.opcode == "exit" and not _tests_floats(op.condition) for op in self.inside)

    def _extent(self, builder: Builder, address: Value) -> tuple[Value, Value] | None:
        """Where the array around `address` starts, and its bytes."""
        while step := definition(address, "offset"):
            address = step.base
        if address in self.views:
            ahead, size = span_of(self.views[address], builder)
            return builder.offset(address, builder.sub(i64(0), ahead)), size
        if marker := definition(address, "constant"):
            return builder.offset(address, marker.low), marker.size
        allocation = definition(data.base, "call") if (data := definition(address, "data")) else None
        if allocation and allocation.callee in self.program.request.runtime.plain_allocators:
            return address, allocation.arguments[0]
        return None

    def copy(
        self, copies: dict[Value, Value], abandoned: Cell, on_store: Edit | None = None, on_error: Edit | None = None
    ) -> Region:
        """Its loops end once `abandoned` is set. Stores and sums are left out, or replaced by `on_store`.

        Code with calls cannot go on after an error, such as a failed allocation, and is left to `on_error` there.
        """
        region = Region(ops=[clone(op, copies) for op in self.ops])
        results = [result for op in self.ops for result in op.results]
        region.yields = [copies[result] for result in results]  # so that they follow a load into its guard
        own_values = defined_by(region.walk())
        with Rewriter(region) as rewriter:
            for op in region.walk():
                if op.opcode == "exit":
                    rewriter.erase(op)
                    if self.calls and on_error and not _tests_floats(op.condition):
                        on_error(op, rewriter.before(op))
                elif counts_references(op, self.program):
                    if not (self.calls and op.arguments[0] in own_values):
                        rewriter.erase(op)
                elif op.callee == _CLOSE_TAPE and op.arguments[0] not in own_values:
                    rewriter.erase(op)
                elif op.opcode in ("store", "fill") and not self._is_own(op):
                    rewriter.erase(op)
                    if on_store and op.opcode == "store":
                        self._within_bounds(op, rewriter.before(op), on_store)
                elif is_sum(op, self.program):
                    rewriter.erase(op)
                    if on_store:
                        on_store(op, rewriter.before(op))
                elif op.opcode == "store" and self.may_outgrow and on_error and self._has_extent(op):
                    builder = rewriter.before(op)
                    on_error(Op("exit", [builder.negate(self._is_inside(builder, op))]), builder)
                else:
                    self._make_safe(op, rewriter, abandoned)
        copies.update(zip(results, region.yields, strict=True))
        region.yields = []
        return region

    def _make_safe(self, op: Op, rewriter: Rewriter, abandoned: Cell) -> None:
        if op.opcode == "load" and not op.result.type.is_pointer and (self.may_outgrow or not self._is_own(op)):
            self._guard_load(op, rewriter)
        elif op.opcode in INT_DIVISIONS:
            builder = rewriter.before(op)
            op.right = builder.select(builder.compare("eq", op.right, 0), const(op.right.type, 1), op.right)
        elif op.opcode in ("fptosi", "fptoui"):  # of a NaN
            builder = rewriter.before(op)
            rewriter.replace(op, builder.value("freeze", [builder.value(op.opcode, op.args, op.result.type)]))
        elif op.opcode == "while":
            end = Builder(op.body.ops, op.location)
            goes_on = truth(end, end.value("freeze", [op.body.yields[0]]))
            is_long = all_of(goes_on, truth(end, end.compare("sge", op.loop_index, _MOST_ITERATIONS)))
            gives_up = raise_flag(abandoned, is_long)
            op.body.yields[0] = all_of(goes_on, negation(gives_up)).value

    def _is_inside(self, builder: Builder, access: Op) -> Value:
        if (extent := self._extent(builder, access.address)) is None:
            return TRUE  # it is left to the checks of bounds
        start, size = extent
        address, first = (builder.value("ptrtoint", [each], I64) for each in (access.address, start))
        return builder.compare("ult", builder.sub(address, first), size)

    def _guard_load(self, load: Op, rewriter: Rewriter) -> None:
        builder = rewriter.before(load)
        type = load.result.type
        branch = builder.branch(self._is_inside(builder, load))
        branch.body.ops.append(guarded := load.copy(load.args))
        branch.body.yields = [guarded.result]
        branch.regions[1].yields = [const(type, math.nan) if type.is_float else zero(type)]
        rewriter.replace(load, branch.add_result(type))

    def _within_bounds(self, store: Op, builder: Builder, edit: Edit) -> None:
        with builder.inside(builder.branch(self._is_inside(builder, store)).body):
            edit(store, builder)


def is_sum(op: Op, program: Program) -> bool:
    external = program.external(op)
    return external is not None and external.is_sum


def adopted_by(op: Op) -> Value | None:
    """The object that other code has made, such as a typed list, if this call only takes it for new memory."""
    return op.arguments[-1] if op.callee == "irad.adopt" else None


def keep_alive(region: Region, ahead: Builder, behind: Builder, program: Program) -> None:
    """Holds the older arrays and tapes that the region lets go of, for a copy that runs after it."""
    runtime, inside = program.request.runtime, region.walk()
    own = defined_by(inside)
    for handle in dict.fromkeys(op.arguments[0] for op in inside if op.callee == runtime.release):
        if handle not in own:
            program.module.declarations.setdefault(runtime.retain, Declaration(f"declare void @{runtime.retain}(ptr)"))
            ahead.call(runtime.retain, [handle])
            behind.call(runtime.release, [handle])
    with Rewriter(region) as rewriter:
        for close in (op for op in inside if op.callee == _CLOSE_TAPE and op.arguments[0] not in own):
            is_due = started(ahead, FALSE)
            rewriter.before(close).set(is_due, TRUE)
            rewriter.erase(close)
            with behind.inside(behind.branch(behind.get(is_due)).body):
                behind.call(_CLOSE_TAPE, close.arguments)


def _tests_floats(condition: Value) -> bool:
    if logic := definition(condition, "or", "and", "xor", "select"):
        return all(arg in (TRUE, FALSE) or _tests_floats(arg) for arg in logic.args)
    return definition(condition, "fcmp") is not None


def agrees(value: Term, other: Term, share: float, slack: Term | float = 0.0) -> Term:
    """False if either is NaN or infinite."""
    return abs(value - other).compare("ole", share * abs(value) + slack)
