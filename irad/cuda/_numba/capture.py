"""A kernel or device function and all that it calls, as LLVM IR with the markers that the passes need."""

import re
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType, SimpleNamespace
from typing import Any

from numba import cuda
from numba.core import types
from numba.cuda.compiler import compile_cuda
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv.devices import _runtime
from numba.cuda.dispatcher import CUDADispatcher, _Kernel

from ..._capture.typed_memory import expose_types
from ..._compat.interrupts import safe_interrupts
from ..._errors import definition_of, refusal
from ..._functions.rule import Rule, functions_with_rules, rule_of, source_lines
from ...passes.importer.protect import protect
from ...passes.ir.ops import Location
from .intrinsics import prelude, size_of, standardize
from .lowering import editable_copy, lower_again
from .stand_in import WITHOUT_GPU, has_gpu

HOLDS_PTX = "irad.ptx."
"""Begins the name of a library with the derivative of a device function, whose IR irad still has."""


@dataclass
class DeviceCapture:
    compiled: Any
    """Numba's kernel or compile result."""
    texts: list[str] = field(default_factory=lambda: [prelude()])
    assembly: dict[str, str] = field(default_factory=dict)
    """Modules to link after differentiation, by the symbol that each defines."""
    rules: dict[Any, Rule | None] = field(default_factory=dict)
    """Each function that it names, with the rule that it had."""
    hidden_rules: list[Location | None] = field(default_factory=list)
    """In the functions that have a rule, but whose calls could not be marked."""

    @property
    def is_current(self) -> bool:
        return _are_current(self.rules)

    @property
    def library(self) -> Any:
        return self.compiled.library


@dataclass
class _Piece:
    text: str
    assembly: dict[str, str]
    callees: list[Any]
    rules: dict[Any, Rule | None]


_pieces: weakref.WeakKeyDictionary[Any, _Piece] = weakref.WeakKeyDictionary()


def _are_current(rules: dict[Any, Rule | None]) -> bool:
    return all(rule_of(function) is rule for function, rule in rules.items())


def capture(function: Any, signature: tuple[Any, ...], is_kernel: bool) -> DeviceCapture:
    made: dict[object, DeviceCapture] = function.__dict__.setdefault("_irad_captures", {})
    with global_compiler_lock, safe_interrupts(), _some_device() as cc:
        if (signature, is_kernel) not in made or not made[signature, is_kernel].is_current:
            compiled = _compile_kernel(function, signature, cc) if is_kernel else function.compile_device(signature)
            made[signature, is_kernel] = _gather(compiled, cc)
            made[signature, is_kernel].rules[function] = rule_of(function)
    return made[signature, is_kernel]


@contextmanager
def _some_device() -> Iterator[tuple[int, int]]:
    """numba-cuda asks this thread's context which GPU to compile for, so without a GPU the thread gets a stand-in."""
    if cuda.is_available():
        yield tuple(cuda.get_current_device().compute_capability)
        return
    earlier = _runtime._get_attached_context()
    _runtime._set_attached_context(SimpleNamespace(device=SimpleNamespace(compute_capability=WITHOUT_GPU)))
    try:
        yield WITHOUT_GPU
    finally:
        _runtime._set_attached_context(earlier)


def _compile_kernel(kernel: Any, signature: tuple[Any, ...], cc: tuple[int, int]) -> Any:
    """On a GPU it is the very kernel that plain launches use, so that both have frozen the same globals."""
    if has_gpu() or signature in kernel.overloads:
        compiled = kernel.overloads.get(signature) or kernel.compile(signature)
        if compiled.type_annotation is not None:
            return compiled
        fresh = _Kernel(kernel.py_func, signature, **kernel.targetoptions)  # the disk cache keeps no typed IR
        if _anonymous(fresh) != _anonymous(compiled):
            problem = "this kernel comes from Numba's disk cache, and a global or a callee has changed since"
            raise refusal(problem, "Delete the cache, or pass the value as an argument.", definition_of(kernel.py_func))
        return fresh
    debug, fastmath = (bool(kernel.targetoptions.get(name)) for name in ("debug", "fastmath"))
    compiled = compile_cuda(kernel.py_func, types.void, signature, debug=debug, fastmath=fastmath, cc=cc)
    compiled.library._linking_files.update(kernel.targetoptions.get("link") or ())
    return compiled


