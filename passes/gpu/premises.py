"""What device code assumes of a launch, in a form that the host can check before it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

Launch = Callable[[int | str], int]
"""The value of one of the root's parameters, by position, or of a register such as `nctaid.x`."""

SIGNED: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "sdiv": lambda x, y: y and abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1),
    "srem": lambda x, y: y and abs(x) % abs(y) * (1 if x >= 0 else -1),
    "ashr": lambda x, y: x >> y % 64,
    "smax": max,
    "smin": min,
    "select": lambda condition, chosen, otherwise: chosen if condition else otherwise,
    **dict.fromkeys(("sext", "trunc", "freeze"), int),
    **{name: getattr(operator, name) for name in ("eq", "ne")},
    **{"s" + name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}
UNSIGNED: dict[str, Callable[..., int]] = {
    "shl": lambda x, y: x << y % 64,
    "lshr": operator.rshift,
    "udiv": lambda x, y: y and x // y,
    "urem": lambda x, y: y and x % y,
    "umax": max,
    "umin": min,
    "zext": int,
    **{"u" + name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}


class Formula(NamedTuple):
    """An integer that is the same throughout a launch, with LLVM's arithmetic."""

    operator: str
    """A key of `SIGNED` or `UNSIGNED`, or else "constant" or "given"."""
    operands: tuple["Formula", ...] = ()
    bits: int = 64
    leaf: int | str = 0
    """The constant, or what the launch is asked for."""

    @staticmethod
    def constant(number: int, bits: int = 64) -> "Formula":
        return Formula("constant", (), bits, number)

    @staticmethod
    def given(name: int | str, bits: int = 64) -> "Formula":
        return Formula("given", (), bits, name)

    def value(self, launch: Launch) -> int:
        if self.operator in SIGNED:
            number = SIGNED[self.operator](*(each.value(launch) for each in self.operands))
        elif self.operator in UNSIGNED:
            number = UNSIGNED[self.operator](*(each.value(launch) % (1 << each.bits) for each in self.operands))
        else:
            number = launch(self.leaf) if self.operator == "given" else int(self.leaf)
        half = 1 << self.bits - 1
        return (number + half) % (2 * half) - half


@dataclass(frozen=True)
class Premise:
    """At least one of `bounds` lies between zero and `limit`."""

    limit: Formula
    bounds: tuple[Formula, ...]

    def holds(self, launch: Launch) -> bool:
        limit = self.limit.value(launch)
        return any(0 <= bound.value(launch) <= limit for bound in self.bounds)
