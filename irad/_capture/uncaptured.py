"""Code that no derivative passes through is not lowered again. It is called as Numba has compiled it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite.ir import CallInstr
from numba.core import callconv, cgutils, ir, types
from numba.core.codegen import JITCodeLibrary

from .._compat.compiled import Compiled
from .._compat.libraries import linking_module
from .._functions.captured import is_stable
from .._runtime.link import REAL_PREFIX
from ..passes.interface import Effect, External, ReplayPolicy
from .context import TextLibrary, written_function


def only_raises(compiled: Compiled) -> bool:
    """Whether it is a library's, and does nothing but raise an error about some integers.

    Each assignment to a slice calls such a function, to word a mismatch of shapes. With the string functions behind it,
    that is more code than most programs have of their own.
    """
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


@contextmanager
def callees_left_compiled(context: Any, function: Any) -> Iterator[None]:
    """Surrounds the writing of a function that the passes leave shut."""
    library: TextLibrary = context.active_code_library
    start = len(library.dependencies)
    yield
    calls = [each for block in function.blocks for each in block.instructions if isinstance(each, CallInstr)]
    for callee in [each for each in library.dependencies[start:] if isinstance(each, JITCodeLibrary)]:
        defined = {each.name for each in linking_module(callee).functions if not each.is_declaration}
        for call in [each for each in calls if each.callee.name.startswith("_ZN") and each.callee.name in defined]:
            symbol = REAL_PREFIX + call.callee.name
            call.callee = cgutils.get_or_insert_function(function.module, call.callee.ftype, symbol)
            library.real_functions[symbol] = callee
            library.dependencies[start:] = [each for each in library.dependencies[start:] if each is not callee]
