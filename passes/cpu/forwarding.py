"""Joins the halves of the adjoint of an update such as `y[i] += z`: clearing a shadow, then adding to it again."""

from ..analysis.polynomials import Polynomials
from ..ir.memory import Space
from ..ir.operations import PURE
from ..ir.ops import Op, Region, definition
from ..ir.values import number_of
from ..loops.inner_loops import may_meet


def forward_shadow_stores(body: Region) -> None:
    polynomials = Polynomials()
    for region in body.regions():
        latest: list[Op] = []  # the accesses since the last operation of unknown effect
        dropped: set[Op] = set()
        for op in region.ops:
            if op.opcode in PURE or op.opcode == "tape.load":
                continue
            if op.opcode not in ("load", "store", "accumulate") or op.access is None:
                latest = []
                continue
            if op.access.space is not Space.SHADOW:
                continue
            *earlier, clear = [None, *(each for each in latest[-64:] if each not in dropped and may_meet(each, op))]
            latest.append(op)
            if op.opcode != "accumulate" or not clear or clear.opcode != "store" or number_of(clear.args[0]) != 0:
                continue
            if polynomials(clear.args[1]) == polynomials(op.args[1]) and clear.args[0].type is op.args[0].type:
                op.opcode = "store"
                dropped.add(clear)
                load = definition(op.args[0], "load")
                if load and load is earlier[-1] and polynomials(load.args[0]) == polynomials(op.args[1]):
                    dropped.add(op)
        region.ops = [op for op in region.ops if op not in dropped]
