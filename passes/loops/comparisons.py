"""The comparisons of integers that the loop passes read."""

from ..ir.ops import Op
from ..ir.values import integer_of

NEGATED = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_SIGN_TESTS: dict[tuple[str, int | None], bool] = {("slt", 0): False, ("sgt", -1): True}


def sign_test(test: Op) -> bool | None:
    """If an `icmp` only tests the sign of its left operand: its outcome where that is not negative."""
    return _SIGN_TESTS.get((test.predicate, integer_of(test.args[1])))
