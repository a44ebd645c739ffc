"""What a rule reaches without getting a copy: through pointers, and in global arrays that Numba reads in place."""

from collections.abc import Iterable
from typing import Any

from numba import typeof
from numba.core import cgutils, types

from ..._compat.compiled import Compiled
from ..._compat.libraries import linking_module
from ..._emit import markers
from ..._functions.captured import is_stable
from ..._functions.named_arrays import arrays_named_by, arrays_read_by, distinct
from ..._tree.emitted.arrays import fields_of
from ..._tree.leaves import Path, holds, leaves_of
from .memory import EverySlot

POINTERS = (types.ArrayCTypes, types.CPointer, types.RawPointer)


class References(EverySlot):
    """Collects pointers in a cell, from which the passes see where they lead."""

    visits_elements = False

    def __init__(self, context: Any, builder: Any) -> None:
        super().__init__(context, builder)
        self.cell, self.kept = (cgutils.alloca_once_value(builder, markers.POINTER(None)) for _ in range(2))

    def add(self, pointer: Any) -> None:
        """LLVM would drop all but the last plain store to the cell."""
        markers.note_store(self.builder, markers.raw(self.builder, pointer), self.cell)

    def add_global(self, array: Any) -> None:
        context = self.context
        builder = self.builder
        type = typeof(array).copy(readonly=True)
        self.add(fields_of(context, builder, (type, context.make_constant_array(builder, type, array))).data)

    def visit(self, type: Any, value: Any, path: Path = ()) -> Any:
        if not isinstance(type, POINTERS):
            return super().visit(type, value, path) if holds(type, POINTERS) else value
        builder = self.builder
        is_bare = not isinstance(type, types.ArrayCTypes)
        self.add(
            pointer := markers.raw(builder, value if is_bare else self.context.make_helper(builder, type, value).data)
        )
        # A snapshot of no bytes keeps the allocation alive.
        kept = markers.call(builder, "irad.snapshot", [pointer, markers.I64(0)], markers.POINTER)
        markers.note_store(builder, kept, self.kept)
        return value

    def _slot(self, type: Any, source: Any, target: Any, path: Path) -> None:
        if holds(type, POINTERS):
            self.visit(type, self.context.unpack_value(self.builder, type, source), path)


def written_pointers(context: Any, compiled: Any) -> set[int]:
    """The positions of the pointers through which LLVM has not proved that a compiled function only reads."""
    function = linking_module(compiled.library).get_function(compiled.fndesc.llvm_func_name)
    parameters = iter(list(function.arguments)[2:])
    found = set()
    for position, type in enumerate(compiled.signature.args):
        for leaf in leaves_of(type, ""):
            own = [next(parameters) for _ in context.get_arg_packer([leaf.type]).argument_types]
            if isinstance(leaf.type, POINTERS) and not {b"readonly", b"readnone"} & set(own[0].attributes):
                found.add(position)
    return found


def arrays_read_in_place(dispatchers: Iterable[Any]) -> list[Any]:
    """What their compiled versions read, and what one that compiles now would."""
    users = [dispatcher for dispatcher in dispatchers if not is_stable(dispatcher.py_func.__module__)]
    compiled = [Compiled(result, dispatcher) for dispatcher in users for result in dispatcher.overloads.values()]
    return distinct([*arrays_read_by(compiled), *(array for each in users for array in arrays_named_by(each.py_func))])
