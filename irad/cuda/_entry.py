"""Where `irad.autodiff` and `irad.grad` send what belongs to numba-cuda, and the decorator that goes with them."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import cuda

from .._annotations import BatchDuplicated, Mode, Reverse
from .._api.batch import directions_of
from .._core.front_ends import FrontEnd
from .._core.options import Options
from .._errors import IradError, definition_of, refusal
from .._functions.arguments import Selector
from ..passes.gpu.interface import LaunchOptions
from ._numba.configuration import Configuration
from ._numba.functions import gradient, hvp, jvp
from ._sweep import KernelSweep

__all__ = ["autodiff", "grad_jit", "gradient", "hvp", "jvp"]


class CudaFrontEnd(FrontEnd):
    advice = "Kernels take autodiff, and device functions grad, value_and_grad, jvp and hvp."

    def refusal(self, transform: str) -> IradError:
        return IradError(f"{transform} is for CPU functions, not for those of numba.cuda. {self.advice}")

    def grad(self, f: Any, wrt: Selector, options: Options, has_aux: bool) -> Any:
        _require_no_limit(options)
        return gradient(f, wrt, with_value=False, has_aux=has_aux)

    def value_and_grad(self, f: Any, wrt: Selector, options: Options, has_aux: bool) -> Any:
        _require_no_limit(options)
        return gradient(f, wrt, with_value=True, has_aux=has_aux)

    def jvp(self, f: Any, wrt: Selector, options: Options, out: Selector | None) -> Any:
        return jvp(f, wrt, out)

    def hvp(self, f: Any, wrt: Selector, options: Options) -> Any:
        return hvp(f, wrt)

    def autodiff(self, mode: Mode, f: Any, args: Sequence[Any], options: Options, seed: Any) -> Any:
        return autodiff(mode, f, args, seed)


def _require_no_limit(options: Options) -> None:
    if options.tape_limit is not None:
        raise TypeError("a device function takes no tape_limit; irad.cuda.Tape does")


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
        entries = KernelSweep(configuration, args, mode.forward).run()
        derivative = None if mode.forward else entries
    return (derivative, None) if mode.with_primal else derivative


def _batch(configuration: Configuration, directions: list[list[Any]], forward: bool) -> tuple[Any, ...]:
    """One launch for each direction, since lanes would multiply a thread's registers and a block's shared memory."""
    results = []
    for args in directions:
        sweep, is_last = KernelSweep(configuration, args, forward), args is directions[-1]
        if sweep.code.depends_on_order and not is_last:
            problem = "this kernel uses the results of atomics, so each direction might see another run"
            raise sweep.problem.refusal(problem, "Differentiate it in one direction at a time.")
        results.append(sweep.run(LaunchOptions.NONE if is_last else LaunchOptions.QUIET, keeps_arrays=not is_last))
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
