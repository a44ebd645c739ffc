"""Where `irad.autodiff` and `irad.grad` send what belongs to numba-cuda, and the decorator that goes with them."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import cuda

from .._annotations import Mode
from .._arguments import Selector
from .._errors import definition_of, refusal
from ._adjoint import reverse
from ._numba.configuration import Configuration
from ._numba.gradient import gradient

__all__ = ["autodiff", "grad_jit", "gradient"]


def autodiff(mode: Mode, target: Any, args: Sequence[Any], seed: Any) -> Any:
    configuration = Configuration.of(target)
    location = definition_of(configuration.kernel.py_func)
    if not mode.name.startswith("Reverse"):
        raise refusal(f"kernels have no {mode.name} mode", "Use irad.Reverse.", location)
    if not (seed is None or (isinstance(seed, int | float) and seed == 0)):
        advice = "Put the cotangents into the shadows of the arrays that it writes."
        raise refusal("a kernel returns nothing, so it takes no seed", advice, location)
    gradients = reverse(configuration, args)
    return (gradients, None) if mode.with_primal else gradients


class _KernelGradient:
    """`kernel.grad[grid, block](*annotated)` is `autodiff(Reverse, kernel[grid, block], *annotated)`."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def __getitem__(self, shape: Any) -> Callable[..., tuple[Any, ...]]:
        configuration = Configuration.of(self._kernel[shape])
        return lambda *args: reverse(configuration, args)


def grad_jit(target: Any = None, /, *, wrt: Selector = 0, has_aux: bool = False, **options: Any) -> Any:
    """`cuda.jit`, with its signatures and options, plus derivatives as attributes.

    A kernel gets `grad[grid, block](*annotated)`. A device function gets `grad` and `value_and_grad`, to which `wrt`
    and `has_aux` apply.
    """
    is_function = callable(target) and hasattr(target, "__code__")

    def decorate(function: Any) -> Any:
        if not hasattr(function, "py_func"):
            function = cuda.jit(None if is_function else target, **options)(function)
        if function.targetoptions.get("device"):
            function.grad = gradient(function, wrt, False, has_aux)
            function.value_and_grad = gradient(function, wrt, True, has_aux)
        else:
            function.grad = _KernelGradient(function)
        return function

    return decorate(target) if is_function else decorate
