"""Strip-mining: a new loop takes whole groups of a loop's iterations, and the loop itself keeps those that are left."""

from collections.abc import Callable

from ...ir.builder import Builder
from ...ir.ops import Op, Region
from ...ir.values import Value, i64
from ...loops.bodies import remap_index


def count_groups(loop: Op, builder: Builder, size: int, is_allowed: Value) -> Value:
    return builder.select(is_allowed, builder.value("udiv", [loop.count, i64(size)]), i64(0))


def run_groups_first(loop: Op, builder: Builder, groups: Value, size: int, write: Callable[[], list[Value]]) -> None:
    """`builder` stands ahead of the loop. `write` emits the new loop there, and gives its final variables."""
    branch = builder.branch(builder.compare("ne", groups, 0))
    taken, skipped = branch.regions
    with builder.inside(taken):
        taken.yields = write()
    skipped.yields = loop.rest
    so_far = [branch.add_result(variable.type) for variable in loop.rest]

    count = loop.count
    done = builder.mul(groups, size)
    left = builder.sub(count, done)
    remainder = loop.copy([left, *so_far], loop.regions)
    remap_index(remainder, lambda top, index: top.add(index, done, "nuw nsw"))
    loop.become("if", [builder.compare("ne", left, 0)])
    loop.regions = (Region([], [remainder], [count, *remainder.results[1:]]), Region([], [], [count, *so_far]))
