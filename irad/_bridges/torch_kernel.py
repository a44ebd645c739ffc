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
from ..cuda._device import current_device, snapshot
from ..cuda._launch import launch
from ..cuda._numba.configuration import Configuration
from ..cuda._numba.streams import follow
from ..cuda._rules import sweep_of
from ..passes.gpu.interface import DeviceCode, Geometry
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


class _AnyBlock(Configuration):
    """Its derivative serves other shapes of block too."""

    @property
    def geometry(self) -> Geometry:
        return super().geometry.widened()


def _sweep(configured: Any, plain: DeviceCode, annotated: Sequence[Any], forward: bool = False) -> tuple[Any, ...]:
    """A kernel with shared memory is written for one shape of block, and its adjoint gains from knowing that."""
    configuration = Configuration.of(configured)
    if not plain.shared.static_bytes and not configuration.shared_bytes:
        configuration = _AnyBlock.of(configured)
    return sweep_of(configuration, annotated, forward).run()


def _copy_of_state(configured: Any, state: Any) -> Any:
    device = current_device(Configuration.of(configured).stream)
    follow(device.handle, [state])
    view = device.view(state)
    return state.copy() if view is None else device.export(snapshot(device, view), like=state)


def _dense(args: Sequence[Any]) -> list[Any]:
    return [arg.resolve_conj().resolve_neg().contiguous() if isinstance(arg, torch.Tensor) else arg for arg in args]


def _effects(shape: Configuration, args: Sequence[Any], outputs: Sequence[int]) -> tuple[DeviceCode, set[int]]:
    """The plain kernel, and the arguments that it writes. Those that are no tensors are states, as of a generator."""
    problem = problem_of(shape, list(map(_for_numba, args)))
    code = compiled_for(problem).code
    written = [problem.leaves[number] for number in code.written]
    for leaf in written:
        if not isinstance(args[leaf.path[0]], torch.Tensor) and (leaf.has_floats or len(leaf.path) > 1):
            raise problem.refusal("this kernel writes an argument that is no tensor", "Pass it as a tensor of its own.")
    return code, {*outputs, *(leaf.path[0] for leaf in written)}


def _replayed(configured: Any, args: Sequence[Any], outputs: Sequence[int]) -> tuple[DeviceCode, list[Any]]:
    """The plain kernel, and arguments on which it can run once more and leave no trace."""
    private = _dense(args)
    code, written = _effects(Configuration.of(configured), private, outputs)
    for position in written:
        arg = private[position]
        private[position] = arg.clone() if isinstance(arg, torch.Tensor) else _copy_of_state(configured, arg)
    return code, private


def _saved_arguments(ctx: Any) -> list[Any]:
    return [other if tensor is None else tensor for tensor, other in zip(ctx.saved_tensors, ctx.others, strict=True)]


def _has_floats(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


class _Launch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *args: Any) -> Any:
        """Tensors stay as they are. States advance as in a plain launch, and derivatives start from a copy."""
        shape, outputs, device = ctx.call = call
        ctx.others = [None if isinstance(arg, torch.Tensor) else arg for arg in args]
        tensors = [arg if isinstance(arg, torch.Tensor) else None for arg in args]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        with _on_current_stream(shape, device) as configured:
            private = _dense(args)
            _, written = _effects(shape, private, outputs)
            for position in written:
                if isinstance(args[position], torch.Tensor):
                    private[position] = private[position].clone()
                else:
                    ctx.others[position] = _copy_of_state(configured, args[position])
            launch(configured, *map(_for_numba, private))
        return tuple(private[position] for position in outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
        return None, *_Adjoint.apply(ctx.call, ctx.needs_input_grad[1:], *_saved_arguments(ctx), *cotangents)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        return _Tangent.apply(ctx.call, *_saved_arguments(ctx), *tangents)


class _Derivative(torch.autograd.Function):
    """Takes the kernel's arguments too, or PyTorch would take a derivative to be constant in them."""

    @staticmethod
    def backward(ctx: Any, *derivatives: torch.Tensor) -> Any:
        raise refusal(
            "as an operation of PyTorch, a kernel has no second derivative",
            "Compute the first derivative in a kernel, with irad.grad of a device function, and differentiate that.",
            definition_of(ctx.shape.kernel.py_func),
        )

    jvp = backward


class _Adjoint(_Derivative):
    @staticmethod
    def forward(ctx: Any, call: _Call, needed: Sequence[bool], *given: Any) -> Any:
        ctx.shape, outputs, device = call
        args, cotangents = given[: len(needed)], given[len(needed) :]
        shadows = {n: torch.zeros_like(arg.contiguous()) for n, arg in enumerate(args) if needed[n] and arg.ndim}
        for position, cotangent in zip(outputs, cotangents, strict=True):
            if _has_floats(args[position]):
                shadows[position] = cotangent.clone(memory_format=torch.contiguous_format)
        with _on_current_stream(ctx.shape, device) as configured:
            plain, private = _replayed(configured, args, outputs)
            annotated = [
                Duplicated(view, _for_numba(shadows[n])) if n in shadows else Active(view) if needed[n] else view
                for n, view in enumerate(map(_for_numba, private))
            ]
            numbers = _sweep(configured, plain, annotated)
        found = [shadows.get(n) if number is None else args[n].new_tensor(number) for n, number in enumerate(numbers)]
        return tuple(each if is_needed else None for each, is_needed in zip(found, needed, strict=True))


class _Tangent(_Derivative):
    @staticmethod
    def forward(ctx: Any, call: _Call, *given: Any) -> Any:
        ctx.shape, outputs, device = call
        args, tangents = given[: len(given) // 2], _dense(given[len(given) // 2 :])
        shadows = {n: each.clone() for n, each in enumerate(tangents) if each is not None and _has_floats(args[n])}
        with _on_current_stream(ctx.shape, device) as configured:
            plain, private = _replayed(configured, args, outputs)
            annotated = [
                Duplicated(view, _for_numba(shadows[n])) if n in shadows else view
                for n, view in enumerate(map(_for_numba, private))
            ]
            _sweep(configured, plain, annotated, forward=True)
        return tuple(shadows.get(position) for position in outputs)
