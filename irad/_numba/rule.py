"""What `defvjp` records about a function."""

import weakref
from dataclasses import dataclass
from types import CodeType
from typing import Any


@dataclass(frozen=True)
class Rule:
    pullbacks: dict[int | None, Any]
    """Dispatchers, by the position of the argument whose derivative each returns. That under None returns all."""
    outputs: tuple[int, ...]
    outputs_as_tuple: bool
    forward: Any


_inlined: weakref.WeakSet[Any] = weakref.WeakSet()


def set_rule(dispatcher: Any, rule: Rule) -> None:
    dispatcher._irad_rule = rule
    if dispatcher.targetoptions.get("inline", "never") != "never":
        _inlined.add(dispatcher)


def rule_of(dispatcher: Any) -> Rule | None:
    return getattr(dispatcher, "_irad_rule", None)


def source_lines(dispatcher: Any) -> set[tuple[str, int]]:
    codes = [dispatcher.py_func.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return {(code.co_filename, line) for code in codes for _, _, line in code.co_lines() if line}


def hides_a_rule(dispatcher: Any, lines: set[tuple[str, int]]) -> bool:
    """Whether Numba has inlined, among these lines, a function that has a rule and so must stay a call."""
    return any(other is not dispatcher and not lines.isdisjoint(source_lines(other)) for other in _inlined)
