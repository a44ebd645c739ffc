"""Backward slices: all that one thread needs to compute again what another would have written."""

from collections.abc import Callable, Container, Iterable, Mapping

from ...analysis.plan import recomputation_cost
from ...analysis.polynomials import Polynomial
from ...analysis.tree import Tree
from ...ir.builder import Builder
from ...ir.operations import LOOPS, MARKERS, PURE
from ...ir.ops import Op, Region, Var
from ...ir.types import I64
from ...ir.values import Value
from ..emit import REGISTER, calls, register
from .coordinates import Register, read_register

Slice = set[Op | Value]
_BUDGET = 3000
"""For all that a thread computes again, in the units of the tape's plan. Beyond it, atomics are the lesser cost."""


class Slicer:
    def __init__(
        self, tree: Tree, can_reload: Callable[[Op], bool], mirrors: Mapping[Region, Region] | None = None
    ) -> None:
        """With `mirrors`, the reverse sweep may use the values of the forward sweep as if they were in scope."""
        self.tree, self.can_reload = tree, can_reload
        self.originals = {
            mirror: region for region, mirror in (mirrors or {}).items() if {region, mirror} <= tree.owner.keys()
        }

    def slice(self, writes: list[Op], ends: Container[Value] = (), limit: Region | None = None) -> Slice | None:
        """Behind the values that they write, with the branches and counted loops around them as far as `limit`.

        None if that takes what cannot be computed again, such as the result of a loop.
        """
        tree = self.tree
        around = {outer for write in writes for outer in tree.enclosing(tree.region[write], limit)}
        if any(op.opcode == "while" for op in around):
            return None
        found: Slice = {*writes, *around}
        pending = [(write.value, tree.region[write]) for write in writes]
        pending += [(op.count if op.opcode == "for" else op.condition, tree.region[op]) for op in around]
        while pending:
            value, user = pending.pop()
            if not isinstance(value, Var):
                continue
            if not self._is_visible(value, user):
                return None
            if value in found or value in ends:
                continue
            found.add(value)
            region, op = tree.region[value], value.op
            if op is None and (region is tree.root or value is region.params[0]):
                continue
            if op is None or not self._can_repeat(op):
                return None
            found.add(op)
            pending += [(arg, region) for arg in op.args]
            pending += [(arm.yields[op.results.index(value)], arm) for arm in op.regions]
        return found

    def _is_visible(self, value: Var, user: Region) -> bool:
        tree = self.tree
        scopes = [user, *(tree.region[op] for op in tree.enclosing(user))]
        return any(tree.region[value] in (scope, self.originals.get(scope)) for scope in scopes)

    def _can_repeat(self, op: Op) -> bool:
        if op.opcode == "load":
            return op.access is not None and op.is_plain and self.can_reload(op)
        if op.opcode == "pure_call":
            return calls(op, "llvm.", "__nv_") and not calls(op, REGISTER + "lane")
        return op.opcode in PURE or op.opcode in MARKERS or op.opcode in ("if", "input")

    def loop_index(self, loop: Op) -> Value:
        """For a mirror, that of the loop which it reverses."""
        return self.originals.get(loop.body, loop.body).params[0]


def are_cheap(slices: Iterable[Slice]) -> bool:
    return sum(recomputation_cost(op) for each in slices for op in each if isinstance(op, Op)) <= _BUDGET


class Copier:
    """Writes a slice for another thread. A subclass says what becomes of its writes."""

    def __init__(self, slicer: Slicer, builder: Builder, wanted: Slice, known: Mapping[Value, Value]) -> None:
        """`known` has the registers that are not this thread's own, and may have other values of the slice.

        A loop whose index it has runs just that iteration.
        """
        self.slicer, self.builder, self.wanted = slicer, builder, wanted
        self.copies = dict(known)

    def write(self, op: Op, value: Value) -> None:
        raise NotImplementedError

    def load(self, copy: Op) -> Value:
        self.builder.ops.append(copy)
        return copy.result

    def copy(self, ops: Iterable[Op]) -> None:
        for op in filter(self.wanted.__contains__, ops):
            self.builder.location = op.location
            if op.opcode in ("store", "accumulate"):
                self.write(op, self._copy_of(op.value))
            elif op.opcode == "if":
                self._branch(op)
            elif op.opcode in LOOPS:
                self._loop(op)
            else:
                self.copies[op.result] = self._value(op)

    def _copy_of(self, value: Value) -> Value:
        return self.copies.get(value, value)

    def _region(self, region: Region) -> None:
        if original := self.slicer.originals.get(region):
            self.copy(original.ops)
        self.copy(region.ops)

    def _branch(self, op: Op) -> None:
        places = [place for place, result in enumerate(op.results) if result in self.wanted]
        branch = self.builder.branch(self._copy_of(op.condition))
        for arm, twin in zip(op.regions, branch.regions, strict=True):
            with self.builder.inside(twin):
                self._region(arm)
            twin.yields = [self._copy_of(arm.yields[place]) for place in places]
        self.copies |= {op.results[place]: branch.add_result(op.results[place].type) for place in places}

    def _loop(self, op: Op) -> None:
        index = self.slicer.loop_index(op)
        if index in self.copies:
            self._region(op.body)
            return
        twin = self.builder.loop(self._copy_of(op.count))
        self.copies[index] = twin.loop_index
        with self.builder.inside(twin.body):
            self._region(op.body)

    def _value(self, op: Op) -> Value:
        if (read := read_register(op)) and read in self.copies:
            return self.builder.resize(self.copies[read], op.result.type)
        copy = op.copy(map(self._copy_of, op.args))
        if op.opcode == "load":
            return self.load(copy)
        self.builder.ops.append(copy)
        return copy.result


def build(builder: Builder, number: Polynomial, known: Mapping[Value, Value] | None = None) -> Value:
    """Emits a polynomial wherever the builder stands. Its atoms that are not `known` have to be pure."""
    values = dict(known or {})

    def again(value: Value) -> Value:
        if value not in values and isinstance(value, Register):
            values[value] = builder.resize(register(builder, value.name), I64, signed=False)
        elif value not in values and isinstance(value, Var) and value.op:
            builder.ops.append(copy := value.op.copy(map(again, value.op.args)))
            values[value] = copy.result
        return values.get(value, value)

    return number.substituted({atom: Polynomial.of(again(atom)) for atom in number.atoms}).build(builder)
