"""Compiles IR for the host, in Numba's own JIT engine, and holds the tape's runtime."""

import ctypes
import os
import pickle
import re
import sys
from collections.abc import Iterable
from functools import cache
from importlib import resources
from typing import Any

import llvmlite.binding as llvm
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import get_cython_function_address

from .. import passes
from .._compat.interrupts import safe_interrupts
from .._compat.libraries import SelfOptimizedLibrary, cpu_features, dynamic_globals, global_address, target_machine
from ..passes.runtime import read_runtime
from .available import memory_bounds, native_table
from .disk import own_file, read_pickle, write_pickle

LATE_PREFIX = "numba.dynamic.globals.irad."  # Numba caches no function that has a global with such a name
REAL_PREFIX = "real."
ROUTINE_PREFIX = "routine."
_FIXED_ADDRESS = re.compile(r"numba\.dynamic\.globals\.([0-9a-f]+)(\.\d+)*")  # a repeated address gets a number
_ENTRY = re.compile(r"^define i32 @derivative\..*", re.MULTILINE)
_late_cells: dict[str, ctypes.c_int64] = {}


def bind(name: str, address: int) -> None:
    """Sets what `late_address` reads. Code that finds addresses this way can be loaded by another process."""
    if name not in _late_cells:
        _late_cells[name] = ctypes.c_int64()
        llvm.add_symbol(LATE_PREFIX + name, ctypes.addressof(_late_cells[name]))
    _late_cells[name].value = address


def late_address(builder: Any, name: str) -> Any:
    module, symbol = builder.module, LATE_PREFIX + name
    cell = module.globals.get(symbol) or cgutils.add_global_variable(module, cgutils.voidptr_t, symbol)
    return builder.load_atomic(cell, "acquire", 8)


def routine_address(builder: Any, module: str, name: str) -> Any:
    """The late address of a function that a Cython module exports."""
    cell = f"{ROUTINE_PREFIX}{module}.{name}"
    bind(cell, get_cython_function_address(module, name))
    return late_address(builder, cell)


def fixed_addresses(library: Any) -> set[int]:
    """Those that Numba has written into the code: of the arrays that it reads in place, and of foreign functions."""
    return {int(found[1], 16) for found in map(_FIXED_ADDRESS.fullmatch, dynamic_globals(library)) if found}


def calls_a_derivative(compiled: Any) -> bool:
    """Whether a function that Numba has compiled may do so, at any depth."""
    return any(name.startswith(LATE_PREFIX) for name in dynamic_globals(compiled.library))


def redirect(owner: str, address: int, target: int) -> None:
    """Code that was linked for `owner` takes `target` in place of a fixed address. No other code does."""
    bind(f"{owner}.{address:x}", target)


def vector_bytes() -> int:
    features = cpu_features()
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


class _Library(SelfOptimizedLibrary):
    """Runs O3 once, where Numba would run it three times."""

    owner = ""

    def _make_addresses_late(self, module: llvm.ModuleRef) -> None:
        for variable in list(module.global_variables):
            if found := _FIXED_ADDRESS.fullmatch(variable.name):
                cell = f"{self.owner}.{found[1]}"
                if cell not in _late_cells:  # the fallback with strong zeros is linked in the middle of a call
                    bind(cell, int(found[1], 16))
                variable.name, variable.linkage = LATE_PREFIX + cell, "available_externally"
                llvm.add_symbol(variable.name, ctypes.addressof(_late_cells[cell]))  # LLVM may have numbered the name

    def optimize(self, module: llvm.ModuleRef) -> None:
        if self.owner:
            self._make_addresses_late(module)
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"  # a process that loads this code may give the name to something else
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = True
        options.slp_vectorization = False  # its shuffles lengthen the chains of scalar recurrences
        # Both slow down the short loops of real programs more than they speed up long ones, which wait for memory.
        options.loop_unrolling = options.loop_interleaving = False
        builder = llvm.create_pass_builder(target_machine(), options)
        manager = builder.getModulePassManager()
        manager.add_always_inliner_pass()  # for the vector math that the vectoriser has just begun to call
        manager.run(module, builder)
        # The JIT lets later code link to internal functions too, though LLVM has fitted these to their callers here.
        for function in module.functions:
            if function.linkage == llvm.Linkage.internal:
                function.name += f".{self.name}"


def _with_defined_parameters(text: str) -> str:
    """What machine code passes to an entry is never `undef`. LLVM would spend long trying to prove that."""
    return _ENTRY.sub(lambda entry: entry[0].replace("i64 %", "i64 noundef %"), text)


@global_compiler_lock
@safe_interrupts()
def link(name: str, text: str, libraries: Iterable[Any] = (), owner: str = "") -> Any:
    """With an `owner`, the fixed addresses in the text and in the libraries can be redirected."""
    module = llvm.parse_assembly(_with_defined_parameters(text))
    for function in [each for each in module.functions if each.name.startswith(REAL_PREFIX)]:
        symbol = function.name.removeprefix(REAL_PREFIX)
        for namesake in [each for each in module.functions if each.name == symbol]:
            namesake.name += ".captured"
        function.name = symbol
    module.verify()  # the passes would abort the process on invalid IR
    library = _Library(cpu_target.target_context.codegen(), name)
    library.owner = owner
    library.enable_object_caching()
    library.add_llvm_module(module)
    for dependency in libraries:
        library.add_linking_library(dependency)
    library.finalize()
    return library


@global_compiler_lock
@safe_interrupts()
def link_runtime(name: str, text: str) -> Any:
    """As `link`, for a text of irad's own. Its machine code stays on disk for the next process."""
    path = own_file(name, text)
    if code := path and read_pickle(path):
        return cpu_target.target_context.codegen().unserialize_library(code)
    library = link(name, text)
    if path:
        write_pickle(path, pickle.dumps(library.serialize_using_object_code()))
    return library


@global_compiler_lock
@cache
@safe_interrupts()
def _load_tape_runtime() -> None:
    rtsys.initialize(cpu_target.target_context)
    link_runtime("irad.runtime", read_runtime(passes))
    text = resources.files(__package__).joinpath("system", f"{sys.platform}.ll").read_text()
    system = link_runtime("irad.system", text)
    if sys.platform == "linux":
        _connect_to_linux()
    _cell("irad_available_memory").value = system.get_pointer_to_function("irad_least_bound")
    _cell("irad_stack_finder").value = system.get_pointer_to_function("irad_find_stack")


def _connect_to_linux() -> None:
    _cell("irad_memory_terms").value = native_table(memory_bounds())
    _cell("irad_malloc_trim").value = llvm.address_of_symbol("malloc_trim") or 0  # only glibc has it
    if os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0":
        _cell("irad_madvise").value = llvm.address_of_symbol("madvise")


def _cell(symbol: str) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(global_address(symbol))


@cache
@global_compiler_lock
def runtime_address(symbol: str) -> int:
    _load_tape_runtime()
    return ctypes.addressof(_cell(symbol))


@cache
@global_compiler_lock
def sets_address() -> int:
    """That of the table in `sets.ll`, which this loads."""
    link_runtime("irad.sets", resources.files(__package__).joinpath("sets.ll").read_text())
    return global_address("irad_sets")


def runtime_counter(symbol: str) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(runtime_address(symbol))
