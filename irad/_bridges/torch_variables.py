"""Has a graph from `torch.compile` read a plain function's variables each time that it runs.

PyTorch would guard on those of an ordinary function, but it does not look inside an operation.
"""

import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._errors import definition_of, refusal
from .._functions.plain import Binding
from .._functions.variables import reads_variables
from .arguments import NUMBERS, Skeleton, split
from .torch_op import torch_dtype

_traced: dict[str, tuple[Callable[[], Binding], Any, Any, list[Any]]] = {}
"""By token: how to bind the function, and the variant, structure and leaves' kinds that the graph was traced for."""


def is_tracing() -> bool:
    return torch._guards.TracingContext.try_get() is not None


def read_in_graph(bind: Callable[[], Binding], bound: Binding) -> tuple[Any, ...]:
    """The hidden arguments, with tensors for their leaves."""
    if not bound.hidden and not reads_variables(bound.variant.py_func):
        return ()
    structure, arrays = _flattened(bound)
    _traced[token := uuid.uuid4().hex] = bind, bound.variant, structure, _kinds(arrays)
    witness, *tensors = _read(token)
    torch._assert_async(witness)  # or a function without hidden arguments would lose the check as dead code
    return structure.unflatten(tensors)  # type: ignore[no-any-return]


def _flattened(bound: Binding) -> tuple[Skeleton, list[Any]]:
    skeleton, leaves = split(bound.hidden, NUMBERS)
    return skeleton, [np.array(leaf, order="C") for leaf in leaves]


def _kinds(arrays: list[Any]) -> list[Any]:
    return [(array.shape, array.dtype) for array in arrays]


@torch.library.custom_op("irad::variables", mutates_args=())
def _read(token: str) -> list[torch.Tensor]:
    bind, variant, *traced = _traced[token]
    structure, arrays = _flattened(bound := bind())
    if bound.variant is not variant or [structure, _kinds(arrays)] != traced:
        raise refusal(
            "a callee or a constant of this function, or a variable's shape, has changed since torch.compile traced it",
            "Pass it as an argument, or call torch.compiler.reset().",
            definition_of(variant.py_func),
        )
    return [torch.tensor(True), *map(torch.from_numpy, arrays)]


@_read.register_fake
def _(token: str) -> list[torch.Tensor]:
    kinds = [((), np.dtype(bool)), *_traced[token][3]]
    return [torch.empty(shape, dtype=torch_dtype(dtype), device="cpu") for shape, dtype in kinds]
