"""Evaluates the compiler's table of partial derivatives with NumPy."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...passes.calculus.formula import Gated, Product, Ratio, Term
from ...passes.calculus.partials import PARTIALS
from ...passes.ir.builder import Builder
from ...passes.ir.ops import Op, Var
from ...passes.ir.types import F64
from ...passes.ir.values import Const, Value, const

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
    "fneg": operator.neg,
    "select": np.where,
    "olt": np.less,
    "ogt": np.greater,
    "oeq": operator.eq,
    "une": operator.ne,
    "pow": np.power,
    "fabs": np.abs,
    "sech2": lambda x, tanh: (1 / np.cosh(x)) ** 2,
    "direction": lambda x, y: x / np.hypot(x, y),
}

HOLOMORPHIC = {
    *("fadd", "fsub", "fneg", "fmul", "fdiv", "sqrt", "pow", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "acosh", "atanh"),
}
"""The entries whose formulas hold for complex operands too."""


class Slope:
    """One partial derivative, as a function of the result and the operands."""

    def __init__(self, partial: Callable[..., Any], known: Sequence[float | None]) -> None:
        self._ops: list[Op] = []
        builder = Builder(self._ops)
        self._parameters = [Var(F64) if number is None else const(F64, number) for number in (None, *known)]
        slope = partial(*(Term(value, builder) for value in self._parameters))
        self._gate = slope.condition.value if isinstance(slope, Gated) else None
        slope = slope.slope if isinstance(slope, Gated) else slope
        self._divisor = slope.denominator.value if isinstance(slope, Ratio) else None
        factors: list[Any] = (
            [slope.first, slope.second] if isinstance(slope, Product) else [getattr(slope, "numerator", slope)]
        )
        self._factors = [each.value if isinstance(each, Term) else const(F64, each) for each in factors]
        used = {*self._factors, self._gate, self._divisor, *(arg for op in self._ops for arg in op.args)}
        self.needs = [n for n, value in enumerate(self._parameters) if value in used and isinstance(value, Var)]
        """The positions that it reads among the result and the operands."""
        self.number = slope if isinstance(slope, int) and self._gate is None else None
        """Its value, if that is 1 or -1."""
        self._constants = {value: np.float64(value.number) for value in used if isinstance(value, Const)}
        self._functions = [_function_of(op) for op in self._ops]

    def times(self, needed: Sequence[Any], derivative: Any) -> Any:
        values: dict[Value, Any] = dict(self._constants.items())
        for position, value in zip(self.needs, needed, strict=True):
            values[self._parameters[position]] = value
        for op, function in zip(self._ops, self._functions, strict=True):
            values[op.result] = function(*[values[arg] for arg in op.args])
        factors = [values[factor] for factor in self._factors]
        product = scaled(derivative, factors, None if self._divisor is None else values[self._divisor])
        return product if self._gate is None else np.where(values[self._gate], product, 0)[()]


def _function_of(op: Op) -> Callable[..., Any]:
    name = op.function if op.opcode == "math" else op.predicate if op.opcode == "fcmp" else op.opcode
    return _OPERATIONS.get(name) or getattr(np, name)


@lru_cache(maxsize=1024)
def slope_of(name: str, position: int, known: tuple[float | None, ...]) -> Slope | None:
    """None where it is zero. `known` has the value of each operand that is to count as a constant."""
    partial = PARTIALS[name][position]
    return partial and Slope(partial, known)


def scaled(derivative: Any, factors: Sequence[Any], divisor: Any = None) -> Any:
    """With strong zeros: zero times infinity or NaN is zero."""
    product = derivative
    for factor in factors:
        product = product * factor
    if divisor is not None:
        product = product / divisor
    if is_finite(product):
        return product
    slope = factors[0] * factors[1] if len(factors) > 1 else factors[0]
    slope = slope if divisor is None else slope / divisor
    in_other_order = np.where((derivative == 0) | (slope == 0), 0, derivative * slope)
    return np.where(np.isfinite(product), product, in_other_order)[()]


def is_finite(value: Any) -> bool:
    """May say no for huge entries. It is one pass, with no temporary."""
    total = value.sum() if isinstance(value, np.ndarray) else value
    return bool(total - total == 0)


def bilinear(product: Callable[[Any, Any], Any], derivative: Any, other: Any) -> Any:
    """A sum of products of their entries, with strong zeros."""
    result = product(derivative, other)
    if is_finite(result):
        return result
    derivative, other = np.asarray(derivative), np.asarray(other)
    bad, other_bad = ~np.isfinite(derivative), ~np.isfinite(other)
    spoilt = product(1.0 * bad, 1.0 * (other != 0)) + product(1.0 * (derivative != 0), 1.0 * other_bad)
    return np.where(spoilt != 0, result, product(np.where(bad, 0, derivative), np.where(other_bad, 0, other)))
