"""The runtime of `tape_limit`, in Numba. It compiles with the first limited derivative, and is kept on disk."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from numba.core import types
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock

from ..._compat.dispatchers import SaltedCache, set_cache
from ...passes.checkpoint import protocol
from ...passes.codegen import shortage
from ...passes.runtime import layout
from .. import schedule
from ..link import runtime_address


@cache
def _digest() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    files += [Path(module.__file__ or "") for module in (layout, protocol, schedule, shortage)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@cache
@global_compiler_lock
def load_checkpoint_runtime() -> list[Any]:
    from .entries import ENTRIES
    from .records import OPTIONS, words_of

    runtime_address("irad_tape_open")
    compiled = [CFunc(entry, (words_of(entry), types.int64), {}, OPTIONS) for entry in ENTRIES]
    for entry, function in zip(ENTRIES, compiled, strict=True):
        try:
            set_cache(function, SaltedCache(entry, _digest()))
            function.compile()
        except (OSError, RuntimeError):  # there is no place for a cache
            set_cache(function, NullCache())
            function.compile()
        llvm.add_symbol(protocol.PREFIX + entry.__name__, function.address)
    return compiled
