"""Finds Numba's record of a compiled function, and the typed Numba IR that it was lowered from."""

import copy
import re
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from numba.core import compiler, ir, ir_utils, targetconfig, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import FunctionPass, LoweringPass, register_pass
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.parfors.parfor import Parfor

from .ufuncs import compiled_kernels, ufunc_of

BY_ADDRESS_ABOVE = 10**6  # Numba refers to larger arrays in place, so they are never frozen
_FAST_MATH_FLAGS = re.compile(r"\b(fast|nnan|ninf|nsz|arcp|contract|afn|reassoc)\b")


@dataclass(frozen=True)
class Compiled:
    result: Any  # a CompileResult
    dispatcher: Any = None  # Numba's own subroutines have none

    @property
    def py_func(self) -> Any:
        return self.dispatcher.py_func if self.dispatcher is not None else self.result.type_annotation.func_id.func

    @property
    def from_disk(self) -> bool:
        return isinstance(self.result.type_annotation, str)

    @property
    def is_parallel(self) -> bool:
        return self.options.get("parallel") not in (None, False)  # Numba empties a dict of options as it reads them

    @property
    def options(self) -> dict[str, Any]:
        return getattr(self.dispatcher, "targetoptions", {})

    def flags(self, threaded: bool = False) -> Any:
        """The flags it was compiled with. Some came from its first caller, and only its symbol remembers them."""
        flags = flags_of(self.result.fndesc.abi_tags[0], threaded)
        if inline := self.options.get("inline"):
            flags.inline = inline
        return flags

    def context(self) -> Any:
        if self.from_disk or self.is_parallel:
            return compiler._make_subtarget(cpu_target.target_context, self.flags())
        return self.result.target_context


def flags_of(tag: str, threaded: bool = False) -> Any:
    """Those that a symbol's tag stands for. Unless `threaded`, they are for one thread."""
    summary, flags = compiler.Flags.demangle(tag), compiler.Flags()
    for name, value in re.findall(r"[( ](\w+)=(True|False|numpy)\b", re.sub(r"=\w+\(.*?\)", "", summary)):
        setattr(flags, name, {"True": True, "False": False}.get(value, value))
    fast_math = re.search(r"fastmath=(\w+\(.*?\)|\w+)", summary)
    if fast_math and (chosen := set(_FAST_MATH_FLAGS.findall(fast_math[1].replace("_", " ")))):
        flags.fastmath = chosen
    if threaded and (parallel := re.search(r"ParallelOptions\(enabled=True(.*?)\)", summary)):
        flags.auto_parallel = {name: value == "True" for name, value in re.findall(r"(\w+)=(\w+)", parallel[1])}
    return flags


@contextmanager
def plain_context() -> Iterator[Any]:
    """A target context for writing a function by hand."""
    flags = compiler.Flags()
    flags.nrt = True
    with targetconfig.ConfigStack().enter(flags):
        yield compiler._make_subtarget(cpu_target.target_context, flags)


def everything_compiled() -> Iterator[Compiled]:
    """Every dispatcher registers with the typing context, those behind overloads and methods too."""
    for key in list(cpu_target.typing_context._globals):
        if isinstance(dispatcher := key() if isinstance(key, weakref.ref) else key, Dispatcher):
            yield from (Compiled(result, dispatcher) for result in list(dispatcher.overloads.values()))


def linked_into(libraries: Iterable[Any]) -> list[Any]:
    """These libraries, and all that Numba has linked into them."""
    linked = dict.fromkeys(libraries)
    pending = list(linked)
    while pending:
        found = [each for each in dict.fromkeys(pending.pop()._linking_libraries) if each not in linked]
        linked |= dict.fromkeys(found)
        pending += found
    return list(linked)


def compiled_into(libraries: Iterable[Any]) -> list[Compiled]:
    linked = set(linked_into(libraries))
    return [compiled for compiled in everything_compiled() if compiled.result.library in linked] if linked else []


def ufunc_kernels(used_types: Iterable[Any]) -> Iterator[Compiled]:
    """What `@vectorize` and `@guvectorize` compiled for the functions among these types."""
    for ufunc in filter(None, map(ufunc_of, used_types)):
        yield from (Compiled(result, ufunc._dispatcher) for result in compiled_kernels(ufunc))


