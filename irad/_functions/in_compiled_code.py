"""What irad's names mean inside `@njit` code: `f.grad` is a dispatcher, and Python-only helpers say what to do."""

from collections.abc import Callable
from typing import Any

from numba.core import errors, types
from numba.core.dispatcher import Dispatcher
from numba.core.extending import infer_getattr, lower_getattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global

from .._tree.values import ravel, tree_map
from .captured import attached_derivatives
from .zeros import make_zero


@infer_getattr
class _Derivatives(AttributeTemplate):
    key = types.Dispatcher

    def generic_resolve(self, function: Any, name: str) -> Any:
        derivative = attached_derivatives(function.dispatcher).get(name)
        return None if derivative is None else types.Dispatcher(derivative)


@lower_getattr_generic(types.Dispatcher)
def _derivative(context: Any, builder: Any, function: Any, value: Any, name: str) -> Any:
    derivative: Dispatcher = attached_derivatives(function.dispatcher)[name]
    return context.get_constant_generic(builder, types.Dispatcher(derivative), derivative)


def python_only(function: Callable[..., Any], advice: str) -> None:
    """Has compiled code that calls `function` fail with this advice, and not with an unknown attribute."""

    class Refused(AbstractTemplate):
        key = function

        def generic(self, args: Any, keywords: Any) -> Any:
            raise errors.TypingError(f"irad.{function.__name__} does not run in compiled code. {advice}")

    infer_global(function, types.Function(Refused))


python_only(tree_map, "Call it from Python, or loop over irad.leaves(tree) to read the leaves.")
python_only(ravel, "Call it from Python, or loop over irad.leaves(tree) to read the leaves.")
python_only(make_zero, "Call it from Python and pass the result in, or use np.zeros_like on each array.")
