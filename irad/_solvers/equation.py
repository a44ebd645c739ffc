"""A root's residual, compiled for the types of one solver: which floats are the unknowns, and how to evaluate it."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import models, register_model

from .._capture.rule_calls.memory import private_copy
from .._capture.rule_calls.parts import CompiledPart
from .._capture.rule_calls.state import uses_argument
from .._errors import IradError, definition_of, refusal
from .._functions.rule import Root
from .._tree.leaves import (
    Path,
    Typed,
    has_floats,
    holds,
    insert,
    is_group,
    leaves_of,
    member_of,
    pack,
    parts_of,
    unreachable_floats,
)
from .faults import Fault, refusal_for
from .vectors import ARRAY, Refill

_equations: dict[object, "RootEquation"] = {}
"""Numba never unloads the code that was compiled for one, so it stays too."""


class RootProblem(NamedTuple):
    """All that an equation is made from."""

    solver: Any
    """Its Python function."""
    outputs: tuple[int, ...]
    root: Root
    argument_types: tuple[Any, ...]
    result_type: Any


def equation_of(problem: RootProblem) -> "RootEquation":
    name, root = problem.solver.__name__, problem.root
    given = [*problem.argument_types, problem.result_type]
    residual = CompiledPart.of(root.residual, given, f"the residual of {name}")
    given += [residual.result_type, types.boolean]
    linear_solver = root.solve and CompiledPart.of(root.solve, given, f"the linear solver of {name}")
    # A part that is a plain function has another overload once its variables have changed.
    key = problem, tuple(part.overload.library for part in (residual, linear_solver) if part)
    if key not in _equations:
        _equations[key] = RootEquation(problem, residual, linear_solver)
    return _equations[key]


class RootEquation:
    """F(args, result) = 0. `args` are as on entry to the solver, from `pack_arguments`."""

    def __init__(self, problem: RootProblem, residual: CompiledPart, linear_solver: CompiledPart | None) -> None:
        self.problem, self.residual, self.linear_solver = problem, residual, linear_solver
        self.solver, self.outputs, self.root, _, result_type = problem
        self._require_plain_residual()
        self.unknowns = list(paths_not_left_out(result_type, residual.result_type))
        """The paths of the result's leaves that the equation determines."""
        unknown_types = [leaf.type for leaf in leaves_of(result_type, "") if leaf.path in self.unknowns]
        equation_types = [leaf.type for leaf in leaves_of(residual.result_type, "") if has_floats(leaf.type)]
        is_scalar = all(len(each) == 1 and isinstance(each[0], types.Float) for each in (unknown_types, equation_types))
        self.vector_type = types.float64 if is_scalar else ARRAY
        is_single = any(map(_holds_single_precision, [*unknown_types, *equation_types]))
        self.epsilon = float(np.finfo(np.float32 if is_single else np.float64).eps)
        name = uuid.uuid4().hex  # it goes into symbols, which the disk cache takes to other processes
        self.jacobian = JacobianType(name, self, is_transposed=False)
        self.transposed = JacobianType(name, self, is_transposed=True)

    def _require_plain_residual(self) -> None:
        type = self.residual.result_type
        if holds(type, types.Optional) or unreachable_floats(type) or not has_floats(type):
            problem = f"the residual of {self.solver.__name__} returns {type}"
            raise self.refusal(problem, "On every path it has to return floats: numbers, arrays and tuples of them.")

    def refusal(self, problem: str, advice: str) -> IradError:
        return refusal(problem, advice, definition_of(self.root.residual.py_func))

    def refusal_for(self, fault: Fault) -> IradError:
        culprit = self.root.solve if fault in (Fault.WRONG_SOLUTION_SIZE, Fault.UNSOLVED) else self.root.residual
        return refusal_for(fault, self.solver, culprit.py_func)

    def reads(self, position: int) -> bool:
        return uses_argument(self.root.residual, position)

    def unknowns_in(self, builder: Any, result: Typed) -> list[Typed]:
        return [member_of(builder, result, path) for path in self.unknowns]

    def _with_unknowns(self, context: Any, builder: Any, answer: Typed, data: Any) -> Typed:
        """A copy of the answer, whose unknowns come from a vector's data."""
        refill = Refill(context, builder, data)
        type, value = answer
        for leaf in leaves_of(type, ""):
            part = member_of(builder, answer, leaf.path)
            copy = refill.visit(*part) if leaf.path in self.unknowns else private_copy(context, builder, part)[1]
            value = insert(builder, value, copy, leaf.path)
        return type, value

    def evaluate(self, context: Any, builder: Any, args: Typed, answer: Typed, data: Any) -> Typed:
        """A new reference to the residual, with the unknowns of `answer` taken from a vector's data.

        The residual may use the result and the arguments in `out` as work space, so it gets copies of those.
        """
        given = unpack_arguments(builder, args)
        copies = {n: private_copy(context, builder, given[n]) for n in self.outputs if self.reads(n)}
        point = self._with_unknowns(context, builder, answer, data)
        passed = [copies.get(position, arg) for position, arg in enumerate(given)]
        residual = self.residual.call(context, builder, [*passed, point])
        for temporary in [*copies.values(), point]:
            context.nrt.decref(builder, *temporary)
        return residual


class JacobianType(types.Type):
    """The Jacobian of an equation in its unknowns, or its transpose. A value holds nothing: the type says it all."""

    def __init__(self, name: str, equation: RootEquation, is_transposed: bool) -> None:
        self.equation, self.is_transposed = equation, is_transposed
        super().__init__(f"{'transposed' if is_transposed else 'jacobian'}_{name}")

    @property
    def users_code(self) -> list[Any]:
        root = self.equation.root
        return [part for part in (root.residual, root.solve) if part is not None]

    @property
    def cache_key(self) -> object:
        """The same in every process. With `users_code`, it is all that the compiled code depends on."""
        solver, outputs, root, argument_types, result_type = self.equation.problem
        options = outputs, root.is_symmetric, root.solve is None
        return self.is_transposed, solver.__name__, options, repr(argument_types), repr(result_type)

    def __reduce__(self) -> tuple[Any, ...]:
        return _jacobian_of, (self.equation.problem, self.is_transposed)


def _jacobian_of(problem: RootProblem, is_transposed: bool) -> JacobianType:
    equation = equation_of(problem)
    return equation.transposed if is_transposed else equation.jacobian


register_model(JacobianType)(models.OpaqueModel)


def pack_arguments(context: Any, builder: Any, args: Sequence[Typed]) -> Typed:
    """After a None, since Numba warns of a tuple that starts with a function, as a root finder's arguments do."""
    return pack(context, builder, [(types.none, context.get_dummy_value()), *args])


def unpack_arguments(builder: Any, args: Typed) -> list[Typed]:
    return [member_of(builder, args, (index,)) for index in range(1, len(args[0]))]


def paths_not_left_out(type: Any, residual: Any, path: Path = ()) -> Iterator[Path]:
    """Those of the leaves with floats. Where the residual has the same structure, None in it leaves out that part."""
    if residual == types.none:
        return
    if is_group(type) and is_group(residual) and len(type.types) == len(residual.types):
        for index, (member, its_residual) in enumerate(zip(type.types, residual.types, strict=True)):
            yield from paths_not_left_out(member, its_residual, (*path, index))
    else:
        yield from (leaf.path for leaf in leaves_of(type, "", path) if has_floats(leaf.type))


def _holds_single_precision(type: Any) -> bool:
    return type in (types.float32, types.complex64) or any(map(_holds_single_precision, parts_of(type)))
