"""The native entries behind `autodiff` and `vjp`."""

import inspect
from typing import Any

from numba.core import cgutils, types
from numba.core.typing import signature

from .._emit import markers
from .._functions.captured import is_stable, original_of, source_of
from .._functions.reach import functions_run_by
from .._functions.watch import Watch, compilation
from .._once import once
from .._tree.arrays import fields_of
from .._tree.clone import clone
from .._tree.leaves import Typed, gradient_type, member_of, pack
from .call_emitter import CallEmitter, Fill, call_checked, gradients_type
from .derivative import CompiledDerivative, compile_derivative
from .dispatch import Generated, Specialization, model_with
from .problem import Problem, Seeding
from .root import STREAM, root_signature
from .tangent_emitter import TangentEmitter


def _taking(count: int) -> Any:
    return model_with(
        [inspect.Parameter(f"argument{n}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in range(count)]
    )


class Sweep(Generated):
    """Takes the stream of seeds, a tuple of shadows, then the arguments. Returns the gradients and the result.

    If the seeds come later, the gradients are only models, and the seeds' stream, the tape and the derivatives' stream
    follow the result.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._watches: list[Watch] = []
        self.nogil = bool(problem.dispatcher.targetoptions.get("nogil"))
        super().__init__(_taking(2 + len(problem.argument_types)), self.nogil)

    @once
    def adjoint(self) -> CompiledDerivative:
        with compilation() as self._watches:
            adjoint: CompiledDerivative = compile_derivative(self.problem)
        return adjoint

    def is_current(self) -> bool:
        """If not it is replaced, and stays as it is for the pullbacks that it has made."""
        return all(watch.holds() for watch in self._watches)

    def adjoints(self) -> list[CompiledDerivative]:
        return [self.adjoint] if "adjoint" in vars(self) else []

    @once
    def reverse(self) -> "ReverseSweep":
        return ReverseSweep(self)

    @once
    def plain(self) -> "PlainCall":
        return PlainCall(self)

    @property
    def written_arguments(self) -> set[int]:
        return {self.problem.leaves[number].path[0] for number, _ in self.adjoint.written}

    def _forget(self) -> None:
        super()._forget()
        self.__dict__.pop("adjoint", None)
        self.__dict__.pop("reverse", None)
        self.__dict__.pop("plain", None)

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        problem, is_split = self.problem, self.problem.seeding is Seeding.LATER
        parts = [gradients_type(problem), *root_signature(problem).return_type, *[types.uintp, STREAM] * is_split]

        def emit(context: Any, builder: Any, packed: Typed) -> Any:
            seeds, shadows, *given = (member_of(builder, packed, (n,)) for n in range(len(argument_types)))
            driver, tape = (
                CallEmitter(problem, self.adjoint, context, builder),
                cgutils.alloca_once(builder, markers.I64),
            )
            extra = {"tape": tape} if is_split else {}
            if problem.seeding is Seeding.GIVEN:
                extra["seeds"] = fields_of(context, builder, seeds).data
            gradients, results = driver.call(pack(context, builder, given), shadows=shadows, **extra)
            values = [gradients, *cgutils.unpack_tuple(builder, results)]
            if is_split and driver.derivatives:
                values += [builder.load(tape), driver.derivatives[1]]
            return context.make_tuple(builder, types.Tuple(parts), values)

        return Specialization(types.Tuple(parts), emit, self.adjoint)


class TangentSweep(Sweep):
    """Takes nothing, a tuple of tangents, then the arguments. Returns the outputs' tangents and the result."""

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        problem = self.problem
        outputs = types.Tuple(
            [gradient_type(t) for t in (problem.result_type, *(problem.inputs_type[n] for n in problem.outputs))]
        )

        def emit(context: Any, builder: Any, packed: Typed) -> Any:
            _, tangents, *given = (member_of(builder, packed, (n,)) for n in range(len(argument_types)))
            driver = TangentEmitter(problem, self.adjoint, context, builder)
            result, stream = driver.push(pack(context, builder, given), tangents)
            found = driver.unpack(
                stream, [result, *(member_of(builder, driver.originals, (n,)) for n in problem.outputs)]
            )
            context.nrt.decref(builder, *stream)
            return pack(context, builder, [pack(context, builder, found), result])[1]

        return Specialization(types.BaseTuple.from_types([outputs, problem.result_type]), emit, self.adjoint)


class StreamSweep(Sweep):
    """Takes the stream of seeds, that of the inputs, then the arguments. Returns the root's results and the tape."""

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        problem = self.problem
        result_type = types.BaseTuple.from_types([*root_signature(problem).return_type, types.uintp])

        def emit(context: Any, builder: Any, packed: Typed) -> Any:
            seeds, inputs, *given = (member_of(builder, packed, (n,)) for n in range(len(argument_types)))
            tape = cgutils.alloca_once_value(builder, markers.I64(0))
            results = CallEmitter(problem, self.adjoint, context, builder).call_on_streams(
                pack(context, builder, given), inputs, fields_of(context, builder, seeds).data, tape
            )
            return context.make_tuple(
                builder, result_type, [*cgutils.unpack_tuple(builder, results), builder.load(tape)]
            )

        return Specialization(result_type, emit, self.adjoint)


class ReverseSweep(Generated):
    """Takes a tape, the stream that it adds derivatives to, and models of the gradients. Returns the gradients."""

    def __init__(self, sweep: Sweep) -> None:
        self.problem, self.adjoint = sweep.problem, sweep.adjoint
        self._overruled = ""
        super().__init__(_taking(3), sweep.nogil)

    def adjoints(self) -> list[CompiledDerivative]:
        return [self.adjoint]

    def notice_rule(self, dispatcher: Any, changes_pullbacks: bool) -> None:
        """A tape holds what the old rule needs, and not what the new one does."""
        function, source = dispatcher.py_func, source_of(self.problem.dispatcher)
        if not changes_pullbacks or is_stable(function.__module__):
            return
        is_copy = hasattr(source, "_irad_hidden") and source.__code__ == function.__code__
        if is_copy or function in functions_run_by(original_of(self.problem.dispatcher)):
            self._overruled = function.__name__
            self._forget()

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        if self._overruled:
            problem = f"{self._overruled} has been given a rule since the call that this pullback belongs to"
            raise self.problem.refusal(problem, "Call the function again, for a pullback that follows the rule.")

        def emit(context: Any, builder: Any, packed: Typed) -> Any:
            tape, derivatives, models = (member_of(builder, packed, (n,)) for n in range(3))
            call_checked(
                context, builder, self.adjoint.reverse_address, signature(types.none, tape[0]), [tape[1]], lambda: None
            )
            fill = Fill(context, builder, fields_of(context, builder, derivatives).data)
            return fill.visit(models[0], clone(context, builder, models))

        return Specialization(argument_types[2], emit, self.adjoint)


class PlainCall(Generated):
    """Takes the arguments of a sweep, and runs only the function, if the sweep would accept their aliases."""

    def __init__(self, sweep: Sweep) -> None:
        self.problem, self.adjoint = sweep.problem, sweep.adjoint
        super().__init__(_taking(len(self.problem.argument_types)), sweep.nogil)

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        def emit(context: Any, builder: Any, packed: Typed) -> Any:
            return CallEmitter(self.problem, self.adjoint, context, builder).call_plainly(packed)

        return Specialization(self.problem.result_type, emit, self.adjoint)


def sweep_for(problem: Problem) -> Sweep:
    """Kept on the function, so that it goes when the function does."""
    sweeps: dict[object, Sweep] = problem.dispatcher.__dict__.setdefault("_irad_sweeps", {})
    key = (problem.overload.library, problem)
    if key not in sweeps or not sweeps[key].is_current():
        kind = StreamSweep if problem.in_streams else TangentSweep if problem.seeding is Seeding.FORWARD else Sweep
        sweeps[key] = kind(problem)
    return sweeps[key]
