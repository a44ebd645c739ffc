"""What a split derivative asks of the arrays that are lent to it."""

from ..interface import Loan
from ..ir.memory import Memory
from ..program import Program
from .effects import touched
from .plan import Plan
from .points_to import PointsTo

_SEE_ADDRESSES = frozenset({"ptrtoint", "icmp", "call", "pure_call"})


def find_loans(program: Program, points_to: PointsTo, plans: list[Plan], runs_rules: bool) -> dict[int, Loan]:
    """For each argument that the reverse sweep may read, by its number.

    Without rules, that sweep reads the program's memory only through the loads that the plans repeat. A copy serves as
    well if the address reaches nothing but loads: no integer, comparison, callee that is not seen, or result.
    """
    if runs_rules or points_to.foreign_calls:
        return dict.fromkeys(range(len(points_to.arguments)), Loan.ITSELF)
    repeated = (value.op for plan in plans for value in plan.recomputed if value.op)
    reread = {memory for op in repeated for memory in touched(op)}
    seen: set[Memory] = {*points_to.reachable(points_to.parameters)}
    for op in program.walk():
        if op.opcode in _SEE_ADDRESSES:
            seen |= points_to.reachable(memory for arg in op.args if arg.type.is_pointer for memory in points_to(arg))
    numbered = enumerate(points_to.arguments)
    return {number: Loan.ITSELF if each in seen else Loan.CONTENTS for number, each in numbered if each in reread}
