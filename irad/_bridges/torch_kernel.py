"""What `to_torch` returns for a CUDA kernel. All launches go to PyTorch's current stream, on its memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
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
from ..cuda._numba.tangent_kernels import tangent_kernel
from ..cuda._rules import sweep_of
from ..passes.gpu.interface import DeviceCode, Geometry
from .operation import Wrapper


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
        if any(isinstance(arg, torch.Tensor) and arg.dtype is torch.bfloat16 for arg in given):
            raise TypeError(f"{self!r} takes no tensor of bfloat16. Convert it to float16 or float32.")
        results = _Launch.apply(_Record(self.configuration, self._outputs, devices.pop()), *given)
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


def _copy_of_state(configured: Any, state: Any) -> Any:
    device = current_device(Configuration.of(configured).stream)
    follow(device.handle, [state])
    view = device.view(state)
    return state.copy() if view is None else device.export(snapshot(device, view), like=state)


def _dense(args: Sequence[Any]) -> list[Any]:
    return [arg.resolve_conj().resolve_neg().contiguous() if isinstance(arg, torch.Tensor) else arg for arg in args]


@dataclass(frozen=True)
class _Call:
    """A kernel, or its tangent kernel of some order, at the shape of one launch."""

    shape: Configuration
    device: torch.device
    plain: DeviceCode
    written: frozenset[int]
    """Those of them that are no tensors are states, as of a generator."""
    outputs: tuple[int, ...]
    orders: tuple[tuple[int, ...], ...] = ()
    """For each order, the arguments that it gives a tangent."""

    def with_tangents(self, count: int, varied: tuple[int, ...]) -> "_Call":
        """The tangents follow the `count` arguments, and those of the outputs are its outputs."""
        place = {position: count + number for number, position in enumerate(varied)}
        written = self.written | {place[position] for position in self.written & place.keys()}
        outputs = tuple(place[position] for position in self.outputs if position in place)
        return replace(self, written=written, outputs=outputs, orders=(*self.orders, varied))

    def sweep(self, args: Sequence[Any], annotate: Callable[[int, Any], Any], forward: bool) -> tuple[Any, ...]:
        """Runs a derivative on copies of what the kernel writes."""
        with _on_current_stream(self.shape, self.device) as configured:
            private = _dense(args)
            for position in self.written:
                arg = private[position]
                private[position] = arg.clone() if isinstance(arg, torch.Tensor) else _copy_of_state(configured, arg)
            # A kernel with shared memory is written for one shape of block, and its adjoint gains from knowing that.
            has_shared = self.plain.shared.static_bytes or self.shape.shared_bytes
            configuration = (Configuration if has_shared else _AnyBlock).of(configured)
            configuration = replace(configuration, kernel=reduce(tangent_kernel, self.orders, configuration.kernel))
            annotated = [annotate(position, _for_numba(arg)) for position, arg in enumerate(private)]
            return sweep_of(configuration, annotated, forward).run()


def _call_of(shape: Configuration, device: torch.device, args: Sequence[Any], outputs: Sequence[int]) -> _Call:
    problem = problem_of(shape, list(map(_for_numba, args)))
    code = compiled_for(problem).code
    written = [problem.leaves[number] for number in code.written]
    for leaf in written:
        if not isinstance(args[leaf.path[0]], torch.Tensor) and (leaf.has_floats or len(leaf.path) > 1):
            raise problem.refusal("this kernel writes an argument that is no tensor", "Pass it as a tensor of its own.")
    floats = tuple(position for position in outputs if _has_floats(args[position]))
    return _Call(shape, device, code, frozenset({*outputs, *(leaf.path[0] for leaf in written)}), floats)


def _has_floats(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.is_floating_point() or value.is_complex())


def _save(ctx: Any, args: Sequence[Any]) -> None:
    ctx.others = [None if isinstance(arg, torch.Tensor) else arg for arg in args]
    tensors = [arg if isinstance(arg, torch.Tensor) else None for arg in args]
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def _saved(ctx: Any) -> list[Any]:
    return [other if tensor is None else tensor for tensor, other in zip(ctx.saved_tensors, ctx.others, strict=True)]


def _tangents_of(call: _Call, args: Sequence[Any], given: Sequence[Any]) -> dict[int, Any]:
    """By position, from one entry for each argument. All the floats that the kernel writes need one."""
    return {
        position: torch.zeros_like(arg) if tangent is None else tangent
        for position, (arg, tangent) in enumerate(zip(args, given, strict=True))
        if _has_floats(arg) and (tangent is not None or position in call.written)
    }


def _push(call: _Call, args: Sequence[Any], given: Sequence[Any]) -> Any:
    """The tangents of the outputs."""
    tangents = _tangents_of(call, args, given)
    return _Tangent.apply(call, tuple(tangents), *args, *tangents.values())


def _pull(call: _Call, needed: Sequence[bool], args: Sequence[Any], cotangents: Sequence[Any]) -> Any:
    """One entry for each argument: its gradient if that is needed, and otherwise None."""
    return _Adjoint.apply(call, tuple(needed), *args, *cotangents)


def _curvature(
    call: _Call, needed: Sequence[bool], args: Sequence[Any], given: Sequence[Any], cotangents: Sequence[Any]
) -> Any:
    """The Hessian of the outputs, weighted by the cotangents, times the directions that are given."""
    tangents = _tangents_of(call, args, given)
    inner = call.with_tangents(len(args), tuple(tangents))
    return _pull(inner, [*needed, *[False] * len(tangents)], [*args, *tangents.values()], cotangents)[: len(args)]


@dataclass
class _Record:
    """Of a launch. `torch.func` wants a `forward` without a context, so that leaves here what it has found."""

    shape: Configuration
    outputs: Sequence[int]
    device: torch.device
    call: _Call = field(init=False)
    states: dict[int, Any] = field(default_factory=dict)
    """As they were before it."""


class _Launch(torch.autograd.Function):
    @staticmethod
    def forward(record: _Record, *args: Any) -> Any:
        """Tensors stay as they are. States advance as in a plain launch, and derivatives start from a copy."""
        with _on_current_stream(record.shape, record.device) as configured:
            private = _dense(args)
            record.call = _call_of(record.shape, record.device, private, record.outputs)
            for position in record.call.written:
                if isinstance(args[position], torch.Tensor):
                    private[position] = private[position].clone()
                else:
                    record.states[position] = _copy_of_state(configured, args[position])
            launch(configured, *map(_for_numba, private))
        return tuple(private[position] for position in record.outputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        record, *args = inputs
        ctx.call, ctx.outputs = record.call, record.outputs
        _save(ctx, [record.states.get(position, arg) for position, arg in enumerate(args)])

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
        at = dict(zip(ctx.outputs, cotangents, strict=True))
        weights = [at[position] for position in ctx.call.outputs]
        return None, *_pull(ctx.call, ctx.needs_input_grad[1:], _saved(ctx), weights)

    @staticmethod
    def jvp(ctx: Any, _record: None, *tangents: Any) -> Any:
        at = dict(zip(ctx.call.outputs, _push(ctx.call, _saved(ctx), tangents), strict=True))
        return tuple(map(at.get, ctx.outputs))


class _Tangent(torch.autograd.Function):
    """A launch of the tangent kernel, by the forward mode of the kernel itself."""

    @staticmethod
    def forward(call: _Call, varied: tuple[int, ...], *given: Any) -> Any:
        count = len(given) - len(varied)
        shadows = {n: tangent.clone() for n, tangent in zip(varied, _dense(given[count:]), strict=True)}

        def annotate(position: int, view: Any) -> Any:
            return Duplicated(view, _for_numba(shadows[position])) if position in shadows else view

        call.sweep(given[:count], annotate, forward=True)
        return tuple(shadows[position] for position in call.outputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        call, varied, *given = inputs
        ctx.call = call.with_tangents(len(given) - len(varied), varied)
        _save(ctx, given)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
        return None, None, *_pull(ctx.call, ctx.needs_input_grad[2:], _saved(ctx), cotangents)

    @staticmethod
    def jvp(ctx: Any, _call: None, _varied: None, *tangents: Any) -> Any:
        return _push(ctx.call, _saved(ctx), tangents)


class _Adjoint(torch.autograd.Function):
    """J(x)' c  is linear in the cotangents c, and its slope in x is a Hessian, which is its own transpose."""

    @staticmethod
    def forward(call: _Call, needed: tuple[bool, ...], *given: Any) -> Any:
        args, cotangents = given[: len(needed)], given[len(needed) :]
        shadows = {n: torch.zeros_like(arg.contiguous()) for n, arg in enumerate(args) if needed[n] and arg.ndim}
        shadows |= {n: cotangent.clone() for n, cotangent in zip(call.outputs, _dense(cotangents), strict=True)}

        def annotate(position: int, view: Any) -> Any:
            if position in shadows:
                return Duplicated(view, _for_numba(shadows[position]))
            return Active(view) if needed[position] else view

        numbers = call.sweep(args, annotate, forward=False)
        found = [shadows.get(n) if number is None else args[n].new_tensor(number) for n, number in enumerate(numbers)]
        return tuple(each if is_needed else None for each, is_needed in zip(found, needed, strict=True))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.call, ctx.needed, *given = inputs
        _save(ctx, given)

    @staticmethod
    def backward(ctx: Any, *directions: Any) -> Any:
        call, count, saved, wanted = ctx.call, len(ctx.needed), _saved(ctx), ctx.needs_input_grad[2:]
        args, cotangents = saved[:count], saved[count:]
        of_args = (
            _curvature(call, wanted[:count], args, directions, cotangents) if any(wanted[:count]) else [None] * count
        )
        of_cotangents = _push(call, args, directions) if any(wanted[count:]) else [None] * len(cotangents)
        return None, None, *of_args, *of_cotangents

    @staticmethod
    def jvp(ctx: Any, _call: None, _needed: None, *tangents: Any) -> Any:
        call, count, saved = ctx.call, len(ctx.needed), _saved(ctx)
        args, cotangents = saved[:count], saved[count:]
        linear = _pull(call, ctx.needed, args, tangents[count:])
        curved = _curvature(call, ctx.needed, args, tangents[:count], cotangents)
        return tuple(None if first is None else first + second for first, second in zip(linear, curved, strict=True))
