"""Arg-max recognition: turns the search for a largest or smallest entry into one for its index, and a load.

    for i in range(n):                          for i in range(n):
        if x[i] > best: best = x[i]     =>          if x[i] > best: best, at = x[i], i
    ... best ...                                ... (x[at] if at >= 0 else the initial best) ...

The loop then carries no derivative, so it needs neither tape nor reverse. The load finds the value that the loop
chose, as the loop writes no memory.
"""

from ..analysis.polynomials import Polynomial
from ..ir.builder import Builder
from ..ir.operations import PURE
from ..ir.ops import Carried, Op, Region, definition
from ..ir.values import i64
from ..loops.inner_loops import InnerLoop, for_each_inner_loop


def select_by_index(body: Region) -> None:
    for_each_inner_loop(body, _find_searches)


def _find_searches(loop: InnerLoop) -> None:
    if all(op.opcode in PURE or (op.opcode == "load" and op.is_plain) for op in loop.inside):
        for best in list(loop.op.carried()):
            choice = definition(best.following, "select")
            if best.param.type.is_float and choice and best.param in (choice.chosen, choice.otherwise):
                _search_index(loop, best, choice)


def _search_index(loop: InnerLoop, best: Carried, choice: Op) -> None:
    keeps_if_true = choice.chosen is best.param
    load = definition(choice.otherwise if keeps_if_true else choice.chosen, "load")
    if load is None or load not in loop.inside:  # what was loaded ahead of the loop may have been overwritten since
        return
    if (pattern := loop.pattern(load)) is None:
        return
    so_far, found = loop.op.carry(i64(-1))
    indices = (so_far, loop.index) if keeps_if_true else (loop.index, so_far)
    loop.op.body.yields.append(Builder(loop.op.body.ops, choice.location).select(choice.condition, *indices))
    after = loop.after
    branch = after.branch(after.compare("sge", found, 0))
    branch.is_repeat = True  # a check of bounds would keep the search alive where only the gradient is wanted
    was_found, was_not = branch.regions
    with after.inside(was_found):
        address = pattern.address(Polynomial.of(found)).build(after)
        was_found.yields.append(after.load(best.final.type, address, alignment=load.alignment))
    was_not.yields.append(best.initial)
    loop.rewriter.substitute(best.final, branch.add_result(best.final.type))
