"""Stride versioning: a copy of an innermost loop in which the strides are constants.

    for j in range(n):                              if x.shape[1] == 3:
        ... x[j, 0], x[j, 1], x[j, 2] ...     =>        for j in range(n): ... x[3*j], x[3*j + 1], x[3*j + 2] ...
                                                    else:
                                                        the loop as it was

A type does not tell the length of a row. With a constant stride the loads and updates of neighbouring rows become
whole vectors. The copy runs only where the length is the constant that stands in for it.

A loop along the rows of a view, whose type does not tell whether it has gaps, likewise gets a copy for rows with none.
"""

from collections import defaultdict
from collections.abc import Hashable

from ...analysis.polynomials import Polynomial
from ...ir.builder import Builder
from ...ir.ops import Op, Region
from ...ir.rewrite import substitute
from ...ir.values import TRUE, Value, const
from ...loops.bodies import defined_in, version_loop
from ...loops.inner_loops import InnerLoop, for_each_inner_loop
from ..outer_loops.nests import only_inner_loop
from .straight import ACCESSES, is_straight

_LONGEST_ROW = 4


def specialize_strides(body: Region) -> None:
    around = {inner: outer for outer in body.walk() if (inner := only_inner_loop(outer))}

    def specialize(loop: InnerLoop) -> None:
        if not is_straight(loop):
            return
        if strides := _strides_along_rows(loop):
            # A branch between the two loops of a nest would keep later passes from reordering them.
            outer = around.get(loop.op)
            whole = outer if outer and defined_in(outer).isdisjoint(strides) else loop.op
            _version(whole, loop.rewriter.before(whole), strides, is_likely=False)
        elif row := _short_row(loop):
            _version(loop.op, loop.before, dict([row]), is_likely=True)

    for_each_inner_loop(body, specialize)


def _version(loop: Op, ahead: Builder, guesses: dict[Value, int], is_likely: bool) -> None:
    holds: Value = TRUE
    for value, number in guesses.items():
        holds = ahead.value("and", [holds, ahead.compare("eq", value, number)])
    fast = version_loop(loop, holds)
    loop.regions[1].ops[0].is_cold = is_likely
    substitute(fast.body, {value: const(value.type, number) for value, number in guesses.items()})


def _strides_along_rows(loop: InnerLoop) -> dict[Value, int]:
    """The unknown strides with the size of an entry for each, if all are the last of a view with several axes."""
    strides: dict[Value, int] = {}
    for op in loop.inside:
        if op.opcode not in ACCESSES or loop.stride(op) is not None:
            continue
        if (pattern := loop.pattern(op)) is None or len((stride := pattern.axes[0].stride).atoms) != 1:
            return {}
        (atom,) = stride.atoms
        rows = [term for term, scale in pattern.start.terms.items() if abs(scale) == 1 and len(term.factors) == 2]
        if stride not in (Polynomial.of(atom), -Polynomial.of(atom)) or all(atom in term.factors for term in rows):
            return {}
        strides[atom] = pattern.width
    return strides


def _short_row(loop: InnerLoop) -> tuple[Value, int] | None:
    """The one value that the unknown strides depend on, and how many neighbouring entries the loop uses of a row."""
    lengths: set[Value] = set()
    rows: dict[Hashable, set[int]] = defaultdict(set)
    for op in loop.inside:
        if op.opcode not in ACCESSES or loop.stride(op) is not None:
            continue
        if (pattern := loop.pattern(op)) is None or (stride := pattern.axes[0].stride).degree != 1:
            return None
        if stride.constant or {abs(scale) for scale in stride.terms.values()} != {pattern.width}:
            return None
        lengths.update(stride.atoms)
        rows[pattern.base, pattern.start.symbolic].add(pattern.start.constant // pattern.width)
    entries = max(map(len, rows.values()), default=0)
    are_whole = all(max(row) - min(row) + 1 == len(row) == entries for row in rows.values())
    return (lengths.pop(), entries) if len(lengths) == 1 and are_whole and 1 < entries <= _LONGEST_ROW else None
