"""Proves that no two threads meet at an address, so that its shadow needs no atomics.

An address is written as a polynomial, and read as a number in a mixed radix whose digits are the thread's coordinates
and the indices of loops. If each digit's weight is at least the whole range of those below it, the address determines
the digits, and with them the thread. Nothing is assumed of the indices that the user wrote.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass

from ..analysis.memory import Memory
from ..analysis.tree import Tree
from ..ir.ops import LOOPS, Op, Region, definition
from ..ir.values import Value, integer_of
from .emit import AXES, REGISTER, calls
from .interface import DeviceRequest
from .variance import varying_in_block, varying_in_grid

Atom = Value | str  # a register by name, or any value that is not taken apart
Monomial = frozenset[tuple[Atom, int]]
Polynomial = dict[Monomial, int]
_ONE: Monomial = frozenset()
_WIDEST_FLOAT = 8


@dataclass(frozen=True)
class _Digit:
    name: str
    weight: tuple[Monomial, int]
    bound: tuple[Monomial, int] | None


class Ownership:
    def __init__(self, body: Region, request: DeviceRequest, shared: Collection[int]) -> None:
        self.tree, self.shared, self.block = Tree(body), shared, request.geometry.block
        self.varying = {True: varying_in_block(body), False: varying_in_grid(body, shared)}
        self.strides: dict[Value, Value] = {body.params[data]: body.params[step] for data, step in request.strides}
        self.indices: dict[Atom, Op] = {op.body.params[0]: op for op in body.walk() if op.opcode in LOOPS}
        registers = [(op.callee or "") for op in body.walk() if calls(op, REGISTER)]
        read = [AXES.index(name[-1]) + 1 for name in registers if name[-2] == "."]
        self.axes = AXES[: request.geometry.rank or max(read, default=1)]
        self.known: dict[Value, Polynomial] = {}

    def owned(self, accesses: Iterable[Op]) -> frozenset[Memory]:
        """The memories in which these loads and stores reach each address from one thread at most."""
        by_memory: dict[Memory, list[Op]] = defaultdict(list)
        for op in accesses:
            for memory in op.access.memories if op.access else ():
                by_memory[memory].append(op)
        return frozenset(memory for memory, ops in by_memory.items() if self._apart(ops))

    def _apart(self, ops: list[Op]) -> bool:
        shapes, edges = set(), []
        for op in ops:
            if op.opcode not in ("load", "store") or not (found := self._decompose(op.args[-1])):
                return False
            shapes.add(found[:2])
            edges += [found[2], found[2] + (op.result if op.opcode == "load" else op.args[0]).type.size]
        if len(shapes) != 1:
            return False
        span: tuple[Monomial, int] | None = (_ONE, max(edges) - min(edges))
        for digit in sorted(shapes.pop()[1], key=lambda digit: (len(digit.weight[0]), abs(digit.weight[1]))):
            atoms, factor = digit.weight
            if span is None or not (span[0] <= atoms and abs(factor) >= span[1]):
                return False
            if not all(isinstance(atom, str) and atom.startswith(("ntid", "nctaid")) for atom, _ in atoms - span[0]):
                return False  # a factor that may be zero
            span = digit.bound and (_times(atoms, digit.bound[0]), abs(factor) * digit.bound[1])
        return True

    def _decompose(self, address: Value) -> tuple[Hashable, frozenset[_Digit], int] | None:
        """The part that all threads share, the digits, and a constant."""
        terms = dict(self._polynomial(address))
        bases = [(m, op) for m in terms for a, _ in m if isinstance(a, Value) and (op := definition(a, "argument"))]
        if len(bases) != 1:
            return None
        base, in_shared = bases[0][0], bases[0][1].payload in self.shared
        del terms[base]
        stride = self.strides.get(bases[0][1].args[0])
        if is_strided := stride is not None and all((stride, 1) in monomial for monomial in terms):
            terms = {monomial - {(stride, 1)}: factor * _WIDEST_FLOAT for monomial, factor in terms.items()}
        constant = terms.pop(_ONE, 0)
        coordinates = [f"{kind}.{axis}" for kind in ("tid", "ctaid")[: 2 - in_shared] for axis in self.axes]
        common, digits = set(), dict[Atom, _Digit]()
        for monomial, factor in terms.items():
            moving = [(atom, power) for atom, power in monomial if not self._is_fixed(atom, in_shared)]
            if not moving:
                common.add((monomial, factor))
                continue
            atom, power = moving[0]
            if len(moving) > 1 or power > 1 or atom in digits or not (atom in coordinates or atom in self.indices):
                return None
            name = atom if isinstance(atom, str) else "index"
            digits[atom] = _Digit(name, (monomial - {(atom, 1)}, factor), self._bound(atom, in_shared))
        distinct = frozenset(digits.values())
        if len(distinct) < len(digits) or any(name not in digits and self._register(name) for name in coordinates):
            return None
        return (base, is_strided, frozenset(common)), distinct, constant

    def _is_fixed(self, atom: Atom, in_shared: bool) -> bool:
        """The same for all threads that share the memory, and at all times."""
        if isinstance(atom, str):
            return atom.startswith(("ntid", "nctaid")) or (in_shared and atom.startswith("ctaid"))
        region = self.tree.region.get(atom)
        return region is not None and atom not in self.varying[in_shared] and not self.tree.loops_around(region)

    def _bound(self, atom: Atom, in_shared: bool) -> tuple[Monomial, int] | None:
        count = self._register("n" + atom) if isinstance(atom, str) else self._polynomial(self.indices[atom].args[0])
        if len(count) != 1:
            return None
        ((monomial, factor),) = count.items()
        return (monomial, factor) if factor > 0 and all(self._is_fixed(a, in_shared) for a, _ in monomial) else None

    def _register(self, name: str) -> Polynomial:
        kind, _, axis = name.partition(".")
        extent = None
        if axis and axis not in self.axes:
            extent = 1
        elif self.block and kind in ("tid", "ntid"):
            extent = self.block[AXES.index(axis)]
        if extent and kind.startswith("n"):
            return {_ONE: extent}
        return {} if extent == 1 else {frozenset({(name, 1)}): 1}

    def _polynomial(self, value: Value) -> Polynomial:
        if value not in self.known:
            derived = self._derive(value)
            self.known[value] = {frozenset({(value, 1)}): 1} if derived is None else derived
        return self.known[value]

    def _derive(self, value: Value) -> Polynomial | None:
        if (number := integer_of(value)) is not None:
            return _sum([(_ONE, number)])
        if widening := definition(value, "zext", "sext"):
            source = definition(widening.args[0], "pure_call")
            is_register = source and calls(source, REGISTER) and (source.callee or "")[-2] == "."
            return self._register((source.callee or "").removeprefix(REGISTER)) if source and is_register else None
        if choice := definition(value, "select"):  # the wraparound of negative indices
            test = definition(choice.args[0], "icmp")
            never = test and test.name == "slt" and integer_of(test.args[1]) == 0 and self._is_natural(test.args[0])
            return self._polynomial(choice.args[2]) if never else None
        op = definition(value, "add", "sub", "mul", "shl", "or", "offset")
        if op is None or value.type.bits != 64 or (op.opcode == "or" and "disjoint" not in op.flags):
            return None
        left, right = (self._polynomial(arg).items() for arg in op.args)
        if op.opcode == "mul":
            return _sum((_times(a, b), f * g) for a, f in left for b, g in right)
        if op.opcode == "shl":
            shift = integer_of(op.args[1])
            return _sum((a, f << shift) for a, f in left) if shift is not None and 0 <= shift < 32 else None
        scale = {"sub": -1, "offset": op.scale}.get(op.opcode, 1)
        return _sum([*left, *((b, g * scale) for b, g in right)])

    def _is_natural(self, value: Value) -> bool:
        return all(
            factor > 0 and all(isinstance(atom, str) or atom in self.indices for atom, _ in monomial)
            for monomial, factor in self._polynomial(value).items()
        )


def _times(left: Monomial, right: Monomial) -> Monomial:
    return frozenset((Counter(dict(left)) + Counter(dict(right))).items())


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    total: Polynomial = defaultdict(int)
    for monomial, factor in terms:
        total[monomial] += factor
    return {monomial: factor for monomial, factor in total.items() if factor}
