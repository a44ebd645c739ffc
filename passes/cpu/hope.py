"""Loop unswitching: a version of each loop of a reverse sweep without strong zeros, for a sweep that can be repeated.

    for i in range(n):                                      if is_hopeful:
        dx[i] += d * s if is_hopeful else strong(d, s)  =>      for i in range(n): dx[i] += d * s
                                                            else:
                                                                for i in range(n): dx[i] += strong(d, s)

Each version runs only where the flag has the value that stands in for it. Outside loops the strong zeros stay, as they
are always right. Both versions read the same tape, so a sweep that ends in a NaN needs no second forward sweep.
"""

from ..ir.operations import LOOPS
from ..ir.ops import Op, Region
from ..ir.rewrite import substitute, uses
from ..ir.values import FALSE, TRUE
from ..loops.bodies import version_loop


def unswitch_on_hope(body: Region) -> None:
    for flag in [op.result for op in body.ops if op.opcode == "tape.is_hopeful"]:
        loops = [loop for loop in _outermost_loops(body) if flag in uses(loop)]
        for loop in loops:
            is_cold = loop.is_cold
            hasty = version_loop(loop, flag)
            substitute(hasty.body, {flag: TRUE})
            loop.regions[1].ops[0].is_cold = is_cold  # some programs need their strong zeros in every call
        substitute(body, {flag: FALSE})
        for branch in loops:
            branch.args = [flag]


def _outermost_loops(region: Region) -> list[Op]:
    loops = [op for op in region.ops if op.opcode in LOOPS]
    arms = (arm for op in region.ops if op.opcode == "if" for arm in op.regions)
    return [*loops, *(loop for arm in arms for loop in _outermost_loops(arm))]
