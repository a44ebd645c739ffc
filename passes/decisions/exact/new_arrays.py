"""For a short cut whose general side makes a new array, as `y if a == 0 else y + a * x` does.

The short cut then hands on that array, filled with its own values, and lets go of the one that it would have handed on.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ...analysis.effects import touched
from ...calculus.formula import Term
from ...ir.builder import Builder
from ...ir.ops import Op, Region, definition
from ...ir.types import Type
from ...ir.values import Const, Value, i64, is_undef
from ..refusals import GENERAL_SIDE, refuse_if
from ..speculation import Speculation
from ..suspects.dependences import Dependences


@dataclass(frozen=True)
class NewArray:
    data: int
    handle: int
    """Their places among the results of the branch."""
    element: Type

    @classmethod
    def of(cls, branch: Op, special: Region, general: Region, dependences: Dependences) -> "NewArray | None":
        """None unless there is just one, and nothing could tell it from the short cut's array."""
        pointers = [place for place, value in enumerate(general.yields) if value.type.is_pointer]
        differing = [place for place in pointers if not isinstance(general.yields[place], Const)]
        datas = [(place, op) for place in differing if (op := definition(general.yields[place], "data"))]
        if len(differing) != 2 or len(datas) != 1:
            return None
        ((data, marker),) = datas
        (handle,) = set(differing) - {data}
        made = dependences.points_to(marker.result)
        types = {op.value.type for op in general.walk() if op.opcode == "store" and touched(op) == made}
        if marker.base is not general.yields[handle] or not definition(marker.base, "call") or len(types) != 1:
            return None
        shared = dependences.points_to(special.yields[data]) - Speculation(special.ops, dependences).own
        tree = dependences.tree(branch)
        writers = [op for memory in (shared | made if shared else ()) for op in dependences.writers[memory]]
        if any(
            op not in tree.region or (not tree.contains(branch, op) and tree.may_follow(op, branch)) for op in writers
        ):
            return None
        return cls(data, handle, types.pop())

    def hand_on(
        self,
        builder: Builder,
        special: Region,
        general: list[Value],
        merged: Callable[[Value, Value], Value],
        dependences: Dependences,
    ) -> None:
        """`general` is what the copy of the general side yields."""
        program = dependences.program
        for mine, other in zip(special.yields, general, strict=True):
            if mine.type.is_int and not (is_undef(mine) or is_undef(other)):  # such as a length
                refuse_if(program, Term(builder.compare("ne", mine, other), builder), GENERAL_SIDE, builder.location)
        allocation = definition(general[self.handle], "call")
        assert allocation is not None
        count = builder.value("udiv", [allocation.arguments[0], i64(self.element.size)])
        with builder.inside(builder.branch(builder.compare("ne", count, 0)).body):
            loop = builder.loop(count)
            with builder.inside(loop.body):
                arrays = (special.yields[self.data], general[self.data])
                old, new = (builder.offset(array, loop.loop_index, self.element.size) for array in arrays)
                builder.store(merged(builder.load(self.element, old), builder.load(self.element, new)), new)
        builder.call(program.request.runtime.release, [special.yields[self.handle]])
        for place, value in enumerate(general):
            if value.type.is_pointer:
                special.yields[place] = value
