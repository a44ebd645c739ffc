"""Emits estimates, from values that are fixed in a nest of loops, of how often a load meets the same address."""

from functools import cache, reduce

from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.operations import PURE
from ..ir.ops import Op, definition
from ..ir.types import I64
from ..ir.values import FALSE, TRUE, Value, i64

_LINEAR = ("add", "sub", "mul", "shl", "or", "xor", "offset", "sext", "zext", "trunc", "freeze")
_USUAL_ITERATIONS = 64


class Repeats:
    def __init__(self, tree: Tree, nest: Op, builder: Builder) -> None:
        """`builder` stands right after `nest`."""
        self.tree = tree
        self.nest = nest
        self.builder = builder
        self._recurs = cache(self._may_recur)
        self._varies = cache(self._depends)
        self.is_aligned = cache(self._is_aligned)

    def iterations(self, loops: list[Op]) -> Value:
        return self._product([self._count(loop) for loop in loops])

    def visits(self, address: Value, loops: list[Op], counted: list[Op]) -> Value:
        """The iterations of the `counted` loops that may leave the address as it is. `loops` go from the inside out."""
        factors: list[Value] = []
        for depth, loop in enumerate(loops):
            if loop in counted:
                # The rows of a sparse matrix begin at looked-up places, and yet never overlap.
                is_ragged = any(self._varies(op.count, loop) and self._varies(address, op) for op in loops[:depth])
                recurs = FALSE if is_ragged and self._varies(address, loop) else self._recurs(address, loop)
                factors.append(self.builder.select(recurs, self._count(loop), i64(1)))
        return self._product(factors)

    def _product(self, factors: list[Value]) -> Value:
        return reduce(self.builder.mul, factors) if factors else i64(1)

    def _is_fixed(self, value: Value) -> bool:
        return not self.tree.contains(self.nest, value)

    def _count(self, loop: Op) -> Value:
        count = loop.count if loop.opcode == "for" else loop.result
        return count if self._is_fixed(count) else i64(_USUAL_ITERATIONS)

    def _depends(self, value: Value, loop: Op) -> bool:
        if not self.tree.contains(loop, value):
            return False
        if op := definition(value, "load", *PURE):
            return any(self._varies(arg, loop) for arg in op.args)
        region = self.tree.region[value]
        is_inner_index = region is not loop.body and value in region.params[:1]
        return not is_inner_index

    def _may_recur(self, value: Value, loop: Op) -> Value:
        """An index, or a counter of the loop's own, is taken to move on. One that is looked up or folded is not."""
        builder = self.builder
        if not self._varies(value, loop):
            return TRUE
        if choice := definition(value, "select"):
            condition, *arms = choice.args
            chosen, otherwise = (self._recurs(arm, loop) for arm in arms)
            if self._is_fixed(condition):  # as for an axis that may be broadcast
                return builder.select(condition, chosen, otherwise)
            return builder.value("or", [chosen, otherwise])
        if op := definition(value, *_LINEAR):
            recurs: Value = TRUE
            for arg in op.args:
                recurs = builder.value("and", [recurs, self._recurs(arg, loop)])
            for stride in filter(self._is_fixed, op.args if op.opcode == "mul" else ()):
                recurs = builder.value("or", [recurs, builder.compare("eq", stride, 0)])
            return recurs
        return FALSE if value in self.tree.region[value].params else TRUE

    def _is_aligned(self, value: Value) -> Value:
        """A condition under which an integer is sure to be a multiple of four."""
        builder = self.builder
        if self._is_fixed(value) and value.type is I64:
            return builder.compare("eq", builder.value("and", [value, i64(3)]), 0)
        op = definition(value, "add", "sub", "mul", "shl", "select")
        if op is None:
            return FALSE
        left, right = (op.chosen, op.otherwise) if op.opcode == "select" else op.args
        if op.opcode == "shl":
            return builder.compare("uge", right, 2) if self._is_fixed(right) else FALSE
        return builder.value("or" if op.opcode == "mul" else "and", [self.is_aligned(left), self.is_aligned(right)])
