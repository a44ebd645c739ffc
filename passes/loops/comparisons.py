"""The comparisons of integers that the loop passes read."""

from collections.abc import Iterator

from ..analysis.tree import Tree
from ..ir.ops import Op, Region, definition
from ..ir.values import FALSE, TRUE, Value, integer_of

Guard = tuple[Value, bool]
"""A condition, and the truth that it has."""

NEGATED = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_SIGN_TESTS: dict[tuple[str, int | None], bool] = {("slt", 0): False, ("sgt", -1): True}


def sign_test(test: Op) -> bool | None:
    """If an `icmp` only tests the sign of its left operand: its outcome where that is not negative."""
    return _SIGN_TESTS.get((test.predicate, integer_of(test.right)))


def guards_of(op: Op, tree: Tree, limit: Region | None = None) -> Iterator[Guard]:
    """Of the branches around it, from the inside out."""
    region = tree.region[op]
    for outer in tree.enclosing(region, limit):
        if outer.opcode == "if":
            yield outer.condition, region is outer.body
        region = tree.region[outer]


def implied_comparisons(condition: Value, truth: bool) -> Iterator[tuple[Op, bool]]:
    """The `icmp`s whose outcomes follow if `condition` has this truth, in the order in which they are tested."""
    op = definition(condition, "icmp", "xor", "and", "or", "select")
    if op is None:
        return
    if op.opcode == "icmp":
        yield op, truth
    elif op.opcode == "xor" and op.right is TRUE:
        yield from implied_comparisons(op.left, not truth)
    elif op.opcode == ("and" if truth else "or"):
        yield from implied_comparisons(op.left, truth)
        yield from implied_comparisons(op.right, truth)
    elif op.opcode == "select" and (ruled_out := FALSE if truth else TRUE) in (op.chosen, op.otherwise):
        takes_first = op.otherwise is ruled_out
        yield from implied_comparisons(op.condition, takes_first)
        yield from implied_comparisons(op.chosen if takes_first else op.otherwise, truth)
