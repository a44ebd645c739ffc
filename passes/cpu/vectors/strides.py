"""Stride versioning: a copy of an innermost loop for arrays whose rows are as short as the part of them that it uses.

    for j in range(n):                              if x.shape[1] == 3:
        ... x[j, 0], x[j, 1], x[j, 2] ...     =>        for j in range(n): ... x[3*j], x[3*j + 1], x[3*j + 2] ...
                                                    else:
                                                        the loop as it was

A type does not tell the length of a row. With a constant stride the loads and updates of neighbouring rows become
whole vectors. The copy runs only where the length is the constant that stands in for it.
"""

from collections import defaultdict
from collections.abc import Hashable

from ...ir.ops import Region
from ...ir.rewrite import substitute
from ...ir.values import Value, const
from ...loops.bodies import version_loop
from ...loops.inner_loops import InnerLoop, for_each_inner_loop
from .straight import ACCESSES, is_straight

_LONGEST_ROW = 4


def specialize_strides(body: Region) -> None:
    for_each_inner_loop(body, _specialize)


def _specialize(loop: InnerLoop) -> None:
    if is_straight(loop) and (row := _short_row(loop)):
        length, entries = row
        fast = version_loop(loop.op, loop.before.compare("eq", length, entries))
        substitute(fast.body, {length: const(length.type, entries)})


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
