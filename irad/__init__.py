"""Automatic differentiation of Numba code, at the level of LLVM IR."""

from ._annotations import Active, Const, Duplicated, Reverse, ReverseWithPrimal
from ._autodiff import autodiff
from ._errors import IradError
from ._transforms import grad, grad_jit, value_and_grad

__all__ = [
    "Active",
    "Const",
    "Duplicated",
    "IradError",
    "Reverse",
    "ReverseWithPrimal",
    "autodiff",
    "grad",
    "grad_jit",
    "value_and_grad",
]
