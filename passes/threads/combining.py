"""How the blocks' values of a loop's variables make up those of the whole loop."""

import math

from ..analysis.reductions import Reductions
from ..ir.builder import Builder
from ..ir.ops import Op, Region, Var, definition
from ..ir.rewrite import clone, substitute, uses
from ..ir.types import Type
from ..ir.values import Value, const, undef
from ..scalar.dead_code import remove_dead_code

_LAST = "last"  # for a variable that no iteration reads
_IDENTITIES = {"fadd": -0.0, "fmul": 1.0, "add": 0, "or": 0, "fmax": -math.inf, "fmin": math.inf}
_WINS = {"fmax": "ogt", "fmin": "olt", "smax": "sgt", "smin": "slt"}


def find_operators(loop: Op) -> list[str] | None:
    """One for each variable, unless some iteration needs the value that an earlier one left."""
    plain = _with_plain_extrema(loop)
    reductions, used = Reductions(plain), set(uses(plain))

    def reduces(param: Var, operator: str) -> bool:
        steps = reductions.steps(param, operator) or []
        may_reorder = param.type.is_int or loop.parallel.reorders or all("reassoc" in step.flags for step in steps)
        return bool(steps) and may_reorder

    found = []
    for variable in plain.carried():
        choices = [operator for operator in {**_IDENTITIES, **_WINS} if reduces(variable.param, operator)]
        if variable.param in used and not choices:
            return None
        found.append(choices[0] if variable.param in used else _LAST)
    return found


def drop_promises(loop: Op, operators: list[str]) -> None:
    """That the running total of integers does not wrap says nothing of a block's."""
    reductions = Reductions(loop)
    for variable, operator in zip(loop.carried(), operators, strict=True):
        if operator == "add":
            for step in reductions.steps(variable.param, operator) or ():
                step.flags = ""


def identity(operator: str, type: Type) -> Value:
    if operator in ("smax", "smin"):
        half = 1 << (type.bits - 1)
        return const(type, -half if operator == "smax" else half - 1)
    return undef(type) if operator == _LAST else const(type, _IDENTITIES[operator])


def combine(builder: Builder, operator: str, total: Value, part: Value) -> Value:
    if operator in _WINS:
        return builder.select(builder.compare(_WINS[operator], part, total), part, total)
    return part if operator == _LAST else builder.value(operator, [total, part])


def _with_plain_extrema(loop: Op) -> Op:
    """A copy for analysis only, in which each maximum and minimum is a single operation."""
    copy = clone(loop, {})
    extrema = [op for op in copy.body.walk() if op.opcode == "math" and op.function == "extremum"]
    for op in extrema:
        substitute(copy.body, {op.result: op.value})
    for op in copy.body.walk():
        test = definition(op.condition, "fcmp") if op.opcode == "select" else None
        if test and test.predicate[1:] in ("gt", "ge", "lt", "le") and set(test.args) == {op.chosen, op.otherwise}:
            takes_larger = (test.predicate[1] == "g") == (op.chosen is test.left)
            op.become("fmax" if takes_larger else "fmin", [op.chosen, op.otherwise])
        elif op.callee and op.callee.startswith(("llvm.smax.", "llvm.smin.")):
            op.become(op.callee.split(".")[1], op.arguments)
    remove_dead_code(Region([], [copy], [*copy.results]))
    return copy
