"""How the blocks' values of a loop's variables make up those of the whole loop."""

import math

from ..analysis.reductions import Reductions
from ..ir.builder import Builder
from ..ir.ops import Op, Region, definition
from ..ir.rewrite import clone, substitute, uses
from ..ir.types import Type
from ..ir.values import Value, const, undef
from ..scalar.dead_code import remove_dead_code

_LAST = "last"  # for a variable that no round reads
_IDENTITIES = {"fadd": -0.0, "fmul": 1.0, "add": 0, "or": 0, "fmax": -math.inf, "fmin": math.inf}
_WINS = {"fmax": "ogt", "fmin": "olt", "smax": "sgt", "smin": "slt"}


def find_operators(loop: Op) -> list[str] | None:
    """One for each variable, unless some round needs the value that an earlier one left."""
    plain = _with_plain_extrema(loop)
    reductions, used, found = Reductions(plain), set(uses(plain)), []
    for param in plain.body.params[1:]:
        choices = [] if param in used else [_LAST]
        for operator in {**_IDENTITIES, **_WINS}:
            steps = reductions.steps(param, operator)
            if steps and (param.type.is_int or loop.parallel.reorders or all("reassoc" in s.flags for s in steps)):
                choices.append(operator)
        if not choices:
            return None
        found.append(choices[0])
    for param, operator in zip(loop.body.params[1:], found, strict=True):
        for step in (Reductions(loop).steps(param, operator) or ()) if operator == "add" else ():
            step.flags = ""  # what held for the running total need not for a block's
    return found


def identity(operator: str, type: Type) -> Value:
    if operator in ("smax", "smin"):
        return const(type, 2 ** (type.bits - 1) - (operator == "smin"))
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
        substitute(copy.body, {op.result: op.args[0]})
    for op in copy.body.walk():
        test = definition(op.args[0], "fcmp") if op.opcode == "select" else None
        if test and test.predicate[1:] in ("gt", "ge", "lt", "le") and set(test.args) == set(op.args[1:]):
            takes_larger = (test.predicate[1] == "g") == (op.args[1] is test.args[0])
            op.opcode, op.args = "fmax" if takes_larger else "fmin", op.args[1:]
        elif (op.callee or "").startswith(("llvm.smax.", "llvm.smin.")):
            op.opcode, op.args = (op.callee or "").split(".")[1], op.args[1:]
    remove_dead_code(Region([], [copy], [*copy.results]))
    return copy
