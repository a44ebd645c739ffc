"""A cached property without a lock.

Up to Python 3.11, `functools.cached_property` holds one while it computes, and so deadlocks with Numba's compiler.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class once(Generic[Value]):
    """Threads that race may each compute it, but all get the first result."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: object = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = instance.__dict__.setdefault(self.compute.__name__, self.compute(instance))
        return value