def _anonymous(compiled: Any) -> list[str]:
    """Its IR, less the serial numbers and addresses that differ from one compilation to the next."""
    return sorted(re.sub(r"B\d+v\d+|; ModuleID.*|(?<=[._])\d{9,}", "", text) for text in compiled.library.llvm_strs)


def _gather(compiled: Any, cc: tuple[int, int]) -> DeviceCapture:
    found, owners = DeviceCapture(compiled), {compiled.library: compiled}
    libraries = [compiled.library]
    for library in libraries:
        if owner := owners.get(library):
            owners.update({callee.library: callee for callee in _device_functions(owner)})
            found.rules |= {function: rule_of(function) for function in _named_functions(owner)}
        found.hidden_rules += _inlined_rules(owner) if owner else _unmarked_rules(library)
        if library not in _pieces or not _are_current(_pieces[library].rules):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the user saw them when Numba compiled the function
                _pieces[library] = _piece(lower_again(owner, cc) if owner else library, dict(found.rules))
        found.texts.append(_pieces[library].text)
        found.assembly |= _pieces[library].assembly
        libraries += [callee for callee in _pieces[library].callees if callee not in libraries]
    return found


def _device_functions(caller: Any) -> Iterator[Any]:
    for type in caller.type_annotation.typemap.values():
        if isinstance(dispatcher := getattr(type, "dispatcher", None), CUDADispatcher):
            yield from (each for each in dispatcher.overloads.values() if each.type_annotation is not None)


def _statements(caller: Any) -> list[Any]:
    return [each for block in caller.type_annotation.blocks.values() for each in block.body]


def _named_functions(caller: Any) -> Iterator[Any]:
    for statement in _statements(caller):
        source = getattr(getattr(statement, "value", None), "__dict__", {})
        named = source.get("value")
        if source.get("op") == "getattr":
            module = getattr(caller.type_annotation.typemap[statement.value.value.name], "pymod", None)
            named = getattr(module, statement.value.attr, None)
        if hasattr(named, "py_func") or isinstance(named, FunctionType):
            yield named


def _inlined_rules(caller: Any) -> Iterator[Location]:
    own = source_lines(caller.type_annotation.func_id.func)
    lines = {(each.loc.filename, each.loc.line) for each in _statements(caller)} - own
    for function in functions_with_rules() if lines else ():
        for file, line in lines & source_lines(function):
            yield Location(file, line, function.__name__)


def _unmarked_rules(library: Any) -> Iterator[Location | None]:
    """Those of the device functions that a library calls which is not lowered again, as that of an overload."""
    for function in functions_with_rules():
        if any(getattr(each, "library", None) in library._linking_libraries for each in function.overloads.values()):
            yield definition_of(function.py_func)


def _has_ir(library: Any) -> bool:
    return bool(library.modules) and not library.name.startswith(HOLDS_PTX)


def _piece(library: Any, rules: dict[Any, Rule | None]) -> _Piece:
    module = editable_copy(library._module)
    for function in module.functions:
        if not function.is_declaration:
            function.attributes.difference_update(("noinline", "optnone", "alwaysinline"))
            function.attributes.add("convergent")
            function.linkage = "internal" if function.linkage == "internal" else "weak_odr"
    assembly = standardize(module)
    expose_types(module, size_of)
    protect(module)
    return _Piece(str(module), assembly, [callee for callee in library._linking_libraries if _has_ir(callee)], rules)