@dataclass(frozen=True)
class TypedFunction:
    ir: Any
    descriptor: Any
    """Carries the types, and the symbol of the compiled function."""
    frozen: dict[str, object] = field(default_factory=dict)
    """The values that stand in for today's globals, if the front end has run again."""
    metadata: dict[str, Any] = field(default_factory=dict)


def kept_ir(compiled: Compiled) -> TypedFunction | None:
    """The very IR that Numba lowered, if it is still there and can be lowered again."""
    annotation, descriptor = compiled.result.type_annotation, compiled.result.fndesc
    if compiled.from_disk or compiled.is_parallel or annotation.func_id.is_generator:
        return None
    identity, blocks = annotation.func_id, {label: block.copy() for label, block in annotation.blocks.items()}
    location = ir.Loc(annotation.filename, int(annotation.linenum))
    definitions = ir_utils.build_definitions(blocks)
    function = ir.FunctionIR(blocks, False, identity, location, definitions, len(descriptor.args), descriptor.args)
    return TypedFunction(function, _with_types(descriptor, annotation.typemap, annotation.calltypes))


def retyped_ir(
    compiled: Compiled, frozen: dict[str, object], inline: bool = True, threaded: bool = False
) -> TypedFunction:
    """Runs Numba's front end again, with `frozen` in place of today's globals."""
    signature, dispatcher = compiled.result.signature, compiled.dispatcher
    base = getattr(getattr(dispatcher, "_compiler", None), "pipeline_class", compiler.Compiler)

    class FrontEnd(base):  # type: ignore[misc, valid-type]
        def define_pipelines(self) -> list[Any]:
            self.state.irad_frozen = frozen  # here, since a `with` block makes Numba start a second pipeline
            manager = super().define_pipelines()[0]
            passes = [kind for kind, _ in manager.passes]
            manager.passes[passes.index(typed_passes.IRLegalization) + 1 :] = [(_Finish, "stop before lowering")]
            freeze = _Freeze, "restore frozen globals"
            if not compiled.from_disk:  # the cache's listing leaves out what was inlined
                manager.passes.insert(passes.index(untyped_passes.InlineInlinables) + 1, freeze)
            manager.passes.insert(passes.index(untyped_passes.IRProcessing), freeze)
            if not inline:
                manager.passes = [step for step in manager.passes if step[0] is not untyped_passes.InlineInlinables]
            manager.finalize()
            return [manager]

    result = None if isinstance(signature.return_type, types.Generator) else signature.return_type
    contexts = cpu_target.typing_context, cpu_target.target_context
    flags = compiled.flags(threaded)
    pipeline = FrontEnd(*contexts, None, signature.args, result, flags, getattr(dispatcher, "locals", {}))
    state = pipeline.compile_extra(compiled.py_func)
    descriptor = _with_types(compiled.result.fndesc, state.typemap, state.calltypes)
    return TypedFunction(state.func_ir, descriptor, frozen, state.metadata)


def assignments(blocks: dict[int, Any]) -> Iterator[Any]:
    for block in blocks.values():
        yield from block.find_insts(ir.Assign)
        for loop in block.find_insts(Parfor):
            yield from assignments({-1: loop.init_block, **loop.loop_body})


def old_assignments(compiled: Compiled) -> list[Any]:
    """Those of the IR that Numba lowered, with what it hoisted out of parallel loops. A cache keeps none."""
    if compiled.from_disk:
        return []
    loops = compiled.result.metadata["parfor_diagnostics"].hoist_info.values() if compiled.is_parallel else ()
    hoisted = [each for loop in loops for each in loop["hoisted"] if isinstance(each, ir.Assign)]
    return [*assignments(compiled.result.type_annotation.blocks), *hoisted]


def _with_types(descriptor: Any, typemap: Any, calltypes: Any) -> Any:
    descriptor = copy.copy(descriptor)  # saving a function to the disk cache clears the original's
    descriptor.typemap, descriptor.calltypes = typemap, calltypes
    return descriptor


@register_pass(mutates_CFG=False, analysis_only=False)
class _Freeze(FunctionPass):
    _name = "irad_freeze"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for assignment in assignments(state.func_ir.blocks):
            source = assignment.value
            if isinstance(source, ir.Global | ir.FreeVar) and source.name in state.irad_frozen:
                source.value = state.irad_frozen[source.name]
        return True


@register_pass(mutates_CFG=False, analysis_only=True)
class _Finish(LoweringPass):
    _name = "irad_finish"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        state.cr = state
        return False
