"""Plain Python functions with `defroot`, by the implicit function theorem.

The solver runs untaped. Its residual F is then followed with the result x held constant, which gives dF. One more step
has dx = -J⁻¹ dF, where J is the Jacobian of F in x, and comes from a recording of its own.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._functions.rule import Rule, rule_of
from .._solvers.faults import Fault, SolveError, refusal_for
from .._solvers.linear import solve_linear
from .._tree.treedef import flatten
from .._tree.values import copy_tree, float_leaves, zeros_like
from .arrays.equivalents import evaluate
from .calls import RULE_HANDLERS, follow
from .leaves import Leaves
from .reach import reaches_tracked
from .recording import Recording, filled
from .rules import RuleCall, as_python, bound_arguments, output_places, run_untaped, with_new_places
from .run import Run
from .tape.memory import FLOATS, fresh
from .tape.places import Array, float_fields
from .tape.steps import JointStep


def call_with_rule(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    rule = rule_of(function)
    assert rule is not None
    if not run.quietly(reaches_tracked, run, function, args, keywords):
        return run.quietly(run_untaped, run, function, lambda: function(*args, **keywords), [args, keywords])
    return run.quietly(RootCall if rule.root else RuleCall, run, function, rule, args, keywords).returned


RULE_HANDLERS.append(call_with_rule)


class RootCall:
    def __init__(self, run: Run, function: Any, rule: Rule, args: Sequence[Any], keywords: dict[str, Any]) -> None:
        assert rule.root is not None
        self._function, self._root, self._options = function, rule.root, run.options
        self._residual = as_python(rule.root.residual)
        given = bound_arguments(function, args, keywords)
        # The solver may overwrite its arguments, as it often does a first guess.
        on_entry = evaluate(_copied, given)
        self._arguments = _constant(on_entry)
        self._recording: Recording | None = None

        def solve() -> Any:
            returned = function(*args, **keywords)
            self._result = _constant(rule.result_of(returned, given))
            if not run.tape.is_forward and self._root.solve is None:
                self._recording = self._linearized(None)
            return returned

        self.returned = with_new_places(run, run_untaped(run, function, solve, given), given)
        residual = run.watching(follow(self._residual), *on_entry, _constant(self._result))
        result = rule.result_of(self.returned, given)
        self._equations, self._blank = Leaves.of(run.memory, residual), zeros_like(residual)
        self._unknowns, self._is_unknown = Leaves(), _unknown_leaves(result, residual)
        outputs = output_places(run, result)
        for leaf, place, is_unknown in zip(float_leaves(result), outputs, self._is_unknown, strict=True):
            if is_unknown:
                self._unknowns.append(leaf, place)
            else:
                run.tape.overwrite([place])
        self._require_square()
        run.tape.record(
            JointStep(self._equations.places, [p for p in self._unknowns.places if p], self._push, self._pull)
        )

    def _require_square(self) -> None:
        equations, unknowns = self._equations.size, self._unknowns.size
        if equations != unknowns:
            raise self._refusal(Fault.TOO_FEW if equations < unknowns else Fault.TOO_MANY, self._residual)

    def _linearized(self, tangents: list[Any] | None) -> Recording:
        recording = Recording([self._result], self._options, tangents)
        residual = recording.call(self._residual, *copy_tree(self._arguments), *recording.copies)
        recording.finish(self._residual, residual, is_kept=True)
        return recording

    def _spread(self, numbers: Array) -> list[Any]:
        """Over all float leaves of the result."""
        parts = self._unknowns.split(numbers)
        return [next(parts) if is_unknown else None for is_unknown in self._is_unknown]

    def _gathered(self, leaves: Sequence[Any]) -> Array:
        return self._unknowns.flattened([leaf for leaf, keeps in zip(leaves, self._is_unknown, strict=True) if keeps])

    def _push(self, tangents: list[Any]) -> list[Any]:
        rhs = self._equations.flattened(tangents)
        if self._root.solve is not None:
            return list(self._unknowns.split(-self._solved_by_user(filled(self._blank, tangents), False)))

        def product(vector: Array) -> Array:
            return self._equations.flattened(self._linearized(self._spread(vector)).pushed())

        return list(self._unknowns.split(-self._solved(product, rhs, is_transposed=False)))

    def _pull(self, cotangents: list[Any]) -> list[Any]:
        rhs, recording = self._unknowns.flattened(cotangents), self._recording
        if recording is None:
            tree = filled(self._blank, list(self._equations.split(rhs)))
            return list(self._equations.split(-self._solved_by_user(tree, True)))

        def product(vector: Array) -> Array:
            return self._gathered(recording.pull(list(self._equations.split(vector))))

        return list(self._equations.split(-self._solved(product, rhs, is_transposed=True)))

    def _solved(self, product: Callable[[Array], Array], rhs: Array, is_transposed: bool) -> Array:
        fields = (field for model in (*self._unknowns.models, *self._equations.models) for field in float_fields(model))
        epsilon = max(float(np.finfo(np.asarray(field).dtype).eps) for field in fields)
        try:
            return solve_linear(
                product, rhs, is_transposed=is_transposed, is_symmetric=self._root.is_symmetric, epsilon=epsilon
            )
        except SolveError as error:
            raise self._refusal(error.fault, self._residual) from None

    def _solved_by_user(self, rhs: Any, is_transposed: bool) -> Array:
        solve = as_python(self._root.solve)
        solution = solve(*copy_tree(self._arguments), copy_tree(self._result), rhs, is_transposed)
        found = Leaves()
        for leaf in float_leaves(solution):
            found.append(leaf, None)
        numbers = found.flattened(float_leaves(solution))
        if numbers.size != self._unknowns.size:
            raise self._refusal(Fault.WRONG_SOLUTION_SIZE, solve)
        return numbers

    def _refusal(self, fault: Fault, culprit: Any) -> Exception:
        return refusal_for(fault, self._function, getattr(culprit, "py_func", culprit))


def _copied(tree: Any) -> Any:
    leaves, treedef = flatten(tree)
    return treedef.unflatten([leaf.copy() if isinstance(leaf, np.ndarray) else leaf for leaf in leaves])


def _constant(tree: Any) -> Any:
    """A copy that the tape does not know."""
    leaves, treedef = flatten(copy_tree(tree))
    return treedef.unflatten([fresh(leaf) if isinstance(leaf, FLOATS) else leaf for leaf in leaves])


def _unknown_leaves(result: Any, residual: Any) -> list[bool]:
    """Where the residual is a tuple as long as the result, None marks a part that is constant."""
    if not (isinstance(result, tuple) and isinstance(residual, tuple) and len(result) == len(residual)):
        return [True] * len(float_leaves(result))
    return [equation is not None for part, equation in zip(result, residual, strict=True) for _ in float_leaves(part)]
