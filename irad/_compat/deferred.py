"""Jitted functions that Numba only types at first. Each later step waits until something asks for its result.

    typed       is all that capture needs, since it lowers the function itself
    optimised   for a compiled caller, which links a copy
    loaded      as machine code, for a caller that knows it by name
    wrapped     for a call from Python

Such a function must not need its Numba environment, as `print` and `objmode` do.
"""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, compiler, funcdesc, targetconfig, typed_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import LoweringPass, register_pass
from numba.core.environment import Environment
from numba.core.lowering import Lower
from numba.core.registry import CPUDispatcher, cpu_target

from .interrupts import safe_interrupts

_OWN_COPY = ".in."
_MOST_BLOCKS_INLINED = 30


class DeferredDispatcher(CPUDispatcher):
    def __init__(self, function: Callable[..., Any], locals: Any = None, targetoptions: Any = None) -> None:
        super().__init__(function, locals or {}, targetoptions, pipeline_class=_Compiler)

    def add_overload(self, result: Any) -> None:
        """Until it is wrapped, a call from Python comes to its entry point by way of `compile`."""
        self.overloads[tuple(result.signature.args)] = result
        result.entry_point.wrap = partial(self._wrap, result)

    @global_compiler_lock
    @safe_interrupts()
    def _wrap(self, result: Any) -> Any:
        descriptor = result.fndesc
        context = result.target_context.subtarget(enable_nrt=True)  # one from disk has none, and would box no array
        load(result.library)
        library = context.codegen().create_library(f"wrapper of {descriptor.qualname}")
        with context.push_code_library(library):
            context.create_cpython_wrapper(library, descriptor, result.environment, None)
        wrapper = context.get_executable(library, descriptor, result.environment)
        self._insert([type._code for type in result.signature.args], wrapper, False)
        return wrapper


class EntryPoint:
    """Stands for one overload in Numba's tables, and wraps it at the first call."""

    wrap: Callable[[], Callable[..., Any]]
    _wrapper: Callable[..., Any] | None = None

    def __call__(self, *args: Any) -> Any:
        if self._wrapper is None:
            with global_compiler_lock:
                self._wrapper = self._wrapper or self.wrap()
        return self._wrapper(*args)


def load(library: Any) -> None:
    """From now on, other code can call its functions by name."""
    if isinstance(library, DeferredLibrary):
        library.load()


def raise_without_environment(module: ir.Module) -> None:
    """Numba tests for the function's environment before it boxes an exception's arguments, though numbers need none."""
    for function in module.functions:
        if function.name.startswith("__excinfo_unwrap") and not function.is_declaration:
            calls = (each for block in function.blocks for each in block.instructions if isinstance(each, ir.CallInstr))
            if not any(call.callee.name == "PyList_GetItem" for call in calls):  # which reads one of its constants
                test = function.entry_basic_block.terminator
                test.replace_usage(test.operands[0], cgutils.false_bit)


class DeferredLibrary(JITCodeLibrary):
    """Has `write` fill it when Numba or irad first looks inside."""

    def __init__(self, name: str, number: int, write: Callable[["DeferredLibrary"], None]) -> None:
        self._codegen, self._name = cpu_target.target_context.codegen(), name
        self._number, self._write, self._is_loaded = number, write, False
        self.when_loaded: Callable[[], None] = lambda: None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_final_module" in vars(self):
            raise AttributeError(name)
        self.finalize()
        return getattr(self, name)

    @global_compiler_lock
    @safe_interrupts()
    def finalize(self) -> None:
        if self._finalized:
            return
        empty = dict(vars(self))
        try:
            super().__init__(self._codegen, self._name)
            self.enable_object_caching()
            self._write(self)
            self._link_and_optimize()
        except BaseException:
            self.__dict__ = empty
            raise

    def add_ir_module(self, module: ir.Module) -> None:
        raise_without_environment(module)
        super().add_ir_module(module)

    def _link_and_optimize(self) -> None:
        """A callee that is too large to inline is optimised already, and so is linked last."""
        module = self._final_module
        called = {function.name for function in module.functions if function.is_declaration}
        callees = [library._get_module_for_linking() for library in dict.fromkeys(self._linking_libraries)]
        large = [callee for callee in callees if _are_large(callee, called)]
        for callee in callees:
            if not any(callee is each for each in large):
                module.link_in(callee, preserve=True)
        self._optimize_final_module()
        for callee in large:
            module.link_in(callee, preserve=True)
        self._reload_init.update(*(library._reload_init for library in self._linking_libraries))
        self._rename_callees()
        self._finalize_dynamic_globals()
        self._finalized = True

    def _rename_callees(self) -> None:
        """Numba tells closures apart by a counter, which would mean another in a process that loads this code."""
        for function in self._final_module.functions:
            is_callee = function.linkage == llvm.Linkage.linkonce_odr and function.name.startswith("_ZN")
            if is_callee and _OWN_COPY not in function.name:
                function.name += f"{_OWN_COPY}{self._number}"

    @global_compiler_lock
    @safe_interrupts()
    def load(self) -> None:
        if not self._is_loaded:
            self._get_module_for_linking()  # so that callers get the same, whether or not code generation has run
            self._dynamic_globals.clear()  # Numba lists them again
            self._final_module.verify()
            self._is_loaded = True
            self._finalize_final_module()
            self.when_loaded()

    def get_pointer_to_function(self, name: str) -> int:
        self.load()
        return int(super().get_pointer_to_function(name))


def _are_large(module: llvm.ModuleRef, names: set[str]) -> bool:
    """Whether all of these functions that it defines are."""
    defined = (each for each in module.functions if each.name in names and not each.is_declaration)
    sizes = [len(list(each.blocks)) for each in defined if each.name.startswith("_ZN")]
    return min(sizes, default=0) > _MOST_BLOCKS_INLINED


class _Compiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        self.state.func_id.unique_id = secrets.randbits(62)  # unlike the counter, no other process has this number
        (manager,) = super().define_pipelines()
        lowering = [kind for kind, _ in manager.passes].index(typed_passes.NativeLowering)
        manager.passes[lowering] = _Defer, "put off lowering"
        manager.finalize()
        return [manager]


@register_pass(mutates_CFG=False, analysis_only=True)
class _Defer(LoweringPass):
    _name = "irad_defer"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        context, flags, function = state.targetctx, state.flags, state.func_ir
        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            function,
            state.typemap,
            state.return_type,
            state.calltypes,
            mangler=context.mangler,
            inline=flags.forceinline,
            noalias=flags.noalias,
            abi_tags=[flags.get_mangle_string()],
        )

        def write(library: DeferredLibrary) -> None:
            with targetconfig.ConfigStack().enter(flags), context.push_code_library(library):
                Lower(context, library, descriptor, function, metadata={}).lower()

        entry_point = EntryPoint()
        state.library = DeferredLibrary(descriptor.qualname, descriptor.uid, write)
        context.insert_user_function(entry_point, descriptor, [state.library])
        state.cr = compiler._LowerResult(descriptor, None, entry_point, Environment.from_fndesc(descriptor))
        return False
