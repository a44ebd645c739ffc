"""What `to_torch` returns for a CUDA kernel. Both launches go to PyTorch's current stream, on its memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from numba import cuda

from .._annotations import Active, Duplicated
from .._errors import definition_of, refusal
from .._functions.arguments import Selector
from ..cuda._call import problem_of
from ..cuda._compile import compiled_for
from ..cuda._launch import launch
from ..cuda._numba.configuration import Configuration
from ..cuda._sweep import KernelSweep
from .operation import Wrapper

_Call = tuple[Configuration, Sequence[int], torch.device]


class KernelOperation(Wrapper):
    transform = "to_torch"

    def __init__(self, configured: Any, out: Selector | None) -> None:
        self.configuration = Configuration.of(configured)
        super().__init__(configured, self.configuration.kernel, out)
        if not self._outputs:
            location = definition_of(self.configuration.kernel.py_func)
            raise refusal("a kernel returns nothing", "Name the arguments that it writes with out=.", location)

    @torch.compiler.disable
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        given = self._positional(args, keywords)
        if not all(isinstance(given[position], torch.Tensor) for position in self._outputs):
            raise TypeError(f"{self!r} needs tensors for the arguments that out names")
        if len(devices := {arg.device for arg in given if isinstance(arg, torch.Tensor) and arg.ndim}) != 1:
            raise TypeError(f"{self!r} needs all its arrays on one device, not on {sorted(map(str, devices))}")
        results = _Launch.apply((self.configuration, self._outputs, devices.pop()), *given)
        return results if self._outputs_as_tuple else results[0]


@contextmanager
def _on_current_stream(shape: Configuration, device: torch.device) -> Iterator[Any]:
    """Tensors on the CPU are the emulator's."""
    if device.type != "cuda":
        yield shape.configured
        return
    with cuda.gpus[device.index]:
        stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
        yield shape.kernel[shape.grid, shape.block, stream, shape.shared_bytes]


def _for_numba(value: Any) -> Any:
    """A view of a tensor, or the number in one without axes."""
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_cuda and value.ndim:
        return cuda.as_cuda_array(value.detach(), sync=False)
    return value.numpy(force=True)[()]


def _private(shape: Configuration, args: Sequence[Any], outputs: Sequence[int]) -> list[Any]:
    """The arguments as contiguous tensors, with copies of those that the kernel writes."""
    dense = [arg.resolve_conj().resolve_neg().contiguous() if isinstance(arg, torch.Tensor) else arg for arg in args]
    problem = problem_of(shape, list(map(_for_numba, dense)))
    written = {*outputs, *(problem.leaves[number].path[0] for number in compiled_for(problem).code.written)}
    if not all(isinstance(dense[position], torch.Tensor) for position in written):
        raise problem.refusal("this kernel writes an argument that is no tensor", "Pass it as a tensor of its own.")
    return [arg.clone() if position in written else arg for position, arg in enumerate(dense)]


class _Launch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *args: Any) -> Any:
        shape, outputs, device = ctx.call = call
        ctx.others = [None if isinstance(arg, torch.Tensor) else arg for arg in args]
        ctx.save_for_backward(*(arg if isinstance(arg, torch.Tensor) else None for arg in args))
        with _on_current_stream(shape, device) as configured:
            private = _private(shape, args, outputs)
            launch(configured, *map(_for_numba, private))
        return tuple(private[position] for position in outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        args = [other if tensor is None else tensor for tensor, other in pairs]
        return None, *_Adjoint.apply(ctx.call, ctx.needs_input_grad[1:], *args, *cotangents)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise _unsupported(ctx.call[0], "forward-mode derivative", "Use reverse mode, or irad.autodiff(Forward, ...).")


def _unsupported(shape: Configuration, what: str, advice: str) -> Exception:
    return refusal(f"as an operation of PyTorch, a kernel has no {what}", advice, definition_of(shape.kernel.py_func))


class _Adjoint(torch.autograd.Function):
    """Takes the kernel's arguments too, or PyTorch would take a gradient to be constant in them."""

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
        advice = (
            "Compute the first derivative in a kernel, with irad.grad of a device function, and differentiate that."
        )
        raise _unsupported(ctx.shape, "second derivative", advice)

    @staticmethod
    def forward(ctx: Any, call: _Call, needed: Sequence[bool], *given: Any) -> Any:
        shape, outputs, device = call
        ctx.shape, args, cotangents = shape, given[: len(needed)], given[len(needed) :]
        shadows = {n: torch.zeros_like(arg.contiguous()) for n, arg in enumerate(args) if needed[n] and arg.ndim}
        for position, cotangent in zip(outputs, cotangents, strict=True):
            if args[position].is_floating_point() or args[position].is_complex():
                shadows[position] = cotangent.clone(memory_format=torch.contiguous_format)
        with _on_current_stream(shape, device) as configured:
            private = _private(shape, args, outputs)
            annotated = [
                Duplicated(view, _for_numba(shadows[n])) if n in shadows else Active(view) if needed[n] else view
                for n, view in enumerate(map(_for_numba, private))
            ]
            numbers = KernelSweep(Configuration.of(configured), annotated).run()
        found = [shadows.get(n) if number is None else args[n].new_tensor(number) for n, number in enumerate(numbers)]
        return tuple(each if is_needed else None for each, is_needed in zip(found, needed, strict=True))
