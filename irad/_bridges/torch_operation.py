"""What `to_torch` returns. Plain eager calls keep irad's tape; all others go through the custom op."""

import uuid
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
import torch

from .._functions.arguments import Selector
from .._functions.plain import Binding
from . import torch_op
from .arguments import NUMBERS
from .call_plan import CallPlan
from .flat import Flat
from .operation import Operation
from .torch_op import as_array, as_tensors
from .torch_variables import is_tracing, read_in_graph

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_CODES = ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16")
_NUMPY_DTYPES = {torch_op.torch_dtype(code): np.dtype(code) for code in _CODES}
_SYMBOLS = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


class TorchOperation(Operation):
    transform = "to_torch"
    leaf_kinds = (torch.Tensor, *NUMBERS, *_SYMBOLS)

    def __init__(self, f: Any, out: Selector | None, result_shapes: Callable[..., Any] | None) -> None:
        super().__init__(f, out, result_shapes)

        def run(_: str, /, *args: Any, **keywords: Any) -> Any:
            return self._as_now(TorchOperation._run, self._positional(args, keywords))

        self._in_graph = torch.compiler.allow_in_graph(run)
        self._identity = uuid.uuid4().hex

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        # `torch.compile` knows a function by its code, which all operations share. It does compare their strings.
        return self._in_graph(self._identity, *args, **keywords)

    def as_custom_op(self, *args: Any, **keywords: Any) -> tuple[Any, tuple[Any, ...]]:
        """The custom op that stands for this call in a graph, and its arguments, as `torch.library.opcheck` takes."""
        _, *call = self._as_now(TorchOperation._prepare, self._positional(args, keywords))
        return torch_op.call, torch_op.op_arguments(*call)

    def _hidden(self, bound: Binding) -> Sequence[Any]:
        return read_in_graph(self._bind, bound) if is_tracing() else super()._hidden(bound)

    def _run(self, args: Sequence[Any]) -> Any:
        skeleton, leaves = self._split(args)
        if not _is_plain_eager(leaves):
            plan, *call = self._prepare(args)
            return plan.rebuild(torch_op.apply(*call))
        arrays, kinds, wrt = [], [], []
        for number, leaf in enumerate(leaves):
            if type(leaf) in _PLAIN:
                kinds.append((self._dtype(leaf), leaf.ndim))
                arrays.append(as_array(leaf))
                if leaf.requires_grad:
                    wrt.append(number)
            else:
                array = np.require(np.asarray(leaf), None, ("C", "W", "A"))
                arrays.append(array)
                kinds.append((array.dtype, array.ndim))
        plan = self._plan(skeleton, kinds, np.dtype, args)
        if wrt and plan.flat.float_outputs and torch.is_grad_enabled():
            return plan.rebuild(_Taped.apply((plan.flat.witnessed, tuple(wrt), arrays), *leaves))
        return plan.rebuild(as_tensors(plan.flat.function(*arrays), arrays))

    def _prepare(self, args: Sequence[Any]) -> tuple[CallPlan, Any, Any, Any]:
        skeleton, leaves = self._split(args)
        tensors = list(map(as_tensor, leaves))
        plan = self._plan(skeleton, [(self._dtype(tensor), tensor.ndim) for tensor in tensors], np.dtype, args)
        return plan, plan.flat.witnessed, tensors, plan.flat.witnessed_shapes(self._shapes(plan, args, leaves))

    def _dtype(self, tensor: torch.Tensor) -> Any:
        if not tensor.is_cpu:
            advice = "Move it with .cpu(), or give to_torch a CUDA kernel."
            raise TypeError(f"{self!r} runs on the CPU, but was given a tensor on {tensor.device}. {advice}")
        if (dtype := _NUMPY_DTYPES.get(tensor.dtype)) is None:
            raise self._unsupported(tensor.dtype)
        return dtype


def as_tensor(leaf: Any) -> torch.Tensor:
    """Numbers travel as tensors too, so that a new value needs no new graph and no new machine code."""
    if isinstance(leaf, torch.Tensor):
        return leaf
    if isinstance(leaf, np.ndarray):
        return torch.tensor(leaf.copy())
    dtype = _SYMBOLS.get(type(leaf)) or torch_op.torch_dtype(np.asarray(leaf).dtype)
    return torch.full((), leaf.item() if isinstance(leaf, np.generic) else leaf, dtype=dtype, device="cpu")


def _is_plain_eager(leaves: Sequence[Any]) -> bool:
    """Whether the tensors have data, and nothing traces or transforms what is done with them."""
    for leaf in leaves:
        if type(leaf) not in _PLAIN and isinstance(leaf, torch.Tensor):
            return False
    return not (torch_op.is_transforming() or torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state())


class _Taped(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Flat, tuple[int, ...], list[Any]], *leaves: Any) -> tuple[torch.Tensor, ...]:
        flat, wrt, arrays = call
        results, ctx.pull = flat.record(wrt, arrays)
        ctx.flat, ctx.others = flat, [None if type(leaf) in _PLAIN else copy(leaf) for leaf in leaves]
        ctx.save_for_backward(*[leaf if type(leaf) in _PLAIN else None for leaf in leaves])
        ctx.witnesses = [results[n].copy() for n in flat.witnesses]
        return tuple(as_tensors(results, arrays))

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        pull = ctx.pull
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.pull = None  # as PyTorch frees saved tensors, whose reading then gives its usual error
        is_plain = _is_plain_eager(cotangents) and not any(map(torch_op.is_legacy_batch, cotangents))
        if pull is None or torch.is_grad_enabled() or not is_plain:
            pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
            tensors = [as_tensor(other) if tensor is None else tensor for tensor, other in pairs]
            tensors += map(torch.from_numpy, ctx.witnesses)
            return None, *torch_op.pull_back(ctx.flat, tensors, ctx.needs_input_grad[1:], cotangents)
        seeds = [as_array(seed) if n in ctx.flat.float_outputs else None for n, seed in enumerate(cotangents)]
        return None, *[None if each is None else torch.from_numpy(each) for each in pull(seeds)]
