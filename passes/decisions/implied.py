"""Writes out the tolerance that a loop's test of a logarithm, or of rounded numbers, implies.

    log10(size) < -12             =>   log10(size) < -12 and size <= 2e-12
    round(x, 9) == round(y, 9)    =>   round(x, 9) == round(y, 9) and abs(x - y) <= 2e-9 + 2e-15 * abs(x)

The second test holds whenever the first does, so no value changes. It is the one that the other passes know.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ..analysis.cfg import reverse_postorder
from ..calculus.formula import Term, call, constant_like
from ..ir.builder import Builder
from ..ir.operations import PURE
from ..ir.ops import Op, definition
from ..ir.rewrite import Rewriter
from ..ir.types import F64
from ..ir.values import Value, number_of
from .suspects.dependences import Dependences, LoopScope, moved_from
from .suspects.magnitudes import magnitude_of
from .suspects.tolerances import LOOSEST
from .terms import all_of, any_of, redefine, set_aside, stopped

_MARGIN = 2
"""For the rounding of the bound itself."""
_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True)
class _Implied:
    outcome: bool
    """That of the written test which implies it."""
    sides: Callable[[Builder], tuple[Term, Term]]
    """The size and its bound."""


def write_implied_tolerances(dependences: Dependences) -> bool:
    """True if there are any."""
    ops = dependences.program.walk()
    tests = (op for op in ops if op.opcode == "fcmp" and dependences.is_users(op))
    found = {op: each for op in tests if (each := _of_logarithm(op, dependences) or _of_rounding(op, dependences))}
    loops = {loop for op in found for loop, _ in dependences.enclosing(op) if loop.opcode == "while"}
    ending = {value for loop in loops for value, _ in LoopScope(loop, dependences).behind(loop.body.yields[:1])}
    lines = {op.location for op in found if op.result in ending}
    for op in (each for each in found if each.location in lines):  # with LLVM's copies ahead of the loop
        with Rewriter(dependences.tree(op).root) as rewriter:
            _write(op, found[op], rewriter.after(op))
    return bool(lines)


def _write(test: Op, implied: _Implied, builder: Builder) -> None:
    result, builder.location = test.result, test.location
    written = Term(set_aside(test, result), builder)
    size, bound = implied.sides(builder)
    both = all_of(written, size.compare("ule", bound)) if implied.outcome else any_of(written, size > bound)
    redefine(builder, result, both.value)


def _of_logarithm(test: Op, dependences: Dependences) -> _Implied | None:
    relation = test.predicate[1:]
    for side, limit in (test.args, test.args[::-1]) if relation in ("lt", "le", "gt", "ge") else ():
        if limit not in dependences.varied and (found := _under_logarithm(side)):
            size, factor = found
            literal = number_of(limit)
            is_tight = literal is None or literal / factor <= math.log(LOOSEST / _MARGIN)
            if is_tight and magnitude_of(size, dependences):
                is_less = (relation in ("lt", "le")) == (side is test.left)
                return _Implied(is_less == (factor > 0), _below_power(size, limit, factor))
    return None


def _under_logarithm(value: Value) -> tuple[Value, float] | None:
    """The `x` and `k` of `k * log(x)`."""
    if (op := definition(value, "math")) and op.function in _BASES:
        return op.value, 1 / math.log(_BASES[op.function])
    op = definition(value, "fneg", "fmul")
    scale = None if op is None else -1.0 if op.opcode == "fneg" else number_of(op.right)
    found = _under_logarithm(op.args[0]) if op and scale else None
    return (found[0], found[1] * scale) if found and scale else None


def _below_power(size: Value, limit: Value, factor: float) -> Callable[[Builder], tuple[Term, Term]]:
    def sides(builder: Builder) -> tuple[Term, Term]:
        measured = Term(size, builder)
        if (literal := number_of(limit)) is not None:
            return measured, constant_like(measured, _MARGIN * math.exp(literal / factor) + measured.tiny)
        return measured, _MARGIN * call("exp", Term(limit, builder) / factor) + measured.tiny

    return sides


def _of_rounding(test: Op, dependences: Dependences) -> _Implied | None:
    left, right = (_unrounded(side, dependences) for side in test.args)
    plain = [side for side, found in zip(test.args, (left, right), strict=True) if not found]
    if not (left or right) or any(_has_lost_derivative(side, dependences) for side in plain):
        return None
    (value, unit), (other, other_unit) = left or (test.left, 0.0), right or (test.right, 0.0)
    relation, is_zero = test.predicate[1:], number_of(other) == 0
    is_size = is_zero and magnitude_of(value, dependences) is not None
    bound = _MARGIN * max(unit, other_unit)
    if bound > LOOSEST or test.predicate not in ("oeq", "une", *(("ogt", "ule", "ole", "ugt") if is_size else ())):
        return None

    def sides(builder: Builder) -> tuple[Term, Term]:
        first = Term(value, builder)
        if is_zero:
            return first if is_size else abs(first), constant_like(first, bound)
        rounding = (2e-15 if value.type is F64 else 1e-6) * abs(Term(stopped(builder, value), builder))
        return abs(first - Term(other, builder)), rounding + bound

    return _Implied(relation in ("eq", "le"), sides)


def _has_lost_derivative(value: Value, dependences: Dependences) -> bool:
    """Or may have, as the rounded number of the last iteration."""

    def operands(each: Value) -> list[Value]:
        return op.args if (op := definition(each, *PURE)) else moved_from(each)

    behind = [] if value in dependences.varied else reverse_postorder([value], operands)
    return any(each in dependences.varied or each in dependences.carried or definition(each, "load") for each in behind)


def _unrounded(value: Value, dependences: Dependences) -> tuple[Value, float] | None:
    """The differentiated `x` of `round(x, digits)`, and the last place that is kept."""
    stop = definition(value, "math")
    if stop is None or stop.function != "stop":
        return None
    choices = reverse_postorder([stop.value], moved_from)
    for quotient in filter(None, (definition(each, "fdiv") for each in choices)):
        whole = definition(quotient.left, "math")
        product = definition(whole.value, "fmul") if whole and whole.function == "rint" else None
        scale = number_of(quotient.right)
        if product and scale and scale == number_of(product.right) and product.left in dependences.varied:
            # Numba hands on what it cannot round as it is.
            unchanged = reverse_postorder([product.left], moved_from)
            is_whole = all(moved_from(each) or each in (quotient.result, *unchanged) for each in choices)
            is_in_scope = product.left in choices or stop.value is quotient.result
            return (product.left, 1 / abs(scale)) if is_whole and is_in_scope else None
    return None
