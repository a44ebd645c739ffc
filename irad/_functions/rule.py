"""What `defvjp` and `defjvp` record about a function."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any


@dataclass(frozen=True)
class Rule:
    pullbacks: dict[int | None, Any]
    """Dispatchers, by the position of the argument whose derivative each returns. That under None returns all."""
    pushforwards: dict[int | None, Any]
    """Likewise, by the position of the argument whose tangent each takes."""
    outputs: tuple[int, ...]
    outputs_as_tuple: bool
    forward: Any
    time: int = field(default=0, compare=False)
    """When it was defined, which tells a worker whether it replaces the one that came earlier."""


@dataclass
class Home:
    """Where a plain function keeps its dispatcher. Of that, a pickle of the function takes along only the rule."""

    dispatcher: Any = None
    arrived: Rule | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Home, (None, getattr(self.dispatcher, "_irad_rule", self.arrived))


_with_rules: weakref.WeakSet[Any] = weakref.WeakSet()
_inlined: weakref.WeakSet[Any] = weakref.WeakSet()


def functions_with_rules() -> list[Any]:
    return list(_with_rules)


def set_rule(dispatcher: Any, rule: Rule) -> None:
    if hasattr(dispatcher.py_func, "_irad_ufunc"):
        raise TypeError("a vectorized function cannot have a rule; give it to an @njit function that its kernel calls")
    dispatcher._irad_rule = rule
    _with_rules.add(dispatcher)
    if dispatcher.targetoptions.get("inline", "never") != "never":
        _inlined.add(dispatcher)


def rule_of(dispatcher: Any) -> Rule | None:
    """A rule given to a plain function holds for all that is compiled from it, as by `register_jitable`."""
    function = getattr(dispatcher, "py_func", None)
    own = getattr(function, "_irad_home", Home()).dispatcher
    homes = [dispatcher, own] if own and own.py_func is function else [dispatcher]
    return next((home._irad_rule for home in homes if hasattr(home, "_irad_rule")), None)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """The code, then that of the functions and comprehensions inside it."""
    yield code
    for inner in code.co_consts:
        yield from codes_in(inner) if isinstance(inner, CodeType) else ()


def source_lines(function: Any) -> set[tuple[str, int]]:
    """Of a dispatcher or a plain function."""
    codes = codes_in(getattr(function, "py_func", function).__code__)
    return {(code.co_filename, line) for code in codes for _, _, line in code.co_lines() if line}


def hides_a_rule(dispatcher: Any, lines: set[tuple[str, int]]) -> bool:
    """Whether Numba has inlined, among these lines, a function that has a rule and so must stay a call."""
    return any(other is not dispatcher and not lines.isdisjoint(source_lines(other)) for other in _inlined)
