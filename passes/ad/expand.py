"""Spells out the functions that occur only in slopes.

They stay whole in a derivative that is differentiated again, since the table has better slopes for them than their
formulas would give.
"""

import math
from collections.abc import Callable, Sequence

from ..calculus.formula import Term, call, constant_like, where
from ..ir.builder import Builder
from ..ir.ops import Op, definition
from ..ir.values import Value, const


def _direction(x: Term, y: Term) -> Term:
    """`x / hypot(x, y)`. Scaled by a power of two, as the radius itself may overflow or be subnormal."""
    size = abs(x) + abs(y)
    small = 2**13 * math.sqrt(x.tiny)  # between these two, squares stay in range
    large = 0.5 / math.sqrt(x.tiny)
    scale = where(size.is_before(large), constant_like(x, 1), 1 / (8 * large))
    scale = where(size.is_before(small), constant_like(x, small**-2), scale)
    x, y = x * scale, y * scale
    return x / call("sqrt", x * x + y * y)


def _tanh_and_slope(x: Term) -> tuple[Term, Term]:
    """Of `abs(tanh(x))` and what that lacks to 1, the smaller is a quotient, so that neither cancels."""
    signed = call("copysign", call("expm1", 2 * abs(x)), x)  # all that a tape has to hold
    grown = abs(signed)
    is_near = grown.is_before(2)
    smaller = where(is_near, grown, 2) / (grown + 2)
    size, rest = where(is_near, smaller, 1 - smaller), where(is_near, 1 - smaller, smaller)
    return call("copysign", size, signed), rest * (2 - rest)


def _sech_squared(x: Term, tanh: Term) -> Term:
    """A `tanh` that has to be exact shares no exponential, and is in no vector. So only its tails pay for one.

    One from a device's library gets no branch, whose result would need a tape.
    """
    builder = x.builder
    call_of_tanh = definition(tanh.value, "math")
    if call_of_tanh is None or call_of_tanh.symbol or "contract" in call_of_tanh.flags:
        return _tanh_and_slope(x)[1]
    choice = builder.branch(abs(x).is_before(2).value)
    middle, tails = choice.regions
    with builder.inside(middle):
        middle.yields = [(1 - tanh * tanh).value]
    with builder.inside(tails):
        tails.yields = [_tanh_and_slope(x)[1].value]
    return Term(choice.add_result(x.value.type), builder)


_DEFINITIONS: dict[str, Callable[..., Term]] = {"direction": _direction, "sech2": _sech_squared}


def define(op: Op, builder: Builder) -> Value | None:
    if op.opcode != "math" or op.function not in _DEFINITIONS:
        return None
    return _DEFINITIONS[op.function](*(Term(arg, builder) for arg in op.args)).value


def define_beside_slopes(op: Op, builder: Builder) -> Value | None:
    """A `tanh` that need not be exact is spelled out too, to share the exponential of its slope."""
    if op.opcode == "math" and op.function == "tanh" and "contract" in op.flags and op.symbol is None:
        return _tanh_and_slope(Term(op.value, builder))[0].value
    return define(op, builder)


def expanded(ops: Sequence[Op], spell: Callable[[Op, Builder], Value | None]) -> list[Op]:
    """`spell` returns the value that is to replace an operation's, or None to keep that."""
    found: list[Op] = []
    for op in ops:
        builder = Builder([], op.location)
        if (value := spell(op, builder)) is not None:
            # A copy, so that its users need no change. `simplify` folds it.
            op.become("fmul", [value, const(value.type, 1)])
            op.flags = ""
        found += [*builder.ops, op]
    return found
