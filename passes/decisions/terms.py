"""Short spellings for the code that these passes write."""

from functools import reduce

from ..calculus.formula import Term, call
from ..ir.builder import Builder
from ..ir.ops import Cell, Op, Var
from ..ir.types import F64
from ..ir.values import FALSE, TRUE, Value, const, undef


def stopped(builder: Builder, value: Value) -> Value:
    return builder.value("math", [value], function="stop")


def proxy(builder: Builder, value: Value, surrogate: Value) -> Value:
    """`value`, with the derivative of `surrogate`."""
    return builder.value("math", [value, surrogate], function="proxy")


def reading(builder: Builder, value: Value) -> Term:
    """A float as a test sees it: in double precision, and constant for every derivative."""
    return Term(builder.resize(stopped(builder, value), F64), builder)


def number(builder: Builder, value: float) -> Term:
    return Term(const(F64, value), builder)


def truth(builder: Builder, value: Value, expected: bool = True) -> Term:
    return Term(value if expected else builder.negate(value), builder)


def negation(condition: Term) -> Term:
    return truth(condition.builder, condition.value, expected=False)


def all_of(*conditions: Term) -> Term:
    builder = conditions[0].builder
    return Term(reduce(lambda a, b: builder.select(a, b, FALSE), (each.value for each in conditions)), builder)


def any_of(*conditions: Term) -> Term:
    builder = conditions[0].builder
    return Term(reduce(lambda a, b: builder.select(a, TRUE, b), (each.value for each in conditions)), builder)


def at_most(left: Term, right: Term | float) -> Term:
    return left.compare("ole", right)


def largest(*terms: Term) -> Term:
    """Passes over NaNs."""
    return reduce(lambda left, right: call("maxnum", left, right), terms)


def smallest(*terms: Term) -> Term:
    return reduce(lambda left, right: call("minnum", left, right), terms)


def get(builder: Builder, cell: Cell) -> Term:
    return Term(builder.get(cell), builder)


def put(cell: Cell, term: Term) -> Term:
    term.builder.set(cell, term.value)
    return term


def raise_flag(flag: Cell, condition: Term) -> Term:
    """Sets it if `condition` holds, and gives its new value."""
    return put(flag, any_of(get(condition.builder, flag), condition))


def started(builder: Builder, initial: Value) -> Cell:
    """A variable that has this value here."""
    cell = Cell(undef(initial.type))
    builder.set(cell, initial)
    return cell


def set_aside(op: Op, result: Var) -> Var:
    """Gives `op` a new variable for a result. The caller defines the old one again, for its users."""
    fresh = Var(result.type, op)
    op.results[op.results.index(result)] = fresh
    return fresh


def redefine(builder: Builder, variable: Var, value: Value) -> None:
    """As a copy, which `simplify` folds."""
    builder.op("select", [TRUE, value, value]).take_results([variable])
