"""`irad.driver`."""

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar

from .calls import follow
from .registry import handles_instances
from .run import Run

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Driver(Generic[Parameters, Result]):
    """A call is a plain call of the function."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        self.__name__ = self.__qualname__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self.function = function

    def __call__(self, *args: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        return self.function(*args, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else Driver(MethodType(self.function, instance))

    def __repr__(self) -> str:
        return f"irad.driver({self.__name__})"

    def __reduce__(self) -> Any:
        """As a decorator it has taken the function's name, by which pickle would look for that."""
        module = sys.modules.get(self.__module__)
        if self.__module__ != "__main__" and getattr(module, self.__qualname__, None) is self:
            return self.__qualname__
        return driver, (self.function,)


def driver(f: Callable[Parameters, Result]) -> Driver[Parameters, Result]:
    """Marks a function that Numba cannot compile, so that the transforms run it as Python and follow its data.

    It may use classes, containers, NumPy and `scipy.sparse`. Each compiled function that it calls with differentiated
    data is differentiated natively. Where such data reaches code that irad cannot follow, the derivative is refused.
    """
    if not callable(f):
        raise TypeError(f"expected a function, not {type(f).__name__}. Write irad.grad(irad.driver(f))(x).")
    return f if isinstance(f, Driver) else Driver(f)


@handles_instances(Driver)
def _call_inner_driver(run: Run, inner: Driver[..., Any], /, *args: Any, **keywords: Any) -> Any:
    return follow(inner.function)(*args, **keywords)
