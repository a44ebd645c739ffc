"""What to differentiate: a function for some argument types, and the part that each argument plays."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from numba.core import types

from .._compat.dispatchers import parameter_names
from .._errors import IradError, definition_of, refusal
from .._functions.captured import Captured, original_of, source_of
from .._functions.overloads import resolve_overload
from .._functions.variant import hidden_parameters
from .._once import once
from .._tree.leaves import Leaf, Path, gradient_type, has_floats, has_memory, holds, leaves_of, unreachable_floats
from ..passes.interface import Role, Structure
from .modes import GRADIENT, InPlaceMode, ReplayMode, SplitMode, SweepMode, TangentMode
from .options import DEFAULTS, Options


class Probe(Enum):
    """What a derivative reports about its own run."""

    TAPE_COUNTS = auto()
    NAN_ORIGINS = auto()


@dataclass(frozen=True)
class Problem:
    dispatcher: Any
    argument_types: tuple[Any, ...]
    roles: tuple[Role, ...]
    mode: SweepMode = GRADIENT
    """Each entry of a linearization sets its own."""
    seeded: tuple[Path, ...] = ((),)
    """The parts of the result that have a cotangent."""
    outputs: tuple[int, ...] = ()
    """The arguments whose final contents have one too, later among the seeds."""
    captured: tuple[Captured, ...] = ()
    """Further inputs, which count as arguments after the real ones."""
    twins: tuple[tuple[Path, Path], ...] = ()
    """Array leaves that are, shadow and all, an earlier leaf over again."""
    repeats: tuple[tuple[int, int], ...] = ()
    """Arguments that are an earlier one over again, and that one. They are constant, and have no leaves."""
    probe: Probe | None = None
    options: Options = DEFAULTS
    owner: str = ""
    """The derivative that this one runs as a part of, and whose copies of the global arrays it has to read."""

    is_given_copies: bool = False
    """Whether the caller's strided arrays may themselves be copies, as a driver's inputs are."""

    @once
    def overload(self) -> Any:
        return resolve_overload(self.dispatcher, self.argument_types)

    @property
    def result_type(self) -> Any:
        return self.overload.signature.return_type

    @property
    def returned_type(self) -> Any:
        return types.none if self.drops_result else self.result_type

    @once
    def exported(self) -> list[Leaf]:
        """The arrays of floats in the result whose shadows the caller gets. `seeded` leaves them out."""
        leaves = leaves_of(self.result_type, "the result") if isinstance(self.mode, InPlaceMode) else []
        return [leaf for leaf in leaves if leaf.is_array and has_floats(leaf.type)]

    @property
    def outcome_types(self) -> list[Any]:
        """Those of the result and of the outputs."""
        return [self.result_type, *(self.inputs_type[position] for position in self.outputs)]

    @once
    def gradients_type(self) -> Any:
        pairs = zip(self.inputs_type, self.input_roles, strict=True)
        return types.BaseTuple.from_types([gradient_type(t) if role is Role.INPUT else types.none for t, role in pairs])

    @property
    def is_forward(self) -> bool:
        return isinstance(self.mode, TangentMode)

    @property
    def is_split(self) -> bool:
        return isinstance(self.mode, SplitMode | InPlaceMode)

    @property
    def is_replay(self) -> bool:
        return isinstance(self.mode, ReplayMode)

    @property
    def runs_on_copies(self) -> bool:
        """A tape that is replayed keeps only copies."""
        return self.is_replay or self.is_given_copies

    @property
    def is_pulled_later(self) -> bool:
        return self.is_split or self.is_replay

    @property
    def is_flat(self) -> bool:
        return self.mode.lanes is not None

    @property
    def lanes(self) -> int:
        return self.mode.lanes or 1

    @property
    def drops_result(self) -> bool:
        return isinstance(self.mode, TangentMode) and self.mode.drops_result

    @property
    def structure(self) -> Structure | None:
        return self.mode.structure if isinstance(self.mode, TangentMode) else None

    @property
    def tape_limit(self) -> int | None:
        return None if self.is_forward else self.options.tape_limit

    @property
    def returns_floats(self) -> bool:
        return has_floats(self.result_type)

    @once
    def inputs_type(self) -> Any:
        given = [types.none if isinstance(type, types.Omitted) else type for type in self.argument_types]
        return types.BaseTuple.from_types(given + [variable.type for variable in self.captured])

    @once
    def input_roles(self) -> tuple[Role, ...]:
        return (*self.roles, *[Role.INPUT] * len(self.captured))

    @once
    def input_names(self) -> list[str]:
        return [*parameter_names(self.dispatcher), *(variable.name for variable in self.captured)]

    @once
    def leaves(self) -> list[Leaf]:
        """All memory, which matters whatever its part, and the numbers whose derivative is wanted."""
        named = enumerate(zip(self.inputs_type, self.input_names, strict=True))
        found = [leaf for position, (type, name) in named for leaf in leaves_of(type, name, (position,))]
        found = [leaf for leaf in found if leaf.path[0] not in dict(self.repeats)]
        return [leaf for leaf in found if has_memory(leaf.type) or self.role(leaf) is not Role.CONSTANT]

    def role(self, leaf: Leaf) -> Role:
        return self.input_roles[leaf.path[0]] if has_floats(leaf.type) else Role.CONSTANT

    def is_direct(self, leaf: Leaf) -> bool:
        """Whether the caller provides the leaf's shadow. If not, its derivatives pass through a flat buffer."""
        if isinstance(self.mode, InPlaceMode):
            return leaf.is_array and self.role(leaf) is Role.DUPLICATED
        return (leaf.is_array or leaf.is_number) and not (self.is_split or self.is_flat)

    @once
    def buffered_leaves(self) -> list[Leaf]:
        """Those that have a part of the flat buffer."""
        return [leaf for leaf in self.leaves if not self.is_direct(leaf) and self.role(leaf) is not Role.CONSTANT]

    def is_own_shadow(self, leaf: Leaf) -> bool:
        """Whether the leaf's part of the flat buffer is laid out as its shadow is, and so serves as that."""
        fits = leaf.is_array and leaf.type.layout == "C" and leaf.type.dtype == types.float64
        return fits and not self.is_direct(leaf) and self.role(leaf) is Role.INPUT

    def number(self, leaf: Leaf) -> int:
        """The leaf's place among `leaves`, or its twin's."""
        return self._numbers[leaf.path]

    @once
    def _numbers(self) -> dict[Path, int]:
        own = {leaf.path: number for number, leaf in enumerate(self.leaves)}
        return own | {path: own[twin] for path, twin in self.twins if path in own}

    def refusal(self, problem: str, advice: str) -> IradError:
        return refusal(problem, advice, definition_of(source_of(self.dispatcher)))

    def require_reachable(self, name: str, type: Any) -> None:
        for part in unreachable_floats(type):
            kind = "a recursive type" if isinstance(part, types.DeferredType) else part
            raise self.refusal(
                f"{name} holds {kind}, whose floats irad cannot reach from outside the function",
                "Pass those floats in and out as numbers or arrays, and build the object inside the function.",
            )


