"""Pickles a derivative as the call that made it, and a function with its rule and its derivatives.

Numba sends a dispatcher as its source, under an identifier by which each worker compiles it only once, and drops its
attributes. So the objects that irad has touched get pickling methods of their own, as attributes.
"""

import importlib
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import call
from types import MethodType
from typing import Any

from numba.core import serialize

from .captured import is_stable, readers, source_of
from .rule import Rule, functions_with_rules, rule_of

Name = tuple[str, str]
"""A module, and a qualified name in it."""


class Restorers:
    """Making a dispatcher gives it pickling methods, and unpickling a rule makes one. So the core fills these in."""

    as_dispatcher: Callable[[Any], Any]
    adopt_rule: Callable[[Any, Rule], None]


RESTORERS = Restorers()


@dataclass(frozen=True)
class Recipe:
    transform: Callable[..., Any]
    function: Any
    args: tuple[Any, ...]
    options: dict[str, Any]


def make_portable(thing: Any, recipe: Recipe | None = None) -> Any:
    """For a dispatcher, or with its recipe for any derivative."""
    attributes = vars(thing)
    if "__reduce_ex__" not in attributes:
        attributes.update(__reduce_ex__=MethodType(_reduce, thing), __setstate__=MethodType(_restore, thing))
    if recipe:
        attributes["_irad_recipe"] = recipe
    return thing


class _Call(partial[Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return call, (partial(self.func, *self.args, **self.keywords),)


def reduce_to_call(function: Callable[..., Any], *args: Any, **options: Any) -> tuple[Any, ...]:
    """For `__reduce__`: the object comes back as the result of this call, whose arguments may be lambdas."""
    return pickle.loads, (serialize.dumps(_Call(function, *args, **options)),)


def _reduce(thing: Any, protocol: int) -> tuple[Any, ...]:
    attributes = vars(thing)
    derivatives = {name: each for name, each in attributes.items() if hasattr(each, "_irad_recipe") and name[0] != "_"}
    if recipe := attributes.get("_irad_recipe"):
        make = partial(recipe.transform, recipe.function, *recipe.args, **recipe.options)
        derivatives.pop("differentiated", None)
    else:
        construct, args = thing.__reduce__()
        make = partial(construct, *args)
    distant = _distant_rules(source_of(thing)) if hasattr(thing, "py_func") and not recipe else {}
    return rebuild, (make,), (attributes.get("_irad_rule"), derivatives, distant)


def rebuild(make: Callable[[], Any]) -> Any:
    return make_portable(make())


def _restore(thing: Any, state: tuple[Rule | None, dict[str, Any], dict[Name, Rule]]) -> None:
    rule, derivatives, distant = state
    vars(thing).update(derivatives)
    if rule and rule.time > getattr(vars(thing).get("_irad_rule"), "time", 0):  # an old pickle undoes no later rule
        RESTORERS.adopt_rule(thing, rule)
    for (module, name), rule in distant.items():
        function = RESTORERS.as_dispatcher(reduce(getattr, name.split("."), importlib.import_module(module)))
        if rule_of(function) != rule:
            RESTORERS.adopt_rule(function, rule)


def _distant_rules(function: Any) -> dict[Name, Rule]:
    """The rules of the callees that a worker may get by importing them, where that would not bring the rule too."""
    found = {}
    for dispatcher in functions_with_rules():
        callee, rule = dispatcher.py_func, dispatcher._irad_rule
        module, name = callee.__module__, callee.__qualname__
        homes = {part.py_func.__module__ for part in rule.parts}
        if is_stable(module) or module == "__main__" or homes == {module}:
            continue
        named = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
        if (named is dispatcher or named is callee) and callee in readers(function):
            found[module, name] = rule
    return found
