"""Loop deletion: runs only once a loop of which nothing is left but checks that are the same in every iteration.

    for _ in range(steps):          =>          exit if n > size
        exit if n > size

Where the function's value is not wanted, a whole nest of the forward sweep may be alive only for its checks. Such a
loop writes nothing, carries nothing and ignores its index, so each iteration does just what the first did.
"""

from ..analysis.views import is_overrun
from ..ir.operations import PURE
from ..ir.ops import Op, Region
from ..ir.rewrite import uses
from ..ir.values import i64


def drop_repeated_checks(body: Region) -> None:
    for op in body.walk():
        if op.opcode == "for" and _only_repeats_checks(op):
            op.count = i64(1)


def _only_repeats_checks(loop: Op) -> bool:
    """Simplification has left its count as a result unused."""
    index, *carried = loop.body.params
    inside = [] if carried else loop.body.walk()
    is_idle = all(op.opcode in PURE or op.opcode in ("if", "for", "load") or is_overrun(op) for op in inside)
    return is_idle and any(map(is_overrun, inside)) and index not in uses(loop)
