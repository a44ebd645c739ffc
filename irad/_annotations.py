"""The modes and argument annotations of `autodiff`."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Mode:
    """The first argument of `autodiff`: `Reverse`, `Forward`, or one of them `WithPrimal`, which adds the result."""

    name: str
    with_primal: bool
    forward: bool = False

    def __repr__(self) -> str:
        return self.name


Reverse = Mode("Reverse", with_primal=False)
ReverseWithPrimal = Mode("ReverseWithPrimal", with_primal=True)
Forward = Mode("Forward", with_primal=False, forward=True)
ForwardWithPrimal = Mode("ForwardWithPrimal", with_primal=True, forward=True)


@dataclass(frozen=True, eq=False)
class Const:
    """An argument whose derivative is not wanted. This never changes another derivative."""

    value: Any


@dataclass(frozen=True, eq=False)
class Active:
    """An argument whose derivative `autodiff` returns."""

    value: Any


@dataclass(frozen=True, eq=False)
class Duplicated:
    """An argument with a shadow, which enters as the cotangent of its final contents and leaves as that of its
    initial contents. So an input's shadow accumulates, and that of an overwritten output ends at zero.

    In forward mode the shadow is the argument's tangent, and is updated along with it. It may then be a number.
    """

    value: Any
    shadow: Any


@dataclass(frozen=True, eq=False)
class BatchDuplicated:
    """As `Duplicated`, with a tuple of shadows: several directions in one sweep."""

    value: Any
    shadows: tuple[Any, ...]
