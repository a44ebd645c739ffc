"""A private target context that lowers as Numba's does, but into text, with the markers that the passes need."""

import copy
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils, cpu, imputils, types
from numba.core.codegen import CodeLibrary
from numba.core.registry import cpu_target
from numba.stencils.stencil import StencilFunc

from .._compat.compiled import BY_ADDRESS_ABOVE, Compiled, plain_context, ufunc_kernels
from .._compat.deferred import raise_without_environment
from .._compat.libraries import mark_finalized, set_codegen
from .._compat.ufuncs import ufunc_of
from .._compat.values import bound_lowering, status_of, value_of
from .._compat.versions import restore_pointer_arithmetic
from .._emit import markers
from .._emit.imitations import zeros_of
from .._emit.indices import MarkedIndices, mark_indices
from .._emit.overrides import override_for, ufunc_overrides
from .._emit.views import mark_arrays, mark_arrays_in_memory
from .._tree.emitted.records import RecordLayouts, record_layouts
from .._tree.emitted.strided import LAYOUT_ATTRIBUTES, LAYOUT_FUNCTIONS, is_strided
from ..passes.analysis.views import REACH
from ..passes.importer.protect import protect
from ..passes.interface import Effect, External, Imitation, ReplayPolicy
from .typed_memory import expose_types
from .ufunc_errors import check_calls_of

PRINTER = ".printer"
"""In the name of an `objmode` block that only prints, and gives nothing back."""

_own_subroutines: dict[object, Any] = {}


