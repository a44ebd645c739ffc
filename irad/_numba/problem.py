"""What to differentiate: a function for some argument types, and the part that each argument plays."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

from numba.core import types

from .._errors import IradError, definition_of, refusal
from ..passes.interface import Role
from .captured import Captured
from .leaves import Leaf, Path, has_floats, has_memory, leaves_of, unreachable_floats


class Seeding(Enum):
    ONE = auto()
    GIVEN = auto()  # as a stream of floats and lengths, in the order of a `Walk`
    LATER = auto()  # the forward sweep returns such a stream, and the reverse sweep is a call of its own


@dataclass(frozen=True)
class Problem:
    dispatcher: Any
    argument_types: tuple[Any, ...]
    roles: tuple[Role, ...]
    seeding: Seeding = Seeding.ONE
    seeded: tuple[Path, ...] = ((),)
    """The parts of the result that have a cotangent."""
    outputs: tuple[int, ...] = ()
    """The arguments whose final contents have one too, later in the stream."""
    captured: tuple[Captured, ...] = ()
    """Further inputs, which count as arguments after the real ones."""
    twins: tuple[tuple[Path, Path], ...] = ()
    """Array leaves that are, shadow and all, an earlier leaf over again."""
    repeats: tuple[tuple[int, int], ...] = ()
    """Arguments that are an earlier one over again, and that one. They are constant, and have no leaves."""
    reports: bool = False

    @cached_property
    def overload(self) -> Any:
        return resolve_overload(self.dispatcher, self.argument_types)

    @property
    def result_type(self) -> Any:
        return self.overload.signature.return_type

    @property
    def returns_floats(self) -> bool:
        return has_floats(self.result_type)

    @cached_property
    def inputs_type(self) -> Any:
        given = [types.none if isinstance(type, types.Omitted) else type for type in self.argument_types]
        return types.BaseTuple.from_types(given + [variable.type for variable in self.captured])

    @cached_property
    def input_roles(self) -> tuple[Role, ...]:
        return (*self.roles, *[Role.INPUT] * len(self.captured))

    @cached_property
    def input_names(self) -> list[str]:
        return [*self.dispatcher._compiler.pysig.parameters, *(variable.name for variable in self.captured)]

    @cached_property
    def leaves(self) -> list[Leaf]:
        """All memory, which matters whatever its part, and the numbers whose derivative is wanted."""
        named = enumerate(zip(self.inputs_type, self.input_names, strict=True))
        found = [leaf for position, (type, name) in named for leaf in leaves_of(type, name, (position,))]
        found = [leaf for leaf in found if leaf.path[0] not in dict(self.repeats)]
        return [leaf for leaf in found if has_memory(leaf.type) or self.role(leaf) is not Role.CONSTANT]

    def role(self, leaf: Leaf) -> Role:
        return self.input_roles[leaf.path[0]] if has_floats(leaf.type) else Role.CONSTANT

    def is_direct(self, leaf: Leaf) -> bool:
        """Whether the caller provides the leaf's shadow. If not, its derivatives come back in a stream."""
        return (leaf.is_array or leaf.is_number) and self.seeding is not Seeding.LATER

    def number(self, leaf: Leaf) -> int:
        """The leaf's place among `leaves`, or its twin's."""
        return [other.path for other in self.leaves].index(dict(self.twins).get(leaf.path, leaf.path))

    def refusal(self, problem: str, advice: str) -> IradError:
        return refusal(problem, advice, definition_of(self.dispatcher.py_func))

    def require_reachable(self, name: str, type: Any) -> None:
        for part in unreachable_floats(type):
            kind = "a recursive type" if isinstance(part, types.DeferredType) else part
            raise self.refusal(
                f"{name} holds {kind}, whose floats irad cannot reach from outside the function",
                "Pass those floats in and out as numbers or arrays, and build the object inside the function.",
            )


def resolve_overload(dispatcher: Any, argument_types: tuple[Any, ...]) -> Any:
    """The compiled function that a plain call would run. Numba has to compile it before capture lowers it again."""
    if dispatcher.targetoptions.get("forceobj"):
        problem = "this function is compiled in object mode, so it runs in Python, where irad cannot follow it"
        raise refusal(problem, "Compile it with @njit.", definition_of(dispatcher.py_func))
    if dispatcher._can_compile:
        if argument_types not in dispatcher.overloads:
            dispatcher.compile(argument_types)
        return dispatcher.overloads[argument_types]
    signatures = dispatcher.nopython_signatures
    chosen = dispatcher.typingctx.resolve_overload(dispatcher.py_func, signatures, argument_types, {})
    if chosen is None:
        raise TypeError(f"No matching definition for argument type(s) {', '.join(map(str, argument_types))}")
    return dispatcher.overloads[tuple(chosen.args)]


def require_floats(problem: Problem) -> None:
    for name, type, role in zip(problem.input_names, problem.inputs_type, problem.input_roles, strict=True):
        if role is Role.CONSTANT:
            continue
        problem.require_reachable(f"`{name}`", type)
        if not has_floats(type):
            raise problem.refusal(
                f"`{name}` has type {type}, which holds no floats, so there is no derivative with respect to it",
                f"Pass a float, such as float({name}) or {name}.astype(float), or leave it constant.",
            )
    for leaf in problem.leaves:
        if isinstance(leaf.type, types.Record) and problem.role(leaf) is not Role.CONSTANT:
            raise problem.refusal(f"`{leaf.name}` is a single record", "Pass a structured array of one element.")
