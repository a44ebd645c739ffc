"""Turns the search for a largest or smallest entry into a search for its index, followed by one load.

The loop then carries no derivative, so it needs neither tape nor reverse.
"""

from ..ir.builder import Builder
from ..ir.operations import PURE
from ..ir.ops import Op, Region, Var, definition
from ..ir.rewrite import substitute
from ..ir.types import PTR
from ..ir.values import Value, i64
from ..loops.inner_loops import InnerLoop, for_each_inner_loop


def select_by_index(body: Region) -> None:
    reloaded: dict[Value, Value] = {}

    def change(loop: InnerLoop) -> None:
        if all(op.opcode in PURE or (op.opcode == "load" and op.is_plain) for op in loop.inside):
            for initial, param, following, final in list(loop.op.carried()):
                choice = definition(following, "select")
                if param.type.is_float and choice and param in choice.args[1:]:
                    reloaded.update(_rewrite(loop, choice, initial, param, final))

    for_each_inner_loop(body, change)
    substitute(body, reloaded)


def _rewrite(loop: InnerLoop, choice: Op, initial: Value, param: Var, final: Var) -> dict[Value, Value]:
    keeps_first = choice.args[1] is param
    load = definition(choice.args[1 + keeps_first], "load")
    place = loop.progression(load.args[0]) if load and load in loop.inside else None  # an earlier one may be stale
    if not load or not place:
        return {}
    so_far, found = loop.op.carry(i64(-1))
    indices = [so_far, loop.index] if keeps_first else [loop.index, so_far]
    loop.op.body.yields.append(Builder(loop.op.body.ops, choice.location).select(choice.args[0], *indices))
    after = loop.after
    branch = after.branch(after.compare("sge", found, 0))
    branch.is_repeat = True  # a check of bounds would keep the search alive where only the gradient is wanted
    with after.inside(branch.body):
        address = after.offset(place[0].build(after, PTR), found, place[1])
        branch.body.yields.append(after.load(final.type, address, alignment=load.alignment))
    branch.regions[1].yields.append(initial)
    return {final: branch.add_result(final.type)}
