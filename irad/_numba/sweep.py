"""The native entries behind `autodiff` and `vjp`."""

import inspect
from functools import cached_property
from typing import Any

from numba.core import cgutils, types
from numba.core.typing import signature

from . import markers
from .adjoint import Adjoint, compile_adjoint
from .arrays import byte_count, fields_of
from .clone import clone
from .dispatch import Generated, Specialization
from .driver import Driver, Fill, call_checked, gradients_type
from .leaves import Path, Typed, has_floats, member_of, pack
from .problem import Problem, Seeding
from .root import STREAM, root_signature


def _taking(count: int) -> Any:
    def model() -> None: ...

    names = [inspect.Parameter(f"argument{n}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in range(count)]
    model.__signature__ = inspect.Signature(names)  # type: ignore[attr-defined]
    return model


class Sweep(Generated):
    """Takes the stream of seeds, a tuple of shadows, then the arguments. Returns the gradients and the result.

    If the seeds come later, the gradients are only models, and the seeds' stream, the tape and the derivatives' stream
    follow the result.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.nogil = bool(problem.dispatcher.targetoptions.get("nogil"))
        super().__init__(_taking(2 + len(problem.argument_types)), self.nogil)

    @cached_property
    def adjoint(self) -> Adjoint:
        adjoint: Adjoint = compile_adjoint(self.problem)
        return adjoint

    @cached_property
    def reverse(self) -> "ReverseSweep":
        return ReverseSweep(self.adjoint, self.nogil)

    def _forget(self) -> None:
        super()._forget()
        self.__dict__.pop("adjoint", None)
        self.__dict__.pop("reverse", None)

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        problem, is_split = self.problem, self.problem.seeding is Seeding.LATER
        parts = [gradients_type(problem), *root_signature(problem).return_type, *[types.uintp, STREAM] * is_split]

        def emit(context: Any, builder: Any, packed: Typed) -> Any:
            seeds, shadows, *given = (member_of(builder, packed, (n,)) for n in range(len(argument_types)))
            driver, tape = Driver(problem, self.adjoint, context, builder), cgutils.alloca_once(builder, markers.I64)
            extra = {"tape": tape} if is_split else {}
            if problem.seeding is Seeding.GIVEN:
                extra["seeds"] = fields_of(context, builder, seeds).data
            gradients, results = driver.call(pack(context, builder, given), shadows=shadows, **extra)
            values = [gradients, *cgutils.unpack_tuple(builder, results)]
            if is_split and driver.derivatives:
                values += [builder.load(tape), driver.derivatives[1]]
            return context.make_tuple(builder, types.Tuple(parts), values)

        return Specialization(types.Tuple(parts), emit, self.adjoint)


class _FillRecords(Fill):
    """Also clears the integer fields of structured arrays, which are zero in every other gradient."""

    def enter(self, type: Any, value: Any, path: Path) -> Any:
        context, builder = self.context, self.builder
        if isinstance(type, types.Array) and isinstance(type.dtype, types.Record) and has_floats(type):
            array = type, value
            cgutils.memset(builder, fields_of(context, builder, array).data, byte_count(context, builder, array), 0)
        return value


class ReverseSweep(Generated):
    """Takes a tape, the stream that it adds derivatives to, and models of the gradients. Returns the gradients."""

    def __init__(self, adjoint: Adjoint, nogil: bool) -> None:
        self.adjoint = adjoint
        super().__init__(_taking(3), nogil)

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        def emit(context: Any, builder: Any, packed: Typed) -> Any:
            tape, derivatives, models = (member_of(builder, packed, (n,)) for n in range(3))
            call_checked(
                context, builder, self.adjoint.reverse_address, signature(types.none, tape[0]), [tape[1]], lambda: None
            )
            fill = _FillRecords(context, builder, fields_of(context, builder, derivatives).data)
            return fill.visit(models[0], clone(context, builder, models))

        return Specialization(argument_types[2], emit, self.adjoint)


def sweep_for(problem: Problem) -> Sweep:
    """Kept on the function, so that it goes when the function does."""
    sweeps: dict[object, Sweep] = problem.dispatcher.__dict__.setdefault("_irad_sweeps", {})
    key = (problem.overload.library, problem)
    if key not in sweeps:
        sweeps[key] = Sweep(problem)
    return sweeps[key]
