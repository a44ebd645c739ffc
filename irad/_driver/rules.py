"""Plain Python functions with `defvjp` or `defjvp`. They and their rules run as Python, and are not followed."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._api.following import is_followed
from .._errors import MissingRuleError, definition_of, refusal
from .._functions.rule import Rule
from .._tree.treedef import flatten
from .._tree.values import copy_tree, float_leaves, is_float_leaf, zeros_like
from .frames import here, name_of, refused
from .leaves import Leaves
from .opaque import call_unfollowed
from .reach import Reach, reaches_tracked
from .recording import filled
from .run import Run
from .tape.memory import FLOATS
from .tape.places import Place
from .tape.steps import JointStep
from .trees import matching_leaves


def as_python(part: Any) -> Callable[..., Any]:
    """A part of a rule that was a plain function stays one."""
    return part.py_func if is_followed(part) else part  # type: ignore[no-any-return]


def bound_arguments(function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    """One for each parameter, as rules take them."""
    bound = inspect.signature(function, follow_wrapped=False).bind(*args, **keywords)
    bound.apply_defaults()
    return list(bound.arguments.values())


def run_untaped(run: Run, function: Any, call: Callable[[], Any], given: Sequence[Any]) -> Any:
    """All that it makes is a dead end, until a step gives its outputs a derivative."""
    error = refused(f"{name_of(function)} makes or changes this, but its rule does not cover it", "Name it in `out`.")
    return call_unfollowed(run, lambda *_: call(), [function, *given], {}, error)


def with_new_places(run: Run, returned: Any, given: Sequence[Any]) -> Any:
    """The result's leaves get derivatives of their own, so none may be an argument over again."""
    leaves, treedef = flatten(returned)
    old = Reach(run, given).arrays

    def own(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and any(np.may_share_memory(leaf, array) for array in old):
            leaf = leaf.copy()
        return run.new_place(leaf)[0]

    new = [own(leaf) if is_float_leaf(leaf) else leaf for leaf in leaves]
    return returned if all(a is b for a, b in zip(new, leaves, strict=True)) else treedef.unflatten(new)


def output_places(run: Run, result: Any) -> list[Place]:
    leaves = float_leaves(result)
    return [run.cells[id(leaf)] if isinstance(leaf, FLOATS) else run.memory.track(leaf) for leaf in leaves]


class RuleCall:
    def __init__(self, run: Run, function: Any, rule: Rule, args: Sequence[Any], keywords: dict[str, Any]) -> None:
        self._function, self._rule, self._location = function, rule, here()
        given = bound_arguments(function, args, keywords)
        self._inputs = [Leaves.of(run.memory, value).places for value in given]
        self._active = [n for n, places in enumerate(self._inputs) if any(places) and n not in rule.constants]
        self._arguments = copy_tree(given)
        is_split = rule.forward is not None and not run.tape.is_forward
        target = as_python(rule.forward) if is_split else function
        returned = run_untaped(run, function, lambda: target(*args, **keywords), given)
        self._saved: Sequence[Any] = returned[1:] if is_split else ()
        returned = returned[0] if is_split else returned
        self.returned = with_new_places(run, returned, given)
        result = rule.result_of(self.returned, given)
        self._result = copy_tree(result)
        outputs = output_places(run, result)
        run.tape.record(
            JointStep([place for n in self._active for place in self._inputs[n]], outputs, self._push, self._pull)
        )
        opaque = [leaf for n, value in enumerate(given) if n not in rule.constants for leaf in flatten(value)[0]]
        if reaches_tracked(run, function, [leaf for leaf in opaque if not is_float_leaf(leaf)]):
            problem = f"{name_of(function)} has differentiated data in an object or a variable, beyond its rule"
            run.tape.block(outputs, refused(problem, "Pass those numbers and arrays as arguments of their own."))

    def _parts(self, parts: dict[int | None, Any], decorator: str) -> list[tuple[int | None, Callable[..., Any]]]:
        wanted: Sequence[int | None] = [None] if None in parts else self._active
        if any(position not in parts for position in wanted):
            problem = f"{name_of(self._function)} has a rule, but not for this mode or for each differentiated argument"
            raise refusal(problem, f"Give it one with @irad.{decorator}.", self._location, MissingRuleError)
        return [(position, as_python(parts[position])) for position in wanted]

    def _pull(self, cotangents: list[Any]) -> list[Any]:
        derivatives: dict[int, Any] = {}
        for position, part in self._parts(self._rule.pullbacks, "defvjp"):
            cotangent = filled(zeros_like(self._result), cotangents)
            found = part(*copy_tree(self._arguments), copy_tree(self._result), cotangent, *self._saved)
            if position is None and len(self._arguments) == 1 and not self._is_wrapped(found):
                position = 0
            if position is None and not (isinstance(found, tuple | list) and len(found) == len(self._arguments)):
                raise self._misfit(part, f"no tuple of {len(self._arguments)}, one derivative for each argument")
            derivatives.update(enumerate(found) if position is None else [(position, found)])
        return [leaf for n in self._active for leaf in self._leaves(part, self._arguments[n], derivatives[n])]

    def _is_wrapped(self, found: Any) -> bool:
        is_single = isinstance(self._arguments[0], tuple) and len(self._arguments[0]) == 1
        return type(found) is tuple and len(found) == 1 and not is_single

    def _push(self, tangents: list[Any]) -> list[Any]:
        given, total = iter(tangents), [None] * len(float_leaves(self._result))
        trees = list(map(zeros_like, self._arguments))
        for position in self._active:
            trees[position] = filled(trees[position], [next(given) for _ in self._inputs[position]])
        for varied, part in self._parts(self._rule.pushforwards, "defjvp"):
            found = part(
                *copy_tree(self._arguments), copy_tree(self._result), *(trees if varied is None else [trees[varied]])
            )
            parts = self._leaves(part, self._result, found)
            total = [
                new if old is None else old if new is None else old + new for old, new in zip(total, parts, strict=True)
            ]
        return total

    def _leaves(self, part: Any, model: Any, derivative: Any) -> list[Any]:
        try:
            return matching_leaves(model, derivative)
        except ValueError as error:
            raise self._misfit(part, f"a derivative that does not fit: {error}") from None

    def _misfit(self, part: Any, what: str) -> Exception:
        problem = f"the rule for {name_of(self._function)} returns {what}"
        advice = "Give each derivative the structure and shape of its value, or return None for zero."
        return refusal(problem, advice, definition_of(getattr(part, "py_func", part)))