def require_floats(problem: Problem) -> None:
    for name, type, role in zip(problem.input_names, problem.inputs_type, problem.input_roles, strict=True):
        if role is Role.CONSTANT:
            continue
        problem.require_reachable(f"`{name}`", type)
        if type == types.pyobject:
            advice = f"Pass np.asarray({name}). For tensors, make an operation with irad.to_torch or irad.to_jax."
            raise problem.refusal(f"`{name}` is an object that Numba does not know", advice)
        if not has_floats(type):
            named = zip(problem.input_names, problem.inputs_type, strict=True)
            others = ", ".join(repr(other) for other, its_type in named if has_floats(its_type))
            convert = f"Pass a float, such as float({name}) or {name}.astype(float)"
            raise problem.refusal(
                f"`{name}` has type {type}, which holds no floats, so there is no derivative with respect to it",
                ("Pass a float or an array of them in place of None" if type == types.none else convert)
                + (f", or leave it constant and choose wrt among {others}." if others else ", or leave it constant."),
            )
    for leaf in problem.leaves:
        if isinstance(leaf.type, types.Record) and problem.role(leaf) is not Role.CONSTANT:
            raise problem.refusal(f"`{leaf.name}` is a single record", "Pass a structured array of one element.")
    hidden = hidden_parameters(source_of(problem.dispatcher)).values()
    if names := {name for name, role in zip(hidden, problem.roles, strict=False) if role is not Role.CONSTANT}:
        resolve_overload(problem.dispatcher, problem.argument_types)
        original_of(problem.dispatcher).require_unshared(names)


def require_plain_inputs(problem: Problem) -> None:
    """Python has to be able to reach the floats that it lays out in a flat buffer."""
    for name, type in [*zip(problem.input_names, problem.inputs_type, strict=True), ("", problem.result_type)]:
        is_constant = name and problem.input_roles[problem.input_names.index(name)] is Role.CONSTANT
        if not is_constant and has_floats(type) and holds(type, types.StructRef):
            text = f"{f'`{name}`' if name else 'the result'} holds a StructRef, which takes one direction at a time"
            raise problem.refusal(text, "Use a tuple or a jitclass, or call jvp or vjp for each direction.")


def require_outputs(problem: Problem) -> None:
    for position in problem.outputs:
        name, type = problem.input_names[position], problem.inputs_type[position]
        if not (has_memory(type) and has_floats(type)):
            text = f"out names `{name}`, of type {type}, into which a function cannot write floats"
            raise problem.refusal(text, "Name the arrays or containers that it writes.")
    problem.require_reachable("the result", problem.result_type)
    if not (problem.returns_floats or problem.outputs):
        raise problem.refusal("this function returns no floats", "Name the arguments that it writes with out=.")
