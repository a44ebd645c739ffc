"""Functions as differentiable operations of PyTorch, JAX and PyTensor, none of which loads before it is needed."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any, cast

from .._core.front_ends import front_end_of
from .._driver import Driver
from .._functions.arguments import Selector

ResultShapes = Callable[..., Any]


def to_torch(
    f: Callable[..., Any], *, out: Selector | None = None, result_shapes: ResultShapes | None = None
) -> Callable[..., Any]:
    """`f` as a differentiable PyTorch operation, with the same parameters, that takes and returns tensors.

    `out` names the arguments that `f` writes: they are left alone, and their final contents come back as new tensors,
    after what `f` returns. `result_shapes(*args)` gives the shapes of the arrays that `f` returns, which
    `torch.compile` has to know in advance. `f` may also be a configured CUDA kernel, `kernel[grid, block]`.
    """
    if front_end_of(f) and not isinstance(f, Driver):
        return cast(Callable[..., Any], _load("torch", "PyTorch", "torch_kernel").KernelOperation(f, out))
    if isinstance(f, Driver):
        return cast(
            Callable[..., Any], _load("torch", "PyTorch", "torch_host").TorchHostOperation(f, out, result_shapes)
        )
    return cast(Callable[..., Any], _load("torch", "PyTorch", "torch_operation").TorchOperation(f, out, result_shapes))


def to_jax(
    f: Callable[..., Any], *, out: Selector | None = None, result_shapes: ResultShapes | None = None
) -> Callable[..., Any]:
    """`f` as a differentiable JAX operation, with the same parameters, for `jit`, `vmap`, `grad`, `jvp` and `scan`.

    `out` names the arguments that `f` writes: they are left alone, and their final contents come back as new arrays,
    after what `f` returns. `result_shapes(*args)` gives the shapes of the arrays that `f` returns, which JAX has to
    know in advance when it traces.
    """
    if front_end_of(f) and not isinstance(f, Driver):
        raise TypeError("to_jax takes functions for the CPU. For a CUDA kernel, use irad.to_torch or irad.autodiff.")
    return cast(Callable[..., Any], _load("jax", "JAX", "jax_operation").JaxOperation(f, out, result_shapes))


def to_pytensor(
    f: Callable[..., Any], *, out: Selector | None = None, result_shapes: ResultShapes | None = None
) -> Callable[..., Any]:
    """`f` as a differentiable PyTensor operation, with the same parameters, that takes and returns symbolic tensors.

    Under PyTensor's Numba back end it stays in compiled code. `out` names the arguments that `f` writes: they are left
    alone, and their final contents come back as new tensors, after what `f` returns. `result_shapes(*args)` gives the
    shapes of the arrays that `f` returns, so that PyTensor knows them without a run.
    """
    if front_end_of(f) and not isinstance(f, Driver):
        raise TypeError("to_pytensor takes functions for the CPU. For a CUDA kernel, use irad.to_torch or autodiff.")
    module = _load("pytensor", "PyTensor", "pytensor_operation")
    return cast(Callable[..., Any], module.PyTensorOperation(f, out, result_shapes))


def _load(package: str, title: str, module: str) -> Any:
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(
            f"irad.to_{package} needs {title}, which is not installed. Run `pip install {package}`, "
            f"or install irad with its `{package}` extra.",
            name=package,
        )
    return importlib.import_module(f".{module}", __name__)
