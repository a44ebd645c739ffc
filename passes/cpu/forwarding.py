"""Store-to-load forwarding for shadows. It joins the halves of the adjoint of an update such as `y[i] += z`.

    d = dy[i]                   d = dy[i]                   d = dy[i]
    dy[i] = 0           =>      dy[i] = d           =>
    dy[i] += d

Adding to a zero is storing, if nothing in between may alias the address. A store of what was just loaded from there
changes nothing.
"""

from ..analysis.polynomials import Polynomials
from ..ir.memory import Space
from ..ir.operations import PURE
from ..ir.ops import Op, Region, definition
from ..ir.rewrite import erase_all
from ..ir.values import number_of
from ..loops.noalias import may_alias

_LOOK_BACK = 64


def forward_shadow_stores(body: Region) -> None:
    polynomials = Polynomials()
    dead: set[Op] = set()
    for region in body.regions():
        recent: list[Op] = []  # the accesses to shadows since the last operation of unknown effect
        for op in region.ops:
            if op.opcode in PURE or op.opcode == "tape.load":
                continue
            if op.opcode not in ("load", "store", "accumulate") or op.access is None:
                recent = []
            elif op.access.space is Space.SHADOW:
                if op.opcode == "accumulate":
                    aliasing = [each for each in recent[-_LOOK_BACK:] if each not in dead and may_alias(each, op)]
                    dead.update(_forward(op, aliasing, polynomials))
                recent.append(op)
    erase_all(body, dead.__contains__)


def _forward(update: Op, earlier: list[Op], polynomials: Polynomials) -> list[Op]:
    """Makes the update a store if the last of `earlier` clears its address. Returns the stores that are then dead."""

    def is_same_place(other: Op) -> bool:
        return other.accessed_type is update.accessed_type and polynomials(other.address) == polynomials(update.address)

    if not earlier:
        return []
    clear = earlier[-1]
    if clear.opcode != "store" or number_of(clear.value) != 0 or not is_same_place(clear):
        return []
    update.become("store", update.args, alignment=update.alignment)
    load = definition(update.value, "load")
    return [clear, update] if load and earlier[-2:] == [load, clear] and is_same_place(load) else [clear]
