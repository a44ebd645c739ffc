"""What `defvjp`, `defjvp` and `defroot` record about a function, and the one way to look that up.

A rule is data, and names no target. Capture calls its parts as compiled code, and a driver as Python.
"""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any


@dataclass(frozen=True)
class Root:
    """The equation that a solver's result satisfies."""

    residual: Any
    solve: Any
    """The user's solver of the linearised equation, or None."""
    is_symmetric: bool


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
    is_pure: bool = False
    """Whether the function is promised to depend on its arguments alone, so that it may run again."""
    constants: frozenset[int] = frozenset()
    """The positions of the arguments whose derivative is zero, and which need no part."""
    shapes_only: frozenset[int | None] = frozenset()
    """The positions of the arrays whose contents the rule never reads, and so are not kept. None is the result."""
    root: Root | None = None
    """It serves both modes, in place of pullbacks and pushforwards."""
    in_place: Any = None
    """A library's faster form of the pullbacks, which adds straight to the shadows where `Level.is_plain_gradient`."""

    @property
    def parts(self) -> list[Any]:
        """Every dispatcher in the rule."""
        implicit = [self.root.residual, self.root.solve] if self.root else []
        parts = [self.forward, *self.pullbacks.values(), *self.pushforwards.values(), *implicit, self.in_place]
        return [part for part in parts if part is not None]

    @property
    def settings(self) -> tuple[object, ...]:
        """All else that the compiled derivative depends on."""
        root = self.root and (self.root.solve is None, self.root.is_symmetric)
        modes = list(self.pullbacks), list(self.pushforwards), self.forward is None
        spared = sorted(self.constants), sorted(self.shapes_only, key=repr)
        return self.outputs, self.outputs_as_tuple, modes, self.is_pure, spared, root

    def result_of(self, returned: Any, args: Sequence[Any]) -> Any:
        """What the rule's parts take as the result, after a call from Python."""
        written = [args[position] for position in self.outputs]
        parts = written if written and returned is None else [returned, *written]
        return tuple(parts) if self.outputs_as_tuple or len(parts) > 1 else parts[0]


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


def rule_of(function: Any) -> Rule | None:
    """Of a dispatcher or a plain function. That of a plain one holds for all that is compiled from it."""
    source = getattr(function, "py_func", function)
    home: Home = getattr(source, "_irad_home", Home())
    # `functools.wraps` copies a function's attributes, and so its home, to the wrapper.
    owners = [function, home.dispatcher] if getattr(home.dispatcher, "py_func", None) is source else [function]
    return next((owner._irad_rule for owner in owners if hasattr(owner, "_irad_rule")), home.arrived)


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
