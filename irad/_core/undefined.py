"""Ends a forward sweep with a look at its outputs, if a rule in it may mark tangents as undefined.

A forward rule cannot see which of its results will be used. So it marks those that have no derivative, and the call is
refused only if a mark reaches an output. Whether there is such a rule is known once the whole program is captured.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numba.core import cgutils, types

from .._capture.context import TextLibrary, written_function
from .._tree.emitted.walk import Walk
from .._tree.leaves import Typed, member_of, pack
from ..passes.interface import Effect, External, Role
from .problem import Problem

Check = Callable[[Any, Any, Any], None]
"""Takes a context, a builder and a float, and emits what refuses if its tangent is marked."""
_NOTICE = "irad.undefined"


@dataclass(frozen=True, kw_only=True)
class _Notice(External):
    check: Check


def announce_marks(context: Any, check: Check) -> None:
    """Has `check` applied to the outputs of each forward sweep over the function that is being lowered."""
    context.active_code_library.externals[_NOTICE] = _Notice(Effect.INERT, check=check)


def watch_outputs(problem: Problem, context: Any, builder: Any, inputs: Any, outputs: Sequence[Typed]) -> None:
    """For a root function. It calls one that capture has written last, and that is empty unless there are marks."""
    if not problem.is_forward or problem.structure:
        return
    duplicated = [position for position, role in enumerate(problem.roles) if role is Role.DUPLICATED]
    in_place = [member_of(builder, (problem.inputs_type, inputs), (position,)) for position in duplicated]
    type, value = pack(context, builder, [*outputs, *in_place])
    name, sig = f"{builder.function.name}.watch", types.none(type)
    function_type = context.call_conv.get_function_type(sig.return_type, sig.args)
    context.call_native(builder, cgutils.get_or_insert_function(builder.module, function_type, name), sig, [value])
    context.active_code_library.dependencies.insert(0, lambda program: _write_watch(name, sig, program.externals))


def _write_watch(name: str, sig: Any, externals: dict[str, External]) -> TextLibrary:
    with written_function(name, sig) as (context, builder, args):
        library: TextLibrary = context.active_code_library
        if isinstance(notice := externals.get(_NOTICE), _Notice):
            _Watch(context, builder, notice.check).visit(sig.args[0], args[0])
        context.call_conv.return_value(builder, context.get_dummy_value())
    return library


class _Watch(Walk):
    def __init__(self, context: Any, builder: Any, check: Check) -> None:
        super().__init__(context, builder)
        self.check = check

    def scalar(self, value: Any) -> Any:
        self.check(self.context, self.builder, value)
        return value
