"""Derivatives of `numba.cuda` kernels, and of the host code that launches them."""

import importlib.util

if importlib.util.find_spec("numba_cuda") is None:
    raise ImportError("irad.cuda needs numba-cuda. In a clone of irad, run: pip install '.[cuda]'")

from ._compile import compile_ptx
from ._device import emulator
from ._emulator.errors import EmulationError, RaceError
from ._entry import grad_jit
from ._host import calls as _calls  # noqa: F401 (registers what a driver follows)
from ._launch import launch, to_device, to_host
from ._tape import Tape

__all__ = [
    "EmulationError",
    "RaceError",
    "Tape",
    "compile_ptx",
    "emulator",
    "grad_jit",
    "launch",
    "to_device",
    "to_host",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # which is where pickles will ask for it
