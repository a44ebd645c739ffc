"""Proves that no two threads meet at an address, so that its shadow needs no atomics.

An address is written as a polynomial, and read as a number in a mixed radix whose digits are the thread's coordinates
and the indices of loops. If each digit's weight is at least the whole range of those below it, the address determines
the digits, and with them the thread. Where the weights are the extents or strides of an array, each axis is read that
way by itself, on the premise that its index stays within it. Nothing else is assumed of the user's indices.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from ...analysis.addresses import Axis, is_injective
from ...analysis.polynomials import LowerBounds, Polynomial
from ...analysis.tree import Tree
from ...ir.memory import Memory
from ...ir.ops import Op, Region, definition
from ...ir.values import Value
from ..interface import ArrayLayout, DeviceRequest
from ..premises import Premise
from ..variance import varying_in_block, varying_in_grid
from .axes import Axes
from .coordinates import Register, ThreadPolynomials


@dataclass(frozen=True)
class _Digit:
    coordinate: Register | None
    """None for the index of a loop."""
    axis: Axis


@dataclass(frozen=True)
class _Access:
    op: Op
    argument: Op
    offset: Polynomial

    @property
    def size(self) -> int:
        return self.op.accessed_type.size


class Ownership:
    def __init__(self, body: Region, request: DeviceRequest, shared: Collection[int]) -> None:
        self.tree = Tree(body)
        self.shared = shared
        self.may_assume = request.may_assume
        self.varying = {True: varying_in_block(body), False: varying_in_grid(body, shared)}
        self.layouts: dict[Value, ArrayLayout] = {body.params[layout.data]: layout for layout in request.layouts}
        self.polynomials = ThreadPolynomials(body, request.geometry)
        self.axes = Axes(body, self.tree, self.polynomials)
        self.premises: dict[Memory, set[Premise]] = defaultdict(set)
        """What the answers so far rest on."""

    def owned(self, accesses: Iterable[Op]) -> frozenset[Memory]:
        """The memories in which these loads and stores reach each address from one thread at most."""
        by_memory: dict[Memory, list[Op]] = defaultdict(list)
        for op in accesses:
            for memory in op.access.memories if op.access else ():
                by_memory[memory].append(op)
        proofs = {memory: found for memory, ops in by_memory.items() if (found := self._prove(ops)) is not None}
        for memory, premises in proofs.items():
            self.premises[memory].update(premises)
        return frozenset(proofs)

    def _prove(self, ops: list[Op]) -> list[Premise] | None:
        accesses = [access for op in ops if (access := self._access(op))]
        if len(accesses) < len(ops) or len({access.argument for access in accesses}) > 1:
            return None
        argument = accesses[0].argument
        in_shared = argument.number in self.shared
        layout = self.layouts.get(argument.base)
        if self._tell_thread([[access.offset for access in accesses]], [access.size for access in accesses], in_shared):
            return []
        return self._prove_by_axes(accesses, layout) if layout else None

    def _prove_by_axes(self, accesses: list[_Access], layout: ArrayLayout) -> list[Premise] | None:
        rows = [row for access in accesses if (row := self.axes.indices(access.offset, access.size, layout))]
        if len(rows) < len(accesses) or not self._tell_thread(list(zip(*rows, strict=True)), [1] * len(rows), False):
            return None
        premises = self.axes.premises(zip((access.op for access in accesses), rows, strict=True), layout)
        return premises if self.may_assume or not premises else None

    def _access(self, op: Op) -> _Access | None:
        if op.opcode not in ("load", "store"):
            return None
        address = self.polynomials(op.address)
        argument = definition(address.base, "argument") if address.base else None
        return _Access(op, argument, address - Polynomial.of(argument.result)) if argument else None

    def _tell_thread(self, axes: Sequence[Sequence[Polynomial]], sizes: Sequence[int], in_shared: bool) -> bool:
        """Each of `axes` has a number for each access. Together, they have to tell the thread."""
        told: set[Register | None] = set()
        for numbers in axes:
            forms = [form for number in numbers if (form := self._decompose(number, in_shared))]
            if len(forms) < len(numbers):
                return False
            starts = [number.constant for number in numbers]
            width = max(start + size for start, size in zip(starts, sizes, strict=True)) - min(starts)
            if len({(common, frozenset(digits)) for common, digits in forms}) == 1:
                _, digits = forms[0]
                if are_told_apart([digit.axis for digit in digits], width):
                    told.update(digit.coordinate for digit in digits)
        return told.issuperset(self._coordinates(in_shared))

    def _coordinates(self, in_shared: bool) -> list[Value]:
        """Those in which two threads that share the memory may differ."""
        return self.polynomials.coordinates("tid") if in_shared else self.polynomials.coordinates("tid", "ctaid")

    def _decompose(self, number: Polynomial, in_shared: bool) -> tuple[Polynomial, list[_Digit]] | None:
        """The part that all threads share, less its constant, and the digits."""
        digits = []
        for atom in [each for each in number.atoms if not self._is_fixed(each, in_shared)]:
            is_digit = atom in self._coordinates(in_shared) or atom in self.polynomials.loops
            if not is_digit or (parts := number.linear_in(atom)) is None:
                return None
            number, stride = parts
            if not all(self._is_fixed(each, in_shared) for each in stride.atoms):
                return None
            count = self.polynomials.count(atom)
            is_known = all(self._is_fixed(each, in_shared) for each in count.atoms)
            axis = Axis(stride, count if is_known else None)
            digits.append(_Digit(atom if isinstance(atom, Register) else None, axis))
        return (number.symbolic, digits) if len(set(digits)) == len(digits) else None

    def _is_fixed(self, atom: Value, in_shared: bool) -> bool:
        """The same for all threads that share the memory, and at all times."""
        if isinstance(atom, Register):
            return atom.is_extent or (in_shared and atom.kind == "ctaid")
        region = self.tree.region.get(atom)
        return region is not None and atom not in self.varying[in_shared] and not self.tree.loops_around(region)


def are_told_apart(axes: Sequence[Axis], width: int) -> bool:
    """Wherever an access runs, the loops around it have at least one iteration, and the launch has a thread."""
    extents = [atom for axis in axes for atom in axis.stride.atoms if isinstance(atom, Register) and atom.is_extent]
    counts = [axis.count for axis in axes if axis.count]
    return is_injective(axes, width, LowerBounds.of_positive([*counts, *map(Polynomial.of, extents)]))
