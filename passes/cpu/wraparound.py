"""Gives inner loops a version without negative indices, broadcast axes or checks of bounds, chosen beforehand."""

from ..ir.ops import Op, Region, definition
from ..ir.rewrite import substitute
from ..ir.types import I64
from ..ir.values import FALSE, TRUE, Value, i64, integer_of
from ..loops.inner_loops import InnerLoop, for_each_inner_loop, two_versions

_SIGN_TESTS = {("slt", 0): FALSE, ("sgt", -1): TRUE}  # and their outcomes without a negative operand
_LONGEST_STEP = 1 << 12  # no loop runs long enough for such steps to wrap around


def remove_wraparound(body: Region) -> None:
    for_each_inner_loop(body, _split)


def _split(loop: InnerLoop) -> Op | None:
    builder, op = loop.before, loop.op
    always: dict[Value, Value] = {}
    usually: dict[Value, Value] = {}
    usual: Value = TRUE
    for suspicion in dict.fromkeys(arg for inner in loop.inside for arg in inner.args if _is_suspicion(arg)):
        usually[suspicion] = FALSE
        usual = builder.value("and", [usual, builder.negate(suspicion)])
    for test in loop.inside:
        if advancing := _advancing(loop, test):
            usually[test.result] = advancing
            holds = test.args[0] if advancing is test.args[1] else builder.negate(test.args[0])
            usual = builder.value("and", [usual, holds])
        outcome = _outcome(test)
        progression = loop.progression(test.args[0]) if outcome else None
        if not outcome or not progression or not 0 < abs(progression[1]) <= _LONGEST_STEP:
            continue
        first, step = progression
        last = first + (loop.polynomials(loop.count) - 1) * step
        ends = (first, last) if step > 0 else (last, first)
        if not ends[0].terms:
            if 0 <= ends[0].constant < 1 << 32:
                always[test.result] = outcome
            continue
        usually[test.result] = outcome
        for end in ends:
            usual = builder.value("and", [usual, builder.compare("sge", end.build(builder, I64), 0)])
    substitute(op.body, always)
    if not usually:
        return None
    choice, fast, general = two_versions(loop, usual)
    substitute(fast.body, usually)
    general.is_cold = True
    return choice


def _is_suspicion(value: Value) -> bool:
    op = definition(value, "freeze")
    return op is not None and op.is_suspicion


def _advancing(loop: InnerLoop, op: Op) -> Value | None:
    """The moving one of two indices between which the whole loop chooses, the other being zero."""
    if op.opcode != "select" or op.args[0] in loop.varying or i64(0) not in op.args[1:]:
        return None
    return next((arg for arg in op.args[1:] if arg in loop.varying), None)


def _outcome(test: Op) -> Value | None:
    if len(test.args) != 2 or test.args[0].type is not I64:
        return None
    if test.opcode == "ashr" and integer_of(test.args[1]) == 63:
        return i64(0)
    if test.opcode != "icmp":
        return None
    return (
        _SIGN_TESTS.get((test.predicate, integer_of(test.args[1]) or 0))
        if integer_of(test.args[1]) is not None
        else None
    )
