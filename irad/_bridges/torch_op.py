"""The custom op `irad::call`, which runs any `Flat` function, with all that PyTorch's transforms need to know of it."""

import uuid
import weakref
from collections.abc import Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np
import torch

from .._tree.leaves import has_floats
from .flat import Flat, Shape

Shapes = Sequence[Shape] | None

is_legacy_batch = torch._C._functorch.is_legacy_batchedtensor

_flats: weakref.WeakValueDictionary[str, Flat] = weakref.WeakValueDictionary()
_keys: weakref.WeakKeyDictionary[Flat, str] = weakref.WeakKeyDictionary()


def op_arguments(flat: Flat, tensors: Sequence[torch.Tensor], shapes: Shapes) -> tuple[Any, ...]:
    """Keys are unique, since PyTorch's caches on disk know a graph by its text."""
    if flat not in _keys:
        _keys[flat] = f"{flat}.{uuid.uuid4().hex}"
        _flats[_keys[flat]] = flat
    if shapes is None:
        return list(tensors), _keys[flat], None
    # Autograd would take an empty list for one of tensors, and want their cotangents.
    return list(tensors), _keys[flat], [extent for shape in shapes for extent in shape] or [0]


def _decode(key: str, extents: Sequence[int] | None) -> tuple[Flat, Shapes]:
    flat, rest = _flats[key], iter(extents or ())
    return flat, None if extents is None else [tuple(next(rest) for _ in range(type.ndim)) for type in flat.outputs]


@cache
def torch_dtype(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def as_array(tensor: torch.Tensor) -> Any:
    """A view, unless the tensor is not contiguous."""
    array = tensor.numpy(force=True)
    return array if array.flags.c_contiguous else array.copy()


def as_tensors(results: Sequence[Any], inputs: Sequence[Any]) -> list[torch.Tensor]:
    """Views, except of memory that an input or an earlier result has."""
    seen, tensors = list(inputs), []
    for result in results:
        is_shared = any(map(np.may_share_memory, seen, repeat(result)))
        tensors.append(torch.from_numpy(result.copy() if is_shared else result))
        seen.append(result)
    return tensors


@torch.library.custom_op("irad::call", mutates_args=(), device_types="cpu")
def call(tensors: list[torch.Tensor], key: str, extents: Sequence[int] | None) -> list[torch.Tensor]:
    flat, shapes = _decode(key, extents)
    arrays = list(map(as_array, tensors))
    return as_tensors(flat.run(arrays, shapes), arrays)


@call.register_fake
def _(tensors: list[torch.Tensor], key: str, extents: Sequence[int] | None) -> list[torch.Tensor]:
    flat, shapes = _decode(key, extents)
    if shapes is None:
        raise flat.unknown_shapes()
    pairs = zip(shapes, flat.dtypes, strict=True)
    return [tensors[0].new_empty(shape, dtype=torch_dtype(dtype)) for shape, dtype in pairs]


def witnesses(flat: Flat, results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies, since the caller may write to the results."""
    return [results[n].detach().clone() for n in flat.witnesses]


def _op_setup(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    tensors, key, _ = inputs
    ctx.flat = _flats[key]
    ctx.save_for_backward(*tensors, *witnesses(ctx.flat, output))


def _op_backward(ctx: Any, cotangents: list[Any]) -> tuple[Any, ...]:
    return pull_back(ctx.flat, ctx.saved_tensors, ctx.needs_input_grad[0], cotangents), None, None


call.register_autograd(_op_backward, setup_context=_op_setup)


@call.register_vmap
def _(info: Any, axes: tuple[Any, ...], tensors: list[torch.Tensor], key: str, extents: Any) -> tuple[Any, Any]:
    def element(index: int) -> list[torch.Tensor]:
        return [t if axis is None else t.select(axis, index) for t, axis in zip(tensors, axes[0], strict=True)]

    flat, shapes = _decode(key, extents)
    if info.batch_size:
        rows = [call(element(index), key, extents) for index in range(info.batch_size)]
        results = [torch.stack(column) for column in zip(*rows, strict=True)]
    elif shapes is None:
        raise flat.unknown_shapes()
    else:
        pairs = zip(shapes, flat.dtypes, strict=True)
        results = [torch.empty(0, *shape, dtype=torch_dtype(dtype)) for shape, dtype in pairs]
    return results, [0] * len(results)


def pull_back(flat: Flat, tensors: Sequence[Any], needed: Sequence[bool], cotangents: Sequence[Any]) -> list[Any]:
    """The cotangent of each input, as an operation that can be differentiated again.

    It runs `flat` again. `tensors` are the inputs, then the witnesses.
    """
    wrt = tuple(n for n, is_needed in enumerate(needed) if is_needed)
    seeds, shapes = [cotangents[n] for n in flat.float_outputs], [tuple(tensors[n].shape) for n in wrt]
    found = iter(apply(flat.cotangent(wrt, flat.float_outputs), [*tensors, *seeds], shapes))
    return [next(found) if is_needed else None for is_needed in needed]


def is_transforming() -> bool:
    return bool(torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0)


def apply(flat: Flat, tensors: Sequence[torch.Tensor], shapes: Shapes) -> Any:
    if any(map(is_legacy_batch, tensors)):
        return _over_legacy_batch(flat, tensors, shapes)
    if is_transforming():
        return _Transformable.apply(flat, _Opaque(shapes), *tensors)
    return call(*op_arguments(flat, tensors, shapes))


def _over_legacy_batch(flat: Flat, tensors: Sequence[torch.Tensor], shapes: Shapes) -> list[torch.Tensor]:
    """`jacobian(vectorize=True)` and `is_grads_batched` use an older vmap, for which an op can register nothing."""
    torch._C._vmapmode_increment_nesting()
    level = torch._C._vmapmode_decrement_nesting()
    batches = {n: torch._remove_batch_dim(t, level, 0, 0) for n, t in enumerate(tensors) if is_legacy_batch(t)}
    rows = [
        apply(flat, [batches[n][index] if n in batches else t for n, t in enumerate(tensors)], shapes)
        for index in range(len(next(iter(batches.values()))))
    ]
    return [torch._add_batch_dim(torch.stack(column), 0, level) for column in zip(*rows, strict=True)]


class _Opaque:
    """Keeps `torch.func` from taking a tuple apart."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Transformable(torch.autograd.Function):
    """A custom op's own registration serves neither `torch.func.grad` nor forward mode."""

    generate_vmap_rule = True

    @staticmethod
    def forward(flat: Flat, shapes: _Opaque, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(call(*op_arguments(flat, tensors, shapes.value)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        ctx.flat = inputs[0]
        saved = [*inputs[2:], *witnesses(ctx.flat, output)]
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        ctx.shapes = [tuple(result.shape) for result in output]

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        return None, None, *pull_back(ctx.flat, ctx.saved_tensors, ctx.needs_input_grad[2:], cotangents)

    @staticmethod
    def jvp(ctx: Any, *given: Any) -> tuple[Any, ...]:
        flat, tangents = ctx.flat, given[2:]
        wrt = tuple(n for n, tangent in enumerate(tangents) if tangent is not None and has_floats(flat.inputs[n]))
        found = {}
        if wrt and flat.float_outputs:
            tensors = [*ctx.saved_tensors, *(tangents[n].to(ctx.saved_tensors[n].dtype) for n in wrt)]
            results = apply(flat.tangent(wrt), tensors, [ctx.shapes[n] for n in flat.float_outputs])
            found = dict(zip(flat.float_outputs, results, strict=True))
        return tuple(map(found.get, range(len(flat.outputs))))
