"""Teaches the address algebra a thread's coordinates, and what the launch's geometry says of them."""

from functools import cache

from ...analysis.polynomials import LowerBounds, Polynomial, Polynomials, apply
from ...ir.operations import LOOPS
from ...ir.ops import Op, Region, definition
from ...ir.types import I64
from ...ir.values import Value, integer_of
from ..emit import AXES, REGISTER, calls
from ..interface import Geometry

_REGISTER_BITS = 31


class Register(Value):
    """The atom for a special register such as `tid.x`, however often it is read."""

    __slots__ = ("axis", "kind")

    def __init__(self, kind: str, axis: str) -> None:
        self.type = I64
        self.kind = kind
        self.axis = axis

    @property
    def name(self) -> str:
        return f"{self.kind}.{self.axis}"

    @property
    def is_extent(self) -> bool:
        return self.kind.startswith("n")


special_register = cache(Register)


class ThreadPolynomials(Polynomials):
    def __init__(self, body: Region, geometry: Geometry) -> None:
        super().__init__()
        self.loops: dict[Value, Op] = {op.loop_index: op for op in body.walk() if op.opcode in LOOPS}
        read = [AXES.index(register.axis) + 1 for op in body.walk() if (register := read_register(op))]
        self.axes = AXES[: geometry.rank or max(read, default=1)]
        self.block = geometry.block

    def register(self, kind: str, axis: str) -> Polynomial:
        register, extent = special_register(kind, axis), None
        if axis not in self.axes:
            extent = 1
        elif self.block and kind in ("tid", "ntid"):
            extent = self.block[AXES.index(axis)]
        if extent and register.is_extent:
            return Polynomial(extent)
        return Polynomial() if extent == 1 else Polynomial.of(register)

    def position(self, axis: str) -> Polynomial:
        """That of the thread in the grid."""
        return self.register("ctaid", axis) * self.register("ntid", axis) + self.register("tid", axis)

    def coordinates(self, *kinds: str) -> list[Value]:
        """The registers of these kinds in which two threads may differ, axis by axis."""
        return [atom for axis in self.axes for kind in kinds for atom in self.register(kind, axis).atoms]

    def unsigned(self, value: Value) -> Polynomial | None:
        """Of an integer of any width."""
        if not value.type.is_int:
            return None
        return self(value) if value.type is I64 else self._widened(value, signed=False)

    def expand(self, value: Value) -> Polynomial | None:
        if widening := definition(value, "zext", "sext"):
            return self._widened(widening.value, widening.opcode == "sext")
        if choice := definition(value, "select"):  # the wraparound of negative indices
            test = definition(choice.condition, "icmp")
            is_sign_test = test is not None and test.predicate == "slt" and integer_of(test.right) == 0
            return self(choice.otherwise) if test and is_sign_test and self.is_natural(self(test.left)) else None
        return super().expand(value) if value.type.bits == 64 else None

    def _widened(self, value: Value, signed: bool) -> Polynomial | None:
        """LLVM narrows arithmetic on the coordinates that are known to be small."""
        if (source := definition(value, "pure_call")) and (register := read_register(source)):
            return self.register(register.kind, register.axis)
        if (number := integer_of(value)) is not None:
            return Polynomial(number) if (signed or number >= 0) and value.type.bits > 1 else None
        if (narrowing := definition(value, "trunc")) and self._fits(narrowing.value, value.type.bits - signed):
            return self(narrowing.value)
        op = definition(value, "add", "mul", "shl")
        if op is None or ("nsw" if signed else "nuw") not in op.flags.split():
            return None
        left, right = (self._widened(arg, signed) for arg in op.args)
        return None if left is None or right is None else apply(op, left, right)

    def _fits(self, value: Value, bits: int) -> bool:
        """Whether it is a coordinate or the index of a loop, and never needs more bits."""
        number = self(value)
        index = next((atom for atom in number.atoms if number == Polynomial.of(atom)), None)
        if isinstance(index, Register):
            return bits >= _REGISTER_BITS
        if index not in self.loops or self.loops[index].opcode != "for":
            return False
        last = self.count(index) - 1
        if last.number is not None:
            return last.number < 1 << bits
        widening = definition(last.atoms[0], "zext")
        return widening is not None and last == Polynomial.of(widening.result) and widening.value.type.bits <= bits

    def is_natural(self, number: Polynomial) -> bool:
        counted = [atom for atom in number.atoms if isinstance(atom, Register) or atom in self.loops]
        return LowerBounds(dict.fromkeys(counted, 0)).is_natural(number)

    def count(self, atom: Value) -> Polynomial:
        """How many values a coordinate or the index of a loop takes."""
        if isinstance(atom, Register):
            return self.register("n" + atom.kind, atom.axis)
        return self(self.loops[atom].count)


def read_register(op: Op) -> Register | None:
    kind, _, axis = (op.callee or "").removeprefix(REGISTER).partition(".")
    return special_register(kind, axis) if calls(op, REGISTER) and axis in tuple(AXES) else None
