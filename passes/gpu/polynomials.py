"""Integers and addresses as polynomials in the thread's coordinates, the indices of loops, and other values."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from ..ir.ops import LOOPS, Op, Region, definition
from ..ir.values import Value, integer_of
from .emit import AXES, REGISTER, calls
from .interface import Geometry

Atom = Value | str  # a register by name, or any value that is not taken apart
Monomial = frozenset[tuple[Atom, int]]
Polynomial = dict[Monomial, int]
ONE: Monomial = frozenset()


class Polynomials:
    def __init__(self, body: Region, geometry: Geometry) -> None:
        self.loops: dict[Atom, Op] = {op.body.params[0]: op for op in body.walk() if op.opcode in LOOPS}
        registers = [(op.callee or "") for op in body.walk() if calls(op, REGISTER)]
        read = [AXES.index(name[-1]) + 1 for name in registers if name[-2] == "."]
        self.block, self.axes = geometry.block, AXES[: geometry.rank or max(read, default=1)]
        self.known: dict[Value, Polynomial] = {}

    def register(self, name: str) -> Polynomial:
        kind, _, axis = name.partition(".")
        extent = None
        if axis and axis not in self.axes:
            extent = 1
        elif self.block and kind in ("tid", "ntid"):
            extent = self.block[AXES.index(axis)]
        if extent and kind.startswith("n"):
            return {ONE: extent}
        return {} if extent == 1 else {frozenset({(name, 1)}): 1}

    def __call__(self, value: Value) -> Polynomial:
        if value not in self.known:
            derived = self._derive(value)
            self.known[value] = {frozenset({(value, 1)}): 1} if derived is None else derived
        return self.known[value]

    def _derive(self, value: Value) -> Polynomial | None:
        if (number := integer_of(value)) is not None:
            return total_of([(ONE, number)])
        if widening := definition(value, "zext", "sext"):
            return self._widened(widening.args[0], widening.opcode == "sext")
        if choice := definition(value, "select"):  # the wraparound of negative indices
            test = definition(choice.args[0], "icmp")
            never = (
                test and test.name == "slt" and integer_of(test.args[1]) == 0 and self.is_natural(self(test.args[0]))
            )
            return self(choice.args[2]) if never else None
        op = definition(value, "add", "sub", "mul", "shl", "or", "offset")
        if op is None or value.type.bits != 64 or (op.opcode == "or" and "disjoint" not in op.flags):
            return None
        return _combine(op, *map(self, op.args))

    def _widened(self, value: Value, signed: bool) -> Polynomial | None:
        """LLVM narrows arithmetic on the coordinates that are known to be small."""
        if (source := definition(value, "pure_call")) and calls(source, REGISTER) and (source.callee or "")[-2] == ".":
            return self.register((source.callee or "").removeprefix(REGISTER))
        if (number := integer_of(value)) is not None:
            return total_of([(ONE, number)]) if (signed or number >= 0) and value.type.bits > 1 else None
        op = definition(value, "add", "mul", "shl")
        if op is None or ("nsw" if signed else "nuw") not in op.flags.split():
            return None
        left, right = (self._widened(arg, signed) for arg in op.args)
        return None if left is None or right is None else _combine(op, left, right)

    def is_natural(self, polynomial: Polynomial) -> bool:
        return all(
            factor > 0 and all(isinstance(atom, str) or atom in self.loops for atom, _ in monomial)
            for monomial, factor in polynomial.items()
        )

    def count(self, atom: Atom) -> Polynomial:
        """How many values a coordinate or the index of a loop takes."""
        return self.register("n" + atom) if isinstance(atom, str) else self(self.loops[atom].args[0])


def _combine(op: Op, left: Polynomial, right: Polynomial) -> Polynomial | None:
    if op.opcode == "mul":
        return total_of((times(a, b), f * g) for a, f in left.items() for b, g in right.items())
    if op.opcode == "shl":
        shift = integer_of(op.args[1])
        return total_of((a, f << shift) for a, f in left.items()) if shift is not None and 0 <= shift < 32 else None
    scale = {"sub": -1, "offset": op.scale}.get(op.opcode, 1)
    return total_of([*left.items(), *((b, g * scale) for b, g in right.items())])


def times(left: Monomial, right: Monomial) -> Monomial:
    return frozenset((Counter(dict(left)) + Counter(dict(right))).items())


def total_of(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    total: Polynomial = defaultdict(int)
    for monomial, factor in terms:
        total[monomial] += factor
    return {monomial: factor for monomial, factor in total.items() if factor}


def difference(left: Polynomial, right: Polynomial) -> Polynomial:
    return total_of([*left.items(), *((monomial, -factor) for monomial, factor in right.items())])
