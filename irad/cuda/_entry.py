"""Where `irad.autodiff` and `irad.grad` send what belongs to numba-cuda, and the decorator that goes with them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numba import cuda

from .._annotations import BatchDuplicated, Mode, Reverse
from .._api.batch import directions_of
from .._core.front_ends import FrontEnd
from .._core.options import Options
from .._driver.transforms import DriverFrontEnd
from .._errors import IradError, definition_of, refusal
from .._functions.arguments import Selector
from ..passes.gpu.interface import LaunchOptions
from ._numba.configuration import Configuration, is_configured
from ._numba.functions import gradient, hvp, jvp
from ._rules import sweep_of
from ._transforms import as_driver, explain

__all__ = ["autodiff", "grad_jit", "gradient", "hvp", "jvp"]
_DRIVERS = DriverFrontEnd()


class CudaFrontEnd(FrontEnd):
    kind = "a function of numba.cuda"
    advice = (
        "kernel[grid, block] takes autodiff, vjp, jvp, jacobian, check_grad and explain, and a device function grad, "
        "value_and_grad, jvp and hvp. For anything else, call it from a function under irad.driver."
    )

    def refusal(self, transform: str) -> IradError:
        return IradError(f"{transform} is for CPU functions, and does not take this one of numba.cuda. {self.advice}")

    def grad(self, f: Any, wrt: Selector, options: Options, has_aux: bool) -> Any:
        _require_no_limit(options)
        return gradient(f, wrt, with_value=False, has_aux=has_aux, follow_path=options.follow_path)

    def value_and_grad(self, f: Any, wrt: Selector, options: Options, has_aux: bool) -> Any:
        _require_no_limit(options)
        return gradient(f, wrt, with_value=True, has_aux=has_aux, follow_path=options.follow_path)

    def jvp(self, f: Any, wrt: Selector, options: Options, out: Selector | None) -> Any:
        if is_configured(f):
            return _DRIVERS.jvp(as_driver(f), wrt, options, out)
        return jvp(f, wrt, out, options.follow_path)

    def vjp(self, f: Any, wrt: Selector, options: Options, out: Selector | None) -> Any:
        return _DRIVERS.vjp(self._as_driver(f, "vjp"), wrt, options, out)

    def jacobian(self, f: Any, wrt: Selector, options: Options, out: Selector | None, mode: str, sparse: bool) -> Any:
        return _DRIVERS.jacobian(self._as_driver(f, "jacobian"), wrt, options, out, mode, sparse)

    def check_grad(self, f: Any, args: Sequence[Any], wrt: Any, options: Options, out: Selector | None) -> None:
        _DRIVERS.check_grad(self._as_driver(f, "check_grad"), args, wrt, options, out)

    def explain(self, f: Any, args: Sequence[Any], wrt: Selector, options: Options) -> Any:
        self._require_kernel(f, "explain")
        return explain(f, args, wrt)

    def hvp(self, f: Any, wrt: Selector, options: Options) -> Any:
        return hvp(f, wrt, options.follow_path)

    def autodiff(self, mode: Mode, f: Any, args: Sequence[Any], options: Options, seed: Any) -> Any:
        return autodiff(mode, f, args, seed, options.follow_path)

    def _as_driver(self, f: Any, transform: str) -> Any:
        self._require_kernel(f, transform)
        return as_driver(f)

    def _require_kernel(self, f: Any, transform: str) -> None:
        if not is_configured(f):
            raise self.refusal(transform)


def _require_no_limit(options: Options) -> None:
    if options.tape_limit is not None:
        raise TypeError("a device function takes no tape_limit; irad.driver does")


def autodiff(mode: Mode, target: Any, args: Sequence[Any], seed: Any, follow_path: bool = False) -> Any:
    configuration = replace(Configuration.of(target), follow_path=follow_path)
    if not (seed is None or (isinstance(seed, int | float) and seed == 0)):
        advice = "Put the cotangents into the shadows of the arrays that it writes."
        raise refusal(
            "a kernel returns nothing, so it takes no seed", advice, definition_of(configuration.kernel.py_func)
        )
    if any(isinstance(arg, BatchDuplicated) for arg in args):
        derivative: Any = _batch(configuration, directions_of(args), mode.forward)
    else:
        entries = sweep_of(configuration, args, mode.forward).run()
        derivative = None if mode.forward else entries
    return (derivative, None) if mode.with_primal else derivative


def _batch(configuration: Configuration, directions: list[list[Any]], forward: bool) -> tuple[Any, ...]:
    """One launch for each direction, since lanes would multiply a thread's registers and a block's shared memory."""
    results = []
    for args in directions:
        sweep, is_last = sweep_of(configuration, args, forward), args is directions[-1]
        if sweep.depends_on_order and not is_last:
            problem = "this kernel uses the results of atomics, so each direction might see another run"
            raise sweep.problem.refusal(problem, "Differentiate it in one direction at a time.")
        results.append(sweep.run(LaunchOptions.NONE if is_last else LaunchOptions.QUIET, keeps_arrays=not is_last))
    if forward:
        return (None,) * len(directions)
    return tuple(None if entries[0] is None else entries for entries in zip(*results, strict=True))


class _KernelGradient:
    """`kernel.grad[grid, block](*annotated)` is `autodiff(Reverse, kernel[grid, block], *annotated)`."""

    def __init__(self, kernel: Any, follow_path: bool) -> None:
        self._kernel, self._follow_path = kernel, follow_path

    def __getitem__(self, shape: Any) -> Callable[..., tuple[Any, ...]]:
        configured = self._kernel[shape]
        return lambda *args: autodiff(Reverse, configured, args, None, self._follow_path)


def grad_jit(
    target: Any = None, /, *, wrt: Selector = 0, has_aux: bool = False, follow_path: bool = False, **options: Any
) -> Any:
    """`cuda.jit`, with its signatures and options, plus derivatives as attributes.

    A kernel gets `grad[grid, block](*annotated)`. A device function gets `grad`, `value_and_grad`, `jvp` and `hvp`,
    to which `wrt` and `has_aux` apply.
    """
    is_function = callable(target) and hasattr(target, "__code__")

    def decorate(function: Any) -> Any:
        if not hasattr(function, "py_func"):
            function = cuda.jit(None if is_function else target, **options)(function)
        if function.targetoptions.get("device"):
            function.grad = gradient(function, wrt, False, has_aux, follow_path)
            function.value_and_grad = gradient(function, wrt, True, has_aux, follow_path)
            function.jvp, function.hvp = jvp(function, wrt, None, follow_path), hvp(function, wrt, follow_path)
        else:
            function.grad = _KernelGradient(function, follow_path)
        return function

    return decorate(target) if is_function else decorate
