"""The function whose Jacobian is taken, and the modes that may be used for it."""

from typing import Any, Literal

from ..._errors import MissingRuleError
from ..._functions.overloads import resolve_overload

JacobianMode = Literal["auto", "forward", "reverse"]


class Subject:
    def __init__(self, function: Any, mode: JacobianMode) -> None:
        self.function = function
        """The user's."""
        self.mode = mode

    def for_types(self, argument_types: tuple[Any, ...]) -> tuple[Any, JacobianMode]:
        return self.function, self.mode


class GradientSubject(Subject):
    """For a Hessian. Without a reverse rule, the gradient is a Jacobian in forward mode."""

    def __init__(self, function: Any, by_reverse_mode: Any, by_forward_mode: Any) -> None:
        super().__init__(function, "auto")
        self._by_reverse_mode = by_reverse_mode
        self._by_forward_mode = by_forward_mode

    def for_types(self, argument_types: tuple[Any, ...]) -> tuple[Any, JacobianMode]:
        try:
            resolve_overload(self._by_reverse_mode, argument_types)
        except MissingRuleError:
            return self._by_forward_mode, "forward"
        return self._by_reverse_mode, "auto"
