"""Leaves compiled those of Numba's functions that do nothing but raise an error about some integers.

Each assignment to a slice calls one, to word a mismatch of shapes. With the string functions behind it, that is more
code than most programs have of their own, and no derivative passes through it.
"""

from typing import Any

from numba.core import callconv, cgutils, ir, types

from .._compat.compiled import Compiled
from .._functions.captured import is_stable
from .._runtime.link import REAL_PREFIX
from ..passes.interface import Effect, External, ReplayPolicy
from .context import TextLibrary, written_function


def only_raises(compiled: Compiled) -> bool:
    if compiled.from_disk or not is_stable(compiled.py_func.__module__):
        return False
    blocks = compiled.result.type_annotation.blocks.values()
    returns = any(isinstance(block.terminator, ir.Return) for block in blocks)
    return not returns and all(map(_is_made_of_integers, compiled.result.signature.args))


def _is_made_of_integers(type: Any) -> bool:
    if isinstance(type, types.BaseTuple):
        return all(map(_is_made_of_integers, type))
    return isinstance(type, types.Integer)


def write_raising_call(compiled: Compiled) -> TextLibrary:
    """What stands in for such a function. LLVM can see that its status is an error, and so that its callers end."""
    descriptor = compiled.result.fndesc
    symbol = REAL_PREFIX + descriptor.llvm_func_name
    with written_function(descriptor.mangled_name, compiled.result.signature) as (context, builder, _):
        library: TextLibrary = context.active_code_library
        real = cgutils.get_or_insert_function(builder.module, builder.function.ftype, symbol)
        status = builder.call(real, builder.function.args)
        is_pythons = builder.icmp_signed("==", status, callconv.RETCODE_EXC)
        builder.ret(builder.select(is_pythons, callconv.RETCODE_EXC, callconv.RETCODE_USEREXC))
    library.real_functions[symbol] = compiled.result.library
    library.externals[symbol] = External(Effect.INERT, writes=(0, 1), replay_policy=ReplayPolicy.RUNS)
    return library
