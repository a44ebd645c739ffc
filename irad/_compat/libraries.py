"""Numba's code libraries, and the JIT engine that holds them."""

from typing import Any

import llvmlite.binding as llvm
from numba.core.ccallback import CFunc
from numba.core.codegen import CodeLibrary, JITCodeLibrary
from numba.core.registry import cpu_target


class SelfOptimizedLibrary(JITCodeLibrary):
    """Runs `optimize` in place of all Numba's passes."""

    def optimize(self, module: llvm.ModuleRef) -> None:
        raise NotImplementedError

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.triple = llvm.get_process_triple()
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        self.optimize(self._final_module)

    def _verify_declare_only_symbols(self) -> None:
        """It may call functions of Numba's by name, if the engine has them."""
        for function in self._final_module.functions:
            name = function.name
            if function.is_declaration and name.startswith("_ZN5numba"):
                assert self._codegen._engine.is_symbol_defined(name), f"{name} is not linked"


def mark_finalized(library: CodeLibrary) -> None:
    library._finalized = True


def set_codegen(context: Any, codegen: Any) -> None:
    context._internal_codegen = codegen


def dynamic_globals(library: CodeLibrary) -> list[str]:
    """The names of those that hold an address of this process."""
    return list(library._dynamic_globals)


def final_module(library: CodeLibrary) -> llvm.ModuleRef:
    return library._final_module


def linking_module(library: CodeLibrary) -> llvm.ModuleRef:
    """What callers link, which a library from the disk cache has too."""
    return library._get_module_for_linking()


def linked_libraries(library: CodeLibrary) -> list[CodeLibrary]:
    return list(library._linking_libraries)


def cfunc_library(function: CFunc) -> CodeLibrary:
    return function._library


def global_address(name: str) -> int:
    return int(cpu_target.target_context.codegen()._engine.get_global_value_address(name))


def target_machine() -> llvm.TargetMachine:
    return cpu_target.target_context.codegen()._tm


def cpu_features() -> list[str]:
    return list(cpu_target.target_context.codegen()._tm_features.split(","))
