"""Where `irad.autodiff` and `irad.grad` send what belongs to numba-cuda, and the decorator that goes with them."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import cuda

from .._annotations import BatchDuplicated, Mode, Reverse
from .._api.batch import directions_of
from .._errors import definition_of, refusal
from .._functions.arguments import Selector
from ..passes.gpu.interface import Options
from ._numba.configuration import Configuration
from ._numba.functions import gradient, hvp, jvp
from ._sweep import Sweep

__all__ = ["autodiff", "grad_jit", "gradient", "hvp", "jvp"]


def autodiff(mode: Mode, target: Any, args: Sequence[Any], seed: Any) -> Any:
    configuration = Configuration.of(target)
    if not (seed is None or (isinstance(seed, int | float) and seed == 0)):
        advice = "Put the cotangents into the shadows of the arrays that it writes."
        raise refusal(
            "a kernel returns nothing, so it takes no seed", advice, definition_of(configuration.kernel.py_func)
        )
    if any(isinstance(arg, BatchDuplicated) for arg in args):
        derivative: Any = _batch(configuration, directions_of(args), mode.forward)
    else:
        entries = Sweep(configuration, args, mode.forward).run()
        derivative = None if mode.forward else entries
    return (derivative, None) if mode.with_primal else derivative


def _batch(configuration: Configuration, directions: list[list[Any]], forward: bool) -> tuple[Any, ...]:
    """One launch for each direction, since lanes would multiply a thread's registers and a block's shared memory."""
    results = []
    for args in directions:
        sweep, is_last = Sweep(configuration, args, forward), args is directions[-1]
        if sweep.code.depends_on_order and not is_last:
            problem = "this kernel uses the results of atomics, so each direction might see another run"
            raise sweep.problem.refusal(problem, "Differentiate it in one direction at a time.")
        results.append(sweep.run(Options.NONE if is_last else Options.QUIET, keeps_arrays=not is_last))
    if forward:
        return (None,) * len(directions)
    return tuple(None if entries[0] is None else entries for entries in zip(*results, strict=True))


class _KernelGradient:
    """`kernel.grad[grid, block](*annotated)` is `autodiff(Reverse, kernel[grid, block], *annotated)`."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def __getitem__(self, shape: Any) -> Callable[..., tuple[Any, ...]]:
        configured = self._kernel[shape]
        return lambda *args: autodiff(Reverse, configured, args, None)


def grad_jit(target: Any = None, /, *, wrt: Selector = 0, has_aux: bool = False, **options: Any) -> Any:
    """`cuda.jit`, with its signatures and options, plus derivatives as attributes.

    A kernel gets `grad[grid, block](*annotated)`. A device function gets `grad`, `value_and_grad`, `jvp` and `hvp`,
    to which `wrt` and `has_aux` apply.
    """
    is_function = callable(target) and hasattr(target, "__code__")

    def decorate(function: Any) -> Any:
        if not hasattr(function, "py_func"):
            function = cuda.jit(None if is_function else target, **options)(function)
        if function.targetoptions.get("device"):
            function.grad = gradient(function, wrt, False, has_aux)
            function.value_and_grad = gradient(function, wrt, True, has_aux)
            function.jvp, function.hvp = jvp(function, wrt), hvp(function, wrt)
        else:
            function.grad = _KernelGradient(function)
        return function

    return decorate(target) if is_function else decorate