class TextLibrary(CodeLibrary):
    """Keeps IR as text, with what the passes and the linker have to know about it."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.texts: list[str] = []
        self.dependencies: list[Any] = []  # libraries, and the symbols of functions that were still compiling
        self.subroutines: list[Compiled] = []
        self.externals: dict[str, External] = {}
        self.opaque: set[str] = set()
        self.levels: dict[str, object] = {}  # of the externals that concern one derivative among nested ones
        self.fast_math: list[frozenset[str]] = []
        self.arrays_by_address: list[Any] = []
        self.records: RecordLayouts = {}
        self.source_lines: set[tuple[str, int]] = set()
        self.parallel_lines: dict[tuple[str, int], bool] = {}
        self.outside_names: set[str] = set()
        self.makes_contiguous = False
        self.asks_layout = False
        self.prints = False
        self.real_functions: dict[str, Any] = {}  # the libraries of those with rules

    def add_linking_library(self, library: Any) -> None:
        self.dependencies.append(library)

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.difference_update(("noinline", "optnone", "alwaysinline"))
                # Numba defines both of these in every module that needs them.
                if function.name.startswith("__excinfo_unwrap"):
                    function.linkage = "internal"
                elif function.name.startswith("_Dtor."):
                    function.linkage = "linkonce_odr"
        raise_without_environment(module)
        restore_pointer_arithmetic(module)
        mark_arrays_in_memory(module)
        expose_types(module, cpu_target.target_context.get_abi_sizeof, self.records)
        protect(module)
        self.texts.append(cgutils.normalize_ir_text(str(module)))

    def finalize(self) -> None:
        mark_finalized(self)

    def get_function(self, name: str) -> None:
        raise NotImplementedError("captured code is only ever text")

    def get_llvm_str(self) -> str:
        return "\n".join(self.texts)

    def get_asm_str(self) -> str:
        raise NotImplementedError("captured code is only ever text")


class _TextCodegen:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def create_library(self, name: str) -> TextLibrary:
        return TextLibrary(self, name)


class CaptureContext(cpu.CPUContext):
    is_capturing = True
    marked_indices = MarkedIndices.NONE
    used_types: tuple[Any, ...] = ()

    @classmethod
    def like(cls, real: Any) -> "CaptureContext":
        base = cpu_target.target_context
        context: CaptureContext = copy.copy(real)
        context.__class__ = cls
        set_codegen(context, _TextCodegen(base.codegen()))
        context.cached_internal_func = ChainMap(_own_subroutines, base.cached_internal_func)
        context.enable_debuginfo = False
        return context

    def post_lowering(self, module: Any, library: TextLibrary) -> None:
        super().post_lowering(module, library)
        used = set(self.fndesc.typemap.values() if self.fndesc else self.used_types)
        library.records = record_layouts(self, used)
        library.subroutines += ufunc_kernels(used)
        if self.fastmath:
            library.fast_math.append(frozenset(self.fastmath.flags))

    def get_function(self, fn: Any, sig: Any, _firstcall: bool = True) -> Any:
        if isinstance(stencil := getattr(fn, "typing_key", None), StencilFunc):
            return partial(_call_stencil, stencil, self, sig)
        if ufunc := ufunc_of(fn):
            check_calls_of(ufunc)
        key = fn.typing_key if isinstance(fn, types.BoundFunction | types.Function) else fn
        if count := LAYOUT_FUNCTIONS.get(key):
            self._note_question(sig.as_function().args[:count])
        original = super().get_function(fn, sig, _firstcall)
        override = override_for(fn, sig.as_function(), original) if _firstcall else None
        lowering = bound_lowering(override, self, sig.as_function()) if override else original
        is_indexing = _firstcall and (key is operator.getitem or key is operator.setitem)
        if is_indexing and self.marked_indices.applies_to(sig.args[0]):
            return partial(_index_with_markers, lowering, self, sig)
        return lowering

    def get_getattr(self, typ: Any, attr: str) -> Any:
        if attr in LAYOUT_ATTRIBUTES:
            self._note_question([typ])
        return super().get_getattr(typ, attr)

    def _note_question(self, subjects: Sequence[Any]) -> None:
        """Libraries ask about a layout only to choose among ways to the same result."""
        is_users = self.fndesc is not None and self.fndesc.modname.partition(".")[0] not in ("numba", "irad")
        if is_users and all(map(is_strided, subjects)):
            self.active_code_library.asks_layout = True

    def get_ufunc_info(self, ufunc_key: Any) -> Any:
        return ufunc_overrides(ufunc_key, super().get_ufunc_info(ufunc_key))

    def compile_subroutine(self, *args: Any, **options: Any) -> Any:
        result = super().compile_subroutine(*args, **options)
        if not isinstance(result.library, TextLibrary):
            self.active_code_library.subroutines.append(Compiled(result))
        return result

    def call_unresolved(self, builder: Any, name: str, sig: Any, args: Sequence[Any]) -> Any:
        """A call within a mutual recursion, whose target exists by now."""
        self.active_code_library.dependencies.append(name)
        type = self.call_conv.get_function_type(sig.return_type, sig.args)
        return self.call_native(builder, cgutils.get_or_insert_function(builder.module, type, name), sig, args)

    def call_native(self, builder: Any, function: Any, sig: Any, args: Sequence[Any]) -> Any:
        status, result = self.call_conv.call_function(builder, function, sig.return_type, sig.args, args)
        with cgutils.if_unlikely(builder, status.is_error):
            self.call_conv.return_status_propagate(builder, status)
        return imputils.fix_returning_optional(self, builder, sig, status, result)

    def make_constant_array(self, builder: Any, typ: Any, ary: Any) -> Any:
        array = self.make_array(typ)(self, builder, super().make_constant_array(builder, typ, ary))
        if typ.layout not in "CF" or ary.nbytes > BY_ADDRESS_ABOVE:
            spans = [stride * (length - 1) for stride, length in zip(ary.strides, ary.shape, strict=True)]
            low, size = sum(min(span, 0) for span in spans), sum(map(abs, spans)) + ary.itemsize
            array.data = markers.pointer_marker(builder, "constant", array.data, markers.I64(low), markers.I64(size))
            array.parent = markers.pointer_marker(builder, "opaque", array.parent)
            self.active_code_library.arrays_by_address.append(ary)
        return value_of(array)

    def outline(
        self,
        builder: Any,
        type: Any,
        args: Sequence[Any],
        emit: Callable[..., Any],
        writes: Sequence[int] | None,
        replay_policy: ReplayPolicy | Callable[[], ReplayPolicy] = ReplayPolicy.NEVER,
        label: str = "",
        imitation: Imitation | None = None,
    ) -> Any:
        """Calls what `emit(builder, args)` writes, and returns as `type`, as a function that the passes leave shut.

        It carries no derivative and writes only through the arguments in `writes`; with None it is foreign code.
        """
        library, module = self.active_code_library, builder.module
        name = module.get_unique_name(f"{builder.function.name}.outlined{label}")
        leading = self.call_conv.get_function_type(type, ()).args
        function = ir.Function(module, ir.FunctionType(markers.I32, [*leading, *(arg.type for arg in args)]), name)
        inner = ir.IRBuilder(function.append_basic_block())
        result = emit(inner, function.args[2:])
        result = self.get_dummy_value() if type == types.none else result
        self.call_conv.return_value(inner, self.get_return_value(inner, type, result))
        if writes is not None:
            library.externals[name] = External(
                Effect.INERT,
                writes=(0, 1, *(2 + position for position in writes)),
                replay_policy=replay_policy,
                imitation=imitation or zeros_of(type),
            )
        else:
            library.opaque.add(name)
        for arg in args:
            mark_arrays(builder, REACH, arg)
        slots = [cgutils.alloca_once(builder, pointer.pointee, zfill=True) for pointer in leading]
        code = builder.call(function, [*slots, *args])
        status = status_of(self, builder, code, builder.load(slots[1]))
        with cgutils.if_unlikely(builder, status.is_error):
            self.call_conv.return_status_propagate(builder, status)
        return self.get_returned_value(builder, type, builder.load(slots[0]))


def _index_with_markers(
    lowering: Any, context: CaptureContext, sig: Any, builder: Any, args: Sequence[Any], loc: Any = None
) -> Any:
    mark_indices(context, builder, sig.args, args)
    return lowering(builder, args, loc)


def _call_stencil(
    stencil: Any, context: CaptureContext, sig: Any, builder: Any, args: Sequence[Any], loc: Any = None
) -> Any:
    """As Numba does, which compiles the stencil anew for each call, but noting the result."""
    result = stencil.compile_for_argtys(sig.args, {}, sig.return_type, None)
    context.active_code_library.subroutines.append(Compiled(result))
    context.add_linking_libs([result.library])
    return context.call_internal(builder, result.fndesc, sig, args)


@contextmanager
def written_function(name: str, sig: Any) -> Iterator[tuple[CaptureContext, Any, Sequence[Any]]]:
    """A context, builder and arguments for a function written by hand. It ends up in the context's active library."""
    with plain_context() as real:
        context = CaptureContext.like(real)
        context.used_types = (sig.return_type, *sig.args)
        library = context.codegen().create_library(name)
        module = library.create_ir_module(name)
        function = ir.Function(module, context.call_conv.get_function_type(sig.return_type, sig.args), name)
        builder = ir.IRBuilder(function.append_basic_block())
        with context.push_code_library(library):
            yield context, builder, context.call_conv.decode_arguments(builder, sig.args, function)
            context.post_lowering(module, library)
        library.add_ir_module(module)
