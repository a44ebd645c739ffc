"""Makes a dispatcher of what the user passes, and tells the derivatives that depend on it of a new rule."""

import types as python_types
import weakref
from dataclasses import dataclass, replace
from typing import Any, Protocol

from numba import njit
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from .._compat.dispatchers import kernel_function
from .._errors import IradError
from .._functions.advice import for_non_function
from .._functions.arguments import Selector, inputs_of
from .._functions.captured import Captured
from .._functions.pickling import RESTORERS, make_portable
from .._functions.plain import freeze_with, home_of, notice_recompiles
from .._functions.rule import Rule, rule_of, set_rule, source_lines
from .derivative import CompiledDerivative
from .dispatchers.forwarding import forwarder
from .front_ends import front_end_of
from .selection import Selection


@dataclass(frozen=True)
class NewRule:
    dispatcher: Any
    lines: set[tuple[str, int]]
    changes_pullbacks: bool
    """Pullbacks have no use for a first forward rule beside the reverse one that they were made with."""

    def concerns(self, derivative: CompiledDerivative) -> bool:
        """Whether it passes through the function, or through another with the same lines."""
        return any(self.lines & used for used in derivative.program.user_functions)


class _Follower(Protocol):
    def notice_rule(self, rule: NewRule) -> None: ...


_followers: weakref.WeakSet[_Follower] = weakref.WeakSet()


@global_compiler_lock
def follow_rules(follower: _Follower) -> None:
    _followers.add(follower)


def as_dispatcher(function: Any, **options: Any) -> Any:
    if isinstance(function, Dispatcher):
        notice_recompiles(function)
        return make_portable(function)
    if isinstance(function, DUFunc | GUFunc):
        function = _caller_of(function)
    if front_end := front_end_of(function):
        raise IradError(f"this is for CPU functions, and {function!r} is {front_end.kind}. {front_end.advice}")
    if hasattr(function, "inspect_llvm"):
        raise IradError(
            f"{function!r} cannot be differentiated again. Nest the transforms without sparse=True, which can."
        )
    if not isinstance(function, python_types.FunctionType):
        advice = for_non_function(function)
        raise TypeError(f"expected a Python function or a Numba dispatcher, not {type(function).__name__}. {advice}")
    return home_of(function, **options)


@global_compiler_lock
def adopt_rule(dispatcher: Any, rule: Rule) -> None:
    """Derivatives that pass through the function compile again on their next call, from compiled code too."""
    earlier, lines = rule_of(dispatcher), source_lines(dispatcher)
    set_rule(dispatcher, rule)
    freeze_with(dispatcher)
    changes_pullbacks = not earlier or replace(rule, pushforwards=earlier.pushforwards and rule.pushforwards) != earlier
    for follower in list(_followers):
        follower.notice_rule(NewRule(dispatcher, lines, changes_pullbacks))


RESTORERS.as_dispatcher, RESTORERS.adopt_rule = as_dispatcher, adopt_rule


def inputs_named(function: Any, wrt: Selector) -> tuple[Selection, tuple[Captured, ...]]:
    positions, captured = inputs_of(function, wrt)
    return Selection(positions, isinstance(wrt, tuple | list)), captured


def _caller_of(ufunc: Any) -> Any:
    """A function with the parameters of a `vectorize` or `guvectorize` kernel, which calls the whole ufunc."""
    if "_irad_caller" not in vars(ufunc):
        ufunc._irad_caller = forwarder(kernel_function(ufunc), njit(lambda arguments: ufunc(*arguments)))
        ufunc._irad_caller._irad_ufunc = ufunc
    return ufunc._irad_caller
