"""Finds the index along each axis, for accesses to an argument that may be a contiguous copy of the caller's array.

Past the end of a row, a copy has other entries than the original. So there each index has to stay within its own axis:

    load m + i * s0 + j * s1     =>     exit if m is a copy, and i >= n0 or j >= n1

The indices are the factors of the strides in the address. Views of the argument only multiply and permute those.

That fails once the copy has been through memory, a call or a loop's variable. Then every index that the front end has
marked is checked instead, in all arrays that may be a view of the copy, whether or not anything is read there.
"""

from collections import defaultdict
from collections.abc import Iterator

from ..analysis.points_to import PointsTo
from ..analysis.polynomials import Polynomial, Polynomials
from ..analysis.views import VIEW, axes_of, copy_flag, is_index
from ..ir.memory import Memory
from ..ir.ops import Function, Op, Var, definition
from ..ir.types import I64
from ..ir.values import TRUE, Value, i64
from ..loops.comparisons import Guard
from ..program import Program
from .extents import Extent, Touch
from .relevance import address_of


def along_axes(program: Program, points_to: PointsTo, accesses: set[Op]) -> dict[Function, list[Touch]]:
    body = program.root.body
    copies = {op: points_to(op.base) for op in body.walk() if op.opcode == VIEW and copy_flag(op)}
    views = {op.base: op for op in body.ops if op in copies}
    memories = frozenset[Memory]().union(*copies.values())
    polynomials = Polynomials()
    touches: list[Touch] = []
    is_lost = False
    for access in (op for op in program.walk() if op in accesses and points_to(address_of(op)) & memories):
        address = polynomials(address_of(access))
        for pointer, guard in _sources(address.base or address_of(access)):
            is_known = pointer in views and access.opcode in ("load", "store")
            found = list(_of_access(access, address, views[pointer], guard)) if is_known else []
            is_lost |= not found and bool(points_to(pointer) & memories)
            touches += found
    return _of_markers(program, points_to, copies) if is_lost else {program.root: touches}


def _of_access(access: Op, address: Polynomial, view: Op, guard: Guard) -> Iterator[Touch]:
    shape, strides = axes_of(view)
    chosen = {atom: _chosen(atom, guard) for atom in address.atoms}
    own = {atom: Polynomial.of(value) for atom, value in chosen.items() if value in (view.base, *strides)}
    indices = _factors(address.substituted(own) - Polynomial.of(view.base), strides)
    for index, length in zip(indices, shape, strict=False):
        yield Touch(access, Extent(index, length), i64(1), (guard,), copy_flag(view))


def _of_markers(
    program: Program, points_to: PointsTo, copies: dict[Op, frozenset[Memory]]
) -> dict[Function, list[Touch]]:
    """Each callee gets the flags of all the copies as further parameters."""
    touches: dict[Function, list[Touch]] = defaultdict(list)
    for function in program.functions:
        flags: dict[Op, Value] = dict.fromkeys(copies, i64(0))
        if function is not program.root:
            params = {view: Var(I64) for view in copies}
            function.body.params += params.values()
            flags |= params
        for op in function.body.walk():
            if op in copies and (flag := copy_flag(op)):
                flags[op] = flag
            elif op.opcode == "invoke":
                op.args += flags.values()
            elif is_index(op):
                extent = Extent(Polynomial.of(*op.rest), op.size)
                own = dict.fromkeys(flags[view] for view in copies if copies[view] & points_to(op.base))
                touches[function] += [Touch(op, extent, i64(1), flag=flag) for flag in own]
    return touches


def _sources(pointer: Value) -> list[tuple[Value, Guard]]:
    """What a pointer may be, each with the condition that chooses it."""
    if (choice := definition(pointer, "if", "select")) is None:
        return [(pointer, (TRUE, True))]
    return [(_chosen(pointer, guard), guard) for guard in ((choice.condition, True), (choice.condition, False))]


def _chosen(value: Value, guard: Guard) -> Value:
    condition, truth = guard
    choice = definition(value, "if", "select")
    if choice is None or choice.condition is not condition:
        return value
    if choice.opcode == "select":
        return choice.chosen if truth else choice.otherwise
    then, otherwise = choice.regions
    return dict[Value, Value](zip(choice.results, (then if truth else otherwise).yields, strict=True))[value]


def _factors(distance: Polynomial, strides: list[Value]) -> list[Polynomial]:
    """None at all, unless the distance is made of these strides and of a place within an item."""
    factors = []
    for stride in strides:
        if (parts := distance.linear_in(stride)) is None:
            return []
        distance, factor = parts
        factors.append(factor)
    is_mixed = any(stride in factor.atoms for factor in factors for stride in strides)
    return [] if distance.terms or is_mixed else factors
