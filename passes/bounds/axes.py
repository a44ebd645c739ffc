"""Finds the index along each axis, for accesses to an argument that may be a contiguous copy of the caller's array.

Past the end of a row, a copy has other entries than the original. So there each index has to stay within its own axis:

    load m + i * s0 + j * s1     =>     exit if m is a copy, and i >= n0 or j >= n1

The indices are the factors of the strides in the address. Views of the argument only multiply and permute those.
"""

from collections.abc import Iterator

from ..analysis.polynomials import Polynomial, Polynomials
from ..analysis.views import VIEW, axes_of, copy_flag
from ..ir.ops import Op, Region, definition
from ..ir.values import TRUE, Value, i64
from ..loops.comparisons import Guard
from .extents import Extent, Touch


def along_axes(body: Region, touches: list[Touch]) -> Iterator[Touch]:
    views = {op.base: op for op in body.ops if op.opcode == VIEW and copy_flag(op)}
    polynomials = Polynomials()
    for access in (touch.op for touch in touches if views and touch.op.opcode in ("load", "store")):
        address = polynomials(access.address)
        for view, guard in _sources(address.base, views):
            shape, strides = axes_of(view)
            chosen = {atom: _chosen(atom, guard) for atom in address.atoms}
            own = {atom: Polynomial.of(value) for atom, value in chosen.items() if value in (view.base, *strides)}
            indices = _factors(address.substituted(own) - Polynomial.of(view.base), strides)
            for index, length in zip(indices, shape, strict=False):
                yield Touch(access, Extent(index, length), i64(1), (guard,), copy_flag(view))


def _sources(pointer: Value | None, views: dict[Value, Op]) -> Iterator[tuple[Op, Guard]]:
    """The arguments that a pointer may be, each with the condition that chooses it."""
    if pointer in views:
        yield views[pointer], (TRUE, True)
    elif pointer and (choice := definition(pointer, "if", "select")):
        for guard in ((choice.condition, True), (choice.condition, False)):
            if (arm := _chosen(pointer, guard)) in views:
                yield views[arm], guard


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
