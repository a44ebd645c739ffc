"""The foreign code of which more is known than that it may do anything.

Some keeps nothing between calls, so that no derivative can pass from one call to the next. Some sends its arguments to
other processes, whose derivatives would silently lack that part.
"""

import ctypes
import itertools
import os
import re
from collections import deque
from collections.abc import Callable, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

from llvmlite import ir
from numba.core import errors, ir_utils, types
from numba.core import ir as numba_ir
from numba.core.ccallback import CFunc
from numba.core.compiler import run_frontend

from .._compat.compiled import assignments
from .._compat.libraries import cfunc_library
from .._emit import markers
from .._functions.captured import current_value, outside_names, readers
from .._functions.rule import codes_in
from .._runtime.link import LATE_PREFIX, bind
from .._tree.leaves import extract, has_floats
from ..passes.errors import Refusal
from ..passes.interface import Effect, External, ReplayPolicy, Sweep
from ..passes.ir.ops import Global, Module, Op
from ..passes.ir.types import PTR
from ..passes.ir.values import Value, symbol
from .purity import again_of
from .references import leads_into, values_named

_MATH_LIBRARY = re.compile(r"/(libm[.-]|libsystem_m\.)[^/]*$|/scipy/special/")
_SENDS = re.compile(r"send|reduce|bcast|gather|scatter|alltoall|scan|put|accumulate", re.IGNORECASE)
_FORMATTERS = (print, str, repr, format, round, float, int, len)
_PLAIN_STATEMENTS = (numba_ir.Assign, numba_ir.Print, numba_ir.Del, numba_ir.PopBlock, numba_ir.Terminator)
_QUESTION = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_size_t, ctypes.c_int64)
_questions: list[object] = []  # Numba never unloads the code that points to them
_serial_numbers = itertools.count()


