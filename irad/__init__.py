"""Automatic differentiation of Numba code, at the level of LLVM IR."""

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from . import _checkout as _checkout
from . import _mpi as _mpi
from . import _solvers as _solvers
from ._annotations import (
    Active,
    BatchDuplicated,
    Const,
    Duplicated,
    Forward,
    ForwardWithPrimal,
    Reverse,
    ReverseWithPrimal,
)
from ._api.autodiff import autodiff
from ._api.check import check_grad
from ._api.explain import explain
from ._api.transforms import grad, grad_jit, hessian, hvp, jacobian, jvp, value_and_grad
from ._api.vjp import vjp
from ._api.vmap.transform import vmap
from ._bridges import to_jax, to_pytensor, to_torch
from ._bridges.linear_operator import linear_operator
from ._core import front_ends as _front_ends
from ._core.extensions import EXTENSIONS as _EXTENSIONS
from ._driver import driver
from ._driver.registry import LOADERS as _LOADERS
from ._errors import IradError
from ._functions.zeros import make_zero
from ._rules import library as _library  # noqa: F401 (registers its overrides)
from ._rules.registry import defjvp, defroot, defvjp
from ._runtime.memory import release_tapes
from ._solvers.sparse import spsolve
from ._stored import format1 as _format1
from ._tree.flat_leaves import leaves
from ._tree.stop_gradient import stop_gradient
from ._tree.values import ravel, tree_map

_EXTENSIONS.append(_mpi)

__all__ = [
    "Active",
    "BatchDuplicated",
    "Const",
    "Duplicated",
    "Forward",
    "ForwardWithPrimal",
    "IradError",
    "Reverse",
    "ReverseWithPrimal",
    "autodiff",
    "check_grad",
    "defjvp",
    "defroot",
    "defvjp",
    "driver",
    "explain",
    "grad",
    "grad_jit",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "leaves",
    "linear_operator",
    "make_zero",
    "ravel",
    "release_tapes",
    "spsolve",
    "stop_gradient",
    "to_jax",
    "to_pytensor",
    "to_torch",
    "tree_map",
    "value_and_grad",
    "vjp",
    "vmap",
]

for _public in map(globals().get, __all__):
    if callable(_public):
        _public.__module__ = __name__  # which is where pickles will ask for it
_format1.provide_modules(sys.modules[__name__])


@_front_ends.front_end_of.register(object)
def _cuda_front_end(function: object) -> _front_ends.FrontEnd | None:
    """Told by the names of its classes, so that numba-cuda is not imported for other functions."""
    if not any(kind.__module__.startswith(("numba.cuda", "numba_cuda")) for kind in type(function).__mro__):
        return None
    from .cuda._entry import CudaFrontEnd

    return CudaFrontEnd()


@_LOADERS.append
def _load_cuda() -> None:
    """A driver follows numba.cuda whether or not the program has imported irad.cuda."""
    if "numba.cuda" not in sys.modules or "irad.cuda" in sys.modules or "numba.cuda.simulator_init" in sys.modules:
        return
    if importlib.util.find_spec("numba_cuda"):
        importlib.import_module(".cuda", __name__)


if TYPE_CHECKING:
    from . import cuda as cuda
else:

    def __getattr__(name: str) -> ModuleType:
        """`irad.cuda` loads on first use, since numba-cuda is optional and slow to import."""
        if name == "cuda":
            return importlib.import_module(".cuda", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
