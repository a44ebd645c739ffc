"""Writes values and polynomials as formulas for the host, where they depend on nothing but the launch."""

from functools import reduce

from ...analysis.polynomials import Polynomial
from ...ir.operations import PURE
from ...ir.ops import Op, Region, definition
from ...ir.values import Value, integer_of
from ..interface import Controls
from ..premises import SIGNED, UNSIGNED, Formula
from .coordinates import Register, read_register

_DEEPEST = 12  # a formula is a tree, so a long chain of shared values would explode


class Formulas:
    def __init__(self, body: Region) -> None:
        self.positions = {param: position for position, param in enumerate(body.params[: -len(Controls._fields)])}

    def __call__(self, number: Polynomial) -> Formula | None:
        terms = []
        for monomial, coefficient in number.terms.items():
            factors = [formula for atom in monomial.factors if (formula := self.of_value(atom))]
            if len(factors) < len(monomial.factors):
                return None
            terms.append(_chain("mul", factors if coefficient == 1 else [*factors, Formula.constant(coefficient)]))
        if number.constant or not terms:
            terms.append(Formula.constant(number.constant))
        return _chain("add", terms)

    def of_value(self, value: Value, depth: int = 0) -> Formula | None:
        if not value.type.is_int or depth > _DEEPEST:
            return None
        bits = value.type.bits
        if isinstance(value, Register):
            return Formula.given(value.name) if value.is_extent else None
        if (number := integer_of(value)) is not None:
            return Formula.constant(number, bits)
        if value in self.positions:
            return Formula.given(self.positions[value], bits)
        if (op := definition(value, *PURE)) is None:
            return None
        if register := read_register(op):
            return Formula.given(register.name, bits) if register.is_extent else None
        name, args = _operator(op), op.arguments if op.callee else op.args
        if name not in SIGNED and name not in UNSIGNED:
            return None
        operands = tuple(formula for arg in args if (formula := self.of_value(arg, depth + 1)))
        return Formula(name, operands, bits) if len(operands) == len(args) else None


def _operator(op: Op) -> str:
    if op.callee and op.callee.startswith("llvm."):
        return op.callee.split(".")[1]
    return op.predicate if op.opcode == "icmp" else op.opcode


def _chain(operator: str, operands: list[Formula]) -> Formula:
    return reduce(lambda left, right: Formula(operator, (left, right)), operands)