class _Symbol(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("file_address", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def lower_foreign(callee: Any, address: int | None, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """The result of the call, or None if Numba is to write it as usual."""
    file, name = _symbol_at(address)
    if name.upper().startswith(("MPI_", "PMPI_")) and _SENDS.search(name):
        _forbid_sending(context, builder, args)
    if not address or isinstance(callee, types.ExternalFunction):  # the passes know the latter by name
        return None
    takes_numbers = all(isinstance(type, types.Float | types.Integer) for type in sig.args)
    is_scalar = takes_numbers and isinstance(sig.return_type, types.Float)
    if is_scalar and (_is_pure(callee) if isinstance(callee, CFunc) else _MATH_LIBRARY.search(file)):
        return _call_stateless(address, context, builder, sig, args)
    if callee is not None and not file:  # the code of a shared library holds no Python objects
        _note_references(lambda: [callee], context, builder)
    return None


def note_objmode(block: Any, context: Any, builder: Any, args: Sequence[Any]) -> None:
    """Ahead of the call of an `objmode` block, given as Numba's dispatcher for it."""
    sources = [each.value for each in assignments(block.func_ir.blocks)]
    values = [source.value for source in sources if isinstance(source, numba_ir.Global | numba_ir.FreeVar)]
    names = [source.attr for source in sources if getattr(source, "op", "") == "getattr"]
    if has_floats(block.output_types) or not only_logs(block):
        cells = [source.value for source in sources if isinstance(source, numba_ir.FreeVar)]
        named = {*names, *(source.name for source in sources if isinstance(source, numba_ir.Global))}
        namespace = block.func_ir.func_id.func.__globals__
        _note_references(lambda: [*cells, *values_named(named, namespace)], context, builder)
    for function in [each for value in values if isinstance(value, FunctionType) for each in readers(value)]:
        values += [current_value(function, name) for name in outside_names(function)]
        names += [name for code in codes_in(function.__code__) for name in code.co_names]
    if any(map(_is_from_mpi4py, values)) and any(map(_SENDS.search, names)):
        _forbid_sending(context, builder, args)


def only_prints(block: Any) -> bool:
    """Whether an `objmode` block does nothing but format values and print them, so that nothing can come back."""
    return _calls_only(block.func_ir, _is_formatter) and not has_floats(block.output_types)


def only_logs(block: Any) -> bool:
    """Whether an `objmode` block at most prints values or keeps them in a log, and so writes no array."""
    seen = set()

    def is_logger(callee: Any) -> bool:
        if isinstance(callee, FunctionType) and callee.__module__ != "logging":
            is_new = callee not in seen
            seen.add(callee)
            try:
                return not is_new or _calls_only(run_frontend(callee), is_logger)
            except (errors.NumbaError, errors.UnsupportedBytecodeError, NotImplementedError):
                return False
        owner = getattr(callee, "__self__", None)
        is_append = isinstance(owner, list | deque) and callee.__name__ == "append"
        is_reporter = str(getattr(callee, "__module__", "")).partition(".")[0] in ("logging", "tqdm")
        return is_append or is_reporter or _is_formatter(callee)

    return _calls_only(block.func_ir, is_logger)


def _is_formatter(callee: Any) -> bool:
    return isinstance(getattr(callee, "__self__", None), str) or any(callee is each for each in _FORMATTERS)


def _calls_only(function: Any, is_allowed: Callable[[Any], bool]) -> bool:
    """Whether Numba's IR of some Python code stores nothing, and calls only what is allowed."""

    def value_of(variable: Any) -> Any:
        source = ir_utils.guard(ir_utils.get_definition, function, variable)
        if getattr(source, "op", "") == "getattr":
            return getattr(value_of(source.value), source.attr, None)
        return source.value if isinstance(source, numba_ir.Const | numba_ir.Global | numba_ir.FreeVar) else None

    def is_harmless(source: Any) -> bool:
        if getattr(source, "op", "") == "call":
            return is_allowed(value_of(source.func))
        return getattr(source, "op", "") != "inplace_binop"

    statements = [statement for each in function.blocks.values() for statement in each.body]
    is_plain = all(isinstance(statement, _PLAIN_STATEMENTS) for statement in statements)
    return is_plain and all(is_harmless(each.value) for each in assignments(function.blocks))


def _is_from_mpi4py(value: object) -> bool:
    name = value.__name__ if isinstance(value, type(os)) else type(value).__module__
    return str(name).startswith("mpi4py")


def _symbol_at(address: int | None) -> tuple[str, str]:
    """The file and the name, where the system knows them."""
    found, search = _Symbol(), getattr(ctypes.CDLL(None), "dladdr", None) if os.name == "posix" else None
    if address and search:
        search(ctypes.c_void_p(address), ctypes.byref(found))
    return os.fsdecode(found.file or b""), os.fsdecode(found.name or b"")


def _is_pure(function: Any) -> bool:
    descriptor = SimpleNamespace(llvm_func_name=function.native_name.removeprefix("cfunc."))
    return again_of(SimpleNamespace(library=cfunc_library(function), fndesc=descriptor)) is ReplayPolicy.RUNS


def _refusing(problem: str, advice: str, **traits: Any) -> External:
    def refuse(call: Op, sweep: Sweep) -> None:
        raise Refusal(problem, advice, call.location)

    return External(Effect.DIFFERENTIABLE, adjoint=refuse, tangent=refuse, replay_policy=ReplayPolicy.RUNS, **traits)


def _call_stateless(address: int, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    type = ir.FunctionType(context.get_value_type(sig.return_type), [arg.type for arg in args])
    wrapper = ir.Function(builder.module, type, f"stateless.{next(_serial_numbers)}")
    inner = ir.IRBuilder(wrapper.append_basic_block())
    function = inner.bitcast(context.add_dynamic_addr(inner, address, "foreign function"), type.as_pointer())
    inner.ret(inner.call(function, wrapper.args))
    context.active_code_library.externals[wrapper.name] = _refusing(
        "no derivative is known for the foreign function called here",
        "Give the function around it a rule with @irad.defvjp, or pass it irad.stop_gradient(...).",
    )
    return builder.call(wrapper, args)


def _note_references(roots: Callable[[], list[Any]], context: Any, builder: Any) -> None:
    """Ahead of foreign code that starts from these Python objects, as they will be when the derivative is called."""
    name = f"irad.rule.references.{next(_serial_numbers)}"

    def knows(module: Module) -> Value:
        _questions.append(question := _QUESTION(lambda start, size: leads_into(roots(), start, size)))
        cell = f"{LATE_PREFIX}references.{len(_questions)}"
        bind(cell.removeprefix(LATE_PREFIX), ctypes.cast(question, ctypes.c_void_p).value or 0)
        module.globals[cell] = Global(f"@{cell} = external global ptr", PTR, constant=False)
        return symbol(cell)

    markers.call(builder, name, [])
    context.active_code_library.externals[name] = External(Effect.INERT, replay_policy=ReplayPolicy.RUNS, knows=knows)


def _forbid_sending(context: Any, builder: Any, args: Sequence[Any]) -> None:
    """An address may come as an integer, so all but the floats count as pointers."""
    parts = [extract(builder, arg, path) for arg in args for path, _ in markers.scalars(arg.type)]
    markers.call(builder, name := f"irad.rule.sends.{next(_serial_numbers)}", parts)
    context.active_code_library.externals[name] = _refusing(
        "differentiated data goes to another process here, by a call of MPI that irad cannot follow",
        "Communicate through numba-mpi's functions, or send irad.stop_gradient(...).",
        reads=tuple(n for n, part in enumerate(parts) if not isinstance(part.type, markers.FLOATS)),
        is_output=True,
    )
