"""What to differentiate: a function for some argument types, and the part that each argument plays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numba.core import types

from .._errors import IradError, definition_of, refusal
from ..passes.interface import Role
from .leaves import Leaf, Path, has_floats, leaves_of


@dataclass(frozen=True)
class Problem:
    dispatcher: Any
    argument_types: tuple[Any, ...]
    roles: tuple[Role, ...]
    seed_type: Any = types.none
    """Shaped like the result, with None for what to ignore. A number serves for every entry below it."""
    twins: tuple[tuple[Path, Path], ...] = ()
    """Array leaves that are, shadow and all, an earlier leaf over again."""

    @cached_property
    def overload(self) -> Any:
        return resolve_overload(self.dispatcher, self.argument_types)

    @property
    def result_type(self) -> Any:
        return self.overload.signature.return_type

    @cached_property
    def arguments_type(self) -> Any:
        return types.BaseTuple.from_types(
            [types.none if isinstance(t, types.Omitted) else t for t in self.argument_types]
        )

    @cached_property
    def leaves(self) -> list[Leaf]:
        """The arrays, whose memory matters whatever their part, and the numbers whose derivative is wanted."""
        named = zip(self.argument_types, self.dispatcher._compiler.pysig.parameters, strict=True)
        found = [leaf for position, (type, name) in enumerate(named) for leaf in leaves_of(type, name, (position,))]
        return [leaf for leaf in found if leaf.is_array or self.role(leaf) is not Role.CONSTANT]

    def role(self, leaf: Leaf) -> Role:
        return self.roles[leaf.path[0]] if has_floats(leaf.type) else Role.CONSTANT

    def number(self, leaf: Leaf) -> int:
        """The leaf's place among `leaves`, or its twin's."""
        return [other.path for other in self.leaves].index(dict(self.twins).get(leaf.path, leaf.path))

    def refusal(self, problem: str, advice: str) -> IradError:
        return refusal(problem, advice, definition_of(self.dispatcher.py_func))


def resolve_overload(dispatcher: Any, argument_types: tuple[Any, ...]) -> Any:
    """The compiled function that a plain call would run. Numba has to compile it before capture lowers it again."""
    if dispatcher._can_compile:
        dispatcher.compile(argument_types)
        return dispatcher.overloads[argument_types]
    signatures = dispatcher.nopython_signatures
    chosen = dispatcher.typingctx.resolve_overload(dispatcher.py_func, signatures, argument_types, {})
    if chosen is None:
        raise TypeError(f"No matching definition for argument type(s) {', '.join(map(str, argument_types))}")
    return dispatcher.overloads[tuple(chosen.args)]


def require_floats(problem: Problem) -> None:
    names = problem.dispatcher._compiler.pysig.parameters
    for name, type, role in zip(names, problem.argument_types, problem.roles, strict=True):
        if role is not Role.CONSTANT and not has_floats(type):
            raise problem.refusal(
                f"`{name}` has type {type}, which holds no floats, so there is no derivative with respect to it",
                f"Pass a float, such as float({name}) or {name}.astype(float), or leave it constant.",
            )
