"""Brings the derivative of a device function into a plain kernel. libNVVM cannot read the engine's IR, but only PTX."""

from typing import Any

from llvmlite import ir
from numba import cuda
from numba.cuda.core import targetconfig
from numba.cuda.cudadrv.linkable_code import PTXSource

from ..._emit.markers import I32, I64
from .._compile import CompiledKernel
from .capture import HOLDS_PTX
from .stand_in import has_gpu


def link(compiled: CompiledKernel, context: Any, type: Any) -> None:
    """Defines its root, which has this type. All callers share one definition, or the linker would find two."""
    if "definition" not in compiled.loaded:
        _require_local_memory(compiled)
        major, minor, *_ = targetconfig.ConfigStack().top().compute_capability
        name, statement = compiled.code.request.root, compiled.statement((major, minor))
        compiled.loaded["definition"] = (
            _library_of(statement, context, name, type)
            if statement
            else PTXSource(compiled.ptx((major, minor)).encode(), name + ".ptx")
        )
    library, definition = context.active_code_library, compiled.loaded["definition"]
    if isinstance(definition, PTXSource):
        library.add_linking_file(definition)
    else:
        library.add_linking_library(definition)
    link_files(compiled, context)


def link_files(compiled: CompiledKernel, context: Any) -> None:
    """Hands the caller what the user's code links, and the global arrays that it keeps alive."""
    library = context.active_code_library
    for each in (compiled, *compiled.callees):
        for file in each.capture.library._linking_files:
            library.add_linking_file(file)
        library.referenced_objects.update(each.capture.library.referenced_objects)


def _library_of(statement: str, context: Any, name: str, type: Any) -> Any:
    module = context.create_module(name)
    root = ir.Function(module, type, name)
    builder = ir.IRBuilder(root.append_basic_block())
    words = [_word(builder, param) for param in root.args]
    escaped = statement.replace("\n", "\\0A").replace('"', "\\22")
    constraints = ",".join([*["l"] * len(words), "~{memory}"])
    builder.asm(ir.FunctionType(ir.VoidType(), [I64] * len(words)), escaped, constraints, words, side_effect=True)
    builder.ret(I32(0))
    library = context.codegen().create_library(HOLDS_PTX + name)
    library.add_ir_module(module)
    library.finalize()
    return library


def _word(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.PointerType):
        return builder.ptrtoint(value, I64)
    if not isinstance(value.type, ir.IntType):
        value = builder.bitcast(value, I64 if isinstance(value.type, ir.DoubleType) else I32)
    return builder.zext(value, I64)


def _require_local_memory(compiled: CompiledKernel) -> None:
    """The driver reserves a thread's local memory for all the threads that the GPU can hold, however few run."""
    if not has_gpu():
        return
    context, each = cuda.current_context(), compiled.code.local_bytes
    threads = context.device.MULTIPROCESSOR_COUNT * context.device.MAX_THREADS_PER_MULTIPROCESSOR
    if each * threads > (free := context.get_memory_info().free):
        raise compiled.problem.refusal(
            f"this derivative needs {each:,} bytes of local memory for its tape and arrays, which the driver reserves "
            f"for each of {threads:,} threads, but the device has only {free:,} bytes free",
            "Differentiate the kernel around it with irad.autodiff, which tapes only the threads that are launched.",
        )
