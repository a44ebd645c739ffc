"""What `to_torch` returns for a function that runs as Python, such as a driver: an eager operation."""

from typing import Any

import numpy as np
import torch

from .._errors import definition_of, refusal
from .host_call import HostCall
from .torch_op import as_array
from .torch_operation import TorchOperation, as_tensor


class TorchHostOperation(TorchOperation):
    @torch.compiler.disable
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        skeleton, leaves = self._split(self._positional(args, keywords))
        tensors = list(map(as_tensor, leaves))
        kind = self._call_kind(skeleton, [(self._dtype(tensor), tensor.ndim) for tensor in tensors], np.dtype)
        calls: list[HostCall] = []

        def start(given: list[torch.Tensor]) -> HostCall:
            calls.append(HostCall(self._dispatcher, kind, list(map(as_array, given))))
            return calls[-1]

        wrt = tuple(n for n, tensor in enumerate(tensors) if tensor.requires_grad and torch.is_grad_enabled())
        results = _TapedOnHost.apply(start, wrt, self._dispatcher.py_func, *tensors)
        return calls[0].result.unflatten(results)[0]


class _TapedOnHost(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, start: Any, wrt: tuple[int, ...], origin: Any, *tensors: Any) -> tuple[torch.Tensor, ...]:
        results, ctx.pull = start(tensors).record(wrt) if wrt else (start(tensors).run(), None)
        ctx.start, ctx.origin = start, origin
        ctx.has_floats = [result.dtype.kind in "fc" for result in results]
        ctx.save_for_forward(*tensors)
        return tuple(map(torch.from_numpy, results))

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            problem = f"{ctx.origin.__name__} runs as Python, and has first derivatives only"
            raise refusal(problem, "Leave out create_graph, or compile it with Numba.", definition_of(ctx.origin))
        seeds = [
            as_array(seed) if is_float else None for seed, is_float in zip(cotangents, ctx.has_floats, strict=True)
        ]
        return None, None, None, *(None if each is None else torch.from_numpy(each) for each in ctx.pull(seeds))

    @staticmethod
    def jvp(ctx: Any, *given: Any) -> tuple[Any, ...]:
        tangents = {n: each for n, each in enumerate(given[3:]) if each is not None}
        _, found = ctx.start(ctx.saved_tensors).push(tuple(tangents), list(map(as_array, tangents.values())))
        floats = map(torch.from_numpy, found)
        return tuple(next(floats) if is_float else None for is_float in ctx.has_floats)
